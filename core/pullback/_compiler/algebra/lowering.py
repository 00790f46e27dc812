"""What an op's lowering rule builds with, and asking that rule."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from pullback._base.formulas import PREDICATES, Tree, parse_expression
from pullback._compiler.algebra.complexes import PARTS, ComplexLowering, input_of
from pullback._compiler.algebra.expr import (
    Builder,
    DType,
    Expr,
    RunTimeFloat,
    for_promotion,
    whole,
)
from pullback._compiler.algebra.indices import Selection, select
from pullback._compiler.algebra.instructions import BOOL, DTYPES, EXPRESSIONS
from pullback._registry.types import ArrayType
from pullback.errors import NotFusable, RuleError

if TYPE_CHECKING:
    from pullback._graph.op import Op
    from pullback._program.calls import Argument, Call


class LoweringFailed(RuleError):
    """A lowering rule raised an error, which running the function again would hide."""


Value: TypeAlias = Expr | RunTimeFloat | float


class Lowering:
    """The array operations that compiled code is made of.

    A lowering rule gets each input as a value with a `shape` and a `dtype`, or as a Python number.
    It returns a value, or a tuple of them, which is then cast and broadcast or reshaped to the
    result's type. Each method raises `NotFusable` for what generated code cannot do, and a rule
    may raise it too.
    """

    def __init__(self, builder: Builder) -> None:
        self._build = builder

    def cast(self, x: Value, dtype: Any) -> Expr:
        """Convert a value or a number to a dtype."""
        dtype = _handled(np.dtype(dtype))
        if not isinstance(
            x, Expr | RunTimeFloat | int | float | np.integer | np.floating | np.bool
        ):
            raise NotFusable("an operand is not a real number")
        if dtype.kind in "iu":
            if isinstance(x, Expr) and x.dtype.kind == "f":
                return self._build.cast(self._in_range_of(x, dtype), dtype)
            if np.result_type(for_promotion(x)).kind == "f":
                raise NotFusable("C leaves the conversion of some floats to integers undefined")
            if not isinstance(x, Expr) and not np.iinfo(dtype).min <= x <= np.iinfo(dtype).max:  # type: ignore[operator]
                raise NotFusable(f"a constant does not fit {dtype}")
        if isinstance(x, RunTimeFloat):
            x = self._build.scalar(x.position, dtype if dtype.kind == "f" else _DOUBLE)
        return self._build.cast(x, dtype) if isinstance(x, Expr) else self._build.constant(x, dtype)

    def _in_range_of(self, x: Expr, dtype: DType) -> Expr:
        """Require floats to fit an integer dtype, and give 0 for any that do not."""
        limits = np.iinfo(dtype)
        above, below = (
            self.ufunc("greater", x, float(limits.min - 1)),
            self.ufunc("less", x, float(limits.max + 1)),
        )
        self.require(fits := self.ufunc("logical_and", above, below))
        return self.where(fits, x, 0)

    def parts(self, z: Value) -> tuple[Expr, Expr]:
        """Give the real and imaginary parts, in a rule that `takes_complex`."""
        x = self.cast(z, np.result_type(for_promotion(z)))
        return x, self._build.constant(0, x.dtype, x.shape)

    def from_parts(self, re: Value, im: Value) -> Expr:
        """Undo `parts`, in a call that has a complex operand or result."""
        raise NotFusable("it makes a complex value out of real ones")

    def array(self, values: np.ndarray[Any, Any]) -> Expr:
        """Give a constant array."""
        _handled(values.dtype)
        return self._build.table(np.array(values, order="C"))

    def empty(self, shape: Sequence[int], dtype: Any) -> Expr:
        """Give an array for `update` to write to."""
        return self._build.make("empty", (), tuple(shape), _handled(np.dtype(dtype)), object())

    def ufunc(self, name: str, *operands: Value) -> Expr:
        """Apply NumPy's ufunc of that name, with its promotion, or "erf", "erfc" or "expit"."""
        kinds: list[Any] = [
            x.dtype
            if isinstance(x, Expr | np.generic)
            else float
            if type(x) is RunTimeFloat
            else type(x)
            for x in operands
        ]
        if name not in _NOT_IN_NUMPY and not isinstance(getattr(np, name, None), np.ufunc):
            raise ValueError(f"NumPy has no ufunc named {name!r}")
        *dtypes, result = _loop_of(name, *kinds)
        if name not in EXPRESSIONS.get(dtypes[-1].kind, ()) or len(set(dtypes)) > 1:
            raise NotFusable(f"it has no scalar expression for {dtypes[-1]}")
        return self._build.apply(name, *map(self.cast, operands, dtypes), dtype=result)

    def where(self, condition: Value, a: Value, b: Value) -> Expr:
        """As `np.where`."""
        dtype = np.result_type(for_promotion(a), for_promotion(b))
        return self._build.apply(
            "where", self.cast(condition, BOOL), self.cast(a, dtype), self.cast(b, dtype)
        )

    def formula(self, text: str, dtype: Any, /, **inputs: Value) -> Expr:
        """Compute a C expression over named inputs, as for `scalar=`, in a floating dtype."""
        tree = parse_expression(text, tuple(inputs))
        if np.dtype(dtype).kind != "f":
            raise NotFusable(f"it has no scalar expression for {dtype}")
        operands = [self.cast(x, dtype) for x in inputs.values()]
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        return self._build.broadcast(_expand(self._build, tree, operands, np.dtype(dtype)), shape)

    def reduce(self, name: str, x: Expr, axes: Iterable[int]) -> Expr:
        """Take the "sum", "prod", "max" or "min" over some axes, which stay with length 1."""
        if name not in ("sum", "prod", "max", "min"):
            raise ValueError(f"there is no reduction named {name!r}")
        if name in ("sum", "prod") and x.dtype.kind != "f":  # as NumPy widens them
            x = self.cast(x, np.uint64 if x.dtype.kind == "u" else np.int64)
        return self._build.reduce(name, x, normalize_axis_tuple(tuple(axes), len(x.shape)))

    def reshape(self, x: Expr, shape: Sequence[int]) -> Expr:
        """Give the elements, in C order, a new shape."""
        if math.prod(shape) != math.prod(x.shape) or min(shape, default=0) < 0:
            raise ValueError(f"cannot reshape {x.shape} into {tuple(shape)}")
        return self._build.reshape(x, tuple(shape))

    def transpose(self, x: Expr, axes: Sequence[int]) -> Expr:
        """Permute all the axes."""
        if len(axes) != len(x.shape):
            raise ValueError(f"axes {tuple(axes)} do not match the shape {x.shape}")
        return self._build.transpose(x, normalize_axis_tuple(tuple(axes), len(axes)))

    def broadcast(self, x: Expr, shape: Sequence[int]) -> Expr:
        """As `np.broadcast_to`."""
        return self._build.broadcast(
            x, np.broadcast_to(np.broadcast_to(False, x.shape), shape).shape
        )

    def take(self, x: Expr, index: Sequence[Any]) -> Expr:
        """`x[index]`, for a tuple of integers, slices, None, an Ellipsis and integer arrays.

        It requires that those are in bounds.
        """
        build, part = self._build, select(index, x.shape)
        if 0 in part.shape:
            raise NotFusable("an array is empty")
        if not part.subscripts:
            return build.reshape(build.slice(x, part.region), part.shape)
        how = part.region, (*part.subscripts,)
        taken = build.make("gather", (x, *self._subscripts(x, part)), part.gathered, x.dtype, how)
        return build.transpose(build.reshape(taken, part.shape), part.order)

    def update(self, x: Expr, index: Sequence[Any], value: Value, *, add: bool = False) -> Expr:
        """Give `x` with `x[index] = value`, or with `np.add.at(x, index, value)`."""
        build, part = self._build, select(index, x.shape)
        if 0 in part.shape:
            return x
        if add and np.result_type(x.dtype, for_promotion(value)) != x.dtype:
            raise NotFusable("it adds in a wider dtype")
        new, shape = self.cast(value, x.dtype), [part.shape[axis] for axis in part.order]
        new = self.broadcast(
            self.reshape(new, new.shape[max(0, len(new.shape) - len(shape)) :]), shape
        )
        back = sorted(range(len(shape)), key=part.order.__getitem__)
        new = build.reshape(build.transpose(new, tuple(back)), part.gathered)
        if not part.subscripts:
            return build.update(x, part.region, new, add=add)
        if not (build.on_host or (add and x.dtype.kind == "f")):
            raise NotFusable("a device's threads can share an element only to add floats")
        how = part.region, (*part.subscripts,), add
        return build.make("scatter", (x, new, *self._subscripts(x, part)), x.shape, x.dtype, how)

    def _subscripts(self, array: Expr, part: Selection) -> list[Expr]:
        """Give indices that count from the start, and are 0 in place of any out of bounds.

        They broadcast against what is gathered.
        """
        self._build.indexes = True
        subscripts, others = [], (1,) * (len(part.region) - len(part.subscripts))
        for axis, given in part.subscripts.items():
            length = array.shape[axis]
            # Beside narrow floats, a wide index would halve the lanes of a vector.
            size = 4 if length < 2**30 and array.dtype.itemsize <= 4 else 8
            own = max(size, given.dtype.itemsize * (1 + (given.dtype.kind == "u")))
            x = self.reshape(self.cast(given, f"i{min(own, 8)}"), given.shape + others)
            x = self.where(self.ufunc("less", x, 0), self.ufunc("add", x, length), x)
            self.require(fits := self.ufunc("less", self.cast(x, f"u{x.dtype.itemsize}"), length))
            subscripts.append(self.cast(self.where(fits, x, 0), f"i{size}"))
        return subscripts

    def concatenate(self, parts: Sequence[Expr], axis: int) -> Expr:
        """As `np.concatenate`."""
        (axis,) = normalize_axis_tuple(axis, len(parts[0].shape))
        if len({(x.shape[:axis], x.shape[axis + 1 :], len(x.shape)) for x in parts}) > 1:
            raise ValueError("the parts differ in more than the axis along which they are joined")
        dtype = np.result_type(*(x.dtype for x in parts))
        return self._build.concatenate([self.cast(x, dtype) for x in parts], axis)

    def matmul(self, a: Expr, b: Expr) -> Expr:
        """Multiply two stacks of matrices."""
        dtype = np.result_type(a.dtype, b.dtype)
        if min(len(a.shape), len(b.shape)) < 2 or a.shape[-1] != b.shape[-2]:
            raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
        if dtype.kind != "f" or max(*a.shape, *b.shape) >= 2**31:
            raise NotFusable("BLAS does not handle it")
        return self._build.matmul(self.cast(a, dtype), self.cast(b, dtype))

    def require(self, condition: Value) -> None:
        """State when the rule holds. Where any element is false, the ordinary kernels run instead.

        So they give the answer for a rare input, or raise the error.
        """
        self._build.required.append(self.cast(condition, BOOL).unbroadcast())

    def distinct(self, x: Expr) -> Expr:
        """Give the same array, so that what is computed from it merges with nothing made of `x`."""
        return self._build.make("slice", (x,), x.shape, x.dtype, whole(x.shape))


