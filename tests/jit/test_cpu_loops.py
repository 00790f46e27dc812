"""Generated loops agree with NumPy for every op, dtype, layout and reduction."""

import itertools
import math

import numpy as np
import pytest

from jit.cpu_plans import TARGETS, Builder
from jit.modes import needs_compiler
from pullback._compiler.algebra.instructions import DTYPES, EXPRESSIONS
from pullback.compiler import Store

pytestmark = needs_compiler

ALL_DTYPES = sorted(DTYPES, key=str)
REDUCTIONS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def corners(dtype):
    if dtype.kind == "f":
        return np.array([0.0, -0.0, 1, -1, 0.3, -2.5, 7, np.inf, -np.inf, np.nan, 1e-40], dtype)
    if dtype.kind == "b":
        return np.array([False, True, True])
    info = np.iinfo(dtype)
    return np.array([0, 1, 2, 3, 100, info.max, info.min, max(info.min, -1), 77], dtype)


def assert_same(got, want, message="", ulps=0):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), message
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want, err_msg=message)
        assert want.dtype.kind != "b" or got.view("u1").max() <= 1, message
        return
    info = np.finfo(want.dtype)
    tolerance = {"rtol": ulps * info.eps, "atol": ulps * info.smallest_subnormal}
    np.testing.assert_allclose(got, want, err_msg=message, **tolerance)
    if message not in ("maximum", "minimum"):  # NumPy's choice between two zeros varies
        assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all(), message


@pytest.mark.parametrize(
    ("dtype", "target"),
    [(d, "native") for d in ALL_DTYPES] + [(np.dtype(d), "portable") for d in "?fd"],
    ids=str,
)
def test_every_op_at_every_pair_of_corners(dtype, target):
    x, y = (grid.ravel() for grid in np.meshgrid(corners(dtype), corners(dtype)))
    condition = np.arange(x.size) % 3 == 0
    b, expected = Builder().begin(x.shape), {}
    values = b.load(x), b.load(y)
    b.store(b.apply("where", b.load(condition), *values))
    expected["where"] = np.where(condition, x, y)
    for name in EXPRESSIONS[dtype.kind]:
        if isinstance(ufunc := getattr(np, name, None), np.ufunc):
            with np.errstate(all="ignore"):
                expected[name] = ufunc(*(x, y)[: ufunc.nin])
            b.store(b.apply(name, *values[: ufunc.nin], dtype=expected[name].dtype))
    for (name, want), got in zip(expected.items(), b.end().run(target), strict=True):
        assert_same(got, want, name, ulps=4)


def test_every_cast():
    b, expected = Builder(), []
    for source, widest in itertools.product(ALL_DTYPES, (4, 8)):
        x = np.resize(corners(source), 11)
        if source.kind == "f":
            x = np.array([0, -0.0, 0.5, -0.9, 1, 2.5, 3.5, 100.7, 127, 1e-40, 64], source)
        value = b.begin(x.shape).load(x)
        for target in ALL_DTYPES:
            if source.itemsize <= widest >= target.itemsize:
                b.store(b.apply("cast", value, dtype=target))
                expected.append(x.astype(target))
        if len(b.body) > 1:
            b.end()
    for got, want in zip(b.run(), expected, strict=True):
        assert_same(got, want)


def test_constants_and_scalars_are_exact():
    b, expected = Builder().begin((3,)), []
    for number in itertools.chain.from_iterable(map(corners, ALL_DTYPES)):
        b.store(b.constant(number))
        expected.append(np.full(3, number))
    for number, dtype in itertools.product((0.1, -0.0, math.inf, math.nan), "fd?"):
        b.store(b.scalar(number, dtype))
        expected.append(np.full(3, number, dtype))
    for got, want in zip(b.end().run(), expected, strict=True):
        assert_same(got, want)


def test_a_product_is_rounded_before_it_is_added():
    x = np.random.default_rng(0).normal(size=64)
    b = Builder().begin(x.shape)
    value = b.load(x)
    b.store(b.apply("subtract", b.apply("multiply", value, value), b.load(x * x)))
    assert not b.end().run()[0].any()


