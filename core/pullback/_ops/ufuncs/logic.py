"""Comparisons, logic, bits and steps: the ufuncs through which no gradient flows."""

from pullback import _primitives as prim
from pullback._ops.ufuncs.ufunc import Binary, binary, unary

__all__ = [
    "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_not", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "ceil", "equal", "floor", "floor_divide", "greater",
    "greater_equal", "invert", "isfinite", "isinf", "isnan", "left_shift", "less", "less_equal",
    "logical_and", "logical_not", "logical_or", "logical_xor", "not_equal", "right_shift", "rint",
    "signbit", "trunc",
]  # fmt: skip

equal = binary("equal")
not_equal = binary("not_equal")
less = binary("less")
less_equal = binary("less_equal")
greater = binary("greater")
greater_equal = binary("greater_equal")

logical_and = Binary(prim.logical_and)
logical_or = binary("logical_or")
logical_xor = binary("logical_xor")
logical_not = unary("logical_not")

bitwise_and = binary("bitwise_and")
bitwise_or = binary("bitwise_or")
bitwise_xor = binary("bitwise_xor")
invert = bitwise_not = bitwise_invert = unary("invert")
left_shift = bitwise_left_shift = binary("left_shift")
right_shift = bitwise_right_shift = binary("right_shift")

isnan = unary("isnan")
isinf = unary("isinf")
isfinite = unary("isfinite")
signbit = unary("signbit")
signbit.op.lower(lambda build, out, x: build.ufunc("less", build.ufunc("copysign", 1.0, x), 0))

floor = unary("floor")
ceil = unary("ceil")
trunc = unary("trunc")
rint = unary("rint")
floor_divide = binary("floor_divide")
