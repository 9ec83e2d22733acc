"""Redraw Figures 1 and 2 of the paper, find its convexity threshold, and test Proposition 7."""

import jax.numpy as jnp
import numpy as np
from image_report import read_options
from matplotlib.figure import Figure
from scipy import stats

import gibbsprior as gp

options, results = read_options(__doc__), {}


def panels(count, height=3.2):
    figure = Figure((12, height), dpi=90, layout="constrained")
    return figure, figure.subplots(1, count, squeeze=False)[0]


def shell(f):
    """Example 1: the log density, up to a constant, that is uniform on f³ ≤ r³ ≤ 1 + f³."""

    def log_density(x):
        excess = (x @ x) ** 1.5 - f(jnp.arctan2(x[1], x[0])) ** 3
        return jnp.where((excess >= 0) & (excess <= 1), 0.0, -jnp.inf)

    return log_density


def figure_1():
    shapes = {
        "f = 0.8": lambda t: 0.8 + 0 * t,
        "f = 1 + 0.5 cos θ": lambda t: 1 + 0.5 * jnp.cos(t),
        "f = 1.2 |sin 2θ|": lambda t: 1.2 * abs(jnp.sin(2 * t)),
        "f = 1 + 0.3 sin 5θ": lambda t: 1 + 0.3 * jnp.sin(5 * t),
    }
    if options.quick:
        shapes = dict([shapes.popitem()])
    figure, axes = panels(len(shapes))
    turn = np.linspace(0, 2 * np.pi, 721)
    circle = np.stack([np.cos(turn), np.sin(turn)], axis=1)
    for ax, (name, f) in zip(axes, shapes.items(), strict=True):
        body = gp.project(shell(f), dim=2, center=None).body.unit_volume()
        inner = np.asarray(f(turn))[:, None]
        outline = np.concatenate([inner * circle, (np.cbrt(1 + inner**3) * circle)[::-1]])
        ax.fill(*outline.T, color="0.8", lw=0)
        gp.plots.plot_body(body, ax=ax).set(title=name, xlim=(-1.8, 1.8), ylim=(-1.8, 1.8))
        error = abs(body.gauge_rows(circle) / np.sqrt(np.pi) - 1).max()
        results.setdefault("errors of the disc", []).append(error)
        print(f"Figure 1, {name}: K* is the disc of area 1 to within {error:.0e}")
    figure.savefig(options.out / "paper_figure_1.png")


def example_3(epsilon):
    parts = [stats.norm(0, np.sqrt(variances)) for variances in ([1, epsilon], [epsilon, 1])]
    return gp.sources.mix([1, 1], parts)


def example_3_log_density(epsilon):
    weights = np.array([[1, 1 / epsilon], [1 / epsilon, 1]])
    return lambda x: jnp.logaddexp(*(-weights @ x**2 / 2))


def figure_2():
    epsilons = [0.1] if options.quick else [0.01, 0.1, 0.25, 0.75]
    figure, axes = panels(len(epsilons), 3.5)
    for ax, epsilon in zip(axes, epsilons, strict=True):
        closed = gp.project(example_3(epsilon))
        general = gp.project(example_3_log_density(epsilon), dim=2)
        convex = gp.project(example_3(epsilon), convex=True)
        gp.plots.plot_body(convex.body, ax=ax, color="C1", label="best convex body")
        gp.plots.plot_body(general.body, ax=ax, label="best star body")
        price = convex.report.price_of_convexity
        ax.set(title=f"ε = {epsilon}: price {price:.4f} nats", xlim=(-0.7, 0.7), ylim=(-0.7, 0.7))
        verdict = general.body.convexity()
        results[epsilon] = {
            "by rays": general.report.cross_entropy.value,
            "closed form": closed.report.cross_entropy.value,
            "best convex": convex.report.cross_entropy.value,
            "is convex": verdict.holds,
        }
        print(
            f"Figure 2, ε = {epsilon}: cross-entropy {general.report.cross_entropy:.9f} by rays, "
            f"{closed.report.cross_entropy:.9f} in closed form, "
            f"{convex.report.cross_entropy:.6f} if convex. {verdict}"
        )
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(options.out / "paper_figure_2.png")


def threshold(ax):
    found = gp.geometry.convexity_threshold(lambda e: gp.project(example_3(e)).body, 0.2, 0.6)
    results["threshold"] = found.value
    print(f"K* turns convex at ε = {found:.7f}; (3 − √5)/2 = {(3 - np.sqrt(5)) / 2:.7f}")
    epsilons = np.linspace(0.15, 0.6, 3 if options.quick else 19)
    turn, step = np.linspace(0, np.pi / 2, 1001, retstep=True)
    circle = np.stack([np.cos(turn), np.sin(turn)], axis=1)
    gauges = np.array([gp.project(example_3(e)).body.gauge_rows(circle) for e in epsilons])
    ax.plot(epsilons, (1 + np.diff(gauges, 2) / step**2 / gauges[:, 1:-1]).min(axis=1))
    ax.axvspan(0.3, 0.45, color="0.9", label="the paper's range")
    ax.axvline(found.value, color="C1", label=f"threshold {found:.6f}")
    ax.axhline(0, color="k", lw=0.5)
    ax.set(xlabel="ε", ylabel="least (g + g″)/g", title="Example 3: convex where this is positive")
    ax.legend(loc="lower right")


def true_distances(prior, ys, noise):
    """TV between the posteriors under N(0, 1) and under the prior, by quadrature, for each y."""
    x = np.linspace(-12, 12, 12001)
    likelihoods = np.exp(-((np.asarray(ys)[:, None] - x) ** 2) / (2 * noise**2))
    p, q = likelihoods * stats.norm.pdf(x), likelihoods * np.exp(prior.log_density(x[:, None]))
    return abs(p / p.sum(1, keepdims=True) - q / q.sum(1, keepdims=True)).sum(axis=1) / 2


def distances(ax):
    P, y = stats.norm(), 0.5
    prior, noises = gp.project(P), np.geomspace(0.03, 10, 3 if options.quick else 25)
    reports = [gp.Posterior(prior, np.eye(1), [y], noise).tv_bound(P) for noise in noises]
    truth = [true_distances(prior, [y], noise)[0] for noise in noises]
    quantiles = P.ppf((np.arange(400) + 0.5) / 400)
    average = [true_distances(prior, quantiles * np.hypot(1, s), s).mean() for s in noises]
    ax.axhspan(1, 20, color="0.9")
    ax.loglog(noises, [r.proposition7 for r in reports], "C3", label="Proposition 7")
    ax.plot(noises, [r.sharp for r in reports], "C1", label="sharp")
    ax.plot(noises, [r.on_average for r in reports], "C2", label="bound on average over y")
    ax.plot(noises, average, "C2:", label="true, on average over y")
    ax.plot(noises, truth, "k", label="true")
    values, errors = np.array([(r.estimate.value, r.estimate.stderr) for r in reports]).T
    ax.errorbar(noises, values, 2 * errors, fmt="C0.", label="estimated, ± 2 s.e.")
    ax.set(
        xlabel="noise σ", ylabel="total variation", title="P = N(0, 1), y = 0.5", ylim=(5e-3, 20)
    )
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    results["distances"] = {
        "true": np.array(truth),
        "true on average": np.array(average),
        "reports": reports,
    }
    print(f"Largest error of the estimated TV: {abs(values - truth).max():.4f}")


figure_1()
figure_2()
figure, (left, right) = panels(2, 3.8)
threshold(left)
distances(right)
figure.savefig(options.out / "paper_guarantees.png")