_NOT_IN_NUMPY = ("erf", "erfc", "expit")
_DOUBLE = np.dtype(float)


def lower(builder: Builder, call: Call, operands: Sequence[Value]) -> list[Expr]:
    """Give the expressions for the results of a call."""
    op, build, results = call.op, Lowering(builder), call.results
    assert results is not None
    rule = op._declared.get("lower")
    if any(map(_is_complex, (*call.args, *results))):
        if not _takes_complex(op, rule):
            raise NotFusable("it is compiled only for real values")
        build = cast("Lowering", ComplexLowering(build))
    if rule is not None:
        found = rule(build, results if call.several else results[0], *operands, **call.settings)
        if found is None:
            raise TypeError("it returned None")
    elif call.settings:
        raise NotFusable("it has settings")
    elif op.scalar is None:
        found = build.ufunc(op.name, *operands)
    else:
        try:
            found = build.formula(
                op.scalar, results[0].dtype, **dict(zip(op.inputs, operands, strict=True))
            )
        except ValueError as error:
            raise ValueError(f"{op.name}: cannot use scalar={op.scalar!r}: {error}") from None
    fitted = []
    for value, like in zip(found if call.several else [found], results, strict=True):
        x = build.cast(value, like.dtype)
        is_reshaped = math.prod(x.shape) == like.size and x.shape
        fitted.append((build.reshape if is_reshaped else build.broadcast)(x, like.shape))
    return fitted


