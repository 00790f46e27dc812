"""The few array operations that fusable ops are translated to, and their exact identities.

A `Builder` makes each distinct expression once, so common subexpressions merge as they are built.
No identity here changes a NaN, an infinity or the sign of a zero.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from pullback._base.keys import fingerprint
from pullback._compiler.algebra.instructions import BOOL, EXPRESSIONS

if TYPE_CHECKING:
    from pullback._base.annotations import HostArray
    from pullback._registry.backend import Device

Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]
Region: TypeAlias = tuple[range, ...]
"""The indices taken along each axis."""
Kind: TypeAlias = Literal[
    "input", "constant", "scalar", "map", "reduce", "matmul", "concatenate", "update",
    "reshape", "transpose", "broadcast", "slice",
    "empty", "gather", "scatter", "within", "shift", "check", "flow", "result",
]  # fmt: skip

VIEWS = frozenset({"reshape", "transpose", "broadcast", "slice"})
_COMMUTATIVE = frozenset({"add", "multiply", "equal", "not_equal"})


class Expr:
    """An array. What `data` holds depends on the kind:

    input, scalar: its position      constant: its bytes      map: (name, expression)
    reduce: (op, axes), which are kept with length 1          concatenate: the axis
    update: (region, whether to add)      transpose: the axes      slice: the region

    gather: (region, the axes that its subscripts index)      scatter: the same, and whether to add
    within: the range of positions that are true, along its one axis
    shift: where its first argument starts in it. It is 0 unless the others, each a within, hold

    The expression of a map named "routine" is a graph of single numbers, whose inputs are the
    map's arguments. A matmul may have a third argument, to which it adds its product.
    These are only in bodies:

    flow: a `Nested`      result: its position among the flow's      check: nothing
    """

    __slots__ = ("args", "data", "dtype", "kind", "serial", "shape")

    def __init__(
        self, kind: Kind, args: tuple[Expr, ...], shape: Shape, dtype: DType, data: Any, serial: int
    ) -> None:
        self.kind = kind
        self.args = args
        self.shape = shape
        self.dtype = dtype
        self.data = data
        self.serial = serial

    def unbroadcast(self) -> Expr:
        return self.args[0] if self.kind == "broadcast" else self

    def number(self) -> Any:
        """The value of every element, if that is a known constant."""
        base = self.unbroadcast()
        return np.frombuffer(base.data, base.dtype).item() if base.kind == "constant" else None

    def is_zero(self, sign: int = 1) -> bool:
        number = self.number()
        return bool(number == 0 and (self.dtype.kind != "f" or math.copysign(1, number) == sign))


class RunTimeFloat(NamedTuple):
    """A Python float that is given on each call. Like any, it takes its neighbours' dtype."""

    position: int


def for_promotion(x: Any) -> Any:
    """What stands for a value in `np.result_type`."""
    return x.dtype if isinstance(x, Expr) else 0.0 if type(x) is RunTimeFloat else x


class Graph(NamedTuple):
    outputs: Sequence[Expr]
    checks: Sequence[Expr] = ()


@dataclass(frozen=True, eq=False)
class Nested:
    """A loop, with the graph of its step, or a choice between two graphs."""

    graphs: tuple[Graph, ...]
    starts: Mapping[int, int]
    """For some results, the operand that each starts as, and is then updated in place."""
    results: Sequence[tuple[Shape, DType]]
    sliced: range = range(0)
    count: int | None = None
    reverse: bool = False


def overwritten(expr: Expr) -> Sequence[int]:
    """The positions of the arguments whose memory the result starts from."""
    if expr.kind == "flow":
        return [*expr.data.starts.values()]
    if expr.kind in ("update", "scatter"):
        return (0,)
    return (2,) if expr.kind == "matmul" and len(expr.args) == 3 else ()


def reachable(outputs: Iterable[Expr]) -> list[Expr]:
    """What the outputs depend on, in the order it was built: everything else is dead code."""
    seen = set(outputs)
    stack = list(seen)
    while stack:
        for arg in stack.pop().args:
            if arg not in seen:
                seen.add(arg)
                stack.append(arg)
    return sorted(seen, key=lambda expr: expr.serial)


def whole(shape: Shape) -> Region:
    return tuple(map(range, shape))


