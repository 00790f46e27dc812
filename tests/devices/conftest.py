import shutil
import sys

import numpy as np
import pytest

import pullback as pb


@pytest.fixture
def waits():
    """Switch to simulated GPUs, and give the list of what the host has waited for."""
    pytest.importorskip("cupy", reason="the simulation is checked against the real CuPy")
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("running CuPy's kernels on the CPU needs Linux and g++")
    from devices import simulated_cuda, simulation

    with simulation.simulated_gpus():
        simulated_cuda.reset()
        yield simulated_cuda.waits


@pytest.fixture(params=["simulated", "real"] if "cuda:0" in pb.devices() else ["simulated"])
def gpu(request):
    """A GPU. The simulated one is not the current device, as CuPy's arrays would need."""
    if request.param == "simulated":
        request.getfixturevalue("waits")
        return "cuda:1"
    return pb.devices()[-1]


@pytest.fixture
def as_on_the_cpu(gpu):
    """Check a function of `t(values, dtype)`, which makes its tensors."""

    def check(case, rtol=None, atol=0):
        def on(device):
            with np.errstate(all="ignore"), pb.device(device):
                result = case(lambda values, dtype=None: pb.tensor(np.asarray(values, dtype)))
            assert result.device == device
            return result.numpy()

        found, expected = on(gpu), on("cpu")
        if expected.dtype.kind in "fc":
            rtol = rtol or 100 * np.finfo(expected.dtype).eps
            np.testing.assert_allclose(found, expected, rtol, atol, strict=True)
        else:
            np.testing.assert_array_equal(found, expected, strict=True)

    return check
