"""What stands for a SciPy sparse matrix whose operator or method has met a tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pullback as pb
from pullback import Tensor
from pullback_scipy._sparse import SparseMatrix
from pullback_scipy.sparse._base import as_sparse
from pullback_scipy.sparse._entries import known

_FILLED_LATER = ("todok", "tolil")
_WRITING = ("setdiag", "__imul__", "__itruediv__")


def borrowed(matrix: Any) -> Any:
    """Give an object whose methods do the matrix's for tensors, and otherwise decline."""
    return _Borrowed(matrix)


vars(borrowed)["always"] = True


class _Borrowed:
    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def method(*args: Any, **kwargs: Any) -> Any:
            given = [x for x in (*args, *kwargs.values()) if _varies(x)]
            if not given and name not in _FILLED_LATER:
                return NotImplemented
            if name in _WRITING:
                raise pb.errors.TrackingError(
                    f"{name} would write a tensor into a SciPy matrix, and drop its gradient. "
                    "Make a new matrix, as `a = a * t` does, or fill the result of a.tolil()."
                )
            held = (x if isinstance(x, Tensor) else x.values for x in given)
            device = next((x.device for x in held if x.device != "cpu"), None)
            return getattr(as_sparse(self._matrix, device), name)(*args, **kwargs)

        return method


def _varies(x: Any) -> bool:
    if isinstance(x, Tensor):
        return (x.device != "cpu" and x.ndim > 0) or known(x) is None
    return isinstance(x, SparseMatrix)
