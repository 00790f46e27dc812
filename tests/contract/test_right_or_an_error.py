"""Places where a plausible wrong number is the easy outcome: rules, threads, hooks and escapes."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback import autograd
from pullback.errors import RuleError, TrackingError

X = np.array([1.0, 2.0, 3.0])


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


def test_a_function_may_return_none_as_in_pytorch():
    class Blocked(autograd.Function):
        forward = staticmethod(lambda ctx, x: x * x)

        @staticmethod
        def backward(ctx, g):
            return None

    assert pb.grad(lambda x: Blocked.apply(x) + x)(3.0) == 1


@pytest.mark.parametrize(
    "declare", [lambda op: op.backward(lambda g: (None,)), lambda op: op.backward(x=None)]
)
def test_no_gradient_can_be_said_on_purpose(declare):
    declare(op := square())
    assert pb.grad(lambda x: op(x) + x)(3.0) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: scipy.linalg.solve(t, X), r"^scipy.linalg.solve, .*pb.linalg"),
        (lambda t: scipy.sparse.diags_array(t[0]), r"^scipy.sparse.*pullback_scipy.sparse"),
        (lambda t: np.mean([t, t]), r"^numpy.mean, .*np.stack"),
        (lambda t: np.array([t, t]), r"^converting.*np.zeros_like"),
        (np.from_dlpack, r"^exporting by DLPack(?!.*np.stack).*detach"),
    ],
)
def test_an_implicit_conversion_names_the_function_and_its_way_out(call, message):
    with pytest.raises(TrackingError, match=message):
        call(pb.tensor(np.eye(3), requires_grad=True))


def in_a_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


@pytest.mark.parametrize("way_out", ["item", "numpy", "native", "tolist"])
@pytest.mark.parametrize("derive", [lambda f: pb.grad(f)(2.0), lambda f: pb.jvp(f, (2.0,), (1.0,))])
def test_another_thread_cannot_unwrap_what_a_transform_differentiates(way_out, derive):
    with pytest.raises(TrackingError, match="is differentiating"):
        derive(lambda x: x * in_a_thread(lambda: getattr(x * 3, way_out)()))


def test_another_thread_computes_and_reads_what_is_its_own():
    w = pb.tensor(5.0, requires_grad=True)
    assert (
        pb.grad(lambda x: in_a_thread(pb.square, x) * in_a_thread(lambda: (w * 2).item()))(2.0)
        == 40
    )


def test_a_captured_tensor_that_another_thread_writes_is_released_too():
    w, mean, other = pb.tensor(5.0, requires_grad=True), pb.zeros(3), pb.zeros(3)

    def f(x):
        in_a_thread(mean.__iadd__, x)
        in_a_thread(other.__setitem__, 0, w)
        return (mean * x).sum()

    for calls in (1, 2):
        with pb.no_grad():
            assert_allclose(pb.grad(f)(X), (calls + 1) * X)
        assert not mean.requires_grad and other.requires_grad


def cube_slope(x):
    return autograd.grad((x**3).sum(), x)[0]


def cube_slope_by_backward(x):
    x.retain_grad()
    (x**3).sum().backward()
    return x.grad


@pytest.mark.parametrize("slope", [cube_slope, cube_slope_by_backward])
@pytest.mark.parametrize("around", [lambda f: f, pb.jit, lambda f: pb.jit(f, pure=True)])
def test_an_imperative_gradient_inside_a_transform_is_differentiated(slope, around):
    assert_allclose(around(pb.grad(lambda x: slope(x).sum()))(X), 6 * X)
    assert_allclose(around(lambda x: pb.jvp(slope, (x,), (X,))[1])(X), 6 * X * X)


def residual(w, keep=lambda x: None):
    keep(x := pb.tensor(X, requires_grad=True))
    return (autograd.grad((w * x**2).sum(), x, create_graph=True)[0] ** 2).sum()


@pytest.mark.parametrize("around", [lambda f: f, pb.jit, lambda f: pb.jit(f, pure=True)])
def test_a_variable_that_is_local_to_the_function_leaves_the_results_untracked(around):
    value, gradient = around(pb.value_and_grad(residual))(X)
    assert_allclose([float(value), *np.asarray(gradient)], [4 * (X**4).sum(), *(8 * X**3)])


def test_a_variable_that_the_function_makes_and_keeps_gets_its_gradient():
    kept = []
    pb.grad(residual)(X, kept.append).sum().backward()
    assert_allclose(kept[0].grad, 16 * X**2)


def test_a_transform_of_a_pullback_is_tracked_only_if_something_outside_is():
    pullback = pb.vjp(pb.sin, X)[1]
    assert_allclose(np.asarray(pb.jvp(pullback, (X,), (X,))[1][0]), X * np.cos(X))
    forward = pb.vjp(pullback, np.zeros(3))[1]
    gradient = pb.grad(lambda v: (forward((v,))[0] ** 2).sum())(X)
    assert_allclose(np.asarray(gradient), 2 * X * np.cos(X) ** 2)

    w = pb.tensor(X, requires_grad=True)
    pullback = pb.vjp(pb.sin, w)[1]
    pb.grad(lambda g: pullback(g)[0].sum())(X).sum().backward()
    assert_allclose(w.grad, -np.sin(X))


def test_a_transforms_argument_counts_as_a_head_gradient_too():
    w = pb.tensor(X, requires_grad=True)
    y = w * w
    assert_allclose(pb.grad(lambda v: autograd.grad(y, w, v)[0].sum())(X).detach(), 2 * X)


def test_detach_and_no_grad_make_an_inner_gradient_a_constant():
    def paused(x):
        y = (x**3).sum()
        with pb.no_grad():
            return autograd.grad(y, x)[0]

    for constant in (paused, lambda x: cube_slope(x).detach()):
        assert_allclose(pb.grad(lambda x, constant=constant: (constant(x) * x).sum())(X), 3 * X**2)


def test_a_grad_that_a_transform_differentiated_is_a_constant_afterwards():
    w = pb.tensor(2.0, requires_grad=True)

    def f(x):
        (w * w * x * x).backward(inputs=w)
        return w.grad

    assert pb.grad(f)(3.0) == 24
    assert w.grad == 36 and not w.grad.requires_grad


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


def by_grad(loss, view):
    return autograd.grad(loss, view)[0]


def by_inputs(loss, view):
    loss.backward(inputs=view)
    return view.grad


def by_late_mark(loss, view):
    view.retain_grad()
    loss.backward()
    return view.grad


def by_early_mark(loss, view):
    loss.backward()
    return view.grad


def set_to(index, value):
    return lambda base: base.__setitem__(index, value(base) if callable(value) else value)


def in_a_loop(index):
    def step(i, state):
        state[index] *= 2
        return state

    return lambda base: pb.checkpoint_loop(step, base, 4)


WRITES = {
    "beside, in a folded loop": (in_a_loop(slice(2, 4)), 11),
    "beside, by multiply.at": (lambda base: np.multiply.at(base, [2, 2], 3.0), 11),
    "beside, under jit": (pb.jit(set_to(3, 7.0), pure=True), 11),
    "over, in a folded loop": (in_a_loop(slice(1, 3)), 10),
    "over, under jit": (pb.jit(set_to(1, 7.0), pure=True), 10),
    "beside": (set_to(3, 7.0), 11),
    "beside, by an array": (set_to([2, 3], lambda base: base[:2] * 2), 11),
    "beside, through a reshape": (lambda base: set_to(1, 0.0)(base.reshape(2, 2)), 11),
    "beside, in place": (lambda base: base[2:].__imul__(3), 11),
    "beside, by a mask": (set_to(np.arange(4) > 1, 7.0), 11),
    "over, by a mask": (set_to(np.arange(4) > 0, 7.0), 10),
    "over": (set_to(slice(2), lambda base: base[2:] * 2), 10),
    "over a part": (set_to(0, 4), 10),
    "over, by its neighbours": (set_to(slice(2), lambda base: base[2:]), 10),
    "over, in place": (lambda base: base.__imul__(2), 10),
    "over, by adding": (lambda base: np.add.at(base, [1], 1.0), 10),
}


@pytest.mark.parametrize("read", [by_grad, by_inputs, by_late_mark, by_early_mark])
@pytest.mark.parametrize("write", WRITES)
def test_a_views_gradient_counts_the_uses_of_its_present_values(read, write):
    write, expected = WRITES[write]
    base = pb.tensor([1.0, 2.0, 3.0, 4.0], requires_grad=True) * 1
    view = base[:3][:2]
    if read is by_early_mark:
        view.retain_grad()
    before = view.sum()
    write(base)
    assert_array_equal(read(before + 10 * view.sum(), view), [expected] * 2)


@pytest.mark.parametrize(
    ("take", "write", "expected"),
    [
        (lambda z: z[:2], lambda z: set_to(2, 5.0)(z.real), 11),
        (lambda z: z[:2], lambda z: set_to(2, 5.0)(z.imag), 11),
        (lambda z: z[:2], lambda z: set_to(1, 5.0)(z.imag), 10),
        (lambda z: z.real[:2], lambda z: set_to(..., 5.0)(z.imag), 11),
        (lambda z: z.real[:2], set_to(2, 5j), 11),
        (lambda z: z.real[:2], lambda z: set_to(..., z.imag)(z.real), 10),
    ],
)
def test_real_and_imag_are_views_of_separate_elements(take, write, expected):
    base = pb.tensor(X + 1j, requires_grad=True) * 1
    view = take(base)
    before = view.sum()
    write(base)
    assert_array_equal(by_grad((before + 10 * view.sum()).real, view), [expected] * 2)


def test_a_marked_view_that_is_overwritten_and_never_read_has_no_gradient():
    base = pb.tensor(X, requires_grad=True) * 1
    view = base[:2]
    view.retain_grad()
    before = view.sum()
    base[0] = 0
    before.backward()
    assert view.grad is None


def test_a_views_uses_count_across_an_update_and_across_jit():
    w = pb.tensor(X, requires_grad=True)
    view = w[:2]
    before = view.sum() + pb.jit(lambda: 100 * view.sum())()
    w -= 1
    assert_array_equal(by_grad(before + 10 * view.sum(), view), [111, 111])


def hooked(hook):
    def f(x):
        y = x * x
        y.register_hook(hook)
        return pb.concatenate([y, y]) ** 2

    return f


def test_jacobian_and_hessian_run_hooks_as_grad_does():
    f = hooked(lambda g: -g)
    assert_allclose(pb.jacobian(f)(X), np.vstack([np.diag(-4 * X**3)] * 2))
    first = pb.grad(lambda x: f(x).sum())
    rows = [pb.grad(lambda x, i=i: first(x)[i])(X) for i in range(3)]
    assert_allclose(pb.hessian(lambda x: f(x).sum())(X), rows)


@pytest.mark.parametrize(
    "derive",
    [
        lambda f: pb.jvp(f, (X,), (X,)),
        lambda f: pb.jvp(pb.vmap(f), (X[None],), (X[None],)),
        lambda f: pb.jacobian(f, mode="forward")(X),
        lambda f: pb.hvp(lambda x: f(x).sum(), (X,), (X,)),
        lambda f: pb.derivatives(f, X, 2),
    ],
)
def test_forward_mode_refuses_a_hook_that_may_change_a_gradient(derive):
    with pytest.raises(RuleError, match=r"hook.*reverse mode"):
        derive(hooked(lambda g: -g))


def test_a_hook_that_only_looks_or_is_off_the_path_leaves_forward_mode_alone():
    seen = []
    f = hooked(seen.append)
    assert_allclose(pb.hvp(lambda x: f(x).sum(), (X,), (X,)), 24 * X**3)
    assert_allclose(pb.hvp(lambda x: pb.vmap(f)(x[None]).sum(), (X,), (X,)), 24 * X**3)
    assert len(seen) == 2
    w = pb.tensor(2.0, requires_grad=True)
    w.register_hook(lambda g: -g)
    assert pb.jvp(lambda x: w * x, (1.0,), (1.0,))[1] == 2


def double_in_place(g):
    g *= 2


@pytest.mark.parametrize("hook", [lambda g: g * 2, double_in_place, lambda g: 2 * g / abs(g)])
@pytest.mark.parametrize("use", [lambda x, y: pb.where(x > 0, y, 0), lambda x, y: y[1:]])
@pytest.mark.parametrize("inner", [pb.sqrt, lambda x: x / 4])
def test_unused_positions_stay_unused_behind_a_hook(hook, use, inner):
    def f(x):
        y = inner(x)
        y.register_hook(hook)
        return use(x, y).sum()

    with np.errstate(invalid="ignore"):
        assert_array_equal(pb.grad(f)(np.array([-1.0, 4.0])), [0, 0.5])


def test_what_a_hook_puts_at_an_unused_position_is_passed_on():
    def f(x):
        y = x * x
        y.register_hook(lambda g: g + 1)
        return y[0]

    assert_array_equal(pb.grad(f)(X), [4, 4, 6])


def escape_from(derive):
    leaked = []
    derive(lambda x: leaked.append(x * 2) or (x * x).sum())
    return leaked[0]


TRANSFORMS = {
    "grad": lambda f: pb.grad(f)(X),
    "vjp": lambda f: pb.vjp(f, X),
    "jvp": lambda f: pb.jvp(f, (X,), (X,)),
    "jacobian": lambda f: pb.jacobian(f)(X),
    "hessian": lambda f: pb.hessian(f)(X),
    "derivatives": lambda f: pb.derivatives(f, X, 2),
}
USES = {
    "binary": lambda t: t + 1,
    "reflected": lambda t: pb.ones(3) * t,
    "unary": pb.sin,
    "general": lambda t: pb.concatenate([t, t]),
    "convert": np.asarray,
    "jit": pb.jit(pb.sin),
    "argument": pb.grad(pb.sum),
    "closure": lambda t: pb.grad(lambda x: (x * t).sum())(X),
    "backward": lambda t: t.backward(),
    "autograd.grad": lambda t: autograd.grad(t, t),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("use", USES)
def test_an_escaped_tensor_is_refused_where_it_is_first_used(transform, use):
    with pytest.raises(TrackingError, match=f"escaped from a call of {transform}.*detach"):
        USES[use](escape_from(TRANSFORMS[transform]))


def test_the_argument_itself_can_escape():
    leaked = []
    pb.grad(lambda x: leaked.append(x) or x * x)(2.0)
    with pytest.raises(TrackingError, match="escaped"):
        leaked[0] * 2


@pytest.mark.parametrize("around", [lambda f: f, pb.jit, lambda f: pb.jit(f, pure=True)])
def test_what_vmap_issues_again_after_a_transform_has_ended_has_not_escaped(around):
    def loss(w, x):
        return pb.sin((w * 2) @ x)

    xs = np.arange(6.0).reshape(2, 3)
    expected = 2 * np.cos(2 * xs @ X)[:, None] * xs
    for derive in (pb.grad, pb.jacobian, lambda f: pb.jacobian(f, mode="forward")):
        assert_allclose(around(pb.vmap(derive(loss), (None, 0)))(X, xs), expected)
        assert_allclose(pb.vmap(around(derive(loss)), (None, 0))(X, xs), expected)


def test_an_escaped_tensor_can_be_read_and_detached():
    leaked = escape_from(TRANSFORMS["grad"])
    assert leaked.tolist() == [2, 4, 6] and "2." in repr(leaked)
    assert_array_equal(leaked.detach() + 1, [3, 5, 7])


def test_what_a_function_keeps_of_captured_variables_alone_has_not_escaped():
    w, cache = pb.tensor(3.0, requires_grad=True), dataclasses.make_dataclass("Cache", [])()

    def f(x):
        cache.squared = w * w
        return x * 2

    pb.grad(f)(1.0)
    (cache.squared * 2).backward()
    assert w.grad == 12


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


@pytest.mark.parametrize(("leaves", "message"), [([1], "fewer"), ([1, 2, 3], "more")])
def test_unflatten_counts_its_leaves(leaves, message):
    with pytest.raises(ValueError, match=message):
        pb.tree.unflatten(pb.tree.flatten({"a": 0, "b": [0]})[1], leaves)
