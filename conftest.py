"""What the tests and the docstrings' examples share."""

import os

# Test workers already fill the cores. This must be set before NumPy loads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import jax
import numpy as np
import pytest
from hypothesis import settings

import gibbsprior as gp

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True)
def _example_context(request):
    """An example has ``np``, ``gp`` and ``post``, and leaves no file or figure behind."""
    if not isinstance(request.node, pytest.DoctestItem):
        yield
        return
    from matplotlib import pyplot

    post = gp.Posterior(gp.GibbsPrior(gp.LpBall(2, 2)), np.eye(2), [3.0, 4.0], noise=1.0)
    request.getfixturevalue("doctest_namespace").update(np=np, gp=gp, post=post)
    request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
    yield
    pyplot.close("all")


@pytest.fixture(autouse=True, scope="module")
def _bounded_compilations():
    """Each compiled function holds memory maps, and Linux allows a process only 65,530."""
    yield
    jax.clear_caches()
