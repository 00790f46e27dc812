"""Smooth functions that are written with a norm, `abs`, `hypot` or `std`, where that is 0.

Each is held to a twin that has no root in it.
"""

import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose

import pullback as pb
from pullback import autograd

pytestmark = pytest.mark.usefixtures("device")

# A row of zeros, a row with one zero, and a constant row.
X = np.array([[0.0, 0.0], [0.0, 1.5], [0.5, 0.5]])
V = np.array([[0.7, -0.4], [0.3, 1.1], [-0.9, 0.2]])
W = np.array([1.5, -2.0, 0.5])


def rows(x):
    return norm(x, axis=1)


def squares(x):
    return (x * x).sum(1)


def wave(x):
    return x[:, 0] + 1j * x[:, 1]


def filled(x):
    lengths = pb.ones(4)
    for i, row in enumerate(x):
        lengths[i] = norm(row)
    return lengths


def squared_in_place(x):
    n = rows(x)
    n *= n
    return n


ROOTS = {
    "norm": (rows, squares),
    "keepdims": (lambda x: norm(x, axis=-1, keepdims=True)[:, 0], squares),
    "Frobenius": (lambda x: norm(x[:, None], "fro", (1, 2)), squares),
    "complex norm": (lambda x: norm(wave(x)[:, None], axis=1), squares),
    "abs": (lambda x: abs(x[:, 0]), lambda x: x[:, 0] ** 2),
    "fabs": (lambda x: np.fabs(x[:, 0]), lambda x: x[:, 0] ** 2),
    "complex abs": (lambda x: abs(wave(x)), squares),
    "hypot": (lambda x: np.hypot(x[:, 0], x[:, 1]), squares),
    "hypot.reduce": (lambda x: np.hypot.reduce(x, axis=1), squares),
    "std": (lambda x: x.std(1, ddof=1), lambda x: (x[:, 0] - x[:, 1]) ** 2 / 2),
    "nanstd": (lambda x: np.nanstd(x, 1), lambda x: (x[:, 0] - x[:, 1]) ** 2 / 4),
    "norm of abs": (lambda x: rows(abs(x)), squares),
    "hypot of hypot": (lambda x: np.hypot(np.hypot(x[:, 0], 0), x[:, 1]), squares),
    "stacked": (lambda x: np.stack([norm(row) for row in x]), squares),
    "written": (lambda x: filled(x)[:3], squares),
}


def scale(x):
    return 2 + np.sin(x[:, 1] + x[0, 0])


# Functions of a root `n` and of `x`, and the same of the square `r`.
FORMS = {
    "n ** 2": (lambda n, x: n**2, lambda r, x: r),
    "n * n": (lambda n, x: n * n, lambda r, x: r),
    "square": (lambda n, x: np.square(n), lambda r, x: r),
    "0.5 * n * n": (lambda n, x: 0.5 * n * n, lambda r, x: r / 2),
    "s * n * n": (lambda n, x: scale(x) * n * n, lambda r, x: scale(x) * r),
    "(n / s) ** 2": (lambda n, x: (-n / scale(x)) ** 2.0, lambda r, x: r / scale(x) ** 2),
    "n ** 4": (lambda n, x: n**4, lambda r, x: r * r),
    "n * n * n * n": (lambda n, x: n * n * n * n, lambda r, x: r * r),
    "n ** 3 * n": (lambda n, x: n**3 * n, lambda r, x: r * r),
    "(n ** 2) ** 2": (lambda n, x: (n**2) ** 2, lambda r, x: r * r),
    "exponents": (lambda n, x: n ** [[0], [2], [4]], lambda r, x: r ** [[0], [1], [2]]),
    "float_power": (lambda n, x: np.float_power(n, 2), lambda r, x: r),
    "dot": (lambda n, x: np.dot(n, W * n), lambda r, x: W @ r),
    "einsum": (lambda n, x: np.einsum("i,i,i", n, W, n), lambda r, x: W @ r),
    "n[i] * n[i]": (lambda n, x: n[[2, 0, 0]] * n[[2, 0, 0]], lambda r, x: r[[2, 0, 0]]),
    "two roots": (lambda n, x: (n * n[::-1]) ** 2, lambda r, x: r * r[::-1]),
    "complex": (lambda n, x: abs(n * np.exp(1j * scale(x))) ** 2, lambda r, x: r),
    "norm": (lambda n, x: norm(n), lambda r, x: r.sum() ** 0.5),
    "hypot": (lambda n, x: np.hypot(n, scale(x)), lambda r, x: (r + scale(x) ** 2) ** 0.5),
    "where": (lambda n, x: np.where(W > 0, n, 2) ** 2, lambda r, x: np.where(W > 0, r, 4)),
    "clip": (lambda n, x: np.clip(n, 0, 1) ** 2, lambda r, x: np.minimum(r, 1)),
    "relu": (lambda n, x: pb.relu(W[::-1] * n) ** 2, lambda r, x: r * [0.25, 0, 2.25]),
    "a sum": (lambda n, x: (W * n - n) ** 2, lambda r, x: (W - 1) ** 2 * r),
    "no rest length": (lambda n, x: (np.zeros(3) - n + 0) ** 2, lambda r, x: r),
}  # fmt: skip


