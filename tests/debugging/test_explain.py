import gc
import weakref

import pytest

import pullback as pb


@pytest.fixture
def x():
    return pb.tensor([-1.5, -2.5], requires_grad=True)


def paused(x):
    with pb.no_grad():
        return pb.exp(x)


@pytest.mark.parametrize(
    ("f", "reason", "line"),
    [
        (lambda x: x.detach(), "detached", "x.detach()"),
        (lambda x: x.sum().detach(), "detached", "x.sum().detach()"),
        (paused, "exp ran with recording paused", "return pb.exp(x)"),
        (lambda x: x.argmax(), "argmax gave int64", "x.argmax()"),
        (lambda x: x * 2 > 0, "greater gave bool", "x * 2 > 0"),
        (lambda x: pb.floor(x), "floor", "pb.floor(x)"),
        (lambda x: pb.maximum(x * 2, 0), "maximum passes back zero", "pb.maximum("),
        (lambda x: pb.where(x > 0, x, 1.0), "where does not take", "pb.where("),
        (lambda x: x - x, "cancel", "x - x"),
    ],
)
def test_it_names_the_cause_and_its_line(device, x, f, reason, line):
    other = pb.tensor(2.0, requires_grad=True)
    with pb.detect_anomaly():
        output = (f(x) * 3.0 * other).sum()
    text = pb.explain(output, x)
    assert reason in text
    assert line in text
    assert text.count("\n- ") == 1
    assert x.grad is other.grad is None


def test_a_cut_of_another_variable_is_not_blamed(x):
    other = pb.tensor(2.0, requires_grad=True)
    with pb.detect_anomaly():
        x.detach()
        output = other * other.detach()
    assert "never uses the variable" in pb.explain(output, x)


def test_without_debugging_it_says_how_to_learn_the_line(x):
    assert "detect_anomaly" in pb.explain(x.detach() * 2, x)
    assert "floor" in pb.explain(pb.floor(x), x)


def test_a_gradient_that_arrives(x):
    y = x * 2
    assert "1 of 2 elements are not zero, and the largest has size 2." in pb.explain(y[0], x)
    assert "retain_grad" in pb.explain(y * 2, y)
    output = x * x
    x -= 1
    assert "largest has size 5" in pb.explain(output, x)


def test_other_reasons(x):
    assert "not tracked" in pb.explain(x * 2, pb.ones(2))
    assert "int64" in pb.explain(x * 2, pb.arange(2))
    assert "no backward rule" in pb.explain(pb.op(lambda x: x + 1)(x), x)
    with pytest.raises(TypeError, match="output must be a tensor"):
        pb.explain(1.0, x)


def test_history_keeps_nothing_alive(x):
    gc.disable()
    try:
        with pb.detect_anomaly():
            y = pb.exp(x)
            kept = y.detach() * 2
        node, value = weakref.ref(y._node), weakref.ref(y._value)
        del y
        assert node() is value() is None
        assert "detached" in pb.explain(kept, x)
    finally:
        gc.enable()
