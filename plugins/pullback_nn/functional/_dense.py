"""Dense products, lookups and dropout."""

from __future__ import annotations

from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_nn._arguments import check_probability, indices_below, on_device_of, written_back
from pullback_nn._precision import warn_if_widened
from pullback_nn.functional._windows import check_rank


def linear(input: Any, weight: Any, bias: Any = None) -> Tensor:
    """`input @ weight.T + bias`."""
    matrix = pb.asarray(weight)
    x = on_device_of(input, matrix)
    if x.shape[-1:] != matrix.shape[-1:]:
        raise ValueError(
            f"linear: the input's last axis must have {matrix.shape[-1]} features, but its shape "
            f"is {x.shape}"
        )
    warn_if_widened(x, matrix)
    product = x @ matrix.T
    return product if bias is None else product + on_device_of(bias, matrix)


def padding_row(padding_idx: int, rows: int) -> int:
    if not -rows <= padding_idx < rows:
        raise ValueError(f"padding_idx={padding_idx} is outside the table's {rows} rows")
    return padding_idx % rows


def embedding(input: Any, weight: Any, padding_idx: int | None = None) -> Tensor:
    """Look rows of `weight` up. The row at `padding_idx` gets no gradient."""
    table = pb.asarray(weight)
    indices = indices_below(len(table), on_device_of(input, table), "embedding index")
    rows = table[indices]
    if padding_idx is None:
        return rows
    is_padding = indices == padding_row(padding_idx, len(table))
    return pb.where(is_padding[..., None], rows.detach(), rows)


def one_hot(tensor: Any, num_classes: int = -1) -> Tensor:
    """Add a last axis that is 1 at each class. By default, the largest sets its length."""
    classes = pb.asarray(tensor)
    if num_classes == -1:
        num_classes = int(classes.max()) + 1
    classes = indices_below(num_classes, classes, "class")
    return (classes[..., None] == pb.arange(num_classes, device=classes.device)).astype(np.int64)


def _dropped(x: Tensor, p: float, training: bool, shape: tuple[int, ...]) -> Tensor:
    check_probability("p", p)
    if not training or p == 0:
        return x
    kept = pb.random.random(shape, np.float32, device=x.device) >= float(p)
    return x * kept * (1 / (1 - float(p)) if p < 1 else 0.0)


def dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and scale the rest by `1 / (1 - p)`."""
    x = pb.asarray(input)
    return written_back(_dropped(x, p, training, x.shape), input, inplace)


def _channels_dropped(rank: int, input: Any, p: float, training: bool) -> Tensor:
    x = pb.asarray(input)
    check_rank(x, rank)
    return _dropped(x, p, training, (*x.shape[:-rank], *[1] * rank))


def dropout1d(input: Any, p: float = 0.5, training: bool = True) -> Tensor:
    """Dropout of whole channels of ([batch,] channels, length)."""
    return _channels_dropped(1, input, p, training)


def dropout2d(input: Any, p: float = 0.5, training: bool = True) -> Tensor:
    """Dropout of whole channels of (batch, channels, height, width)."""
    x = pb.asarray(input)
    if x.ndim != 4:
        raise ValueError(f"dropout2d takes (batch, channels, height, width), not shape {x.shape}")
    return _channels_dropped(2, x, p, training)


def dropout3d(input: Any, p: float = 0.5, training: bool = True) -> Tensor:
    """Dropout of whole channels of ([batch,] channels, depth, height, width)."""
    return _channels_dropped(3, input, p, training)
