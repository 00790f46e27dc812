"""Eager kernels on large arrays give NumPy's bits, with native code and without it."""

import warnings

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from jit.modes import needs_compiler
from pullback_numpy._large import formulas, native, products, reductions
from pullback_numpy._native import _eager
from pullback_numpy._workers import workers


def assert_same_bits(got, want):
    got, want = np.asarray(got), np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    is_nan = want != want
    assert_array_equal(got != got, is_nan)
    assert got[~is_nan].tobytes() == want[~is_nan].tobytes()
    assert [s for s, n in zip(got.strides, got.shape, strict=True) if n > 1] == [
        s for s, n in zip(want.strides, want.shape, strict=True) if n > 1
    ]


def raw(x):
    return x._plain()._value if isinstance(x, pb.Tensor) else x


SHAPES = [
    (70_001,),
    (30_000, 3),
    (3, 30_000),
    (300, 301),
    (9, 2, 4100),
    (40, 50, 7, 5),
    (1100, 1, 70),
]


ELEMENTWISE = [
    "subtract", "multiply", "divide", "maximum", "less", "arctan2", "tanh", "log", "negative",
    "where", "astype",
]  # fmt: skip


def operand(rng, shape, dtype, *, whole=False):
    """A tensor that broadcasts to `shape`, with its axes in any order, and perhaps with gaps."""
    if not whole:
        shape = [n if rng.random() < 0.7 else 1 for n in shape][rng.integers(2) :]
    order = rng.permutation(len(shape)) if rng.random() < 0.3 else np.arange(len(shape))
    steps = rng.choice([1, 1, 1, 1, 2], len(shape))
    values = rng.standard_normal([shape[i] * steps[i] + 1 for i in order])
    values = values > 0 if dtype == "?" else values * (1 - 2j) if dtype in "FD" else values
    x = pb.transpose(pb.tensor(np.asarray(values, dtype)), np.argsort(order).tolist())
    if shape and rng.random() < 0.2:
        x = pb.flip(x, int(rng.integers(len(shape))))
    if shape and rng.random() < 0.6:
        return x[tuple(slice(0, n * k, k) for n, k in zip(shape, steps, strict=True))]
    return pb.copy(x[tuple(slice(n) for n in shape)])


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_elementwise_ops_on_any_layout(calls, shape):
    rng = np.random.default_rng(len(shape) + shape[0])
    for name in ELEMENTWISE * 2:
        dtypes = rng.choice(list("fd" if name in ("arctan2", "maximum", "less") else "ffddF"), 2)
        a, b = operand(rng, shape, dtypes[0], whole=True), operand(rng, shape, dtypes[1])
        b = b if rng.random() < 0.8 else 0.3
        operands = [a, b][:: rng.choice([1, -1])]
        if name in ("tanh", "log", "negative"):
            operands = [a.real]
        elif name == "where":
            operands = [operand(rng, shape, "?"), *operands]
        with np.errstate(all="ignore"):
            if name == "astype":
                got, want = a.real.astype("d"), raw(a.real).astype("d")
            else:
                got, want = getattr(pb, name)(*operands), getattr(np, name)(*map(raw, operands))
        if want.dtype.kind == "c":  # NumPy's own loops round by the strides
            assert_allclose(raw(got), want, rtol=1e-5, strict=True)
        else:
            assert_same_bits(raw(got), want)
    assert calls is None or sum(calls) > 12


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_reductions_on_any_layout(calls, shape):
    rng = np.random.default_rng(shape[0])
    for name, dtype in [
        ("sum", "f"),
        ("sum", "d"),
        ("sum", "?"),
        ("max", "f"),
        ("min", "d"),
        ("any", "?"),
    ] * 4:
        x = operand(rng, shape, dtype, whole=True)
        axes = tuple(np.flatnonzero(rng.random(len(shape)) < 0.6).tolist())
        keepdims = bool(rng.integers(2))
        if name == "max":
            x[(0,) * len(shape)] = np.nan
        want = getattr(np, name)(raw(x), axes, keepdims=keepdims)
        assert_same_bits(raw(getattr(pb, name)(x, axes, keepdims=keepdims)), want)
    assert calls is None or sum(calls) > 4


@pytest.mark.parametrize("dtype", "fdD")
@pytest.mark.parametrize(
    ("shape", "axis"), [((50,), 0), ((50, 3), 0), ((50, 2, 9), 0), ((3, 50, 2), 1)]
)
def test_gathers_and_scatters(calls, shape, axis, dtype):
    rng = np.random.default_rng(0)
    x = pb.copy(operand(rng, shape, dtype, whole=True), order="C")
    index = (*(slice(None),) * axis, rng.integers(-50, 50, (2, 9000)).astype(np.int32))
    part, back = pb.vjp(lambda x: x[index], x)
    assert_same_bits(raw(part), raw(x)[index])
    assert_array_equal(pb.take(x, index[-1], axis).numpy(), raw(x)[index])
    want = np.zeros(shape, dtype)
    np.add.at(want, index, raw(part))
    assert_same_bits(raw(back(part)[0]), want)
    assert calls is None or sum(calls) >= 2
    index[-1][1, -1] = 50
    with pytest.raises(IndexError, match="50 is out of bounds"):
        x[index]
    with pytest.raises(IndexError):
        x.device.backend.add_at(want, index, raw(part))


