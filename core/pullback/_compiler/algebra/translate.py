"""Restates fusable terms as expressions."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from pullback._compiler.algebra.expr import Builder, DType, Expr, Region, Shape, whole
from pullback._compiler.terms.fusable import (
    BOOL,
    EXPONENTIAL_SUMS,
    IDENTITIES,
    INDEXING,
    REDUCTIONS,
    STRUCTURAL,
    computes_in,
)
from pullback._compiler.terms.parser import PREDICATES, Tree, parse_expression
from pullback._compiler.terms.term import Term


def _region(index: Sequence[Any], shape: Shape) -> tuple[Region, Shape]:
    """What a basic index takes from each axis, and the shape of the result."""
    used = sum(entry is not None and entry is not Ellipsis for entry in index)
    at = index.index(Ellipsis) if Ellipsis in index else len(index)
    region: list[range] = []
    result = []
    for entry in (*index[:at], *[slice(None)] * (len(shape) - used), *index[at + 1 :]):
        if entry is None:
            result.append(1)
            continue
        taken = range(shape[len(region)])[entry]
        if isinstance(taken, range):
            result.append(len(taken))
        else:
            taken = range(taken, taken + 1)
        region.append(range(taken[0], taken[0] + 1) if len(taken) == 1 else taken)
    return tuple(region), tuple(result)


def translate(build: Builder, term: Term, exprs: Mapping[Term, Expr]) -> Expr:
    """The expression for a term that has no `refusal`, given those of its operands."""

    def operand(arg: Any, dtype: DType = term.dtype) -> Expr:
        if type(arg) is not Term:
            return build.constant(arg, dtype)
        if arg.weak and dtype.kind == "f":
            return build.make("scalar", (), (), dtype, exprs[arg].data)
        return build.cast(exprs[arg], dtype)

    name, settings = term.name, term.settings
    if name in EXPONENTIAL_SUMS and not term.expression:
        result = _exponential_sum(build, name, operand(term.args[0]), settings["axis"])
        return build.reshape(result, term.shape)
    if term.expression or name not in STRUCTURAL:
        args = list(map(operand, term.args, computes_in(term)))
        if term.expression:
            return build.broadcast(_expand(build, term.expression, args), term.shape)
        return args[0] if name in IDENTITIES else build.apply(name, *args, dtype=term.dtype)
    if name == "full":
        return build.constant(settings["fill"], term.dtype, term.shape)
    x, *rest = map(operand, term.args)
    if name in REDUCTIONS:
        axes = [axis % len(x.shape) for axis in settings["axis"]]
        return build.reshape(build.reduce(REDUCTIONS[name], x, axes), term.shape)
    if name in INDEXING:
        region, shape = _region(settings["index"], x.shape)
        if name == "getitem":
            return build.reshape(build.slice(x, region), shape)
        if 0 in shape:
            return x
        value = build.reshape(rest[0], rest[0].shape[max(0, len(rest[0].shape) - len(shape)) :])
        value = build.reshape(build.broadcast(value, shape), tuple(map(len, region)))
        return build.update(x, region, value, add=name == "add_at")
    match name:
        case "reshape":
            assert math.prod(x.shape) == math.prod(term.shape)
            return build.reshape(x, term.shape)
        case "transpose":
            return build.transpose(x, tuple(axis % len(x.shape) for axis in settings["axes"]))
        case "barrier":
            return build.make("slice", (x,), x.shape, x.dtype, whole(x.shape))
        case "broadcast_to":
            return build.broadcast(x, term.shape)
        case "concatenate":
            return build.concatenate([x, *rest], settings["axis"] % len(x.shape))
        case "matmul":
            return build.matmul(x, *rest)
    return x  # astype


_SHIFT = parse_expression("x == peak && peak > 0 ? 0 : x - peak", ("x", "peak"))


def _exponential_sum(build: Builder, name: str, x: Expr, axes: Shape) -> Expr:
    """The three share their terms, so a `logsumexp` and its gradient make them once."""
    peak = build.reduce("max", x, axes)
    shifted = _expand(build, _SHIFT, (x, peak))
    terms = build.apply("exp", shifted)
    total = build.reduce("sum", terms, axes)
    if name == "softmax_along":
        return build.apply("divide", terms, total)
    if name == "log_softmax_along":
        return build.apply("subtract", shifted, build.apply("log", total))
    empty = build.apply("equal", peak, build.constant(-math.inf, x.dtype), dtype=BOOL)
    return build.apply("where", empty, peak, build.apply("add", build.apply("log", total), peak))


def _expand(build: Builder, tree: Tree, inputs: Sequence[Expr]) -> Expr:
    """Build a parsed scalar expression, in the dtype that all its inputs have."""
    dtype = inputs[0].dtype

    def number(tree: Tree) -> Expr:
        return build.cast(value(tree), dtype)

    def truth(tree: Tree) -> Expr:
        return build.cast(value(tree), BOOL)

    def value(tree: Tree) -> Expr:
        name, *args = tree
        if name == "input":
            return inputs[args[0]]
        if name == "number":
            return build.constant(args[0], dtype)
        if name == "where":
            return build.apply(name, truth(args[0]), number(args[1]), number(args[2]))
        operands = map(truth if name.startswith("logical") else number, args)
        if name in ("fmax", "fmin"):  # these take the other operand in place of a NaN
            a, b = operands
            wins = build.apply("greater" if name == "fmax" else "less", a, b, dtype=BOOL)
            wins = build.apply("logical_or", wins, build.apply("isnan", b, dtype=BOOL))
            return build.apply("where", wins, a, b)
        return build.apply(name, *operands, dtype=BOOL if name in PREDICATES else dtype)

    return number(tree)
