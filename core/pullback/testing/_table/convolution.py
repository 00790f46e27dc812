"""Cases for convolution, whose references add up one term at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pullback._ops.products.conv import conv, conv_transpose
from pullback._ops.products.convolution import sliding_dot
from pullback.testing._case import Case
from pullback.testing._table import Row, complexes, reals

Index = tuple[Any, ...]


def _terms(x: Any, w: Any, y: Any, groups: int, **steps: Any) -> Iterator[tuple[Index, ...]]:
    before = np.broadcast_to(steps["padding"], (x.ndim - 2, 2))[:, 0]
    for (output, channel, *tap), position in (
        (i, j) for i in np.ndindex(w.shape) for j in np.ndindex(y.shape[2:])
    ):
        at = np.multiply(position, steps["stride"]) + np.multiply(tap, steps["dilation"]) - before
        if (at >= 0).all() and (at < x.shape[2:]).all():
            first = output // (len(w) // groups) * w.shape[1]
            yield (..., first + channel, *at), (output, channel, *tap), (..., output, *position)


def conv_by_terms(
    x: Any, w: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Any:
    padded = x.shape[2:] + np.broadcast_to(padding, (x.ndim - 2, 2)).sum(1)
    lengths = (padded - 1 - np.subtract(w.shape[2:], 1) * dilation) // stride + 1
    y = np.zeros((len(x), len(w), *lengths), np.result_type(x, w))
    for i, k, p in _terms(x, w, y, groups, stride=stride, padding=padding, dilation=dilation):
        y[p] += x[i] * w[k]
    return y


def conv_transpose_by_terms(
    y: Any, w: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Any:
    whole = np.subtract(y.shape[2:], 1) * stride + np.subtract(w.shape[2:], 1) * dilation + 1
    lengths = whole - np.broadcast_to(padding, (y.ndim - 2, 2)).sum(1)
    x = np.zeros((len(y), w.shape[1] * groups, *lengths), np.result_type(y, w))
    for i, k, p in _terms(x, w, y, groups, stride=stride, padding=padding, dilation=dilation):
        x[i] += y[p] * w[k]
    return x


def _case(function: Any, *args: Any, **settings: Any) -> Case:
    reference = conv_by_terms if function is conv else conv_transpose_by_terms
    return Case(function, *args, **settings).but(reference=reference, without=("empty",))


CASES = [
    _case(conv, reals(2, 4, 3, 4), reals(6, 2, 2, 2), stride=(1, 2), padding=1, groups=2),
    _case(conv, complexes(1, 2, 6), complexes(2, 1, 3), padding=[(3, -1)], dilation=2, groups=2),
    _case(conv_transpose, reals(2, 2, 3), complexes(2, 3, 2), stride=3, padding=[(1, -2)]),
    Row("convolve", reals(5), complexes(3)),
    Row("convolve", reals(2), reals(5), "same"),
    Row("correlate", complexes(5), complexes(3)),
    Row("correlate", reals(4), reals(5), "same"),
    Case(sliding_dot, reals(2, 5), reals(3)).but(
        reference=lambda x, w: np.lib.stride_tricks.sliding_window_view(x, len(w), -1) @ w,
        without=("empty",),
    ),
]