@pytest.mark.parametrize("shapes", [[(5000,), (5000,)], [(70, 1), (70, 80)], [(9000,), (), (2, 1)]])
def test_an_array_for_each_of_several_axes(calls, shapes):
    rng = np.random.default_rng(0)
    x = pb.tensor(rng.standard_normal((100, 101, 102)))
    index = [rng.integers(-100, 100, shape, np.int8) for shape in shapes]
    part, back = pb.vjp(lambda x: x[*index], x)
    assert_same_bits(raw(part), raw(x)[*index])
    want = np.zeros(x.shape)
    np.add.at(want, tuple(index), raw(part))
    assert_same_bits(raw(back(part)[0]), want)
    index[-1][-1] = 102
    with pytest.raises(IndexError, match=r"102 is out of bounds for axis [12]"):
        x[*index]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_running_totals_norms_and_joins_on_any_layout(calls, shape):
    rng = np.random.default_rng(shape[0])
    for dtype in "fdd":
        x, axis = operand(rng, shape, dtype, whole=True), int(rng.integers(len(shape)))
        for name in "cumsum", "cumprod":
            assert_same_bits(raw(getattr(pb, name)(x, axis)), getattr(np, name)(raw(x), axis))
        assert_same_bits(raw(pb.linalg.norm(x, axis=axis)), np.linalg.norm(raw(x), axis=axis))
        parts = x, operand(rng, shape, dtype, whole=True)
        assert_same_bits(raw(pb.concatenate(parts, axis)), np.concatenate([*map(raw, parts)], axis))
    assert calls is None or sum(calls) > 3


def test_writes_to_slices(calls):
    rng = np.random.default_rng(0)
    want, backend = rng.standard_normal((9000, 11)), pb.ones(1).device.backend
    got, value = want.copy(), rng.standard_normal((8999, 3))
    for index in np.s_[1:, 2:5], np.s_[:-1, 1::4], np.s_[:0:-1, :3]:
        want[index] += value
        assert_array_equal(backend.add_at(got, index, value), want)
        want[index] = want[1:, 3:6]
        assert_array_equal(backend.assign(got, index, got[1:, 3:6]), want)
        want[index] = value
        assert_array_equal(backend.assign(got, index, value), want)
    assert calls is None or sum(calls) == 6


def test_floating_point_errors_are_numpys(calls):
    x = np.ones(300_000)
    x[-1] = -1
    with pytest.warns(RuntimeWarning, match="invalid value encountered in sqrt"):
        assert np.isnan(pb.sqrt(x)[-1].item())
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        pb.sum(x * 1e308)
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        pb.cumprod(x * 2)
    with np.errstate(under="raise"), pytest.raises(FloatingPointError):
        pb.exp(x * 1000 - 1000)
    with (
        scipy.special.errstate(singular="raise"),
        pytest.raises(scipy.special.SpecialFunctionError),
    ):
        pb.special.gammaln(x)
    with pytest.raises(ValueError, match="could not be broadcast"):
        pb.add(x, x[1:])
    with pytest.raises(TypeError, match="boolean subtract"):
        pb.subtract(x > 0, x > 0)


@pytest.mark.parametrize("name", formulas._SPECIAL)
def test_special_functions_are_scipys(calls, name):
    x = np.linspace(0.01, 0.99, 17_000, dtype=np.float32)
    function = getattr(scipy.special, name)
    operands = [x[::-1].copy(), x][: function.nin]
    assert_same_bits(raw(getattr(pb.special, name)(*operands)), function(*operands))


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp", "expit"])
@pytest.mark.parametrize("far", [-np.inf, np.inf])
def test_formulas_give_what_small_arrays_do(calls, name, far):
    x = 30 * np.random.default_rng(0).standard_normal((400, 50))
    x[3, 4:6] = far
    function, axis = getattr(pb.special, name), {} if name == "expit" else {"axis": 1}
    want = np.concatenate([function(part, **axis).numpy() for part in np.split(x, 4)])
    assert_same_bits(raw(function(x, **axis)), want)


