import numpy as np
import pytest

import pullback as pb
import pullback_scipy as ps


@pytest.fixture
def gpu():
    pytest.importorskip("cupy", reason="the simulation is checked against the real CuPy")
    from devices import simulation

    with simulation.simulated_gpus():
        yield "cuda:1"


def diagonal(x):
    return ps.SparseMatrix(x, [0, 1], [0, 1], (2, 2))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ps.expm(pb.diag(x)),
        lambda x: ps.cho_solve((np.eye(2), True), x),
        lambda x: ps.spsolve(diagonal(x), np.ones(2)),
        lambda x: ps.minimize(pb.sum, x),
        lambda x: ps.root(lambda y, x: y - x, np.ones(2), (x,)),
        lambda x: ps.odeint(lambda t, y: y, x, [0, 1]),
    ],
)
def test_a_solver_refuses_a_gpu_tensor(gpu, call):
    with pytest.raises(pb.errors.DeviceError, match="only on the CPU"):
        call(pb.ones(2, device=gpu))


def test_a_sparse_product_stays_on_its_device(gpu):
    gradient = pb.grad(lambda x: (diagonal(x) @ [2.0, 3.0]).sum())(pb.ones(2, device=gpu))
    assert (gradient.device, gradient.tolist()) == (gpu, [2, 3])
