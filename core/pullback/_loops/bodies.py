"""Tracing a user's body: the types of its carry, and the captured tensors that it writes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from pullback import _primitives as prim
from pullback._base.mode import get_mode
from pullback._base.trees import (
    Static,
    Structure,
    flatten,
    flatten_like,
    paths,
    tree_map,
    unflatten,
)
from pullback._graph.operands import convert, device_of
from pullback._graph.tensor import PYTHON_SCALARS, Tensor, Weak, as_array, handle, own_handle
from pullback._graph.writes import rebind
from pullback._loops.tracer import BodyTracer
from pullback._ops.random import state
from pullback._registry.types import ArrayType, dense_type, in_words, type_of

if TYPE_CHECKING:
    from pullback._registry.backend import Device

T = TypeVar("T")
_MAX_TRACES = 5


class Kind(NamedTuple):
    """All that a body may tell about a value that it is given."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_weak: bool
    is_scalar: bool

    @staticmethod
    def of(x: Tensor) -> Kind:
        return Kind(x.shape, x.dtype, type(x) is Weak, bool(x._rebinds) and not x.shape)

    def dress(self, x: Tensor) -> Tensor:
        """Give a handle on `x` that has these habits."""
        dressed: Tensor = own_handle(x)
        dressed._rebinds = self.is_scalar
        if self.is_weak:
            dressed.__class__ = Weak
        return dressed

    def fit(self, x: Tensor, device: Device) -> Tensor:
        fitted: Tensor = prim.stretched(convert(x, device, self.dtype), self.shape)
        return fitted

    def joined(self, other: Kind) -> Kind | None:
        """Give the kind that holds both, if there is one. A Python number takes the other's."""
        if self.shape != other.shape and not (self.is_weak or other.is_weak):
            return None
        kinds = [x.dtype.type(0).item() if x.is_weak else x.dtype for x in (self, other)]
        model = other if self.is_weak else self
        is_weak = self.is_weak and other.is_weak
        return Kind(model.shape, np.result_type(*kinds), is_weak, model.is_scalar)


def tensors_of(caller: str, what: str, leaves: Iterable[Any], device: Device) -> list[Tensor]:
    def tensor_of(leaf: Any) -> Tensor:
        if isinstance(leaf, Tensor):
            return leaf
        try:
            x = convert(leaf, device_of(leaf) or device)
        except TypeError:
            raise TypeError(
                f"{caller}: {what} must hold arrays and numbers, but has a {type(leaf).__name__}. "
                "Close over what does not change, and register a class with pb.tree.register."
            ) from None
        if type(leaf) in PYTHON_SCALARS:
            x.__class__ = Weak
        return x if type(leaf) is not np.ndarray else as_array(x)

    return [*map(tensor_of, leaves)]


def leaves_like(structure: Structure, tree: Any) -> list[Any] | None:
    """Give the leaves if the tree has that structure, but for a dict's order or list for tuple."""
    leaves, own = flatten(tree)
    if own == structure:
        return leaves

    def essence(entries: Structure) -> object:
        return sorted(paths(entries)), {x[2] for x in entries if x and type(x[2]) is Static}

    try:
        return flatten_like(structure, tree, "") if essence(own) == essence(structure) else None
    except ValueError:
        return None


class _Shown(str):
    __slots__ = ()
    __repr__ = str.__str__


def in_outline(tree: Any) -> str:
    """Show a tree with each array's type in its place."""

    def shown(x: Any) -> str:
        return _Shown(f"{x.dtype} {x.shape}" if hasattr(x, "shape") else type(x).__name__)

    return repr(tree_map(shown, tree))


class Retrace(Exception):
    """The body must be traced again, now that more is known of it."""


