"""The CPU backend's pool of memory, and its copies of large constants."""

import tracemalloc

import numpy as np

import pullback as pb
from pullback_numpy._pool import Pool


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


def test_a_large_constant_is_recorded_as_it_was_at_each_use():
    w, constant = pb.tensor(np.ones(20_000), requires_grad=True), np.zeros(20_000)
    total = 0
    for last in (1.0, 1.0, 10.0):
        constant[-1] = last
        total = total + pb.sum(w * constant)
    total.backward()
    assert w.grad[-1].item() == 12
