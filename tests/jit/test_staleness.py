"""Programs that one trace cannot stand for, or whose results alias: each must act as eager does."""

import collections
import dataclasses
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pullback as pb
from jit.modes import assert_same

POINTS = ([1.0, 2.0], [3.0, -4.0], [5.0, 6.0], [-0.1, 0.2])


def values(f, points=POINTS):
    return [f(pb.tensor(point)) for point in points]


def gradients(f):
    variables = [pb.tensor(point, requires_grad=True) for point in POINTS]
    for x in variables:
        f(x).sum().backward()
    return [x.grad for x in variables]


@pytest.mark.parametrize("order", [1, -1], ids=["passes first", "raises first"])
@pytest.mark.parametrize("is_used", [True, False])
def test_a_caught_error_is_a_branch(jit, order, is_used):
    def f(x):
        try:
            factor = pb.linalg.cholesky(pb.diag(x))
        except np.linalg.LinAlgError:
            return x * 0
        return x * factor.sum() if is_used else x * 2

    assert_same(values(jit(f), POINTS[::order]), values(f, POINTS[::order]))


def test_text_shows_the_values_of_its_own_call(jit):
    assert values(jit(lambda x: f"{x.sum():.1f}")) == ["3.0", "-1.0", "11.0", "0.1"]


@pytest.mark.parametrize("part", [lambda x: x, lambda x: x[::-1], lambda x: x * x])
@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda y: types.SimpleNamespace(y=y), lambda result: result.y),
        (lambda y: collections.defaultdict(list, y=y), lambda result: result["y"]),
        (lambda y: lambda: y, lambda result: result()),
        (lambda y: iter([y]), next),
    ],
)
def test_a_result_inside_an_object(jit, part, wrap, unwrap):
    f = jit(lambda x: wrap(part(x)))
    assert_same(values(lambda x: unwrap(f(x))), values(part))
    assert_same(gradients(lambda x: unwrap(f(x))), gradients(part))


def test_an_argument_that_is_kept_passes_its_gradient_on(jit):
    side = {}
    f = jit(lambda x: side.update(x=x) or x * 2)
    assert_same(gradients(lambda x: f(x) + side["x"]), [np.full(2, 3.0)] * 4)


@pytest.mark.parametrize("part", [lambda x: x, lambda x: x[::-1]])
def test_an_argument_that_is_kept_is_read_by_the_next_call(jit, part):
    def make():
        side = {"last": pb.zeros(2)}
        return lambda x: (x - side["last"], side.update(last=part(x)))[0]

    assert_same(values(jit(make())), values(make()))


@pytest.mark.parametrize("part", [lambda x: x, lambda x: x * 10])
def test_a_hook_from_inside_serves_a_backward_outside(jit, part):
    def f(x):
        y = part(x)
        y.register_hook(lambda g: pb.clip(g, -1, 1))
        return y * y

    assert_same(gradients(jit(f)), gradients(f))


def test_a_result_keeps_its_marks(jit):
    @jit
    def f(x):
        y, w = x * 2, pb.tensor(x.detach() + 1, requires_grad=True)
        y.retain_grad()
        return y, w, y * w

    for point in np.array(POINTS):
        y, w, product = f(pb.tensor(point, requires_grad=True))
        product.sum().backward()
        assert_same((y.grad, w.grad), (point + 1, point * 2))


def test_a_variable_that_is_thawed_inside_gets_its_gradient(jit):
    w = pb.tensor([1.0, 2.0], requires_grad=True)

    def f(x):
        w.requires_grad = False
        y = x * w
        w.requires_grad = True
        return y * w

    assert_same(gradients(jit(f)), [np.array([1.0, 4.0])] * 4)
    assert_same(w.grad, np.sum(POINTS, axis=0) * [1, 2])


def test_a_variable_that_is_updated_inside_gets_its_gradient(jit):
    w = pb.tensor([0.0, 0.0], requires_grad=True)

    def f(x):
        with pb.no_grad():
            w[...] += 1
        return x * w

    assert_same(gradients(jit(f)), [np.full(2, n) for n in (1.0, 2.0, 3.0, 4.0)])
    assert_same(w.grad, np.sum(POINTS, axis=0))


@pb.op
def call(x, *, f):
    return f(x)


@pytest.mark.parametrize("part", [lambda x: x, lambda x: x * 2])
def test_a_forward_may_read_a_value_through_a_closure(jit, part):
    def f(x):
        scale = part(x)
        return call(x + 1, f=lambda y: y * scale.numpy())

    assert_same(values(jit(f)), values(f))


def test_a_forward_sees_an_earlier_write_to_a_captured_tensor(jit):
    scale = pb.zeros(2)

    def f(x):
        scale[...] = x
        return call(x, f=lambda y: y * scale.numpy())

    assert_same(values(jit(f)), values(pb.square))


