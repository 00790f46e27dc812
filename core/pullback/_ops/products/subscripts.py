"""`einsum`, as a sequence of matrix products in a cheap order."""

from __future__ import annotations

import functools
import math
import operator
import string
import sys
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import DTypeLike, Out
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops import layout
from pullback._ops.arrays.diagonals import diagonal_view
from pullback._ops.common import accumulating, permuted, reshaped, tensors
from pullback._ops.products.matrix import in_dtype, product
from pullback._ops.ufuncs.ufunc import deliver
from pullback._ops.viewing import transpose

__all__ = ["einsum", "einsum_path"]

LETTERS = string.ascii_uppercase + string.ascii_lowercase
Shapes = tuple[tuple[int, ...], ...]
Term = tuple[Tensor, str]
"""A tensor, with a letter for each axis."""


def _split_arguments(arguments: Sequence[Any]) -> tuple[str, Sequence[TensorLike]]:
    """Give the subscripts and the operands, for either way to call `einsum`."""
    if len(arguments) < 2:
        raise ValueError("einsum: needs subscripts and at least one operand")
    if isinstance(arguments[0], str):
        return arguments[0], arguments[1:]

    def spell(labels: Sequence[Any]) -> str:
        if any(i is not ... and not 0 <= operator.index(i) < len(LETTERS) for i in labels):
            raise ValueError(f"einsum: subscripts must be from 0 to 51, not {list(labels)}")
        return "".join("..." if i is ... else LETTERS[i] for i in labels)

    output = f"->{spell(arguments[-1])}" if len(arguments) % 2 else ""
    return ",".join(map(spell, arguments[1::2])) + output, arguments[:-1:2]


@functools.lru_cache(maxsize=1024)
def _parse(subscripts: str, shapes: Shapes) -> tuple[list[str], str, dict[str, int]]:
    """Give the letters of each operand and of the output, with no ellipses, and their sizes."""

    def refuse(reason: str) -> ValueError:
        return ValueError(f"einsum: {reason}, in {subscripts!r} with shapes {list(shapes)}")

    left, arrow, output = subscripts.replace(" ", "").partition("->")
    written = left.split(",")
    if any(set(term.replace("...", "", 1)) - set(LETTERS) for term in (*written, output)):
        raise refuse("subscripts must be letters, with at most one ... in each term")
    if len(written) != len(shapes):
        raise refuse(f"there are {len(written)} terms for {len(shapes)} operands")
    hidden = [len(s) - len(t.replace("...", "")) for t, s in zip(written, shapes, strict=True)]
    if any(n < 0 or (n and "..." not in t) for n, t in zip(hidden, written, strict=True)):
        raise refuse("a term needs one letter for each axis of its operand")
    spare = "".join(c for c in LETTERS if c not in subscripts)[: max(hidden)]
    if len(spare) < max(hidden):
        raise refuse("there are more than 52 distinct axes")
    terms = [
        t.replace("...", spare[len(spare) - n :]) for n, t in zip(hidden, written, strict=True)
    ]
    if not arrow:
        output = "..." + "".join(c for c in LETTERS if left.count(c) == 1)
    if spare and "..." not in output:
        raise refuse("the output needs ... for the axes that broadcast")
    output = output.replace("...", spare)

    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for letter, n in zip(term, shape, strict=True):
            known = sizes.get(letter, 1)
            if n != shape[term.index(letter)] or (1 not in (n, known) and n != known):
                raise refuse(f"the sizes for {'...' if letter in spare else letter} differ")
            sizes[letter] = known if n == 1 else n
    if len(set(output)) < len(output) or set(output) - set(sizes):
        raise refuse("each letter of the output must come once, and from an operand")
    return terms, output, sizes


def _path(subscripts: str, shapes: Sequence[tuple[int, ...]], optimize: Any) -> Any:
    """Ask NumPy for an order of contraction, on arrays that have no memory."""
    dummies = (np.broadcast_to(np.empty(()), shape) for shape in shapes)
    return np.einsum_path(subscripts, *dummies, optimize=optimize)


@functools.lru_cache(maxsize=1024)
def _order(subscripts: str, shapes: Shapes, optimize: Any) -> Any:
    if isinstance(optimize, bool | str):  # NumPy's memory limit would leave steps of many operands
        optimize = (optimize if isinstance(optimize, str) else "greedy", sys.maxsize)
    return _path(subscripts, shapes, optimize)[0][1:]


def _without_repeats(x: Tensor, letters: str) -> Term:
    for letter in dict.fromkeys(letters):
        while letters.count(letter) > 1:
            first = letters.index(letter)
            x = diagonal_view(x, 0, (first, letters.index(letter, first + 1)), writable=True)
            letters = letters.replace(letter, "", 2) + letter
    return x, letters


