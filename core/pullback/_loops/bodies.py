"""Tracing a user's body until its carry's types, and the tensors that it writes, are stable."""

from __future__ import annotations

import contextlib
import functools
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from pullback._base.locking import shared
from pullback._base.mode import get_mode
from pullback._base.trees import (
    flatten,
    unflatten,
)
from pullback._graph.tensor import Tensor, Weak, handle
from pullback._graph.tracer import is_compiling
from pullback._graph.writes import rebind
from pullback._loops.closures import generators_in
from pullback._loops.tracer import BodyTracer, Signature
from pullback._loops.values import ValueType, in_outline, leaves_like, tensors_of
from pullback._ops.random import state
from pullback._registry.types import ArrayType, dense_type, in_words, type_of
from pullback.errors import TrackingError

if TYPE_CHECKING:
    from pullback._registry.backend import Device

T = TypeVar("T")
_MAX_TRACES = 8
_MAX_CONFIRMED = 10_000
_confirmed: set[int] = set()
"""The hashes of the bodies, each with its ops, that have given the same trace twice."""


class CallSite(NamedTuple):
    """The call that a body was given to."""

    caller: str
    body: Callable[..., Any]
    has_index: bool = False
    """The carry is a pair of the loop's index and the user's carry, which alone errors show."""


class Retrace(Exception):
    """The body must be traced again, now that more is known of it."""


class Carry:
    """What a loop hands from step to step. Its types settle over the first few traces."""

    def __init__(self, site: CallSite, init: Any, device: Device) -> None:
        self._caller, self._has_index = site.caller, site.has_index
        leaves, self._structure = flatten(init)
        given = tensors_of(self._caller, "the carry", leaves, device)
        self._integers = {n: x for n, x in enumerate(leaves) if type(x) is int}
        self._start, self._kinds = [*map(handle, given)], [*map(ValueType.of, given)]

    def start(self, device: Device) -> list[Tensor]:
        return [kind.fit(x, device) for kind, x in zip(self._kinds, self._start, strict=True)]

    def inputs(self, tracer: BodyTracer) -> list[Tensor]:
        def symbol(kind: ValueType, x: Tensor) -> Tensor:
            like = dense_type(ArrayType(kind.shape, kind.dtype), tracer.device)
            first = functools.partial(kind.fit, x, tracer.device)
            return tracer.input(like, first, tracked=get_mode().recording)

        return [*map(symbol, self._kinds, self._start)]

    def tree(self, tensors: Sequence[Tensor]) -> Any:
        pairs = zip(self._kinds, tensors, strict=True)
        return unflatten(self._structure, [kind.imitate(x) for kind, x in pairs])

    def next(self, tree: Any, device: Device) -> list[Tensor]:
        """Give the leaves of what the body has returned, in the carry's types."""
        leaves = leaves_like(self._structure, tree)
        new = tensors_of(self._caller, "the carry", leaves or (), device)
        kinds = [*map(ValueType.joined, self._kinds, map(ValueType.of, new))]
        if leaves is None or None in kinds:
            given = unflatten(self._structure, [ArrayType(x.shape, x.dtype) for x in self._kinds])
            takes, returns = (in_outline(x[1] if self._has_index else x) for x in (given, tree))
            raise TypeError(
                f"{self._caller}: the body must return a carry like the one it takes. It takes "
                f"{takes} and returns {returns}. An integer that changes must be an array, and a "
                "result that grows belongs in pb.scan's second output."
            )
        for old, y in zip(self._kinds, new, strict=True):
            if type(y) is not Weak and not old.is_weak and not np.can_cast(old.dtype, y.dtype):
                raise TypeError(
                    f"{self._caller}: the body takes {in_words(old.dtype, old.shape)} in its "
                    f"carry, and returns {in_words(y.dtype, y.shape)}. Cast one of them."
                )
        if kinds != self._kinds:
            self._kinds = kinds  # type: ignore[assignment]
            for n, first in self._integers.items():
                np.array(first, self._kinds[n].dtype)  # an OverflowError if it does not fit
            raise Retrace
        return [kind.fit(y, device) for kind, y in zip(self._kinds, new, strict=True)]


