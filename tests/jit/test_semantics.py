"""Both modes give eager's answer."""

import collections
import gc
import math
import pickle
import threading
import weakref

import numpy as np
import pytest

import pullback as pb
from jit.modes import assert_same, normal
from pullback._graph.node import Pending


def loss(w, x):
    h = pb.tanh(x @ w + 0.5)
    return pb.sum(h * pb.exp(h - pb.max(h, axis=1, keepdims=True)))


def check(jit, f, *shapes):
    compiled = jit(f)
    for seed in range(3):
        args = [normal(*shape, seed=seed + 10 * n) for n, shape in enumerate(shapes)]
        assert_same(compiled(*map(pb.tensor, args)), f(*map(pb.tensor, args)))


TRANSFORMS = {
    "grad": lambda f: pb.grad(lambda x: pb.sum(f(x) ** 2)),
    "jvp": lambda f: lambda x: pb.jvp(f, (x,), (x * x,))[1],
    "vjp": lambda f: lambda x: pb.vjp(f, x)[1](x + 1)[0],
    "vmap": lambda f: lambda x: pb.vmap(f)(pb.stack([x, 2 * x])).sum(0),
    "checkpoint": lambda f: pb.checkpoint(f),
    "jacobian": lambda f: lambda x: pb.jacobian(f)(x)[0],
}


@pytest.mark.parametrize("outer", TRANSFORMS)
@pytest.mark.parametrize("inner", TRANSFORMS)
def test_it_nests_anywhere_among_two_transforms(jit, outer, inner):
    w = pb.tensor(normal(3))
    outer, inner = TRANSFORMS[outer], TRANSFORMS[inner]

    def f(x):
        return pb.where(x > w, pb.sin(x) * w, x[::-1]) * pb.sum(x)

    nestings = outer(inner(jit(f))), outer(jit(inner(f))), jit(outer(inner(f)))
    for seed in (1, 2):
        x = pb.tensor(normal(3, seed=seed))
        want = outer(inner(f))(x)
        for nested in nestings:
            assert_same(nested(x), want)
        w[...] = w * 0.5


def test_value_and_grad(jit):
    check(jit, pb.value_and_grad(loss), (4, 5), (3, 4))


def test_it_nests_in_itself(jit):
    check(jit, lambda x: pb.jit(pb.sin)(x) + pb.jit(pb.cos, pure=True)(x * 2), (4,))


def test_a_branch_follows_the_value(jit):
    f = jit(lambda x: x * 2 + 1 if pb.sum(x * x) > 1 else -x)
    for value, want in [(3.0, 7.0), (0.5, -0.5), (2.0, 5.0)]:
        assert f(pb.tensor([value])).item() == want


def test_a_shape_follows_the_values(jit):
    f = jit(lambda x: x[x > 0] * 2 + len(pb.unique(x)))
    assert_same(f(np.array([1.0, -1.0, 1.0])), [4.0, 4.0][0] * np.ones(2))
    assert_same(f(np.array([1.0, -1.0, -2.0])), np.array([5.0]))


def test_a_float_argument_is_weak_and_may_change(jit):
    f = jit(lambda x, rate: x * rate + x * math.exp(rate))
    for rate in (0.5, 2.0, -0.0, 0.5):
        x = normal(3).astype(np.float32)
        assert_same(f(x, rate), x * rate + x * math.exp(rate), rtol=1e-6)


def test_containers_and_static_arguments(jit):
    Pair = collections.namedtuple("Pair", "a b")

    @jit
    def f(tree, *, power, name):
        return {name: Pair(tree["x"][0] ** power + 1, [tree["x"][1] * 2, power])}

    x = normal(3)
    for power, name in [(2, "p"), (3, "p"), (3, "q")]:
        got = f({"x": [x, x]}, power=power, name=name)
        assert_same(got, {name: Pair(x**power + 1, [x * 2, power])})


def test_a_result_inside_an_object_is_not_stale(jit):
    f = jit(lambda x: collections.UserList([x * 2 + 1]))
    assert [f(pb.tensor(float(n)))[0].item() for n in range(4)] == [1, 3, 5, 7]


@pytest.mark.parametrize(
    "use", [lambda w: w, pb.Tensor.detach, pb.tensor, lambda w: w[:], pb.grad(lambda w: w @ w / 2)]
)
def test_a_captured_tensor_is_read_on_every_call(jit, use):
    w = pb.tensor([1.0, 2.0])
    twin = w.detach()  # it shares the value, until one of them is written
    f = jit(lambda x: x * use(w) + twin)
    for n in (1, 2, 3):
        assert_same(f(np.ones(2)), np.array([n + 1.0, n + 3.0]))
        w += 1


