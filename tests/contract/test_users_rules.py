"""The rule that the user gave is the one that counts, in every mode that it can serve."""

import numpy as np
import pytest

import pullback as pb
from pullback import autograd
from pullback.errors import MissingRuleError, RuleError
from support.comparing import assert_close
from support.running import in_a_thread

TALL = np.array([[1.0, 2], [3, 1], [1, 1]])
X, V = np.array([0.5, -1.5]), np.array([5.0, -7.0])


def identity_with(rule, kind=None, **traits):
    op = pb.op(lambda x, *, xp: x * 1, name="surrogate", kind=kind, **traits)
    op.backward(rule)
    return op


@pb.op
def own_clip(x):
    return np.clip(x, -1, 1)


own_clip.backward(lambda g, x: g * (abs(x) < 1))

NOT_LINEAR = {
    "clip": lambda g: pb.clip(g, -1, 1),
    "clip far out": lambda g: pb.clip(g, -1e30, 1e30),
    "guided": lambda g: g * (g > 0),
    "sign": lambda g: pb.sign(g),
    "rounded": lambda g: pb.round(g),
    "through integers": lambda g: g.astype(int).astype(float),
    "square": lambda g: g * g,
    "absolute": lambda g: abs(g),
    "by its norm": lambda g: g / pb.maximum(1, pb.linalg.norm(g)),
    "sorted": lambda g: pb.sort(g),
    "an op of its own": lambda g: own_clip(g),
    "a constant added": lambda g: g + 0.25,
    "a penalty added": lambda g, x: g + 0.1 * x,
    "a constant chosen": lambda g, x: pb.where(x > 0, g, 1.0),
    "ignores g": lambda g, x: x * 2,
}


def written_into_zeros(g, x):
    gradient = pb.zeros_like(x)
    gradient[:] = g * 2
    return gradient


LINEAR = {
    "scaled": lambda g: 2 * g,
    "masked": lambda g, x: pb.where(x == x, 2 * g, 0),
    "divided": lambda g, x: g / (x * 0 + 0.5),
    "plus zeros": lambda g, x: 2 * g + 0 * x + np.zeros(x.shape),
    "written into zeros": written_into_zeros,
    "padded": lambda g: pb.pad(2 * g, 1)[1:-1],
    "solved": lambda g: pb.linalg.solve(np.eye(len(g)) / 2, g),
    "through an FFT": lambda g: pb.fft.ifft(pb.fft.fft(g) * 2).real,
    "guarded against NaN": lambda g: pb.where(pb.isfinite(g), 2 * g, 0),
    "by an inner vjp": lambda g, x: pb.vjp(lambda x: 2 * x, x)[1](g)[0],
}


@pytest.mark.parametrize("kind", [None, "elementwise", "linear"])
@pytest.mark.parametrize("rule", NOT_LINEAR)
def test_forward_mode_refuses_a_rule_that_is_not_linear(rule, kind, jit):
    op = identity_with(NOT_LINEAR[rule], kind)
    with pytest.raises(RuleError, match=r"surrogate.*not linear"):
        jit(lambda x: pb.jvp(op, (x,), (V,)))(X)


@pytest.mark.parametrize("rule", NOT_LINEAR)
def test_jacobian_then_takes_reverse_mode(rule, jit):
    op = identity_with(NOT_LINEAR[rule])
    jacobian = jit(pb.jacobian(lambda x: 10 * op(TALL @ x)))
    function, y = NOT_LINEAR[rule], pb.tensor(TALL @ X)
    rows = [function(*(g, y)[: function.__code__.co_argcount]) for g in 10 * pb.eye(3)]
    for _ in range(2):
        assert_close(jacobian(X), np.stack(rows) @ TALL)


@pytest.mark.parametrize("kind", [None, "linear"])
@pytest.mark.parametrize("rule", LINEAR)
def test_a_linear_rule_serves_forward_mode_whatever_the_kind_implies(rule, kind, jit):
    op = identity_with(LINEAR[rule], kind)
    assert_close(jit(lambda x: pb.jvp(op, (x,), (V,))[1])(X), 2 * V)
    assert_close(jit(pb.vmap(lambda x: pb.jvp(op, (x,), (V,))[1]))(np.stack([X, V])), [2 * V] * 2)


def looped(op):
    return lambda x: pb.checkpoint_loop(lambda i, x: op(x), x, 4)


FORWARD_MODES = {
    "jacobian": lambda op: pb.jacobian(op, mode="forward")(X),
    "hvp": lambda op: pb.hvp(lambda x: (op(x) ** 3).sum(), (X,), (V,)),
    "derivatives": lambda op: pb.derivatives(op, X, 2),
    "laplacian": lambda op: pb.laplacian(lambda x: op(x).sum(), X),
    "checkpoint_loop": lambda op: pb.jvp(looped(op), (X,), (V,)),
    "jvp of vmap": lambda op: pb.jvp(pb.vmap(op), (X,), (V,)),
    "vmap of jvp": lambda op: pb.vmap(lambda x: pb.jvp(op, (x,), (x,)))(X),
}


