"""The scalar operations of a plan, each as an expression in the language common to C and CUDA.

Ops are restated in these by their lowering rules. What cannot be, runs on its ordinary kernel.
"""

import numpy as np

from pullback._base.formulas import MATH

BOOL = np.dtype(bool)
DTYPES = frozenset(
    np.dtype(code) for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")
)

# `&` and `|` rather than `&&` and `||`, whose branches keep a loop from being vectorised.
_ANY = {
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
    "maximum": "{0} > {1} ? {0} : {1}",
    "minimum": "{0} < {1} ? {0} : {1}",
    "where": "{0} ? {1} : {2}",
}
_BITS = {"bitwise_and": "{0} & {1}", "bitwise_or": "{0} | {1}", "bitwise_xor": "{0} ^ {1}"}
_NUMBER = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "negative": "-{0}",
    "square": "{0} * {0}",
}
_IS_IN_WORD = "({1} >= 0) & ({1} < 8 * (int)sizeof {0})"


def _rounds_up(rest: str) -> str:
    """Whether C's division, which leaves this rest, goes up to zero where NumPy's goes down."""
    return f"(({rest} != 0) & (({rest} < 0) != ({{1}} < 0)))"


_INTEGER = {
    **_ANY,
    **_BITS,
    **_NUMBER,
    "invert": "~{0}",
    "absolute": "{0} > 0 ? {0} : -{0}",
    "sign": "({0} > 0) - ({0} < 0)",
    "left_shift": _IS_IN_WORD + " ? {0} << {1} : 0",
    "right_shift": _IS_IN_WORD + " ? {0} >> {1} : -({0} < 0)",
}
_UNSIGNED = {
    **_INTEGER,
    "floor_divide": "{1} == 0 ? 0 : {0} / {1}",
    "remainder": "{1} == 0 ? 0 : {0} % {1}",
}
_SIGNED = {
    **_INTEGER,
    "floor_divide": "{1} == 0 ? 0 : {1} == -1 ? -{0} : {0} / {1} - " + _rounds_up("{0} % {1}"),
    "remainder": "({1} == 0) | ({1} == -1) ? 0 : {0} % {1} + {1} * " + _rounds_up("{0} % {1}"),
}
_FMOD = "fmod({0}, {1})"
_QUOTIENT = f"(({{0}} - {_FMOD}) / {{1}} - {_rounds_up(_FMOD)})"
_FLOAT = {
    **_ANY,
    **_NUMBER,
    **{name: function + "({0})" for name, function in MATH.items()},
    "divide": "{0} / {1}",
    "reciprocal": "1 / {0}",
    "power": "pow({0}, {1})",
    "arctan2": "atan2({0}, {1})",
    "hypot": "hypot({0}, {1})",
    "fmod": _FMOD,
    "remainder": (
        f"{_FMOD} == 0 ? copysign({_FMOD}, {{1}}) : {_rounds_up(_FMOD)} ? {_FMOD} + {{1}} : {_FMOD}"
    ),
    "floor_divide": (
        f"{{1}} == 0 ? {{0}} / {{1}} : {_QUOTIENT} == 0 ? copysign({_QUOTIENT}, {{0}} / {{1}}) "
        f": floor({_QUOTIENT}) + ({_QUOTIENT} - floor({_QUOTIENT}) > 0.5)"
    ),
    "copysign": "copysign({0}, {1})",
    "maximum": "(({0} > {1}) | ({0} != {0})) ? {0} : {1}",
    "minimum": "(({0} < {1}) | ({0} != {0})) ? {0} : {1}",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0} == 0 ? 0 : {0}",
    "isnan": "{0} != {0}",
    "isinf": "({0} == {0}) & ({0} - {0} != 0)",
    "isfinite": "{0} - {0} == 0",
    "expit": "1 / (1 + exp(-{0}))",
}
_BOOL = {
    **_ANY,
    **_BITS,
    "add": "{0} | {1}",
    "multiply": "{0} & {1}",
    "invert": "{0} == 0",
    "absolute": "{0}",
}

EXPRESSIONS: dict[str, dict[str, str]] = {"b": _BOOL, "i": _SIGNED, "u": _UNSIGNED, "f": _FLOAT}
"""By the kind of dtype that the op computes in, then by the op's name."""

CHEAP = frozenset({*_ANY, *_BITS, *_NUMBER, "cast", "invert", "absolute", "sign", "isnan"})
"""Ops that are exact and cost about a cycle, so computing one twice beats storing it."""
