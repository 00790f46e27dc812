"""Taking arguments and giving results as `scipy.ndimage` does."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from pullback import Tensor
from pullback_scipy._operands import tensors


def _is_array(output: Any) -> bool:
    return isinstance(output, Tensor | np.ndarray)


def image(input: Any, output: Any, *others: Any) -> Tensor:
    """Give the input in the precision to work in, on the device of any tensor among them all."""
    x = tensors(input, *(y for y in others if y is not None))[0]
    dtype = x.dtype if output is None else np.dtype(output.dtype if _is_array(output) else output)
    if dtype.kind not in "fc":
        raise NotImplementedError(
            f"scipy.ndimage would round this result to {dtype}, which has no gradient. Convert the "
            "input to floats, or pass output=float."
        )
    real = np.result_type(np.finfo(dtype).dtype, np.float32)
    return x.astype(np.result_type(x.dtype, real) if x.dtype.kind in "fc" else real, copy=False)


def delivered(y: Tensor, output: Any) -> Any:
    """Cast the result, or write it to the array that was given for it."""
    if output is None:
        return y
    dtype = np.dtype(output.dtype if _is_array(output) else output)
    if y.dtype.kind == "c" and dtype.kind != "c":
        raise RuntimeError("output must have complex dtype")
    if not _is_array(output):
        return y.astype(dtype, copy=False)
    if output.shape != y.shape:
        raise RuntimeError(f"output shape not correct: it is {output.shape}, not {y.shape}")
    output[...] = y
    return output


def chosen_axes(axes: Any, x: Tensor) -> tuple[int, ...]:
    return normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim, "axes")


def per_axis(value: Any, count: int) -> list[Any]:
    if isinstance(value, str) or not (isinstance(value, list | tuple) or np.ndim(value)):
        return [value] * count
    if len(value) != count:
        raise RuntimeError(
            f"a sequence argument needs one entry for each of {count} axes, not {len(value)}"
        )
    return list(value)
