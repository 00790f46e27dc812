"""`autograd.Function`: PyTorch's way to write an op, as an ordinary op underneath.

`vmap` and `jit` run an op's forward again, so no value may live on `ctx`. The arrays that a
forward leaves there become hidden outputs of the op, and each backward gets a `ctx` built anew.
"""

from __future__ import annotations

import enum
import functools
import inspect
import re
from collections.abc import Callable, Iterable
from types import CodeType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pullback._base.mode import get_mode, switched
from pullback._base.trees import flatten, unflatten
from pullback._graph.export import read
from pullback._graph.guard import freeze_setting
from pullback._graph.markers import stop_gradient
from pullback._graph.op import Op
from pullback._graph.operands import device_of
from pullback._graph.rules import forgot_to_return
from pullback._graph.tensor import Tensor, is_tracked, wrap
from pullback._graph.tracer import Tracer
from pullback._primitives.basic import zeros_for
from pullback._registry.backend import Array
from pullback._registry.devices import resolve
from pullback.errors import RuleError


class Context:
    """The `ctx` of a `Function`. Set any attribute on it in the forward, to read in `backward`."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._saved_for_forward: tuple[Any, ...] = ()
        self._constant_outputs: tuple[Any, ...] = ()

    def save_for_backward(self, *tensors: Any) -> None:
        """Keep tensors for `ctx.saved_tensors`. Inputs and outputs serve every order."""
        self.saved_tensors = tensors

    def save_for_forward(self, *tensors: Any) -> None:
        """Keep tensors for `ctx.saved_tensors` in `jvp`, in place of those of `backward`."""
        self._saved_for_forward = tensors

    def mark_non_differentiable(self, *outputs: Any) -> None:
        """Say that no gradient flows through these outputs."""
        self._constant_outputs += outputs

    def mark_dirty(self, *tensors: Any) -> None:
        raise RuleError(
            "mark_dirty: a forward may not write to its inputs. Return a new tensor, and write "
            "`x[...] = MyFunction.apply(x)` where it is called."
        )

    def set_materialize_grads(self, value: bool) -> None:
        """Accepted for PyTorch's sake. An unused output's gradient is always zeros."""


class _Origin(enum.Enum):
    INPUT = enum.auto()
    OUTPUT = enum.auto()
    TENSOR = enum.auto()
    ARRAY = enum.auto()
    HOST_ARRAY = enum.auto()


class _Slot(NamedTuple):
    """Stands on a stored `ctx` for one of the op's inputs or outputs."""

    origin: _Origin
    position: int


class _ReadSpy(Tracer):
    """Notices that a forward looks at values, on which its Python state may then depend."""

    needs_every_op = has_read = False

    def read(self, tensor: Tensor) -> Array:
        self.has_read = True
        return super().read(tensor)


def _is_array(thing: object) -> bool:
    return isinstance(thing, Tensor | np.ndarray) or (
        hasattr(thing, "shape") and device_of(thing) is not None
    )


def _index_of(thing: object, things: Any) -> int | None:
    return next((i for i, other in enumerate(things) if other is thing), None)


_DISCRETE = (_Slot, int, str, slice, type, np.dtype, np.integer, np.bool_)


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, (*_DISCRETE, float)) and bool(a == b))


