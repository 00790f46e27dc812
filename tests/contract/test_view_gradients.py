"""The gradient at a view, when its base is written to."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pullback as pb
from pullback import autograd

X = np.array([1.0, 2.0, 3.0])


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
