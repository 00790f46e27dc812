"""Ties and lost rank are told from rounding and bad scaling, under any mix of transforms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback import linalg
from pullback.testing import check_grads

on_each_device = pytest.mark.usefixtures("device")

RNG = np.random.default_rng(0)
Q = np.linalg.qr(RNG.normal(size=(3, 3))).Q
WEIGHTS, DIRECTION = RNG.normal(size=(2, 3, 3))

MATRICES = {
    "tied": (Q * [1, 1, 4]) @ Q.T,
    "singular within rounding": (Q * [0, 1, 4]) @ Q.T,
    "of rank one": (Q * [0, 0, 4]) @ Q.T,
    "exactly singular": np.diag([2.0, 1, 0]),
    "zero": np.zeros((3, 3)),
}
SMOOTH = {
    "det": linalg.det,
    "svdvals": lambda a: (linalg.svdvals(a) ** 2).sum(),
    "svd": lambda a: (linalg.svd(a).S ** 2).sum(),
    "eigvalsh": lambda a: (linalg.eigvalsh(a + a.T) ** 3).sum(),
    "eigvals": lambda a: (linalg.eigvals(a) ** 2).real.sum(),
    "qr": lambda a: (linalg.qr(a, "r").T @ linalg.qr(a, "r") * WEIGHTS).sum(),
}


def forward(f):
    return lambda t: pb.jvp(f, (t,), (1.0,))[1]


def in_a_batch(f):
    return lambda t: pb.vmap(f)(pb.stack([t + 0.37, t]))[1]


FIRST = [pb.grad, lambda f: forward(in_a_batch(f)), lambda f: pb.grad(pb.checkpoint(f))]
SECOND = [
    lambda f: pb.grad(in_a_batch(pb.grad(f))),
    lambda f: forward(pb.grad(f)),
    lambda f: pb.grad(forward(f)),
    lambda f: lambda t: pb.derivatives(f, t, 2)[2],
]


@pytest.mark.parametrize("matrix", MATRICES.values(), ids=MATRICES)
@pytest.mark.parametrize("function", SMOOTH.values(), ids=SMOOTH)
def test_a_smooth_function_under_mixes_of_transforms(function, matrix):
    def along(t):
        return function(matrix + t * DIRECTION)

    step = 1e-4
    before, here, after = (along(pb.tensor(t)).item() for t in (-step, 0.0, step))
    slope, curvature = (after - before) / (2 * step), (after - 2 * here + before) / step**2
    for mixes, expected in ((FIRST, slope), (SECOND, curvature)):
        for mix in mixes:
            try:
                with np.errstate(invalid="ignore"):
                    found = mix(along)(pb.tensor(0.0)).item()
            except np.linalg.LinAlgError:
                assert function is SMOOTH["qr"]
                continue
            may_be_nan = function is SMOOTH["qr"] or (
                mixes is SECOND and function is not linalg.det
            )
            assert found == pytest.approx(expected, 1e-3, 1e-3) or (may_be_nan and np.isnan(found))


def test_a_zero_singular_value_that_is_not_used_leaves_the_curvature_alone():
    for values in (linalg.svdvals, lambda a: linalg.svd(a).S):
        hessian = pb.hessian(lambda d, values=values: values(pb.diag(d))[0] ** 2)(
            np.array([2.0, 1, 0])
        )
        assert_allclose(hessian.numpy(), np.diag([2, 0, 0]), atol=1e-12)


@on_each_device
def test_qr_has_derivatives_only_before_the_first_dependent_column():
    a = WEIGHTS.copy()
    a[:, 1] = a[:, 0] / 3 + 3e-16 * DIRECTION[0]
    expected = pb.grad(lambda x: x[0, 0] ** 2 / (x[:, 0] ** 2).sum())(a).numpy()
    assert_allclose(pb.grad(lambda x: linalg.qr(x).Q[0, 0] ** 2)(a).numpy(), expected, atol=1e-12)
    for part in (lambda q, r: q[0, 1], lambda q, r: q[0, 2], lambda q, r: r[1, 2]):
        assert np.isnan(pb.grad(lambda x, part=part: part(*linalg.qr(x)))(a).numpy()).any()
        assert np.isnan(part(*pb.jvp(linalg.qr, (a,), (DIRECTION,))[1]).item())
    null_vector = pb.grad(lambda x: linalg.qr(x, "complete").Q[0, 2])(a[:, :2])
    assert np.isnan(null_vector.numpy()).any()


def test_qr_of_columns_of_very_different_sizes_is_not_taken_for_dependent():
    def f(a):
        return (linalg.qr(a).Q * WEIGHTS).sum()

    scales = np.array([1, 1e-20, 1e20])
    assert_allclose(
        pb.grad(f)(DIRECTION * scales).numpy() * scales, pb.grad(f)(DIRECTION).numpy(), atol=1e-12
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_tie_in_a_matrix_that_is_far_from_normal(seed):
    numbers = np.random.default_rng(seed).integers(-3, 4, (6, 6))
    basis = (np.tril(numbers, -1) + np.eye(6)) @ (np.triu(numbers, 1) + np.eye(6))
    a = (basis * [1, 1, 2, 3, 4, 5]) @ np.linalg.inv(basis).round()  # whole numbers: a true tie

    def gradient(rank):
        def f(x):
            w, v = linalg.eig(x)
            return abs(v[0, int(pb.argsort(w.real)[rank].item())]) ** 2

        return pb.grad(f)(a).numpy()

    assert np.isnan(gradient(0)).any()
    assert np.isfinite(gradient(-1)).all()


def test_a_badly_scaled_matrix_is_not_taken_for_tied():
    def f(a):
        scales = np.array([1, 1e-9, 1e9])
        v = linalg.eig(a * scales / scales[:, None]).eigenvectors * scales[:, None]
        return (abs(v[0] / v[1]) ** 2).sum()

    check_grads(f, (DIRECTION,), order=1)