def test_a_captured_tensor_is_written_once_on_every_call(jit):
    mean, last = pb.zeros(2), pb.zeros(2)
    first = mean[:1]

    def f(x):
        last[...] = mean
        mean[...] = mean + x.detach()
        return pb.sum(x * x) + last[0] + first[0]

    calls = [jit(f), jit(pb.grad(f)), pb.grad(jit(f))]
    for n, call in enumerate(calls * 2, start=1):
        call(pb.ones(2))
        assert_same(
            (mean, last, first), (np.full(2, n * 1.0), np.full(2, n - 1.0), np.full(1, n * 1.0))
        )
    assert calls[0](pb.ones(2)).item() == 2 + 6 + 7


def test_a_local_starts_afresh_on_every_call(jit):
    @jit
    def f(x):
        total = pb.tensor([0.0, 0.0])
        cycle = [total]
        cycle.append(cycle)
        total += x
        return total

    for _ in range(4):
        assert_same(f(np.ones(2)), np.ones(2))


@pytest.mark.parametrize("start", [pb.zeros_like, lambda x: pb.tensor(np.zeros(2))])
def test_state_that_the_first_call_creates_is_kept(jit, start):
    state = {}

    @jit
    def f(x):
        if not state:
            state["total"] = start(x)
        state["total"] += x
        return state["total"] * 2

    for n in range(1, 5):
        assert_same(f(np.ones(2)), np.full(2, 2.0 * n))


def test_state_that_is_rebound_is_not_frozen(jit):
    state = {"total": pb.zeros(2)}

    @jit
    def f(x):
        state["total"] = state["total"] + x
        return state["total"] * 2

    for n in range(1, 5):
        assert_same((f(np.ones(2)), state["total"]), (np.full(2, 2.0 * n), np.full(2, 1.0 * n)))


def test_writes_to_arguments_reach_the_caller(jit):
    @jit
    def f(a, b):
        a[0] += 1
        return b * 2 + 0.5

    x, y, array = pb.zeros(2), pb.zeros(2), np.zeros(2)
    assert_same(f(x, y), np.array([0.5, 0.5]))
    assert_same(f(x, x), np.array([4.5, 0.5]))
    assert_same(f(x[::-1], x), np.array([4.5, 2.5]))
    f(array, y)
    assert_same((x, y, array), (np.array([2.0, 1.0]), np.zeros(2), np.array([1.0, 0.0])))


def test_changes_to_a_container_reach_the_caller(jit):
    @jit
    def f(state, log):
        state["x"] = state["x"] * 2 + 1
        log.append(len(log))

    kept = np.zeros(1)
    state, log = {"x": np.zeros(2), "kept": kept}, []
    for _ in range(3):
        f(state, log=log)
    assert_same(state["x"], np.full(2, 7.0))
    assert state["kept"] is kept and log == [0, 1, 2]


def test_an_argument_is_not_confused_with_the_same_tensor_in_a_closure(jit):
    w = pb.tensor([1.0, 2.0])
    f = jit(lambda x: x * 10 + w)
    assert_same(f(w), np.array([11.0, 22.0]))
    assert_same(f(pb.zeros(2)), np.array([1.0, 2.0]))


def test_memory_order_decides_between_view_and_copy_as_it_does_eagerly(jit):
    def f(x):
        y = x.T * 2 + 1
        y.reshape(-1)[0] = 100.0  # a copy
        y.T.reshape(-1)[1] = 200.0  # a view
        return y

    check(jit, f, (3, 4))
    assert jit(lambda x: x.T * 2 + 1)(normal(3, 4)).numpy().flags.f_contiguous


def test_an_earlier_result_is_never_overwritten(jit):
    f = jit(lambda x: (pb.sin(x) + 1, pb.tensor([1.0])))
    first, constant = f(np.zeros(3))
    constant += 1
    assert f(np.ones(3))[1].item() == 1
    assert_same(first, np.ones(3))


def test_gradients_share_no_memory(jit):
    a, b = jit(pb.grad(lambda a, b: pb.sum(pb.sin(a + b)), argnums=(0, 1)))(normal(3), normal(3))
    assert not np.shares_memory(a.numpy(), b.numpy())


def test_signed_zeros_infinities_and_nan_survive(jit):
    def f(x):
        return [x + 0.0, x * 0.0, x - x, x / x, 0.0 - x, x * 1.0, -(x * -1.0), x - 0.0, x + -0.0]

    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 2.0])
    with np.errstate(all="ignore"):
        for got, want in zip(jit(f)(x), f(x), strict=True):
            assert repr(got.tolist()) == repr(want.tolist())


