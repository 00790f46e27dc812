"""Three ways in which code that knows nothing of tensors loses a gradient without an error.

It may catch the error that a conversion raises. It may find a tensor equal to a number that it has
seen before, and answer from a cache. Or it may round a result to tidy its last digits. Each can be
harmless too, so each costs a warning.
"""

from __future__ import annotations

import heapq
import sys
import warnings
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np

from pullback._adopt.calls import is_tensor
from pullback._api.adopted import is_unaware
from pullback._base.frames import module_of
from pullback._base.mode import get_mode
from pullback._graph import export
from pullback._graph.conversion import users_frame
from pullback._graph.markers import stop_gradient
from pullback._graph.node import Node
from pullback._graph.op import op
from pullback._graph.tensor import PYTHON_SCALARS, Tensor, is_tracked
from pullback._graph.tracer import is_compiling
from pullback.errors import AdoptionWarning, TrackingError

_STRUCTURAL = (0, 1, np.inf)
"""Matrices and bounds are full of these, whatever the variables are."""


@dataclass(frozen=True)
class _Warning:
    """It compares by value, so that traces which hold one can be found equal."""

    message: str
    file: str
    line: int
    module: str

    def __call__(self) -> None:
        text = f"{self.message} Check the gradient against finite differences."
        warnings.warn_explicit(text, AdoptionWarning, self.file, self.line, self.module)


def _warning(frame: FrameType, line: int, message: str) -> _Warning:
    return _Warning(message, frame.f_code.co_filename, line, module_of(frame))


def _warn(frame: FrameType, line: int, message: str) -> None:
    _warning(frame, line, message)()


def check_refusals(errors: list[TrackingError]) -> None:
    """Warn of the first error that went no further than code which cannot have understood it."""
    leaving = sys.exception()
    while leaving is not None:
        if leaving in errors:
            return
        leaving = leaving.__cause__ or leaving.__context__
    for error in errors:
        if (last := error.__traceback__) is None:
            continue
        catcher, line = last.tb_frame, last.tb_lineno
        if catcher.f_globals is vars(export) and catcher.f_back is not None:  # C code caught it
            catcher = catcher.f_back
            line = catcher.f_code.co_firstlineno
        if is_unaware(catcher):
            place = f"{module_of(catcher)}.{catcher.f_code.co_qualname}"
            return _warn(catcher, line, f'{place} caught an error and went on: "{error}"')


def check_equality(a: Any, b: Any, caller: FrameType) -> None:
    """Warn if a tracked tensor is exactly equal to something that no variable of its own moves."""
    nodes = [x._plain()._node for x in (a, b) if is_tensor(x)]
    if is_compiling() or not get_mode().recording or any(node and node.levels for node in nodes):
        return
    tracked = [x._plain()._node for x in (a, b) if is_tensor(x) and is_tracked(x)]
    if not tracked or not is_unaware(caller):
        return
    first, second = _values(a), _values(b)
    if first is None or not np.array_equal(first, second) or np.isin(abs(first), _STRUCTURAL).all():
        return
    if len(tracked) == 1 or not _share_history(*tracked):
        _warn(
            caller,
            caller.f_lineno,
            f"{module_of(caller)}.{caller.f_code.co_qualname} found a tracked tensor exactly equal "
            "to another value. If it now answers from a cache or by a special case, the gradient "
            "is lost: clear the cache, or move the point a little.",
        )


@op(name="rounded", pure=True, trusted=True, view=True)
def _watched(x: Any, *, warn: _Warning) -> Any:
    """Gives `x`, and warns if a gradient comes back through it."""
    return x


_watched.backward(x=lambda g, warn: warn() or g)
_watched.batch(lambda mapped, x, *, warn: _watched.apply(x, warn=warn))
_watched.lower(lambda build, out, x, warn: x)


def watch_rounding(rounded: Tensor, decimals: int) -> Tensor:
    """Rounding to integers means a step. Rounding to compare or to print costs no warning."""
    if decimals <= 0 or not is_tracked(rounded) or not is_unaware(caller := users_frame()[0]):
        return rounded
    message = (
        f"{module_of(caller)}.{caller.f_code.co_qualname} rounds a value to {decimals} decimals on "
        "its way to the result, which makes its derivative 0. Differentiate the step before."
    )
    watched: Tensor = _watched.apply(rounded, warn=_warning(caller, caller.f_lineno, message))
    return watched


def _values(x: Any) -> Any:
    if is_tensor(x):
        return stop_gradient(x).numpy()
    is_plain = type(x) in PYTHON_SCALARS or isinstance(x, np.ndarray | np.number)
    return x if is_plain else None


def _share_history(a: Node, b: Node) -> bool:
    """Walk back from both, newest first, until the two walks meet."""
    side = {a.serial: a, b.serial: b}
    heap = sorted((-node.serial, node) for node in side.values())
    while heap and a is not b:
        _, node = heapq.heappop(heap)
        for source in node.inputs:
            if isinstance(source, Node):
                if source.serial not in side:
                    side[source.serial] = side[node.serial]
                    heapq.heappush(heap, (-source.serial, source))
                elif side[source.serial] is not side[node.serial]:
                    return True
    return a is b
