"""Work grows in proportion to the input, and nothing keeps what the user has let go."""

import gc
import itertools
import sys
import weakref

import numpy as np
import pytest

import pullback as pb
from pullback import autograd


def history(x, n):
    states = [x]
    for _ in range(n):
        states.append(states[-1] * 0.999)
    return states


def a_history_as_aux(n):
    pb.grad(lambda x: ((h := history(x, n))[-1].sum(), h), has_aux=True)(np.ones(3))


def a_history_as_the_result(n):
    w = pb.tensor(2.0, requires_grad=True)
    pb.vjp(lambda x: history(x * w, n), np.ones(3))
    pb.derivatives(lambda x: history(x, n), 1.0, 1)


def a_history_written_to_captured_tensors(n):
    logs = [pb.zeros(3) for _ in range(n)]

    def f(x):
        for log, state in zip(logs, history(x, n), strict=False):
            log[...] = state
        return state.sum()

    pb.grad(f)(np.ones(3))


def a_captured_history_used_after_grad(n):
    w, kept = pb.tensor(2.0, requires_grad=True), []
    pb.grad(lambda x: kept.extend(history(w, n)) or x)(1.0)
    sum(kept[::-1])


def item_in_a_loop_under_grad(n):
    def f(x):
        y = pb.tensor(1.0, requires_grad=True)
        for _ in range(n):
            y = y * 0.999
            y.item()
        return x.sum()

    pb.grad(f)(np.ones(3))


def backward_to_many_intermediates(n):
    states = history(pb.tensor(1.0, requires_grad=True), n)
    states[-1].backward(inputs=states)
    autograd.grad(states[-1], states)


def writes_down_a_chain_of_slices(n):
    rest = whole = pb.zeros((n + 2, 2))
    for _ in range(n):
        rest = rest[1:]
        rest[0] += 1
    assert whole[:, 0].tolist() == [0, *[1] * n, 0]


def writes_down_a_chain_of_reshapes(n):
    u = whole = pb.zeros(4)
    for _ in range(n):
        u = u.reshape(2, 2).T
        u[0, 1] += 1
        u = u.T.reshape(4)
    assert whole.tolist() == [0, 0, n, 0]


def writes_down_a_mixed_chain(n):
    u = pb.zeros(4)
    for _ in range(n):
        u = u[None].T[::-1].ravel()
        u += 1
    assert u.tolist() == [n] * 4


def jit_writes_many_numpy_arguments(n):
    def f(columns):
        for column in columns:
            column += 1

    pb.jit(f)(list((table := np.zeros((3, n))).T))
    assert (table == 1).all()


def a_compiled_history(n):
    pb.jit(lambda x: history(x, n), pure=True)(pb.tensor(1.0, requires_grad=True))


def a_compiled_loop_that_looks_at_a_float(n):
    def f(x, rate):
        for _ in range(n):
            rate = rate * 0.5
            x = x * (rate > 0).item()
        return x

    pb.jit(f, pure=True)(pb.ones(2), 1.0)


def many_variables_written_in_steps(n):
    variables = [pb.tensor(1.0) for _ in range(n)]
    for variable in variables:
        variable.attach_grad()
    for _ in range(2):
        with autograd.record():
            loss = sum(variables)
        loss.backward()


def steps_taken(work, n):
    """Count Python's lines, which unlike seconds are the same on every run."""
    count = itertools.count()

    def note(frame, event, arg):
        next(count)
        return note

    earlier = sys.gettrace()
    sys.settrace(note)
    try:
        work(n)
    finally:
        sys.settrace(earlier)
    return next(count)


@pytest.mark.parametrize(
    "work",
    [
        a_history_as_aux,
        a_history_as_the_result,
        a_history_written_to_captured_tensors,
        a_captured_history_used_after_grad,
        item_in_a_loop_under_grad,
        backward_to_many_intermediates,
        writes_down_a_chain_of_slices,
        writes_down_a_chain_of_reshapes,
        writes_down_a_mixed_chain,
        jit_writes_many_numpy_arguments,
        a_compiled_history,
        a_compiled_loop_that_looks_at_a_float,
        many_variables_written_in_steps,
    ],
)
def test_four_times_the_input_is_about_four_times_the_work(work):
    work(12)
    assert steps_taken(work, 200) < 5 * steps_taken(work, 50)


@pytest.mark.parametrize("seed", range(20))
def test_a_long_chain_of_views_writes_where_numpys_does(seed):
    def f(x):
        rng = np.random.default_rng(seed)
        whole = x * 1
        view = kept = whole
        for step in range(30):
            if rng.random() < 0.2:
                view = view.T
            elif view.ndim > 1 and rng.random() < 0.05:
                view = view[-1]
            else:
                cuts = [slice(None, None, -1), slice(1, None), slice(None, -1), slice(None)]
                view = view[tuple(cuts[rng.integers(4)] if n > 2 else cuts[0] for n in view.shape)]
            kept = view if step == 15 else kept
            view *= 1.1
        return whole.sum() + kept.sum() + view.sum()

    x = np.ones((9, 8, 7))
    value, gradient = pb.value_and_grad(f)(x)
    assert np.isclose(value, f(x))
    v = np.random.default_rng(seed).random(x.shape)
    assert np.isclose((gradient * v).sum(), f(v))  # f is linear


class Payload:
    def __call__(self, x):
        return x


def closure_op(payload):
    op = pb.op(lambda x: payload(x) * 1, name="closure", scalar="x")
    op.backward(lambda g: payload(g))
    return op


@pb.op
def with_setting(x, *, setting):
    return x * 1


with_setting.backward(lambda g: g)


def closure_function(payload):
    class Closure(pb.autograd.Function):
        forward = staticmethod(lambda ctx, x: payload(x) * 1)
        backward = staticmethod(lambda ctx, g: payload(None))

    return Closure.apply


class Keeping(pb.autograd.Function):
    forward = staticmethod(lambda ctx, x, payload: x * 1)
    backward = staticmethod(lambda ctx, g: (g, None))


USES = {
    "grad": lambda f: pb.grad(lambda x: f(x).sum()),
    "jacobian": lambda f: pb.jacobian(pb.vmap(f), mode="forward"),
    "jit": lambda f: pb.jit(pb.grad(lambda x: f(x * 2).sum())),
    "pure": lambda f: pb.jit(pb.grad(lambda x: f(x * 2).sum()), pure=True),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    "make",
    [
        closure_op,
        closure_function,
        lambda payload: lambda x: with_setting(x, setting=payload),
        lambda payload: lambda x: Keeping.apply(x, payload),
    ],
)
def test_no_cache_keeps_a_dead_op_or_what_it_closes_over(make, use):
    payload = Payload()
    USES[use](make(payload))(np.ones(2))
    alive = weakref.ref(payload)
    del payload
    gc.collect()
    assert alive() is None