def test_empty_strided_and_unfusable_arrays(jit):
    f = jit(lambda x: pb.sum(x * x + 1, axis=0))
    x = normal(4, 6)
    for array in (x, x.T, x[::-1, ::2], x[:0], x + 1j, x.astype(np.float16), x.astype(np.int8)):
        assert_same(f(array), pb.sum(array * array + 1, axis=0))


def test_a_write_to_an_empty_slice(jit):
    def f(x):
        y = x * 2
        y[3:] = 1
        return y + 1

    check(jit, f, (3,))


def test_a_scatter_overwrites_only_what_is_dead(jit):
    def f(x):
        dead, alive, rows = (x @ x).T, x * 2, [0, 0, 2]
        before = alive.detach()
        for target in (dead, alive):
            np.add.at(target, rows, 1.0)
        return dead, alive, before, pb.grad(lambda w: pb.sum(pb.sin(w[rows] @ w.T)))(x)

    check(jit, f, (3, 3))


def test_an_index_out_of_range_is_an_error(jit):
    f = jit(lambda x, i: (x * 2)[i] + 1)
    assert_same(f(np.arange(3.0), np.array([2])), np.array([5.0]))
    with pytest.raises(IndexError):
        f(np.arange(3.0), np.array([3]))


def test_a_mismatch_of_shapes_is_eagers_error(jit):
    with pytest.raises(ValueError, match="broadcast"):
        jit(lambda a, b: pb.sin(a) + b)(np.ones(2), np.ones(3))


def test_draws_are_new_on_every_call_and_follow_the_seed(jit):
    def f(x):
        return pb.sum(x * pb.random.normal(size=3) + pb.random.uniform(size=3))

    for transform in (lambda f: f, pb.grad):
        runs = []
        for step in (transform(f), jit(transform(f)), transform(jit(f))):
            pb.random.seed(3)
            runs.append([step(pb.ones(3)) for _ in range(3)])
        assert_same(runs[1], runs[0])
        assert_same(runs[2], runs[0])


def test_draws_under_vmap_differ_between_examples(jit):
    def f(x):
        return x + pb.random.normal()

    compiled, runs = jit(f), []
    compiled(pb.tensor(np.zeros(2)))
    for mapped in (pb.vmap(f), pb.vmap(compiled), jit(pb.vmap(f))):
        pb.random.seed(1)
        runs.append([mapped(np.zeros((3, 2))) for _ in range(2)])
    assert_same(runs[1:], [runs[0]] * 2)


def test_outer_transforms_refuse_what_they_would_refuse_eagerly(jit):
    with pytest.raises(pb.errors.TrackingError, match="one for each example"):
        pb.vmap(jit(lambda x: x if x > 0 else -x))(np.array([1.0, -1.0]))
    with pytest.raises(pb.errors.TrackingError, match="detach"):
        pb.grad(jit(lambda x: x * x.item()))(np.array(2.0))


def test_printing_is_free(jit, capsys):
    f = jit(lambda x: print(x + 1) or x * 2)
    assert f(pb.tensor(1.0)).item() == 2
    assert "2" in capsys.readouterr().out


def test_threads_share_one_function(jit):
    f, results = jit(pb.grad(loss)), {}

    def work(seed):
        results[seed] = [f(normal(4, 5, seed=seed), normal(3, 4)) for _ in range(5)]

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    for seed in range(4):
        assert_same(results[seed], [pb.grad(loss)(normal(4, 5, seed=seed), normal(3, 4))] * 5)


def test_it_keeps_no_argument_alive(jit):
    f, x = jit(pb.value_and_grad(loss)), pb.tensor(normal(3, 4))
    value = weakref.ref(x._value)
    result = f(normal(4, 5), x)
    del x
    gc.collect()
    assert value() is None and result


def test_methods_and_pickling(jit):
    class Scaler:
        def __init__(self, factor):
            self.factor = pb.tensor(factor)

        @jit
        def scale(self, x):
            return x * self.factor + 1

    assert [Scaler(n).scale(pb.tensor(1.0)).item() for n in (2.0, 3.0)] == [3, 4]
    w, x = normal(4, 5), normal(3, 4)
    assert_same(pickle.loads(pickle.dumps(jit(loss)))(w, x), loss(w, x))


