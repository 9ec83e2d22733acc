"""What a saved file holds for each kind of object.

A tag and its names never change. When a class moves, or its fields change, its entry says how the
old names map to the new class.
"""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gibbsprior.bodies.channels import CoupledBody
from gibbsprior.priors.gibbs import GibbsPrior
from gibbsprior.priors.mixture import GibbsMixture


@dataclass(frozen=True)
class Entry:
    """How the objects of one class are saved.

    Attributes:
        path: The class, within the package.
        names: The names in the file. Each is that of an attribute, or is written name:attribute.
        defaults: The values of the names that older files lack.
        build: Makes the object from its attributes, where they are not simply its fields.
    """

    path: str
    names: str
    defaults: Mapping[str, Any] = field(default_factory=dict)
    build: Callable[..., Any] | None = None

    @property
    def kind(self) -> type:
        """The class."""
        return pkgutil.resolve_name(f"gibbsprior.{self.path}")

    @property
    def attributes(self) -> dict[str, str]:
        """The attribute that each name in the file stands for."""
        return {word.split(":")[0]: word.split(":")[-1] for word in self.names.split()}

    def read(self, values: Mapping[str, Any]) -> Any:
        """The object that has these values for the file's names."""
        fields = {attribute: values[name] for name, attribute in self.attributes.items()}
        if self.build is not None:
            return self.build(**fields)
        # Constructors take other arguments than the fields, and would recompute what was stored.
        instance: Any = object.__new__(self.kind)
        vars(instance).update(fields)
        return instance


def _gibbs(body: Any, center: Any, scale: Any, report: Any, space: Any) -> GibbsPrior:
    return GibbsPrior(body, center, scale=scale, shape=space or center.shape, report=report)


_PULLBACK = "body operator"
_PACKED = "rows columns input_shape output_shape"
_SCANNER = f"{_PACKED} channel_axis"
_GREY = {"channel_axis": None}
_CONTOURED = "shape body profile center log_normalizer"

