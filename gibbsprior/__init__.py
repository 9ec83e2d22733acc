"""Optimal Gibbs priors and exact posteriors for Bayesian inverse problems.

The public names are listed in ``__init__.pyi``. Each loads on first use, so that the command
line answers before JAX and ArviZ are imported.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
