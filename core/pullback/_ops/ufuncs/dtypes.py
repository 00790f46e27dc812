"""Questions about dtypes, asked of tensors or of the dtypes themselves."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback._graph.tensor import Tensor, TensorLike, Weak

__all__ = ["can_cast", "finfo", "iinfo", "iscomplexobj", "isdtype", "isrealobj", "result_type"]


def _dtype(thing: TensorLike) -> Any:
    return thing.dtype if isinstance(thing, Tensor | np.ndarray) else thing


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    """The dtype that NumPy's promotion gives."""
    return np.result_type(
        *(x.dtype.type(0).item() if type(x) is Weak else _dtype(x) for x in arrays_and_dtypes)
    )


def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    """Whether the casting rule allows the cast."""
    return np.can_cast(_dtype(from_), to, casting)


def iscomplexobj(x: Any) -> bool:
    """Whether the dtype is complex, whatever the values."""
    if isinstance(x, list | tuple):
        return any(map(iscomplexobj, x))
    return x.dtype.kind == "c" if isinstance(x, Tensor) else np.iscomplexobj(x)


def isrealobj(x: Any) -> bool:
    """Whether the dtype is not complex, whatever the values."""
    return not iscomplexobj(x)


def finfo(type: Any, /) -> np.finfo[Any]:
    """The limits of a floating dtype."""
    return np.finfo(_dtype(type))


def iinfo(type: Any, /) -> np.iinfo[Any]:
    """The limits of an integer dtype."""
    return np.iinfo(_dtype(type))


isdtype = np.isdtype
