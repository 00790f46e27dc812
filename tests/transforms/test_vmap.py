import contextvars

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback.errors import RuleError, TrackingError
from support.comparing import assert_close

RNG = np.random.default_rng(0)
A = RNG.normal(size=(4, 3))
W = RNG.normal(size=3)


def test_axes_containers_and_keywords():
    def f(p, shared, *, scale):
        return {"y": p["a"] * shared * scale + p["b"], "shared": shared * 2, "one": 1.0}

    mapped = pb.vmap(f, ({"a": -1, "b": None}, None), {"y": 1, "shared": None, "one": 0})
    out = mapped({"a": A.T, "b": 5.0}, W, scale=np.arange(4.0))
    assert_allclose(out["y"], (A * W * np.arange(4)[:, None] + 5).T)
    assert_allclose(out["shared"], 2 * W)
    assert_allclose(out["one"], np.ones(4))


def test_the_function_runs_once():
    calls = []
    pb.vmap(lambda x: calls.append(x.shape) or x)(A)
    assert calls == [(3,)]


def test_nested_levels_stay_apart():
    outer = pb.vmap(lambda a: pb.vmap(lambda b: a @ b + a[0])(A[:2]))(A)
    assert_allclose(outer, A @ A[:2].T + A[:, :1])
    assert_allclose(pb.vmap(pb.vmap(pb.sin))(A), np.sin(A))
    assert_allclose(pb.vmap(lambda a: pb.vmap(lambda _: a)(W))(A), np.stack([A] * 3, 1))


def test_comparisons_detach_and_no_grad_are_mapped():
    def f(x):
        with pb.no_grad():
            paused = x * 2
        return (pb.where(x > 0, x, 0) + x.detach() * x + paused * x).sum()

    expected = (A > 0) + 3 * A
    assert_allclose(pb.vmap(pb.grad(f))(A), expected)
    assert_allclose(pb.grad(lambda a: pb.vmap(f)(a).sum())(A), expected)


def test_a_mapped_index_reads_and_writes():
    def f(row, i, table):
        row[i] = table[i]
        return row

    rows, index = pb.tensor(A), np.array([2, 0, 1, 2])
    expected = A.copy()
    expected[np.arange(4), index] = W[index]
    assert_allclose(pb.vmap(f, (0, 0, None))(rows, index, W), expected)
    assert_allclose(rows, A)


def test_backward_outside_and_autograd_grad_inside():
    w = pb.tensor(W, requires_grad=True)
    pb.vmap(lambda x: pb.tanh(x @ w))(A).sum().backward()
    assert_allclose(w.grad, A.T @ (1 - np.tanh(A @ W) ** 2))
    # The batch itself depends on `w`, so each example's gradient goes through its own row.
    each = pb.vmap(lambda y: pb.autograd.grad(y * 2, w)[0])(A @ w)
    assert_allclose(each, 2 * A)
    with pytest.raises(TrackingError, match="each example"):
        pb.vmap(lambda y: y.backward())(A @ w)


def test_a_training_loop_for_each_example():
    def train(target):
        w = pb.tensor(W, requires_grad=True)
        for _ in range(8):
            w.grad = None
            ((w - target) ** 2).sum().backward()
            w -= 0.25 * w.grad
        return w.detach()

    assert_allclose(pb.vmap(train)(A), A + (W - A) / 256)


def test_only_an_op_without_a_batching_rule_is_looped():
    shapes = []

    @pb.op
    def running(x):
        shapes.append(x.shape)
        return np.cumsum(x, -1), x.max(-1)

    running.backward(lambda g, out, x: pb.cumsum(g[0][..., ::-1], -1)[..., ::-1])
    assert_allclose(pb.vmap(running)(A)[1], A.max(1))
    assert set(shapes) == {(3,)}
    assert_allclose(pb.grad(lambda a: pb.vmap(running)(a)[0].sum())(A), [[3, 2, 1]] * 4)
    running.batch(lambda mapped, x: running(x))
    shapes.clear()
    assert_allclose(pb.vmap(running)(A)[0], A.cumsum(1))
    assert shapes == [(3,), (4, 3)]


def test_a_raw_rule_is_looped():
    raw = pb.op(lambda x: x**3, name="raw_cube")
    raw.backward(lambda g, x: g.numpy() * 3 * x.numpy() ** 2)
    assert_allclose(pb.vmap(pb.grad(lambda x: raw(x).sum()))(A), 3 * A**2)
    assert_allclose(pb.jacobian(raw)(W), np.diag(3 * W**2))


def test_a_wrong_batching_rule_and_a_varying_shape_are_errors():
    total = pb.op(lambda x: x.sum(), name="total")
    total.batch(lambda mapped, x: total(x))
    with pytest.raises(RuleError, match=r"total.*\(4,\)"):
        pb.vmap(total)(A)
    with pytest.raises(TrackingError, match="shape cannot depend on values"):
        pb.vmap(pb.op(lambda x: x[x > 0], name="positive"))(np.array([[1.0, 1], [1, -1]]))


