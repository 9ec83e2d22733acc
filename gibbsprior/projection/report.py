"""What ``project`` records about a prior."""

from dataclasses import dataclass

from gibbsprior.core.estimate import Estimate


@dataclass(frozen=True, repr=False)
class ProjectionReport:
    """How a projection was found, and how well it fits.

    Attributes:
        method: The route, as a clause.
        cross_entropy: −E_P log p_K, in nats.
        price_of_convexity: For ``convex=True``, the cross-entropy above that of the best star
            body. It is None otherwise, and when the source has no best star body.
    """

    method: str
    cross_entropy: Estimate
    price_of_convexity: Estimate | None = None

    def __repr__(self) -> str:
        lines = [f"Projection: {self.method}.", f"Cross-entropy in nats: {self.cross_entropy}."]
        if self.price_of_convexity is not None:
            lines.append(f"Price of convexity in nats: {self.price_of_convexity}.")
        return "\n".join(lines)
