"""Matrix products, contractions and convolution."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from pullback._standard.array import Array
from pullback._standard.elementwise import promoted
from pullback._standard.shapes import concatenate, moveaxis

__all__ = ["convolve", "einsum", "matmul"]


def matmul(a: Array, b: Array) -> Any:
    a, b = promoted(a, b)
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-2:][0]:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} do not fit")
    np.broadcast_shapes(a.shape[:-2], b.shape[:-2])  # for NumPy's error
    dtype = np.int64 if a.dtype.kind == "b" else a.dtype
    return a.place.call("matmul", a.astype(dtype), b.astype(dtype)).astype(a.dtype)


def einsum(subscripts: str, *operands: Any) -> Any:
    """Multiply everything out, and then sum. `pb.einsum` does not come here, but to `matmul`."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = [term.removeprefix("...") for term in inputs.split(",")]
    kept = output.removeprefix("...")
    if not arrow or any("." in term or len(set(term)) < len(term) for term in (*terms, kept)):
        raise NotImplementedError(
            f"xp.einsum needs '->', '...' only first, and no letter twice in a term: {subscripts!r}"
        )
    letters = [*kept, *sorted(set("".join(terms)) - set(kept))]
    factors = []
    for term, x in zip(terms, operands, strict=True):
        padded = x[..., *[None] * (len(letters) - len(term))]
        own = [*term, *(letter for letter in letters if letter not in term)]
        places = [letters.index(letter) - len(letters) for letter in own]
        factors.append(moveaxis(padded, range(-len(letters), 0), places))
    product = functools.reduce(operator.mul, factors)
    return product.sum(tuple(range(len(kept) - len(letters), 0))).astype(product.dtype)


def sliding_window_view(x: Array, length: int, axis: int = -1) -> Any:
    lines = moveaxis(x, axis, -1)
    starts = x.place.arange(lines.shape[-1] - length + 1)
    return moveaxis(lines[..., starts[:, None] + x.place.arange(length)], -2, range(x.ndim)[axis])


def convolve(a: Array, v: Array, mode: str = "full") -> Any:
    short, long = sorted(promoted(a, v), key=len)
    n = len(short)
    before, after = {"full": (n - 1, n - 1), "same": (n // 2, (n - 1) // 2), "valid": (0, 0)}[mode]
    zeros = long.place.zeros(n, long.dtype)
    padded = concatenate([zeros[:before], long, zeros[:after]])
    return sliding_window_view(padded, n) @ short[::-1]
