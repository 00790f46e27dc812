"""Checks and conversions of arguments that several layers share."""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import pullback as pb
from pullback import Tensor
from pullback_nn._plugin import checked_indices

Sizes: TypeAlias = int | Sequence[int]
"""One size for every spatial axis, or one for each."""


def per_axis(name: str, sizes: Any, rank: int, least: int = 1) -> tuple[int, ...]:
    given = tuple(map(operator.index, sizes if isinstance(sizes, Sequence) else (sizes,)))
    if len(given) not in (1, rank) or min(given) < least:
        raise ValueError(f"{name} must be one integer or {rank}, at least {least}, not {sizes!r}")
    return given * (rank // len(given))


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_probability(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be from 0 to 1, not {value}")


def on_device_of(data: Any, neighbour: Tensor) -> Tensor:
    """Give a tensor as it is, and put anything else on its neighbour's device."""
    return data if isinstance(data, Tensor) else pb.asarray(data, device=neighbour.device)


def written_back(result: Tensor, input: Any, inplace: bool) -> Tensor:
    """Give the result, or with `inplace` the input, once the result is written to it."""
    if not inplace:
        return result
    if not isinstance(input, Tensor):
        raise TypeError(f"inplace=True writes to a tensor, not to a {type(input).__name__}")
    input[...] = result
    return input


def indices_below(size: int, indices: Tensor, what: str, ignore: int | None = None) -> Tensor:
    if indices.dtype.kind not in "iu":
        raise TypeError(f"each {what} must be an integer, not {indices.dtype}")
    checked: Tensor = checked_indices(indices, size=size, what=what, ignore=ignore)
    return checked
