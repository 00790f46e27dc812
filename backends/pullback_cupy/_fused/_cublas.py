"""cuBLAS on raw addresses, with a stream and a workspace of our choosing, as a capture needs."""

from __future__ import annotations

import ctypes
import importlib
from collections.abc import Sequence
from ctypes import byref, c_double, c_float, c_int, c_longlong, c_size_t, c_void_p
from functools import cache
from typing import Any

from pullback_cupy._fused._schedule import WORKSPACE_BYTES, Gemm

_OPERAND = (c_void_p, c_int, c_longlong)  # data, leading dimension, batch stride
_GEMM = (c_void_p, *[c_int] * 5, c_void_p, *_OPERAND, *_OPERAND, c_void_p, *_OPERAND, c_int)
_SIGNATURES = {
    "cublasCreate_v2": (c_void_p,),
    "cublasSetStream_v2": (c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
    "cublasSgemmStridedBatched": _GEMM,
    "cublasDgemmStridedBatched": _GEMM,
}


def _find() -> Any:
    """The library that CuPy itself uses, found in the way that CuPy finds it."""
    pathfinder = importlib.import_module("cuda.pathfinder")
    return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)


@cache
def load() -> Any:
    library = _find()
    for name, argtypes in _SIGNATURES.items():
        getattr(library, name).argtypes = argtypes
    return library


def _call(name: str, *args: object) -> None:
    if status := getattr(load(), name)(*args):
        raise RuntimeError(f"{name} failed with cuBLAS status {status}")


class Handle:
    """One device's handle. It has one stream and one workspace at a time, so hold its lock."""

    def __init__(self) -> None:
        self._handle = c_void_p()
        _call("cublasCreate_v2", byref(self._handle))

    def use(self, stream: int, workspace: int) -> None:
        _call("cublasSetStream_v2", self._handle, stream)  # this resets the workspace
        _call("cublasSetWorkspace_v2", self._handle, workspace, WORKSPACE_BYTES)

    def multiply(self, gemm: Gemm, bases: Sequence[int]) -> None:
        letter, number = ("S", c_float) if gemm.itemsize == 4 else ("D", c_double)
        a, b, c = (
            (bases[x.address.base] + x.address.offset, x.leading, x.batch_stride)
            for x in (gemm.a, gemm.b, gemm.c)
        )
        alpha, beta = byref(number(1)), byref(number(gemm.accumulate))
        shape = gemm.a.transposed, gemm.b.transposed, gemm.m, gemm.n, gemm.k
        name = f"cublas{letter}gemmStridedBatched"
        _call(name, self._handle, *shape, alpha, *a, *b, beta, *c, gemm.batch)


@cache
def handle(device: int) -> Handle:
    """Call this with that device current."""
    return Handle()
