"""Reductions, sorting, products, transforms and indexing give the CPU's answers on a GPU."""

import numpy as np
import pytest

import pullback as pb

inf, nan = np.inf, np.nan
LONG = np.arange(5000.0)
TAIL = np.exp(-np.arange(60.0))


def slope(take, t):
    return pb.grad(lambda x: (take(x) ** 2).sum())(t(np.ones((2, 3, 4))))


CASES = {
    # Reductions
    "max with nan": lambda t: pb.max(t([[1, nan, 3], [4, 5, 6]]), axis=1),
    "long max with nan": lambda t: pb.max(t(np.r_[LONG, nan, 1])),
    "max of -inf": lambda t: pb.max(t(np.full(5000, -inf))),
    "min of inf": lambda t: pb.min(t(np.full((3, 500), inf)), axis=1),
    "argmax of nans": lambda t: pb.argmax(t(np.r_[LONG, nan, 1, nan])),
    "argmin of nans": lambda t: pb.argmin(t([[1, nan, nan], [2, 0, 0]]), axis=1, keepdims=True),
    "argmax of ties": lambda t: pb.argmax(t(np.ones((3, 5000), int)), axis=1),
    "argmax of -inf": lambda t: pb.argmax(t(np.full(5000, -inf))),
    "float16 sum": lambda t: pb.sum(t(np.ones(5000), "f2")),
    "float16 product": lambda t: pb.prod(t([300, 300, 0.01], "f2")),
    "sum of no axes": lambda t: pb.sum(t([[1.0, 2]]), axis=()),
    "cumsum of int8": lambda t: pb.cumsum(t([100, 100], "i1")),
    "cumsum reversed": lambda t: pb.cumsum(t(LONG[:12].reshape(3, 4))[::-1, ::-1], axis=0),
    "cumsum with inf": lambda t: pb.cumsum(t([1, 2, inf, 4.0])),
    # Order
    "sort with nans": lambda t: pb.sort(t([3, -nan, 1, nan, -inf, 2])),
    "the gradient of sort": lambda t: pb.grad(lambda x: pb.sort(x)[0])(t([3, -nan, 1])),
    "argsort of zeros and nans": lambda t: pb.argsort(t([0.0, -0.0, nan, 0.0, -nan, -0.0], "f4")),
    "nanmedian": lambda t: pb.nanmedian(t([3, -nan, 1, 2])),
    "sort bool": lambda t: pb.sort(t([True, False, True])),
    "sort float16": lambda t: pb.sort(t([3, nan, 1], "f2")),
    "searchsorted nan": lambda t: pb.searchsorted(t([1, 2, nan]), t([nan, inf, 1.5])),
    "searchsorted strided": lambda t: pb.searchsorted(t(LONG[:10])[::2], t([[3.0, 7]]).T),
    "searchsorted unsigned": lambda t: pb.searchsorted(t([1, 2], "u4"), t([-1], "i4")),
    "searchsorted float32": lambda t: pb.searchsorted(t([2**24], "f4"), t([2**24 + 1])),
    "unique nans": lambda t: pb.unique(t([nan, 1, -nan, 0.0, 0.0])),
    "unique counts": lambda t: pb.unique(t([2, -nan, 1, nan, 2]), return_counts=True)[1],
    "unique rows": lambda t: pb.unique(t([[100, 0], [-100, 1], [100, 0]], "i1"), axis=0),
    "unique rows of bool": lambda t: pb.unique(t([[True], [False]]), False, True, axis=0)[1],
    # Products
    "bool matmul": lambda t: t(np.eye(3), bool) @ t(np.ones((3, 3)), bool),
    "int matmul": lambda t: t([[2**40, 1], [1, 2]]) @ t([[2**20 + 1, 1], [1, 2]]),
    "stacked int matmul": lambda t: t([[[2**40, 1], [1, 2]]] * 2) @ t([[[3, 1], [1, 2]]] * 2),
    "float16 dot": lambda t: t([300, 300], "f2") @ t([300, -299], "f2"),
    "matmul of nothing": lambda t: t(np.ones((2, 3, 0))) @ t(np.ones((2, 0, 4))),
    "matmul of views": lambda t: pb.broadcast_to(t(2.0), (2, 3, 4)) @ t(np.ones((2, 4, 5)))[::-1],
    "70000 products": lambda t: t(np.ones((70000, 2, 2))) @ t(np.ones((70000, 2, 2))),
    "70000 compiled products": lambda t: pb.jit(lambda a: a @ a + 1)(t(np.ones((70000, 2, 2)))),
    # Convolution
    "convolve keeps a nan local": lambda t: pb.convolve(t(np.r_[nan, LONG[:99]]), t([1.0, 2, 1])),
    "convolve keeps small values": lambda t: pb.convolve(t(TAIL, "f4"), t(TAIL[:5], "f4")),
    "convolve half": lambda t: pb.convolve(t([300, 300, 1], "f2"), t([300, -299], "f2"), "valid"),
    "convolve bool": lambda t: pb.convolve(t([True, False, True]), t([True, True])),
    "correlate": lambda t: pb.correlate(t(TAIL * (1 + 2j))[::-2], t([1, 2, 3]), "same"),
    "polymul": lambda t: pb.polymul(t([1.0, 1e9, 1e18]), t([1.0, 1e9, 1e18])),
    "a log likelihood": lambda t: pb.grad(lambda p: pb.log(pb.convolve(p, p)).sum())(t(TAIL)),
    "a batch of them": lambda t: pb.vmap(lambda p: pb.convolve(p, p))(t([TAIL, 2 * TAIL])),
    # Indexing
    "by uint64": lambda t: t([1.0, 2, 3])[t([2, 0], "u8")],
    "by int8": lambda t: t(LONG[:300])[t([-1, 100], "i1")],
    "gradient by int8": lambda t: pb.grad(lambda x: x[t([-1, 100], "i1")].sum())(t(LONG[:300])),
    "split indices": lambda t: slope(lambda x: x[t([0, 0]), :, t([1, 1])], t),
    "an int and an array": lambda t: slope(lambda x: x[1, :, t([1, 1])], t),
}  # fmt: skip
TRANSFORMS = {
    "irfft of one bin": lambda t: pb.fft.irfft(t([2 + 1j]), 1),
    "irfft odd": lambda t: pb.fft.irfft(t([2 + 1j, 3j, 1 + 1j]), 5),
    "fft of no rows": lambda t: pb.fft.fft(t(np.ones((0, 4)))),
    "fft of float16": lambda t: pb.fft.fft(t([1, 2, 3], "f2")),
    "rfft at an odd offset": lambda t: pb.fft.rfft(t(LONG[:9], "f4")[1:]),
}


@pytest.mark.parametrize("name", CASES)
def test_cases(as_on_the_cpu, name):
    as_on_the_cpu(CASES[name])


@pytest.mark.parametrize("name", TRANSFORMS)
def test_fourier_transforms(as_on_the_cpu, name):
    as_on_the_cpu(TRANSFORMS[name], atol=1e-5)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("lengths", [(7, 4), (7, 3), (2, 5), (4, 4), (1, 1)])
def test_the_convolve_that_custom_ops_get(gpu, mode, lengths):
    convolve = pb.op(lambda a, v, *, xp: xp.convolve(a, v, mode), name="convolve_on_xp", pure=True)
    a, v = (np.random.default_rng(n).normal(size=n) for n in lengths)
    found = convolve(pb.tensor(a, device=gpu), pb.tensor(v, device=gpu))
    np.testing.assert_allclose(found.numpy(), np.convolve(a, v, mode), rtol=1e-12)
