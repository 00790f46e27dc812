"""Large ops that the CPU backend shares among threads."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pullback as pb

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


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_memory_and_threads_of_its_own():
    x = pb.ones(2_000_000) * 2
    if (child := os.fork()) == 0:
        x[0] = 5
        os._exit(0 if (x * 2).numpy()[0] == 10 else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert x[0].item() == 2
