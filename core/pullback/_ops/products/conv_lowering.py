"""Convolution inside compiled code, as one matrix product of slices for each tap.

Here an image is (batch, *space, groups, channels), and a weight (groups, taps, inputs, outputs).
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from pullback._ops.products.sliding import Shape, Shapes, Sliding
from pullback.errors import NotFusable

if TYPE_CHECKING:
    from pullback._compiler.algebra.expr import Expr
    from pullback._compiler.algebra.lowering import Lowering
    from pullback._registry.types import ArrayType

_MOST_TAPS = 27
_FEW_PRODUCTS = 1 << 16
_MANY_CHANNELS = 16


def _check_that_it_pays(out: ArrayType, shapes: Shapes, groups: int) -> None:
    """A small one is quicker than a call, and on a GPU a wide one goes to BLAS either way."""
    outputs, inputs, *taps = shapes.w
    is_small = math.prod(shapes.y) * inputs * math.prod(taps) <= _FEW_PRODUCTS
    is_wide = min(inputs, outputs // groups) >= _MANY_CHANNELS
    is_off_host = out.device is not None and not out.device.backend.on_host
    if math.prod(taps) > _MOST_TAPS or not (is_small or (is_wide and is_off_host)):
        raise NotFusable("its own kernel is quicker")


def lowered(build: Lowering, out: ArrayType, given: dict[str, Expr], sliding: Sliding) -> Expr:
    """Give the one of "x", "w" and "y" that is not given."""
    shapes, groups = sliding.shapes(**{k: x.shape for k, x in given.items()}), sliding.groups
    _check_that_it_pays(out, shapes, groups)
    rank, overlaps = len(sliding.size), sliding.overlaps(shapes)
    outputs, inputs = shapes.w[0] // groups, shapes.w[1]

    def operand(name: str, shape: Shape, axes: Shape) -> Expr:
        if name not in given:
            return build.broadcast(build.cast(0, out.dtype), tuple(shape[axis] for axis in axes))
        return build.transpose(build.reshape(build.cast(given[name], out.dtype), shape), axes)

    def rows(image: Expr) -> Expr:
        return build.transpose(
            build.reshape(image, (math.prod(image.shape[:-2]), *image.shape[-2:])), (1, 0, 2)
        )

    def swapped(matrices: Expr) -> Expr:
        return build.transpose(matrices, (0, 2, 1))

    def spread(source: Expr, matrices: Expr) -> Expr:
        product = build.transpose(build.matmul(rows(source), matrices), (1, 0, 2))
        return build.reshape(product, (*source.shape[:-1], matrices.shape[-1]))

    last = 0, *range(3, rank + 3), 1, 2
    x = operand("x", (shapes.x[0], groups, inputs, *shapes.x[2:]), last)
    y = operand("y", (shapes.y[0], groups, outputs, *shapes.y[2:]), last)
    w = operand("w", (groups, outputs, inputs, len(overlaps)), (0, 3, 2, 1))
    for n, (positions, elements) in enumerate(overlaps):
        tap = slice(None), n
        if any(part.start == part.stop for part in positions[1:]):
            continue
        if "y" not in given:
            term = spread(build.take(x, elements), build.take(w, tap))
            y = build.update(y, positions, term, add=True)
        elif "x" not in given:
            term = spread(build.take(y, positions), swapped(build.take(w, tap)))
            x = build.update(x, elements, term, add=True)
        else:
            left, right = rows(build.take(x, elements)), rows(build.take(y, positions))
            w = build.update(w, tap, build.matmul(swapped(left), right))
    if "w" not in given:
        return build.reshape(build.transpose(w, (0, 3, 2, 1)), shapes.w)
    image = x if "x" not in given else y
    flat = build.reshape(image, (*image.shape[:-2], math.prod(image.shape[-2:])))
    return build.transpose(flat, (0, rank + 1, *range(1, rank + 1)))
