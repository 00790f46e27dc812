"""Matching a state dict, ours or another library's, to a module's tensors."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import numpy as np

import pullback as pb
from pullback import Tensor


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def plain_values(value: Any) -> Any:
    """Make a live PyTorch or JAX array one that NumPy can read. bfloat16 widens exactly."""
    if isinstance(value, Tensor):
        return value
    is_bfloat16 = str(getattr(value, "dtype", "")).endswith("bfloat16")
    if hasattr(value, "detach") and hasattr(value, "cpu"):
        value = value.detach().cpu()
        return (value.float() if is_bfloat16 else value).numpy(force=True)
    return value.astype(np.float32) if is_bfloat16 else value


def compare_keys(
    own: Mapping[str, Tensor], state: Mapping[str, Any], optional: Container[str]
) -> IncompatibleKeys:
    """On either side, one name is enough for a tensor that has several."""
    shared = own.keys() & state.keys()
    filled, used = ({id(side[name]) for name in shared} for side in (own, state))
    return IncompatibleKeys(
        [name for name, x in own.items() if id(x) not in filled and name not in optional],
        [name for name, x in state.items() if id(x) not in used],
    )


def converted(value: Any, name: str, target: Tensor) -> Tensor:
    """Give the value as the target holds it, or raise a ValueError with the reason."""
    try:
        tensor = pb.asarray(plain_values(value), device=target.device).detach()
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name!r} is no array of numbers ({error})") from error
    if tensor.shape != target.shape:
        raise ValueError(f"{name!r} has shape {tensor.shape}, but needs {target.shape}")
    if not np.can_cast(tensor.dtype, target.dtype, "same_kind"):
        raise ValueError(f"{name!r} has dtype {tensor.dtype}, but needs {target.dtype}")
    return tensor.astype(target.dtype, copy=False)
