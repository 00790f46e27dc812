"""The difference equation of a digital filter, along the last axis.

With `*` for convolution, `a * y = b * x + state` over the length of `x`. That is a triangular
Toeplitz system, whose transpose is the same filter run backwards in time.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, batched_input, scipy


def fitted(x: Tensor, length: int) -> Tensor:
    """Cut the last axis to a length, or fill it up with zeros."""
    if length <= x.shape[-1]:
        return x[..., :length]
    return pb.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, length - x.shape[-1])])


@pb.op(name="scipy.lfilter", pure=True, trusted=True, holomorphic=True, fixed_shape=True)
def recursion(b: Array, a: Array, x: Array, state: Array) -> Array:
    if not x.size:
        return x.copy()
    return np.asarray(scipy("signal").lfilter(b, a, x, zi=state / a[0])[0])


def _backwards(b: Tensor, a: Tensor, g: Tensor) -> Tensor:
    rest = pb.zeros((*g.shape[:-1], max(len(a), len(b)) - 1), g.dtype, device=g.device)
    return pb.flip(recursion.apply(b, a, pb.flip(g, -1), rest), -1)


def _through_poles(a: Tensor, g: Tensor) -> Tensor:
    return _backwards(pb.ones(1, a.dtype, device=a.device), a, g)


def _at_lags(later: Tensor, earlier: Tensor, count: int) -> Tensor:
    """Give the sum of `later[..., n + k] * earlier[..., n]` for the first few `k`."""
    if not later.size:
        return pb.zeros(count, later.dtype, device=later.device)
    lines = (x.reshape(1, -1, x.shape[-1]) for x in (later, earlier))
    return pb.conv(*lines, padding=[(0, count - 1)]).reshape(count)


recursion.backward(
    b=lambda g, a, x, b_shape: _at_lags(_through_poles(a, g), x, b_shape[0]),
    a=lambda g, out, a: -_at_lags(_through_poles(a, g), out, len(a)),
    x=lambda g, b, a: _backwards(b, a, g),
    state=lambda g, a, state_shape: fitted(_through_poles(a, g), state_shape[-1]),
)
recursion.shape(lambda b, a, x, state: (x.shape, x.dtype))


@recursion.batch
def _(mapped: Sequence[bool], *inputs: Tensor) -> Any:
    b, a, x, state = (batched_input(mapped, inputs, n) for n in range(4))
    if not len(x):
        return x
    if not any(mapped[:2]):
        return recursion.apply(*inputs[:2], x, state)
    return pb.stack([recursion.apply(b[i], a[i], x[i], state[i]) for i in range(len(x))])


def _stepped(b: Tensor, a: Tensor, x: Tensor, state: Tensor) -> Tensor:
    """The transposed direct form II, as a loop."""
    b, a = (fitted(c, state.shape[-1] + 1) for c in (b, a))

    def step(delayed: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
        sums = fitted(delayed, len(b)) + b * sample[..., None]
        return sums[..., 1:] - a[1:] * sums[..., :1], sums[..., 0]

    return pb.moveaxis(pb.scan(step, state, pb.moveaxis(x, -1, 0))[1], 0, -1)


def filtered(b: Tensor, a: Tensor, x: Tensor, state: Tensor) -> Tensor:
    """Solve for `y`. All are of one dtype, and `a[0]` is 1."""
    if x.device != "cpu":
        return _stepped(b, a, x, state)
    y: Tensor = recursion.apply(b, a, x, state)
    return y
