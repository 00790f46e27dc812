import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
import pullback_scipy as ps

X = np.random.default_rng(0).uniform(1, 2, 12)


def stencil(x):
    y = pb.exp(x)
    y[1:] += x[:-1] ** 2
    y[:-1] -= x[1:] * x[:-1]
    return y


def written(x):
    y = x**2
    y[pb.argmin(x)] = x[0]
    return y


SPARSE = {
    "stencil": stencil,
    "identity": lambda x: x,
    "constant": lambda x: pb.ones(3),
    "roll": lambda x: pb.roll(x, 2) * x,
    "pad": lambda x: pb.diff(pb.pad(x, 1), 2) ** 2,
    "axes": lambda x: (x.reshape(3, 4).T ** 2).sum(1) * x[0],
    "gather": lambda x: x[[3, 3, 0]] * x[:3],
    "product": lambda x: ps.SparseMatrix(x[:3], [0, 0, 1], [5, 6, 7], (2, 12)) @ x,
    "prod": lambda x: x.reshape(2, 3, 2).prod(1),
    "norm": lambda x: pb.linalg.norm(x.reshape(4, 3), axis=1),
    "softmax": lambda x: pb.special.softmax(x.reshape(4, 3), axis=0),
    "stack of products": lambda x: x[:8].reshape(2, 2, 2) @ x[8:].reshape(2, 2),
    "conv": lambda x: pb.conv(x[2:].reshape(1, 2, -1), x[:2].reshape(2, 1, 1), padding=1, groups=2),
    "convolve": lambda x: pb.convolve(x[2:], x[:2], "valid"),
    "diagonal": lambda x: pb.diagonal(x.reshape(3, 4), 1),
    "arrow": lambda x: pb.append(x * x[0], pb.sum(x**2)),
    "empty": lambda x: pb.sort(x[:0]),
}
COVERED = {
    "sort": lambda x: pb.sort(x) ** 2,
    "where": lambda x: pb.where(x > 1.5, x, x[::-1] ** 2),
    "max": lambda x: x.reshape(3, 4).max(1) * pb.maximum(x[:3], 1.5),
    "argmax": lambda x: x[pb.argmax(x)] * x[:2],
    "argsort": lambda x: x[pb.argsort(x)[:3]] ** 2,
    "median": lambda x: pb.median(x[:5]) * x[5:7],
    "write": written,
    "cumsum": lambda x: pb.cumsum(x[:4]) ** 2,
    "matmul": lambda x: x.reshape(3, 4) @ x[:4],
    "several outputs": lambda x: pb.linalg.qr(x[:4].reshape(2, 2))[1],
}


@pytest.mark.parametrize("name", SPARSE | COVERED)
def test_against_dense(name):
    f = (SPARSE | COVERED)[name]
    dense = pb.jacobian(f)(X).numpy().reshape(-1, X.size)
    assert_allclose(ps.sparse_jacobian(f, X).toarray(), dense, atol=1e-12)
    if name in SPARSE:
        assert (ps.jacobian_sparsity(f, X).toarray() == (dense != 0)).all()

    def energy(x):
        return pb.sin(f(x)).sum()

    assert_allclose(ps.sparse_hessian(energy, X).toarray(), pb.hessian(energy)(X), atol=1e-10)


@pytest.mark.parametrize("name", COVERED)
def test_a_pattern_holds_at_every_point(name):
    f, points = COVERED[name], np.random.default_rng(1).uniform(1, 2, (4, 12))
    pattern = ps.jacobian_sparsity(f, X).toarray()
    dense = np.stack([pb.jacobian(f)(x).numpy().reshape(pattern.shape) for x in points])
    assert not dense[:, ~pattern].any()
    assert_allclose(
        pb.vmap(lambda x: ps.sparse_jacobian(f, x).toarray())(points), dense, atol=1e-12
    )
    compiled = pb.jit(lambda x: ps.sparse_jacobian(f, x).toarray(), pure=True)
    assert_allclose([compiled(x).numpy() for x in points], dense, atol=1e-12)


def test_a_branch_on_values_has_a_pattern_only_at_a_point():
    def f(x):
        return x[x > 1.5] ** 2

    assert_allclose(ps.sparse_jacobian(f, X).toarray(), pb.jacobian(f)(X))
    with pytest.raises(pb.errors.TrackingError, match="no one pattern"):
        ps.jacobian_sparsity(f, X)


def test_a_full_row_and_column_take_a_pass_each():
    calls, x = [], np.linspace(1, 2, 5000)
    hessian = ps.sparse_hessian(lambda x: calls.append(1) or x[0] * pb.sum(x[1:] ** 2), x)
    assert len(calls) == 4
    assert_allclose(hessian @ np.ones(5000), np.append(2 * x[1:].sum(), 2 * x[1:] + 2))


def test_complex_results_and_single_precision():
    def f(x):
        return pb.append(pb.exp(1j * x), (2 + 3j) * pb.sum(x**2))

    assert_allclose(ps.sparse_jacobian(f, X).toarray(), pb.jacobian(f)(X))
    assert ps.sparse_jacobian(SPARSE["arrow"], X.astype(np.float32)).values.dtype == np.float32


def test_the_pattern_does_not_go_by_values():
    assert ps.jacobian_sparsity(lambda x: x[1:] * x[:-1], np.zeros(5)).nnz == 8


def test_a_tridiagonal_takes_three_passes_after_its_trace():
    calls = []
    jacobian = ps.sparse_jacobian(lambda x: calls.append(1) or stencil(x), np.ones(20_000))
    assert (len(calls), jacobian.values.size) == (4, 3 * 20_000 - 2)
    hessian = ps.sparse_hessian(lambda x: (pb.diff(x) ** 4).sum(), np.ones(20_000))
    assert hessian.values.size == 3 * 20_000 - 2


def test_the_values_are_differentiable():
    pb.testing.check_grads(lambda x: ps.sparse_jacobian(stencil, x).values, (X[:4],))
    pb.testing.check_grads(lambda x: ps.sparse_jacobian(SPARSE["arrow"], x).values, (X[:6],))


def test_a_given_pattern_is_checked():
    found = ps.sparse_jacobian(stencil, X, ps.jacobian_sparsity(stencil, X))
    assert_allclose(found.toarray(), pb.jacobian(stencil)(X))
    with pytest.raises(ValueError, match="misses an entry"):
        ps.sparse_jacobian(stencil, X, np.eye(12))
    with pytest.raises(ValueError, match="shape"):
        ps.sparse_jacobian(stencil, X, np.eye(3))


def test_a_huge_dense_pattern_is_refused():
    with pytest.raises(ValueError, match="sparsity="):
        ps.sparse_jacobian(lambda x: x / x.sum(), np.ones(20_000))
