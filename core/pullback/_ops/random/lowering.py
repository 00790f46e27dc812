"""The draws of stream.py that take a fixed number of steps, restated for the body of a loop."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from pullback._ops.random.stream import GOLDEN, MULTIPLIERS
from pullback.errors import NotFusable

if TYPE_CHECKING:
    from pullback._compiler.algebra.expr import DType, Expr, Shape
    from pullback._compiler.algebra.lowering import Lowering
    from pullback._registry.types import ArrayType


def _scrambled(build: Lowering, words: Expr, tweak: Expr | None = None) -> Expr:
    def mixed(words: Expr, shift: int) -> Expr:
        return build.ufunc("bitwise_xor", words, build.ufunc("right_shift", words, shift))

    words = build.ufunc("multiply", mixed(words, 30), MULTIPLIERS[0].item())
    words = words if tweak is None else build.ufunc("bitwise_xor", words, tweak)
    return mixed(build.ufunc("multiply", mixed(words, 27), MULTIPLIERS[1].item()), 31)


def folded(build: Lowering, key: Expr, index: Expr) -> Expr:
    return _scrambled(build, build.ufunc("add", _scrambled(build, key), build.cast(index, "u8")))


def _bits(build: Lowering, key: Expr, shape: Shape, word: int = 0) -> Expr:
    size, key = math.prod(shape), _scrambled(build, key)
    positions = build.array(np.arange(word * size, (word + 1) * size, dtype=np.uint64) * GOLDEN)
    first, second = (build.take(key, (..., slice(i, i + 1))) for i in range(2))
    return _scrambled(build, build.ufunc("add", positions, first), second)


def _fraction(build: Lowering, words: Expr, dtype: DType) -> Expr:
    digits = np.finfo(dtype).nmant
    whole = build.cast(build.cast(build.ufunc("right_shift", words, 64 - digits), "i8"), dtype)
    return build.ufunc("multiply", build.ufunc("add", whole, 0.5), 2.0**-digits)


def uniform(build: Lowering, out: ArrayType, key: Expr, shape: Shape, dtype: DType) -> Expr:
    return _fraction(build, _bits(build, key, shape), dtype)


def normal(build: Lowering, out: ArrayType, key: Expr, shape: Shape, dtype: DType) -> Expr:
    ufunc, first = build.ufunc, _fraction(build, _bits(build, key, shape), np.dtype(float))
    radius = build.cast(ufunc("sqrt", ufunc("multiply", ufunc("log", first), -2)), dtype)
    angle = ufunc("multiply", _fraction(build, _bits(build, key, shape, 1), dtype), math.pi)
    return ufunc("multiply", radius, ufunc("cos", angle))


def integers(
    build: Lowering, out: ArrayType, key: Expr, shape: Shape, low: int, span: int, **settings: Any
) -> Expr:
    if span > 1 << 32:
        raise NotFusable("so wide a range needs rejection")
    return build.ufunc("add", build.ufunc("remainder", _bits(build, key, shape), span), low % 2**64)
