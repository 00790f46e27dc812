"""Filters given by their transfer function or by second-order sections, run one way or both."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import pullback as pb
from pullback import Tensor
from pullback_scipy._checked import checked
from pullback_scipy._correlation import correlated
from pullback_scipy._operands import floating, tensors
from pullback_scipy._shapes import along
from pullback_scipy._unsupported import refuses
from pullback_scipy.signal._recursion import filtered, fitted

_EXTENSIONS: dict[str | None, dict[str, str]] = {
    "odd": {"mode": "reflect", "reflect_type": "odd"},
    "even": {"mode": "reflect"},
    "constant": {"mode": "edge"},
    None: {},
}


def _alike(*values: Any) -> list[Tensor]:
    found = floating(*tensors(*values))  # as in SciPy, Python's numbers are doubles
    dtype = np.result_type(*(x.dtype for x in found))
    return [x.astype(dtype, copy=False) for x in found]


def _normalised(b: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
    b, a = pb.atleast_1d(b), pb.atleast_1d(a)
    if not (b.ndim == a.ndim == 1 and b.size and a.size):
        raise ValueError(f"b and a must be non-empty 1-D arrays, not shapes {b.shape}, {a.shape}")
    leading = checked(a[0], a[0] != 0, ValueError, "the filter's coefficient a[0] must not be 0")
    return b / leading, a / leading


def _convolved(c: Tensor, x: Tensor, ends: tuple[int, int]) -> Tensor:
    weights = pb.flip(c).reshape(along(-1, x.ndim, len(c), 1))
    return correlated(x, weights, along(-1, x.ndim, ends, (0, 0)))


def _overhang(c: Tensor, x: Tensor, order: int) -> Tensor:
    """What convolving with `c` gives past the end of `x`."""
    last = x[..., -order:]
    return _convolved(fitted(c, order + 1), last, (order - last.shape[-1], order))


def _run(b: Tensor, a: Tensor, x: Tensor, state: Tensor | None) -> Tensor:
    order, length = max(len(a), len(b)) - 1, x.shape[-1]
    if len(a) == 1 and length:
        y = _convolved(b, x, (order, 0))
        return y if state is None else y + fitted(state, length)
    if state is None:
        state = pb.zeros((*x.shape[:-1], order), x.dtype, device=x.device)
    return filtered(b, a, x, state)


def _final_state(b: Tensor, a: Tensor, x: Tensor, y: Tensor, state: Tensor) -> Tensor:
    if not (state.size and x.size):
        return state.copy()
    order, unused = state.shape[-1], state[..., x.shape[-1] :]
    return fitted(unused, order) + _overhang(b, x, order) - _overhang(a, y, order)


def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """Filter along an axis. Given the initial state `zi`, it also returns the final one."""
    b, a, x, *given = _alike(b, a, x, *([] if zi is None else [zi]))
    b, a = _normalised(b, a)
    axis = normalize_axis_index(axis, x.ndim)
    lines = pb.moveaxis(x, axis, -1)
    if zi is None:
        return pb.moveaxis(_run(b, a, lines, None), -1, axis)
    (zi,), order = given, max(len(a), len(b)) - 1
    shape = (*x.shape[:axis], order, *x.shape[axis + 1 :])
    fits = zi.ndim == x.ndim and all(n in (1, m) for n, m in zip(zi.shape, shape, strict=True))
    if not fits or zi.shape[axis] != order:
        raise ValueError(f"Unexpected shape for zi: expected {shape}, found {zi.shape}.")
    state = pb.moveaxis(pb.broadcast_to(zi, shape), axis, -1)
    y = _run(b, a, lines, state)
    return pb.moveaxis(y, -1, axis), pb.moveaxis(_final_state(b, a, lines, y, state), -1, axis)


def lfilter_zi(b: Any, a: Any) -> Tensor:
    """Give the state in which a constant input of 1 leaves the filter."""
    b, a = _normalised(*_alike(b, a))
    b, a = (fitted(c, max(len(a), len(b))) for c in (b, a))
    message = "the filter has a pole at 1, so it has no steady state"
    gain = b.sum() / checked(a.sum(), a.sum() != 0, np.linalg.LinAlgError, message)
    return pb.flip(pb.cumsum(pb.flip(b - gain * a)[:-1]))


def _sections(sos: Tensor) -> list[tuple[Tensor, Tensor]]:
    sos = pb.atleast_2d(sos)
    if sos.ndim != 2 or sos.shape[1] != 6 or not len(sos):
        raise ValueError(f"sos array must be shape (n_sections, 6), not {sos.shape}")
    return [_normalised(row[:3], row[3:]) for row in sos]


def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """Filter by each section in turn. Given `zi`, it also returns the final state."""
    sos, x, *given = _alike(sos, x, *([] if zi is None else [zi]))
    sections, axis = _sections(sos), normalize_axis_index(axis, x.ndim)
    if zi is None:
        for b, a in sections:
            x = lfilter(b, a, x, axis)
        return x
    shape, states = (len(sections), *x.shape[:axis], 2, *x.shape[axis + 1 :]), []
    if given[0].shape != shape:
        raise ValueError(f"Invalid zi shape: it must be {shape}, not {given[0].shape}.")
    for (b, a), initial in zip(sections, given[0], strict=True):
        x, final = lfilter(b, a, x, axis, initial)
        states.append(final)
    return x, pb.stack(states)


def sosfilt_zi(sos: Any) -> Tensor:
    """Give the states in which a constant input of 1 leaves the sections."""
    level: Any = 1
    states = []
    for b, a in _sections(*_alike(sos)):
        states.append(level * lfilter_zi(b, a))
        level = level * b.sum() / a.sum()
    return pb.stack(states)


def _both_ways(
    run: Callable[[Tensor], Tensor], x: Tensor, axis: int, padtype: str | None, edge: int
) -> Tensor:
    if padtype not in _EXTENSIONS:
        raise ValueError(f"padtype must be one of {[*_EXTENSIONS]}, not {padtype!r}")
    lines, edge = pb.moveaxis(x, axis, -1), edge if padtype else 0
    if (length := lines.shape[-1]) <= edge:
        raise ValueError(f"The length of x must be greater than padlen, which is {edge}.")
    lines = pb.pad(lines, along(-1, x.ndim, (edge, edge), (0, 0)), **_EXTENSIONS[padtype])
    y = pb.flip(run(pb.flip(run(lines), -1)), -1)
    return pb.moveaxis(y[..., edge : edge + length], -1, axis)


@refuses("irlen", method='Use method="pad".')
def filtfilt(
    b: Any,
    a: Any,
    x: Any,
    axis: int = -1,
    padtype: str | None = "odd",
    padlen: int | None = None,
    method: str = "pad",
    irlen: int | None = None,
) -> Tensor:
    """Filter forwards and then backwards, which shifts no phase."""
    b, a, x = _alike(b, a, x)
    b, a = _normalised(b, a)
    steady = lfilter_zi(b, a)
    edge = 3 * max(len(a), len(b)) if padlen is None else padlen
    return _both_ways(lambda y: _run(b, a, y, steady * y[..., :1]), x, axis, padtype, edge)


def sosfiltfilt(
    sos: Any, x: Any, axis: int = -1, padtype: str | None = "odd", padlen: int | None = None
) -> Tensor:
    """Filter by the sections forwards and then backwards."""
    given = sos
    sos, x = _alike(sos, x)
    sections, steady = _sections(sos), sosfilt_zi(sos)
    if padlen is None:  # a first-order section counts for less
        rows = np.atleast_2d(given if isinstance(given, np.ndarray) else sos)
        padlen = 3 * (2 * len(rows) + 1 - min(int((rows[:, k] == 0).sum()) for k in (2, 5)))

    def run(y: Tensor) -> Tensor:
        first = y[..., :1]
        for (b, a), state in zip(sections, steady, strict=True):
            y = _run(b, a, y, state * first)
        return y

    return _both_ways(run, x, axis, padtype, padlen)
