"""The CPU backend's quick paths give what plain NumPy gives."""

import os
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pullback as pb
from pullback_numpy._pool import Pool

RNG = np.random.default_rng(0)
LAYOUTS = {
    "same": lambda a, b: (a, b),
    "row": lambda a, b: (a, b[0]),
    "column": lambda a, b: (a[:, :1], b),
    "transposed": lambda a, b: (a.T, b.T),
    "reversed": lambda a, b: (a[::-1], b[:, ::-1]),
    "scalar": lambda a, b: (2.5, b),
    "mixed": lambda a, b: (a.astype(np.float32), b),
    "integers": lambda a, b: (a.astype(int), 3),
}


@pytest.mark.parametrize("side", [200, 1100])  # pooled, and shared among threads
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_large_results_have_numpys_values_dtype_and_layout(side, layout):
    a, b = RNG.normal(size=(2, side, side))
    for name in ("subtract", "divide", "maximum"):
        want = getattr(np, name)(*layout(a, b))
        got = getattr(pb, name)(*layout(pb.tensor(a), pb.tensor(b))).numpy()
        assert_array_equal(got, want, strict=True)
        assert got.flags.c_contiguous == want.flags.c_contiguous


def test_threads_keep_the_callers_error_state():
    x = np.ones(2_000_000)
    x[-1] = -1
    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
        pb.sqrt(x)


def test_pooled_memory_is_not_reused_while_a_view_or_an_export_lives():
    x = pb.ones(50_000)
    kept = [(x * 2).numpy()[10:], memoryview((x * 3).numpy()), (x * 4)[1:]]
    for _ in range(5):
        x * 7
    assert [part[0] for part in kept] == [2, 3, 4]


def test_idle_memory_stays_within_the_limit():
    pool = Pool(limit=1 << 20)
    arrays = [pool.empty((20_000 + 1000 * i,), np.dtype(float)) for i in range(30)]
    del arrays
    assert 0 < sum(len(block) for idle in pool._idle.values() for block in idle) <= 1 << 20


def test_idle_memory_adds_a_quarter_of_the_limit_to_the_peak_at_most():
    pool = Pool(limit=4 << 20)
    for length in (1 << 17, 1 << 16):  # 4 MB each time, in blocks that the other cannot use
        arrays = []
        arrays += [pool.empty((length,), np.dtype(float)) for _ in range((1 << 19) // length)]
    assert sum(len(block) for idle in pool._idle.values() for block in idle) == 1 << 20


def test_tracemalloc_sees_pooled_arrays_while_they_live():
    x = pb.ones(500_000) * 2
    tracemalloc.start()
    try:
        y = x * 2
        during = tracemalloc.get_traced_memory()[0]
        del y
        after = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert after < 100_000 < 4_000_000 <= during


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_memory_and_threads_of_its_own():
    x = pb.ones(2_000_000) * 2
    if (child := os.fork()) == 0:
        x[0] = 5
        os._exit(0 if (x * 2).numpy()[0] == 10 else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert x[0].item() == 2


def test_a_large_constant_is_recorded_as_it_was_at_each_use():
    w, constant = pb.tensor(np.ones(20_000), requires_grad=True), np.zeros(20_000)
    total = 0
    for last in (1.0, 1.0, 10.0):
        constant[-1] = last
        total = total + pb.sum(w * constant)
    total.backward()
    assert w.grad[-1].item() == 12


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
