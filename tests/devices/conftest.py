import pytest

import pullback as pb


@pytest.fixture
def waits():
    """Switch to simulated GPUs, and give the list of what the host has waited for."""
    pytest.importorskip("cupy", reason="the simulation is checked against the real CuPy")
    from devices import simulated_cupy, simulation

    with simulation.simulated_gpus():
        simulated_cupy.waits.clear()
        yield simulated_cupy.waits


@pytest.fixture(params=["simulated", "real"])
def gpu(request):
    """A GPU. The simulated one is not the current device, as CuPy's arrays would need."""
    if request.param == "simulated":
        request.getfixturevalue("waits")
        return "cuda:1"
    if "cuda:0" not in pb.devices():
        pytest.skip("no usable GPU")
    return pb.devices()[-1]