def _is_complex(x: Argument) -> bool:
    return x.dtype.kind == "c" if type(x) is ArrayType else type(x) is complex


def _takes_complex(op: Op, rule: object) -> bool:
    """A rule that was written for real values may well be wrong for others."""
    if rule is None:
        return op.scalar is None or op.holomorphic
    return op.kind == "rearrange" or hasattr(rule, "takes_complex")


def refusal(call: Call) -> str:
    """Say why a call cannot be part of a plan, or "" if it can."""
    if call.refusal is None:
        try:
            _dry_run(call)
        except NotFusable as reason:
            call.refusal = str(reason)
        else:
            call.refusal = ""
    return call.refusal


def _dry_run(call: Call) -> None:
    builder = Builder(len(call.args), call.device.backend.on_host)
    operands: list[Any] = [
        x if type(x) is not ArrayType else RunTimeFloat(n) if x.weak else input_of(builder, x, n)
        for n, x in enumerate(call.args)
    ]
    lower_if_possible(builder, call, operands)
    call.may_fail, call.indexes = bool(builder.required), builder.indexes


def has_rule(op: Op) -> bool:
    # With no forward, an op is the array namespace's function of its name.
    is_ufunc = op.forward is None and any(op.name in names for names in EXPRESSIONS.values())
    return bool(is_ufunc or op.scalar or "lower" in op._declared)


