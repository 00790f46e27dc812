"""Kernels that are several elementwise steps, which a sweep takes in one pass."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from pullback_numpy._large.indexing import concatenate
from pullback_numpy._large.layouts import Shape
from pullback_numpy._large.reductions import accumulate, reduce
from pullback_numpy._large.steps import Step
from pullback_numpy._large.sweeps import Sweep, single
from pullback_numpy._pool import pool


class _Symbol(NDArrayOperatorsMixin):
    """An input of a formula, or the result of one of its `steps`."""

    def __init__(self, steps: list[tuple[_Symbol, Any, Sequence[Any]]]) -> None:
        self._steps = steps

    def __array_ufunc__(self, function: Any, method: str, *operands: Any) -> _Symbol:
        self._steps.append((result := _Symbol(self._steps), function, operands))
        return result

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> _Symbol:
        return self.__array_ufunc__(function, "__call__", *operands)


def swept(formula: Callable[..., Any]) -> Callable[..., Sequence[Any]]:
    """Make a sweep's `run` of a function that applies ufuncs and `np.where`, and gives a tuple."""

    @functools.cache
    def trace() -> tuple[Sweep, list[float]]:
        steps: list[tuple[_Symbol, Any, Sequence[Any]]] = []
        inputs = [_Symbol(steps) for _ in range(formula.__code__.co_argcount)]
        results = formula(*inputs)
        numbers = [x for _, _, operands in steps for x in operands if type(x) is not _Symbol]
        places = {id(x): n for n, x in enumerate([*inputs, *numbers, *(step[0] for step in steps)])}
        numbered = [Step(f, tuple(places[id(x)] for x in operands)) for _, f, operands in steps]
        return Sweep(numbered, [places[id(x)] for x in results]), numbers

    def run(*inputs: Any, into: tuple[Any, ...] = ()) -> Sequence[Any]:
        sweep, numbers = trace()
        return sweep.run(*inputs, *numbers, into=into)

    return run


tanh_slope = swept(lambda head, y: ((1 - y * y) * head,))
_expit_slope = swept(lambda head, y: ((1 - y) * y * head,))
_expit = swept(lambda x: (1 / (1 + np.exp(-x)),))
_maximum, _rint = single(np.maximum, 2), single(np.rint, 1)


@swept
def _exp_of_parts(real: Any, imag: Any) -> tuple[Any, ...]:
    size = np.exp(real)
    return size * np.cos(imag), size * np.sin(imag), (abs(real) < 80) & (abs(imag) < math.inf)


def complex64_exp(z: Any) -> Any:
    """NumPy calls the C library for each element, though it has vector code for the parts."""
    out, is_tame = pool.empty(z.shape, z.dtype), pool.empty(z.shape, np.dtype(bool))
    _exp_of_parts(z.real, z.imag, into=(out.real, out.imag, is_tame))
    return out if is_tame.all() else np.exp(z, out=out, where=~is_tame)


_exp_below = swept(lambda x, peak: (np.exp(x - peak),))
_less_both = swept(lambda x, peak, logarithm: (x - peak - logarithm,))
_divide = single(np.divide, 2)


def _terms(x: Any, axis: Shape) -> tuple[Any, Any, Any] | None:
    """Give the peak, `exp(x - peak)` and its sum, if every peak is finite."""
    if not np.isfinite(peak := reduce(np.maximum, x, axis, True)).all():
        return None
    (terms,) = _exp_below(x, peak)
    return peak, terms, reduce(np.add, terms, axis, True)


def _softmax(x: Any, *, axis: Shape) -> Any:
    if (found := _terms(x, axis)) is None:
        return None
    _, terms, total = found
    return _divide(terms, total, into=(terms,))[0]


def _log_softmax(x: Any, *, axis: Shape) -> Any:
    if (found := _terms(x, axis)) is None:
        return None
    peak, terms, total = found
    return _less_both(x, peak, np.log(total), into=(terms,))[0]


