"""From what SciPy's functions accept to tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._sparse import SparseMatrix


def arrays_of(tree: Any) -> list[Any]:
    """Give the leaves, with its values for each sparse matrix."""
    return [x.values if isinstance(x, SparseMatrix) else x for x in pb.tree.flatten(tree)[0]]


def device_of(*values: Any, default: str | None = None) -> str:
    """Give the device of the tensors among the values: if they differ, one that is not the CPU."""
    devices = [x.device for x in arrays_of(values) if isinstance(x, Tensor)]
    return min(devices, key=lambda name: name == "cpu", default=default or pb.default_device())


def tensors(*values: Any) -> list[Tensor]:
    """Give tensors of the values' own dtypes. Arrays and lists go to the others' device."""
    with pb.device(device_of(*values)):
        return [pb.asarray(value) for value in values]


def floating(*values: Any) -> list[Tensor]:
    """Give floating tensors of one precision, which Python's numbers do not widen.

    The real ones stay real.
    """
    found = tensors(*values)
    pairs = zip(values, found, strict=True)
    strong = [x.dtype for given, x in pairs if type(given) not in (int, float, complex)]
    widths = [x if x.kind in "fc" else np.float64 for x in strong or [np.dtype(float)]]
    real = np.finfo(np.result_type(*widths, np.float32)).dtype
    return [
        x.astype(np.result_type(real, 1j) if x.dtype.kind == "c" else real, copy=False)
        for x in found
    ]


def tensor_like(x: Tensor, values: Any) -> Tensor:
    """Give the values as a tensor on the device of `x`, and in its precision."""
    real = np.finfo(x.dtype).dtype
    dtype = np.result_type(real, 1j) if np.iscomplexobj(values) else real
    return pb.asarray(values, dtype, device=x.device)
