"""From what SciPy's functions accept to tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor


def tensors(*values: Any) -> list[Tensor]:
    """Give tensors, on the device of those that are tensors already."""
    devices = (x.device for x in pb.tree.flatten(values)[0] if isinstance(x, Tensor))
    with pb.device(next(devices, None) or pb.default_device()):
        return [pb.asarray(x) for x in values]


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
