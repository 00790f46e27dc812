"""Singular matrices and ties: a derivative is right where it exists, and NaN elsewhere."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback import linalg
from pullback.testing import check_grads
from support.comparing import assert_close, on_host


@pytest.fixture(autouse=True)
def _on_each_device(device):
    with pb.device(device):
        yield


def noise(*shape, seed=0, dtype=float):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return real + 1j * imaginary if dtype is complex else real


def with_spectrum(values, dtype=float):
    q = np.linalg.qr(noise(len(values), len(values), dtype=dtype)).Q
    return (q * values) @ q.conj().T


def with_singular_values(values, m, n):
    u, v = (
        np.linalg.qr(noise(size, len(values), seed=size + i)).Q for i, size in enumerate((m, n))
    )
    return (u * values) @ v.T


def symmetric(a):
    return (a + a.conj().T) / 2


def slope(f, direction):
    return lambda a: pb.jvp(f, (a,), (direction,))[1]


def leibniz(a):
    identity = np.eye(len(a))
    return sum(
        round(np.linalg.det(identity[list(p)])) * a[0, p[0]] * a[1, p[1]] * a[2, p[2]] * a[3, p[3]]
        for p in itertools.permutations(range(4))
    )


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(
    "values", [[3, 2, 1, 0], [2, 2, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0], [1, 1, 1e-9, 1e-14]]
)
def test_determinant_has_the_polynomials_derivatives_at_any_rank(values, dtype):
    for a in (np.diag(values).astype(dtype), with_spectrum(values, dtype)):
        ours, exact = (lambda x, f=f: f(x).real for f in (linalg.det, leibniz))
        for order in range(3):
            assert_allclose(on_host(pb.grad(ours)(a)), on_host(pb.grad(exact)(a)), atol=1e-11)
            direction = noise(4, 4, seed=order, dtype=dtype)
            ours, exact = slope(ours, direction), slope(exact, direction)


def test_cofactors_survive_a_determinant_that_underflows():
    assert_allclose(on_host(pb.grad(linalg.det)(1e-200 * np.eye(2))), 1e-200 * np.eye(2))


def test_derivatives_of_a_determinant_end_at_its_size():
    assert_allclose(on_host(pb.grad(linalg.det)(np.zeros((1, 1)))), [[1]])
    assert not on_host(pb.hessian(linalg.det)(np.ones((1, 1)))).any()


@pytest.mark.parametrize("dtype", [float, complex])
def test_a_lone_eigenpair_has_every_derivative_though_the_others_tie(dtype):
    def leading(a):
        w, v = linalg.eigh(symmetric(a))
        return w[-1], v[:, -1:] * v[:, -1].conj(), linalg.eigvalsh(symmetric(a))[-1]

    a = with_spectrum([1, 1, 1, 4], dtype)
    check_grads(leading, (a,), order=1)

    def loss(a):
        value, projector, again = leading(a)
        return value * again + pb.sum(projector * noise(4, 4)).real

    check_grads(pb.grad(pb.grad(lambda t: loss(a + t * noise(4, 4, seed=1)))), (0.0,), order=1)


@pytest.mark.parametrize("shape", [(3, 3), (5, 3), (3, 4)])
@pytest.mark.parametrize("values", [[4, 1, 1], [4, 0, 0]])
def test_a_lone_singular_triple_has_every_derivative_though_the_others_tie(shape, values):
    a = with_singular_values(values, *shape)

    def loss(a):
        u, s, vh = linalg.svd(a)
        return pb.sum(s[0] * u[:, :1] * vh[0] * noise(*shape)) + linalg.norm(a, 2)

    check_grads(loss, (a,), order=1)
    check_grads(pb.grad(pb.grad(lambda t: loss(a + t * noise(*shape, seed=1)))), (0.0,), order=1)


@pytest.mark.parametrize(
    "values_of",
    [
        lambda a: linalg.eigh(a)[0],
        linalg.eigvalsh,
        lambda a: linalg.svd(a).S,
        linalg.svdvals,
        lambda a: linalg.eigvals(a).real,
    ],
)
def test_tied_values_whose_vectors_go_unused_are_right(values_of):
    for a in (np.eye(3), with_spectrum([1, 1, 4])):
        assert_allclose(on_host(pb.grad(lambda x: pb.sum(values_of(x) ** 2))(a)), 2 * a, atol=1e-12)


@pytest.mark.parametrize(
    "vectors_of",
    [
        lambda a: linalg.eigh(a)[1],
        lambda a: linalg.svd(a).U,
        lambda a: linalg.svd(a).Vh.T,
        lambda a: linalg.eig(a)[1].real,
    ],
)
def test_tied_vectors_that_are_used_give_nan_in_both_modes(vectors_of):
    def loss(a):
        return pb.sum(vectors_of(a) ** 2 * noise(3, 3))

    for a in (np.diag([1.0, 1, 4]), with_spectrum([1, 1, 4])):
        assert np.isnan(on_host(pb.grad(loss)(a))).any()
        assert np.isnan(on_host(slope(loss, noise(3, 3))(a)))


def test_a_tie_in_one_matrix_leaves_the_rest_of_the_stack_alone():
    stack = np.stack([np.eye(3), with_spectrum([1, 2, 4])])
    gradient = on_host(pb.grad(lambda a: pb.sum(linalg.eigh(a)[1] ** 4))(stack))
    assert np.isnan(gradient[0]).all()
    assert np.isfinite(gradient[1]).all()


@pytest.mark.parametrize(
    ("shape", "values"), [((2, 3), [2, 2]), ((3, 3), [3, 1, 0]), ((5, 3), [3, 1, 0])]
)
def test_the_one_null_vector_of_a_matrix_is_differentiable(shape, values):
    def projector(a):
        null = linalg.svd(a).Vh[-1]
        return pb.outer(null, null)

    check_grads(projector, (with_singular_values(values, *shape),), order=1)


@pytest.mark.parametrize(
    "basis_of", [lambda a: linalg.svd(a).U, lambda a: linalg.qr(a, "complete").Q]
)
def test_columns_that_complete_a_basis_are_nan_only_if_used(basis_of):
    a = noise(5, 2)
    check_grads(lambda x: basis_of(x)[:, :2] ** 2, (a,), order=2)
    assert np.isnan(on_host(pb.grad(lambda x: basis_of(x)[0, 3])(a))).all()


def test_a_defective_eigenvalue_gives_nan():
    gradient = pb.grad(lambda a: pb.sum(linalg.eigvals(a).real ** 2))(np.array([[1.0, 1], [0, 1]]))
    assert np.isnan(on_host(gradient)).any()


@pytest.mark.parametrize("a", [[[1.0, 2], [0.5, 4]], [[1.0, -2, 0.3], [3, 1, 0.1], [0.2, 1, 5]]])
def test_eig_of_a_real_matrix(a):
    for ours, numpys in zip(linalg.eig(a), np.linalg.eig(a), strict=True):
        assert ours.dtype == numpys.dtype
        assert_allclose(abs(on_host(ours)), abs(numpys))
    check_grads(lambda x: tuple(linalg.eig(x)), (np.array(a),), order=2)


FUNCTIONS = [linalg.sqrtmh, linalg.logmh, linalg.expmh, lambda a: linalg.powmh(a, -0.5)]


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("values", [[2, 2, 2], [1, 1 + 1e-9, 3], [1, 1.015, 1.03]])
def test_matrix_functions_are_smooth_through_ties(function, values):
    check_grads(function, (with_spectrum(values),), order=3)


@pytest.mark.parametrize("gap", [0, 1e-13, 1e-7, 0.019, 0.021, 1])
def test_matrix_functions_undo_each_other_to_rounding(gap):
    a, direction = with_spectrum([1, 1 + gap, 1 + 2 * gap]), symmetric(noise(3, 3))
    for identity in (lambda x: linalg.expmh(linalg.logmh(x)), lambda x: linalg.sqrtmh(x @ x)):
        first = slope(identity, direction)
        assert_allclose(on_host(first(a)), direction, atol=1e-12)
        assert_allclose(on_host(slope(first, direction)(a)), 0, atol=1e-10)


@pytest.mark.parametrize("order", [None, 1, 2, 3, 0.5, np.inf, -np.inf, -1])
def test_vector_norms_are_flat_at_zero(order):
    def norm(x):
        return linalg.norm(x, order)

    assert not on_host(pb.grad(norm)(np.zeros(3))).any()
    assert not on_host(pb.hessian(norm)(np.zeros(3))).any()


@pytest.mark.parametrize("order", [None, "nuc", 1, 2, -2, np.inf])
def test_matrix_norms_are_flat_at_zero(order):
    assert not on_host(pb.grad(lambda x: linalg.norm(x, order))(np.zeros((3, 2)))).any()


@pytest.mark.parametrize("scale", [1e-200, 1e200])
@pytest.mark.parametrize("order", [2, 3])
def test_norm_gradient_does_not_depend_on_scale(scale, order):
    x = np.array([3.0, -4.0])
    expected = np.sign(x) * (abs(x) / np.linalg.norm(x, order)) ** (order - 1)
    assert_allclose(on_host(pb.grad(lambda y: linalg.norm(y, order))(scale * x)), expected)


def test_an_unused_norm_passes_no_nan_back():
    gradient = pb.grad(lambda x: linalg.norm(x, axis=1)[0])(np.array([[3, 4], [np.nan, 1]]))
    assert_allclose(on_host(gradient), [[0.6, 0.8], [0, 0]])


@pytest.mark.parametrize("p", [None, 1, "fro"])
def test_condition_number_of_a_singular_matrix_is_infinite_with_no_finite_gradient(p):
    value, gradient = pb.value_and_grad(lambda a: linalg.cond(a, p))(np.diag([1.0, 0]))
    assert on_host(value) == np.inf
    assert not np.isfinite(on_host(gradient)).all()


def test_pinv_and_lstsq_at_constant_deficient_rank():
    def solutions(left, right, b):
        return linalg.pinv(left @ right, 1e-10), linalg.lstsq(left @ right, b, 1e-10)[0]

    check_grads(solutions, (noise(5, 2), noise(2, 4), noise(5)), order=2)


def test_pinv_with_a_cutoff_is_right_at_ties():
    check_grads(lambda a: linalg.pinv(a, 1e-6), (np.eye(3, 2),), order=2)
    check_grads(lambda a: linalg.pinv(a, 0.1), (np.diag([2.0, 2, 0, 0]),), order=3)
    check_grads(lambda a: linalg.pinv(a, 0.1), (np.diag([2, 2, 0.01]),), order=1)


def test_cholesky_gradient_across_several_blocks():
    a = noise(70, 70)
    a = a @ a.T + np.eye(70)
    gradient = pb.grad(lambda x: 2 * pb.sum(pb.log(pb.diagonal(linalg.cholesky(x)))))(a)
    assert_allclose(on_host(gradient), np.linalg.inv(a), atol=1e-12)


def test_large_complex_cholesky_to_second_order():
    check_grads(
        lambda x: linalg.cholesky(symmetric(x)),
        (noise(70, 70, dtype=complex) + 50 * np.eye(70),),
        order=2,
    )


def test_roots_at_zero_have_derivatives_and_multiple_roots_have_nan():
    check_grads(lambda p: pb.sort(pb.roots(p).real), (np.array([1.0, -3, 2, 0]),), order=2)
    p = np.poly([1.0, 1, 3])
    check_grads(lambda q: pb.sort(pb.roots(q).real)[-1], (p,), order=1)
    assert np.isnan(on_host(pb.grad(lambda q: pb.sort(pb.roots(q).real)[0])(p))).all()


def test_characteristic_polynomial_of_a_jordan_block():
    check_grads(pb.poly, (np.array([[1.0, 1], [0, 1]]),), order=2)


def test_a_tracked_leading_zero_keeps_its_gradient():
    gradient = pb.grad(lambda p: pb.polyval(pb.polymul(p, [1, 1]), 2.0))(np.array([0.0, 1]))
    assert_allclose(on_host(gradient), [6, 3])


def test_perfect_correlation_keeps_its_curvature():
    check_grads(lambda x: pb.corrcoef(x, [1, 2, 4])[0, 1], (np.array([0.3, 0.6, 1.2]),), order=2)


def null_projector(a):
    null = linalg.svd(a).Vh[-1]
    return pb.sum(pb.outer(null, null) * noise(3, 3))


@pytest.mark.parametrize(
    ("f", "a"),
    [
        (lambda a: pb.sum(linalg.eigvalsh(symmetric(a)) ** 3), with_spectrum([1, 1, 4])),
        (lambda a: pb.sum(linalg.eigh(symmetric(a))[0] ** 3), np.eye(3)),
        (lambda a: pb.sum(linalg.eigvals(a) ** 3).real, with_spectrum([1, 1, 4])),
        (lambda a: pb.max(linalg.eigvals(a).real), with_spectrum([1, 1, 4])),
        (lambda a: linalg.norm(a, "nuc"), with_singular_values([2, 2, 1], 4, 3)),
        (null_projector, with_singular_values([3, 1, 0], 3, 3)),
        (null_projector, with_singular_values([2, 2], 2, 3)),
        (lambda a: pb.sum(linalg.pinv(a, 0.01) ** 2), with_singular_values([3, 1, 0], 4, 3)),
        (lambda a: pb.sum(linalg.pinv(a, 0.1) ** 2), with_singular_values([3, 1, 0.1], 4, 3)),
        (
            lambda a: pb.sum(linalg.lstsq(a, noise(4), 0.01)[0]),
            with_singular_values([3, 1, 0], 4, 3),
        ),
    ],
)
def test_second_derivatives_at_degenerate_matrices_are_right_or_nan(f, a):
    direction, step = noise(*a.shape, seed=5), 1e-4

    def along(t):
        return f(a + t * direction)

    expected = on_host(along(step) - 2 * along(0.0) + along(-step)) / step**2
    for outer, inner in itertools.product([pb.grad, lambda h: slope(h, 1.0)], repeat=2):
        found = on_host(outer(inner(along))(0.0))
        assert np.isnan(found) or found == pytest.approx(expected, rel=1e-4)


def test_eigh_leading_eigenvector_is_differentiable_when_the_others_tie():
    probe = np.array([1.0, 2.0, 3.0])

    def loss(a):
        values, vectors = pb.linalg.eigh((a + pb.transpose(a)) / 2)
        return pb.sum(vectors[:, -1] * probe) ** 2 + pb.sum(values**2)

    # The second term gives 2a. The first gives probe[2] * probe[j] / (4 - 1)
    # at (j, 2) and (2, j), by first-order perturbation theory.
    gradient = pb.grad(loss)(np.diag([1.0, 1.0, 4.0]))
    assert_close(gradient, [[2, 0, 1], [0, 2, 2], [1, 2, 8]])


def test_cholesky_log_determinant_has_the_symmetric_inverse_as_gradient():
    a = np.array([[4.0, 1.0, -1.0], [1.0, 3.0, 0.5], [-1.0, 0.5, 2.0]])

    def log_det(m):
        return 2 * pb.sum(pb.log(pb.diagonal(pb.linalg.cholesky(m))))

    assert_close(pb.grad(log_det)(a), np.linalg.inv(a))
