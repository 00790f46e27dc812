"""Rule 5: head gradients broadcast, are differentiated, and join a backward that is in pieces."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback import autograd
from support.comparing import assert_close


def test_second_backward_reaches_the_head_gradient():
    x, head = pb.tensor([0.5, 2.0, 4.0]), pb.tensor([3.0, 5.0, 7.0])
    outer = np.array([0.1, 0.2, 0.3])
    x.attach_grad()
    head.attach_grad()
    with autograd.record():
        (dx,) = autograd.grad(pb.log(x), x, head, create_graph=True)
    by_name = autograd.grad(dx, [x, head], outer)
    dx.backward(outer)
    for got_x, got_head in (by_name, (x.grad, head.grad)):
        assert_allclose(got_x.numpy(), -outer * head.numpy() / x.numpy() ** 2)
        assert_allclose(got_head.numpy(), outer / x.numpy())


@pytest.fixture
def pair():
    x, y = pb.tensor([[2.0, 3.0], [5.0, 6.0]]), pb.tensor([[3.0, 4.0], [7.0, 8.0]])
    x.attach_grad()
    y.attach_grad()
    return x, y


def test_head_gradients_broadcast(pair):
    x, y = pair
    for head in (None, [1.5], [1.5, 2.5], [[1.5], [2.5]]):
        with autograd.record():
            z = x * y
        z.backward(None if head is None else np.array(head))
        assert_allclose(x.grad.numpy(), y.numpy() * (1 if head is None else np.array(head)))


def test_one_element_serves_as_the_head_of_a_scalar(pair):
    x, y = pair
    pb.sum(x * y).backward(np.array([1.5]))
    assert_allclose(y.grad.numpy(), 1.5 * x.numpy())


def test_a_head_that_cannot_fit_names_both_shapes_and_changes_nothing(pair):
    x, y = pair
    (x * y).backward()
    with pytest.raises(ValueError, match=r"\(3,\).*\(2, 2\)|\(2, 2\).*\(3,\)"):
        (x * y).backward(np.ones(3))
    assert_allclose(x.grad.numpy(), y.numpy())


def run_lstm(weights, steps, h, c):
    for x in steps:
        i, f, g, o = pb.split(pb.concatenate([x, h], axis=1) @ weights, 4, axis=1)
        c = pb.special.expit(f) * c + pb.special.expit(i) * pb.tanh(g)
        h = pb.special.expit(o) * pb.tanh(c)
    return h, c


@pytest.mark.parametrize("also_mark_the_encoder_state", [False, True])
def test_backward_in_pieces_equals_backward_in_one(also_mark_the_encoder_state):
    rng = np.random.default_rng(0)
    steps = pb.tensor(rng.normal(size=(8, 8, 300)))
    initial = rng.normal(size=(2, 600, 1200)) * 0.05

    def gradients(split):
        encoder, decoder = (pb.tensor(w, requires_grad=True) for w in initial)
        with autograd.record():
            state = run_lstm(encoder, steps, pb.zeros((8, 300)), pb.zeros((8, 300)))
            handed = [s.detach() for s in state] if split else state
            if split:
                for s in [*handed, *(state if also_mark_the_encoder_state else ())]:
                    s.attach_grad()
            logits, _ = run_lstm(decoder, steps, *handed)
            losses = -pb.special.log_softmax(logits, axis=1)[:, 1]
        losses.backward()
        if split:
            for source, copy in zip(state, handed, strict=True):
                source.backward(copy.grad)
        return encoder.grad.numpy(), decoder.grad.numpy()

    for pieces, whole in zip(gradients(split=True), gradients(split=False), strict=True):
        assert np.abs(whole).max() > 1e-4
        assert_allclose(pieces, whole, atol=1e-12)


def test_head_gradient_is_broadcast_to_the_output_or_refused():
    data = np.array([[1.0, -2.0, 3.0], [4.0, 0.5, -6.0]])
    for head in ([2.5], [1.0, 2.0, 3.0], [[-1.0], [4.0]]):
        x = pb.tensor(data, requires_grad=True)
        (x * x).backward(pb.tensor(head))
        assert_close(x.grad, 2 * data * np.array(head))

    for shape in [(2,), (3, 2), (4, 2, 3)]:
        x = pb.tensor(data, requires_grad=True)
        with pytest.raises(ValueError):
            (x * x).backward(pb.tensor(np.ones(shape)))


def test_one_bad_head_among_several_changes_no_grad():
    x = pb.tensor([1.0, 2.0], requires_grad=True)
    with pytest.raises(ValueError, match=r"\(3,\).*\(2,\)"):
        autograd.backward([x * 2, x * 3], [None, np.ones(3)])
    with pytest.raises(ValueError, match="1 head"):
        autograd.backward([x * 2, x * 3], [np.ones(2)])
    assert x.grad is None