class Carry:
    """What a loop hands from step to step. Its types settle over the first few traces."""

    def __init__(self, caller: str, init: Any, device: Device) -> None:
        self._caller, self._init = caller, init
        leaves, self._structure = flatten(init)
        self._start = tensors_of(caller, "the carry", leaves, device)
        self._kinds = [*map(Kind.of, self._start)]

    def start(self, device: Device) -> list[Tensor]:
        return [kind.fit(x, device) for kind, x in zip(self._kinds, self._start, strict=True)]

    def inputs(self, tracer: BodyTracer) -> list[Tensor]:
        def symbol(kind: Kind, x: Tensor) -> Tensor:
            like = dense_type(ArrayType(kind.shape, kind.dtype), tracer.device)
            return tracer.input(
                like, lambda: kind.fit(x, tracer.device), tracked=get_mode().recording
            )

        return [*map(symbol, self._kinds, self._start)]

    def tree(self, tensors: Sequence[Tensor]) -> Any:
        pairs = zip(self._kinds, tensors, strict=True)
        return unflatten(self._structure, [kind.dress(x) for kind, x in pairs])

    def next(self, tree: Any, device: Device) -> list[Tensor]:
        """Give the leaves of what the body has returned, in the carry's types."""
        leaves = leaves_like(self._structure, tree)
        new = tensors_of(self._caller, "the carry", leaves or (), device)
        kinds = [*map(Kind.joined, self._kinds, map(Kind.of, new))]
        if leaves is None or None in kinds:
            raise TypeError(
                f"{self._caller}: the body must return a carry like the one it takes. It takes "
                f"{in_outline(unflatten(self._structure, self._kinds_as_arrays()))} and returns "
                f"{in_outline(tree)}. An integer that changes must be an array, and a result that "
                "grows belongs in pb.scan's second output."
            )
        for old, y in zip(self._kinds, new, strict=True):
            if type(y) is not Weak and not old.is_weak and not np.can_cast(old.dtype, y.dtype):
                raise TypeError(
                    f"{self._caller}: the body takes {in_words(old.dtype, old.shape)} in its "
                    f"carry, and returns {in_words(y.dtype, y.shape)}. Cast one of them."
                )
        if kinds != self._kinds:
            self._kinds = kinds  # type: ignore[assignment]
            raise Retrace
        return [kind.fit(y, device) for kind, y in zip(self._kinds, new, strict=True)]

    def _kinds_as_arrays(self) -> list[ArrayType]:
        return [ArrayType(kind.shape, kind.dtype) for kind in self._kinds]


class Captures:
    """The tensors from outside that a body writes. They are carried too, and written at the end."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []

    def inputs(self, tracer: BodyTracer) -> list[Tensor]:
        """Have each hold a new input."""

        def symbol(tensor: Tensor) -> Tensor:
            old = self._before[id(tensor)]
            return tracer.input(type_of(old._value, tracer.device), lambda: old, tracked=True)

        symbols = [*map(symbol, self.tensors)]
        self.point_at(symbols, tracer)
        return symbols

    def hold(self, device: Device) -> None:
        self._before = {id(x): handle(x).to(device) for x in self.tensors}

    def start(self) -> list[Tensor]:
        return list(self._before.values())

    def point_at(self, symbols: Sequence[Tensor], tracer: BodyTracer) -> None:
        for tensor, symbol in zip(self.tensors, symbols, strict=True):
            tracer.take_over(tensor, symbol.to(tensor._device))

    def next(self, device: Device) -> list[Tensor]:
        return [handle(x).to(device) for x in self.tensors]

    def write(self, results: Sequence[Tensor]) -> None:
        for tensor, new in zip(self.tensors, results, strict=True):
            if new._node is not None and new._node.levels and state.is_state(tensor):
                new = state.leap(tensor)  # the examples of a batch may have drawn different counts
            rebind(tensor, new.to(tensor._device))


class Traced(NamedTuple):
    tracer: BodyTracer
    captures: Captures
    found: Any


def trace(
    caller: str,
    device: Device,
    is_placed: bool,
    attempt: Callable[[BodyTracer, Captures], Any],
) -> Traced:
    """Call `attempt` under a tracer until nothing new shows. It must return no tensor.

    Args:
        is_placed: The device is known. Otherwise it is that of the tensors that the body captures.
    """
    captures, has_checked = Captures(), False
    for _ in range(_MAX_TRACES):
        tracer, found = BodyTracer(caller, device, varies_floats=True), None
        captures.hold(device)
        with tracer.tracing(device=device), contextlib.suppress(Retrace):
            found = attempt(tracer, captures)
        if not is_placed and (others := [x for x in tracer.devices if x is not device]):
            device, is_placed, found = others[0], True, None
        if tracer.written and not captures.tensors:  # any later ones are made afresh by each step
            captures.tensors, found = [tensor for tensor, _ in tracer.written.values()], None
        if found is not None and (has_checked or not tracer.has_escapees()):
            return Traced(tracer, captures, found)
        # A name that the body rebinds would seem fixed. The next trace reads it, and says so.
        has_checked = found is not None or tracer.has_escapees()
    raise TypeError(
        f"{caller}: the types of the carry do not settle. Start from arrays of the final types."
    )
