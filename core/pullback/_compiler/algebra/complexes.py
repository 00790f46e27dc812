"""Complex values as pairs of real ones, since a plan has only real dtypes.

In memory, a complex array is a real one with a last axis of two more: see `as_pairs`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from pullback._base.formulas import Tree, parse_expression
from pullback._compiler.algebra import complex_functions as functions
from pullback._compiler.algebra.expr import Builder, DType, Expr, Shape, for_promotion, whole
from pullback._compiler.algebra.instructions import BOOL
from pullback._compiler.algebra.symbolic import Symbolic, require, routine
from pullback._registry.types import ArrayType
from pullback.errors import NotFusable

if TYPE_CHECKING:
    from pullback._compiler.algebra.lowering import Lowering, Value

PARTS: dict[DType, DType] = {np.dtype("c8"): np.dtype("f4"), np.dtype("c16"): np.dtype("f8")}
"""The dtype of the parts of each complex one that generated code handles."""

MAX_PRODUCT = 2**15
"""Multiplications in one matrix product. Beyond, BLAS's complex kernel beats four real ones."""
_THIN = 8  # with an axis this short, memory bounds a product, and BLAS gains nothing
_HOLOMORPHIC = frozenset({
    "add", "subtract", "multiply", "divide", "negative", "exp", "expm1", "sin", "cos", "tan",
    "sinh", "cosh", "tanh", "equal", "not_equal",
})  # fmt: skip


class Complex:
    """A complex array. One that lies in memory has its `pairs` too, which then move as one."""

    __slots__ = ("dtype", "im", "pairs", "re", "shape")

    def __init__(self, re: Expr, im: Expr, pairs: Expr | None = None) -> None:
        self.re, self.im, self.pairs = re, im, pairs
        self.shape, self.dtype = re.shape, np.promote_types(re.dtype, np.complex64)


Array: TypeAlias = Expr | Complex


def as_pairs(array: Any) -> Any:
    """View a backend's complex array as a real one. Any other is given back."""
    return array[..., None].view(PARTS[array.dtype]) if array.dtype.kind == "c" else array


def from_pairs(array: Any, dtype: DType) -> Any:
    """Undo `as_pairs`, for an array that had this dtype."""
    return array.view(dtype)[..., 0] if dtype.kind == "c" else array


def paired_type(like: ArrayType) -> ArrayType:
    """Give the shape and dtype of `as_pairs`."""
    return ArrayType((*like.shape, 2), PARTS[like.dtype]) if like.dtype in PARTS else like


def paired(build: Builder, x: Array) -> Expr:
    """`as_pairs` for a value."""
    if not isinstance(x, Complex):
        return x
    parts = (build.reshape(part, (*x.shape, 1)) for part in (x.re, x.im))
    return x.pairs or build.concatenate([*parts], len(x.shape))


def unpaired(build: Builder, x: Expr, dtype: DType) -> Any:
    """`from_pairs` for a value."""
    if dtype not in PARTS:
        return x
    shape = x.shape[:-1]
    re, im = (build.slice(x, (*whole(shape), range(n, n + 1))) for n in range(2))
    return Complex(build.reshape(re, shape), build.reshape(im, shape), x)


def input_of(build: Builder, like: ArrayType, position: int) -> Any:
    stored = paired_type(like)
    return unpaired(
        build, build.make("input", (), stored.shape, stored.dtype, position), like.dtype
    )


def _promoted(*operands: Any) -> DType:
    return np.result_type(*map(_kind_of, operands))


def _kind_of(x: Any) -> Any:
    return x.dtype if isinstance(x, Complex) else for_promotion(x)


