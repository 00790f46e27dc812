"""What native code takes from the BLAS that NumPy has loaded, by its public functions."""

from __future__ import annotations

import ctypes
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

# How builds spell a name, and whether their integers then have 64 bits.
_SPELLINGS = (
    ("scipy_{}64_", True),  # NumPy's wheels
    ("{}$NEWLAPACK$ILP64", True),  # Accelerate
    ("{}64_", True),
    ("{}_64", True),  # MKL
    ("scipy_{}", False),
    ("{}", False),
)


class Blas(NamedTuple):
    """Addresses of C functions. Whatever was not found is 0."""

    sgemm: int = 0
    dgemm: int = 0
    takes_int64: bool = False
    thread_count: int = 0
    """Only OpenBLAS has this. Its limit holds for our threads too."""
    set_thread_count: int = 0
    """Only if its threads are its own, and not OpenMP's."""


@cache
def find_blas() -> Blas:
    # A search that starts at NumPy's own extension also covers the libraries that it links.
    with suppress(OSError):
        numpy = ctypes.CDLL(_multiarray_umath.__file__)
        for spelling, takes_int64 in _SPELLINGS:
            with suppress(AttributeError):
                return _read(numpy, spelling, takes_int64)
    return Blas()


def _read(numpy: ctypes.CDLL, spelling: str, takes_int64: bool) -> Blas:
    sgemm, dgemm = (address_of(numpy[spelling.format(f"cblas_{x}gemm")]) for x in "sd")
    with suppress(AttributeError):
        configuration = numpy[spelling.format("openblas_get_config")]
        configuration.restype = ctypes.c_char_p
        thread_count = address_of(numpy[spelling.format("openblas_get_num_threads")])
        has_own_threads = numpy[spelling.format("openblas_get_parallel")]() == 1
        setter = address_of(numpy[spelling.format("openblas_set_num_threads")]) * has_own_threads
        return Blas(sgemm, dgemm, b"USE64BITINT" in configuration(), thread_count, setter)
    return Blas(sgemm, dgemm, takes_int64)


def address_of(function: ctypes._CFuncPtr) -> int:  # type: ignore[name-defined]
    return ctypes.cast(function, ctypes.c_void_p).value or 0
