"""The corners of `interpolate`. The table has a plain call of each class."""

import itertools

import numpy as np
import pytest
import scipy.interpolate
import scipy.sparse.linalg
from numpy.testing import assert_allclose

import pullback as pb
from pullback_scipy import interpolate

KNOTS = np.array([0, 0.7, 1, 2.2, 3, 3.4, 4.5])
VALUES = np.random.default_rng(0).normal(size=(2, 7, 3))
POINTS = np.r_[KNOTS, -3.1, 0.35, 1.6, 9.3, np.nan].reshape(3, 4)  # knots, ties and outsiders
KINDS = ["linear", "nearest", "nearest-up", "previous", "next", "zero", "slinear", "cubic", 4]


def agree(call):
    found, expected = (pb.tree.flatten(call(m))[0] for m in (interpolate, scipy.interpolate))
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours.numpy(), theirs, 1e-9, 1e-10, strict=True)


def calculus(curve):
    values = curve(POINTS), curve(1.1, 1), curve(POINTS, 2, False), curve.antiderivative(2)(POINTS)
    return values, [curve.integrate(7, -0.4, way) for way in (True, False, "periodic")]


@pytest.mark.parametrize("count", [2, 3, 4, 7])
def test_every_end_of_a_cubic_spline(count):
    x, y = KNOTS[:count], VALUES[:, :count]
    ends = ["not-a-knot", "natural", (1, y[:, 0]), (2, y[:, 1])]
    for pair in itertools.product(ends, ends):
        agree(lambda m, pair=pair: m.CubicSpline(x, y, 1, pair).c)
    agree(lambda m: calculus(m.CubicSpline(x, y[:, [*range(count - 1), 0]], 1, "periodic")))
    agree(lambda m: m.PchipInterpolator(x, y, 1)(POINTS))
    agree(lambda m: m.Akima1DInterpolator(x, y, 1)(POINTS))


@pytest.mark.parametrize("k", [2, 3, 5])
def test_b_splines(k):
    agree(lambda m: calculus(m.make_interp_spline(KNOTS, VALUES, k, axis=1)))
    ends = [(1, 0.5)], [(nu, -1.0) for nu in range(1, k - 1)] or None
    agree(lambda m: m.make_interp_spline(KNOTS, VALUES[0, :, 0], k, bc_type=ends)(POINTS))


def test_breakpoints_may_descend():
    agree(lambda m: m.PPoly(VALUES[:, 1:], KNOTS[::-1], False)(POINTS))


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_out_of_order_and_out_of_bounds(kind):
    x = KNOTS[[3, 0, 6, 1, 5, 2, 4]]
    for fill in "extrapolate", np.nan, (1, VALUES[:, 0]):
        agree(lambda m, fill=fill: m.interp1d(x, VALUES, kind, 1, True, False, fill)(POINTS))


@pytest.mark.parametrize("method", ["linear", "nearest", "slinear", "cubic"])
def test_a_grid_that_descends(method):
    def call(m, fill):
        is_solved = m is scipy.interpolate and method in ("slinear", "cubic")
        exactly = {"solver": scipy.sparse.linalg.spsolve} if is_solved else {}
        values = np.sin(np.arange(56.0)).reshape(7, 4, 2)
        f = m.RegularGridInterpolator((KNOTS, KNOTS[3::-1]), values, method, False, fill, **exactly)
        return f((POINTS.reshape(-1, 1), POINTS[0])), f([1, 2]), f((1, 2))

    for fill in None, 5:
        agree(lambda m, fill=fill: call(m, fill))


def test_points_that_are_filled_pass_nothing_back():
    def total(y, at):
        return pb.nansum(interpolate.interp1d(KNOTS[:2], y, bounds_error=False)(at))

    for_y, for_at = pb.grad(total, (0, 1))(np.array([1, 2.4]), np.array([0.35, np.inf, -1]))
    assert_allclose(for_y, [0.5, 0.5])
    assert_allclose(for_at, [2, 0, 0])


def test_a_later_write_does_not_reach_an_interpolant():
    x, y = pb.tensor(KNOTS), pb.tensor(KNOTS)
    curves = [f(x, y) for f in (interpolate.CubicSpline, interpolate.make_interp_spline)]
    curves += [interpolate.interp1d(x, y), interpolate.RegularGridInterpolator((x,), y)]
    x *= 2
    y *= 3
    assert_allclose([curve([2.0]) for curve in curves], 2)


@pytest.mark.parametrize(
    "make",
    [
        scipy.interpolate.CubicSpline,
        scipy.interpolate.PchipInterpolator,
        scipy.interpolate.make_interp_spline,
        lambda x, y: scipy.interpolate.interp1d(x, y, "quadratic"),
        lambda x, y: scipy.interpolate.RegularGridInterpolator((x,), y),
    ],
)
def test_scipys_own_object_takes_a_tensor_once_it_is_adopted(make, monkeypatch):
    theirs, at = make(KNOTS, VALUES[0, :, 0]), np.array([0.4, 2.5])
    monkeypatch.setitem(globals(), "CURVE", theirs)
    slopes = pb.grad(pb.adopt(lambda at: CURVE(at).sum()))(at)  # noqa: F821
    assert_allclose(slopes, (theirs(at + 1e-6) - theirs(at - 1e-6)) / 2e-6, 1e-6)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: interpolate.CubicSpline(-x, x), ValueError, "strictly increasing"),
        (lambda x: interpolate.CubicSpline(x, x * np.nan), ValueError, "finite"),
        (lambda x: interpolate.CubicSpline(x, x, bc_type="periodic"), ValueError, "identical"),
        (lambda x: interpolate.CubicSpline(x, x).roots(), AttributeError, "'roots' for tensors"),
        (lambda x: pb.vmap(interpolate.interp1d(x, x))(x + 1), ValueError, "outside"),
        (lambda x: interpolate.interpn((x,), x, x + 1), ValueError, "out of bounds"),
        (lambda x: interpolate.interpn((x,), x, x, "pchip"), NotImplementedError, "pchip"),
        (
            lambda x: interpolate.make_interp_spline(
                x, x, 1, [0, 0, 0.1, 0.2, 0.3, 0.4, 0.5, 5, 5]
            ),
            np.linalg.LinAlgError,
            "interlace",
        ),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(pb.tensor(KNOTS))


@pytest.mark.parametrize("fill", [np.nan, "extrapolate"])
@pytest.mark.parametrize("rows", [(), (2,)])
def test_a_table_may_have_a_jump_or_a_missing_value(fill, rows):
    def table(x, y):
        y = np.broadcast_to(y, (*rows, 4))
        agree(lambda m: m.interp1d(x, y, bounds_error=False, fill_value=fill)([0, 0.5, 1, 1.5, 2]))

    table([0, 1, 1, 2], [0.0, 1, 3, 4])
    table([0, 1, 2, 3], [0.0, 1, np.nan, 4])


@pytest.mark.parametrize("knots", [[0, 1, 1, 1], [0, 0, 0, 1]])
def test_a_b_spline_may_end_in_an_empty_interval(knots):
    element = scipy.interpolate.BSpline.basis_element(knots)
    agree(lambda m: m.BSpline(*element.tck)([-0.5, 0, 0.5, 1, 1.5]))
