"""`autograd.Function`, in both of PyTorch's styles."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback import autograd
from pullback.errors import RuleError
from pullback.testing import check_grads

ROWS = np.array([[1.0, 2.0], [3.0, 5.0], [-2.0, 0.5]])


def function(forward, backward):
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Custom", (pb.autograd.Function,), methods).apply


class ScaledExp(pb.autograd.Function):
    @staticmethod
    def forward(ctx, x, rate, weight):
        out = pb.exp(x * rate) * weight
        ctx.save_for_backward(out, None)
        ctx.rate, ctx.weight = rate, weight
        return out

    @staticmethod
    def backward(ctx, g):
        out, _ = ctx.saved_tensors
        return g * out * ctx.rate, None, g * out / ctx.weight if ctx.needs_input_grad[2] else None


def test_saved_and_stashed_inputs_and_outputs_serve_every_order():
    def f(x, weight):
        return ScaledExp.apply(x, weight=weight, rate=0.5)

    check_grads(f, (ROWS, ROWS[1]), order=3)
    second = pb.vmap(pb.grad(pb.grad(f)), (0, None))(ROWS[0], 4.0)
    assert_allclose(second, np.exp(ROWS[0] / 2))


STASHES = {
    "tensor": lambda x: 2 * x,
    "ndarray": lambda x: 2 * x.numpy(),
    "object": lambda x: SimpleNamespace(value=2 * x),
    "floats": lambda x: (2 * x).tolist(),
}


@pytest.mark.parametrize("stash", STASHES)
def test_any_other_saved_value_serves_first_order_also_when_mapped_or_compiled(stash):
    def forward(ctx, x):
        ctx.kept = {"slope": STASHES[stash](x)}
        return (x * x).sum()

    f = function(forward, lambda ctx, g: g * getattr(slope := ctx.kept["slope"], "value", slope))
    assert_allclose(pb.vmap(pb.grad(f))(ROWS), 2 * ROWS)
    assert_allclose(pb.grad(lambda rows: pb.vmap(f)(rows).sum())(ROWS), 2 * ROWS)
    for gradient in (pb.grad(f), pb.jit(pb.grad(f)), pb.jit(pb.grad(f), pure=True)):
        for row in ROWS:
            assert_allclose(gradient(row), 2 * row)
    with pytest.raises(RuleError, match="Custom"):
        pb.grad(pb.grad(f))(1.0)
    with pytest.raises(RuleError, match="Custom"):
        pb.jvp(f, (1.0,), (1.0,))


def test_a_branch_taken_in_the_forward_is_each_examples_own():
    def forward(ctx, x):
        ctx.positive = bool(x > 0)
        return x if ctx.positive else -3 * x

    f = function(forward, lambda ctx, g: g if ctx.positive else -3 * g)
    assert pb.vmap(pb.grad(f))(ROWS[:, 0]).tolist() == [1, 1, -3]


def test_noise_drawn_in_the_forward_is_the_noise_that_backward_sees():
    rng = np.random.default_rng(0)

    def forward(ctx, x):
        ctx.noise = rng.normal(size=x.shape)
        return (x * ctx.noise).sum()

    values, g = pb.vmap(pb.value_and_grad(function(forward, lambda ctx, g: g * ctx.noise)))(ROWS)
    assert_allclose((g * ROWS).sum(1), values)


def test_an_output_can_be_marked_constant():
    def forward(ctx, x):
        ctx.mark_non_differentiable(sign := x / abs(x))
        return x, sign

    x = pb.tensor([-2.0], requires_grad=True)
    same, sign = function(forward, lambda ctx, g, _: -g)(x)
    (same * sign).backward()
    assert (sign.requires_grad, x.grad.item()) == (False, 1)


def test_faults_name_the_function():
    x = pb.tensor([1.0], requires_grad=True)
    with pytest.raises(RuleError, match=r"Custom.*1 gradient\(s\) for 2"):
        function(lambda ctx, a, n: a * n, lambda ctx, g: g)(x, 2).backward()
    with pytest.raises(RuleError, match=r"Custom.*write to its inputs"):
        function(lambda ctx, a: a.__imul__(2), None)(x)
    with pytest.raises(RuleError, match=r"Custom.*closure"):
        function(lambda ctx, a: a * x, None)(x)
    with pytest.raises(RuleError, match=r"Custom.*argument 0"):
        function(lambda ctx, several: several[0], None)([x])
    assert (x.tolist(), x.grad) == ([1], None)


def test_none_among_the_outputs_comes_back_and_has_none_for_a_gradient():
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return None, x**3, None

    def backward(ctx, before, g, after):
        assert before is None and after is None
        return 3 * g * ctx.saved_tensors[0] ** 2

    cube = function(forward, backward)
    before, y, after = cube(ROWS)
    assert before is None and after is None
    assert_allclose(y, ROWS**3)
    check_grads(lambda x: cube(x)[1], (ROWS,), order=2)
    assert_allclose(pb.vmap(pb.grad(lambda x: cube(x)[1].sum()))(ROWS), 3 * ROWS**2)


def test_mark_dirty_shows_the_way_to_write_in_place():
    with pytest.raises(RuleError, match="Return a new tensor"):
        function(lambda ctx, x: ctx.mark_dirty(x), None)(ROWS)


class CubeAndSlope(autograd.Function):
    @staticmethod
    def forward(x):
        return x**3, 3 * x**2

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0], output[1])

    @staticmethod
    def backward(ctx, g_cube, g_slope):
        x, slope = ctx.saved_tensors
        return g_cube * slope + g_slope * 6 * x


def test_each_output_of_a_custom_function_takes_a_backward_of_its_own():
    x = pb.tensor([2.0], requires_grad=True)
    cube, slope = CubeAndSlope.apply(x)
    slope.backward(pb.tensor([7.0]), inputs=[x])
    assert x.grad.item() == 84
    cube.backward(pb.tensor([3.0]), inputs=[x])
    assert x.grad.item() == 120


def test_both_outputs_of_a_custom_function_in_one_backward():
    x = pb.tensor([2.0], requires_grad=True)
    autograd.backward(CubeAndSlope.apply(x), [pb.tensor([3.0]), pb.tensor([7.0])])
    assert x.grad.item() == 120


def test_a_custom_function_has_every_order():
    def f(x):
        return CubeAndSlope.apply(x)[0]

    values = []
    for _ in range(4):
        f = pb.grad(f)
        values.append(f(2.0).item())
    assert values == [12, 12, 6, 0]


def test_a_function_may_return_none_as_in_pytorch():
    class Blocked(autograd.Function):
        forward = staticmethod(lambda ctx, x: x * x)

        @staticmethod
        def backward(ctx, g):
            return None

    assert pb.grad(lambda x: Blocked.apply(x) + x)(3.0) == 1
