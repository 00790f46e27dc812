"""The transforms with random draws, `autograd.Function`, `jit`, devices and threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from support.comparing import assert_close

A = np.random.default_rng(2).normal(size=(4, 3))


def noisy(x):
    return x * pb.random.normal(size=x.shape)


def test_each_example_draws_its_own_numbers_and_its_gradient_sees_them():
    values, gradients = pb.vmap(pb.vmap(pb.value_and_grad(noisy)))(A)
    assert len(np.unique(gradients.numpy())) == A.size
    assert_allclose(values, gradients * A)


def test_a_checkpoint_repeats_its_draws():
    def after_seeding(wrap):
        pb.random.seed(1)
        gradient = pb.grad(lambda a: pb.vmap(wrap(lambda x: pb.sin(noisy(x)).sum()))(a).sum())(A)
        return gradient.tolist(), pb.random.normal().item()

    assert after_seeding(pb.checkpoint) == after_seeding(lambda f: f)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_one_draw_serves_a_whole_jacobian(mode):
    jacobian, y = pb.jacobian(lambda x: (noisy(x),) * 2, has_aux=True, mode=mode)(A[0])
    assert_allclose(jacobian, np.diag(y.numpy() / A[0]))


class Cube(pb.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, g):
        return g * 3 * ctx.saved_tensors[0] ** 2


@pytest.mark.parametrize("cube", [Cube.apply, lambda x: x**3], ids=["Function", "built-in"])
@pytest.mark.parametrize("inner", [pb.checkpoint, pb.jit])
@pytest.mark.parametrize("outer", [pb.checkpoint, pb.jit, lambda f: pb.jit(f, pure=True)])
def test_a_stack_of_everything(cube, inner, outer):
    hessians = outer(pb.vmap(pb.hessian(inner(lambda x: cube(x).sum()), chunk_size=2)))
    for batch in (A, A + 1):
        assert_allclose(hessians(batch), 6 * batch[:, None] * np.eye(3))
    assert_allclose(pb.grad(lambda a: hessians(a).sum())(A), np.full(A.shape, 6))


def test_results_stay_on_the_device(device):
    batch = pb.tensor(A, device=device)
    with pb.device("cpu"):
        hessians = pb.vmap(pb.hessian(lambda x: pb.where(x > 0, x**3, 0).sum(), chunk_size=2))(
            batch
        )
    assert hessians.device == batch.device
    assert_allclose(hessians.numpy(), 6 * np.maximum(A, 0)[:, None] * np.eye(3))


@pytest.mark.parametrize(
    "through",
    [
        lambda w: pb.vjp(lambda x: w, 1.0)[0],
        lambda w: pb.jvp(lambda x: w, (1.0,), (1.0,))[0],
        lambda w: pb.vmap(lambda x: x)(w),
        lambda w: pb.vmap(lambda x: w, out_axes=None)(A),
    ],
)
def test_a_write_to_a_result_is_no_update_of_the_variable_that_it_came_from(through):
    w = pb.tensor(A[0], requires_grad=True)
    result = through(w)
    result[0] = 0
    result.sum().backward()
    assert_allclose(w.grad, [0, 1, 1])


def test_a_marked_result_keeps_its_gradient_under_no_grad():
    def f(x):
        y = x * x
        y.retain_grad()
        return y

    with pb.no_grad():
        assert pb.grad(f)(3.0) == pb.jvp(f, (3.0,), (1.0,))[1] == 6


def test_threads_do_not_share_levels():
    def work(size):
        return pb.vmap(pb.jacobian(pb.sin))(A[:size])

    with ThreadPoolExecutor(4) as pool:
        for got in pool.map(work, [1, 2, 3, 4] * 5):
            assert_allclose(got, np.cos(A[: len(got), None]) * np.eye(3))


def test_a_long_graph_needs_no_recursion():
    def f(x):
        x = pb.where(x > 0, x, 0.0)
        for _ in range(2000):
            x = x + 1
        return pb.log(x)

    slopes = pb.vmap(lambda x: pb.jvp(f, (x,), (1.0,))[1])(A[0])
    assert_allclose(slopes, (A[0] > 0) / (A[0] + 2000))


def test_vmap_of_grad_through_a_rule_that_differentiates_its_closure():
    @pb.op
    def cube(x, scale):
        return scale * x**3

    @cube.backward
    def _(g, x, scale):
        slopes = pb.vmap(pb.grad(lambda x: scale * x**3))(pb.stack([x, x]))
        return g * slopes[0], g * x**3

    each = pb.vmap(pb.grad(cube, (0, 1)), (0, None))(np.array([1.0, 2.0]), 0.5)
    assert [part.tolist() for part in each] == [[1.5, 6], [1, 8]]


def test_jit_sees_the_current_value_of_a_closed_over_variable():
    x = np.array([1.0, -2.0, 3.0])
    penalty = 0.5

    def loss(a):
        return penalty * pb.sum(a**2)

    gradient = pb.jit(pb.grad(loss))
    for _ in range(3):
        assert_close(gradient(x), x)
    penalty = 4.0
    assert_close(gradient(x), 8 * x)
