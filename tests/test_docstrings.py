"""Every public call says how to use it. The examples themselves run as doctests."""

import inspect

import pytest

import gibbsprior as gp

MODULES = (gp, gp.operators, gp.geometry, gp.guarantees, gp.sources, gp.plots)
# Users receive these, and do not call them.
RESULTS = {
    *("Estimate", "Verdict", "Summary", "Reweighted", "FitReport", "ProjectionReport", "TVBound"),
    *("BodyClass", "GeneralizationBound", "ConvergenceWarning", "MisfitWarning", "SamplingWarning"),
}
CALLS = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in MODULES
    for name in module.__all__
    if callable(getattr(module, name)) and name not in RESULTS
} | {
    f"gibbsprior.Posterior.{name}": method
    for name, method in inspect.getmembers(gp.Posterior, inspect.isfunction)
    if not name.startswith("_")
}


@pytest.mark.parametrize("name", CALLS)
def test_a_public_call_has_an_example_and_names_its_options(name):
    call = CALLS[name]
    assert ">>> " in (call.__doc__ or "")
    function = call.__init__ if inspect.isclass(call) else call
    parameters = inspect.signature(function).parameters.values()
    # The keywords of Forward are the user's own names.
    assert call is gp.Forward or not [p.name for p in parameters if p.kind is p.VAR_KEYWORD]