class _Call:
    """One `apply`: the arguments that are no tensors, and what its forward left on `ctx`."""

    def __init__(self, function: type[Function], args: tuple[Any, ...], op: Op) -> None:
        self.function = function
        self.positions = [i for i, arg in enumerate(args) if _is_array(arg)]
        self.args = [
            None if i in self.positions else freeze_setting(op, f"argument {i}", arg)
            for i, arg in enumerate(args)
        ]
        recording = get_mode().recording
        self.needs = tuple(recording and isinstance(a, Tensor) and is_tracked(a) for a in args)
        self.states: list[tuple[list[Any], Any]] = []
        self.numbered = False
        """Python state on `ctx` may follow the values, so a last output says which is meant."""
        self.first_order_only = False

    def forward(self, arrays: tuple[Array, ...]) -> Any:
        device = next(filter(None, map(device_of, arrays)), None)
        device = device or resolve("cpu" if arrays else None)
        inputs = [wrap(array, None, device) for array in arrays]
        spy = _ReadSpy(get_mode().tracer)
        with switched(tracer=spy, device=device):
            ctx, result = self._run(inputs)
        self.several = isinstance(result, tuple | list)
        outputs = list(result) if self.several else [result]
        self.absent = [i for i, y in enumerate(outputs) if y is None and self.several]
        outputs = [y for i, y in enumerate(outputs) if i not in self.absent]
        self.count = len(outputs)
        self.constant = {_index_of(y, outputs) for y in vars(ctx).pop("_constant_outputs")}
        del ctx.needs_input_grad
        leaves, structure = flatten(vars(ctx))
        leaves = [self._slot(x, inputs, outputs) if _is_array(x) else x for x in leaves]
        if not self.states:
            given = flatten(self.args)[0]
            own = [x for x in leaves if type(x) is not _Slot and _index_of(x, given) is None]
            # An object, such as a closure, may hold tensors that cannot be taken out of it.
            hides = not all(isinstance(x, (*_DISCRETE, float, complex)) for x in own)
            self.numbered = hides or (spy.has_read and bool(own))
            self.first_order_only = len(outputs) > self.count or (
                self.numbered and not all(isinstance(x, _DISCRETE) for x in own)
            )
        number = self._remember(leaves, structure)
        if self.numbered:
            outputs.append(np.asarray(number))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _run(self, inputs: list[Tensor]) -> tuple[Context, Any]:
        function, ctx, args = self.function, Context(self.needs), list(self.args)
        for position, tensor in zip(self.positions, inputs, strict=True):
            args[position] = tensor
        if function.setup_context is Function.setup_context:
            result = function.forward(ctx, *args)
        else:
            result = function.forward(*args)
            function.setup_context(ctx, tuple(args), result)
        if any(tensor._version for tensor in inputs):
            raise RuleError(
                f"{function.__name__}: a forward may not write to its inputs. Write to a .copy()."
            )
        return ctx, result

    def _slot(self, array: Any, inputs: list[Tensor], outputs: list[Any]) -> _Slot:
        if isinstance(array, Tensor):
            if (position := _index_of(array, inputs)) is not None:
                return _Slot(_Origin.INPUT, position)
            if (position := _index_of(array, outputs[: self.count])) is not None:
                return _Slot(_Origin.OUTPUT, position)
            origin = _Origin.TENSOR
        else:
            origin = _Origin.HOST_ARRAY if isinstance(array, np.ndarray) else _Origin.ARRAY
        outputs.append(array)
        return _Slot(origin, len(outputs) - 1)

    def _remember(self, leaves: list[Any], structure: Any) -> int:
        if self.states:
            last_leaves, last_structure = self.states[-1]
            if structure == last_structure and all(map(_same, leaves, last_leaves)):
                return len(self.states) - 1
            if not self.numbered:
                raise RuleError(
                    f"{self.function.__name__}: run again by vmap or jit, its forward left other "
                    "Python values on ctx. Keep what varies in a tensor."
                )
        self.states.append((leaves, structure))
        return len(self.states) - 1

    def with_nones(self, outputs: Iterable[Any]) -> tuple[Any, ...]:
        """Put None back where the forward returned it. The op has no output for those."""
        listed = list(outputs)
        for position in self.absent:
            listed.insert(position, None)
        return tuple(listed)

    def _context(self, outputs: tuple[Tensor, ...], inputs: tuple[Tensor, ...]) -> Context:
        """Build the `ctx` that the forward left, from the op's inputs and outputs."""
        mode = get_mode()
        if self.first_order_only and mode.watch and mode.recording:
            mode.watch.left_graph = True

        def restore(leaf: object) -> Any:
            if type(leaf) is not _Slot:
                return leaf
            if leaf.origin is _Origin.INPUT:
                return inputs[leaf.position]
            if leaf.origin is _Origin.OUTPUT:
                return outputs[leaf.position]
            tensor = stop_gradient(outputs[leaf.position])
            if leaf.origin is _Origin.TENSOR:
                return tensor
            return tensor.numpy() if leaf.origin is _Origin.HOST_ARRAY else tensor.native()

        leaves, structure = self.states[int(read(outputs[-1], "ctx")) if self.numbered else 0]
        ctx = Context(self.needs)
        vars(ctx).update(unflatten(structure, map(restore, leaves)))
        return ctx

    def tangent(self, tangents: tuple[Any, ...], out: Any, inputs: tuple[Tensor, ...]) -> Any:
        outputs = out if type(out) is tuple else (out,)
        ctx = self._context(outputs, inputs)
        ctx.saved_tensors = ctx._saved_for_forward or ctx.saved_tensors
        given: list[Tensor | None] = [None] * len(self.args)
        for position, t, x in zip(self.positions, tangents, inputs, strict=True):
            given[position] = zeros_for(x) if t is None and x.dtype.kind in "fc" else t
        found = self.function.jvp(ctx, *given)
        if found is None and not _has_return(self.function.jvp):
            raise forgot_to_return(self.function.__name__, "jvp", "write `return None`")
        found = list(found) if isinstance(found, tuple | list) else [found]
        if len(found) != self.count + len(self.absent):
            raise RuleError(
                f"{self.function.__name__}: jvp returned {len(found)} tangent(s) for "
                f"{self.count + len(self.absent)} output(s). Return one for each, or None for zero."
            )
        found = [t for i, t in enumerate(found) if i not in self.absent]
        found = [0 if t is None else t for t in found] + [None] * (len(outputs) - self.count)
        return found if type(out) is tuple else found[0]

    def backward(self, g: Any, out: Any, inputs: tuple[Tensor, ...]) -> tuple[Any, ...]:
        gs, outputs = (g, out) if type(out) is tuple else ((g,), (out,))
        ctx = self._context(outputs, inputs)
        found = self.function.backward(ctx, *self.with_nones(gs[: self.count]))
        if found is None and not _has_return(self.function.backward):
            raise forgot_to_return(self.function.__name__, "backward", "write `return None`")
        found = tuple(found) if isinstance(found, tuple | list) else (found,)
        count = len(self.args)
        if len(found) < count or any(extra is not None for extra in found[count:]):
            raise RuleError(
                f"{self.function.__name__}: backward returned {len(found)} gradient(s) for {count} "
                "argument(s). Return one for each argument of apply, and None for no gradient."
            )
        return tuple(found[position] for position in self.positions)