class ComplexLowering:
    """A `Lowering` whose operands may be complex. What is real, it leaves to the one it wraps."""

    def __init__(self, real: Lowering) -> None:
        self._real, self._build = real, real._build

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def parts(self, z: Any) -> tuple[Expr, Expr]:
        z = self.cast(z, _promoted(z, 1j))
        return z.re, z.im

    def from_parts(self, re: Value, im: Value) -> Complex:
        dtype = PARTS[_promoted(re, im, 1j)]
        parts = [self._real.cast(x, dtype) for x in (re, im)]
        shape = np.broadcast_shapes(*(x.shape for x in parts))
        return Complex(*(self._build.broadcast(x, shape) for x in parts))

    def cast(self, x: Any, dtype: Any) -> Any:
        dtype = np.dtype(dtype)
        if isinstance(x, complex | np.complexfloating):
            x = Complex(*(self._real.cast(float(part), float) for part in (x.real, x.imag)))
        if not isinstance(x, Complex):
            if dtype not in PARTS:
                return self._real.cast(x, dtype)
            return self.from_parts(self._real.cast(x, PARTS[dtype]), 0)
        if x.dtype == dtype:
            return x
        if dtype in PARTS:
            return Complex(*(self._real.cast(part, PARTS[dtype]) for part in (x.re, x.im)))
        return self.ufunc("not_equal", x, 0) if dtype == BOOL else self._real.cast(x.re, dtype)

    def array(self, values: np.ndarray[Any, Any]) -> Any:
        return unpaired(self._build, self._real.array(as_pairs(values)), values.dtype)

    def empty(self, shape: Sequence[int], dtype: Any) -> Any:
        like = paired_type(ArrayType(shape, dtype))
        return unpaired(self._build, self._real.empty(like.shape, like.dtype), np.dtype(dtype))

    def ufunc(self, name: str, *operands: Any) -> Any:
        if (dtype := _promoted(*operands)).kind != "c":
            return self._real.ufunc(name, *operands)
        if name.startswith("logical"):
            return self._real.ufunc(name, *(self.cast(x, BOOL) for x in operands))
        values = [self.cast(x, dtype) for x in operands]
        parts = [part for z in values for part in (z.re, z.im)]
        symbols = [Symbolic(self._real, part) for part in parts]
        if name in functions.ARITHMETIC:
            found = functions.ARITHMETIC[name](*symbols)
            results = [x.expr for x in (found if isinstance(found, tuple) else [found])]
        elif name == "power" and (n := _whole_number(values[1])) is not None:
            results = routine(self._real, functions.whole_power, parts[:2], n=n)
        elif name in functions.ROUTINES:
            if name in functions.DOMAINS:
                require(functions.DOMAINS[name](*symbols))
            results = routine(self._real, functions.ROUTINES[name], parts)
        else:
            raise NotFusable(f"it has no scalar expression for {dtype}")
        return self.from_parts(*results) if len(results) == 2 else results[0]

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        holds, dtype = self.cast(condition, BOOL), _promoted(a, b)
        if dtype.kind != "c":
            return self._real.where(holds, a, b)
        a, b = self.cast(a, dtype), self.cast(b, dtype)
        return Complex(self._real.where(holds, a.re, b.re), self._real.where(holds, a.im, b.im))

    def formula(self, text: str, dtype: Any, /, **inputs: Any) -> Any:
        """Of complex values, only what has no cut and no kink is sure to mean the same."""
        if _promoted(np.dtype(dtype), *inputs.values()).kind != "c":
            return self._real.formula(text, dtype, **inputs)
        operands = [self.cast(x, _promoted(np.dtype(dtype), x)) for x in inputs.values()]

        def value(tree: Tree) -> Any:
            name, *args = tree
            if name in ("input", "number"):
                return operands[args[0]] if name == "input" else self.cast(args[0], dtype)
            if name == "where":
                return self.where(*map(value, args))
            if name not in _HOLOMORPHIC and not name.startswith("logical"):
                raise NotFusable("its scalar expression is for real values")
            return self.ufunc(name, *map(value, args))

        shape = np.broadcast_shapes(*(x.shape for x in operands))
        return self.broadcast(self.cast(value(parse_expression(text, (*inputs,))), dtype), shape)

    def reduce(self, name: str, x: Array, axes: Iterable[int]) -> Any:
        if isinstance(x, Complex) and name != "sum":
            raise NotFusable(f"it takes the {name} of complex values")
        axes = tuple(axes)
        return self._each_part(x, lambda part: self._real.reduce(name, part, axes))

    def _each_part(self, x: Array, f: Callable[[Expr], Expr]) -> Any:
        return Complex(f(x.re), f(x.im)) if isinstance(x, Complex) else f(x)

    def _moved(self, move: Callable[[Expr, Any], Expr], x: Array, how: Shape, last: int) -> Any:
        """Apply a view. For the axis of the pairs, `how` gets one more entry."""
        if isinstance(x, Complex) and x.pairs:
            return unpaired(self._build, move(x.pairs, (*how, last)), x.dtype)
        return self._each_part(x, lambda part: move(part, how))

    def reshape(self, x: Array, shape: Sequence[int]) -> Any:
        return self._moved(self._real.reshape, x, (*shape,), 2)

    def transpose(self, x: Array, axes: Sequence[int]) -> Any:
        ndim = len(x.shape)
        order = np.lib.array_utils.normalize_axis_tuple((*axes,), ndim)
        return self._moved(self._real.transpose, x, order, ndim)

    def broadcast(self, x: Array, shape: Sequence[int]) -> Any:
        # Part by part, for then what is computed from it is computed before it is broadcast.
        same = x.shape == tuple(shape)
        return x if same else self._each_part(x, lambda part: self._real.broadcast(part, shape))

    def take(self, x: Array, index: Sequence[Any]) -> Any:
        if isinstance(x, Complex) and x.pairs:
            return unpaired(self._build, self._real.take(x.pairs, _of_pairs(index)), x.dtype)
        return self._each_part(x, lambda part: self._real.take(part, index))

    def update(self, x: Array, index: Sequence[Any], value: Any, *, add: bool = False) -> Any:
        update = self._real.update
        if add and _promoted(x, value) != x.dtype:
            raise NotFusable("it adds in a wider dtype")
        new = self.cast(value, x.dtype)
        if not isinstance(x, Complex):
            return update(x, index, new, add=add)
        if x.pairs:  # so that it can be done in place
            pairs = update(x.pairs, _of_pairs(index), paired(self._build, new), add=add)
            return unpaired(self._build, pairs, x.dtype)
        return Complex(update(x.re, index, new.re, add=add), update(x.im, index, new.im, add=add))

    def concatenate(self, parts: Sequence[Array], axis: int) -> Any:
        join, dtype = self._real.concatenate, _promoted(*parts)
        zs = [self.cast(x, dtype) for x in parts]
        if dtype.kind != "c":
            return join(zs, axis)
        axis = np.lib.array_utils.normalize_axis_index(axis, len(zs[0].shape))
        return unpaired(self._build, join([paired(self._build, z) for z in zs], axis), dtype)

    def matmul(self, a: Array, b: Array) -> Any:
        times, ufunc = self._real.matmul, self._real.ufunc
        if (dtype := _promoted(a, b)).kind != "c":
            return times(a, b)  # type: ignore[arg-type]
        lengths = (*a.shape[-2:], b.shape[-1])
        if math.prod(lengths) > MAX_PRODUCT and sorted(lengths)[1] > _THIN:
            raise NotFusable("it is a large complex product, which BLAS does better")
        x, y = self.cast(a, dtype), self.cast(b, dtype)
        re = ufunc("subtract", times(x.re, y.re), times(x.im, y.im))
        return Complex(re, ufunc("add", times(x.re, y.im), times(x.im, y.re)))

    def require(self, condition: Any) -> None:
        self._real.require(self.cast(condition, BOOL))

    def distinct(self, x: Array) -> Any:
        if isinstance(x, Complex) and x.pairs:
            return unpaired(self._build, self._real.distinct(x.pairs), x.dtype)
        return self._each_part(x, self._real.distinct)


def _of_pairs(index: Sequence[Any]) -> Any:
    """Keep an Ellipsis off the axis of the pairs."""
    return (*index, slice(None)) if any(x is Ellipsis for x in index) else index


def _whole_number(z: Complex) -> int | None:
    n = z.re.number()
    is_whole = n is not None and z.im.number() == 0 and abs(n) <= functions.MAX_WHOLE_POWER
    return int(n) if is_whole and n == int(n) else None
