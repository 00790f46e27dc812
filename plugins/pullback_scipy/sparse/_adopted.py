"""Passing between SciPy's sparse matrices, which hold constants, and ours, in adopted code."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import scipy
from pullback_scipy._operands import device_of
from pullback_scipy._sparse import SparseMatrix
from pullback_scipy.sparse._base import Sparse, as_sparse
from pullback_scipy.sparse._entries import known

_FILLED_LATER = ("todok", "tolil")
_WRITING = ("setdiag", "__imul__", "__itruediv__")


def always(stand_in: Any) -> Any:
    """Have a stand-in see the calls that meet no tensor too. It declines with NotImplemented."""
    stand_in.always = True
    return stand_in


def varies(x: Any) -> bool:
    """Whether it is a tensor, or a matrix of one, that SciPy could not take."""
    x = x.values if isinstance(x, SparseMatrix) else x
    return isinstance(x, Tensor) and ((x.device != "cpu" and x.ndim > 0) or known(x) is None)


def _is_ours(x: Any) -> bool:
    return isinstance(x, SparseMatrix) or varies(x)


class _Borrowed:
    """Does the operators and methods of a SciPy matrix for tensors, and otherwise declines."""

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def method(*args: Any, **kwargs: Any) -> Any:
            given = [*filter(_is_ours, (*args, *kwargs.values()))]
            if not given and name not in _FILLED_LATER:
                return NotImplemented
            if name in _WRITING:
                raise pb.errors.TrackingError(
                    f"{name} would write a tensor into a SciPy matrix, and drop its gradient. "
                    "Make a new matrix, as `a = a * t` does, or fill the result of a.tolil()."
                )
            return getattr(as_sparse(self._matrix, device_of(given)), name)(*args, **kwargs)

        return method


@always
def borrowed(matrix: Any) -> _Borrowed:
    """It is no class, which would have to declare each method."""
    return _Borrowed(matrix)


class Sharing(type):
    """Stands for a class that shares the memory of its `data`.

    A tensor that is constant now may be filled later, and SciPy's class would have taken a copy.
    """

    always = True
    ours: type[Sparse]

    def __call__(cls, arg1: Any, *args: Any, **kwargs: Any) -> Any:
        parts = arg1 if isinstance(arg1, tuple) else ()
        is_shared = len(parts) == (2 if cls.ours.format == "coo" else 3)
        is_fillable = is_shared and isinstance(parts[0], Tensor) and parts[0].ndim == 1
        if is_fillable or isinstance(arg1, SparseMatrix) or any(map(varies, _leaves(arg1))):
            return cls.ours(arg1, *args, **kwargs)
        return NotImplemented

    def __instancecheck__(cls, thing: object) -> bool:
        return isinstance(thing, cls.ours)


def _leaves(given: Any) -> list[Any]:
    return pb.tree.flatten(given)[0] if isinstance(given, tuple | list) else [given]


def for_scipy(x: Any) -> Any:
    """Give a constant of ours as SciPy would have had it. A tracked one is a `TrackingError`."""
    if isinstance(x, SparseMatrix):
        return x.with_values(np.array(x.values.to("cpu"))).to_scipy()
    return np.array(x)[()] if isinstance(x, Tensor) else x


def left_to_scipy(module: str, ours: Collection[str]) -> dict[str, Callable[..., Any]]:
    """Give each function that we lack a stand-in, so that it takes our matrices of constants."""

    def stand_in(name: str) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                given = [*map(for_scipy, args)]
                options = {key: for_scipy(x) for key, x in kwargs.items()}
            except pb.errors.TrackingError as error:
                raise pb.errors.TrackingError(
                    f"scipy.{module}.{name} has no version for tensors, and would drop the "
                    "gradient. If its result needs none, pass x.detach(), or for a sparse matrix "
                    "a.with_values(a.values.detach())."
                ) from error
            return getattr(scipy(module), name)(*given, **options)

        return call

    members = {name: getattr(scipy(module), name) for name in scipy(module).__all__}
    return {
        name: stand_in(name)
        for name, member in members.items()
        if name not in ours and (inspect.isroutine(member) or name.startswith("bsr_"))
    }
