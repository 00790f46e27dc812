"""What the array API standard asks for beyond NumPy's own functions."""

from __future__ import annotations

import types
from typing import Any

import numpy as np

import pullback as pb
from pullback._graph.tensor import Tensor

VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")

_DTYPES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64
    complex128"""
_FUNCTIONS = """abs acos acosh add all any arange argmax argmin asarray asin asinh astype atan atan2
    atanh bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
    broadcast_to can_cast ceil concat conj copysign cos cosh count_nonzero
    cumulative_prod cumulative_sum diff divide empty empty_like equal exp expand_dims expm1 eye
    flip floor floor_divide from_dlpack full full_like greater greater_equal hypot iinfo imag
    isdtype isfinite isinf isnan less less_equal linspace log log10 log1p log2 logaddexp logical_and
    logical_not logical_or logical_xor matmul matrix_transpose max maximum mean min minimum
    moveaxis multiply negative nextafter nonzero not_equal ones ones_like permute_dims positive pow
    prod real reciprocal remainder repeat reshape result_type roll round searchsorted sign signbit
    sin sinh sqrt square squeeze stack std subtract sum take take_along_axis tan tanh tensordot tile
    tril triu trunc unique_all unique_counts unique_inverse unique_values unstack var vecdot where
    zeros zeros_like"""
NAMES = f"{_DTYPES} {_FUNCTIONS} e inf nan newaxis pi fft linalg".split()
"""The standard's names that pullback's own serve as they are."""


def argsort(
    x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    """The indices that sort `x`. Equal elements keep their order in either direction."""
    return pb.argsort(x, axis, descending=descending)


def sort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """A sorted copy of `x`. Equal elements keep their order in either direction."""
    return pb.sort(x, axis, descending=descending)


def broadcast_arrays(*arrays: Tensor) -> list[Tensor]:
    """The arrays in their common shape."""
    return list(pb.broadcast_arrays(*arrays))


def meshgrid(*arrays: Tensor, indexing: Any = "xy") -> list[Tensor]:
    """Coordinate matrices from coordinate vectors."""
    return list(pb.meshgrid(*arrays, indexing=indexing))


def clip(x: Tensor, /, min: Any = None, max: Any = None) -> Tensor:
    """Limit the values to an interval. Unlike NumPy's, the result has the dtype of `x`."""
    clipped = pb.astype(pb.clip(x, min, max), x.dtype, copy=False)
    return clipped if clipped.ndim else clipped.copy()  # no scalar, for SciPy 1.16 writes to it


def finfo(type: Any, /) -> Any:
    """The limits of a floating dtype, as Python numbers."""
    own = pb.finfo(type)
    limits = {name: float(getattr(own, name)) for name in ("eps", "max", "min", "smallest_normal")}
    return types.SimpleNamespace(bits=own.bits, dtype=own.dtype, **limits)


class Info:
    """The standard's inspection utilities."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return pb.default_device()

    def devices(self) -> list[str]:
        return list(pb.devices())

    def default_dtypes(self, *, device: str | None = None) -> dict[str, Any]:
        return {
            "real floating": np.dtype(np.float64),
            "complex floating": np.dtype(np.complex128),
            "integral": np.dtype(np.intp),
            "indexing": np.dtype(np.intp),
        }

    def dtypes(self, *, device: str | None = None, kind: Any = None) -> dict[str, Any]:
        every = {name: np.dtype(name) for name in _DTYPES.split()}
        return {name: own for name, own in every.items() if kind is None or np.isdtype(own, kind)}
