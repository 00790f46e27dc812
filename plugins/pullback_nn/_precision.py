"""The dtypes in which layers compute.

Half precision stores values, and single precision computes with them:
float16 ends at 65,504, so the square of 256 overflows, and a running sum of ones stops at 2,048.
"""

from __future__ import annotations

import functools
import inspect
import threading
import warnings
from collections.abc import Callable, Iterable
from traceback import walk_stack
from typing import Any, ParamSpec, TypeVar

import numpy as np

import pullback as pb
from pullback_nn._module import Module

P = ParamSpec("P")
R = TypeVar("R")

HALF, DOUBLE = np.dtype(np.float16), np.dtype(np.float64)
_NARROW = HALF, np.dtype(np.float32)
_OURS = "pullback", "pullback_nn"
_warned = threading.Event()


def warn_if_widened(x: pb.Tensor, weight: Any) -> None:
    """Warn once in a process, since every layer after the first would say the same."""
    if x.dtype == DOUBLE and getattr(weight, "dtype", DOUBLE) in _NARROW and not _warned.is_set():
        warnings.warn(
            f"a float64 input has reached a layer with {weight.dtype} weights, so the model "
            f"computes in float64, which is slower. Cast the input with .astype(pb.{weight.dtype}),"
            " or the model with .to(pb.float64).",
            stacklevel=_depth_of_caller(),
        )
        _warned.set()


def _depth_of_caller() -> int:
    """Give the `stacklevel`, for this function's caller, of the nearest code that is not ours."""
    frames = walk_stack(inspect.currentframe())
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames)
    return next((n for n, name in enumerate(packages) if name not in _OURS), 1)


def working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in which to compute with values of this one, and to keep their statistics."""
    return np.dtype(np.float32) if dtype == HALF else dtype


def widened(x: Any) -> Any:
    """Give a float16 array as float32, and anything else as it is."""
    return x.astype(np.float32) if _any_half((x,)) else x


def widening(*, but: tuple[str, ...] = ()) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Have a function, or a module's `forward`, take its float16 arguments as float32.

    Its results are rounded to float16 once, at the end, unless another argument or a parameter of
    the module is wider. Gradients pass the same casts, so backward is in float32 too.

    Args:
        but: Arguments that are passed as they are, and have no say in the results' dtype.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        names = list(inspect.signature(function).parameters)
        exempt = {*but, *map(names.index, but)}

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            if not (_any_half(args) or (kwargs and _any_half(kwargs.values()))):
                return function(*args, **kwargs)
            given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
            operands, structure = pb.tree.flatten([given[k] for k in given if k not in exempt])
            # An array that is given twice stays one array, which self-attention looks for.
            wide = {key: widened(x) for key, x in {id(x): x for x in operands}.items()}
            replacements = pb.tree.unflatten(structure, [wide[id(x)] for x in operands])
            given.update(zip([k for k in given if k not in exempt], replacements, strict=True))
            positional: Any = [given.pop(n) for n in range(len(args))]
            results = function(*positional, **given)
            return pb.tree.map(_narrowed, results) if _promote_to_half(operands) else results

        return call

    return decorate


def _any_half(values: Iterable[Any]) -> bool:
    for x in values:
        while isinstance(x, (list, tuple)) and x:
            x = x[0]
        if not isinstance(x, Module) and getattr(x, "dtype", None) == HALF:
            return True
    return False


def _promote_to_half(operands: list[Any]) -> bool:
    """Whether a float32 result owes its dtype to widening alone.

    Operands of 64 bits need no look: they either give a result of 64 bits, or are indices or
    weakly typed numbers.
    """
    arrays = (a for x in operands for a in (x.parameters() if isinstance(x, Module) else [x]))
    dtypes = {np.promote_types(a.dtype, HALF) for a in arrays if hasattr(a, "dtype")}
    return HALF in dtypes and dtypes.isdisjoint(map(np.dtype, (np.float32, np.complex64)))


def _narrowed(x: pb.Tensor) -> pb.Tensor:
    return x.astype(HALF) if x.dtype == np.float32 else x
