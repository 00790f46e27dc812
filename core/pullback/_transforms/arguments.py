"""Checking what the transforms share: the function, `argnums`, `has_aux` and tangents."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pullback import _primitives as prim
from pullback._graph.node import Node
from pullback._graph.operands import convert, device_of
from pullback._graph.tensor import Tensor
from pullback.errors import DeviceError


def check_callable(transform: str, f: object) -> None:
    if not callable(f):
        raise TypeError(
            f"pb.{transform} takes a function, not a {type(f).__name__}. For the gradient of a "
            "tensor that is already computed, use pb.autograd.grad."
        )


def select_arguments(
    transform: str, f: Callable[..., Any], argnums: int | Sequence[int], args: Any, kwargs: Any
) -> tuple[Callable[[Any], Any], Any]:
    """Give `f` as a function of the chosen arguments alone, and those arguments."""
    numbers = tuple(argnums) if isinstance(argnums, Sequence) else (argnums,)
    if not all(isinstance(n, int) and -len(args) <= n < len(args) for n in numbers):
        raise TypeError(
            f"{transform}: argnums={argnums!r}, but the function was called with {len(args)} "
            "positional argument(s)"
        )
    positions = [n % len(args) for n in numbers]
    if len(set(positions)) < len(positions):
        raise ValueError(f"{transform}: argnums={argnums!r} names one argument twice")
    several = isinstance(argnums, Sequence)

    def of_chosen(chosen: Any) -> Any:
        given = dict(zip(positions, chosen if several else (chosen,), strict=True))
        return f(*[given.get(i, arg) for i, arg in enumerate(args)], **kwargs)

    return of_chosen, tuple(args[i] for i in positions) if several else args[positions[0]]


def split_aux(transform: str, result: object, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(f"{transform}: with has_aux=True the function must return (result, aux)")
    return result[0], result[1]


def tangent_for(transform: str, primal: Node | Tensor, given: object) -> Tensor:
    """Check a tangent, and give it its primal's dtype and device."""
    if given is None:
        raise TypeError(f"{transform}: a tangent is None. Give zeros, or close over that primal.")
    if device_of(given) not in (None, primal.device):
        raise DeviceError(
            f"{transform}: a tangent is on {device_of(given)} and its primal on {primal.device}. "
            f"Move it with .to({str(primal.device)!r})."
        )
    tangent = convert(given, primal.device)
    if tangent.shape != primal.shape:
        raise ValueError(
            f"{transform}: a tangent must have its primal's shape {primal.shape}, but this one "
            f"has shape {tangent.shape}"
        )
    if tangent.dtype.kind == "c" and primal.dtype.kind != "c":
        raise TypeError(f"{transform}: a {primal.dtype} primal cannot take a complex tangent")
    return prim.cast(tangent, primal.dtype)
