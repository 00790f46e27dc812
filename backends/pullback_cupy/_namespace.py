"""CuPy under NumPy's names, with NumPy's answers where CuPy has none or another."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback_cupy import _devices
from pullback_cupy._corrections import UFUNCS, Corrected
from pullback_cupy._linalg import Linalg
from pullback_cupy._overlay import Overlay

_LOGICAL = frozenset({"logical_and", "logical_or", "logical_xor", "logical_not"})
_HALF = np.dtype(np.float16)


class Namespace(Overlay):
    """What kernels get as `xp` on a GPU."""

    errstate = np.errstate  # a GPU gives no floating-point warnings, so it has none to silence

    def __init__(self, cupy: Any, cupyx: Any) -> None:
        super().__init__(cupy)
        self.linalg = Linalg(cupy, cupyx)

    def _find(self, name: str) -> Any:
        function = super()._find(name)
        if name in _LOGICAL:
            return self._on_truths(function)
        if name in UFUNCS:
            function = Corrected(self._module, function, name, UFUNCS[name])
        return function

    def from_dlpack(self, x: Any, /, **options: Any) -> Any:
        """CuPy would go back to the current device, and so make a context there."""
        cupy = self._module
        if not hasattr(x, "__dlpack_device__"):  # a bare capsule
            return cupy.from_dlpack(x, **options)
        with _devices.current(cupy.cuda, x.__dlpack_device__()[1]):
            return cupy.from_dlpack(x, **options)

    # Elementwise

    def _on_truths(self, ufunc: Any) -> Callable[..., Any]:
        """CuPy takes no complex values, and reads a negative integer beside a uint64 as False."""
        array = self._module.ndarray

        def logical(*args: Any, **options: Any) -> Any:
            truths = [
                x.astype(bool, copy=False) if isinstance(x, array) else bool(x)
                for x in args[: ufunc.nin]
            ]
            return ufunc(*truths, *args[ufunc.nin :], **options)

        return logical

    def divmod(self, a: Any, b: Any, /) -> tuple[Any, Any]:
        return self.floor_divide(a, b), self.remainder(a, b)

    def isclose(self, a: Any, b: Any, *args: Any, **options: Any) -> Any:
        """CuPy takes a Python float for a float64, which no float32 of 0.1 equals."""
        cupy = self._module
        dtype = cupy.result_type(a, b, 1.0)
        return cupy.isclose(cupy.asarray(a, dtype), cupy.asarray(b, dtype), *args, **options)

    def round(self, a: Any, decimals: int = 0, **options: Any) -> Any:
        """CuPy rounds an integer to tens and beyond in float32."""
        cupy = self._module
        if decimals < 0 and cupy.result_type(a).kind in "iu" and not options:
            return cupy.round(cupy.asarray(a, float), decimals).astype(cupy.result_type(a))
        return cupy.round(a, decimals, **options)

    def spacing(self, x: Any, /) -> Any:
        cupy = self._module
        x = x.astype(np.result_type(x.dtype, np.float16), copy=False)
        away = cupy.where(x < 0, -np.inf, np.inf).astype(x.dtype)
        return cupy.nextafter(x, away) - x

    def where(self, condition: Any, a: Any, b: Any, /) -> Any:
        """CuPy needs an array as the condition."""
        cupy = self._module
        if not isinstance(condition, cupy.ndarray):
            condition = cupy.full((), bool(condition), dtype=bool)
        return cupy.where(condition, a, b)

    # Sums and products. CuPy keeps a running total of float16 in float16, and NumPy in float32.

    def sum(
        self, a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
    ) -> Any:
        if a.dtype == _HALF and dtype is out is None:
            return a.sum(axis, np.float32, None, keepdims).astype(_HALF)
        return a.sum(axis, dtype, out, keepdims)

    def prod(
        self, a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
    ) -> Any:
        if a.dtype == _HALF and dtype is out is None:
            return a.prod(axis, np.float32, None, keepdims).astype(_HALF)
        return a.prod(axis, dtype, out, keepdims)

    def matmul(self, a: Any, b: Any, /, *args: Any, **options: Any) -> Any:
        """A row times a column is the one product that does not go to cuBLAS."""
        matmul = self._module.matmul
        if (
            a.dtype == _HALF == b.dtype
            and a.size == a.shape[-1] == b.size
            and not (args or options)
        ):
            return matmul(a.astype(np.float32), b.astype(np.float32)).astype(_HALF)
        return matmul(a, b, *args, **options)

    @functools.cached_property
    def _dot(self) -> Any:
        return self._module.ReductionKernel(
            "T x, T y", "T out", "x * y", "a + b", "out = a", "0", "pullback_dot"
        )

    def convolve(self, a: Any, v: Any, mode: str = "full") -> Any:
        """CuPy goes by an FFT, which spreads one NaN to every output and drowns small values."""
        cupy = self._module
        dtype = cupy.result_type(a, v)
        is_sequences = a.ndim == v.ndim == 1 and a.size and v.size
        if dtype.kind not in "fc" or not is_sequences or mode not in ("full", "same", "valid"):
            return cupy.convolve(a, v, mode)  # it adds integers directly, and has the errors
        wide = np.promote_types(dtype, np.float32)
        signal, window = (
            x.astype(wide, copy=False) for x in ((a, v) if a.size >= v.size else (v, a))
        )
        margin = window.size - 1
        if mode != "valid":
            half = margin // 2
            signal = cupy.pad(signal, margin if mode == "full" else (margin - half, half))
        stretches = cupy.lib.stride_tricks.as_strided(
            signal, (signal.size - margin, window.size), signal.strides * 2
        )
        return self._dot(stretches, window[::-1], axis=-1).astype(dtype, copy=False)

    # Order

    def _with_nans_last(self, a: Any) -> Any:
        """CuPy sorts a single row by its bits, and a GPU's own NaN has the sign bit set."""
        cupy = self._module
        return cupy.where(cupy.isnan(a), np.nan, a) if a.dtype.char in "fd" else a

    def sort(self, a: Any, *args: Any, **options: Any) -> Any:
        return self._module.sort(self._with_nans_last(a), *args, **options)

    def argsort(self, a: Any, *args: Any, **options: Any) -> Any:
        return self._module.argsort(self._with_nans_last(a), *args, **options)

    def unique(
        self,
        ar: Any,
        return_index: bool = False,
        return_inverse: bool = False,
        return_counts: bool = False,
        axis: int | None = None,
        *,
        equal_nan: bool = True,
    ) -> Any:
        cupy, extras = self._module, (return_index, return_inverse, return_counts)
        if axis is None:
            return cupy.unique(self._with_nans_last(ar), *extras, equal_nan=equal_nan)
        # CuPy orders slices by a subtraction that can overflow, and waits for each comparison.
        found = np.unique(cupy.ascontiguousarray(ar).get(), *extras, axis, equal_nan=equal_nan)  # type: ignore[call-overload]
        return tuple(map(cupy.asarray, found)) if any(extras) else cupy.asarray(found)

    def searchsorted(self, a: Any, v: Any, *args: Any, **options: Any) -> Any:
        """CuPy compares by C's rules, by which -1 exceeds an unsigned integer."""
        cupy = self._module
        if isinstance(v, cupy.ndarray):
            a, v = (x.astype(cupy.result_type(a, v), copy=False) for x in (a, v))
        return cupy.searchsorted(a, v, *args, **options)
