"""The ops that rerolling writes. They appear only in optimised programs, so they have no rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback._base.annotations import Namespace
from pullback._compiler.flow import lower_loop, run_loop
from pullback._graph.op import Op, Settings, op
from pullback._program.calls import Argument, Call, find_call
from pullback._program.flow import Loop
from pullback._registry.backend import Array, Device
from pullback._registry.types import ArrayType, memory_order


def _forward(*inputs: Array, body: Loop, length: int, reverse: bool) -> tuple[Array, ...]:
    return run_loop(body, inputs, length, reverse)


def _declare_scan(pure: bool) -> Op:
    scan = Op(_forward, name="scan", pure=pure, fixed_shape=True, trusted=True)
    scan._holds_program = True
    scan.shape(lambda *inputs, body, **settings: body.result_types(**settings))
    scan.lower(lower_loop)
    return scan


SCANS = {pure: _declare_scan(pure) for pure in (True, False)}


@op(pure=True, trusted=True, fixed_shape=True)
def step_table(*, rows: Array, xp: Namespace) -> Array:
    """An index, a Python number or a constant array for each step. Only a scan reads it."""
    return rows


step_table.shape(lambda rows: (rows.shape, rows.dtype))


@op(pure=True, trusted=True, fixed_shape=True)
def step_rows(*rows: Array, dtype: np.dtype[Any], xp: Namespace) -> Array:
    """A separate array for each step, stacked. A plan would have a loop to copy each."""
    return xp.array(rows, dtype, order="C")


step_rows.shape(lambda *rows, dtype: ((len(rows), *rows[0].shape), dtype))


@op(pure=True, trusted=True, fixed_shape=True)
def with_memory_order(x: Array, *, like: ArrayType, xp: Namespace) -> Array:
    """A scan's results are in C order, and what reads them may count on that of the trace."""
    order = memory_order(like.strides or ())
    return xp.array(x.transpose(order), order="C").transpose(np.argsort(order).tolist())


with_memory_order.shape(lambda x, like: like)


def typed_call(op: Op, args: Sequence[Argument], settings: Settings, device: Device) -> Call:
    call = find_call(op, args, settings, device).predicted()
    assert call is not None
    return call
