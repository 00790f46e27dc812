"""The NumPy calls that reach no tensor by themselves."""

import copy
import dataclasses

import numpy as np
import pytest
from numpy import array, zeros
from numpy.linalg import norm
from numpy.polynomial import Chebyshev, Polynomial, legendre
from numpy.testing import assert_array_equal

import pullback as pb
from adopt.checking import X, cases, check
from pullback.errors import TrackingError

GRID = np.linspace(0, 1, 4)
MADE_BEFORE = Polynomial([1, -2, 3], domain=[0, 2])


@np.vectorize
def ramp(t, corner=0.6):
    return t * t if t > corner else 2.0 * t


def windows_of_a_buffer(x):
    buffer = np.ones((2, 3))
    windows = np.lib.stride_tricks.as_strided(buffer, (5, 2), (8, 8))
    buffer[:, 1] = x**2
    return windows


def converted_then_written(x):
    array = x * x
    same, widened = np.float64(array), np.complex128(array)
    array *= x[0]
    return same + widened


def shuffled(generator, **axis):
    def f(x):
        rows, items = np.outer(GRID + x[0], x), [x[0], x[1], 3.0]
        (shuffle := generator().shuffle)(rows, **axis)
        shuffle(items)
        return np.r_[rows.ravel(), items]

    return f


def filling(make):
    def f(x):
        out = make()
        out.flat[0] = x[0] ** 2
        out += x[1]
        return out

    return f


@cases(
    zeros=filling(lambda: zeros(3)),
    complex=filling(lambda: np.ones((2, 2), dtype=complex)),
    eye=filling(lambda: np.eye(2, dtype=np.float64)),
    array=filling(lambda: array([1.0, 2])),
    like=filling(lambda: np.zeros_like(GRID)),
    computed=filling(lambda: np.outer(GRID, GRID)),
    window=filling(lambda: np.hanning(4)),
    joined=filling(lambda: np.r_[GRID, 2]),
    grid=filling(lambda: np.meshgrid(GRID, GRID)[1]),
    nested=lambda x: array([[x[0], 1], [0, x[1] * x[0]]], float),
    asarray=lambda x: np.asarray(x, dtype=float).astype(complex) ** 2,
    full=lambda x: np.full(2, x[0]) * np.linspace(x[0], x[1], 2),
    iterated=lambda x: np.fromiter((t * t for t in x), float) * np.fromiter(GRID, float, 2),
    iterated_rows=lambda x: np.fromiter(((t, t * x[0]) for t in x), (float, 2)),
    checked=lambda x: np.asarray_chkfinite([x[0], x[1] ** 2]),
    lists=lambda x: np.exp([x[0], x[1]]) * np.mean([x[0], 2]) * norm([x[1], x[0]]),
    ufunc_method=lambda x: np.multiply.outer([x[0], 1], [x[1], x[0]]),
    dot=lambda x: np.linalg.inv([[1, 2.0], [3, 4]]).dot(x**2),
    scalar_types=lambda x: np.float64(x[0]) * np.complex128(x[1]) * np.double([x[0], 1]),
    item=lambda x: (x**2).sum().item() * x.item(1) * x[None].tolist()[0][0],
    deepcopy=lambda x: copy.deepcopy({"x": x**2})["x"] * copy.deepcopy(x),
    astuple=lambda x: dataclasses.astuple(dataclasses.make_dataclass("P", ["x"])(x**2))[0],
    view=lambda x: (x**2).view() + x.view(np.ndarray) * x.flags.c_contiguous,
    converted_then_written=converted_then_written,
    strided_then_written=windows_of_a_buffer,
    strided=lambda x: np.lib.stride_tricks.as_strided(
        y := (x[0] * np.r_[GRID, x] ** 2)[::-2], (2, 2), y.strides * 2
    ),
)
def test_creation_and_conversion(f):
    check(f)


@cases(
    row=lambda x: np.r_[x**2, 1, [x[0], 2], 0:2],
    steps=lambda x: np.r_[x[0] : 2 * x[1] : 4j, x[1] : 2 : 0.4] ** 2,
    columns=lambda x: np.c_[x, x**2, [1, 2]],
    directive=lambda x: np.r_["1,2,0", x, x**3],
    mgrid=lambda x: np.mgrid[0 : x[0] : 3j, x[1] : 2 : 2j] ** 2,
    ogrid=lambda x: np.multiply(*np.ogrid[0 : x[0] : 3j, x[1] : 2 : 2j]),
)
def test_square_brackets(f):
    check(f)


def test_python_numbers_do_not_widen_what_is_joined():
    x = pb.ones(2, np.float32).requires_grad_()
    assert pb.adopt(lambda: np.r_[x, 1.0, float(x[0])])().dtype == np.float32