SCHEMA = {
    "prior.gibbs": Entry(
        "priors.gibbs.GibbsPrior", "body center scale report space", {"space": None}, _gibbs
    ),
    "space": Entry("core.space.SignalSpace", "shape channel_axis is_complex axes", {"axes": ()}),
    "space.axis": Entry("core.labels.Axis", "name labels kind"),
    "prior.mixture": Entry(
        "priors.mixture.GibbsMixture",
        "clusters center report space",
        {"space": None},
        GibbsMixture._of,
    ),
    "clusters": Entry(
        "structure.mixtures.EllipsoidMixture",
        "log_weights centers whiteners log_determinants scale",
    ),
    "estimate": Entry("core.estimate.Estimate", "value stderr method"),
    "verdict": Entry("core.verdict.Verdict", "holds proved reason witness claim"),
    "scale.fixed": Entry("structure.scale.FixedScale", ""),
    "scale.random": Entry("structure.scale.RandomScale", "a b"),
    "scale.vague": Entry("structure.scale.VagueScale", "a b"),
    "report.fit": Entry(
        "fitting.report.FitReport",
        "family examples dim components converged iterations shrinkage widening held_out "
        "candidates convexity_price scale_gain notes gauge_range",
        {"gauge_range": None},
    ),
    "report.candidate": Entry(
        "fitting.report.Candidate", "family components convex shrinkage held_out behind_best chosen"
    ),
    "report.projection": Entry(
        "projection.report.ProjectionReport", "method cross_entropy price_of_convexity"
    ),
    "body.block_norm": Entry("bodies.block_norm.BlockNorm", "blocks"),
    "body.coupled": Entry("bodies.channels.CoupledBody", "grey space mixing", build=CoupledBody),
    "body.dilate": Entry("bodies.base.Dilate", _PULLBACK),
    "body.ellipsoid": Entry("bodies.linear.Ellipsoid", _PULLBACK),
    "body.experts": Entry(
        "bodies.experts.ExpertsBody",
        "banks mean_weight shape channel_axis is_complex",
        {"is_complex": False},
    ),
    "body.faceted": Entry("bodies.polytope.Faceted", "cones normals"),
    "body.filters": Entry("bodies.filters.FilterBody", _PULLBACK),
    "body.flow": Entry("bodies.flow.HomogeneousFlow", "linears inputs outputs"),
    "body.group": Entry("bodies.group.GroupBall", "norm"),
    "body.linear_image": Entry("bodies.linear.LinearImage", _PULLBACK),
    "body.lp": Entry("bodies.lp.LpBall", "dim p"),
    "body.polytope": Entry("bodies.polytope.Polytope", _PULLBACK),
    "body.preimage": Entry("bodies.linear.Preimage", _PULLBACK),
    "body.pullback": Entry("bodies.base.Pullback", _PULLBACK),
    "body.radial_mean": Entry("bodies.radial.RadialMean", "parts log_weights power"),
    "body.rays": Entry("projection.ray_body.RayBody", "source center rays units log_ceiling steps"),
    "body.schatten": Entry("bodies.schatten.SchattenBall", "shape p"),
    "body.shadow": Entry("bodies.shadow.Shadow", "cones program Q"),
    "body.soft_union": Entry("bodies.union.SoftUnion", "parts"),
    "body.stationary": Entry("bodies.stationary.StationaryBody", _PULLBACK),
    "body.total_variation": Entry("bodies.total_variation.TotalVariation", _PULLBACK),
    "body.union": Entry("bodies.union.Union", "parts"),
    "body.wavelet": Entry("bodies.wavelet.WaveletBody", _PULLBACK),
    "expert_bank": Entry(
        "structure.experts.Bank", "filters log_weights deviations dilation power", {"power": 1}
    ),
    "group_sum": Entry("structure.groups.GroupSum", "operator blocks"),
    "cones": Entry("bodies.hull.Cones", "vertices corners log_volumes"),
    "parts.assorted": Entry("bodies.parts.Assorted", "bodies"),
    "parts.ellipsoids": Entry("bodies.parts.Ellipsoids", "whiteners matrices log_determinants"),
    "program.linear": Entry("bodies.programs.LinearProgram", "signed"),
    "program.newton": Entry("bodies.programs.NewtonProgram", "penalty is_dual"),
    "penalty.group": Entry("bodies.programs.GroupBarrier", "labels"),
    "penalty.half_square": Entry("bodies.programs.HalfSquare", "ball"),
    "penalty.spectral": Entry("bodies.programs.SpectralBarrier", "shape"),
    "operator.convolution": Entry(
        "operators.convolution.Convolution",
        "kernel transfer gram_transfer input_shape boundary channel_axis",
        _GREY | {"gram_transfer": None},
    ),
    "operator.differences": Entry(
        "operators.differences.Differences", "weight mean_weight input_shape by_pixel sign"
    ),
    "operator.downsampling": Entry("operators.sampling.Downsampling", "factors input_shape method"),
    "operator.fan_beam": Entry("operators.tomography.FanBeam", _SCANNER),
    "operator.filter_bank": Entry(
        "operators.filter_bank.FilterBank", "filters mean_weight input_shape"
    ),
    "operator.fourier_multiplier": Entry("operators.convolution.FourierMultiplier", "gains"),
    "operator.gather": Entry("bodies.group.Gather", "indices input_shape"),
    "operator.invertible": Entry(
        "operators.matrix.Invertible", "matrix inverse_matrix log_determinant"
    ),
    "operator.mask": Entry("operators.sampling.Mask", "kept places"),
    "operator.matrix": Entry("operators.matrix.Matrix", "matrix stacks_complex"),
    "operator.multi_coil": Entry("operators.coils.MultiCoil", "maps kept places on_complex"),
    "operator.packed": Entry("operators.sparse.Packed", _PACKED),
    "operator.parallel_beam": Entry("operators.tomography.ParallelBeam", _SCANNER, _GREY),
    "operator.product": Entry("operators.base.Product", "outer inner"),
    "operator.radon": Entry("operators.tomography.Radon", _SCANNER),
    "operator.running_sum": Entry("operators.differences._RunningSum", "differences"),
    "operator.scaling": Entry("operators.base.Scaling", "factor input_shape on_complex"),
    "operator.shaped_matrix": Entry(
        "operators.matrix.ShapedMatrix", "matrix signal_shape measurement_shape"
    ),
    "operator.sparse": Entry("operators.sparse.Sparse", _PACKED),
    "operator.subsampled_fourier": Entry(
        "operators.sampling.SubsampledFourier",
        "halves signs places origin channel_axis",
        _GREY | {"origin": "corner"},
    ),
    "operator.wavelet": Entry(
        "operators.wavelet.Wavelet", "input_shape name levels channel_axis", _GREY
    ),
    "operator.wavelet_synthesis": Entry("operators.wavelet._Synthesis", "analysis"),
    "packed_rows": Entry("operators.sparse.PackedRows", "values columns owners shape"),
    "source.contoured": Entry("projection.sources.contoured.Contoured", _CONTOURED),
    "source.cuboid": Entry(
        "projection.sources.contoured.Cuboid",
        "shape body profile center log_normalizer half_widths",
    ),
    "source.gaussian": Entry("projection.sources.gaussian.Gaussian", _CONTOURED),
    "source.mixture": Entry("projection.sources.mixture.Mixture", "shape parts log_weights"),
    "source.numpyro": Entry("projection.sources.from_numpyro.NumPyroSource", "shape distribution"),
    "source.tabulated": Entry(
        "projection.sources.tabulated.Tabulated",
        "shape axis log_densities cumulative mean log_concave",
    ),
    "axis": Entry("projection.sources.tabulated.Axis", "lower upper middle width"),
    "profile.flat": Entry("projection.sources.profiles.Flat", "dim"),
    "profile.power_law": Entry("projection.sources.profiles.PowerLaw", "dim k a"),
    "profile.stretched": Entry("projection.sources.profiles.Stretched", "dim k"),
    "rays.contour": Entry("projection.sources.rays.ContourRays", "body constants"),
    "rays.gaussian": Entry(
        "projection.sources.rays.GaussianRays", "whitener white_mean log_normalizer"
    ),
    "rays.mixed": Entry("projection.sources.rays.MixedRays", "parts log_weights"),
    "rays.numeric": Entry(
        "projection.sources.rays.NumericRays",
        "source center factor whitener edges limits has_jumps",
    ),
}

UNSAVABLE = {
    "CustomBody": "a CustomBody, whose gauge is a Python function",
    "Function": "an operator that is a Python function",
    "Callback": "a LinearOperator, which is Python code",
    "FilterBanks": "the filters of a field of experts without their body",
    "Coupled": "the map of a gauge with channels without its body",
    "Bare": "a log density that is a Python function",
    "CustomProfile": "a profile that is a Python function",
}