def test_the_default_mode_sees_python_state(compiler):
    state = {"rate": 0.5, "negate": False, "w": pb.ones(2), "array": np.zeros(2)}

    def f(x):
        y = x * state["rate"] + state["w"] + state["array"]
        return -y if state["negate"] else y

    compiled = pb.jit(f)
    for change in [{}, {"rate": 3.0}, {"negate": True}, {"w": pb.zeros(2)}]:
        state.update(change)
        state["array"] += 1
        assert_same(compiled(pb.ones(2)), f(pb.ones(2)))


def test_the_default_mode_keeps_writes_made_before_an_error(compiler):
    total, log = pb.zeros(2), []

    @pb.jit
    def f(x):
        total[...] = total + x * 2
        log.append(pb.exp(x * 0))
        raise KeyError

    with pytest.raises(KeyError):
        f(np.ones(2))
    assert_same([total, log[0] + 1], [np.full(2, 2.0)] * 2)


def test_a_captured_flag_is_traced_once_for_each_value(compiler):
    flag, runs = pb.tensor(True), []
    f = pb.jit(lambda x: runs.append(1) or (x + 1 if flag else x - 1), pure=True)
    for n in range(20):
        flag[...] = n % 2 == 0
        assert f(np.zeros(1)).item() == (-1) ** n
    assert len(runs) == 2


def test_pure_python_runs_once_for_each_signature(compiler):
    runs = []
    f = pb.jit(lambda x, rate: runs.append(x.shape) or pb.sum(x * x) * rate, pure=True)
    for rate in (0.5, 2.0, 3.0):
        assert f(np.ones(2), rate).item() == 2 * rate
        assert f(np.ones(3), rate).item() == 3 * rate
    assert runs == [(2,), (3,)]
    for _ in range(3):
        assert_same(pb.grad(f)(np.ones(2), 2.0), np.full(2, 4.0))
        assert_same(pb.vmap(f, (0, None))(np.ones((5, 2)), 2.0), np.full(5, 4.0))
    assert len(runs) == 3  # being tracked is part of the signature


@pytest.mark.parametrize("steps, stays", [(1, False), (200, True)])
def test_small_arrays_stay_in_the_default_mode_for_the_sake_of_a_long_scan(
    monkeypatch, steps, stays
):
    monkeypatch.setattr("pullback._jit.default.cache.MIN_ELEMENTS", 4000)
    seen = []

    @pb.jit
    def f(x):
        seen.append(pb.is_compiling())
        return pb.fori_loop(0, steps, lambda i, y: y + 1, pb.sin(x * 2) + x)

    assert f(pb.zeros(2)).tolist() == f(pb.zeros(2)).tolist() == [steps] * 2
    assert seen == [True, stays]


def test_filling_small_rows_of_a_large_array_runs_eagerly_in_the_default_mode(monkeypatch):
    monkeypatch.setattr("pullback._jit.default.cache.MIN_ELEMENTS", 4000)
    seen = []

    @pb.jit
    def f(x):
        seen.append(pb.is_compiling())
        rows = pb.zeros((10_000, 4))
        for t in range(50):
            rows[t] = x * t
        return rows

    assert f(pb.ones(4)).sum() == f(pb.ones(4)).sum() == 4 * sum(range(50))
    assert seen == [True, False]


@pytest.mark.parametrize("looks", [False, True])
def test_the_default_mode_runs_eagerly_if_it_keeps_stopping_for_values(monkeypatch, looks):
    monkeypatch.setattr("pullback._jit.default.cache.MIN_ELEMENTS", 4000)
    seen = []

    @pb.jit
    def f(x):
        seen.append(pb.is_compiling())
        for _ in range(10):
            x = x * 2 + 1
            if looks and x[0] < 0:
                break
        return x

    assert f(pb.zeros(50_000))[0] == f(pb.zeros(50_000))[0] == 1023
    assert seen == [True, not looks]


def test_a_long_run_of_small_ops_is_not_put_off_but_large_ones_after_it_are(monkeypatch, compiler):
    monkeypatch.setattr("pullback._jit.default.cache.MIN_ELEMENTS", 4000)
    monkeypatch.setattr("pullback._jit.default.tracer.MAX_OPS", 20)
    is_waiting = []

    def f(x, large):
        rows = pb.zeros((50, 100))
        for t in range(50):
            rows[t] = x = pb.checkpoint(pb.sin)(x * 1.5)
        is_waiting.append(isinstance((x + 1)._value, Pending))
        y = pb.tanh(large * rows.sum())
        is_waiting.append(isinstance(y._value, Pending))
        return pb.sum(y * y)

    args = normal(100), normal(100_000) / 1000
    assert_same(pb.jit(pb.grad(f))(*args), pb.grad(f)(*args))
    assert is_waiting[:2] == [False, True]
