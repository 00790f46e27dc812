"""Adopted code makes its arrays beside the tensors that it is given."""

import contextlib

import numpy as np
import pytest

import pullback as pb


def plain(x):
    out = np.zeros(2)
    out[:] = np.array([2.0, 3.0]) * np.asarray(x)
    return out * float(x[0])


@pytest.mark.parametrize("told_by", ["argument", "transform", "default"])
def test_on_a_gpu(told_by, gpu):
    x, head = pb.tensor([5.0, 7.0], device=gpu), np.ones(2)
    default = pb.device(gpu) if told_by == "default" else contextlib.nullcontext()
    with default, pb.adopt(*[__name__] * (told_by != "argument")):
        if told_by == "transform":
            (gradient,) = pb.vjp(plain, x)[1](head)
        else:
            x.requires_grad = True
            (pb.adopt(plain) if told_by == "argument" else plain)(x).backward(head)
            gradient = x.grad
    assert gradient.device == gpu and gradient.tolist() == [41, 15]
