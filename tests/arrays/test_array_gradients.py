"""Gradients at zeros, ties, NaNs and infinities, where finite differences cannot look."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from support.comparing import assert_close

nan, inf = np.nan, np.inf


def gradient(f, x):
    with np.errstate(all="ignore"):
        return pb.grad(lambda x: pb.sum(f(x)))(np.array(x)).numpy()


@pytest.mark.parametrize("length", [1, 2, 3, 6, 7, 16, 17])
def test_products_with_zeros_match_the_product_written_out(length):
    rng = np.random.default_rng(length)
    x, weights = rng.normal(size=length) * (rng.random(length) > 0.25), rng.normal(size=length)
    scan = [
        sum(weights[j] * np.delete(x[: j + 1], i).prod() for j in range(i, length))
        for i in range(length)
    ]
    assert_allclose(gradient(lambda x: pb.cumprod(x) * weights, x), scan)
    assert_allclose(gradient(pb.prod, x), [np.delete(x, i).prod() for i in range(length)])


@pytest.mark.parametrize("f", [pb.prod, lambda x: pb.cumprod(x)[-1]], ids=["prod", "cumprod"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_partial_product_out_of_range_does_not_leak(f, sign):
    exponents = sign * np.array([-200, -100, 200, 200])
    assert_allclose(gradient(f, 10.0**exponents), 10.0 ** (exponents.sum() - exponents))


def test_a_product_that_underflows_keeps_its_gradient():
    assert_allclose(gradient(pb.prod, [1e-200, 1e-200, 2.0]), [2e-200, 2e-200, 0])


@pytest.mark.parametrize(
    "f, x, expected",
    [
        (pb.max, [2.0, 1, 2], [0.5, 0, 0.5]),
        (pb.max, [-inf, -inf], [0.5, 0.5]),
        (pb.max, [1, nan], [nan, nan]),
        (lambda x: pb.min(x, initial=1.0), [1.0, 1, 2], [1 / 3, 1 / 3, 0]),
        (lambda x: pb.max(x, initial=0.0, where=[True, False, True]), [3.0, 3, 1], [1, 0, 0]),
        (pb.nanmax, [-inf, nan], [1, 0]),
        (pb.ptp, [1.0, 1], [0, 0]),
        (lambda x: pb.sort(x) * [1, 2, 3, 4], [5.0, 0, 5, 0], [3, 1, 4, 2]),
        (lambda x: pb.sort(x, descending=True) * [1, 2, 3], [5.0, 0, 5], [1, 3, 2]),
        (pb.median, [1.0, 1, 1], [0, 1, 0]),
        (pb.median, [1.0, inf, 2], [0, 0, 1]),
        (lambda x: pb.quantile(x, 0.5), [1.0, inf, 2], [0, 0, 1]),
        (pb.unique, [2.0, 1, 2], [1, 1, 0]),
        (pb.std, [0.1, 0.1, 0.1], [0, 0, 0]),
        (pb.nanstd, [2.0, nan, 2], [0, 0, 0]),
        (lambda q: pb.quantile([0.0, 2, 8], q), [0.0, 0.5, 1], [4, 12, 12]),
        (lambda x: pb.interp(x, [0, 1, 2], [0, 3, 4]), [-inf, 0, 1, 2, inf], [0, 3, 1, 1, 0]),
        (lambda x: pb.interp([0.5, 2], x, [0, 1, 5, 5]), [0.0, 1, 1, 3], [-0.5, -0.5, 0, 0]),
        (lambda x: pb.arange(x[0], x[1], x[2]), [0.0, 2.5, 1], [3, 0, 3]),
    ],
)
def test_kinks(f, x, expected):
    assert_allclose(gradient(f, x), expected, atol=1e-15)


def test_a_long_sort_follows_the_stable_order_with_and_without_ties():
    rng = np.random.default_rng(0)
    for x in (rng.normal(size=1000), rng.integers(9, size=1000) * 1.0):
        expected = np.argsort(np.argsort(x, kind="stable"))
        assert_array_equal(gradient(lambda x: pb.sort(x) * np.arange(1000), x), expected)


def test_a_nan_among_the_data_gives_no_plausible_median_gradient():
    assert np.isnan(gradient(pb.median, [1.0, nan, 2])).any()


IGNORING_THE_LAST = {
    "cumsum": lambda y: pb.cumsum(y)[:3],
    "cumprod": lambda y: pb.cumprod(y)[:3],
    "sort": lambda y: pb.sort(y)[:3],
    "roll": lambda y: pb.roll(y, 1)[np.arange(1, 4) % len(y)],
    "pad": lambda y: pb.pad(y, (2, 0), "reflect")[:5],
    "tile": lambda y: pb.tile(y, (2, 1))[:, :3],
    "diff": lambda y: pb.diff(y)[:2],
    "trace": lambda y: pb.trace(pb.diag(y)[:3]),
    "tril": lambda y: pb.tril(pb.stack([y] * 3)),
    "select": lambda y: pb.select([np.arange(len(y)) < 3], [y]),
    "choose": lambda y: pb.choose((np.arange(len(y)) < 3) * 1, [0.0, y]),
    "interp": lambda y: pb.interp([0.5, 1.5], np.arange(len(y)), y),
    "where=": lambda y: pb.var(y, where=np.arange(len(y)) < 3),
    "rows of prod": lambda y: pb.prod(pb.stack([y, y], 1), 1)[:3],
    "rows of max": lambda y: pb.max(pb.stack([y, 2 * y], 1), 1)[:3],
    "rows of std": lambda y: pb.std(pb.stack([y, 2 * y], 1), 1)[:3],
    "rows of median": lambda y: pb.median(pb.stack([y, 2 * y], 1), 1)[:3],
    "nancumsum": lambda y: pb.nancumsum(y)[:3],
    "nanquantile": lambda y: pb.nanquantile(y, 0.3),
    **{
        name: getattr(pb, name)
        for name in ("nansum", "nanprod", "nanmean", "nanvar", "nanstd", "nanmax", "nanmedian")
    },
}


@pytest.mark.parametrize("name", IGNORING_THE_LAST)
def test_an_unused_nan_passes_nothing_back(name):
    def loss(x):
        return pb.sum(IGNORING_THE_LAST[name](pb.sqrt(x)) ** 2)

    x = np.array([4.0, 1.0, 9.0, -1.0])
    with np.errstate(all="ignore"):
        for derivative in (pb.grad(loss), pb.grad(lambda x: pb.sum(pb.grad(loss)(x) ** 2))):
            assert_allclose(
                derivative(x), [*derivative(x[:3]).numpy(), 0], atol=1e-12, equal_nan=False
            )


def test_what_loses_a_max_passes_nothing_back():
    assert_array_equal(gradient(lambda x: pb.max(pb.sqrt(x)), [0.0, 4]), [0, 0.25])


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("f", [pb.nanmean, pb.nanstd, pb.nanmin, pb.nanmedian])
def test_a_row_of_nothing_but_nans_gets_zeros(f):
    found = gradient(lambda x: f(x, 1), [[nan, nan], [1, 3]])
    assert_array_equal(found, [[0, 0], gradient(f, [1.0, 3])])


def test_counts_do_not_overflow_half_precision():
    x = np.ones(2**17, np.float16)
    for f in (pb.mean, pb.max):
        assert f(x).item() == 1
        assert_array_equal(gradient(f, x), np.full_like(x, 2.0**-17), strict=True)


@pytest.mark.parametrize(("extreme", "worst"), [(pb.max, -inf), (pb.min, inf)])
def test_skipped_elements_take_no_share_of_an_infinite_extreme(extreme, worst):
    used = np.array([True, False, False])
    rows = [[worst, 1, 2], [0, nan, 0]]
    got = gradient(lambda x: extreme(x, axis=1, where=used, initial=worst), rows)
    assert_array_equal(got, [[0.5, 0, 0], [1, 0, 0]])  # `initial` takes the other half


@pytest.mark.parametrize(
    "spread",
    [
        lambda x: x + np.zeros((5000, 2), np.float16),
        lambda x: pb.tile(x, (5000, 1)),
        lambda x: x[np.arange(10_000) % 2],
    ],
    ids=["broadcast", "tile", "index"],
)
def test_a_float16_gradient_counts_past_2048(spread):
    got = gradient(spread, np.full(2, 0.5, np.float16))
    assert got.dtype == np.float16 and got.tolist() == [5000, 5000]


def test_a_tie_is_shared_though_a_row_of_nans_evens_out_the_winners():
    with pytest.warns(RuntimeWarning, match="All-NaN"):
        found = gradient(lambda x: pb.nanmax(x, 1)[0], [[2.0, 2.0], [nan, nan]])
    assert_array_equal(found, [[0.5, 0.5], [0, 0]])


def test_the_extreme_of_one_nan_has_a_gradient_of_nan():
    assert_array_equal(gradient(lambda x: pb.max(x, 1), [[1.0], [nan]]), [[1], [nan]])


def test_cumprod_first_and_second_derivatives_with_zero_entries():
    weights = np.array([1.0, 2.0, 3.0, 4.0])

    def loss(x):  # a + 2ab + 3abc + 4abcd
        return pb.sum(pb.cumprod(x) * weights)

    one_zero = np.array([2.0, 0.0, 3.0, 5.0])
    assert_close(pb.grad(loss)(one_zero), [1, 142, 0, 0])
    assert_close(
        pb.hessian(loss)(one_zero),
        [[0, 71, 0, 0], [71, 0, 46, 24], [0, 46, 0, 0], [0, 24, 0, 0]],
    )

    two_zeros = np.array([2.0, 0.0, 0.0, 5.0])
    assert_close(pb.grad(loss)(two_zeros), [1, 4, 0, 0])
    assert_close(
        pb.hessian(loss)(two_zeros),
        [[0, 2, 0, 0], [2, 0, 46, 0], [0, 46, 0, 0], [0, 0, 0, 0]],
    )


def test_std_and_var_of_a_constant_row_have_zero_gradient():
    x = np.array([[3.0, 3.0, 3.0, 3.0], [1.0, 1.0, 5.0, 5.0]])
    d_var = pb.grad(lambda a: pb.sum(pb.var(a, axis=1)))(x)
    d_std = pb.grad(lambda a: pb.sum(pb.std(a, axis=1)))(x)
    assert_close(d_var, [[0, 0, 0, 0], [-1, -1, 1, 1]])
    assert_close(d_std, [[0, 0, 0, 0], [-0.25, -0.25, 0.25, 0.25]])


def test_einsum_with_an_index_repeated_inside_one_operand():
    cube = np.arange(12.0).reshape(2, 3, 2)
    vector = np.array([1.0, -2.0, 0.5])
    weights = np.array([3.0, 7.0])

    def loss(c, v):
        return pb.sum(pb.einsum("iji,j->i", c, v) * weights)

    d_cube, d_vector = pb.grad(loss, argnums=(0, 1))(cube, vector)
    expected = np.zeros((2, 3, 2))
    expected[0, :, 0] = 3 * vector
    expected[1, :, 1] = 7 * vector
    assert_close(d_cube, expected)
    assert_close(d_vector, 3 * cube[0, :, 0] + 7 * cube[1, :, 1])


@pytest.mark.parametrize("keepdims", [False, True])
def test_max_over_a_tuple_of_axes_shares_gradient_among_ties(keepdims):
    x = np.array([[[9.0, 9.0], [2.0, 2.0]], [[1.0, 9.0], [2.0, 2.0]]])
    weights = np.array([6.0, 20.0]).reshape((1, 2, 1) if keepdims else (2,))

    def loss(a):
        return pb.sum(pb.max(a, axis=(-1, 0), keepdims=keepdims) * weights)

    assert_close(pb.grad(loss)(x), [[[2, 2], [5, 5]], [[0, 2], [5, 5]]])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_pad_returns_each_weight_to_the_element_it_was_copied_from(mode):
    widths = ((0, 1), (2, 1))
    weights = np.arange(1.0, 19.0).reshape(3, 6) ** 2
    source = np.pad(np.arange(1, 7).reshape(2, 3), widths, mode=mode)  # 0 marks filler
    expected = np.bincount(source.ravel(), weights.ravel())[1:].reshape(2, 3)

    def loss(x):
        return pb.sum(pb.pad(x, widths, mode=mode) * weights)

    assert_close(pb.grad(loss)(np.ones((2, 3))), expected)


RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "index",
    [
        ([0, 2, 0, -1],),
        (slice(None), [[1, 1], [0, -2]]),
        ([1, 1], slice(None, None, -1), [0, 0]),
        (None, 1, [2, 2]),
        ([],),
    ],
)
def test_scatter_add_is_numpys(index):
    x = RNG.normal(size=(3, 4, 2))
    weights, want = RNG.normal(size=x[index].shape), np.zeros_like(x)
    np.add.at(want, index, weights)
    np.testing.assert_allclose(pb.grad(lambda x: pb.sum(x[index] * weights))(x), want)