@cases(
    made_before=lambda x: ramp(x),
    broadcast=lambda x: ramp(GRID[:, None] * x[0], corner=x),
    closure=lambda x: np.vectorize(lambda t: t * x[0] ** 2)(GRID),
    several=lambda x: np.multiply(*np.vectorize(lambda t: (t, t * t))(x)),
    excluded=lambda x: np.vectorize(np.polyval, excluded={0})([x[0], 1, 2], x),
    signature=lambda x: np.vectorize(np.dot, signature="(n),(n)->()")(np.outer(GRID, x), x),
    first_result_is_an_integer=lambda x: np.vectorize(lambda t: 0 if t > 0.6 else 5 * t)(x) * x,
)
def test_vectorize(f):
    check(f)


@cases(
    made_before=lambda x: MADE_BEFORE(x) + MADE_BEFORE.deriv()(x[0]),
    coefficients=lambda x: (Chebyshev([x[0], 1, x[1]]) ** 2).integ()(GRID),
    mixed=lambda x: (Polynomial(x, domain=[0, 2]) * MADE_BEFORE - MADE_BEFORE * x[0])(0.3),
    mixed_the_other_way=lambda x: (MADE_BEFORE - Polynomial(x**2, domain=[0, 2])).coef,
    roots=lambda x: Polynomial([-x[0], x[1], 1]).roots(),
    fit=lambda x: Polynomial.fit(GRID, np.exp(x[0] * GRID) * x[1], 2)(0.4),
    functions=lambda x: legendre.legval(x, legendre.legder([1, x[0], x[1], 2])),
    polyfit=lambda x: np.polynomial.polynomial.polyfit(GRID * x[0], np.sin(GRID * x[1]), 1),
    poly1d=lambda x: np.poly1d([1, 2, 3])(x) * np.poly1d([x[0], 1, x[1]])(0.3),
)
def test_polynomials(f):
    check(f)


@cases(
    normal=lambda x: np.random.default_rng(0).normal(x, x[0] ** 2),
    uniform=lambda x: np.random.RandomState(0).uniform(x[1], x[0] ** 2, size=3),
    seeded=lambda x: np.random.seed(0) or np.random.normal(x[0], x[1] ** 2),
    lognormal=lambda x: np.random.RandomState(0).lognormal(x[0], x[1], 3),
    exponential=lambda x: np.random.default_rng(0).exponential(x**2),
    permuted=lambda x: np.random.default_rng(0).permutation(np.r_[x, GRID]),
    rows=shuffled(lambda: np.random.seed(0) or np.random),
    legacy_rows=shuffled(lambda: np.random.RandomState(0)),
    columns=shuffled(lambda: np.random.default_rng(3), axis=1),
)
def test_draws(f):
    check(f)


@pb.adopt
def test_what_can_hold_no_gradient_stays_numpys():
    made = np.zeros(2, int), np.arange(3), array([True]), array(["a"]), np.argsort(zeros(2))
    made += np.empty(2, object), np.zeros(2, "f8,i4"), array(zeros(2), dtype=object)
    assert {type(each) for each in made} == {np.ndarray}
    assert type(np.sum(zeros(2))) is np.float64
    assert np.ma.is_masked(np.add(zeros(2), np.ma.array([1, 2], mask=[0, 1])))


def test_an_array_from_outside_is_still_shared():
    outside = np.zeros(3)
    with pb.adopt(__name__):
        np.asarray(outside)[0] = 1
        np.reshape(outside, (3, 1))[1] = 2
        np.add(outside[2:], np.ones(1) * 3, out=outside[2:])
    assert outside.tolist() == [1, 2, 3]


def shuffled():
    rows, drawn = np.arange(8.0).reshape(4, 2), np.empty(3)
    np.random.default_rng(1).shuffle(rows)
    assert np.random.default_rng(0).random(out=drawn) is drawn
    return np.r_[rows.ravel(), drawn]


def test_compiled_code_fills_an_array_in_place():
    assert_array_equal(pb.adopt(shuffled)(), shuffled())


class Labelled(np.ndarray):
    pass


@pb.adopt
def test_a_view_as_a_subclass_takes_a_write_only_if_none_is_lost():
    np.zeros(2).view(Labelled)[0] = 1
    kept = np.zeros(2)
    with pytest.raises(ValueError, match="read-only"):
        kept.view(Labelled)[0] = 1


@cases(
    subclass=lambda x: x.view(Labelled),
    bytes=lambda x: x.tobytes(),
    masked=lambda x: np.ma.array(x),
    no_stand_in=lambda x: np.kaiser(3, x[0]) * np.fromiter(x, float),
    outside_array=lambda x: GRID.copy().__iadd__(x[0]),
)
def test_what_cannot_keep_a_gradient_is_an_error(f):
    with pytest.raises(TrackingError):
        pb.adopt(f)(pb.tensor(X, requires_grad=True))


def test_the_attributes_of_arrays_are_for_adopted_code_alone():
    with pb.adopt("json"):
        assert not hasattr(pb.zeros(2), "flags")
        assert type(pb.tensor(1.0, requires_grad=True).item()) is float


@pb.adopt
def test_a_users_copy_of_a_variable_is_a_new_variable():
    original = pb.tensor(1.0, requires_grad=True)
    copy.deepcopy(original).backward()
    assert original.grad is None
