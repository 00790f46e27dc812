"""Reading and writing the elements of a sparse matrix.

Assembly reads and writes a few elements at a time, many times over. So new entries wait in a dict,
with their values in spare room at the tensor's end, and are sorted in when the whole is next used.
"""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array
from pullback_scipy._pattern import Pattern, sides_of
from pullback_scipy._sparse import SparseMatrix
from pullback_scipy.sparse._entries import Entries, gathered, host_indices, known


class Selection(NamedTuple):
    """The elements that an index names, as rows and columns that broadcast."""

    rows: Array
    columns: Array
    is_block: bool
    """Whether `rows` is a column and `columns` a row, so that they name every pair."""
    shape: tuple[int, ...]
    """As NumPy would give it: an integer drops its axis."""

    @classmethod
    def of(cls, index: Any, shape: tuple[int, ...]) -> Selection:
        parts = _two_parts(index, len(shape))
        rows, columns = map(_positions, parts, sides_of(shape))
        has_slice = any(isinstance(part, slice) for part in parts)
        if has_slice and max(rows.ndim, columns.ndim) > 1:
            if any(x.ndim > 1 and x.size != max(x.shape) for x in (rows, columns)):
                raise IndexError("beside a slice, the index of a sparse matrix must be a vector")
            rows, columns = (x.ravel() if x.ndim else x for x in (rows, columns))
        is_crossed = rows.shape[1:] == (1,) and columns.shape[:-1] in ((), (1,))
        if has_slice or is_crossed:
            sizes = rows.shape + columns.shape if has_slice else (rows.size, columns.size)
            return cls(rows.reshape(-1, 1), columns.reshape(1, -1), True, sizes)
        try:
            return cls(rows, columns, False, np.broadcast_shapes(rows.shape, columns.shape))
        except ValueError:
            raise IndexError(
                f"indices of shapes {rows.shape} and {columns.shape} do not broadcast"
            ) from None

    def keys(self, width: int) -> Array:
        return np.asarray(self.rows * width + self.columns)


def _two_parts(index: Any, ndim: int) -> list[Any]:
    parts = [host_indices(part) for part in (index if isinstance(index, tuple) else (index,))]
    if len(parts) == 1 and ndim == 2:
        if hasattr(parts[0], "tocsr"):
            return [*parts[0].nonzero()]
        if np.ndim(parts[0]) == 2 and np.asarray(parts[0]).dtype == bool:
            return [*np.nonzero(parts[0])]
    if any(part is None for part in parts):
        raise IndexError("an index of a sparse matrix of tensors adds no axis. Use reshape.")
    gap = next((i for i, part in enumerate(parts) if part is ...), len(parts))
    named = parts[:gap], parts[gap + 1 :]
    if (missing := ndim - len(named[0]) - len(named[1])) < 0:
        raise IndexError(f"too many indices for a sparse matrix of {ndim} axes")
    return [*[0] * (2 - ndim), *named[0], *[slice(None)] * missing, *named[1]]


def _positions(part: Any, size: int) -> Array:
    if isinstance(part, slice):
        return np.arange(*part.indices(size))
    positions = np.asarray(part)
    if positions.dtype == bool:
        if positions.shape != (size,):
            raise IndexError(f"a mask of shape {positions.shape} does not fit an axis of {size}")
        return np.flatnonzero(positions)
    if positions.size and positions.dtype.kind not in "iu":
        raise IndexError(f"a sparse matrix's indices are integers or masks, not {positions.dtype}")
    positions = positions.astype(np.intp)
    if ((positions < -size) | (positions >= size)).any():
        raise IndexError(f"index {part} is out of range for an axis of length {size}")
    return np.asarray(positions % max(size, 1))