def test_a_rule_may_read_a_value_through_a_closure(jit):
    def f(x):
        slope = x.detach() * 2
        square = pb.op(lambda y: y * y)
        square.backward(lambda g: g * slope)
        return square(x)

    assert_same(gradients(jit(f)), gradients(pb.square))


def test_another_thread_may_do_a_part_of_the_work(jit):
    def f(x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(pb.sin, x * 2).result() + x

    assert_same(values(jit(f)), values(f))
    assert_same(gradients(jit(f)), gradients(f))


def test_results_alias_each_other_and_the_inputs_as_they_do_eagerly(jit):
    w = pb.zeros(2)

    def f(x, i):
        y = x * 2
        return y, y, y[::-1], x[:1], x.reshape(2, 1)[i], w[1:]

    def use(f, x, i):
        w[...] = 0
        results = f(x, pb.tensor(i))
        for result in results:
            result += 1
        return [tensor.copy() for tensor in (*results, x, w)]

    compiled = jit(f)
    for i in (0, 1):
        got, want = (values(lambda x, g=g, i=i: use(g, x, i)) for g in (compiled, f))
        assert_same(got, want)


def test_a_view_of_an_argument_is_traced_once(compiler):
    runs = []
    f = pb.jit(lambda x: runs.append(1) or (x[::-1], x * 2), pure=True)
    assert_same(gradients(lambda x: f(x)[0] * pb.arange(2.0)), [np.array([1.0, 0.0])] * 4)
    assert len(runs) == 1


def test_a_write_to_a_numpy_argument_with_another_name_is_refused(jit):
    array = np.zeros(4)

    @jit
    def f(a, b):
        a += 1
        return b * 2

    with pytest.raises(ValueError, match="overlaps another"):
        f(array[:2], array[1:])
    assert not array.any()
    assert_same(f(array[::2], array[1::2]), np.zeros(2))

    @jit
    def g(a):
        array[1] += 1
        a[0] += 1

    with pytest.raises(ValueError, match="under another name"):
        g(array)
    assert_same(array, np.array([1.0, 1.0, 1.0, 0.0]))


@pytest.mark.parametrize("first", [lambda x: x, lambda x: x * x], ids=["the same", "made of it"])
@pytest.mark.parametrize("loss", [pb.multiply, lambda y, x: y * y])
@pytest.mark.parametrize("allow_unused", [False, True])
def test_a_gradient_at_one_input_follows_the_path_through_another(jit, first, loss, allow_unused):
    w = pb.tensor([1.0, 2.0], requires_grad=True)

    def given(y, x):
        return pb.autograd.grad(loss(y, x).sum(), x, allow_unused=allow_unused)

    def captured(y):
        return given(y, w)

    for f, rest in ((given, [w]), (captured, [])):
        compiled = jit(f)
        if loss is pb.multiply:  # a trace of unrelated inputs must not serve related ones
            compiled(pb.tensor([3.0, 4.0], requires_grad=True), *rest)
        for _ in range(2):
            assert_same(compiled(first(w), *rest), f(first(w), *rest))


@pytest.mark.parametrize("is_given", [True, False])
def test_autograd_grad_sees_hooks_come_and_go(jit, is_given):
    w = pb.tensor([1.0, 2.0], requires_grad=True)
    f = jit(lambda x=w: pb.autograd.grad((x * x).sum(), x)[0])
    for _ in range(2):
        with w.register_hook(lambda g: g * 10):
            assert_same(f(*[w] * is_given), np.array([20.0, 40.0]))
        assert_same(f(*[w] * is_given), np.array([2.0, 4.0]))


def test_a_gradient_at_unrelated_inputs_is_traced_once(compiler):
    w, runs = pb.tensor([1.0, 2.0], requires_grad=True), []
    f = pb.jit(lambda x: runs.append(1) or pb.autograd.grad((x * w).sum(), [x, w]), pure=True)
    for point in np.array(POINTS):
        assert_same(f(pb.tensor(point, requires_grad=True)), (np.array([1.0, 2.0]), point))
    assert len(runs) == 1


def test_an_argument_that_is_marked_inside_stays_so(jit):
    x = pb.tensor([1.0, 2.0], requires_grad=True)
    jit(lambda y: y.attach_grad() or (y * y).sum().backward())(x)
    (x * 3).sum().backward()
    assert_same(x.grad, np.full(2, 3.0))


def test_writes_before_an_error_stand(jit):
    count = pb.zeros(1)

    @jit
    def f(x):
        count[...] += 1
        return pb.linalg.cholesky(pb.diag(x))

    for _ in range(2):
        with pytest.raises(np.linalg.LinAlgError):
            f(pb.tensor([-1.0]))
        f(pb.tensor([1.0]))
    assert count.item() == 4


def test_a_float_argument_may_be_a_key(jit):
    f = jit(lambda x, rate: x * {0.5: 1, 2.5: 2}[rate])
    assert [f(pb.tensor(3.0), rate).item() for rate in (0.5, 2.5) * 6] == [3, 6] * 6


def test_a_tensor_that_escaped_from_grad_is_refused(jit):
    def f(x):
        side = []
        pb.grad(lambda y: side.append(y * 2) or y.sum())(x)
        return side[0] * 3

    with pytest.raises(pb.errors.TrackingError, match="escaped"):
        jit(f)(np.ones(2))


def slope_by_autograd(x):
    return pb.autograd.grad((x**3).sum(), x)[0]


def slope_by_backward(x):
    y = x * 1
    y.retain_grad()
    (y**3).sum().backward(inputs=[y])
    return y.grad


def slope_at_a_local(x):
    w = pb.tensor([1.0, 1.0], requires_grad=True)
    (w * x**2 * 3).sum().backward()
    return w.grad


@pytest.mark.parametrize("slope", [slope_by_autograd, slope_by_backward, slope_at_a_local])
def test_an_outer_transform_differentiates_an_inner_backward(jit, slope):
    compiled = jit(slope)
    for point in np.array(POINTS):
        assert_same(compiled(pb.tensor(point, requires_grad=True) * 1), 3 * point**2)
        assert_same(pb.grad(lambda x: (compiled(x) + x).sum())(point), 6 * point + 1)
        assert_same(pb.jvp(compiled, (point,), (np.ones(2),))[1], 6 * point)


@dataclasses.dataclass(frozen=True)
class Settings:
    scale: object = 1
    unseen: object = dataclasses.field(default=1, compare=False)


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (Settings, lambda settings: settings.scale),
        (lambda n: Settings(unseen=n), lambda settings: settings.unseen),
        (lambda n: Settings(frozenset([n])), lambda settings: min(settings.scale)),
        (lambda n: {n: None}, min),
    ],
)
def test_arguments_that_are_equal_but_not_the_same(jit, wrap, unwrap):
    f = jit(lambda x, settings: x * unwrap(settings))
    x = pb.tensor([True, False])
    for number in (1, 1.0, True, 2):
        assert_same(f(x, wrap(number)), x * number)


