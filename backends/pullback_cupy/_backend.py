"""CuPy as a `pb.Backend`."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

import pullback as pb
from pullback_cupy import _devices, _indexing

INSTALL = "pip install 'pullback[cuda12]' or 'pullback[cuda13]', to match the CUDA driver"
_MAX_REMEMBERED = 1 << 20  # elements of an array, of which the host keeps a copy
_BORROWED_MEMORY = ("DLPackMemory", "UnownedMemory")


class CupyBackend(pb.Backend):
    """NVIDIA GPUs, as the devices `"cuda:0"`, `"cuda:1"` and so on."""

    name = "cupy"
    rank = 10

    def __init__(self) -> None:
        self._bounds = _indexing.Bounds()

    def load(self, module: str) -> Any:
        """Import a module of CuPy. Every use of the library starts here."""
        try:
            return importlib.import_module(module)
        except ImportError as error:
            absent = isinstance(error, ModuleNotFoundError) and error.name in ("cupy", "cupyx")
            why = "is not installed" if absent else f"failed to import ({str(error).strip()})"
            raise ImportError(f"CuPy {why}: {INSTALL}") from error

    @functools.cached_property
    def cupy(self) -> Any:
        return self.load("cupy")

    @functools.cached_property
    def namespace(self) -> Any:
        from pullback_cupy._namespace import Namespace

        return Namespace(self.cupy, self.load("cupyx"))

    @functools.cached_property
    def special(self) -> Any:
        from pullback_cupy._special import Special

        return Special(self.cupy, self.load("cupyx.scipy.special"))

    @property
    def array_type(self) -> type:
        return self.cupy.ndarray  # type: ignore[no-any-return]

    @property
    def dlpack_device_types(self) -> tuple[int, ...]:
        return 2, 13  # CUDA's device memory, and its managed memory

    @functools.cached_property
    def _count(self) -> int:
        runtime = self.cupy.cuda.runtime
        try:
            return int(runtime.getDeviceCount())
        except runtime.CUDARuntimeError as error:
            raise RuntimeError(
                f"CuPy {self.cupy.__version__} found no usable GPU ({error}). It needs an NVIDIA "
                "GPU, and a driver as new as its CUDA: check nvidia-smi and CUDA_VISIBLE_DEVICES"
            ) from error

    def devices(self) -> list[str]:
        return [f"cuda:{number}" for number in range(self._count)]

    def claims(self, device: str) -> bool:
        return device.partition(":")[0] == "cuda"

    def is_array(self, value: object) -> bool:
        # Nobody has one of CuPy's arrays before CuPy is imported.
        return sys.modules.get("cupy") is not None and isinstance(value, self.array_type)

    def device_of(self, array: Any) -> str:
        return f"cuda:{array.device.id}"

    def describe(self) -> str:
        runtime = self.cupy.cuda.runtime
        cards = [runtime.getDeviceProperties(number) for number in range(self._count)]
        names = [f"{c['name'].decode()} ({c['totalGlobalMem'] / 2**30:.0f} GiB)" for c in cards]
        return f"cupy {self.cupy.__version__}: {', '.join(names)}"

    def _on(self, device: str) -> Any:
        return _devices.current(self.cupy.cuda, _devices.number_of(device))

    def bind(self, kernel: Callable[..., Any], device: str) -> Callable[..., Any]:
        if self._count == 1:
            return kernel
        cuda, number = self.cupy.cuda, _devices.number_of(device)

        def run(*arrays: Any, **settings: Any) -> Any:
            with _devices.current(cuda, number):
                return kernel(*arrays, **settings)

        return run

    def synchronize(self) -> None:
        runtime = self.cupy.cuda.runtime
        with _devices.lock(runtime.getDevice()):
            runtime.deviceSynchronize()

    def from_host(self, array: Any, device: str) -> Any:
        if array.dtype.char in "gG":
            raise TypeError(f"a GPU has no {array.dtype}: convert it with .astype(float) first")
        if not _is_pageable(array):  # CuPy would read pinned memory later, when it may have changed
            array = np.array(array)
        with self._on(device):
            copy = self.cupy.array(array)
        if array.dtype.kind in "iu" and array.size:
            self._bounds.note(copy, int(array.min()), int(array.max()))
        if array.dtype.kind in "biu" and array.size <= _MAX_REMEMBERED:
            self._bounds.remember(copy, np.array(array))
        return copy

    def known_values(self, array: Any) -> Any:
        return self._bounds.values_of(array)

    def to_host(self, array: Any) -> Any:
        with _devices.current(self.cupy.cuda, array.device.id):
            return _contiguous(array).get(order="A")

    def copy(self, array: Any) -> Any:
        with _devices.current(self.cupy.cuda, array.device.id):
            # Order "K" would follow the strides of 0 of a broadcast array.
            return array.copy(order="C" if 0 in array.strides else "K")

    def move(self, array: Any, device: str) -> Any:
        cuda, source, target = self.cupy.cuda, array.device.id, _devices.number_of(device)
        if source == target:
            return self.copy(array)
        with _devices.current(cuda, source):
            array = _contiguous(array)
        # The copy is on the target's stream. It must follow the kernels that fill the array, and
        # come before those that reuse its memory.
        _devices.order(cuda, first=source, then=target)
        with _devices.current(cuda, target):
            moved = array.copy(order="A")
        _devices.order(cuda, first=target, then=source)
        return moved

    def owns(self, array: Any) -> bool:
        if not self.is_array(array):
            return False
        self._bounds.forget(array)  # whoever asks may go on to write to it
        # Some views, such as as_strided's, have no base and hold only the memory.
        return (
            array.base is None
            and type(array.data.mem).__name__ not in _BORROWED_MEMORY
            and _references(array) == _UNSHARED
        )

    def take(self, array: Any, index: tuple[Any, ...]) -> Any:
        self._bounds.check(self.cupy, array.shape, index)
        return array[index]

    def assign(self, array: Any, index: tuple[Any, ...], value: Any) -> Any:
        self._bounds.check(self.cupy, array.shape, index)
        self._bounds.forget(array)
        _indexing.assign(self.cupy, array, index, value)
        return array

    def add_at(self, array: Any, index: tuple[Any, ...], value: Any) -> Any:
        self._bounds.check(self.cupy, array.shape, index)
        self._bounds.forget(array)
        _indexing.add_at(self.cupy, array, index, value)
        return array


def _contiguous(array: Any) -> Any:
    """CuPy moves no other between GPUs, and forgets `stream.use()` on the way to the host."""
    return array if array.flags.c_contiguous or array.flags.f_contiguous else array.copy(order="C")


def _is_pageable(array: Any) -> bool:
    return array.base is None or (isinstance(array.base, np.ndarray) and array.base.base is None)


def _references(array: Any) -> tuple[int, int]:
    return sys.getrefcount(array.data), sys.getrefcount(array.data.mem)


def _unshared_references() -> tuple[int, int]:
    """What `_references` counts where nothing else holds the memory. It varies with Python."""
    array = SimpleNamespace(data=SimpleNamespace(mem=object()))
    return _references(array)


_UNSHARED = _unshared_references()