def lower_if_possible(builder: Builder, call: Call, operands: Sequence[Value]) -> list[Expr]:
    """As `lower`, for any call. It raises `NotFusable` with the reason."""
    op = call.op
    if call.is_replaced:
        raise NotFusable("its kernel has been replaced")
    if not has_rule(op):
        raise NotFusable("it has no scalar expression or lowering rule")
    if not (call.pure or op._holds_program):  # which names the op inside it that is to blame
        raise NotFusable("it is not declared pure")
    if call.results is None:
        raise NotFusable("no shape rule gives its result for these operands")
    for like in (*call.args, *call.results):
        if type(like) is ArrayType:
            check_handled(like)
    try:
        return lower(builder, call, operands)
    except (NotFusable, LoweringFailed):
        raise
    except Exception as error:
        if "lower" not in op._declared:
            raise
        raise LoweringFailed(
            f"{op.name}: its lowering rule failed for {call.args}: {error}"
        ) from error


def check_handled(like: ArrayType) -> None:
    _handled(PARTS.get(like.dtype, like.dtype))
    if not like.size:
        raise NotFusable("an array is empty")


def _handled(dtype: DType) -> DType:
    if dtype not in DTYPES:
        raise NotFusable(f"generated code does not handle {dtype}")
    return dtype


@functools.lru_cache(1024, typed=True)  # typed, because np.dtype(float) == float
def _loop_of(name: str, *kinds: Any) -> Sequence[DType]:
    """Give the dtypes to which a ufunc converts its operands, and that of its result."""
    given = [BOOL if kind is bool else kind for kind in kinds]
    if not any(isinstance(kind, np.dtype) for kind in given):
        given = [np.dtype(kind) for kind in given]
    if isinstance(ufunc := getattr(np, name, None), np.ufunc):
        return ufunc.resolve_dtypes((*given, None))
    return [np.result_type(*given)] * (len(given) + 1)


def _expand(build: Builder, tree: Tree, inputs: Sequence[Expr], dtype: DType) -> Expr:
    """Build a parsed formula."""

    def number(tree: Tree) -> Expr:
        return build.cast(value(tree), dtype)

    def truth(tree: Tree) -> Expr:
        return build.cast(value(tree), BOOL)

    def value(tree: Tree) -> Expr:
        name, *args = tree
        if name == "input":
            return inputs[int(args[0])]
        if name == "number":
            return build.constant(args[0], dtype)
        if name == "where":
            return build.apply(name, truth(args[0]), number(args[1]), number(args[2]))
        operands = map(truth if name.startswith("logical") else number, args)
        if name in ("fmax", "fmin"):  # these take the other operand in place of a NaN
            a, b = operands
            wins = build.apply("greater" if name == "fmax" else "less", a, b, dtype=BOOL)
            wins = build.apply("logical_or", wins, build.apply("isnan", b, dtype=BOOL))
            return build.apply("where", wins, a, b)
        return build.apply(name, *operands, dtype=BOOL if name in PREDICATES else dtype)

    return number(tree)
