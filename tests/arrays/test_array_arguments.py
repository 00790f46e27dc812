"""Odd arguments and values: each call gives what NumPy gives, or both refuse it."""

import itertools
import warnings

import numpy as np
import pytest

import pullback as pb
from pullback._base.trees import flatten, tree_map
from pullback._ops.arrays.quantiles import INTERPOLATING, PICKING

nan, inf = np.nan, np.inf
GRID = np.array([[3.0, 1, 4, 1], [5, 9, 2, 6], [5, 3, 5, 8]])
ARRAYS = [
    GRID,
    GRID.astype(np.float16),
    GRID.astype(np.int8),
    GRID > 3,
    (GRID[:2] + 1j * GRID[1:]).astype(np.complex64),
    np.array([[nan, 1, 2], [nan, nan, nan], [0, -1, 7]]),
    np.array([0.0, 2, 2, -1, 0], np.float32),
    np.array([7.0]),
    np.array(2.0),
    np.zeros((0, 3)),
]
AXES = [None, 0, -1, (1, 0), (), 2]


def outcome(function, *args, **kwargs):
    with warnings.catch_warnings(action="ignore"):
        try:
            return flatten(function(*args, **kwargs))[0]
        except (ValueError, TypeError, IndexError, ZeroDivisionError) as error:
            return error


def assert_agrees(name, *args, lenient=False, **kwargs):
    """With `lenient`, pullback may answer where NumPy refuses."""
    call = f"{name}{args} {kwargs}"
    expected = outcome(getattr(np, name), *args, **kwargs)
    tensors = tree_map(lambda x: pb.tensor(x) if isinstance(x, np.ndarray) else x, args)
    found = outcome(getattr(pb, name), *tensors, **kwargs)
    if isinstance(expected, Exception):
        assert lenient or isinstance(found, Exception), f"{call} should fail: {expected}"
        return
    assert not isinstance(found, Exception), f"{call}: {found!r}"
    for a, b in zip(found, map(np.asarray, expected), strict=True):
        a = a.numpy() if isinstance(a, pb.Tensor) else np.asarray(a)
        assert (a.shape, a.dtype) == (b.shape, b.dtype), call
        close = 8 * np.finfo(b.dtype).eps if b.dtype.kind in "fc" else 0
        np.testing.assert_allclose(a, b, close, close, err_msg=call)


ALONG_AXES = """sum prod max min ptp any all argmax argmin count_nonzero mean var std average median
cumsum cumprod cumulative_sum nansum nanprod nanmean nanvar nanstd nanmax nanmin nanargmax
nanmedian nancumsum sort flip squeeze unique trapezoid diff unwrap"""


@pytest.mark.parametrize("name", ALONG_AXES.split())
def test_every_dtype_and_axis(name):
    for x, axis in itertools.product(ARRAYS, AXES):
        if (name, x.dtype.kind) not in [("unwrap", "b"), ("trapezoid", "b")]:
            assert_agrees(name, x, axis=axis, lenient=True)


CALLS = [
    ("ravel", "F"), ("repeat", 0), ("repeat", [2], -1), ("tile", ()), ("tile", (0, 2)),
    ("resize", (2, 7)), ("resize", 0), ("roll", -7), ("roll", (1, 2), 0), ("take", [-1, 0]),
    ("take", []), ("take", 0, -1), ("delete", slice(None, None, 2), 0), ("delete", []),
    ("insert", 1, [1, 0]), ("insert", [1], [[1], [0], [1]], 1), ("insert", slice(2), 1, 0),
    ("append", 1), ("tril", 1), ("triu", -5), ("diagflat", 2), ("diag", -1), ("diag", 9),
    ("trace",), ("argwhere",), ("flatnonzero",), ("atleast_3d",), ("array_split", 5),
    ("pad", 2), ("pad", (1, 6), "wrap"), ("pad", 5, "reflect"), ("pad", (2, 0), "maximum"),
    ("isin", [1, 2, nan]), ("setxor1d", [1, 11]), ("intersect1d", [1, 2]), ("union1d", [0]),
    ("array_equal", 2), ("array_equiv", 2), ("ones_like",), ("full_like", 2.5), ("rot90", -1),
    ("sort_complex",), ("trim_zeros",), ("trim_zeros", "b"), ("compress", [1, 2]), ("ediff1d",),
]  # fmt: skip


@pytest.mark.parametrize("call", CALLS, ids=str)
def test_every_dtype_and_shape(call):
    for x in ARRAYS:
        assert_agrees(call[0], x, *call[1:], lenient=True)


@pytest.mark.parametrize("method", PICKING | INTERPOLATING)
def test_quantile_methods_on_and_between_ranks(method):
    values = np.random.default_rng(0).normal(size=8)
    for n in (1, 2, 5, 8):
        assert_agrees("quantile", values[:n], np.arange(17) / 16, method=method)
    for x, name in itertools.product(ARRAYS[1:3] + ARRAYS[5:6], ("percentile", "nanpercentile")):
        assert_agrees(name, x, 37.5, -1, method=method)


