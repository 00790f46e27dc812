import numpy as np
import pytest
import scipy.linalg
import scipy.sparse.linalg

import pullback as pb
import pullback_scipy as ps
from pullback._compiler import flow
from pullback_scipy import fft, interpolate, linalg, signal, spatial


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
        lambda x: linalg.sqrtm(pb.diag(x)),
        lambda x: linalg.solve_banded((0, 0), np.ones((1, 2)), x),
        lambda x: ps.spsolve(diagonal(x), np.ones(2)),
        lambda x: ps.minimize(pb.sum, x),
        lambda x: ps.minimize(lambda y, x: pb.sum(y * x), np.ones(2), (x,)),
        lambda x: ps.least_squares(lambda y: y - x, np.ones(2)),
        lambda x: linalg.solve_discrete_lyapunov(pb.diag(x), np.eye(2), "bilinear"),
        lambda x: ps.argmin(lambda y: pb.sum((y - x) ** 2), np.ones(2)),
        lambda x: ps.odeint(lambda t, y: x * y, np.ones(2), [0, 1]),
        lambda x: ps.odeint(lambda t, y: y, 1.0, pb.cumsum(x), method="BDF"),
        lambda x: ps.odeint(lambda t, y: y if t < 2 else -y, x, [0, 1]),
    ],
)
def test_a_solver_refuses_a_gpu_tensor(gpu, call):
    with pytest.raises(pb.errors.DeviceError, match="only on the CPU"):
        call(pb.ones(2, device=gpu))


@pytest.mark.parametrize(
    ("solve", "size"),
    [
        (lambda p, x0: ps.root(lambda x: x**3 - p, x0), 2),
        (lambda p, x0: ps.root(lambda x: x**3 - p, x0, method="lm"), 2),
        (lambda p, x0: ps.root(lambda x: x**3 - p if x[0] else x, x0), 2),
        (lambda p, x0: ps.fixed_point(lambda x: pb.sqrt(p / x), x0), 20),
        (lambda p, x0: ps.argmin(lambda x: pb.sum(x**4 / 4 - p * x), x0), 20),
    ],
)
def test_a_solution_stays_on_its_device(gpu, solve, size):
    def first(p):
        return solve(p, pb.ones(size, device=gpu))[0]

    values, pull = pb.vjp(pb.vmap(first), pb.tensor([1.0, 8.0], device=gpu))
    (slopes,) = pull(pb.ones_like(values))
    assert values.device == slopes.device == gpu
    assert np.allclose([values.numpy(), slopes.numpy()], [[1, 2], [1 / 3, 1 / 12]])


def test_a_failure_on_a_gpu_is_an_error(gpu):
    with pytest.raises(ps.ConvergenceError, match="example 1"):
        pb.vmap(lambda p: ps.root(lambda x, p: x * x - p, 1.0, (p,)))(
            pb.tensor([4.0, -1], device=gpu)
        )


def test_a_sparse_product_stays_on_its_device(gpu):
    gradient = pb.grad(lambda x: (diagonal(x) @ [2.0, 3.0]).sum())(pb.ones(2, device=gpu))
    assert (gradient.device, gradient.tolist()) == (gpu, [2, 3])


def test_a_sparse_jacobian_stays_on_its_device(gpu):
    jacobian = ps.sparse_jacobian(
        lambda x: pb.append(x[[1, 0, 2]] ** 2, x.sum()), pb.ones(3, device=gpu)
    )
    assert jacobian.values.device == gpu
    assert jacobian.toarray().tolist() == [[0, 2, 0], [2, 0, 0], [0, 0, 2], [1, 1, 1]]


def test_the_default_device_does_not_reach_a_solver(gpu):
    def f(k):
        rate = ps.root(lambda x, k: x - k, 0.0, (k,))
        return ps.odeint(lambda t, y, k: k * pb.ones(()) * y, 1.0, [0, 1], (rate,))[-1]

    with pb.device(gpu):
        assert np.isclose(pb.grad(f)(pb.tensor(1.0, device="cpu")).item(), np.e)


def test_odeint_stays_on_its_device(gpu, monkeypatch):
    monkeypatch.setattr(flow, "PATIENCE", 10**9)  # to simulate each compiled kernel takes long

    def solved(k):  # the divisor calls for the search for jumps
        half = ps.Event(lambda t, y, k: y - 1.5)
        states, found = ps.odeint(
            lambda t, y, k: k * y / y, 1.0, [0, 1], (k,), "RK23", rtol=1e-2, events=half
        )
        return states[-1] + found.times[0]

    value, slope = pb.value_and_grad(solved)(pb.tensor(2.0, device=gpu))
    assert (value.device, slope.device) == (gpu, gpu)
    assert np.isclose(slope.item(), 1 - 0.5 / 2**2)
    batch = pb.vmap(lambda y0: ps.odeint(lambda t, y: pb.sqrt(y), y0, [0, 1], (), "RK23", rtol=0.1))
    with pytest.raises(ps.ConvergenceError, match="not finite"):
        batch(pb.tensor([1.0, -1.0], device=gpu))


def test_sparse_products_and_solves_stay_on_their_device(gpu):
    dense = np.array([[3.0, 1], [1, 2]])
    a = scipy.sparse.csc_array(dense)

    @pb.adopt
    def solved(x):
        shifted = a + scipy.sparse.diags_array(x)
        y = scipy.sparse.linalg.spsolve(shifted, a @ x)
        y = scipy.sparse.linalg.factorized(a)(y) + scipy.sparse.linalg.spsolve(a, x)
        y = scipy.sparse.linalg.spsolve_triangular(shifted, np.ones(2)) * y
        y = scipy.linalg.lu_solve(scipy.linalg.lu_factor(shifted.toarray()), y)
        return scipy.sparse.linalg.cg(shifted, y, rtol=1e-12)[0].sum()

    x = np.array([0.5, 0.0])
    value, gradient = pb.value_and_grad(solved)(pb.tensor(x, device=gpu))
    assert value.device == gradient.device == gpu
    assert np.allclose(gradient.numpy(), pb.grad(solved)(x))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: signal.lfilter(x[0, :2], x[1] + 3, x, zi=x[:, 1:])[1],
        lambda x: fft.dctn(x, 3),
        lambda x: spatial.distance.pdist(x) + spatial.distance.pdist(x, "cityblock"),
        lambda x: interpolate.CubicSpline([0, 1, 3], x)(x[0]),
        lambda x: interpolate.make_interp_spline([0, 1, 3], [1, 0, 2], 2)(x),
    ],
)
def test_what_calls_scipy_on_the_cpu_has_a_form_for_the_gpu(gpu, call):
    def value_and_gradient(device):
        y, pull = pb.vjp(call, pb.tensor(np.sin(np.arange(9.0)).reshape(3, 3), device=device))
        return y, *pull(y)

    for found, expected in zip(value_and_gradient(gpu), value_and_gradient("cpu"), strict=True):
        assert found.device == gpu
        np.testing.assert_allclose(found.to("cpu"), expected, atol=1e-12)