@pytest.mark.parametrize("kind", [None, "elementwise", "rearrange"])
@pytest.mark.parametrize("mode", FORWARD_MODES)
def test_every_form_of_forward_mode_refuses_it(mode, kind):
    op = identity_with(NOT_LINEAR["clip"], kind, pure=True)
    op.batch(lambda mapped, x: x)
    with pytest.raises(RuleError, match="surrogate"):
        FORWARD_MODES[mode](op)


def test_hessian_goes_in_reverse_twice():
    op = identity_with(NOT_LINEAR["clip"])

    def f(x):
        return (op(x) ** 3).sum() / 10

    assert_close(pb.hessian(f)(X), np.diag(0.6 * X))  # no gradient is large enough to be clipped


@pytest.mark.parametrize("kind", [None, "elementwise", "linear"])
@pytest.mark.parametrize(
    "rule",
    [
        lambda g: g if g.max() < 1 else g / g.max(),
        lambda g: pb.tensor(np.clip(g.numpy(), -1, 1)),
        lambda g: pb.tensor(np.maximum(g.numpy(), 0)),
    ],
)
def test_a_rule_that_looks_at_values_is_tried_on_numbers(rule, kind):
    op = identity_with(rule, kind)
    with pytest.raises(RuleError, match="surrogate"):
        pb.jvp(op, (X,), (V,))


@pytest.mark.parametrize("kind", ["elementwise", "linear"])
def test_a_linear_rule_on_raw_arrays_serves_an_op_of_a_kind(kind):
    op = identity_with(lambda g: pb.tensor(g.numpy()), kind)
    assert_close(pb.jvp(op, (X,), (V,))[1], V)


def test_jacobian_takes_reverse_mode_through_a_rule_on_raw_arrays():
    op = identity_with(lambda g: pb.tensor(3 * g.numpy()))
    assert_close(pb.jacobian(lambda x: op(TALL @ x))(X), 3 * TALL)


def test_a_bilinear_ops_own_rule_counts():
    product = pb.op(lambda a, b: a * b, name="product", kind="bilinear")
    product.backward(a=lambda g, b: -g * b, b=lambda g, a: g * a)
    assert_close(pb.jvp(product, (X, X), (V, 3 * V))[1], 2 * V * X)
    assert_close(pb.derivatives(lambda x: product(x, V), X, 1)[1], -V)


class Reverse(pb.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale, offset):
        ctx.scale = scale
        ctx.save_for_backward(offset)
        ctx.save_for_forward(x)
        return x**2 * scale + offset, None

    @staticmethod
    def backward(ctx, g, _):
        return pb.clip(-g, -1, 1), None, g + 0 * ctx.saved_tensors[0]

    @staticmethod
    def jvp(ctx, dx, dscale, doffset):
        assert dscale is None
        return 2 * ctx.scale * ctx.saved_tensors[0] * dx + doffset, None


def test_a_functions_own_jvp_is_used(jit):
    def f(x):
        return Reverse.apply(x, 3, pb.ones_like(x))[0]

    assert_close(jit(lambda x: pb.jvp(f, (x,), (V,))[1])(X), 6 * X * V)
    assert_close(jit(lambda x: pb.jvp(pb.vmap(f), (x,), (V,))[1])(X), 6 * X * V)
    assert_close(jit(lambda x: pb.derivatives(f, x, 2)[2])(X), [6, 6])
    assert_close(jit(pb.grad(lambda x: f(x).sum()))(X), [-1, -1])


def test_a_functions_backward_is_checked_too():
    class Clip(pb.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 1)
        backward = staticmethod(lambda ctx, g: g.clip(-1, 1))

    with pytest.raises(RuleError, match=r"Clip.*not linear"):
        pb.jvp(Clip.apply, (X,), (V,))


@pytest.mark.parametrize("kind", [None, "elementwise", "linear"])
def test_a_tangent_rule_counts_in_loops_and_in_taylor_mode(kind):
    op = identity_with(lambda g: g, kind, pure=True)
    op.tangent(lambda tangents, out, x: tangents[0] * x)
    assert_close(pb.jvp(looped(op), (X,), (V,))[1], V * X**4)
    assert_close(pb.derivatives(op, X, 2)[1:], [X, [1, 1]])


def test_a_tangent_rule_on_raw_arrays_counts(jit):
    op = identity_with(lambda g, x: g * x)
    op.tangent(lambda tangents, out, x: 7 * tangents[0].numpy())
    assert_close(jit(lambda x: pb.jvp(op, (x,), (V,))[1])(X), 7 * V)
    assert_close(jit(pb.jacobian(op, mode="forward"))(X), 7 * np.eye(2))

    alone = pb.op(lambda x: x * 1, name="alone")
    alone.tangent(lambda tangents, out, x: tangents[0].numpy() * x.numpy())
    with pytest.raises(MissingRuleError, match="alone: its tangent rule leaves the graph"):
        pb.grad(lambda x: pb.jvp(alone, (x,), (V,))[1].sum())(X)


@pb.op
def rounded_times(x, w):
    return np.round(x) * w, np.round(x).astype(int)


rounded_times.backward(lambda g, out, x, w: (g[0] * w * x, (g[0] * out[0] / w).sum()))