def along_line(f):
    """A scalar function of one number that passes through `X`, with a gradient that varies."""
    return lambda t: np.sum(np.sin(f(X + t * V) + 1))


def nested(f, orders):
    for forward in orders:
        f = (lambda t, f=f: pb.jvp(f, (t,), (1.0,))[1]) if forward else pb.grad(f)
    return f


def assert_same(found, expected):
    assert_allclose(pb.asarray(found).numpy(), pb.asarray(expected).numpy(), 1e-9, 1e-10)
    assert np.isfinite(pb.asarray(found).numpy()).all()


def assert_smooth(f, twin):
    expected = pb.derivatives(along_line(twin), 0.0, 4)
    assert_same(pb.derivatives(along_line(f), 0.0, 4), expected)
    for orders in [(0, 0, 0), (1, 1), (1, 0), (0, 1)]:
        assert_same(nested(along_line(f), orders)(0.0), expected[len(orders)])
    assert_same(*(pb.hessian(lambda x, g=g: np.sum(g(x)))(X) for g in (f, twin)))


@pytest.mark.parametrize("name", ROOTS)
def test_the_square_of_each_root(name):
    root, twin = ROOTS[name]
    assert_smooth(lambda x: 0.5 * root(x) ** 2, lambda x: 0.5 * twin(x))


@pytest.mark.parametrize("name", FORMS)
def test_each_way_to_cancel_a_root(name):
    form, twin = FORMS[name]
    assert_smooth(lambda x: form(rows(x), x), lambda x: twin(squares(x), x))


def test_a_root_that_is_written_out_twice():
    def f(x):
        return 0.5 * norm((x - X * 0) * V, axis=1) * norm((x - X * 0) * V, axis=1)

    assert_smooth(f, lambda x: squares(x * V) / 2)


def test_a_series_in_place_of_a_kink_that_cancels_in_a_sum():
    def matern(x):
        n = norm(x)
        return np.where(n == 0, 1 - n**2 / 2, (1 + n) * np.exp(-n))

    assert_same(pb.hessian(matern)(np.zeros(2)), -np.eye(2))


def test_a_square_in_place():
    assert_smooth(squared_in_place, squares)


@pytest.mark.parametrize("order", [4, 6.0])
def test_a_norm_of_higher_order(order):
    def total(x):
        return (x**order).sum(1)

    found = pb.derivatives(along_line(lambda x: norm(x, order, 1) ** order), 0.0, 6)
    assert_allclose(
        pb.asarray(found).numpy(),
        pb.asarray(pb.derivatives(along_line(total), 0.0, 6)).numpy(),
        1e-7,
    )


EVEN = {
    "cos": np.cos,
    "cosh": np.cosh,
    "sinc": np.sinc,
    **{name: getattr(pb.special, name) for name in ("i0", "j0")},
    "numpy.i0": np.i0,
    "huber": lambda n: pb.special.huber(0.5, n),
    "pseudo_huber": lambda n: pb.special.pseudo_huber(0.5, n),
    **{
        odd.__name__: lambda n, odd=odd: n * odd(n)
        for odd in (
            *(pb.sin, pb.sinh, pb.tan, pb.tanh, pb.arcsin, pb.arcsinh, pb.arctan, pb.arctanh),
            *(pb.special.erf, pb.special.i1, pb.special.j1),
        )
    },
}


@pytest.mark.parametrize("name", EVEN)
def test_an_even_function_of_a_norm(name):
    pytest.importorskip("scipy")
    f, unit = EVEN[name], np.array([0.6, 0.8])
    found = pb.derivatives(lambda t: f(norm(t * unit) / 2), 0.0, 6)
    assert_same(found, pb.derivatives(lambda t: f(t / 2), 0.0, 6))


def penalty(x):
    n = rows(x)
    return np.sum(0.5 * W * n * n + (abs(x) / 2) ** 2 @ np.ones(2))


HESSIAN = np.diag(np.repeat(W + 0.5, 2)).reshape(3, 2, 3, 2)


def twice(f):
    return lambda x: (f(x), f(x))[1]