@pytest.mark.parametrize("mode", ["reflect", "symmetric"])
def test_reflections_wider_than_the_tensor(mode):
    for n, width, kind in itertools.product((1, 2, 4), (1, 3, 4, 9), ("even", "odd")):
        assert_agrees("pad", GRID[1, :n], (width, 2), mode, reflect_type=kind)


@pytest.mark.parametrize(
    "call",
    [
        ("arange", 5), ("arange", 1, 2, 0.25), ("arange", 5, 0, -2, np.float32), ("arange", 0),
        ("linspace", 0, 1, 1), ("linspace", 0, 1, 0), ("linspace", -3, 4, 5, True, False, int),
        ("linspace", np.float32(0), 1, 3), ("linspace", 0, 1j, 3), ("logspace", 0, 2, 3),
        ("geomspace", -1, -1000, 4), ("geomspace", 1j, 8j, 4), ("geomspace", 0, 1),
        ("eye", 2, 3, 1), ("eye", 0), ("eye", -1), ("tri", 3, 2, -1, int), ("identity", 2, bool),
        ("zeros", ()), ("zeros", -1), ("ones", (2, 0), np.int8), ("full", 2, True),
        ("full", (2, 2), [1, 2]), ("full", 2, np.float32(1)), ("concatenate", []),
        ("concatenate", [GRID, GRID.T]), ("stack", [GRID, GRID.T]), ("split", GRID, 2),
        ("block", [[1, 2], 3]), ("block", [[1, 2], [3, 4.0]]), ("squeeze", GRID, 0),
        ("take", GRID, 12), ("take", GRID, [1.5j]), ("max", np.zeros(0)), ("repeat", GRID, -1),
        ("choose", [0, -1], [1, 2]), ("choose", [0, 1], [GRID[0, :2].astype("f"), 2.0]),
        ("select", [GRID > 4], [GRID.astype("f")], 1), ("pad", GRID, -1), ("pad", GRID, 1, "?"),
        ("pad", GRID.astype(int), 3, "mean"), ("pad", GRID.astype(int), 3, "linear_ramp"),
        ("quantile", GRID, 1.5), ("partition", GRID, 4), ("nanargmin", np.array([nan])),
        ("bincount", [-1]), ("bincount", np.zeros(0, int), None, 2), ("bincount", [0, 3, 3]),
        ("digitize", GRID, [8, 5, 1], True), ("digitize", GRID, [1, 5, 2]),
        ("histogram", GRID, 4), ("histogram", GRID, [1, 3, 5]), ("histogram", np.ones(3), 2),
        ("histogram", np.zeros(0), 2), ("histogram", ARRAYS[5], 2, (0, 2)),
        ("histogram", ARRAYS[5]), ("histogram2d", GRID[0], GRID[1], [0, 3, 9]),
        ("interp", [-inf, 0, 1, 1.5, 2, inf, nan], [0, 1, 1, 2], [1, 2, 5, 3]),
        ("interp", [0, 1, 2], [1], [4], -1), ("interp", [0, 1], [0, 1, 2], [1, 2, nan]),
        ("gradient", GRID.astype(np.uint8)), ("gradient", np.ones(1)), ("unwrap", [0, np.pi, 0]),
        ("unravel_index", 6, (2, 3)), ("average", GRID, None, [1, 2, 3]),
    ],
    ids=lambda call: call[0],
)  # fmt: skip
def test_edges_and_refusals(call):
    assert_agrees(*call)


def test_pad_by_a_function():
    def rule(vector, widths, axis, options):
        vector[: widths[0]] = options["factor"] * vector[widths[0]]

    assert_agrees("pad", GRID, 1, rule, factor=2)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "view",
    [
        lambda xp, x: xp.ravel(x), lambda xp, x: xp.ravel(x, "K"), lambda xp, x: xp.rot90(x),
        lambda xp, x: xp.ravel(x[0, ::2]), lambda xp, x: xp.squeeze(x[:1]),
        lambda xp, x: xp.split(x, 2, 1)[1], lambda xp, x: xp.atleast_3d(x),
        lambda xp, x: xp.diagonal(x), lambda xp, x: xp.diag(x, 1)[:, None].reshape(-1),
        lambda xp, x: xp.ascontiguousarray(x), lambda xp, x: xp.roll(x, 0),
        lambda xp, x: xp.tile(x, 1), lambda xp, x: xp.pad(x, 0), lambda xp, x: xp.take(x, 1, 0),
    ],
)  # fmt: skip
def test_a_result_follows_writes_exactly_when_numpys_does(view, order):
    results = []
    for xp in (np, pb):
        x = xp.zeros((3, 4), order=order)
        seen = view(xp, x)
        x += GRID
        results.append(np.asarray(seen))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("name", ["nanvar", "nanstd"])
@pytest.mark.parametrize("option", ["ddof", "correction"])
def test_a_spread_that_skips_nans_is_nan_with_no_degree_of_freedom(name, option):
    rows = np.array([[1, 2, np.nan], [1, 2, 4]])
    with np.errstate(invalid="ignore"):
        found = getattr(pb, name)(rows, axis=1, **{option: 2}).numpy()
    variance = 14 / 3
    np.testing.assert_allclose(found, [np.nan, variance if name == "nanvar" else variance**0.5])
