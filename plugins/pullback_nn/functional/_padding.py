"""PyTorch's `pad`, whose widths start from the last axis and may be negative."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import pullback as pb
from pullback import Tensor
from pullback_nn._arguments import check_choice
from pullback_nn._precision import widening
from pullback_nn.functional._windows import along, padded

NUMPY_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@widening()
def pad(
    input: Any, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Pad by (left, right, top, bottom, ...), from the last axis back. A negative width crops."""
    x = pb.asarray(input)
    check_choice("mode", mode, ("constant", *NUMPY_MODES))
    if value and mode != "constant":
        raise ValueError(f'value is for mode="constant", not for {mode!r}')
    if len(pad) % 2 or len(pad) > 2 * x.ndim or any(isinstance(n, Sequence) for n in pad):
        raise ValueError(
            f"pad takes a flat list of two widths for each of the last axes of {x.shape}, not "
            f"{pad!r}. For NumPy's pairs, use pb.pad."
        )
    flat = [*map(operator.index, pad), *[0] * (2 * x.ndim - len(pad))]
    widths = list(zip(flat[::2], flat[1::2], strict=True))[::-1]
    for length, (before, after) in zip(x.shape, widths, strict=True):
        most = {"reflect": max(length - 1, 0), "circular": length}.get(mode)
        if most is not None and max(before, after) > most:
            raise ValueError(f"mode={mode!r} pads an axis of {length} by {most} at most: {pad!r}")
        if length + min(before, 0) + min(after, 0) < 0:
            raise ValueError(f"{pad!r} crops more than there is in shape {x.shape}")
    margins = [(max(before, 0), max(after, 0)) for before, after in widths]
    if not any(map(any, margins)):
        return _cropped(x, widths).copy()
    if mode == "constant":
        return padded(_cropped(x, widths), margins, value or 0)
    if mode == "circular":  # what is left wraps round, where the others look at all of the input
        return pb.pad(_cropped(x, widths), margins, "wrap")
    return _cropped(pb.pad(x, margins, NUMPY_MODES[mode]), widths)


def _cropped(x: Tensor, widths: list[tuple[int, int]]) -> Tensor:
    for axis, (before, after) in enumerate(widths):
        if min(before, after) < 0:
            x = along(x, axis, slice(max(-before, 0), x.shape[axis] + min(after, 0)))
    return x
