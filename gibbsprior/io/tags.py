"""The names that classes have in saved files.

A tag never changes. When a class moves or is renamed, only its path here does.
"""

import pkgutil
from functools import cache
from typing import Any

import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms

TAGS = {
    "estimate": "core.estimate.Estimate",
    "verdict": "core.verdict.Verdict",
    "scale.fixed": "structure.scale.FixedScale",
    "scale.random": "structure.scale.RandomScale",
    "report.fit": "fitting.report.FitReport",
    "report.candidate": "fitting.report.Candidate",
    "report.projection": "projection.report.ProjectionReport",
    "body.block_norm": "bodies.block_norm.BlockNorm",
    "body.dilate": "bodies.base.Dilate",
    "body.ellipsoid": "bodies.linear.Ellipsoid",
    "body.faceted": "bodies.polytope.Faceted",
    "body.filters": "bodies.filters.FilterBody",
    "body.flow": "bodies.flow.HomogeneousFlow",
    "body.group": "bodies.group.GroupBall",
    "body.linear_image": "bodies.linear.LinearImage",
    "body.lp": "bodies.lp.LpBall",
    "body.polytope": "bodies.polytope.Polytope",
    "body.preimage": "bodies.linear.Preimage",
    "body.pullback": "bodies.base.Pullback",
    "body.radial_mean": "bodies.radial.RadialMean",
    "body.rays": "projection.ray_body.RayBody",
    "body.schatten": "bodies.schatten.SchattenBall",
    "body.shadow": "bodies.shadow.Shadow",
    "body.soft_union": "bodies.union.SoftUnion",
    "body.stationary": "bodies.stationary.StationaryBody",
    "body.total_variation": "bodies.total_variation.TotalVariation",
    "body.union": "bodies.union.Union",
    "body.wavelet": "bodies.wavelet.WaveletBody",
    "group_sum": "structure.groups.GroupSum",
    "cones": "bodies.hull.Cones",
    "parts.assorted": "bodies.parts.Assorted",
    "parts.ellipsoids": "bodies.parts.Ellipsoids",
    "program.linear": "bodies.programs.LinearProgram",
    "program.newton": "bodies.programs.NewtonProgram",
    "penalty.group": "bodies.programs.GroupBarrier",
    "penalty.half_square": "bodies.programs.HalfSquare",
    "penalty.spectral": "bodies.programs.SpectralBarrier",
    "operator.convolution": "operators.convolution.Convolution",
    "operator.differences": "operators.differences.Differences",
    "operator.downsampling": "operators.sampling.Downsampling",
    "operator.filter_bank": "operators.filter_bank.FilterBank",
    "operator.fourier_multiplier": "operators.convolution.FourierMultiplier",
    "operator.gather": "bodies.group.Gather",
    "operator.invertible": "operators.matrix.Invertible",
    "operator.mask": "operators.sampling.Mask",
    "operator.matrix": "operators.matrix.Matrix",
    "operator.packed": "operators.sparse.Packed",
    "operator.parallel_beam": "operators.tomography.ParallelBeam",
    "operator.product": "operators.base.Product",
    "operator.running_sum": "operators.differences._RunningSum",
    "operator.scaling": "operators.base.Scaling",
    "operator.shaped_matrix": "operators.matrix.ShapedMatrix",
    "operator.sparse": "operators.sparse.Sparse",
    "operator.subsampled_fourier": "operators.sampling.SubsampledFourier",
    "operator.wavelet": "operators.wavelet.Wavelet",
    "operator.wavelet_synthesis": "operators.wavelet._Synthesis",
    "packed_rows": "operators.sparse.PackedRows",
    "source.contoured": "projection.sources.contoured.Contoured",
    "source.cuboid": "projection.sources.contoured.Cuboid",
    "source.gaussian": "projection.sources.gaussian.Gaussian",
    "source.mixture": "projection.sources.mixture.Mixture",
    "source.numpyro": "projection.sources.from_numpyro.NumPyroSource",
    "source.tabulated": "projection.sources.tabulated.Tabulated",
    "axis": "projection.sources.tabulated.Axis",
    "profile.flat": "projection.sources.profiles.Flat",
    "profile.power_law": "projection.sources.profiles.PowerLaw",
    "profile.stretched": "projection.sources.profiles.Stretched",
    "rays.contour": "projection.sources.rays.ContourRays",
    "rays.gaussian": "projection.sources.rays.GaussianRays",
    "rays.mixed": "projection.sources.rays.MixedRays",
    "rays.numeric": "projection.sources.rays.NumericRays",
}

UNSAVABLE = {
    "bodies.custom.CustomBody": "a CustomBody, whose gauge is a Python function",
    "operators.foreign.Function": "an operator that is a Python function",
    "operators.foreign.Callback": "a LinearOperator, which is Python code",
    "projection.sources.bare.Bare": "a log density that is a Python function",
    "projection.sources.custom_profile.CustomProfile": "a profile that is a Python function",
    "bodies.dual_volumes._GeometricMean": "a body that serves only to compute a dual volume",
    "fitting.families.analysis._Analysis": "a body that exists only during a fit",
    "fitting.families.flow._Flow": "a body that exists only during a fit",
    "fitting.families.schatten._NuclearSynthesis": "a body that exists only during a fit",
}

# The projection of a distribution with no closed form keeps that distribution.
NUMPYRO_CLASSES: dict[str, Any] = {
    name: kind
    for module in (dist, constraints, transforms)
    for name, kind in vars(module).items()
    if isinstance(kind, type)
    and issubclass(kind, dist.Distribution | constraints.Constraint | transforms.Transform)
    and kind.__name__ == name
}

_TAG_OF_PATH = {f"gibbsprior.{path}": tag for tag, path in TAGS.items()}


def tag_of(value: Any) -> str:
    """The tag of a value's class. Refuses a value that has none."""
    path = f"{type(value).__module__}.{type(value).__qualname__}"
    if path not in _TAG_OF_PATH:
        what = UNSAVABLE.get(path.removeprefix("gibbsprior."), f"an object of type {path}")
        raise TypeError(
            f"This prior cannot be saved, because it holds {what}, and a saved file holds no code. "
            "Rebuild it from your script, or use the library's own bodies and matrices."
        )
    return _TAG_OF_PATH[path]


@cache
def class_of(tag: str) -> type | None:
    """The class of a tag, or None for an unknown tag."""
    return pkgutil.resolve_name(f"gibbsprior.{TAGS[tag]}") if tag in TAGS else None
