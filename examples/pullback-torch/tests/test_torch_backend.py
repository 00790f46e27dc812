import operator
import subprocess
import sys

import numpy as np
import pullback as pb
import pytest
import torch


def test_a_gradient_is_pytorchs_own():
    w = torch.linspace(-1, 2, 6, dtype=torch.float64).reshape(2, 3)
    found = pb.grad(lambda w: pb.special.erf(pb.tanh(w) @ w.T).sum())(w)
    expected = torch.func.grad(lambda w: torch.erf(torch.tanh(w) @ w.T).sum())(w)
    assert found.device == "torch:0"
    torch.testing.assert_close(found.native(), expected)


def test_a_tensor_that_pytorch_tracks_is_refused():
    with pytest.raises(pb.errors.TrackingError, match="detach"):
        pb.tensor(torch.ones(2, requires_grad=True))


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.uint64])
@pytest.mark.parametrize("name", ["add", "sub", "mul", "floordiv", "mod", "lt", "ge", "rshift"])
def test_unsigned_integers_are_numpys(name, dtype):
    rng, top = np.random.default_rng(0), np.iinfo(dtype).max
    edges = np.array([1, 2, 3, top // 2, top // 2 + 1, top - 1, top], dtype)
    a = np.concatenate([edges, rng.integers(1, top, 30, dtype)])[:, None]
    b = np.arange(8 * a.itemsize, dtype=dtype) if name == "rshift" else a.T
    function = getattr(operator, name)
    found = function(pb.tensor(a, device="torch"), b)
    np.testing.assert_array_equal(found.numpy(), function(a, b), strict=True)


def test_a_program_that_stays_on_numpy_does_not_import_pytorch():
    code = "import sys, pullback as pb; pb.ones(2, device='auto').sum(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "pullback_torch" in modules and "torch" not in modules


# Every op, to first order. `pullback check torch` does the rest, in minutes.
@pytest.mark.parametrize("check", pb.testing.checks("torch", quick=True, strict=True), ids=str)
def test_conformance(check):
    check()