@pytest.mark.parametrize("use", ["before", "after", "write", "argument", "later argument", "draw"])
def test_a_write_by_an_ops_forward_lands_in_its_turn(jit, use):
    def run(around):
        count = pb.zeros(3)
        pb.random.seed(0)

        @pb.op
        def bump(x):
            count[...] = count + 1
            return x + pb.random.uniform(size=3).numpy()

        def f(x):
            total = count * x if use == "before" else x
            total = bump(total) + 10 * x
            if use == "write":
                count[...] = count * 2
            if use == "draw":
                total = total + 100 * pb.random.uniform(size=3)
            return total + 100 * count if use in ("before", "after") else total

        g, ones = around(f), pb.ones(3)
        given = {"argument": [count] * 4, "later argument": [ones, ones, count, count]}
        return [g(x).numpy() for x in given.get(use, [ones] * 4)] + [count.numpy()]

    np.testing.assert_allclose(run(jit), run(lambda f: f))


def test_a_variable_made_in_the_first_call_under_vmap_gets_its_gradient(jit):
    made, xs = [], np.arange(6.0).reshape(2, 3)

    @jit
    def f(x):
        if not made:
            made.append(pb.tensor(np.ones(3), requires_grad=True))
        return x @ made[0]

    for calls in (1, 2, 3):
        pb.vmap(f)(pb.tensor(xs, requires_grad=True)).sum().backward()
        np.testing.assert_allclose(made[0].grad, calls * xs.sum(axis=0))


def test_a_hook_that_holds_a_variable_runs_under_vmap(jit):
    @jit
    def f(x):
        y, scale = x * x, pb.tensor(-1.0, requires_grad=True)
        y.register_hook(lambda g: g * scale.detach())
        return y

    for _ in range(3):
        np.testing.assert_allclose(pb.vmap(pb.grad(f))(np.array([1.0, 2.0])), [-2, -4])


def test_a_forward_that_updates_its_variable_afterwards_keeps_its_graph(jit):
    w = pb.tensor(8.0, requires_grad=True)

    @jit
    def f(x):
        y = w * w * x
        with pb.no_grad():
            w[...] = w / 2
        return y

    for before in (8, 4, 2):
        w.grad = None
        f(pb.tensor(3.0)).backward()
        assert (w.grad, w) == (6 * before, before / 2)