class Editable(SparseMatrix):
    """A sparse matrix that takes new entries at a cost that does not grow with its size."""

    _by_columns = False
    """Whether its format keeps the entries column by column."""

    def _hold(self, values: Tensor, pattern: Pattern) -> None:
        self._added: dict[int, int] = {}
        """For the key of each entry that `_stored` lacks, the position of its value in `_room`."""
        self._room, self._stored = values, pattern
        super()._hold(values, pattern)

    def _settled(self) -> Entries:
        if self._added:
            keys = np.concatenate([self._stored.keys, np.fromiter(self._added, np.intp)])
            entries = Entries(
                self._room[: len(keys)].copy(), Pattern.of_keys(keys, self._stored.shape)
            )
            self._hold(*entries.sorted(by_columns=self._by_columns))
        return Entries(self._room, self._stored)

    @property
    def values(self) -> Tensor:
        """The stored values."""
        return self._settled().values

    @values.setter
    def values(self, values: Tensor) -> None:
        self._settled()
        self._room = values

    @property
    def _pattern(self) -> Pattern:
        return self._settled().pattern

    @_pattern.setter
    def _pattern(self, pattern: Pattern) -> None:
        self._stored = pattern

    def sum_duplicates(self) -> None:
        """Sort the entries, and add up those that share a place."""
        if not (self._stored.T if self._by_columns else self._stored).is_sorted:
            self._hold(*self._settled().sorted(by_columns=self._by_columns))

    def _find(self, keys: Array) -> Array:
        """Give the position in `_room` of the value at each place, or -1."""
        self.sum_duplicates()
        if self._by_columns:
            rows, columns = np.divmod(keys, self._stored.shape[1])
            found = self._stored.T.find(columns * self._stored.shape[0] + rows)
        else:
            found = self._stored.find(keys)
        if self._added:
            waiting = [self._added.get(key, -1) for key in keys.ravel().tolist()]
            found = np.maximum(found, np.array(waiting, np.intp).reshape(keys.shape))
        return np.asarray(found)

    def _elements(self, chosen: Selection) -> Tensor:
        entries = self._find(chosen.keys(self._stored.shape[1]))
        return gathered(self._room, entries)

    def _block(self, chosen: Selection) -> Entries:
        """Give the entries among the chosen elements, in a matrix of their own."""
        if not chosen.is_block or chosen.rows.size * chosen.columns.size <= 1024:
            found = self._find(chosen.keys(self._stored.shape[1]))
            keys = np.flatnonzero(found >= 0)
            return Entries(self._room[found.ravel()[keys]], Pattern.of_keys(keys, _sides(found)))
        self.sum_duplicates()
        values, pattern = self._settled()
        numbered = pattern.holding(np.arange(len(pattern)))
        block = numbered[chosen.rows[:, 0]][:, chosen.columns[0]].tocoo()
        return Entries(values[block.data], Pattern(block.row, block.col, block.shape))

    def _write(self, keys: Array, values: Tensor) -> None:
        """Set the elements at these places, to one number or to a value for each."""
        found = self._find(keys)
        if (is_new := found < 0).any():
            if (constants := known(values)) is not None and not constants.all():
                is_needed = ~is_new | (constants != 0)
                keys, found, is_new = keys[is_needed], found[is_needed], is_new[is_needed]
                values = values[is_needed] if values.ndim else values
            found[is_new] = self._make_room(keys[is_new].tolist())
        self._room[found if found.ndim else int(found)] = values

    def _make_room(self, keys: list[int]) -> list[int]:
        start, added = len(self._stored), self._added
        positions = [added.setdefault(key, start + len(added)) for key in keys]
        if (needed := start + len(added)) > len(self._room):
            self._room = pb.pad(self._room, (0, 2 * needed - len(self._room)))
        return positions

    def _clear(self, chosen: Selection) -> None:
        """Zero the entries in a block, at a cost that does not grow with the block's size."""
        values, pattern = self._settled()
        inside = np.flatnonzero(np.isin(pattern.rows, chosen.rows))
        values[inside[np.isin(pattern.columns[inside], chosen.columns)]] = 0

    def _assign(self, chosen: Selection, value: Any) -> None:
        width = self._stored.shape[1]
        full = np.broadcast_shapes(chosen.rows.shape, chosen.columns.shape)
        is_large = chosen.is_block and math.prod(full) > 1024
        if isinstance(value, SparseMatrix):
            is_repeated = any(len(np.unique(x)) < x.size for x in chosen[:2])
            if is_large and value.shape == full and not is_repeated:
                values, pattern = Entries(value.values.copy(), value._pattern).sorted()
                self._clear(chosen)
                keys = chosen.rows[pattern.rows, 0] * width + chosen.columns[0, pattern.columns]
                return self._write(keys, values)
            value = value.toarray()
        if is_large and not isinstance(value, Tensor) and np.isscalar(value) and value == 0:
            return self._clear(chosen)
        value = self._dense(value)
        if value.size == 1:
            value = value.reshape(()) if value.ndim else value
        elif value.shape != full:  # SciPy lets a vector fill a row or a column
            fits = [n for n in value.shape if n != 1] == [n for n in full if n != 1]
            value = value.reshape(full) if fits else pb.broadcast_to(value, full)
        return self._write(chosen.keys(width), value)

    def setdiag(self, values: Any, k: int = 0) -> None:
        """Set the elements of a diagonal, from a number or as far as a vector reaches."""
        (height, width), k = self._stored.shape, operator.index(k)
        if not -height < k < width:
            raise ValueError(f"setdiag: a matrix of shape {(height, width)} has no diagonal {k}")
        values, length = self._dense(values), min(height + min(k, 0), width - max(k, 0))
        steps = np.arange(min(length, len(values)) if values.ndim else length)
        keys = (steps + max(-k, 0)) * width + steps + max(k, 0)
        self._write(keys, values[: len(steps)] if values.ndim else values)


def _sides(found: Array) -> tuple[int, int]:
    if found.ndim > 2:
        raise IndexError("an index of a sparse matrix of tensors gives at most two axes")
    return sides_of(found.shape)