def test_an_empty_batch():
    empty = np.zeros((0, 3), np.float32)
    out = pb.vmap(lambda x: pb.log(x)[:2] / x.sum())(empty)
    assert (out.shape, out.dtype) == ((0, 2), np.float32)
    assert pb.vmap(pb.op(lambda x: x[:1], name="head"))(empty).shape == (0, 1)
    assert pb.vmap(pb.grad(lambda x: x @ x))(empty).shape == (0, 3)
    assert_allclose(pb.grad(lambda w: pb.vmap(lambda x: x @ w)(empty).sum())(W), np.zeros(3))


@pytest.mark.parametrize(
    "use", [lambda x: 1 if x[0] > 0 else 0, lambda x: x[0].item(), np.asarray, lambda x: x[x > 0]]
)
def test_python_cannot_look_at_a_mapped_value(use):
    with pytest.raises(TrackingError, match="vmap"):
        pb.vmap(use)(A)


@pytest.mark.parametrize("use", [lambda x: x + 1, np.asarray, pb.grad(pb.sum), pb.vmap(pb.sin)])
def test_an_escaped_tensor_is_poisoned(use):
    leaked = []
    pb.vmap(lambda x: leaked.append(x * 2) or x)(A)
    with pytest.raises(TrackingError, match="escaped"):
        use(leaked[0])


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_mapped_write_to_a_captured_tensor_is_refused_and_undone(requires_grad):
    mean = pb.tensor(W, requires_grad=requires_grad)

    def f(x):
        mean[:2] += x[:2]
        return x

    with pytest.raises(TrackingError, match="captured"):
        pb.vmap(f)(A)
    assert_allclose(mean.numpy(), W)
    assert mean.requires_grad == requires_grad


def test_local_and_unmapped_writes_are_allowed():
    calls = pb.zeros(1)

    def f(x):
        calls[0] += 1
        local = pb.zeros(4)
        cycle = [local]
        cycle.append(cycle)
        local[1:] = x
        return local

    assert_allclose(pb.vmap(f)(A), np.pad(A, ((0, 0), (1, 0))))
    assert_allclose(calls, [1])


def test_many_writes_change_no_batch_that_is_still_needed():
    def f(x):
        y = x * 2
        before = y.copy()
        for i in range(3):
            y[i] = y[i - 1] * x[i] + before[i]
            x[i] = 0
        return y * before

    batch = pb.tensor(A)
    assert_allclose(pb.vmap(f)(batch), [f(row.copy()) for row in A])
    assert_allclose(batch, A)
    expected = [pb.grad(lambda x: f(x).sum())(row) for row in A]
    assert_allclose(pb.grad(lambda a: pb.vmap(f)(a).sum())(A), expected)


def test_a_hook_sees_each_examples_gradient():
    def f(x):
        x.register_hook(lambda g: g * 2)
        y = x * 1
        y.register_hook(lambda g: g / g.sum())
        return y

    gradient = pb.grad(lambda a: (pb.vmap(f)(a) * A).sum())(A)
    assert_allclose(gradient, 2 * A / A.sum(1, keepdims=True))


def test_results_do_not_write_through_to_arguments():
    batch = pb.tensor(A)
    first, second = pb.vmap(lambda x: (x, x))(batch)
    first[0] = 0
    assert_allclose(batch, A)
    assert_allclose(second, A)


@pytest.mark.parametrize(
    ("options", "args", "error", "message"),
    [
        ({}, (A, A[:2]), ValueError, r"sizes are \[4, 2\]"),
        ({"axis_size": 5}, (A, A), ValueError, r"sizes are \[4, 4, 5\]"),
        ({}, (A, 1.0), ValueError, r"axis 0 of a value of shape \(\)"),
        ({}, (A, "text"), TypeError, "None in in_axes"),
        ({"in_axes": None}, (A, A), ValueError, "no argument is mapped"),
        ({"in_axes": (0,)}, (A, A), ValueError, "in_axes has the wrong structure"),
        ({"in_axes": 0.0}, (A, A), TypeError, "integer or None"),
        ({"out_axes": 2}, (A, A), ValueError, "out_axes names axis 2"),
        ({"out_axes": None}, (A, A), ValueError, "depends on the example"),
    ],
)
def test_bad_axes(options, args, error, message):
    with pytest.raises(error, match=message):
        pb.vmap(pb.add, **options)(*args)


def test_a_task_that_was_started_inside_may_write_afterwards():
    contexts, total = [], pb.zeros(2)
    pb.vmap(lambda x: contexts.append(contextvars.copy_context()) or x)(np.ones(3))
    contexts[0].run(total.__setitem__, 0, 5.0)
    assert total.tolist() == [5, 0]


def test_vmap_over_columns_with_an_unmapped_argument():
    matrix = np.array([[1.0, 2.0, 3.0], [0.0, -1.0, 4.0], [5.0, 7.0, -2.0]])
    vector = np.array([1.0, 10.0, 100.0])

    def over_columns(f):
        return pb.vmap(f, in_axes=(1, None))(matrix, vector)

    assert_close(over_columns(pb.dot), vector @ matrix)
    assert_close(over_columns(pb.grad(pb.dot, argnums=1)), matrix.T)
    # This gradient is the same for every column, and still has a batch axis.
    assert_close(over_columns(pb.grad(pb.dot, argnums=0)), np.tile(vector, (3, 1)))
