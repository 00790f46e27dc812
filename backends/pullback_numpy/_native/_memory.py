"""C for moving the vectors of vectors.h to and from memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pullback_numpy._native._vectors import DType, bits, combine, element, lane, vector


class Place(NamedTuple):
    """The first `points` lanes lie `stride` apart, each moved by the vectors in `moves`."""

    pointer: str
    stride: int
    points: int
    lanes: int
    dtype: DType
    moves: Sequence[tuple[str, int]] = ()

    def of_lane(self, i: int) -> str:
        moved = "".join(f" + (i64){name}[{i}] * {stride}" for name, stride in self.moves)
        return f"({self.pointer})[{i * self.stride}{moved}]"

    def whole(self, offset: int = 0) -> str:
        return f"*({element(self.dtype)}m *)({self.pointer} + {offset})"

    @property
    def is_dense(self) -> bool:
        return self.stride == 1 and self.points == self.lanes and not self.moves

    @property
    def suits_shuffles(self) -> bool:
        """Whether a few whole vectors hold it, as they do the real parts of complex numbers."""
        is_regular = self.points == self.lanes and not self.moves and self.dtype.itemsize >= 4
        return is_regular and 0 < abs(self.stride) <= self.lanes // 2


def _picked(sources: Sequence[str], picks: Sequence[tuple[int, int]], dtype: DType) -> str:
    """A vector of lanes, each given as the position of a source and a lane in that."""
    lanes, result = len(picks), sources[0]
    order = [i if source == 0 else 0 for source, i in picks]
    for n in range(1, len(sources)) or [0]:
        order = [
            lanes + i if source == n else at for at, (source, i) in zip(order, picks, strict=True)
        ]
        result = f"SHUFFLE_TWO({bits(dtype)}, {result}, {sources[n]}, {', '.join(map(str, order))})"
        order = [*range(lanes)]
    return result


def _from_lanes(items: Sequence[str], dtype: DType) -> str:
    gathered = f"({vector(dtype)}){{{', '.join(items)}}}"
    return f"(boolv)({gathered} != 0)" if dtype.kind == "b" else gathered


def load(at: Place) -> str:
    """Spare lanes repeat the first, so they can raise no trap of their own."""
    if at.is_dense:
        return f"load_bools({at.pointer})" if at.dtype.kind == "b" else at.whole()
    if not at.suits_shuffles:
        return _from_lanes([at.of_lane(i * (i < at.points)) for i in range(at.lanes)], at.dtype)
    # The last vector steps back, so that it ends with the last element.
    wanted = [i * at.stride for i in range(at.lanes)]
    first, last = min(wanted), max(wanted) + 1 - at.lanes
    starts = [min(first + n * at.lanes, last) for n in range(abs(at.stride))]
    sources = [(x - first) // at.lanes for x in wanted]
    picks = [(n, x - starts[n]) for n, x in zip(sources, wanted, strict=True)]
    return _picked([f"({vector(at.dtype)}){at.whole(x)}" for x in starts], picks, at.dtype)


def load_where(at: Place, mask: str) -> str:
    """Zeros where the mask is false, whose addresses are not read."""
    if at.stride == 1 and not at.moves and at.dtype.kind == "f":
        live = ", ".join(str(-(i < at.points)) for i in range(at.lanes))
        mask = f"CONVERT({bits(at.dtype)}, {mask} & ((boolv){{{live}}}))"
        return f"load_where_{element(at.dtype)}({at.pointer}, {mask})"
    items = [f"({mask})[{i}] ? {at.of_lane(i)} : 0" for i in range(at.points)]
    return _from_lanes(items, at.dtype)


def store(at: Place, value: str) -> str:
    if not at.is_dense:
        return " ".join(f"{at.of_lane(i)} = {lane(value, i, at.dtype)};" for i in range(at.points))
    if at.dtype.kind == "b":
        return f"store_bools({at.pointer}, {value});"
    return f"{at.whole()} = {value};"


def store_interleaved(at: Place, values: Sequence[str]) -> str:
    """Store as many vectors as the stride, each one element further on."""
    picks = [(n, i) for i in range(at.lanes) for n in range(at.stride)]
    return " ".join(
        f"{at.whole(start)} = {_picked(values, picks[start : start + at.lanes], at.dtype)};"
        for start in range(0, len(picks), at.lanes)
    )


def add_to(at: Place, value: str) -> str:
    """Lanes that may share an element go one by one."""
    if at.is_dense:
        return store(at, f"({combine('sum', load(at), value, at.dtype)})")
    adds = "|=" if at.dtype.kind == "b" else "+="
    return " ".join(f"{at.of_lane(i)} {adds} {lane(value, i, at.dtype)};" for i in range(at.points))
