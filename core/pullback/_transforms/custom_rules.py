"""`custom_vjp` and `custom_jvp`: a derivative rule for a whole function.

The body runs as ordinary tensor code, so `jit` fuses it. Its results are then cut from its graph,
and `attached` gives them the rule.
"""

from __future__ import annotations

import contextvars
import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from types import MethodType
from typing import Any, Generic, NamedTuple, NoReturn, ParamSpec, TypeVar, overload

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import Namespace
from pullback._base.keys import IMMUTABLE
from pullback._base.mode import get_mode
from pullback._base.trees import flatten, flatten_like, tree_map, unflatten
from pullback._engine.calling import tensor_of
from pullback._graph.ancestry import tracked_inputs
from pullback._graph.markers import identity, source
from pullback._graph.node import Node, next_serial
from pullback._graph.op import op
from pullback._graph.operands import Operand, common_device, convert, device_of
from pullback._graph.rules import forgot_to_return
from pullback._graph.tensor import Tensor, Weak, handle, is_tracked, tracked_nodes
from pullback._registry.backend import Array, Device
from pullback._transforms.arguments import check_callable
from pullback._transforms.attached import Rules, Tensors, attach
from pullback._transforms.transformed import own_name
from pullback.errors import MissingRuleError, RuleError

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

_in_forward: contextvars.ContextVar[tuple[object, ...]] = contextvars.ContextVar(
    "pullback forward rules", default=()
)


