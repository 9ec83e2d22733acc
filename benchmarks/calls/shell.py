"""Import, the shell commands, files and plots."""

import sys
from functools import partial

import numpy as np
import tifffile
from scipy import ndimage

import gibbsprior as gp
from calls import Call
from gibbsprior.io.readers import read

PROGRAM = [sys.executable, "-m", "gibbsprior"]
DIM = 32


def signals(count, dim=DIM):
    return np.random.default_rng(count).laplace(size=(count, dim)).cumsum(axis=1)


def fit(count):
    np.savetxt("examples.csv", signals(count), delimiter=",", fmt="%.6f")
    return [*PROGRAM, "fit", "examples.csv", "--family", "ellipsoid", "--force"]


def problem(count):
    """Two priors, a matrix, and some signals with their measurements."""
    matrix = np.random.default_rng(0).standard_normal((DIM // 2, DIM))
    gp.save(gp.fit(signals(2000), "ellipsoid"), "ellipsoid.npz")
    gp.save(gp.GibbsPrior(gp.LpBall(DIM, 1).dilate(4)), "l1.npz")
    for name, rows in {"A": matrix, "x": signals(count), "y": signals(count) @ matrix.T}.items():
        np.savetxt(f"{name}.csv", rows, delimiter=",")
    return ["--matrix", "A.csv", "--noise", "1", "--force"]


def sample(prior, count):
    return [*PROGRAM, "sample", f"{prior}.npz", "y.csv", *problem(count)]


def compare(count):
    return [*PROGRAM, "compare", "ellipsoid.npz", "l1.npz", "--signals", "x.csv", *problem(count)]


def read_table(columns):
    np.savetxt("wide.csv", signals(100, columns), delimiter=",", fmt="%.6f")
    return partial(read, "wide.csv")


def restore(side):
    blocks = np.kron(np.random.default_rng(0).uniform(0.2, 0.8, (4, 4)), np.ones([side // 4] * 2))
    noise = 0.02 * np.random.default_rng(1).standard_normal(blocks.shape)
    tifffile.imwrite("blurred.tif", ndimage.gaussian_filter(blocks, 1.5) + noise)
    return [*PROGRAM, "sample", "photograph", "blurred.tif", "--blur", "1.5", "--force"]


def union_prior(dim):
    factors = np.random.default_rng(0).standard_normal((8, dim, dim)) + dim * np.eye(dim)
    return gp.GibbsPrior(gp.Union([gp.Ellipsoid(factor) for factor in factors]))


def save(dim):
    return partial(gp.save, union_prior(dim), "prior.npz")


def load(dim):
    save(dim)()
    return partial(gp.load, "prior.npz")


def drawn(plot, *arguments):
    from matplotlib.figure import Figure

    return lambda: plot(*arguments, ax=Figure().subplots()).figure.savefig("plot.png")


def plot_body(count):
    return drawn(gp.plots.plot_body, union_prior(DIM), signals(count))


def plot_gauges(count):
    return drawn(gp.plots.plot_gauges, union_prior(DIM), signals(count))


def plot_band(dim):
    posterior = gp.Posterior(gp.GibbsPrior(gp.LpBall(dim, 2)), np.eye(dim), np.zeros(dim), 1.0)
    return drawn(gp.plots.plot_band, posterior.sample())


def python(code):
    return lambda: [sys.executable, "-c", code]


ROWS = [
    ("gibbsprior fit, ellipsoid", f"{{:,}} rows of {DIM}", 2000, fit),
    ("gibbsprior sample, ellipsoid", f"{{}} signals of {DIM}", 2, partial(sample, "ellipsoid")),
    ("gibbsprior sample, ℓ1", f"{{}} signals of {DIM}", 2, partial(sample, "l1")),
    ("gibbsprior compare, those two", f"{{}} signals of {DIM}", 10, compare),
    ("reading a table", "100 rows of {:,}", 2048, read_table),
    ("save, union of 8", "d = {}", 64, save),
    ("load, union of 8", "d = {}", 64, load),
    ("plot_body, to a file", "{:,} examples", 10_000, plot_body),
    ("plot_gauges, to a file", "{:,} examples", 10_000, plot_gauges),
    ("plot_band, to a file", "d = {}", 50, plot_band),
]
CALLS = [
    Call("import gibbsprior", "", python("import gibbsprior")),
    Call("from gibbsprior import fit", "", python("from gibbsprior import fit")),
    Call("from gibbsprior import *", "", python("from gibbsprior import *")),
    Call("gibbsprior --help", "", lambda: [*PROGRAM, "--help"]),
    Call("gibbsprior demo", "", lambda: [*PROGRAM, "demo"]),
    Call("gibbsprior sample photograph --blur", "64 × 64", partial(restore, 64)),
    *(
        Call(name, words.format(size), partial(prepare, size))
        for name, words, usual, prepare in ROWS
        for size in (usual, 10 * usual)
    ),
]
