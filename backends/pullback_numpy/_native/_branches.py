"""Finds the costly work that only one side of a `where` needs, which a vector can often skip.

Special functions and their rules have a formula for each range, and most data stays in one.
Skipping changes no result, for no lane takes the side that was skipped.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from pullback.compiler import Apply, Loop, Pass, arguments
from pullback_numpy._native._tiling import cost

_MIN_COST = 24  # about that of a mispredicted branch

_Path: TypeAlias = tuple[tuple[int, int], ...]
"""The `where`s, from the outermost, and the argument of each, through which a value is used."""


class Side(NamedTuple):
    """The work for a `value` that is needed only if some lane of the `condition` is `taken`."""

    condition: int
    taken: bool
    value: int
    work: list[int | Side]


def arrange(loop: Loop, stage: Pass) -> list[int | Side]:
    """Give the positions in `stage.each`, in an order to run them, with some inside `Side`s."""
    body = loop.body
    paths: dict[int, _Path] = dict.fromkeys(stage.kept, ())
    for i in reversed(stage.each):
        step = body[i]
        paths[i] = own = paths.get(i, ()) if isinstance(step, Apply) else ()
        chooses = isinstance(step, Apply) and step.name == "where" and step.dtype.kind == "f"
        for n, arg in enumerate(arguments(step)):
            path = (*own, (i, n)) if chooses and n else own
            paths[arg] = _common(path, paths.get(arg, path))
    members: dict[_Path, list[int]] = {}
    for i in stage.each:
        members.setdefault(paths[i], []).append(i)

    def work_of(path: _Path) -> Iterator[int | Side]:
        for i in members.get(path, ()):
            args = arguments(body[i])
            for n in range(1, len(args)):
                work = [*work_of((*path, (i, n)))]
                is_costly = cost(body[x] for x in work if type(x) is int) >= _MIN_COST
                yield from [Side(args[0], n == 1, args[n], work)] if is_costly else work
            yield i

    return [*work_of(())]


def _common(a: _Path, b: _Path) -> _Path:
    return a[: next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), len(b))]
