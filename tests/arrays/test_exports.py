"""No array that a tensor hands out can change it, even by code that ignores the read-only flag."""

import contextlib

import numpy as np
import pytest

import pullback as pb


def scribble(array):
    with contextlib.suppress(ValueError):  # some versions of NumPy may look at the flag
        np.add.at(array, (0,) * array.ndim, 10)


@pb.op
def scribbling(x):
    scribble(x)
    return np.zeros(())


WAYS = {
    "native": lambda t: scribble(t.native()),
    "numpy": lambda t: scribble(t.numpy()),
    "asarray": lambda t: scribble(np.asarray(t)),
    "asarray of its dtype": lambda t: scribble(np.asarray(t, float)),
    "atleast_1d": lambda t: scribble(np.atleast_1d(t)),
    "dlpack": lambda t: scribble(np.from_dlpack(t)),
    "view": lambda t: scribble(t[::2].numpy()),
    "broadcast": lambda t: scribble(pb.broadcast_to(t, (2, len(t))).numpy()),
    "forward": scribbling,
}


@pytest.mark.parametrize("size", [2, 200_000])
@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_tensor_and_its_recorded_value_stay(way, size):
    w, c = pb.ones(size).requires_grad_(), pb.full(size, 3.0)
    y = (w * c).sum()
    way(c)
    y.backward()
    assert (c == 3).all() and (w.grad == 3).all()


def test_an_export_is_read_only_and_keeps_its_layout():
    x = pb.ones((2, 3))
    for array in (x.T.numpy(), x.T.native(), np.asarray(x.T)):
        assert array.flags.f_contiguous and not array.flags.writeable
    assert np.array(x).flags.writeable
    assert pb.broadcast_to(x, (10**12, 2, 3)).numpy().strides == (0, 24, 8)


def test_no_copy_is_made_for_whoever_forbids_it():
    x = pb.ones(3)
    first, second = np.asarray(x, copy=False), np.asarray(x, copy=False)
    assert np.shares_memory(first, second) and not first.flags.writeable
