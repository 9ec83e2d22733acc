"""Sparse matrices, functions and LinearOperators as operators."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pylops
import pytest
from scipy import sparse
from scipy.sparse import linalg

from gibbsprior import operators as op
from gibbsprior.core.precision import to_jax
from gibbsprior.operators.convert import as_injective
from gibbsprior.operators.foreign import Callback

LARGE = 1500


def stacked(matrix):
    return np.concatenate([matrix.real, matrix.imag]) if np.iscomplexobj(matrix) else matrix


def assert_acts_as(A, matrix, rng):
    """Both products hold to float64 in a compiled loop, under vmap and under grad."""
    matrix = stacked(matrix)
    x, y = rng.normal(size=(2, matrix.shape[1])), rng.normal(size=len(matrix))

    @eqx.filter_jit
    def products(A, x, y):
        gradient = jax.grad(lambda x: A.apply(x) @ y)(x[0])
        return jax.lax.map(A.apply, x), jax.vmap(A.apply)(x), A.adjoint(y), gradient

    with jax.enable_x64(True):
        results = products(*to_jax((A, x, y)))
    for result, expected in zip(results, [x @ matrix.T] * 2 + [y @ matrix] * 2, strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-11)


@pytest.mark.parametrize("kind", ["even", "uneven", "complex", "integer", "zero"])
def test_sparse_matrices(rng, kind):
    matrix = rng.normal(size=(40, 90)) * (rng.random((40, 90)) < 0.05)
    matrix = {
        "even": np.eye(40, 90) - np.eye(40, 90, 1),
        "uneven": np.vstack([matrix, np.zeros(90), np.ones(90)]),
        "complex": matrix + 1j * matrix[::-1],
        "integer": (3 * matrix).astype(int),
        "zero": 0 * matrix,
    }[kind]
    A = op.as_operator(sparse.csc_matrix(matrix))
    assert A.is_complex == (kind == "complex")
    assert_acts_as(A, matrix, rng)
    np.testing.assert_array_equal(A.absolute().dense(), abs(stacked(matrix)))


def test_one_full_row_does_not_fill_a_sparse_matrix():
    size = 100_000
    A = op.as_operator(sparse.vstack([sparse.eye(size), np.ones((1, size))]))
    assert sum(leaf.size for leaf in jax.tree.leaves(A)) < 30 * size


def test_functions_get_their_adjoint(rng):
    A = op.as_operator(lambda x: jnp.fft.fft(jnp.cumsum(x, axis=0)), (2, 3))
    assert A.output_shape == (2, 3)
    assert_acts_as(A, np.kron(np.tri(2), np.fft.fft(np.eye(3))), rng)


def test_a_function_may_call_ready_operators(rng):
    blur = op.Convolution([1.0, 2, 3], 5)
    assert_acts_as(op.as_operator(lambda x: blur(x) - x, 5), blur.dense() - np.eye(5), rng)


def test_a_function_is_compiled_again_only_when_it_changes():
    gain, traces = [2.0], []

    @eqx.filter_jit
    def measure(A):
        traces.append(A)
        return A.apply(jnp.ones(3))[0]

    def forward(x):
        return gain[0] * x

    assert [measure(op.as_operator(forward, 3)) for _ in range(2)] == [2, 2]
    assert len(traces) == 1
    gain[0] = 5.0
    assert measure(op.as_operator(forward, 3)) == 5


@pytest.mark.parametrize("size", [20, LARGE])
@pytest.mark.parametrize("factor", [1, 1 + 2j])
def test_scipy_linear_operators(rng, size, factor):
    matrix = factor * rng.normal(size=(7, size))
    A = op.as_operator(linalg.aslinearoperator(matrix))
    assert isinstance(A, Callback) == (size == LARGE)
    assert_acts_as(A, matrix, rng)


@pytest.mark.parametrize("shape", [(4, 5), (30, 50)])
def test_pylops_operators_keep_their_shapes(rng, shape):
    derivative = pylops.FirstDerivative(shape, axis=1)
    A = op.as_operator(derivative)
    assert A.input_shape == A.output_shape == shape
    assert_acts_as(A, derivative.tosparse().toarray(), rng)


def test_callbacks_follow_float32_callers(rng):
    matrix = rng.normal(size=(3, LARGE))
    result = jax.jit(op.as_operator(linalg.aslinearoperator(matrix)).__call__)(jnp.ones(LARGE))
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, matrix.sum(axis=1), rtol=1e-5)


def test_only_a_small_linear_operator_can_do_without_its_adjoint(rng):
    assert_acts_as(op.as_operator(linalg.LinearOperator((4, 4), np.cumsum)), np.tri(4), rng)
    with pytest.raises(TypeError, match="no rmatvec"):
        op.as_operator(linalg.LinearOperator((LARGE, LARGE), np.cumsum))


@pytest.mark.parametrize(
    ("A", "message"),
    [
        (lambda x: x + 1e-9, "affine"),
        (jnp.abs, "must be linear"),
        (lambda x: jnp.clip(x, -100, 100), "must be linear"),
        (jnp.log, "NaN or infinity"),
        (lambda x: x + jax.lax.stop_gradient(x[::-1]), "adjoint of A is wrong"),
        (np.fft.fft, "Write it with jax.numpy"),
        (linalg.LinearOperator((4, 4), np.cumsum, np.cumsum), "adjoint of A is wrong"),
        (linalg.LinearOperator((4, 4), lambda x: x + 1, lambda y: y), "affine"),
        (sparse.csr_array([[0, 1, np.nan, 0]]), r"nan at index \(0, 2\)"),
        (sparse.eye(5), "Give it 4 columns"),
    ],
)
def test_bad_maps_are_refused(A, message):
    with pytest.raises((ValueError, TypeError), match=message):
        op.as_operator(A, (4,))


def test_large_maps_are_checked_for_a_null_space_without_their_matrix(monkeypatch):
    monkeypatch.setattr(op.Operator, "_require_dense_memory", None)
    side = 48
    step, same = sparse.eye(side - 1, side, 1) - sparse.eye(side - 1, side), sparse.eye(side)
    gradient = sparse.vstack([sparse.kron(step, same), sparse.kron(same, step)])
    units = sparse.diags(np.geomspace(1e-8, 1e8, side**2))
    completed = sparse.vstack([gradient, np.ones((1, side**2))])
    assert as_injective(completed @ units).shape == completed.shape
    for deficient in (gradient, gradient @ units, op.Convolution([1.0, 1], 4096, "periodic")):
        with pytest.raises(ValueError, match="seminorm"):
            as_injective(deficient)


@pytest.mark.filterwarnings("error")
def test_a_function_keeps_its_digits_after_use_in_float32(rng):
    matrix = rng.normal(size=(3, 4))
    A = op.as_operator(lambda x: matrix @ x, 4)
    single = jax.jit(A.apply)
    np.testing.assert_allclose(single(jnp.ones(4)), matrix.sum(axis=1), rtol=1e-5)
    assert_acts_as(A, matrix, rng)


def test_a_number_is_a_multiple_of_the_identity(rng):
    assert_acts_as(op.as_operator(2.5, (2, 3)), 2.5 * np.eye(6), rng)
