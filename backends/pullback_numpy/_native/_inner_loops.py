"""The inner loops of NumPy's own ufuncs, which eager.c calls so as to give NumPy's bits."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np

DType = np.dtype[Any]
Loop = tuple[int, int, int]
"""The addresses of a strided loop, and of the context and the data that it takes."""


class Unsupported(Exception):
    """NumPy must do it."""


class _CallInfo(ctypes.Structure):
    _fields_ = (
        ("loop", ctypes.c_size_t),
        ("context", ctypes.c_size_t),
        ("data", ctypes.c_size_t),
        ("needs_python", ctypes.c_bool),
    )


_open_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(_CallInfo), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_capsules: list[object] = []


@functools.cache
def numpy_loop(function: Any, dtypes: tuple[DType, ...]) -> Loop:
    """Give a ufunc's own inner loop. Those on integers are left out, since some of them raise."""
    if any(dtype.char not in "?fdFD" for dtype in dtypes):
        raise Unsupported
    try:
        _, capsule = function._resolve_dtypes_and_context(dtypes)
        function._get_strided_loop(capsule)
        # NumPy renames the capsule when its layout changes.
        info = _open_capsule(capsule, b"numpy_1.24_ufunc_call_info").contents
    except (AttributeError, TypeError, ValueError):
        raise Unsupported from None
    if info.needs_python:
        raise Unsupported
    _capsules.append(capsule)
    return info.loop, info.context, info.data