class _Template:
    """A tree with holes where its tensors were. A rule holds none, so it can serve other values."""

    def __init__(self, tree: object, tensors: list[Tensor]) -> None:
        """The tensors are moved to the end of the list."""
        leaves, self._structure = flatten(tree)
        self._holes = [n for n, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
        self._weak = [type(leaves[n]) is Weak for n in self._holes]
        self._leaves = [  # the caller may write to an array before the rule reads it
            None if isinstance(x, Tensor) else x.copy() if isinstance(x, np.ndarray) else x
            for x in leaves
        ]
        self.part = slice(len(tensors), len(tensors) + len(self._holes))
        tensors += [leaves[n] for n in self._holes]

    def filled(self, tensors: Sequence[Tensor]) -> Any:
        """Give the tree again, from a list like the one that it was taken apart into."""
        leaves = list(self._leaves)
        for n, tensor, is_weak in zip(self._holes, tensors[self.part], self._weak, strict=True):
            leaves[n] = handle(tensor)
            leaves[n].__class__ = Weak if is_weak else Tensor
        return unflatten(self._structure, leaves)

    def alike(self, tensors: Sequence[Tensor]) -> Any:
        """Give a tree of derivatives, with None for each leaf that is no tensor."""
        given = dict(zip(self._holes, tensors, strict=True))
        return unflatten(self._structure, map(given.get, range(len(self._leaves))))

    def parts_of(self, tree: object, what: str) -> list[Any]:
        """Give what a tree of derivatives has for each hole. None stands for zeros."""
        try:
            parts = flatten_like(self._structure, tree, what, prefix=type(None))
        except ValueError as error:
            raise RuleError(str(error)) from None
        return [parts[n] for n in self._holes]


class _Call(NamedTuple):
    """The shape of one call. The tensors of the first three are the inputs of the rules."""

    free: _Template
    fixed: _Template
    residuals: _Template | None
    result: _Template


class _Custom(Generic[P, R]):
    def __init__(self, f: Callable[P, R], nondiff_argnums: Sequence[int]) -> None:
        check_callable("custom_vjp or pb.custom_jvp", f)
        functools.update_wrapper(self, f, updated=())
        self._f: Callable[..., Any] = f
        if not isinstance(nondiff_argnums, Iterable):
            raise TypeError(
                f"nondiff_argnums is a tuple of positions, such as ({nondiff_argnums},)"
            )
        self._nondiff = tuple(sorted(nondiff_argnums))
        self._name = getattr(f, "__name__", type(f).__name__)
        self._signature = inspect.signature(f)
        self._rules: tuple[Callable[..., Any], ...] = ()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return own_name(self) or (type(self), (self._f, self._nondiff), {"_rules": self._rules})

    @overload
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def __call__(self, /, *args: Any, **kwargs: Any) -> R: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        args = self._by_position(args, kwargs)
        device = common_device(
            [x for x in flatten(args)[0] if isinstance(x, Tensor)][:1], self._name
        )
        inputs: list[Tensor] = []
        free = _Template(
            _as_tensors([x for n, x in enumerate(args) if n not in self._nondiff], device), inputs
        )
        is_differentiated = get_mode().recording and any(map(is_tracked, inputs))
        # Under nodes of their own, a use of an argument differs from one through a closure.
        since, fresh = next_serial(), [identity.apply(x) if is_tracked(x) else x for x in inputs]
        fixed = [args[n] for n in self._nondiff]
        given = free.filled(fresh)
        result, residuals = self._run(self._joined(given, fixed), is_differentiated)
        if any(isinstance(x, Tensor) and x._version for x in flatten(given)[0]):
            raise RuleError(
                f"{self._name} writes to an argument, which its rule cannot cover. Write to a "
                ".copy(), and return that."
            )
        outputs: list[Tensor] = []
        shape = _Template(result := _as_tensors(result, device), outputs)
        captured = (
            _captured(outputs, {x._node for x in fresh}, since) if get_mode().recording else []
        )
        for leaf in flatten(result)[0] if is_differentiated else ():
            if not isinstance(leaf, (Tensor, *IMMUTABLE)):
                raise TypeError(
                    f"{self._name} returns a {type(leaf).__name__}, whose tensors its rule cannot "
                    "reach. Make that class a container with pb.tree.register."
                )
        if not outputs or not (is_differentiated or captured):
            return result
        if not self._rules:
            raise MissingRuleError(f"{self._name} has no rule yet: call its defvjp or defjvp")
        call = _Call(
            free, _Template(fixed, inputs), residuals and _Template(residuals[0], inputs), shape
        )
        rules = _refusing_beyond(len(inputs), self._rules_for(call))
        inputs += [_uncovered.apply(tensor_of(x, x), name=self._name) for x in captured]
        return shape.filled(attach(rules, outputs, inputs))

    def _by_position(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self._name}: {error}") from None
        if any(
            self._signature.parameters[x].kind >= inspect.Parameter.KEYWORD_ONLY
            for x in bound.arguments
        ):
            raise TypeError(
                f"{self._name} has a rule, so it may be given no keyword-only arguments"
            )
        bound.apply_defaults()
        if not all(isinstance(n, int) and 0 <= n < len(bound.args) for n in self._nondiff):
            raise TypeError(
                f"{self._name}: nondiff_argnums={self._nondiff}, but it was called with "
                f"{len(bound.args)} argument(s)"
            )
        return bound.args

    def _joined(self, free: Sequence[Any], fixed: Sequence[Any]) -> list[Any]:
        args = list(free)
        for n, x in zip(self._nondiff, fixed, strict=True):
            args.insert(n, x)
        return args

    def _pair(self, returned: Any, rule: str, names: str) -> tuple[Any, Any]:
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise RuleError(f"{self._name}: its {rule} rule must return a pair, ({names})")
        return returned[0], returned[1]

    def _run(self, args: list[Any], is_differentiated: bool) -> tuple[Any, tuple[Any] | None]:
        """Give the result, and the residuals if there are any yet."""
        return self._body(args), None

    def _body(self, args: list[Any]) -> Any:
        """The rule stands for the body, so a rule that calls it stays in the graph."""
        watch = get_mode().watch
        if watch is None or not self._rules or not get_mode().recording:
            return self._f(*args)
        had_left, result = watch.left_graph, self._f(*args)
        watch.left_graph = had_left
        return result

    def _rules_for(self, call: _Call) -> Rules:
        raise NotImplementedError


class CustomVJP(_Custom[P, R]):
    """A function with a reverse-mode rule of its own. `pb.custom_vjp` makes one."""

    def defvjp(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        """Give the rule.

        Args:
            forward: Takes the function's arguments, and returns `(result, residuals)`.
            backward: `backward(*nondiff_args, residuals, g)` returns a tuple with the gradient of
                each other argument, or None for zeros.
        """
        for rule in forward, backward:
            check_callable("custom_vjp's defvjp", rule)
        self._rules = forward, backward

    def _run(self, args: list[Any], is_differentiated: bool) -> tuple[Any, tuple[Any] | None]:
        # `forward` mostly calls the function, and that call needs no residuals of its own yet.
        if not is_differentiated or not self._rules or self in _in_forward.get():
            return self._body(args), None
        result, residuals = self._forward(args)
        return result, (residuals,)

    def _forward(self, args: list[Any]) -> tuple[Any, Any]:
        outer = _in_forward.get()
        try:
            _in_forward.set((*outer, self))
            return self._pair(self._rules[0](*args), "forward", "result, residuals")
        finally:
            _in_forward.set(outer)

    def _rules_for(self, call: _Call) -> Rules:
        def backward(g: Tensors, out: Tensors, inputs: Tensors) -> list[Any]:
            fixed = call.fixed.filled(inputs)
            if call.residuals is None:
                residuals = self._forward(self._joined(call.free.filled(inputs), fixed))[1]
            else:
                residuals = call.residuals.filled(inputs)
            found = self._rules[1](*fixed, residuals, call.result.alike(g))
            if found is None:
                raise forgot_to_return(self._name, "backward", "return a tuple of None")
            what = f"{self._name}: the tuple of gradients from its backward rule"
            parts = call.free.parts_of(found, what)
            return parts + [None] * (len(inputs) - len(parts))

        return Rules(self._name, backward, None)


class CustomJVP(_Custom[P, R]):
    """A function with a forward-mode rule of its own. `pb.custom_jvp` makes one."""

    def defjvp(self, rule: F) -> F:
        """Give the rule: `rule(*nondiff_args, primals, tangents)` returns `(result, tangent)`."""
        check_callable("custom_jvp's defjvp", rule)
        self._rules = (rule,)
        return rule

    def _rules_for(self, call: _Call) -> Rules:
        def tangent(tangents: Tensors, out: Tensors, inputs: Tensors) -> list[Any]:
            pairs = zip(tangents[call.free.part], inputs, strict=False)
            dense = call.free.alike([prim.zeros_for(x) if t is None else t for t, x in pairs])
            found = self._rules[0](
                *call.fixed.filled(inputs), tuple(call.free.filled(inputs)), tuple(dense)
            )
            what = f"{self._name}: the tangent from its rule"
            return call.result.parts_of(self._pair(found, "tangent", "result, tangent")[1], what)

        return Rules(self._name, None, tangent)


def _as_tensors(tree: object, device: Device) -> Any:
    def as_tensor(leaf: Operand) -> Any:
        is_weak = type(leaf) in (float, complex)
        if isinstance(leaf, Tensor) or not (
            is_weak or hasattr(type(leaf), "__dlpack__") or isinstance(leaf, np.inexact)
        ):
            return leaf
        tensor = convert(leaf, device_of(leaf) or device)
        tensor.__class__ = Weak if is_weak else Tensor
        return tensor

    return tree_map(as_tensor, tree)


def _captured(outputs: list[Tensor], arguments: set[Node | None], since: int) -> list[Node]:
    """List the tracked values, other than the arguments, that the body has used."""
    found, seen = [], set(arguments)
    queue = tracked_nodes(outputs)
    for node in queue:  # grows as it goes
        if node in seen:
            continue
        seen.add(node)
        parents = tracked_inputs(node)
        is_variable = (
            node.variable is not None and node.variable.is_leaf and node.variable.can_be_read()
        )
        is_entry = node.op is source and any(parent.serial < since for parent in parents)
        if node.serial < since or is_variable or is_entry:
            found.append(node)
        else:
            queue += parents
    return found


@op(kind="elementwise", pure=True, view=True)
def _uncovered(x: Array, *, name: str, xp: Namespace) -> Array:
    """Stands between a captured tensor and a rule, and objects if a gradient comes its way."""
    return x


def _refuse_uncovered(name: str) -> NoReturn:
    raise RuleError(
        f"{name} uses a tracked tensor that its rule does not cover: one from a closure, or in "
        "nondiff_argnums. Pass the tensor as an argument that is differentiated, or detach() it."
    )


_uncovered._passes_on = True
_uncovered.backward(lambda g, name: _refuse_uncovered(name))
_uncovered.tangent(lambda tangents, out, x, name: _refuse_uncovered(name))


def _refusing_beyond(count: int, rules: Rules) -> Rules:
    """Make the rules reach the inputs after the first `count`, which are the uncovered ones."""

    def backward(g: Tensors, out: Tensors, inputs: Tensors) -> list[Any]:
        assert rules.backward is not None
        return [*rules.backward(g, out, inputs[:count]), *map(prim.zeros_for, inputs[count:])]

    def tangent(tangents: Tensors, out: Tensors, inputs: Tensors) -> Sequence[Any]:
        assert rules.tangent is not None
        if any(t is not None for t in tangents[count:]):
            _refuse_uncovered(rules.name)
        return rules.tangent(tangents[:count], out, inputs[:count])

    return Rules(rules.name, rules.backward and backward, rules.tangent and tangent)


@overload
def custom_vjp(f: Callable[P, R], nondiff_argnums: Sequence[int] = ()) -> CustomVJP[P, R]: ...
@overload
def custom_vjp(
    *, nondiff_argnums: Sequence[int]
) -> Callable[[Callable[P, R]], CustomVJP[P, R]]: ...
def custom_vjp(f: Any = None, nondiff_argnums: Sequence[int] = ()) -> Any:
    """Give a function a reverse-mode rule of its own, with `f.defvjp(forward, backward)`.

    It takes and returns containers. The rule serves every order and forward mode too, if it is
    linear in `g`. The arguments at `nondiff_argnums` get no gradient, and are passed as they are.
    """
    return (
        functools.partial(CustomVJP, nondiff_argnums=nondiff_argnums)
        if f is None
        else CustomVJP(f, nondiff_argnums)
    )


@overload
def custom_jvp(f: Callable[P, R], nondiff_argnums: Sequence[int] = ()) -> CustomJVP[P, R]: ...
@overload
def custom_jvp(
    *, nondiff_argnums: Sequence[int]
) -> Callable[[Callable[P, R]], CustomJVP[P, R]]: ...
def custom_jvp(f: Any = None, nondiff_argnums: Sequence[int] = ()) -> Any:
    """Give a function a forward-mode rule of its own, with `f.defjvp(rule)`. See `custom_vjp`."""
    return (
        functools.partial(CustomJVP, nondiff_argnums=nondiff_argnums)
        if f is None
        else CustomJVP(f, nondiff_argnums)
    )
