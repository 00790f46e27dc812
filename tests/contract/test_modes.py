"""A mode holds inside its block and nowhere else, through generators and interrupts."""

import asyncio
import contextlib
import contextvars
import gc
import itertools
import sys

import numpy as np
import pytest

import pullback as pb
from pullback import autograd
from pullback._base.locking import shared
from pullback._base.mode import get_mode
from support.comparing import assert_close

is_recording = autograd.is_recording


@contextlib.contextmanager
def inference():
    with pb.no_grad():
        yield


class Inference:
    def __enter__(self):
        self.inner = pb.no_grad()
        self.inner.__enter__()

    def __exit__(self, *exception):
        self.inner.__exit__(*exception)


def stacked():
    stack = contextlib.ExitStack()
    stack.enter_context(pb.no_grad())
    return stack


def probes(block=pb.no_grad, count=2):
    with block():
        for _ in range(count):
            yield is_recording()
    yield is_recording()


@pytest.mark.parametrize("block", [pb.no_grad, inference, Inference])
def test_a_generators_block_holds_for_the_generator_alone(block):
    before = get_mode()
    assert [(inside, is_recording()) for inside in probes(block)] == [
        (False, True),
        (False, True),
        (True, True),
    ]
    assert get_mode() is before


def test_an_exit_stack_in_a_generator():
    def data():
        with contextlib.ExitStack() as stack:
            stack.enter_context(pb.no_grad())
            yield is_recording()
        yield is_recording()

    assert [(inside, is_recording()) for inside in data()] == [(False, True), (True, True)]


def test_a_loop_over_such_a_generator_has_its_gradient(jit):
    def targets(w):
        with pb.no_grad():
            yield w * 2
            yield w * 3

    gradient = jit(pb.grad(lambda w: sum((t * w).sum() for t in targets(w))))
    assert gradient(np.ones(2)).tolist() == gradient(np.ones(2)).tolist() == [5, 5]


def test_the_block_holds_again_wherever_the_generator_is_resumed():
    data = probes(count=4)
    with autograd.record():
        assert not next(data)
    assert not next(data)
    with autograd.record():
        assert not next(data)
    assert pb.grad(lambda x: x * (1 + next(data)))(1.0) == 1
    with pb.no_grad():
        assert not next(data)  # it has left its block, and not ours
        assert not is_recording()
    assert is_recording()


def test_the_innermost_generator_decides():
    def recorded():
        with autograd.record():
            while True:
                yield is_recording()

    def paused(inner):
        with pb.no_grad():
            yield next(inner), is_recording()

    inner = recorded()
    next(inner)
    assert next(paused(inner)) == (True, False)
    with pb.no_grad():
        assert next(inner) and not is_recording()


def test_an_abandoned_generator_ends_its_own_block_and_no_other():
    data = probes()
    next(data)
    with pb.no_grad():
        del data
        gc.collect()
        assert not is_recording()
    assert is_recording()
    assert type(get_mode()).__name__ == "Mode"


def test_a_step_does_not_leak_nor_does_the_debugger():
    def data():
        with autograd.record(), pb.detect_anomaly():
            yield get_mode().step
            yield get_mode().step
            pb.log(pb.tensor(-1.0))

    steps = data()
    assert next(steps) == next(steps) != get_mode().step
    with np.errstate(invalid="ignore"):
        assert np.isnan(pb.log(pb.tensor(-1.0)))
    with pytest.raises(FloatingPointError):
        next(steps)


@pytest.mark.parametrize("block", [inference, Inference, stacked])
def test_a_context_manager_lends_its_block(block):
    with block():
        assert not is_recording()
    assert is_recording()


@pytest.fixture
def paused():
    with pb.no_grad():
        yield


def test_so_does_a_fixture(paused):
    assert not is_recording()


