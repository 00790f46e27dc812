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
    "erf": 40, "erfc": 60, "sign": 4, "rint": 2, "floor": 2, "ceil": 4, "trunc": 4,
    "hypot": 24, "arctan2": 48, "arcsin": 38, "arccos": 56, "arcsinh": 52, "arccosh": 50,
    "arctanh": 44, "power": 110, "log10": 66, "cbrt": 90, "fmod": 18, "remainder": 26,
    "floor_divide": 40,
}  # fmt: skip
"""What functions.h and composites.h have, with the rough number of instructions in each."""

_EXACT_FUNCTIONS = frozenset({"absolute", "copysign", "sqrt"})

# A plan's expressions for these are plain operators, which C applies to vectors as to numbers.
_ARITHMETIC = frozenset({
    "add", "subtract", "multiply", "divide", "negative", "square", "reciprocal",
    "bitwise_and", "bitwise_or", "bitwise_xor", "invert",
})  # fmt: skip
_PREDICATES = frozenset({
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "isnan", "isinf",
    "isfinite", "logical_and", "logical_or", "logical_xor", "logical_not",
})  # fmt: skip

# In a vector, true has every bit set and is not 1, so booleans need expressions of their own.
_ON_MASKS = {
    **dict.fromkeys(("add", "maximum", "logical_or", "bitwise_or"), "{0} | {1}"),
    **dict.fromkeys(("multiply", "minimum", "logical_and", "bitwise_and"), "{0} & {1}"),
    **dict.fromkeys(("not_equal", "logical_xor", "bitwise_xor"), "{0} ^ {1}"),
    **dict.fromkeys(("logical_not", "invert"), "~{0}"),
    "equal": "~({0} ^ {1})",
    "absolute": "{0}",
}
_COMBINERS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def prelude(vector_bytes: int, widest: int, sizes: Sequence[int], functions: bool) -> str:
    """The definitions that code on floats of these `sizes`, in bits, starts from."""
    parts = [f"#define VECTOR_BYTES {vector_bytes}\n#define WIDEST {widest}", c_file("vectors.h")]
    for count in sizes:
        parts += [f"#undef BITS\n#define BITS {count}", c_file("real.h")]
        parts += [c_file("functions.h"), c_file("composites.h")] * functions
    return "\n".join(parts)


def element(dtype: DType) -> str:
    return "u8" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def vector(dtype: DType) -> str:
    return "boolv" if dtype.kind == "b" else f"{element(dtype)}v"


def bits(dtype: DType) -> str:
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


def select(mask: str, a: str, b: str, dtype: DType) -> str:
    mask = f"CONVERT({bits(dtype)}, {mask})"
    if dtype.kind == "f":
        return f"select_{element(dtype)}({mask}, {a}, {b})"
    return f"SELECT({bits(dtype)}, {mask}, {a}, {b})"


def cast(value: str, source: DType, target: DType) -> str:
    if source == target:
        return value
    if target.kind == "b":
        return f"CONVERT(boolv, {value} != 0)"
    if source.kind == "b":
        one = f"({bits(target)}){splat('1', target)}"
        return f"({vector(target)})(CONVERT({bits(target)}, {value}) & {one})"
    if source.itemsize < 4 <= target.itemsize:  # GCC has instructions only for one doubling
        value = f"CONVERT(i32v, CONVERT({source.kind}16v, {value}))"
    return f"CONVERT({vector(target)}, {value})"


def apply(step: Apply, args: Sequence[str], dtypes: Sequence[DType]) -> str | None:
    """An op on whole vectors, or None if it has no vector form."""
    name, dtype = step.name, dtypes[-1]
    if name == "cast":
        return cast(args[0], dtype, step.dtype)
    if name == "where":
        return select(args[0], args[1], args[2], dtype)
    if dtype.kind == "b":
        return _ON_MASKS[name].format(*args) if name in _ON_MASKS else None
    if name in _ARITHMETIC:
        return step.expression.format(*args)
    if name in ("left_shift", "right_shift"):  # as NumPy has them, by a whole word or more
        x, count, width = *args, 8 * dtype.itemsize
        is_in_word = f"(u{width}v){count} < {width}"
        if name == "left_shift":
            return select(is_in_word, f"{x} << ({count} & {width - 1})", f"{x} & 0", dtype)
        return select(is_in_word, f"{x} >> ({count} & {width - 1})", f"{x} < 0", dtype)
    if name in _PREDICATES:
        return f"CONVERT(boolv, {step.expression.format(*args)})"
    if name in ("maximum", "minimum"):
        return combine(name[:3], args[0], args[1], dtype)
    if dtype.kind == "f" and (name in FUNCTIONS or name in _EXACT_FUNCTIONS):
        return f"{name}_{element(dtype)}({', '.join(args)})"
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
    name = _COMBINERS[reduction]
    if dtype.kind == "b":
        return _ON_MASKS[name].format(a, b)
    if reduction in ("sum", "prod"):
        return f"{a} {'+' if reduction == 'sum' else '*'} {b}"
    if dtype.kind == "f":
        return f"{name}_{element(dtype)}({a}, {b})"
    return select(f"{a} {'>' if reduction == 'max' else '<'} {b}", a, b, dtype)


def fold(reduction: str, value: str, lanes: int, dtype: DType) -> list[str]:
    """Statements that leave the reduction of all a variable's lanes in each of them."""
    lines = []
    for distance in (4, 2, 1):
        if distance < lanes:
            order = ", ".join(str(i ^ distance) for i in range(lanes))
            swapped = f"{vector(dtype)} swapped = SHUFFLE({bits(dtype)}, {value}, {order});"
            lines.append(
                f"{{ {swapped} {value} = {combine(reduction, value, 'swapped', dtype)}; }}"
            )
    # Lanes may disagree on the sign of a zero maximum.
    return [*lines, f"{value} = SPLAT({vector(dtype)}, {value}[0]);"]
