"""Decides which ops can fuse, and restates those in the compiler's own algebra."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from pullback.compiler._algebra import BOOL, Builder, DType, Expr, Region, Shape, whole
from pullback.compiler._custom import build_expression
from pullback.compiler._expressions import EXPRESSIONS
from pullback.compiler._plan import DTYPES
from pullback.compiler._program import Term

VIEW_OPS = frozenset({"reshape", "transpose", "broadcast_to", "getitem", "barrier"})
_REDUCTIONS = {"sum": "sum", "prod": "prod", "max": "max", "min": "min", "any": "max", "all": "min"}
_INDEXING = frozenset({"getitem", "setitem", "add_at"})
_IDENTITIES = frozenset({"copy", "positive", "conjugate"})
STRUCTURAL = VIEW_OPS.union(_REDUCTIONS, _INDEXING, {"astype", "concatenate", "matmul", "full"})
FUSABLE = STRUCTURAL.union(_IDENTITIES, *EXPRESSIONS.values())


def refusal(term: Term) -> str:
    """Why a term cannot be part of a plan, or "" if it can."""
    name = term.name
    if term.opaque:
        return term.opaque
    if name not in FUSABLE and not term.expression:
        return "it has no scalar expression"
    for value in (term, *term.operands()):
        if value.dtype not in DTYPES:
            return f"generated code does not handle {value.dtype}"
        if 0 in value.shape:
            return "an array is empty"
    if any(type(arg) not in (Term, float, int, bool) for arg in term.args):
        return "an operand is not a real number"
    if term.expression or name not in STRUCTURAL:
        return _elementwise_refusal(term)
    if name in _INDEXING and not all(map(_is_basic, term.settings["index"])):
        return "its index is not made of integers and slices"
    if name == "matmul" and (term.dtype.kind != "f" or max(term.args[0].shape) >= 2**31):
        return "BLAS does not handle it"
    if name == "add_at" and np.result_type(*map(_promotable, term.args)) != term.dtype:
        return "it adds in a wider dtype"
    operands = [term.settings["fill"]] if name == "full" else term.args
    return _cast_refusal(operands, [term.dtype] * len(operands))


def _elementwise_refusal(term: Term) -> str:
    if term.settings:
        return "it has settings"
    dtypes = _computes_in(term)
    last = dtypes[-1]
    if term.expression:
        known = last.kind == "f"
    else:
        known = term.name in _IDENTITIES or term.name in EXPRESSIONS.get(last.kind, ())
    if not known or last not in DTYPES or len(set(dtypes[term.name == "where" :])) > 1:
        return f"it has no scalar expression for {last}"
    return _cast_refusal(term.args, dtypes)


def _cast_refusal(args: Sequence[Any], dtypes: Sequence[DType]) -> str:
    for arg, dtype in zip(args, dtypes, strict=True):
        if type(arg) is not Term and not isinstance(arg, int | float | np.number | np.bool):
            return "an operand is not a real number"
        if dtype.kind in "iu":
            if np.result_type(_promotable(arg)).kind == "f":
                return "C leaves the conversion of some floats to integers undefined"
            limits = np.iinfo(dtype)
            if not isinstance(arg, Term) and not limits.min <= arg <= limits.max:
                return f"a constant does not fit {dtype}"
    return ""


def _is_basic(entry: object) -> bool:
    return entry is None or entry is Ellipsis or type(entry) in (int, slice)


def _promotable(arg: Any) -> Any:
    return arg if type(arg) is not Term else 0.0 if arg.weak else arg.dtype


def _computes_in(term: Term) -> Sequence[DType]:
    """The dtype to which each operand of an elementwise op is converted first."""
    if term.name == "where" and not term.expression:
        return BOOL, term.dtype, term.dtype
    ufunc = None if term.expression else getattr(np, term.name, None)
    if not isinstance(ufunc, np.ufunc):
        return [term.dtype] * len(term.args)
    given: list[Any] = [
        (float if arg.weak else arg.dtype) if type(arg) is Term else type(arg) for arg in term.args
    ]
    return _resolve(ufunc, *given)


@lru_cache(1024, typed=True)  # typed, because np.dtype(float) == float
def _resolve(ufunc: np.ufunc, *kinds: Any) -> Sequence[DType]:
    given = [BOOL if kind is bool else kind for kind in kinds]
    if not any(isinstance(kind, np.dtype) for kind in given):
        given = [np.dtype(kind) for kind in given]
    return ufunc.resolve_dtypes((*given, None))[:-1]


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
    if term.expression or name not in STRUCTURAL:
        args = list(map(operand, term.args, _computes_in(term)))
        if term.expression:
            return build.broadcast(build_expression(build, term.expression, args), term.shape)
        return args[0] if name in _IDENTITIES else build.apply(name, *args, dtype=term.dtype)
    if name == "full":
        return build.constant(settings["fill"], term.dtype, term.shape)
    x, *rest = map(operand, term.args)
    if name in _REDUCTIONS:
        axes = [axis % len(x.shape) for axis in settings["axis"]]
        return build.reshape(build.reduce(_REDUCTIONS[name], x, axes), term.shape)
    if name in _INDEXING:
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
