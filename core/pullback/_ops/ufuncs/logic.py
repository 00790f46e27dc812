"""Comparisons, logic, bits and steps: the ufuncs through which no gradient flows."""

from pullback._ops import primitives as prim
from pullback._ops.ufuncs.ufunc import Ufunc, constant

__all__ = [
    "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_not", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "ceil", "equal", "floor", "floor_divide", "greater",
    "greater_equal", "invert", "isfinite", "isinf", "isnan", "left_shift", "less", "less_equal",
    "logical_and", "logical_not", "logical_or", "logical_xor", "not_equal", "right_shift", "rint",
    "signbit", "trunc",
]  # fmt: skip

equal = constant("equal", "a", "b")
not_equal = constant("not_equal", "a", "b")
less = constant("less", "a", "b")
less_equal = constant("less_equal", "a", "b")
greater = constant("greater", "a", "b")
greater_equal = constant("greater_equal", "a", "b")

logical_and = Ufunc(prim.logical_and)
logical_or = constant("logical_or", "a", "b")
logical_xor = constant("logical_xor", "a", "b")
logical_not = constant("logical_not", "x")

bitwise_and = constant("bitwise_and", "a", "b")
bitwise_or = constant("bitwise_or", "a", "b")
bitwise_xor = constant("bitwise_xor", "a", "b")
invert = bitwise_not = bitwise_invert = constant("invert", "x")
left_shift = bitwise_left_shift = constant("left_shift", "a", "b")
right_shift = bitwise_right_shift = constant("right_shift", "a", "b")

isnan = constant("isnan", "x")
isinf = constant("isinf", "x")
isfinite = constant("isfinite", "x")
signbit = constant("signbit", "x")

floor = constant("floor", "x")
ceil = constant("ceil", "x")
trunc = constant("trunc", "x")
rint = constant("rint", "x")
floor_divide = constant("floor_divide", "a", "b")
