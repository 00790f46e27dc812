"""Kernels that are quicker on NumPy than the ones written against any array namespace."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.lib.stride_tricks import sliding_window_view

import pullback as pb
from pullback_numpy._fourier import TRANSFORMS
from pullback_numpy._large import formulas, indexing, products
from pullback_numpy._large.factorisations import factorisation_kernel
from pullback_numpy._large.layouts import is_broadcast
from pullback_numpy._large.reductions import reduce
from pullback_numpy._large.steps import CHEAP
from pullback_numpy._large.sweeps import single, where
from pullback_numpy._pool import MALLOC_BELOW, POOL_FROM

Kernel = Callable[..., Any]


def _dense_below(function: Kernel) -> int:
    """Give the bytes below which NumPy alone is quickest on arrays with no gaps."""
    return MALLOC_BELOW if function in CHEAP else POOL_FROM


def _unary(small: Kernel, large: Kernel) -> Kernel:
    below = _dense_below(small)

    def kernel(x: Any) -> Any:
        if (nbytes := x.nbytes) < POOL_FROM or (nbytes < below and x.flags.forc):
            return small(x)
        return large(x)[0]

    return kernel


@functools.lru_cache(1024)
def _broadcast_size(a: tuple[int, ...], b: tuple[int, ...]) -> int:
    return math.prod(map(max, itertools.zip_longest(a[::-1], b[::-1], fillvalue=1)))


def _binary(small: Kernel, large: Kernel) -> Kernel:
    below = _dense_below(small)

    def kernel(a: Any, b: Any) -> Any:
        x, y = (a, b) if type(a) is ndarray else (b, a)
        if type(x) is not ndarray:
            return small(a, b)
        nbytes = x.nbytes
        if type(y) is not ndarray:
            is_small = nbytes < POOL_FROM or (nbytes < below and x.flags.forc)
        elif x.shape == y.shape:
            is_small = nbytes < POOL_FROM or (
                nbytes < below and x.strides == y.strides and x.flags.forc
            )
        else:  # two small arrays may have a large result
            is_small = _broadcast_size(x.shape, y.shape) * x.itemsize < POOL_FROM
        return small(a, b) if is_small else large(a, b)[0]

    return kernel


def _reduction(function: np.ufunc) -> Kernel:
    small: Any = function.reduce

    def kernel(x: Any, *, axis: tuple[int, ...], keepdims: bool) -> Any:
        if x.nbytes < POOL_FROM:
            return small(x, axis, None, None, keepdims)
        return reduce(function, x, axis, keepdims)

    return kernel


def _broadcast_to(x: Any, *, shape: tuple[int, ...]) -> Any:
    """np.broadcast_to builds an iterator, which takes longer than a small op."""
    if x.shape == shape:
        return x
    x, extra = np.asarray(x), len(shape) - x.ndim
    if not x.shape:
        return _read_only(ndarray(shape, x.dtype, x, 0, (0,) * extra))
    sizes = list(zip(x.shape, shape[extra:], x.strides, strict=False))
    if (
        extra < 0
        or not x.size
        or not x.flags.c_contiguous
        or any(n not in (1, m) for n, m, _ in sizes)
    ):
        return np.broadcast_to(x, shape)
    strides = (0,) * extra + tuple([stride if n == m else 0 for n, m, stride in sizes])
    return _read_only(ndarray(shape, x.dtype, x, 0, strides))


def _read_only(view: Any) -> Any:
    view.setflags(write=False)
    return view


_where_in_blocks = single(np.where, 3)


def _where(condition: Any, a: Any, b: Any) -> Any:
    for x in (a, b, condition):
        if type(x) is ndarray and x.nbytes >= POOL_FROM:
            return _where_in_blocks(condition, a, b)[0]
    return where(condition, a, b)


def _astype(x: Any, *, dtype: np.dtype[Any]) -> Any:
    is_plain = x.nbytes >= POOL_FROM and x.dtype.kind in "bf" and not is_broadcast(x)
    return indexing.cast(x, dtype) if is_plain else x.astype(dtype)


def _take(x: Any, positions: Any, *, axis: int) -> Any:
    if x.flags.c_contiguous:  # or `take` would first copy all of `x`
        return indexing.take(x, positions, axis)
    return x[(*(slice(None),) * axis, positions)]


def _diagonal(x: Any, *, offset: int) -> Any:
    view = x.diagonal(offset)
    view.flags.writeable = x.flags.writeable  # `einsum("ii->i", x)` takes writes
    return view


def _sliding_window(x: Any, *, width: int, axis: int) -> Any:
    return sliding_window_view(x, width, axis)


_multiply_in_blocks = single(np.multiply, 2)


def _multiply_large(a: Any, b: Any) -> Any:
    # The gradient of a sum is one number, broadcast, and that number is often 1.
    if type(a) is type(b) is ndarray and not any(a.strides) and a.dtype.kind == "f":
        is_alike = (a.shape, a.dtype) == (b.shape, b.dtype) and b.flags.c_contiguous
        if is_alike and a.flat[0] == 1:
            return (b,)
    return _multiply_in_blocks(a, b)


_exp_in_blocks = single(np.exp, 1)


def _exp_large(x: Any) -> Any:
    if x.dtype.char == "F" and x.flags.c_contiguous:
        return (formulas.complex64_exp(x),)
    return _exp_in_blocks(x)


def _matmul(a: Any, b: Any) -> Any:
    if a.nbytes + b.nbytes < 4096:  # BLAS does not share so small a product among its threads
        return np.matmul(a, b)
    return products.matmul(a, b)


KERNELS: dict[str, Kernel] = {
    **TRANSFORMS,
    "all": _reduction(np.logical_and),
    "any": _reduction(np.logical_or),
    "astype": _astype,
    "broadcast_to": _broadcast_to,
    "diagonal": _diagonal,
    "exp": _unary(np.exp, _exp_large),
    "matmul": _matmul,
    "max": _reduction(np.maximum),
    "min": _reduction(np.minimum),
    "multiply": _binary(np.multiply, _multiply_large),
    "sliding_window": _sliding_window,
    "sum": _reduction(np.add),
    "take": _take,
    "tanh_slope": _binary(lambda head, y: (1 - y * y) * head, formulas.tanh_slope),
    "where": _where,
}


def find_kernel(op: pb.Op, backend: pb.Backend) -> Kernel | None:
    if op.name in KERNELS:
        return KERNELS[op.name]
    if op.name.startswith("linalg.") and op.trusted:
        usual = pb.extend.declared_kernel(op, backend)
        return usual and factorisation_kernel(op.name, usual)
    if op.forward is not None:
        large = formulas.KERNELS.get(op.name)
        return large and _unless_small(large, op.forward, backend)
    ufunc = getattr(np, op.name, None)
    if isinstance(ufunc, np.ufunc) and ufunc.signature is None and ufunc.nout == 1:
        wrap = {1: _unary, 2: _binary}.get(ufunc.nin)
        return wrap and wrap(ufunc, single(ufunc, ufunc.nin))
    return None


def _unless_small(large: Kernel, forward: Kernel, backend: pb.Backend) -> Kernel:
    """`large` gets a large first input of float32 or float64, and may decline with None."""
    wanted = () if isinstance(forward, np.ufunc) else inspect.signature(forward).parameters
    supplied = {name: x for name, x in (("xp", np), ("backend", backend)) if name in wanted}
    usual = functools.partial(forward, **supplied)

    def kernel(x: Any, *others: Any, **settings: Any) -> Any:
        is_large = type(x) is ndarray and x.nbytes >= POOL_FROM and x.dtype.char in "fd"
        result = large(x, *others, **settings) if is_large else None
        return usual(x, *others, **settings) if result is None else result

    return kernel