def test_async_generators():
    async def look():
        return is_recording()

    async def data():
        with pb.no_grad():
            for _ in range(2):
                await asyncio.sleep(0)
                yield is_recording(), await asyncio.create_task(look())

    @contextlib.asynccontextmanager
    async def lender():
        with pb.no_grad():
            yield

    async def main():
        async with lender():
            assert not is_recording()
        return [(*inside, is_recording()) async for inside in data()]

    assert asyncio.run(main()) == [(False, False, True)] * 2


def interrupted_at_each_call(work):
    """Run `work` again and again, and raise KeyboardInterrupt one call later each time.

    Python delivers a signal as a function starts, or as a call to C returns.
    """
    for when in itertools.count():
        calls = itertools.count()

        def interrupt(frame, event, arg, calls=calls, when=when):
            is_cleanup = event == "call" and frame.f_back.f_code.co_name == "<lambda>"
            if event in ("call", "c_return") and not is_cleanup and next(calls) == when:
                raise KeyboardInterrupt

        run, check = work()
        gc.disable()  # an exception in a finaliser is swallowed
        try:
            sys.setprofile(interrupt)
            run()
            sys.setprofile(None)
        except KeyboardInterrupt:
            assert not shared.lock._is_owned()  # or every other thread would wait for ever
            check()
        finally:
            sys.setprofile(None)
            gc.enable()
        if next(calls) <= when:
            return when


def in_a_block():
    with pb.no_grad(), pb.device("cpu"), autograd.record():
        pass


def in_a_generator():
    for _ in probes():
        pass


@pb.op
def twice(x):
    return 2 * x


twice.backward(lambda g: 2 * g)
compiled = pb.jit(lambda x: x * 2)


def write():
    y = pb.zeros(3)
    y[1:][0] = 1


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    "work",
    [
        in_a_block,
        in_a_generator,
        write,
        pb.no_grad(lambda: None),
        lambda: pb.grad(twice)(1.0),
        lambda: pb.jvp(pb.sin, (1.0,), (1.0,)),
        lambda: pb.vmap(pb.sin)(X),
        lambda: compiled(X),
    ],
)
def test_an_interrupt_leaves_no_mode_behind(work):
    def check():
        mode = get_mode()
        assert mode.recording and not mode.step and not mode.scopes
        assert (mode.tracer, mode.watch, mode.device) == (None, None, None)

    work()
    assert contextvars.Context().run(interrupted_at_each_call, lambda: (work, check)) > 10


X = pb.ones(2)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("how", ["add", "write", "buffers", "compiled"])
def test_an_interrupted_backward_changes_every_grad_or_none(how):
    a, b = pb.tensor(1.0, requires_grad=True), pb.tensor(1.0, requires_grad=True)
    if how == "write":
        a.attach_grad(), b.attach_grad()
    elif how == "buffers":
        autograd.mark_variables([a, b], [np.zeros(()), pb.zeros(())], "add")
    step = pb.jit(lambda: (a + b).backward(), pure=True)

    def work():
        a.grad = b.grad = 5.0
        with autograd.record():
            loss = a + b

        def check():
            assert a.grad.item() == b.grad.item() in (5, 1 if how == "write" else 6)

        return step if how == "compiled" else loss.backward, check

    work()[0]()
    # In a context of its own, as `np.errstate` is not undone if the interrupt lands inside it.
    assert contextvars.Context().run(interrupted_at_each_call, work) > 10


def test_no_grad_generator_is_silent_inside_and_leaves_its_caller_recording():
    x = pb.tensor([2.0, 3.0], requires_grad=True)

    @pb.no_grad()
    def frozen_powers():
        yield x * x
        yield x * x * x

    for frozen, expected in zip(frozen_powers(), ([4, 9], [8, 27]), strict=True):
        x.grad = None
        pb.sum(frozen * x).backward()
        assert_close(x.grad, expected)


def test_modes_belong_to_the_task():
    async def report():
        await asyncio.sleep(0)
        return autograd.is_recording()

    async def both():
        return await asyncio.gather(pb.no_grad()(report)(), report())

    assert asyncio.run(both()) == [False, True]
