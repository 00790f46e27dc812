"""`pb.jit` from end to end, on the code that the CPU backend really generates."""

import os
import textwrap

import numpy as np
import pytest

import pullback as pb
from jit.modes import assert_same, normal
from support.running import python


def attention(w, x):
    h = x - pb.mean(x, axis=-1, keepdims=True)
    q = pb.swapaxes(pb.reshape(h @ w, (-1, 48, 2, 16)), 1, 2)
    p = pb.special.softmax(q @ pb.swapaxes(q, 2, 3) / 8, axis=-1)
    return pb.mean(pb.tanh(pb.reshape(pb.swapaxes(p @ q, 1, 2), x.shape) + x))


@pytest.mark.parametrize("pure", [False, True])
def test_a_gradient_is_one_compiled_plan(pure):
    f, args = pb.value_and_grad(attention), (normal(32, 32) / 4, normal(960, 32))
    compiled = pb.jit(f, pure=pure)
    assert_same(compiled(*args), f(*args), rtol=1e-9)
    report = compiled.explain(*args)
    assert report.count("plan on cpu") == 1 and "not fused" not in report and "eager" not in report


def test_a_long_float32_sum_is_as_accurate_as_numpys():
    x = np.full(3_000_000, 0.1, np.float32)
    exact = x.size * float(x[0] * 3)
    assert abs(pb.jit(lambda x: pb.sum(x * 3))(x).item() - exact) < 3e-7 * exact


@pytest.mark.slow
def test_more_elements_than_32_bits_can_count():
    row = np.arange(2**16) % 2
    count = pb.jit(lambda a, b: pb.sum(a[:, None] + b), pure=True)
    assert count(np.ones(2**15 + 1, np.int64), row).item() == (2**15 + 1) * 3 * 2**15


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_it_works_after_a_fork():
    program = """
        import os, signal, warnings
        import numpy as np, pullback as pb
        warnings.simplefilter("ignore", DeprecationWarning)
        f, x = pb.jit(lambda x: pb.sum(x * x), pure=True), np.ones(2_000_000)
        assert f(x).item() == x.size
        if not (child := os.fork()):
            signal.alarm(60)
            os._exit(f(2 * x).item() != 4 * x.size or f(x[:9]).item() != 9)
        assert os.waitpid(child, 0)[1] == 0 and f(x).item() == x.size
    """
    python("-c", textwrap.dedent(program))
