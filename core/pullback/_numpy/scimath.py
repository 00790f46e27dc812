"""`np.emath`: functions that turn complex where the real one is not defined."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import pullback as pb
from pullback._graph.operands import common_device
from pullback._graph.tensor import Tensor, TensorLike


def _widened(x: TensorLike, is_outside: Callable[[Any], Any] = lambda x: x < 0) -> Tensor:
    x = pb.asarray(x)
    if x.dtype.kind == "c" or not is_outside(x).any():
        return x
    return x.astype(np.result_type(x.dtype, np.complex64))


def _past_one(x: Tensor) -> Tensor:
    return abs(x) > 1


def sqrt(x: TensorLike) -> Tensor:
    return pb.sqrt(_widened(x))


def log(x: TensorLike) -> Tensor:
    return pb.log(_widened(x))


def log2(x: TensorLike) -> Tensor:
    return pb.log2(_widened(x))


def log10(x: TensorLike) -> Tensor:
    return pb.log10(_widened(x))


def logn(n: TensorLike, x: TensorLike) -> Tensor:
    device = common_device((n, x), "logn")
    return log(pb.asarray(x, device=device)) / log(pb.asarray(n, device=device))


def power(x: TensorLike, p: TensorLike) -> Any:
    device = common_device((x, p), "power")
    x, p = pb.asarray(x, device=device), pb.asarray(p, device=device)
    return pb.power(_widened(x), p * 1.0 if (p < 0).any() else p)


def arcsin(x: TensorLike) -> Tensor:
    return pb.arcsin(_widened(x, _past_one))


def arccos(x: TensorLike) -> Tensor:
    return pb.arccos(_widened(x, _past_one))


def arctanh(x: TensorLike) -> Tensor:
    return pb.arctanh(_widened(x, _past_one))
