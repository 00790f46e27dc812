import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from support.comparing import assert_close

X = np.linspace(-1, 1, 10_000)


def peak_memory(run):
    tracemalloc.start()
    try:
        return run(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def step(i, x):
    return x + 0.01 * pb.sin(x) * pb.cos(x + i)


def unrolled(x, steps):
    for i in range(steps):
        x = step(i, x)
    return x


@pytest.mark.parametrize("wrapper", [lambda f: f, pb.vmap], ids=["plain", "mapped"])
def test_a_loop_gives_the_same_gradient_in_far_less_memory(wrapper):
    def gradient(simulate):
        return peak_memory(lambda: pb.grad(lambda x: wrapper(simulate)(x).sum())(X.reshape(20, -1)))

    expected, full = gradient(lambda x: unrolled(x, 150))
    got, small = gradient(lambda x: pb.checkpoint_loop(step, x, 150))
    assert_allclose(got, expected, rtol=1e-12)
    assert small < full / 5


def test_each_op_runs_at_most_twice():
    runs = []
    counted = pb.op(lambda x: runs.append(1) or np.tanh(x), name="counted", pure=True)
    counted.backward(lambda g, out: g * (1 - out * out))
    pb.grad(lambda x: pb.checkpoint_loop(lambda i, x: counted(x) + x, x, 100))(0.5)
    assert 100 < len(runs) <= 200


def test_closures_writes_and_a_second_backward():
    w, calls = pb.tensor(2.0, requires_grad=True), pb.zeros(1)

    @pb.checkpoint
    def layer(x):
        calls[0] += 1
        return {"y": pb.sin(pb.exp(x * w))}

    loss = layer(X[:3])["y"].sum()
    loss.backward()
    loss.backward()
    inner = np.exp(2 * X[:3])
    assert_allclose(w.grad, 2 * (np.cos(inner) * inner * X[:3]).sum())
    assert_allclose(calls, [1])


def test_an_impure_op_is_not_run_again():
    rng = np.random.default_rng(0)
    noisy = pb.op(lambda x: x * rng.normal(size=x.shape), name="noisy")
    noisy.backward(lambda g, out, x: g * out / x)
    value, gradient = pb.value_and_grad(pb.checkpoint(lambda x: (noisy(x) ** 2).sum()))(np.ones(5))
    assert_allclose(gradient.sum(), 2 * value)


@pytest.mark.parametrize(("steps", "every"), [(0, None), (1, None), (7, None), (7, 3), (7, 99)])
def test_the_loop_takes_every_step_in_order(steps, every):
    looped = pb.hessian(lambda x: pb.checkpoint_loop(step, x, steps, every=every))(0.3)
    assert_allclose(looped, pb.hessian(unrolled)(0.3, steps))


def test_a_loop_over_small_arrays_does_not_keep_its_nodes():
    def peak(run):
        return peak_memory(lambda: pb.grad(lambda x: run(x).sum())(X[:4]))[1]

    def decay(i, x):
        return x - 0.01 * pb.sin(x)

    assert peak(lambda x: pb.checkpoint_loop(decay, x, 900)) < peak(lambda x: unrolled(x, 900)) / 10


def test_a_state_put_aside_still_gets_its_gradient():
    x, path = pb.tensor(1.0, requires_grad=True), []

    def double(i, x):
        if i >= 4:
            path.append(x)
        return 2 * x

    end = pb.checkpoint_loop(double, x, 9)
    assert pb.autograd.grad(end, [x, *path]) == (512, 32, 16, 8, 4, 2)


def test_a_loop_that_writes_in_place_and_a_second_backward():
    def shift(i, state):
        whole, inner = state
        inner *= 2
        whole[0] = whole[1]
        return state

    x = pb.tensor([1.0, 2.0, 3.0], requires_grad=True)
    whole = x.copy()
    pb.checkpoint_loop(shift, (whole, whole[1:]), 6)
    assert whole.tolist() == [128, 128, 192]
    loss = (whole * whole).sum()
    loss.backward()
    loss.backward()
    assert_allclose(x.grad, [0, 4 * 64 * 256, 4 * 64 * 192])


def test_an_unused_nan_stays_out_of_a_loops_gradient():
    with np.errstate(invalid="ignore"):
        gradient = pb.grad(lambda x: pb.checkpoint_loop(lambda i, x: pb.sqrt(x), x, 4)[0])(
            X[[-1, 0]]
        )
    assert_allclose(gradient, [1 / 16, 0])


def test_constants_that_are_equal_but_not_the_same_are_not_mixed_up():
    def flip(i, x):
        return pb.copysign(x, 0.0 if i < 1 else -0.0)

    assert pb.grad(lambda x: pb.checkpoint_loop(flip, x, 2, every=1))(1.0) == -1


def test_bad_counts():
    with pytest.raises(ValueError, match="steps"):
        pb.checkpoint_loop(step, X, -1)
    with pytest.raises(ValueError, match="every"):
        pb.checkpoint_loop(step, X, 5, every=0)
    with pytest.raises(TypeError):
        pb.checkpoint_loop(step, X, 2.5)


def test_a_write_to_its_argument_afterwards_under_vmap():
    def f(x):
        x = x * 1
        y = pb.checkpoint(lambda x: pb.sin(x + 1) * 2)(x)
        x[:] = 0
        return y.sum() + x.sum()

    xs = np.array([[1.0, 2.0], [3.0, 4.0]])
    np.testing.assert_allclose(pb.grad(lambda xs: pb.vmap(f)(xs).sum())(xs), 2 * np.cos(xs + 1))


def test_checkpoint_differentiates_parameters_that_it_only_closes_over():
    data = np.array([[1.0, -2.0], [0.5, 0.25], [3.0, 1.0]])
    weights = np.array([0.3, -0.2])

    def loss(w):
        layer = pb.checkpoint(lambda batch: pb.tanh(pb.matmul(batch, w)))
        return pb.sum(layer(data))

    assert_close(pb.grad(loss)(weights), data.T @ (1 - np.tanh(data @ weights) ** 2))