def _logsumexp(x: Any, *, axis: Shape, keepdims: bool) -> Any:
    if (found := _terms(x, axis)) is None:
        return None
    peak, _, total = found
    result = np.log(total) + peak
    return result if keepdims else result.squeeze(axis)


_square, _sqrt = single(np.square, 1), single(np.sqrt, 1)


def _is_within(x: Any, low: Any, high: float) -> bool:
    return bool(low < x.min() and x.max() < high)


@np.errstate(all="ignore")
def _euclidean_norm(x: Any, *, axis: Shape) -> Any:
    squares, limits = reduce(np.add, _square(x)[0], axis, True), np.finfo(x.dtype)
    return _sqrt(squares)[0] if _is_within(squares, limits.tiny / limits.eps, math.inf) else None


@np.errstate(all="ignore")
def _norm_slope(x: Any, length: Any, *, axis: Shape) -> Any:
    return _divide(x, length)[0] if _is_within(length, np.finfo(x.dtype).tiny, math.inf) else None


@functools.cache
def _scipy_function(name: str, count: int) -> Callable[..., Sequence[Any]]:
    import scipy.special

    return single(getattr(scipy.special, name), count)


def _special(name: str, x: Any, *others: Any) -> Any:
    """SciPy's loops are slow enough for threads to pay, but a helper thread cannot raise."""
    special = sys.modules.get("scipy.special")  # or the op's own forward will import it
    if special is None or any(getattr(y, "dtype", None) != x.dtype for y in others):
        return None
    if any(action != "ignore" for cause, action in special.geterr().items() if cause != "memory"):
        return None
    return _scipy_function(name, 1 + len(others))(x, *others)[0].astype(x.dtype, copy=False)


@swept
def _float32_ndtr(x: Any) -> tuple[Any, ...]:
    """The tail is the normal density times a minimax rational function, which is off by 6e-9."""
    a = np.minimum(abs(x), 14.5)
    above = (((0.0040856068 * a + 0.0404418497) * a + 0.182690257) * a + 0.437595137) * a + 0.5
    below = (((0.010240975 * a + 0.101379262) * a + 0.468025267) * a + 1.2002974) * a + 1.67307512
    # `high` has 12 bits, so its square is exact. exp would magnify the rounding of `a * a` itself.
    high = (a + 32768) - 32768
    rest = np.exp((high - a) * (high + a) * 0.5)
    tail = above / (below * a + 1) * rest * np.exp(high * high * -0.5)
    return (np.where(x > 0, 1 - tail, tail),)


def _ndtr(x: Any) -> Any:
    """GELU's gate. SciPy takes float32 one element at a time, and in double precision."""
    return _float32_ndtr(x)[0] if x.dtype == np.float32 else _special("ndtr", x)


_SPECIAL = """
    betaln entr erf erfc erfcinv erfcx erfinv exp1 expi exprel gamma gammainc gammaincc gammaln i0
    i0e i1 i1e iv ive j0 j1 jv k0 k0e k1 k1e kl_div kv kve log_ndtr ndtri psi rel_entr rgamma
    xlog1py xlogy y0 y1 yv
""".split()  # noqa: SIM905

KERNELS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_special, name) for name in _SPECIAL},
    "concatenate": concatenate,
    "cumprod": functools.partial(accumulate, np.multiply),
    "cumsum": functools.partial(accumulate, np.add),
    "euclidean_norm": _euclidean_norm,
    "expit": lambda x: _expit(x)[0],
    "expit_slope": lambda head, y: _expit_slope(head, y)[0],
    "log_softmax_along": _log_softmax,
    "logsumexp_along": _logsumexp,
    "ndtr": _ndtr,
    "norm_slope": _norm_slope,
    "relu": lambda x: _maximum(x, 0)[0],
    "round": lambda x, decimals: None if decimals else _rint(x)[0],
    "softmax_along": _softmax,
}
"""For a large first input of float32 or float64. None leaves the work to the op's own forward."""