@pytest.mark.parametrize(("dtype", "rtol"), [("f", 8e-7), ("d", 0)])
def test_the_normal_distribution_function(calls, dtype, rtol):
    x = np.append(np.linspace(-15, 7, 40_000), [0, np.nan, np.inf, -np.inf, -3e38]).astype(dtype)
    got = raw(pb.special.ndtr(x))
    assert got.dtype == dtype and [*got[-3:]] == [1, 0, 0]
    assert_allclose(got, scipy.special.ndtr(x.astype(float)), rtol=rtol, atol=3e-45)


def test_the_exponential_of_complex64(calls):
    parts = np.random.default_rng(0).uniform(-1, 1, (2, 20_000)) * [[75], [1e4]]
    z = (parts[0] + 1j * parts[1]).astype(np.complex64)
    edges = [88.9 + 1j, -100 + 1j, complex(0, np.inf), complex(np.inf, 0), complex(np.nan, 0), -0j]
    z[:6] = edges
    with warnings.catch_warnings(action="ignore"):
        got, want = raw(pb.exp(z)), np.exp(z)
    assert_same_bits(got[:6], want[:6])
    exact = np.exp(z[6:].astype(complex))
    assert_allclose(got[6:].view("f"), exact.view("d"), rtol=6e-7, atol=1e-38)


@pytest.fixture
def two_threads(monkeypatch):
    """Give a function that tells how many threads OpenBLAS may use."""
    if products._hold is None:
        pytest.skip("NumPy's BLAS is not OpenBLAS on threads of its own")
    monkeypatch.setattr(workers(), "count", 1)
    before = products._hold._get()
    products._hold._set(2)
    yield products._hold._get
    products._hold._set(before)


@pytest.mark.parametrize(
    "shapes",
    [
        ((301, 110), (110, 103)),
        ((50, 200), (200, 401)),
        ((2001, 130), (130, 1)),
        ((1, 130), (130, 2001)),
        ((3, 130, 150), (150, 170)),
        ((7, 1, 30, 40), (11, 40, 50)),
    ],
    ids=str,
)
def test_products_in_tiles(calls, two_threads, shapes):
    rng = np.random.default_rng(0)
    for dtype in "fdD":
        a, b = (operand(rng, shape, dtype, whole=True) for shape in shapes)
        got, want = raw(a @ b), raw(a) @ raw(b)
        assert_allclose(got, want, atol=500 * np.finfo(dtype).eps, strict=True)
        assert got.strides == want.strides
        assert two_threads() == 2
    assert calls is None or sum(calls) >= 2


@pytest.mark.parametrize("sides", [(2, 2, 2), (3, 3, 1), (4, 4, 4), (1, 7, 2), (3, 1, 3)], ids=str)
def test_a_stack_of_tiny_products_adds_its_terms_in_order(calls, sides):
    rng, (m, k, n) = np.random.default_rng(sides), sides
    for dtype, left, right in ("f", [2100], [2100]), ("d", [600], [600]), ("d", [60, 1], [80]):
        a = pb.tensor(rng.standard_normal((*left, m, k), dtype))[..., ::-1]
        b = pb.tensor(rng.standard_normal((*right, n, k), dtype)).mT
        want = sum(raw(a)[..., i, None] * raw(b)[..., i, None, :] for i in range(k))
        assert_array_equal(raw(a @ b), want, strict=True)
    assert calls is None or sum(calls) >= 2
    huge = pb.full((600, 3, 3), 1e200)
    with pytest.warns(RuntimeWarning, match="overflow encountered in matmul"):
        huge @ huge


def test_a_product_keeps_its_warning_and_its_symmetry(calls, two_threads):
    x = pb.tensor(np.random.default_rng(0).standard_normal((301, 110)))
    assert_array_equal(gram := raw(x @ x.T), gram.T)
    x[-1] = 1e200
    with np.errstate(over="raise"), pytest.raises(FloatingPointError, match="matmul"):
        x @ (x[-110:] * 2)
    assert two_threads() == 2


@needs_compiler
def test_results_do_not_depend_on_the_number_of_threads(library, monkeypatch):
    monkeypatch.setattr(native.loader, "library", library)
    results = []
    for threads in 1, 2, 5:
        monkeypatch.setattr(library, "_threads", threads)
        x = np.random.default_rng(0).standard_normal((1201, 303), np.float32)
        reductions._plans.clear()
        results.append([pb.sum(x, axis).numpy().tobytes() for axis in (None, 0, 1)])
    assert results[0] == results[1] == results[2]


def test_with_no_compiler_numpy_does_the_work_in_silence(monkeypatch):
    def missing():
        raise _eager.BuildError("no compiler")

    monkeypatch.setattr(_eager, "find_toolchain", missing)
    monkeypatch.setattr(native, "loader", native._Loader())
    native.loader.bytes_left = 0
    x = np.linspace(0, 1, 54_321)
    assert_same_bits(raw(pb.sin(x)), np.sin(x))
    assert (native.loader.bytes_left, native.loader.library) == (np.inf, None)
