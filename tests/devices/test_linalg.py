"""cuSOLVER works in single precision, and takes stacks by other routines than single matrices."""

import numpy as np
import pytest

import pullback as pb
from pullback import linalg

stacked_or_not = pytest.mark.parametrize("stack", [(), (1,)], ids=["matrix", "stack"])


def with_spectrum(values, seed=0):
    q = np.linalg.qr(np.random.default_rng(seed).normal(size=(len(values),) * 2)).Q
    return (q * values) @ q.T


@stacked_or_not
@pytest.mark.parametrize("size", [3, 30, 200])
def test_a_float32_spectrum_is_as_accurate_as_numpys(as_on_the_cpu, size, stack):
    """The tolerances for ties and ranks count on it."""
    a = with_spectrum(np.logspace(0, -4, size)).reshape(*stack, size, size)
    for values in (linalg.eigvalsh, linalg.svdvals, lambda x: linalg.eigh(x)[0]):
        as_on_the_cpu(lambda t, values=values: values(t(a, "f4")), rtol=3e-7)


@stacked_or_not
@pytest.mark.parametrize("size", [3, 30, 200])
def test_a_tied_float32_vector_has_a_nan_gradient(gpu, size, stack):
    a = with_spectrum(np.r_[np.ones(size - 1), 0.25]).reshape(*stack, size, size)
    for vector in (lambda x: linalg.eigh(x)[1][..., -1], lambda x: linalg.svd(x).U[..., 0]):
        gradient = pb.grad(lambda x, f=vector: f(x)[..., 0].sum())(pb.tensor(a, "f4", device=gpu))
        assert np.isnan(gradient.numpy()).any()


@stacked_or_not
@pytest.mark.parametrize("size", [4, 30, 200])
def test_float32_matrices_of_low_rank(gpu, as_on_the_cpu, size, stack):
    x = np.random.default_rng(0).normal(size=(*stack, size, 3))
    assert np.isfinite(linalg.sqrtmh(pb.tensor(x @ x.mT, "f4", device=gpu)).numpy()).all()
    a = np.outer(np.arange(1, size + 1), np.arange(2, size + 2)).reshape(*stack, size, size)
    as_on_the_cpu(lambda t: linalg.pinv(t(a, "f4"), rtol=1e-10), rtol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_the_gradient_of_a_determinant_that_is_zero_within_rounding(as_on_the_cpu, seed):
    left, right = np.random.default_rng(seed).normal(size=(2, 5, 4))
    as_on_the_cpu(lambda t: pb.grad(linalg.det)(t(left @ right.T)), rtol=1e-8)


PARTS = {
    "svd": lambda a: linalg.svd(a, full_matrices=False),
    "svdvals": lambda a: [linalg.svdvals(a)],
    "qr": linalg.qr,
    "pinv": lambda a: [linalg.pinv(a)],
}
PARTS_OF_SQUARES = {
    "eig": linalg.eig,
    "eigh": lambda a: linalg.eigh(a + a.conj().mT),
    "cholesky": lambda a: [linalg.cholesky(a @ a.conj().mT + np.eye(a.shape[-1]))],
    "inv": lambda a: [linalg.inv(a)],
    "slogdet": linalg.slogdet,
    "solve": lambda a: [linalg.solve(a, a[..., :1] ** 2)],
}
SQUARE, OBLONG = [(5, 5), (2, 5, 5), (2, 40, 40), (2, 1, 1)], [(2, 6, 3), (2, 3, 6), (2, 40, 3)]


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("name", PARTS | PARTS_OF_SQUARES)
def test_a_factorisation_has_the_cpus_gradient_and_keeps_its_input(gpu, name, dtype):
    def f(a):
        return sum((abs(part) ** 3).sum() for part in (PARTS | PARTS_OF_SQUARES)[name](a))

    for shape in SQUARE + OBLONG * (name in PARTS):
        re, im = np.random.default_rng(1).normal(size=(2, *shape))
        a = re + 1j * im if dtype is complex else re
        x, expected = pb.tensor(a, device=gpu), pb.grad(f)(pb.tensor(a, device="cpu")).numpy()
        slack = 1e-6 * max(abs(expected).max(), 1e-6)
        np.testing.assert_allclose(pb.grad(f)(x).numpy(), expected, rtol=1e-6, atol=slack)
        np.testing.assert_array_equal(x.numpy(), a)


@stacked_or_not
@pytest.mark.parametrize("name", ["svdvals", "eigvals", "eigvalsh", "cholesky"])
def test_a_nan_is_an_error_or_stays_nan(gpu, name, stack):
    a = np.eye(4) * 3 + 1
    a[2, 1] = a[1, 2] = np.nan
    try:
        found = getattr(linalg, name)(pb.tensor(a.reshape(*stack, 4, 4), device=gpu))
    except np.linalg.LinAlgError:
        return
    assert np.isnan(found.numpy()).any()


MANY = np.tile(np.diag([1.0, 2]), (70000, 1, 1))
CASES = {
    "solve for no columns": lambda t: linalg.solve(t(np.eye(3)), t(np.ones((3, 0)))),
    "a stack of them": lambda t: linalg.solve(t([np.eye(3)] * 2), t(np.ones((2, 3, 0)))),
    "eigh reads one triangle": lambda t: linalg.eigvalsh(t([[[1.0, 9], [2, 3]]] * 2), "U"),
    "lstsq": lambda t: linalg.lstsq(t([[1, 1], [1, 2], [1, 4]], "f4"), t([1, 2, 3], "f4"))[0],
    "70000 eigvalsh": lambda t: linalg.eigvalsh(t(MANY)),
    "70000 cholesky": lambda t: linalg.cholesky(t(MANY)),
}


@pytest.mark.parametrize("name", CASES)
def test_cases(as_on_the_cpu, name):
    as_on_the_cpu(CASES[name])
