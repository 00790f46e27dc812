"""A whole loop as one native call, compiled for each layout that its inputs come in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pullback._compiler.algebra.complexes import as_pairs, from_pairs
from pullback._compiler.algebra.expr import Nested
from pullback._compiler.algebra.nesting import graphs_of
from pullback._compiler.loops.bodies import plan_nested
from pullback._compiler.loops.windows import Block, Window
from pullback._compiler.piece import MAX_LAYOUTS
from pullback._program.flow import Loop
from pullback._registry.plugins import plugins
from pullback.compiler import Scan, ScanRunner
from pullback.errors import NotFusable

if TYPE_CHECKING:
    from pullback._registry.backend import Array


class NativeLoop:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._runners: dict[tuple[Any, ...], ScanRunner | None] = {}
        self._planned: dict[tuple[Any, ...], Scan] = {}
        self._dtypes = [y.dtype for y in loop.result_types()]
        dtypes = (*self._dtypes, *(x.dtype for x in loop.step.input_types))
        self._has_complex = any(dtype.kind == "c" for dtype in dtypes)
        self.scans: list[Scan] = []
        """Those that a backend has compiled."""
        self.refusal = ""
        """Why its steps must be run from Python."""
        try:
            self._graphs, tables = loop.derived("graphs", lambda: graphs_of(loop))
            self._tables = [loop.device.backend.from_host(x, loop.device) for x in tables]
        except NotFusable as reason:
            self.refusal = str(reason)

    def run(self, inputs: Sequence[Array], count: int, reverse: bool) -> Sequence[Array] | None:
        """Give the results, or None if the steps must be run from Python."""
        if self.refusal:
            return None
        carried = self._loop.carried
        if self._has_complex:
            inputs = [*map(as_pairs, inputs)]
        others = [*inputs[carried:], *self._tables]
        layout = (reverse, *[getattr(x, "strides", None) for x in others])
        if layout not in self._runners:
            if None in layout or len(self._runners) >= MAX_LAYOUTS:
                return None
            self._runners[layout] = self._build([*inputs[:carried], *others], reverse)
        runner = self._runners[layout]
        results = runner(inputs[:carried], others, count) if runner else None
        if results and self._has_complex:
            return [*map(from_pairs, results, self._dtypes)]
        return results

    def plan_ahead(self, inputs: Sequence[Any], reverse: bool) -> Scan | None:
        """Plan a first run on arrays like these."""
        if self.refusal or self._runners:
            return None
        return self._plan([*inputs, *self._tables], reverse)

    def _build(self, arrays: Sequence[Any], reverse: bool) -> ScanRunner | None:
        if (scan := self._plan(arrays, reverse)) is None:
            return None
        device = self._loop.device
        runner: ScanRunner | None = plugins.hook.pullback_compile_scan(
            scan=scan, backend=device.backend
        )
        if runner is None:
            self.refusal = f"no code was generated for it on {device}"
        else:
            self.scans.append(scan)
        return runner

    def _plan(self, arrays: Sequence[Any], reverse: bool) -> Scan | None:
        loop, windows = self._loop, []
        sliced = range(loop.carried, loop.varying)
        for i, x in enumerate(arrays):
            block, size = Block(x.shape, x.dtype), x.dtype.itemsize
            if i < loop.carried:
                windows.append(block.window())
                continue
            if any(step % size for step in x.strides):
                return None
            # One plan serves every length, so a sliced axis keeps its stride even if it is 1 long.
            moves = [n > 1 or (i in sliced and not axis) for axis, n in enumerate(x.shape)]
            strides = tuple(step // size * n for step, n in zip(x.strides, moves, strict=True))
            windows.append(Window(block, 0, x.shape, strides))
        if (key := (reverse, *(x.strides for x in windows))) not in self._planned:
            starts = {n: n for n in range(loop.carried)}
            nested = Nested(self._graphs, starts, [], sliced, None if loop.until else 0, reverse)
            scan = plan_nested(nested, windows)
            assert isinstance(scan, Scan)
            self._planned[key] = scan
        return self._planned[key]


def native_loop(loop: Loop) -> NativeLoop:
    return loop.derived("native", lambda: NativeLoop(loop))