class Builder:
    """Makes expressions, each distinct one once, and simplifies them as it does."""

    def __init__(self, inputs: int = 0, on_host: bool = True) -> None:
        self._inputs, self.on_host = inputs, on_host
        self.indexes = False
        """Whether it has made a gather or a scatter."""
        self.tables: list[HostArray] = []
        """Constant arrays, which it takes after its other `inputs`."""
        self._known: dict[object, Expr] = {}
        self._constants: dict[object, Expr] = {}
        self.required: list[Expr] = []
        """Arrays of booleans, without all of which the results mean nothing."""

    def make(
        self, kind: Kind, args: Sequence[Expr], shape: Shape, dtype: DType, data: Any = None
    ) -> Expr:
        key = (kind, tuple(args), shape, dtype, data)
        expr = self._known.get(key)
        if expr is None:
            expr = self._known[key] = Expr(*key, serial=len(self._known))
        return expr

    def scalar(self, position: int, dtype: DType) -> Expr:
        return self.make("scalar", (), (), dtype, position)

    def all_required(self) -> Expr:
        """Give one boolean. Made last, its reductions do not come between loops that could fuse."""
        each = (self.reduce("min", x, range(len(x.shape))) for x in dict.fromkeys(self.required))
        flags = (self.reshape(x, ()) for x in each)
        return functools.reduce(functools.partial(self.apply, "logical_and"), flags)

    def table(self, array: HostArray) -> Expr:
        self.tables.append(array)
        return self.make("input", (), array.shape, array.dtype, self._inputs + len(self.tables) - 1)

    def constant(self, value: object, dtype: DType, shape: Shape = ()) -> Expr:
        key = (fingerprint(value), dtype)
        if key not in self._constants:
            with np.errstate(over="ignore"):
                data = np.asarray(value, dtype).tobytes()
            self._constants[key] = self.make("constant", (), (), dtype, data)
        return self.broadcast(self._constants[key], shape)

    def apply(
        self, name: str, *args: Expr, dtype: DType | None = None, text: str | Expr = ""
    ) -> Expr:
        """An elementwise op on arguments that have the dtypes it computes in."""
        dtype = dtype or args[-1].dtype
        shape = broadcast_shapes([arg.shape for arg in args])
        # Compute on the operands' own elements, and broadcast the result.
        args = tuple(arg.unbroadcast() for arg in args)
        result = self._identity(name, args)
        if result is None:
            if name in _COMMUTATIVE and args[0].serial > args[1].serial:
                args = args[::-1]
            text = text or EXPRESSIONS[args[-1].dtype.kind][name]
            own_shape = broadcast_shapes([arg.shape for arg in args])
            result = self.make("map", args, own_shape, dtype, (name, text))
        return self.broadcast(result, shape)

    def _identity(self, name: str, args: tuple[Expr, ...]) -> Expr | None:
        x, y = args[0], args[-1]
        match name:
            case "multiply" if x.number() == 1:
                return y
            case "multiply" | "divide" | "power" if y.number() == 1:
                return x
            case "add" if x.is_zero(sign=-1):  # x + 0.0 is not x when x is -0.0
                return y
            case "add" if y.is_zero(sign=-1):
                return x
            case "subtract" if y.is_zero():
                return x
            case "negative" if x.kind == "map" and x.data[0] == "negative":
                return x.args[0]
            case "square":
                return self.apply("multiply", x, x)
            case "where" if x.number() is not None:
                return args[1] if x.number() else y
            case "where" if args[1] is y:
                return y
            case "power":
                return self._power(x, y.number())
        return None

    def _power(self, x: Expr, exponent: float | None) -> Expr | None:
        # NumPy takes the same shortcuts up to 2; 3 and 4 stay within the error of a vector pow.
        if exponent == 0:
            return self.constant(1, x.dtype)
        if exponent == 0.5:
            return self.apply("sqrt", x)
        if exponent == -1:
            return self.apply("reciprocal", x)
        if exponent not in (2, 3, 4):
            return None
        square = self.apply("multiply", x, x)
        if exponent == 2:
            return square
        return self.apply("multiply", square, x if exponent == 3 else square)

    def cast(self, x: Expr, dtype: DType) -> Expr:
        if x.dtype == dtype:
            return x
        if dtype == BOOL:
            return self.apply("not_equal", x, self.constant(0, x.dtype), dtype=BOOL)
        if dtype.kind == "f" and x.number() is not None:
            return self.constant(x.number(), dtype, x.shape)
        return self.apply("cast", x, dtype=dtype, text="{0}")

    def plus_zero(self, x: Expr) -> Expr:
        """What a sum of one term gives: the term, but +0.0 for -0.0."""
        return self.apply("add", x, self.constant(0, x.dtype))

    def reduce(self, op: str, x: Expr, axes: Iterable[int]) -> Expr:
        axes = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
        if not axes:
            return self.plus_zero(x) if op == "sum" else x
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
        return self.make("reduce", (x,), shape, x.dtype, (op, axes))

    def matmul(self, a: Expr, b: Expr) -> Expr:
        (m, k), n = a.shape[-2:], b.shape[-1]
        # A product with a vector is bound by memory, so it does better fused than in BLAS.
        if k == 1:
            return self.plus_zero(self.apply("multiply", a, b))
        if n == 1:
            terms = self.apply("multiply", a, self.swap(b))
            return self.reduce("sum", terms, [len(terms.shape) - 1])
        if m == 1:
            terms = self.apply("multiply", self.swap(a), b)
            return self.reduce("sum", terms, [len(terms.shape) - 2])
        batch = broadcast_shapes([a.shape[:-2], b.shape[:-2]])
        return self.make("matmul", (a, b), (*batch, m, n), a.dtype)

    def concatenate(self, parts: Sequence[Expr], axis: int) -> Expr:
        if len(parts) == 1:
            return parts[0]
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.make("concatenate", parts, tuple(shape), parts[0].dtype, axis)

    def update(self, x: Expr, region: Region, value: Expr, add: bool) -> Expr:
        if region == whole(x.shape):
            return self.apply("add", x, value) if add else value
        # `x[i] += y` and its gradient each write one region several times.
        if x.kind == "update" and x.data[0] == region and not (add and x.data[1]):
            value = self.apply("add", x.args[1], value) if add else value
            return self.update(x.args[0], region, value, add=False)
        return self.make("update", (x, value), x.shape, x.dtype, (region, add))

    def broadcast(self, x: Expr, shape: Shape) -> Expr:
        if x.shape == shape:
            return x
        x = x.unbroadcast()
        if x.shape and math.prod(x.shape) == math.prod(shape):
            return self.reshape(x, shape)
        return self.make("broadcast", (x,), shape, x.dtype)

    def reshape(self, x: Expr, shape: Shape) -> Expr:
        if x.kind == "reshape":
            x = x.args[0]
        return x if x.shape == shape else self._view("reshape", x, shape, None)

    def transpose(self, x: Expr, axes: Shape) -> Expr:
        if x.kind == "transpose":
            x, axes = x.args[0], tuple(x.data[axis] for axis in axes)
        shape = tuple(x.shape[axis] for axis in axes)
        moved = [axis for axis in axes if x.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(x, shape)
        return self._view("transpose", x, shape, axes)

    def swap(self, x: Expr) -> Expr:
        n = len(x.shape)
        return self.transpose(x, (*range(n - 2), n - 1, n - 2))

    def slice(self, x: Expr, region: Region) -> Expr:
        if region == whole(x.shape):
            return x
        return self._view("slice", x, tuple(map(len, region)), region)

    def _view(self, kind: Kind, x: Expr, shape: Shape, data: Any) -> Expr:
        if not x.unbroadcast().shape:  # one number, however it is arranged
            return self.broadcast(x.unbroadcast(), shape)
        return self.make(kind, (x,), shape, x.dtype, data)


class BodyBuilder(Builder):
    """Builds the body of a loop or a branch, where a step may fail, or hold another body."""

    def __init__(self, inputs: int, device: Device) -> None:
        super().__init__(inputs, device.backend.on_host)
        self.device = device
        self.checks: list[Expr] = []

    def scalar(self, position: int, dtype: DType) -> Expr:
        return self.cast(self.make("input", (), (), np.dtype(float), position), dtype)

    def check_requirements(self) -> None:
        """Have the run fail here, unless all that has been required holds."""
        if self.required:
            self.checks.append(self.make("check", (self.all_required(),), (), BOOL))
            self.required = []


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    result = max(shapes, key=len)
    if all(shape == result or not shape for shape in shapes):
        return result
    return np.broadcast_shapes(*shapes)
