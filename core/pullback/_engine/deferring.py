"""Putting off the large elementwise ops of a walk, so that a backend runs them in one sweep.

A sweep takes each block of elements through all its steps while the block is in the cache. So only
the values that something else needs ever reach memory. Nothing is compiled.
"""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pullback import _primitives as prim
from pullback._base.mode import get_mode
from pullback._engine.recipes import Recipe, joined, recipe_of
from pullback._graph.node import Node, Pending, by_serial, next_serial
from pullback._graph.tensor import Tensor, wrap
from pullback._graph.tracer import Tracer

if TYPE_CHECKING:
    from pullback._graph.op import Op, Settings
    from pullback._graph.operands import Operand
    from pullback._registry.backend import Array, Device

MAX_OPS = 48
"""So many may wait. They hold their operands, which the walk would otherwise have let go."""


class Deferred(Pending):
    """The result of an op that is yet to run. Its deferred operands have its shape."""

    __slots__ = ("__weakref__", "device", "operands", "readers", "recipe", "serial", "value")

    def __init__(
        self, recipe: Recipe, operands: list[Any], shape: tuple[int, ...], device: Device
    ) -> None:
        self.recipe, self.operands, self.device = recipe, operands, device
        self.shape, self.dtype, self.serial = shape, recipe.dtype, next_serial()
        self.readers: list[weakref.ref[Tensor | Deferred]] = []
        self.value: Array | None = None
        for x in operands:
            if type(x) is Deferred:
                x.readers.append(weakref.ref(self))

    def resolve(self) -> Array | None:
        if self.value is None:
            _run([self])
        return self.value

    def set_value(self, value: Array) -> None:
        self.value, self.operands = value, []
        for reference in self.readers:
            if type(reader := reference()) is Deferred:
                reader.operands = [value if x is self else x for x in reader.operands]
            elif isinstance(reader, Tensor) and reader._value is self:  # type: ignore[comparison-overlap]
                reader._value = value

    def is_read_outside(self, sweep: set[Deferred]) -> bool:
        for reference in self.readers:
            reader = reference()
            if reader is not None and (
                type(reader) is not Deferred or (reader.operands and reader not in sweep)
            ):
                return True
        return False


def _run(targets: Sequence[Deferred]) -> None:
    """Compute values of one shape, and keep those on the way that have other readers."""
    members, found = set(targets), list(targets)
    for each in found:  # grows as it goes
        for x in each.operands:
            if type(x) is Deferred and x not in members:
                members.add(x)
                found.append(x)
    first, device = found[0], found[0].device
    if len(found) == 1 and len(first.recipe.steps) == 1:  # its kernel may know a shortcut
        first.set_value(first.recipe.op._kernels[device](*first.operands, **first.recipe.settings))
        return
    found.sort(key=by_serial)
    inputs: list[Any] = []
    places: dict[int, int] = {id(each): ~n for n, each in enumerate(found)}
    calls = []
    for each in found:
        for x in each.operands:
            # Equal numbers may be one object today and two tomorrow.
            if id(x) not in places or (not hasattr(x, "shape")):
                places[id(x)] = len(inputs)
                inputs.append(x)
        calls.append((each.recipe, tuple([places[id(x)] for x in each.operands])))
    kept = [n for n, each in enumerate(found) if each in targets or each.is_read_outside(members)]
    steps, outputs, constants = joined(tuple(calls), len(inputs), tuple(kept))
    results = device.backend.sweep(steps, [*inputs, *constants], outputs)
    for n, value in zip(kept, results, strict=True):
        found[n].set_value(value)
    for each in found:
        each.operands = []


class Deferrer(Tracer):
    """Its tensors have no node, so none may reach code that runs outside it: `materialise` them."""

    allows_peeks = True

    def __init__(self) -> None:
        super().__init__(None)
        self._waiting: list[weakref.ref[Deferred]] = []

    def apply(self, op: Op, operands: list[Operand], settings: Settings, device: Device) -> Any:
        if op.kind == "elementwise" and (result := self._defer(op, operands, settings, device)):
            return result[0]
        if op is prim.sum and (negated := _negated(operands[0])) is not None:
            return 0 - self.apply(op, [negated], settings, device)  # as of a broadcast `a - b`
        self.materialise(operands)
        return self.parent.apply(op, operands, settings, device)

    def _defer(
        self, op: Op, operands: list[Operand], settings: Settings, device: Device
    ) -> tuple[Tensor] | None:
        shape: tuple[int, ...] = ()
        kinds: list[object] = []
        is_tracked = False
        for x in operands:
            if type(x) is not Tensor:
                kinds.append(type(x))
                continue
            value: Any = x._value
            node = x._node
            is_foreign = type(value) is not Deferred and isinstance(value, Pending)
            if is_foreign or (node is not None and type(node) is not Node):
                return None  # it is mapped, or was traced
            is_tracked = is_tracked or node is not None
            kinds.append(value.dtype)
            if (own := value.shape) != shape and own:
                shape = _broadcast(shape, own) if shape else own
        if math.prod(shape) < device.backend.sweeps_from:
            return None
        recipe = recipe_of(op, tuple(kinds), settings, device)
        if recipe is None or (is_tracked and recipe.dtype.kind != "b" and get_mode().recording):
            return None
        if len(self._waiting) >= MAX_OPS:
            self._waiting = [x for x in self._waiting if (each := x()) and each.operands]
            if len(self._waiting) >= MAX_OPS * 3 // 4:
                self.materialise_all()
        self.materialise([x for x in operands if type(x) is Tensor and x._value.shape != shape])
        values = [x._value if type(x) is Tensor else x for x in operands]
        deferred = Deferred(recipe, values, shape, device)
        self._waiting.append(weakref.ref(deferred))
        return (_reading(deferred, wrap(deferred, None, device)),)

    def materialise(self, things: Iterable[object]) -> None:
        """Give the tensors among these their values."""
        values: list[Any] = [x._value for x in things if type(x) is Tensor]
        _run_by_shape([x for x in values if type(x) is Deferred])

    def materialise_all(self) -> None:
        waiting, self._waiting = self._waiting, []
        alive = [each for reference in waiting if (each := reference()) and each.operands]
        members = set(alive)
        targets = [each for each in alive if each.is_read_outside(members)]
        del alive, members
        _run_by_shape(targets)

    def read(self, tensor: Tensor) -> Array:
        self.materialise((tensor,))
        return self.parent.read(tensor)

    show = read

    def handle(self, tensor: Tensor) -> Tensor:
        return _reading(tensor._value, self.parent.handle(tensor))

    def rebind(self, tensor: Tensor, new: Tensor) -> None:
        self.parent.rebind(_reading(new._value, tensor), new)


def _reading(value: object, tensor: Tensor) -> Tensor:
    if type(value) is Deferred:
        value.readers.append(weakref.ref(tensor))
    return tensor


def _run_by_shape(targets: list[Deferred]) -> None:
    while targets:
        like = targets[0].shape, targets[0].device
        _run([*{x: None for x in targets if (x.shape, x.device) == like}])
        targets = [x for x in targets if x.value is None]


def _negated(x: Any) -> Tensor | None:
    value = x._value
    if type(value) is not Deferred or value.recipe.op is not prim.negative:
        return None
    (operand,) = value.operands
    return _reading(operand, wrap(operand, None, value.device))


_broadcast = functools.lru_cache(256)(np.broadcast_shapes)
