"""The imperative style, and rules 1, 2 and 3: marking, "add" and "write"."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback import autograd
from pullback.errors import GraphError, LostGradientWarning
from support.comparing import assert_close


def written(*values):
    tensors = [pb.tensor(value) for value in values]
    for tensor in tensors:
        tensor.attach_grad()
    return tensors


MARKS = {
    "attach_grad": lambda t: t.attach_grad(),
    "retain_grad": lambda t: t.retain_grad(),
    "mark_variables": lambda t: autograd.mark_variables(t, pb.zeros(t.shape)),
}


@pytest.mark.parametrize("mark", MARKS)
@pytest.mark.parametrize("on_a_view", [False, True])
def test_marking_never_cuts(mark, on_a_view):
    x = pb.tensor([2.0], requires_grad=True)
    middle = (x * 3)[:] if on_a_view else x * 3
    earlier = middle * 10
    MARKS[mark](middle)
    (middle * middle + earlier).backward()
    assert (middle.grad.item(), x.grad.item()) == (22, 66)


@pytest.mark.parametrize("block", [pb.no_grad, autograd.pause])
def test_detach_and_no_grad_stop_the_flow(block):
    x = pb.tensor(2.0, requires_grad=True)
    with block():
        frozen = x * x
        with autograd.record():
            live = x * 100
    (frozen * x + x.detach() * x + live).backward()
    assert x.grad.item() == 106


def test_add_adds_until_it_is_reset():
    x = pb.tensor(2.0, requires_grad=True)
    (x * 3).backward()
    first = x.grad
    (x * 4).backward()
    assert (first.item(), x.grad.item()) == (3, 7)
    x.grad = None
    (x * 5).backward()
    assert x.grad.item() == 5


def test_only_backward_changes_a_grad_and_inputs_chooses_whose():
    a, b = (pb.tensor(v, requires_grad=True) for v in (2.0, 3.0))
    y = a * b
    assert [g.item() for g in autograd.grad(y, [a, b, a])] == [3, 2, 3]
    assert a.grad is b.grad is None
    y.backward(inputs=[b])
    assert (a.grad, b.grad.item()) == (None, 2)


def test_an_unused_input_is_an_error_or_none():
    a, b = (pb.tensor(v, requires_grad=True) for v in (2.0, 3.0))
    with pytest.raises(GraphError, match="allow_unused"):
        autograd.grad(a * a, [a, b])
    assert autograd.grad(a * a, [a, b], allow_unused=True)[1] is None


def test_create_graph_leaves_a_grad_that_can_be_differentiated():
    x = pb.tensor(2.0, requires_grad=True)
    (x * x * x).backward(create_graph=True)
    assert autograd.grad(x.grad, x)[0].item() == 12


def test_a_backward_from_a_constant_says_why():
    with pytest.raises(GraphError, match="requires_grad"):
        pb.tensor(1.0).backward()


@pytest.mark.parametrize("make", [np.zeros, pb.zeros])
@pytest.mark.parametrize(("request_", "expected"), [("write", 3), ("add", 5), ("null", 0)])
def test_a_buffer_shows_the_gradient(make, request_, expected):
    x, buffer = pb.tensor([1.0]), make(1)
    autograd.mark_variables([x], [buffer], request_)
    for factor in (2, 3):
        (x * factor).backward()
    assert buffer.tolist() == x.grad.tolist() == [expected]


def test_a_newer_step_zeroes_what_it_misses_and_leaves_other_models():
    trunk, branch, unrelated = written(1.0, 2.0, 3.0)
    for loss in (lambda: trunk * branch, lambda: unrelated * 7, lambda: trunk * 5):
        with autograd.record():
            loss().backward()
    assert [x.grad.item() for x in (trunk, branch, unrelated)] == [5, 0, 7]


def test_a_variable_that_was_written_since_is_not_zeroed():
    a, b = written(1.0, 2.0)
    for loss in (lambda: a * b, lambda: b * 7):
        with autograd.record():
            loss().backward()
    assert (a.grad.item(), b.grad.item()) == (0, 7)


def test_pieces_of_one_step_do_not_zero_each_other():
    a, b = written(1.0, 2.0)
    with autograd.record():
        (a * b).backward()
        assert a.grad.item() == 2
        (a * 5).backward()
    assert (a.grad.item(), b.grad.item()) == (5, 1)


def test_without_record_a_variable_keeps_its_last_gradient():
    a, b = written(1.0, 2.0)
    (a * b).backward()
    (a * 5).backward()
    assert (a.grad.item(), b.grad.item()) == (5, 1)


@pytest.mark.parametrize("read", [False, True])
def test_replacing_an_unread_buffer_within_a_step_warns(read):
    x, buffer = pb.tensor([1.0]), pb.zeros(1)
    autograd.mark_variables(x, buffer)
    with autograd.record():
        (x * 2).backward()
        if read:
            assert buffer.item() == 2
            (x * 3).backward()
        else:
            with pytest.warns(LostGradientWarning, match='grad_req="add"'):
                (x * 3).backward()
    assert buffer.item() == 3


def test_a_gradient_has_its_variables_form_and_its_own_memory(device):
    a, b = (pb.tensor([1, 2], np.float32, device, requires_grad=True) for _ in range(2))
    head = pb.tensor([1.0, 1.0], np.float32, device)
    (a + b).backward(head)
    a.grad *= 5
    assert (a.grad.dtype, a.grad.device) == (np.float32, device)
    assert (a.grad.tolist(), b.grad.tolist(), head.tolist()) == ([5, 5], [1, 1], [1, 1])


def test_a_frozen_variable_keeps_its_gradient_and_gets_no_more_until_it_is_thawed():
    w, other = (pb.tensor(2.0, requires_grad=True) for _ in range(2))
    (w * 3).backward()
    pending = w * other
    w.requires_grad = False
    (pending + w * other).backward()
    assert (w.grad.item(), other.grad.item()) == (3, 4)
    w.requires_grad = True
    (w * 5).backward()
    assert w.grad.item() == 8


@pytest.mark.parametrize("make", [np.zeros, pb.zeros])
def test_zeroing_a_buffer_resets_the_sum(make):
    x, buffer = pb.tensor([1.0]), make(1)
    autograd.mark_variables(x, buffer, "add")
    (x * 2).backward()
    buffer[:] = 0
    (x * 3).backward()
    assert buffer.tolist() == x.grad.tolist() == [3]


def test_addends_do_not_share_a_gradient_buffer_with_each_other_or_the_head():
    a = pb.tensor([1.0, 2.0], requires_grad=True)
    b = pb.tensor([3.0, 4.0], requires_grad=True)
    head = pb.tensor([5.0, 7.0])
    total = a + b
    total.backward(head)
    pb.sum(a * a).backward()
    assert_close(a.grad, [7, 11])
    assert_close(b.grad, [5, 7])
    assert_close(head.numpy(), [5, 7])

    total.backward(head)
    assert_close(a.grad, [12, 18])
    assert_close(b.grad, [10, 14])
    assert_close(head.numpy(), [5, 7])


def test_marked_variables_are_neither_cut_off_nor_stale():
    base, factor = pb.ones((2, 3)), pb.full((2, 3), 100.0)
    factor_buffer = pb.zeros((2, 3))
    autograd.mark_variables([base, factor], [pb.zeros((2, 3)), factor_buffer], "write")
    for step in range(10):
        marked, scaled = step % 2 == 0, step % 3 == 0
        with autograd.record():
            middle = base * (step + 1)
            if marked:
                autograd.mark_variables(middle, pb.zeros((2, 3)))
            top = middle * (step + 2)
            (top * factor if scaled else top).backward()
        scale, product = 100 if scaled else 1, (step + 1) * (step + 2)
        assert_allclose(base.grad.numpy(), product * scale)
        assert_allclose(factor.grad.numpy(), product if scaled else 0)
        assert_allclose(factor_buffer.numpy(), factor.grad.numpy())
        if marked:
            assert_allclose(middle.grad.numpy(), (step + 2) * scale)
        else:
            assert middle.grad is None


def test_a_second_piece_does_not_silently_replace_the_first():
    w = pb.tensor([2.0])
    w.attach_grad()
    with autograd.record():
        h, c = w * 3, w * 5
    h.backward()
    with pytest.warns(Warning, match="add"):
        c.backward()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize(("request_", "want"), [("write", 2), ("add", 4)])
def test_a_copied_variable_keeps_its_request(clone, request_, want):
    original = pb.tensor([1.0])
    original.attach_grad(request_)
    x = clone(original)
    for _ in range(2):
        (2 * x).backward()
    assert (x.grad.item(), original.grad.item()) == (want, 0)