def pure(f):
    return twice(pb.jit(f, pure=True))


def looped(x):
    return pb.checkpoint_loop(lambda i, total: total + penalty(x) / 4, pb.zeros(()), 4)


ROUTES = {
    "checkpoint": pb.hessian(pb.checkpoint(penalty)),
    "checkpoint_loop": pb.hessian(looped),
    "jit inside": twice(pb.hessian(pb.jit(penalty))),
    "jit outside": twice(pb.jit(pb.hessian(penalty))),
    "pure inside": pb.hessian(pure(penalty)),
    "pure between": pb.jacobian(pure(pb.grad(penalty))),
    "pure outside": pure(pb.hessian(penalty)),
    "vmap inside": pb.hessian(lambda x: pb.vmap(penalty)(x[None])[0]),
    "vmap between": pb.jacobian(lambda x: pb.vmap(pb.grad(penalty))(x[None])[0]),
    "vmap outside": lambda x: pb.vmap(pb.hessian(penalty))(np.stack([x + 1, x]))[1],
    "forward twice": pb.jacobian(pb.jacobian(penalty, mode="forward"), mode="forward"),
    "reverse twice": pb.jacobian(pb.grad(penalty), mode="reverse"),
}


@pytest.mark.parametrize("name", ROUTES)
def test_through_each_transform(name):
    ROUTES[name](X + 1)  # a trace must not depend on where the zeros were
    assert_same(ROUTES[name](X), HESSIAN)


@pytest.mark.parametrize("transform", [pb.vmap, pure, pb.checkpoint])
def test_the_root_and_the_square_on_two_sides_of_a_transform(transform):
    expected = 2 * np.eye(6).reshape(HESSIAN.shape)
    assert_same(pb.hessian(lambda x: transform(lambda n: n * n)(rows(x)).sum())(X), expected)
    assert_same(pb.hessian(lambda x: (transform(abs)(x) ** 2).sum())(X), expected)


@pytest.mark.parametrize("options", [{}, {"pure": True}])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_in_compiled_loops(options, dtype):
    x, v = np.tile(X, (4000, 1)).astype(dtype), np.tile(V, (4000, 1)).astype(dtype)
    hvp = pb.jit(lambda x: pb.hvp(lambda x: (0.5 * abs(x) * abs(x)).sum(), (x,), (v,)), **options)
    assert_allclose(twice(hvp)(x).numpy(), v, 1e-6)


def test_derivatives_in_the_scale_and_then_in_the_point():
    def f(x, s):
        return (norm(x) / s) ** 2

    for outer, inner in [(0, 1), (1, 0)]:
        by = [pb.hessian, pb.jacobian]
        found = by[outer](by[inner](f, inner), outer)(np.zeros(2), 2.0)
        assert_same(found, -0.5 * np.eye(2))


def test_an_unused_nan_stays_out():
    def f(x):
        return (rows(x * [[1], [np.nan], [1]]) ** 2)[0]

    assert_same(pb.hessian(f)(X)[0, :, 0], 2 * np.eye(2))
    assert_same(pb.jacobian(pb.grad(f), mode="reverse")(X).sum(), 4)


def test_marks_and_hooks_on_the_root_get_their_gradient():
    x, seen = pb.tensor(X, requires_grad=True), []
    n = rows(x)
    half = n / 2
    y = (half**2).sum()
    n.register_hook(lambda g: seen.append(g.detach()))
    of_x, of_n, of_half = autograd.grad(y, [x, n, half], create_graph=True)
    assert_same(seen[0], rows(X) / 2)
    assert_same(of_half.detach(), rows(X))
    assert_same(autograd.grad(of_n.sum(), n, retain_graph=True)[0], np.full(3, 0.5))
    assert_same(autograd.grad(of_x.sum(), x)[0], np.full(X.shape, 0.5))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: norm(x),
        lambda x: norm(x, 3),
        lambda x: norm(x, 0.5),
        lambda x: norm(x, -1),
        lambda x: x.std(),
        lambda x: norm(x) ** 3,
        lambda x: abs(x[0]) * abs(x[1]),
        lambda x: abs(x)[0] * abs(x)[1],
        lambda x: norm(x * [1, 2]) * norm(x * [2, 1]),
        lambda x: np.minimum(norm(x), 0) ** 2,
    ],
)
def test_a_kink_that_stays_is_flat(f):
    assert not pb.grad(f)(np.zeros(2)).any()
    assert not pb.hessian(f)(np.zeros(2)).any()


def test_a_long_chain_of_roots():
    def f(x):
        for _ in range(400):
            x = abs(-x)
        return x * x

    assert pb.grad(pb.grad(f))(0.0) == 2