class Captures:
    """The tensors from outside that a body writes. They are carried too, and written at the end."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self._before: dict[int, Tensor] = {}
        self._reserved: dict[int, int] = {}  # the version of each generator's state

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

    def reserve_draws(self) -> bool:
        """If it only draws, advance the generators at once, so that other threads need not wait."""
        if is_compiling() or not all(map(state.is_state, self.tensors)):
            return False
        for tensor in self.tensors:
            rebind(tensor, state.leap(tensor))
            self._reserved[id(tensor)] = tensor._version
        return True

    def write(self, results: Sequence[Tensor]) -> None:
        for tensor, new in zip(self.tensors, results, strict=True):
            if new._node is not None and new._node.levels and state.is_state(tensor):
                new = state.leap(tensor)  # the examples of a batch may have drawn different counts
            with shared.lock:
                if self._reserved.get(id(tensor), tensor._version) == tensor._version:
                    rebind(tensor, new.to(tensor._device))


class TracedBody(NamedTuple):
    tracer: BodyTracer
    captures: Captures
    found: Any


@contextlib.contextmanager
def traced(
    site: CallSite,
    device: Device,
    is_placed: bool,
    attempt: Callable[[BodyTracer, Captures], Any],
) -> Iterator[TracedBody]:
    """Call `attempt` under a tracer until nothing new shows. It must return no tensor.

    If the body writes to arrays from outside, no other thread writes until the block ends.

    Args:
        is_placed: The device is known. Otherwise it is that of the tensors that the body captures.
    """
    with contextlib.ExitStack() as block:
        found = _trace_until_stable(site, device, is_placed, attempt, block)
        if found.captures.reserve_draws():
            block.close()
        yield found


def _trace_until_stable(
    site: CallSite,
    device: Device,
    is_placed: bool,
    attempt: Callable[[BodyTracer, Captures], Any],
    block: contextlib.ExitStack,
) -> TracedBody:
    caller, captures, knows_writes = site.caller, Captures(), False
    signature: Signature | None = None
    for _ in range(_MAX_TRACES):
        tracer, found = BodyTracer(caller, device), None
        if captures.tensors:
            block.enter_context(shared.lock)
            captures.hold(device)
        generators = [] if signature is None else generators_in(site.body)
        states = [*map(pickle.dumps, generators)]
        with tracer.tracing(device=device), contextlib.suppress(Retrace):
            found = attempt(tracer, captures)
        is_stale = found is None
        if not knows_writes:  # any later ones are made afresh by each step, and lie in a cycle
            written = tracer.written_outside()
            is_stale = is_stale or len(written) > len(captures.tensors)
            captures.tensors, knows_writes = written, found is not None
        if not is_placed and (others := [x for x in tracer.devices if x is not device]):
            device, is_placed, is_stale = others[0], True, True
        if is_stale:
            continue
        # Python state that the body changes, such as a name that it rebinds, would seem fixed. The
        # next trace then differs, or meets a tensor that has escaped from this one.
        names = (x.op.name for x in tracer.builder.equations)
        key = hash((getattr(site.body, "__code__", type(site.body)), *names))
        if key in _confirmed and not tracer.has_escapees():
            return TracedBody(tracer, captures, found)
        earlier, signature = signature, tracer.signature()
        if tracer.is_pure() and states != [*map(pickle.dumps, generators)]:
            break  # two draws may well be equal
        if earlier == signature:
            if len(_confirmed) > _MAX_CONFIRMED:
                _confirmed.clear()
            _confirmed.add(key)
            return TracedBody(tracer, captures, found)
        # Only what is unused may differ: an inner body's first call leaves more of that behind.
        if earlier is not None and {*earlier.constants} != {*signature.constants}:
            break
    if is_stale:
        raise TypeError(
            f"{caller}: the types of the carry do not settle. Start from arrays of the final types."
        )
    raise TrackingError(
        f"{caller}: the body computes something else each time that its Python runs, but one trace "
        "of it must serve every step. Draw with pb.random in place of NumPy's generators, and keep "
        "what changes in the carry or in a tensor, and not in a Python number or a NumPy array."
    )