def _summed(term: Term, needed: Collection[str]) -> Term:
    x, letters = term
    axis = tuple(i for i, letter in enumerate(letters) if letter not in needed)
    if axis:
        x = prim.cast(prim.sum.apply(accumulating(x), axis=axis, keepdims=False), x.dtype)
    return x, "".join(letter for letter in letters if letter in needed)


def _contract(first: Term, second: Term, needed: str, sizes: dict[str, int]) -> Term:
    (a, left), (b, right) = _summed(first, needed + second[1]), _summed(second, needed + first[1])
    batch = "".join(c for c in left if c in right and c in needed)
    inner = "".join(c for c in left if c in right and c not in needed)
    rows = "".join(c for c in left if c not in right)
    columns = "".join(c for c in right if c not in left)

    def grouped(x: Tensor, letters: str, *groups: str) -> Tensor:
        x = permuted(x, [letters.index(c) for c in batch + "".join(groups)])
        return reshaped(x, [math.prod(sizes[c] for c in group) for group in (*batch, *groups)])

    result = product(grouped(a, left, rows, inner), grouped(b, right, inner, columns))
    letters = batch + rows + columns
    return reshaped(result, [sizes[c] for c in letters]), letters


def _result_order(
    terms: list[Term], output: str, shape: tuple[int, ...], order: str
) -> layout.Order:
    if order == "K":
        axes = list(dict.fromkeys(output + "".join(own for _, own in terms)))
        return layout.broadcast_order(shape, *((x, map(axes.index, own)) for x, own in terms))
    is_fortran = layout.common_order((x for x, _ in terms), order) == "F"
    return range(len(output))[:: -1 if is_fortran else 1]


def einsum(
    *operands: Any,
    out: Out | None = None,
    optimize: Any = False,
    dtype: DTypeLike | None = None,
    order: str = "K",
    casting: str = "safe",
) -> Tensor:
    """Sum products as the subscripts say.

    Operands are always contracted in pairs. The order is NumPy's greedy one, unless `optimize` is
    "optimal" or a path from `einsum_path`. With any `optimize`, the result is not copied into the
    memory order that NumPy's would have.
    """
    subscripts, given = _split_arguments(operands)
    arrays = in_dtype("einsum", tensors("einsum", *given), dtype, casting)
    letters, output, sizes = _parse(subscripts, tuple(x.shape for x in arrays))
    if len(arrays) == 1:  # a view of the operand, where NumPy gives one
        source = given[0] if isinstance(given[0], Tensor) and dtype is None else arrays[0]
        x, own = _summed(_without_repeats(source, letters[0]), output)
        return deliver(transpose(x, [own.index(c) for c in output]) if own else x[()], out)

    common = np.result_type(*(x.dtype for x in arrays))
    labelled = list(map(_without_repeats, arrays, letters))
    terms = []
    for x, own in labelled:
        x = prim.cast(x, common)
        own = "".join(c for c, n in zip(own, x.shape, strict=True) if n == sizes[c])
        terms.append((reshaped(x, [sizes[c] for c in own]), own))  # less the axes that broadcast

    path = [(0, 1)]
    if isinstance(optimize, list) and optimize[:1] == ["einsum_path"]:
        path = optimize[1:]
    elif len(terms) > 2:
        spelled = f"{','.join(own for _, own in terms)}->{output}"
        path = _order(spelled, tuple(x.shape for x, _ in terms), optimize or False)
    for step in path:
        chosen = [terms.pop(i) for i in sorted(step, reverse=True)]
        result = chosen.pop()
        while chosen:
            other = chosen.pop()
            needed = output + "".join(own for _, own in (*terms, *chosen))
            result = _contract(result, other, needed, sizes)
        terms.append(result)
    if len(terms) > 1:
        raise ValueError(f"einsum: the path {optimize} leaves {len(terms)} operands")
    x, own = terms[0]
    x = permuted(x, [own.index(c) for c in output])
    if len(output) > 1 and out is None and (order != "K" or not optimize):
        x = layout.laid_out(x, _result_order(labelled, output, x.shape, order))
    return deliver(x, out)


def einsum_path(*operands: Any, optimize: Any = "greedy") -> tuple[list[Any], str]:
    """Give an order of contraction for `einsum`, and a description of its cost."""
    subscripts, given = _split_arguments(operands)
    return _path(subscripts, [x.shape for x in tensors("einsum_path", *given)], optimize)  # type: ignore[no-any-return]