def test_an_expression_with_no_vector_form_sees_only_real_points():
    x = np.arange(1, 6, dtype="i4")  # spare lanes of zeros would divide by zero
    b = Builder().begin(x.shape)
    b.store(b.apply("custom", b.load(x), expression="60 / {0}"))
    np.testing.assert_array_equal(b.end().run()[0], 60 // x)


def strided(rng, shape, dtype):
    """Small whole numbers, transposed, reversed, spaced out or broadcast at random."""
    stored = [1 if rng.random() < 0.15 else n for n in shape]
    steps = rng.choice([1, 1, 1, 2, -1], len(shape))
    order = rng.permutation(len(shape)) if rng.random() < 0.3 else np.arange(len(shape))
    base = rng.integers(-3, 4, [stored[i] * abs(steps[i]) for i in order]).astype(dtype)
    return base.transpose(np.argsort(order))[tuple(slice(None, None, s) for s in steps)]


SHAPES = [
    (1,), (7,), (8,), (129,), (100_003,), (3, 2), (5, 16), (3, 4, 13), (2, 3, 2, 150),
    (3, 40_001), (2500, 10), (130, 1030),
]  # fmt: skip


@pytest.mark.parametrize(("seed", "target"), list(enumerate(TARGETS * 2)))
def test_random_layouts_and_reductions(seed, target):
    rng, b, expected = np.random.default_rng(seed), Builder(), []
    for shape in SHAPES:
        dtype = np.dtype(rng.choice([*"ffffdddd?bhilB"]))
        x, y = strided(rng, shape, dtype), strided(rng, shape, dtype)
        z = np.broadcast_to(x + y, shape)
        value = b.begin(shape).apply("add", b.load(x), b.load(y))
        b.store(value)
        expected.append(z)
        for axes in rng.choice(["all", "columns", "rows"], 2):
            overflows = dtype.kind == "f" and z.size > 20  # and then the order matters
            op = rng.choice([op for op in REDUCTIONS if op != "prod" or not overflows])
            reduce = REDUCTIONS[op].reduce
            if axes == "rows":
                b.store(b.row_reduce(op, value), per_row=True)
                expected.append(reduce(z, -1, dtype, keepdims=True))
            else:
                b.reduce(op, value, columns=axes == "columns")
                expected.append(reduce(z, tuple(range(z.ndim - (axes == "columns"))), dtype))
        b.end()
    for got, want in zip(b.run(target), expected, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("length", [3, 10, 128, 1001])
def test_softmax_in_three_passes(length):
    x = np.random.default_rng(0).normal(size=(70, length)).astype("f4")
    x[1, 1], x[2, -1] = -np.inf, np.nan
    b = Builder().begin(x.shape)
    value = b.load(x)
    e = b.apply("exp", b.apply("subtract", value, b.row_reduce("max", value)))
    total = b.row_reduce("sum", e)
    b.store(b.apply("divide", e, total))
    b.store(b.apply("log", total), per_row=True)
    softmax, log_total = b.end().run()
    e = np.exp(x - x.max(axis=1, keepdims=True))
    np.testing.assert_allclose(softmax, e / e.sum(axis=1, keepdims=True), rtol=1e-6)
    np.testing.assert_allclose(log_total, np.log(e.sum(axis=1, keepdims=True)), atol=1e-6)


def test_extremes_propagate_nan_and_sums_start_from_plus_zero():
    x = np.tile(np.arange(37.0), (37, 1))
    np.fill_diagonal(x, np.nan)
    b = Builder().begin(x.shape)
    value = b.load(x)
    for op in ("max", "min"):
        b.reduce(op, value)
        b.reduce(op, value, columns=True)
        b.store(b.row_reduce(op, value), per_row=True)
    b.reduce("sum", b.constant(np.float64(-0.0)))
    *extremes, zero = b.end().run()
    assert all(np.isnan(extreme).all() for extreme in extremes)
    assert_same(zero, np.array(0.0))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_long_sums_are_as_accurate_as_numpys(dtype):
    x = np.empty(3_000_000, dtype)
    b = Builder().begin(x.shape)
    b.reduce("sum", b.load(x))
    b.end().begin(x.shape).store(b.row_reduce("sum", b.load(x)), per_row=True)
    b.end().begin((1_000_000, 3)).reduce("sum", b.load(x.reshape(-1, 3)))
    program = b.end().compile()
    for values in (0.1, np.random.default_rng(0).random(x.size)):
        x[:] = values
        exact = math.fsum(x.tolist())
        allowed = max(abs(float(x.sum()) - exact), 2 * np.finfo(dtype).eps * exact)
        for got in program(b.arrays, ()):
            assert abs(got.item() - exact) <= allowed


@pytest.mark.parametrize("rows", [3000, 200_000])
def test_float32_column_sums_do_not_drift(rows):
    x = np.broadcast_to(np.full(203, 0.1, "f4"), (rows, 203))
    b = Builder().begin(x.shape)
    b.reduce("sum", b.load(x), columns=True)
    np.testing.assert_allclose(b.end().run()[0], rows * float(x[0, 0]), rtol=1e-6)


def test_a_loop_may_write_over_what_it_reads():
    x = np.arange(50_003.0)
    b = Builder().begin(x.shape)
    b.store(b.load(x))
    load, out = b.body[0], b.views[1]
    b.end().begin(x.shape).view(out)
    value = b.add(load)
    b.add(Store(0, b.apply("add", value, value)))
    np.testing.assert_array_equal(b.end().run()[0], 2 * x)


@pytest.mark.slow
def test_more_than_two_to_the_31_elements():
    size = 2**31 + 13
    x = np.zeros(size, "u1")  # pages that are only read take no memory
    x[[5, 2**31 + 2, -1]] = 1, 20, 100
    b = Builder().begin(x.shape)
    b.reduce("sum", b.load(x))
    far_apart = np.lib.stride_tricks.as_strided(x[5:], (2, 1), (2**31 + 7, 1))
    b.end().begin((2, 1)).store(b.load(far_apart))
    b.end().begin((2,)).store(b.load(far_apart[:, 0]))
    total, rows, row = b.end().run()
    assert (total, rows.tolist(), row.tolist()) == (121, [[1], [100]], [1, 100])
