"""`jacobian` and `hessian`: one run of the function, and a batch of basis vectors through it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from pullback import _primitives as prim
from pullback._base.trees import unflatten
from pullback._engine.hooks import NeedsReverseMode
from pullback._graph.node import Node
from pullback._graph.operands import convert
from pullback._graph.tensor import Tensor, as_array, handle, is_tracked
from pullback._primitives.index_templates import ARRAY
from pullback._transforms.arguments import check_callable, select_arguments
from pullback._transforms.linearisation import Linearisation
from pullback._transforms.mapping import move_axis, vmap
from pullback._transforms.signatures import P, Transformed
from pullback._transforms.transformed import transformed
from pullback.errors import MissingRuleError

Direction = Literal["auto", "forward", "reverse"]


def _basis(like: Node | Tensor, start: int, stop: int) -> Tensor:
    """Some of the unit vectors of the space that `like` is in."""
    zeros = prim.filled((stop - start, math.prod(like.shape)), 0, like.dtype, like.device)
    ones_at = [convert(np.arange(*ends), like.device) for ends in ((stop - start,), (start, stop))]
    flat = prim.setitem.apply(zeros, 1, *ones_at, index=(ARRAY, ARRAY))
    return prim.reshape.apply(flat, shape=(stop - start, *like.shape))


def _images(
    linear: Callable[[Tensor], list[Tensor]], like: Node | Tensor, chunk_size: int | None
) -> list[Tensor]:
    """Apply `linear` to every unit vector. Each result has a leading axis that counts them."""
    size = math.prod(like.shape)
    if size == 1:
        images = linear(prim.filled(like.shape, 1, like.dtype, like.device))
        return [prim.reshape.apply(y, shape=(1, *y.shape)) for y in images]
    if chunk_size is None or size <= chunk_size:
        return vmap(linear)(_basis(like, 0, size))
    wholes: list[Tensor] = []
    for start in range(0, size, chunk_size):
        stop = min(start + chunk_size, size)
        parts = vmap(linear)(_basis(like, start, stop))
        wholes = wholes or [prim.filled((size, *y.shape[1:]), 0, y.dtype, y.device) for y in parts]
        for whole, part in zip(wholes, parts, strict=True):
            whole[start:stop] = part
    return wholes


def _goes_forward(
    transform: str, line: Linearisation, mode: str, holomorphic: bool, prefer_forward: bool
) -> bool:
    complex_in = any(x.dtype.kind == "c" for x in line.sources)
    complex_out = any(y.dtype.kind == "c" for y in line.outputs)
    if complex_in and complex_out and not holomorphic:
        raise TypeError(
            f"{transform}: a function from complex to complex numbers has one Jacobian only if it "
            "is holomorphic. Promise that with holomorphic=True, or split it into real parts."
        )
    if complex_in or complex_out:
        # A real basis spans the space only on the real side, unless the function is holomorphic.
        needed = "forward" if complex_out else "reverse"
        if mode not in ("auto", needed):
            raise TypeError(f"{transform}: with these complex values the mode must be {needed!r}")
        return complex_out
    if mode != "auto":
        return mode == "forward"
    if prefer_forward:
        return True
    # A tie goes to reverse mode, which every op has.
    return sum(math.prod(x.shape) for x in line.sources) < sum(y.size for y in line.outputs)


def _blocks(line: Linearisation, forward: bool, chunk_size: int | None) -> list[list[Tensor]]:
    """Give the block for each output and each source, with the output's axes first."""

    def column(x: Node) -> list[Tensor]:
        return [
            move_axis(b, 0, b.ndim - 1) for b in _images(lambda t: line.push({x: t}), x, chunk_size)
        ]

    def row(y: Tensor) -> list[Tensor]:
        if (node := y._node) is None or not is_tracked(y):
            return [prim.filled((y.size, *x.shape), 0, x.dtype, x.device) for x in line.sources]
        return _images(lambda g: line.pull([(node, g)]), y, chunk_size)

    def shaped(block: Tensor, y: Tensor, x: Node) -> Tensor:
        dtype = block.dtype if "c" in (x.dtype.kind, y.dtype.kind) else x.dtype
        block = prim.reshape.apply(block, shape=(*y.shape, *x.shape))
        return as_array(handle(prim.cast(block, dtype).to(x.device)))

    if forward:
        columns = [column(x) for x in line.sources]
        rows = [[blocks[i] for blocks in columns] for i in range(len(line.outputs))]
    else:
        rows = [row(y) for y in line.outputs]
    return [
        [shaped(block, y, x) for block, x in zip(blocks, line.sources, strict=True)]
        for blocks, y in zip(rows, line.outputs, strict=True)
    ]


def _jacobian(
    transform: str,
    f: Callable[..., Any],
    argnums: int | Sequence[int],
    has_aux: bool,
    mode: str,
    chunk_size: int | None,
    holomorphic: bool,
    prefer_forward: bool = False,
) -> Callable[..., Any]:
    check_callable(transform, f)
    if mode not in ("auto", "forward", "reverse"):
        raise ValueError(f'{transform}: mode must be "auto", "forward" or "reverse", not {mode!r}')
    if chunk_size is not None and operator.index(chunk_size) < 1:
        raise ValueError(f"{transform}: chunk_size must be 1 or more, or None, not {chunk_size}")

    def derivative(*args: Any, **kwargs: Any) -> Any:
        function, primals = select_arguments(transform, f, argnums, args, kwargs)
        line = Linearisation(transform, primals, args)
        line.run(function, has_aux)
        forward = _goes_forward(transform, line, mode, holomorphic, prefer_forward)
        try:
            rows = _blocks(line, forward, chunk_size)
        except (NeedsReverseMode, MissingRuleError):
            if not forward or mode != "auto" or any(y.dtype.kind == "c" for y in line.outputs):
                raise
            rows = _blocks(line, False, chunk_size)
        result = unflatten(line.out_structure, [unflatten(line.in_structure, r) for r in rows])
        return (result, line.aux) if has_aux else result

    return derivative


def jacobian(
    f: Callable[P, Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    *,
    mode: Direction = "auto",
    chunk_size: int | None = None,
    holomorphic: bool = False,
) -> Transformed[P, Any]:
    """Make a function that returns the Jacobian of `f`, which it runs once.

    Each leaf `y` of the result is replaced by the structure of the arguments, with a block of
    shape `y.shape + x.shape` for each leaf `x`. `argnums` and `has_aux` are as in `grad`.

    Args:
        mode: "auto" takes forward mode if there are fewer inputs than outputs, or else reverse.
            It takes reverse mode too if a hook or a rule on the way serves no other.
        chunk_size: The most rows or columns to work out at once, which bounds the memory.
        holomorphic: The promise that a function from complex to complex numbers needs.
    """
    run = _jacobian("jacobian", f, argnums, has_aux, mode, chunk_size, holomorphic)
    options = {"mode": mode, "chunk_size": chunk_size, "holomorphic": holomorphic}
    return transformed(run, jacobian, f, argnums, has_aux, **options)


def hessian(
    f: Callable[P, Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    *,
    chunk_size: int | None = None,
    holomorphic: bool = False,
) -> Transformed[P, Any]:
    """Make a function that returns the Jacobian of the Jacobian of `f`. See `jacobian`."""
    first = _jacobian("hessian", f, argnums, has_aux, "auto", chunk_size, holomorphic)
    run = _jacobian(
        "hessian", first, argnums, has_aux, "auto", chunk_size, holomorphic, prefer_forward=True
    )
    return transformed(
        run, hessian, f, argnums, has_aux, chunk_size=chunk_size, holomorphic=holomorphic
    )