def _has_return(rule: Callable[..., Any]) -> bool:
    """PyTorch takes None for "no gradient", so only the source can show a forgotten `return`."""
    code = getattr(inspect.unwrap(rule), "__code__", None)
    return code is None or code.co_name == "<lambda>" or _source_has_return(code)


@functools.lru_cache(maxsize=64)
def _source_has_return(code: CodeType) -> bool:
    try:
        return bool(re.search(r"\breturn\b", inspect.getsource(code)))
    except OSError:
        return True


def _forward(*inputs: Array, call: _Call) -> Any:
    return call.forward(inputs)


def _backward(g: Any, out: Any, inputs: tuple[Tensor, ...], call: _Call) -> Any:
    return call.backward(g, out, inputs)


def _tangent(tangents: tuple[Any, ...], out: Any, *inputs: Tensor, call: _Call) -> Any:
    return call.tangent(tangents, out, inputs)


def _by_position(function: type[Function], args: Any, kwargs: Any) -> tuple[Any, ...]:
    skipped = int(function.setup_context is Function.setup_context)  # the place of `ctx`
    bound = inspect.signature(function.forward).bind(*[None] * skipped, *args, **kwargs)
    bound.apply_defaults()
    if bound.kwargs:
        raise TypeError(f"{function.__name__}: forward may have no keyword-only arguments")
    return bound.args[skipped:]


def _missing(what: str) -> Callable[..., Any]:
    def method(cls: type, *args: Any) -> Any:
        raise RuleError(f"{cls.__name__} has no {what}. Define it as a static method.")

    return classmethod(method)  # type: ignore[return-value]


class Function:
    """An op written as in PyTorch. Subclass it, and call `apply`.

    Define the static methods `forward(ctx, *args)` and `backward(ctx, *gradients)`, or
    `forward(*args)`, `setup_context(ctx, inputs, output)` and `backward`. Forward mode uses
    `jvp(ctx, *tangents)` if there is one, and otherwise transposes `backward`.
    """

    forward: ClassVar[Any] = _missing("forward")
    backward: ClassVar[Any] = _missing("backward")
    jvp: ClassVar[Any] = None
    _op: ClassVar[Op]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._op = Op(_forward, name=cls.__name__)
        cls._op.backward(_backward)
        if cls.jvp is not None:
            cls._op.tangent(_tangent)

    def __init__(self) -> None:
        raise TypeError(f"call {type(self).__name__}.apply(...): a Function has no instances")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """Fill `ctx` after a `forward` that does not take it."""

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and record it. Arrays among the arguments arrive there as tensors."""
        if kwargs or cls.setup_context is not Function.setup_context:  # it gets the defaults too
            args = _by_position(cls, args, kwargs)
        call = _Call(cls, args, cls._op)
        result = cls._op.apply(*[args[i] for i in call.positions], call=call)
        outputs = result[: call.count] if type(result) is tuple else (result,)
        shown = [stop_gradient(y) if i in call.constant else y for i, y in enumerate(outputs)]
        return call.with_nones(shown) if call.several else shown[0]
