"""NumPy's elementwise functions, and the arguments and methods of its ufuncs."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback._base.annotations import Namespace
from pullback._graph.tensor import Tensor
from pullback._registry.backend import Array
from pullback.testing._table import Row, booleans, complexes, integers, reals

ANY, POSITIVE, SMALL = reals(2, 3), reals(2, 3, low=0.5), reals(2, 3, low=-0.8, high=0.8)
COMPLEX = complexes(2, 3, low=0.2, high=1.2)
WHOLE, FLAGS = integers(2, 3, low=1, high=7), booleans(2, 3)
OFF_STEPS = reals(2, 3, low=-3, high=3, then=lambda x: np.floor(x) + 0.1 + x % 1 / 4)
OFF_ZERO = reals(2, 3, then=lambda x: x + np.copysign(0.3, x))

ANALYTIC = {
    ANY: "negative positive conjugate square exp exp2 expm1 sin cos sinh cosh tanh arctan arcsinh",
    POSITIVE: "sqrt reciprocal log log2 log10 log1p",
    SMALL: "tan arcsin arccos arctanh",
    reals(2, 3, low=1.3, high=3): "arccosh",
    OFF_ZERO: "absolute sign",
}


def _each(names: str, *args: Any) -> list[Row]:
    return [Row(name, *args) for name in names.split()]


def _into(xp: Namespace, x: Tensor, y: Tensor, mask: Tensor) -> Array:
    return xp.divide(x, y, out=x * y, where=mask)


def _even_in_a_root(xp: Namespace, x: Tensor) -> Array:
    return xp.cos(abs(x * np.array([0, 1, 1])))


def _at(name: str) -> Row:
    def update(xp: Namespace, x: Tensor, values: Tensor) -> Any:
        x = x.copy()
        getattr(xp, name).at(x, [2, 0, 2, 2], values)
        return x

    case = Row(update, reals(3), reals(4))
    return case.but(name=f"{name}.at", data_dependent=True, without=("empty",))


CASES = [
    *(case for sample, names in ANALYTIC.items() for case in _each(names, sample)),
    *_each(" ".join(ANALYTIC.values()), COMPLEX),
    *_each("cbrt fabs deg2rad radians rad2deg degrees", OFF_ZERO),
    *_each("floor ceil trunc rint modf", OFF_STEPS),
    *_each("isnan isinf isfinite signbit logical_not", ANY),
    Row("spacing", ANY).but(order=0),
    Row("frexp", reals(2, 3, low=4.5, high=7.5)),
    *_each("add subtract multiply maximum minimum fmax fmin logaddexp logaddexp2", ANY, ANY),
    *_each("divide hypot arctan2 copysign heaviside", OFF_ZERO, OFF_ZERO),
    Row("heaviside", 0.0, ANY),
    *_each("power float_power", POSITIVE, ANY),
    *_each("add subtract multiply divide power", COMPLEX, COMPLEX),
    *_each("multiply power", POSITIVE, COMPLEX),
    *_each("remainder fmod floor_divide divmod", OFF_STEPS, reals(2, 3, low=0.99, high=1.01)),
    *_each("equal not_equal less less_equal greater greater_equal", ANY, ANY),
    *_each("logical_and logical_or logical_xor", FLAGS, FLAGS),
    *_each("bitwise_and bitwise_or bitwise_xor left_shift right_shift gcd lcm", WHOLE, WHOLE),
    *_each("invert bitwise_count", WHOLE),
    *_each("ldexp power", ANY, WHOLE),
    *(Row("power", POSITIVE, exponent) for exponent in (0, 1, 2, 3, 0.5, -1.5)),
    Row("power", 2.5, ANY),
    Row("nextafter", OFF_ZERO, ANY),
    Row("where", FLAGS, ANY, ANY).elementwise(),
    Row("clip", ANY, reals(3, high=-0.5), reals(2, 1, low=0.5)),
    Row("clip", ANY, None, 0.5),
    Row("relu", OFF_ZERO).but(reference=lambda x: np.maximum(x, 0)).elementwise(),
    *(Row(name, COMPLEX).elementwise() for name in ("real", "imag", "angle", "sinc")),
    *(Row(name, ANY).elementwise() for name in ("sinc", "i0", "nan_to_num")),
    Row("round", OFF_STEPS),
    Row("fix", OFF_STEPS).but(reference=np.trunc),
    Row("isclose", ANY, ANY, atol=1.0),
    *_each("isposinf isneginf", ANY),
    *_each("iscomplex isreal nan_to_num", COMPLEX),
    Row("real_if_close", COMPLEX).but(data_dependent=True),
    Row(_even_in_a_root, OFF_ZERO).but(name="cos.absolute", without=("empty",)),
    Row("add", WHOLE, WHOLE, dtype=np.float32),
    Row(_into, ANY, POSITIVE, FLAGS).but(name="divide.out"),
    Row("add.reduce", ANY, axis=1, initial=2.0),
    Row("multiply.reduce", ANY, axis=None),
    Row("subtract.reduce", reals(4, 2), keepdims=True),
    Row("logaddexp.reduce", reals(3, 2, 2), axis=(0, 2), initial=0.5),
    Row("hypot.reduce", OFF_ZERO, axis=1, where=np.array([True, False, True])),
    Row("fmax.reduce", reals(5, 2)),
    *(Row(f"{name}.accumulate", reals(2, 5), axis=1) for name in ("maximum", "logaddexp", "add")),
    Row("subtract.accumulate", reals(4, 2)),
    Row("subtract.outer", ANY, reals(2)),
    *(
        Row(f"{name}.reduceat", reals(6, 2), [0, 4, 1, 1]).but(data_dependent=True)
        for name in ("add", "maximum")
    ),
    *map(_at, ("add", "multiply", "minimum")),
]