@rounded_times.batch
def _(mapped, x, w):
    x, w = pb.broadcast_arrays(x, w[:, None] if mapped[1] else w)
    return pb.round(x) * w, pb.round(x).astype(int)


def test_a_batching_rule_does_not_replace_the_backward_rule(jit):
    xs = np.array([[0.4, 1.7], [2.2, -0.6], [1.1, 3.0]])

    def one(x, w):
        return rounded_times(x, w)[0]

    batch = pb.vmap(one, (0, None))
    gradient = pb.grad(lambda x, w: batch(x, w).sum(), (0, 1))
    dx, dw = jit(gradient)(xs, 2.0)
    assert_close(dx, 2 * xs)
    assert_close(dw, np.round(xs).sum())
    assert_close(jit(pb.grad(lambda x: gradient(x, 2.0)[0].sum()))(xs), np.full((3, 2), 2))
    assert_close(jit(lambda x: pb.jvp(lambda x: batch(x, 2.0), (x,), (x,))[1])(xs), 2 * xs**2)
    twice = pb.vmap(batch, (None, 0))
    assert_close(jit(pb.grad(lambda x: twice(x, np.array([2.0, 3.0])).sum()))(xs), 5 * xs)


def test_nor_the_tangent_rule():
    op = identity_with(NOT_LINEAR["clip"])
    op.tangent(lambda tangents, out, x: tangents[0] * x)
    op.batch(lambda mapped, x: x)
    assert_close(pb.jvp(pb.vmap(op), (X,), (V,))[1], V * X)
    assert_close(pb.grad(lambda x: (pb.vmap(op)(x) * V).sum())(X), [1, -1])


def test_a_rule_that_is_declared_again_on_a_built_in_op_counts():
    multiply = pb.get_op("multiply")
    original = dict(multiply._declared["backward"])
    multiply.backward(a=lambda g: g + g, b=lambda g: g)
    try:
        assert_close(pb.grad(lambda x: x * x)(5.0), 3)
        assert_close(pb.derivatives(lambda x: x * x, 5.0, 1)[1], 3)
    finally:
        multiply.backward(**original)


def forgetful(g, x):
    g * 2 * x


def square(*, kind=None):
    return pb.op(lambda x: x * x, name="square", kind=kind)


@pytest.mark.parametrize("kind", [None, "elementwise"])
@pytest.mark.parametrize(
    "declare", [lambda op: op.backward(forgetful), lambda op: op.backward(x=forgetful)]
)
@pytest.mark.parametrize(
    "derive",
    [
        pb.grad,
        lambda f: lambda x: pb.jvp(f, (x,), (1.0,)),
        lambda f: lambda x: pb.derivatives(f, x, 2),
    ],
)
def test_a_rule_that_forgets_to_return_is_an_error(kind, declare, derive):
    declare(op := square(kind=kind))
    with pytest.raises(RuleError, match=r"square.*returned None.*return"):
        derive(op)(3.0)


def test_a_tangent_rule_or_a_function_that_forgets_to_return_is_an_error():
    op = square()
    op.backward(x=lambda g, x: 2 * g * x)
    op.tangent(lambda tangents, out, x: forgetful(tangents[0], x))
    with pytest.raises(RuleError, match=r"square.*tangent rule returned None"):
        pb.jvp(op, (3.0,), (1.0,))

    class Square(autograd.Function):
        forward = staticmethod(lambda ctx, x: x * x)

        @staticmethod
        def backward(ctx, g):
            g * 2

    with pytest.raises(RuleError, match=r"Square.*returned None"):
        pb.grad(lambda x: Square.apply(x))(3.0)


@pytest.mark.parametrize(
    "declare", [lambda op: op.backward(lambda g: (None,)), lambda op: op.backward(x=None)]
)
def test_no_gradient_can_be_said_on_purpose(declare):
    declare(op := square())
    assert pb.grad(lambda x: op(x) + x)(3.0) == 1


def test_a_rule_that_calls_autograd_grad_has_a_second_derivative():
    cube = pb.op(lambda x: x**3, name="cube")

    @cube.backward
    def _(g, x):
        with autograd.record():
            return autograd.grad(x**3, x, g)

    x = pb.tensor(2.0, requires_grad=True)
    (first,) = autograd.grad(cube(x * 1), x, create_graph=True)
    assert first == 12 and autograd.grad(first + x, x)[0] == 13
    assert not autograd.grad(cube(x * 1), x)[0].requires_grad


@pytest.mark.parametrize("way_out", [pb.Tensor.numpy, pb.Tensor.detach])
def test_a_rule_that_unwraps_in_another_thread_is_first_order(way_out):
    op = square()
    op.backward(lambda g, x: 2 * g * in_a_thread(way_out, x))
    x = pb.tensor(3.0, requires_grad=True)
    (first,) = autograd.grad(op(x), x, create_graph=True)
    assert first == 6
    for second in (lambda: (first + x).backward(), lambda: pb.grad(pb.grad(op))(3.0)):
        with pytest.raises(RuleError, match=r"square.*leaves the graph"):
            second()
