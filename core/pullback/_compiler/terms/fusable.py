"""Which terms can be part of a plan, and why the others cannot."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from pullback._compiler.terms.expressions import EXPRESSIONS
from pullback._compiler.terms.term import Term

BOOL = np.dtype(bool)
DTYPES = frozenset(
    np.dtype(code) for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")
)

VIEW_OPS = frozenset({"reshape", "transpose", "broadcast_to", "getitem", "barrier"})
REDUCTIONS = {"sum": "sum", "prod": "prod", "max": "max", "min": "min", "any": "max", "all": "min"}
INDEXING = frozenset({"getitem", "setitem", "add_at"})
IDENTITIES = frozenset({"copy", "positive", "conjugate"})
EXPONENTIAL_SUMS = frozenset({"softmax_along", "log_softmax_along", "logsumexp_along"})
STRUCTURAL = VIEW_OPS.union(
    REDUCTIONS, INDEXING, {"astype", "concatenate", "matmul", "full", "logsumexp_along"}
)
FUSABLE = STRUCTURAL.union(IDENTITIES, EXPONENTIAL_SUMS, *EXPRESSIONS.values())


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
    if name in EXPONENTIAL_SUMS and not term.expression:
        return ""
    if term.expression or name not in STRUCTURAL:
        return _elementwise_refusal(term)
    if name in INDEXING and not all(map(_is_basic, term.settings["index"])):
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
    dtypes = computes_in(term)
    last = dtypes[-1]
    if term.expression:
        known = last.kind == "f"
    else:
        known = term.name in IDENTITIES or term.name in EXPRESSIONS.get(last.kind, ())
    if not known or last not in DTYPES or len(set(dtypes[term.name == "where" :])) > 1:
        return f"it has no scalar expression for {last}"
    return _cast_refusal(term.args, dtypes)


def _cast_refusal(args: Sequence[Any], dtypes: Sequence[np.dtype[Any]]) -> str:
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


def computes_in(term: Term) -> Sequence[np.dtype[Any]]:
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
def _resolve(ufunc: np.ufunc, *kinds: Any) -> Sequence[np.dtype[Any]]:
    given = [BOOL if kind is bool else kind for kind in kinds]
    if not any(isinstance(kind, np.dtype) for kind in given):
        given = [np.dtype(kind) for kind in given]
    return ufunc.resolve_dtypes((*given, None))[:-1]
