"""C expressions on the vectors of vectors.h, in which every value of a loop is held."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from pullback.compiler import Apply
from pullback_numpy._native._toolchain import c_file

DType: TypeAlias = np.dtype[Any]

FUNCTIONS = {
    "exp": 16, "exp2": 14, "expm1": 18, "expit": 24, "log": 28, "log1p": 34, "log2": 28, "sin": 26,
    "cos": 26, "tan": 34, "sinh": 28, "cosh": 24, "tanh": 24, "arctan": 26,
    "erf": 40, "sign": 4, "rint": 6, "floor": 8, "ceil": 8, "trunc": 10,
}  # fmt: skip
"""What functions.h has, with the rough number of instructions in each."""

_EXACT_FUNCTIONS = frozenset({"absolute", "copysign", "maximum", "minimum", "sqrt"})
_ARITHMETIC = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "negative": "-{0}",
    "square": "{0} * {0}",
}
_BITWISE = {
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "invert": "~{0}",
}
_OPERATORS = {
    "f": {**_ARITHMETIC, "divide": "{0} / {1}", "reciprocal": "1 / {0}"},
    "i": _ARITHMETIC | _BITWISE,
    "u": _ARITHMETIC | _BITWISE,
    "b": {
        **_BITWISE,
        **dict.fromkeys(("add", "maximum", "logical_or"), "{0} | {1}"),
        **dict.fromkeys(("multiply", "minimum", "logical_and"), "{0} & {1}"),
        **dict.fromkeys(("not_equal", "logical_xor"), "{0} ^ {1}"),
        "logical_not": "~{0}",
        "equal": "~({0} ^ {1})",
    },
}
_PREDICATES = {
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "greater": "{0} > {1}",
    "greater_equal": "{0} >= {1}",
    "logical_and": "({0} != 0) & ({1} != 0)",
    "logical_or": "({0} != 0) | ({1} != 0)",
    "logical_xor": "({0} != 0) ^ ({1} != 0)",
    "logical_not": "{0} == 0",
    "isnan": "{0} != {0}",
    "isinf": "({0} == {0}) & ({0} - {0} != 0)",
    "isfinite": "{0} - {0} == 0",
}
_COMBINERS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def prelude(vector_bytes: int, widest: int, bits: Sequence[int], functions: bool) -> str:
    """The definitions that code on floats of these `bits` starts from."""
    parts = [f"#define VECTOR_BYTES {vector_bytes}\n#define WIDEST {widest}", c_file("vectors.h")]
    for count in bits:
        parts += [f"#undef BITS\n#define BITS {count}", c_file("real.h")]
        parts += [c_file("functions.h")] * functions
    return "\n".join(parts)


def element(dtype: DType) -> str:
    return "u8" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def vector(dtype: DType) -> str:
    return "boolv" if dtype.kind == "b" else f"{element(dtype)}v"


def _bits(dtype: DType) -> str:
    return "boolv" if dtype.kind == "b" else f"i{8 * dtype.itemsize}v"


def literal(value: float, dtype: DType) -> str:
    """A number as C, exactly. Only digits and fixed names can come out."""
    if dtype.kind != "f":
        return f"({element(dtype)}){int(value) % 2**64:#x}ull"
    if math.isfinite(value):
        return f"({element(dtype)}){float(value).hex()}"
    sign = "-" if math.copysign(1, value) < 0 else ""
    magnitude = '__builtin_nan("")' if math.isnan(value) else "__builtin_inf()"
    return f"({element(dtype)}){sign}{magnitude}"


def splat(scalar: str, dtype: DType) -> str:
    if dtype.kind == "b":
        return f"SPLAT(boolv, -({scalar} != 0))"
    return f"SPLAT({vector(dtype)}, {scalar})"


def lane(value: str, index: int | str, dtype: DType) -> str:
    return f"({value}[{index}] & 1)" if dtype.kind == "b" else f"{value}[{index}]"


def load(pointer: str, stride: int, count: int, lanes: int, dtype: DType) -> str:
    """`count` elements. Spare lanes repeat the first, so they can raise no trap of their own."""
    if stride == 1 and count == lanes:
        is_bool = dtype.kind == "b"
        return f"load_bools({pointer})" if is_bool else f"*({element(dtype)}m *)({pointer})"
    items = ", ".join(f"({pointer})[{i * stride if i < count else 0}]" for i in range(lanes))
    gathered = f"({vector(dtype)}){{{items}}}"
    return f"(boolv)({gathered} != 0)" if dtype.kind == "b" else gathered


def store(pointer: str, stride: int, count: int, lanes: int, dtype: DType, value: str) -> str:
    if stride == 1 and count == lanes:
        if dtype.kind == "b":
            return f"store_bools({pointer}, {value});"
        return f"*({element(dtype)}m *)({pointer}) = {value};"
    return " ".join(f"({pointer})[{i * stride}] = {lane(value, i, dtype)};" for i in range(count))


def select(mask: str, a: str, b: str, dtype: DType) -> str:
    mask = f"CONVERT({_bits(dtype)}, {mask})"
    if dtype.kind == "f":
        return f"select_{element(dtype)}({mask}, {a}, {b})"
    return f"SELECT({_bits(dtype)}, {mask}, {a}, {b})"


def cast(value: str, source: DType, target: DType) -> str:
    if source == target:
        return value
    if target.kind == "b":
        return f"CONVERT(boolv, {value} != 0)"
    if source.kind == "b":
        one = f"({_bits(target)}){splat('1', target)}"
        return f"({vector(target)})(CONVERT({_bits(target)}, {value}) & {one})"
    if source.itemsize < 4 <= target.itemsize:  # GCC has instructions only for one doubling
        value = f"CONVERT(i32v, CONVERT({source.kind}16v, {value}))"
    return f"CONVERT({vector(target)}, {value})"


def operation(name: str, args: Sequence[str], dtype: DType) -> str | None:
    """A ufunc on vectors of `dtype`, or None if it has no vector form."""
    if template := _OPERATORS[dtype.kind].get(name):
        return template.format(*args)
    if dtype.kind == "b":
        return None
    if template := _PREDICATES.get(name):
        return f"CONVERT(boolv, {template.format(*args)})"
    if dtype.kind == "f" and (name in FUNCTIONS or name in _EXACT_FUNCTIONS):
        return f"{name}_{element(dtype)}({', '.join(args)})"
    if name in ("maximum", "minimum"):
        a, b = args
        return select(f"{a} {'>' if name == 'maximum' else '<'} {b}", a, b, dtype)
    return None


def apply(step: Apply, args: Sequence[str], dtypes: Sequence[DType]) -> str | None:
    if step.name == "cast":
        return cast(args[0], dtypes[0], step.dtype)
    if step.name == "where" and dtypes[0].kind == "b":
        return select(args[0], args[1], args[2], step.dtype)
    if len(set(dtypes)) == 1 and (step.dtype == dtypes[0]) != (step.name in _PREDICATES):
        return operation(step.name, args, dtypes[0])
    if set(dtypes) == {step.dtype} and step.dtype.kind == "b":
        return operation(step.name, args, step.dtype)
    return None


def apply_by_lane(step: Apply, args: Sequence[str], dtypes: Sequence[DType]) -> str:
    """The op's scalar expression on each lane in turn. It needs <tgmath.h>."""
    names = [f"operand{i}" for i in range(len(args))]
    operands = " ".join(
        f"const {element(dtype)} {name} = {lane(arg, 'lane', dtype)};"
        for name, arg, dtype in zip(names, args, dtypes, strict=True)
    )
    result = f"({step.expression.format(*names)})"
    result = f"-({result} != 0)" if step.dtype.kind == "b" else result
    loop = f"EACH_LANE {{ {operands} result[lane] = {result}; }}"
    return f"({{ {vector(step.dtype)} result = {{0}}; {loop} result; }})"


def identity(reduction: str, dtype: DType) -> str:
    """The scalar that a reduction starts from."""
    low: float
    high: float
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    else:
        low, high = (0, 1) if dtype.kind == "b" else (-math.inf, math.inf)
    return literal({"sum": 0, "prod": 1, "max": low, "min": high}[reduction], dtype)


def combine(reduction: str, a: str, b: str, dtype: DType) -> str:
    expression = operation(_COMBINERS[reduction], (a, b), dtype)
    assert expression is not None
    return expression


def fold(reduction: str, value: str, lanes: int, dtype: DType) -> list[str]:
    """Statements that leave the reduction of all a variable's lanes in each of them."""
    lines = []
    for distance in (4, 2, 1):
        if distance < lanes:
            order = ", ".join(str(i ^ distance) for i in range(lanes))
            swapped = f"{vector(dtype)} swapped = SHUFFLE({_bits(dtype)}, {value}, {order});"
            lines.append(
                f"{{ {swapped} {value} = {combine(reduction, value, 'swapped', dtype)}; }}"
            )
    # Lanes may disagree on the sign of a zero maximum.
    return [*lines, f"{value} = SPLAT({vector(dtype)}, {value}[0]);"]
