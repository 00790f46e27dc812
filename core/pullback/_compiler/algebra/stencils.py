"""Makes one pass of the writes to nearly all of an array: stencils, their adjoints and `roll`.

`u[1:-1] += v` becomes `where(within, u + shift(v), u)`, which fuses like any arithmetic. The shift
moves on through `v`, to the loads that it starts from.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable

from pullback._compiler.algebra.copying import Rewrite
from pullback._compiler.algebra.expr import VIEWS, Expr, Region, Shape, whole
from pullback._compiler.algebra.instructions import BOOL, CHEAP

_MIN_SIZE, _MIN_ROW = 256, 16  # below these, too many of the vectors are at an edge
_MAX_PARTS = 5
_MAX_EDGES = 4  # small writes in a row, such as boundary conditions, that join a large one
_MAX_REPEATED = 24  # ops and loads, which the users of a value may repeat to save storing it


def _is_most(part: Shape, shape: Shape) -> bool:
    size, row = math.prod(shape), next((n for n in reversed(shape) if n > 1), 1)
    return _MIN_SIZE <= size < 2**31 and row >= _MIN_ROW and 2 * math.prod(part) > size


def _is_edge(region: Region, shape: Shape) -> bool:
    pairs = zip(region, shape, strict=True)
    return any(8 * len(x) <= n and (x.start == 0 or x.stop == n) for x, n in pairs)


class _Shifting(Rewrite):
    def _arithmetic_of(self, root: Expr, *, owns_root: bool) -> list[Expr]:
        """Give, in order, the maps behind a value that nothing else needs, or that are cheap."""
        found, reached, waiting = [], Counter([root] * owns_root), [root]
        while waiting:
            x = waiting.pop()
            if x.kind != "map" or x.shape != root.shape or x in found:
                continue
            if reached[x] >= self.uses[x] or self._is_cheap(x):
                found.append(x)
                reached.update(x.args)
                waiting += x.args
        return sorted(found, key=lambda x: x.serial)

    def _is_cheap(self, root: Expr) -> bool:
        cost, waiting = 0, [root]
        while waiting and cost <= _MAX_REPEATED:
            x = waiting.pop()
            cost += bool(x.unbroadcast().shape) * max(2, self.uses[root])
            if x.kind == "map" and x.shape == root.shape:
                if x.data[0] not in CHEAP and (x is root or self.uses[x] == 1):
                    return False
                waiting += x.args if x.data[0] in CHEAP else ()
        return cost <= _MAX_REPEATED

    def _moved(self, root: Expr, maps: list[Expr], move: Callable[[Expr], Expr]) -> Expr:
        """Compute a value again, from operands that have each been moved."""
        moved: dict[Expr, Expr] = {}

        def of(x: Expr) -> Expr:
            return moved.get(x) or move(self.build.broadcast(self.new[x], root.shape))

        for x in maps:
            moved[x] = self.build.apply(x.data[0], *map(of, x.args), dtype=x.dtype, text=x.data[1])
        return of(root)


class SliceOperands(_Shifting):
    """The differences of a flux take two slices of it. Computing it twice saves a pass."""

    needs = ("slice",)

    def __init__(self, exprs: list[Expr], outputs: list[Expr]) -> None:
        super().__init__(exprs, outputs)
        slices = [x for x in exprs if x.kind == "slice" and x.args[0].kind == "map"]
        sliced = {
            x.args[0]
            for x in slices
            if _is_most(x.shape, x.args[0].shape) and x.shape != x.args[0].shape
        }
        self.cheap = set(filter(self._is_cheap, sliced.difference(outputs)))

    def run(self) -> list[Expr]:
        return super().run() if self.cheap else self.outputs

    def replace(self, expr: Expr) -> Expr | None:
        if expr.kind != "slice" or (x := expr.args[0]) not in self.cheap or x.shape == expr.shape:
            return None
        maps = self._arithmetic_of(x, owns_root=False)
        return self._moved(x, maps, lambda y: self.build.slice(y, expr.data))


class SelectRegions(_Shifting):
    needs = ("update", "concatenate")

    def __init__(self, exprs: list[Expr], outputs: list[Expr]) -> None:
        super().__init__(exprs, outputs)
        updates = [x for x in exprs if x.kind == "update" and all(r.step == 1 for r in x.data[0])]
        large = {x for x in updates if _is_most(x.args[1].shape, x.shape)}
        edges = {x for x in updates if _is_edge(x.data[0], x.shape)}
        self.chosen = set(large)
        for x in large:
            before = after = x
            for _ in range(_MAX_EDGES):
                if before.args[0] in edges and before.args[0] in self.only_user:
                    before = before.args[0]
                if (user := self.only_user.get(after)) in edges and user.args[0] is after:
                    after = user
                self.chosen |= {before, after}

    def replace(self, expr: Expr) -> Expr | None:
        if expr in self.chosen:
            (old, value), (region, add) = expr.args, expr.data
            new = self._shifted(value, region, expr.shape)
            new = self.build.apply("add", self.new[old], new) if add else new
            return self._selected(region, new, self.new[old])
        if expr.kind != "concatenate" or len(expr.args) > _MAX_PARTS:
            return None
        largest = max(expr.args, key=lambda x: x.shape[expr.data])
        # Anything else is made in its place, which costs no pass.
        if largest.kind not in {*VIEWS, "input", "map"} or not _is_most(largest.shape, expr.shape):
            return None
        parts, region, start = [], list(whole(expr.shape)), 0
        for arg in expr.args:
            region[expr.data] = range(start, start + arg.shape[expr.data])
            start = region[expr.data].stop
            parts.append((tuple(region), self._shifted(arg, tuple(region), expr.shape)))
        _, result = parts.pop(expr.args.index(largest))
        for place, part in parts:
            result = self._selected(place, part, result)
        return result

    def _bounds(self, region: Region, shape: Shape) -> list[Expr]:
        return [
            self.build.make("within", (), (n, *(1,) * (len(shape) - axis - 1)), BOOL, taken)
            for axis, (taken, n) in enumerate(zip(region, shape, strict=True))
            if len(taken) < n
        ]

    def _selected(self, region: Region, inside: Expr, outside: Expr) -> Expr:
        for bound in self._bounds(region, outside.shape):
            inside = self.build.apply("where", bound, inside, outside)
        return inside

    def _shifted(self, root: Expr, region: Region, shape: Shape) -> Expr:
        """Give an array that has the value in this region, and anything elsewhere."""
        build, starts = self.build, tuple(x.start for x in region)

        def shift(x: Expr) -> Expr:
            if not x.unbroadcast().shape:
                return build.broadcast(x.unbroadcast(), shape)
            if x.kind == "slice" and (x.args[0].shape, x.data) == (shape, region):
                return x.args[0]
            return build.make("shift", (x, *self._bounds(region, shape)), shape, x.dtype, starts)

        return self._moved(root, self._arithmetic_of(root, owns_root=True), shift)
