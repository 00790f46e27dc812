"""What the solvers share. SciPy itself is imported only when one of them runs."""

from __future__ import annotations

import contextlib
import importlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

import pullback as pb
from pullback import Tensor

Array: TypeAlias = np.ndarray[Any, Any]


class ConvergenceError(RuntimeError):
    """A solver did not converge. `result` is SciPy's for the attempt, if there is one."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


def scipy(module: str) -> Any:
    try:
        return importlib.import_module(f"scipy.{module}")
    except ModuleNotFoundError as error:
        raise ImportError('pullback_scipy needs SciPy: pip install "pullback[scipy]"') from error


def on_cpu(caller: str, value: Any) -> pb.Tensor:
    """Give a floating tensor on the CPU, and refuse one that is elsewhere."""
    return on_device(caller, value, "cpu")


def on_device(caller: str, value: Any, device: str) -> pb.Tensor:
    if isinstance(value, pb.Tensor):
        tensor = pb.asarray(value)
    else:
        with pb.device(device):
            tensor = pb.asarray(value)
    if tensor.device != device:
        place = "only on the CPU" if device == "cpu" else f"on {device}"
        raise pb.errors.DeviceError(
            f"{caller} runs {place}, and got a tensor on {tensor.device}. Move it with "
            f'.to("{device}"): gradients flow back across the move.'
        )
    return tensor if tensor.dtype.kind in "fc" else pb.astype(tensor, np.float64)


def on_host(array: Any) -> Array:
    """Give a raw array of any backend as NumPy's."""
    is_there = isinstance(array, np.ndarray | np.generic)
    return np.asarray(array if is_there else pb.asarray(array).numpy())


def dense_tensor(value: Any) -> Tensor:
    """`pb.asarray`, for which an `np.matrix` is a plain array."""
    return pb.asarray(np.asarray(value) if isinstance(value, np.matrix) else value)


@contextlib.contextmanager
def running(caller: str, device: str = "cpu") -> Iterator[None]:
    """Run a solver on a device, and say why if its function brings in a tensor from elsewhere."""
    try:
        with pb.device(device):
            yield
    except pb.errors.DeviceError as error:
        place = "the CPU" if device == "cpu" else device
        error.add_note(
            f"With these arguments, {caller} runs only on {place}. So must its function."
        )
        raise
    except ValueError as error:
        if "infs or NaNs" not in str(error):  # SciPy's refusal to factorise has no class of its own
            raise
        raise ConvergenceError(
            f"{caller} reached a point where the function or a derivative is not finite. Try "
            "another start or method."
        ) from error


def check_system(caller: str, a: tuple[int, ...], b: tuple[int, ...]) -> None:
    if len(a) != 2 or a[0] != a[1] or len(b) not in (1, 2) or b[0] != a[0]:
        raise ValueError(
            f"{caller} needs a square matrix, and a vector or matrix with as many rows, but the "
            f"shapes are {a} and {b}. For a stack of systems, use pb.vmap."
        )


def batched_input(mapped: Sequence[bool], inputs: Sequence[Tensor], n: int) -> Tensor:
    """In a batching rule, give input `n` with the batch axis, whether or not it is mapped."""
    size = len(inputs[list(mapped).index(True)])
    return inputs[n] if mapped[n] else pb.broadcast_to(inputs[n], (size, *inputs[n].shape))


def batch_solves(op: pb.Op) -> None:
    """Give `op(matrix, b)` its batching rule: under one matrix, the examples are more columns."""

    @op.batch
    def _(mapped: tuple[bool, bool], a: pb.Tensor, b: pb.Tensor, **settings: Any) -> Any:
        if not mapped[0]:
            columns = pb.moveaxis(b, 0, -1)
            flat = columns.reshape(len(columns), math.prod(columns.shape[1:]))
            return pb.moveaxis(op(a, flat, **settings).reshape(columns.shape), -1, 0)
        if not len(a):
            return pb.zeros((0, *b.shape[mapped[1] :]), b.dtype, device=b.device)
        return pb.stack([op(a[i], b[i] if mapped[1] else b, **settings) for i in range(len(a))])


def magnitude(direction: pb.Tensor, axis: tuple[int, ...] | None = None) -> Tensor:
    """What to divide a direction by, so that a solver's accuracy does not depend on its length."""
    largest = pb.max(pb.abs(direction), axis, keepdims=True, initial=0)
    return pb.where(largest > 0, largest, 1)


def varying_only(
    f: Callable[..., Tensor], inputs: Sequence[Tensor], positions: Sequence[int]
) -> Callable[..., Tensor]:
    """Give `f(*inputs)` as a function of the inputs at these positions."""

    def of_varied(*varied: Tensor) -> Tensor:
        new = dict(zip(positions, varied, strict=True))
        return f(*(new.get(i, x) for i, x in enumerate(inputs)))

    return of_varied
