"""Sorting, pruning and joining the entries of sparse matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array
from pullback_scipy._pattern import Pattern, sides_of, summed_at


def known(x: Tensor) -> Array | None:
    """Give a tensor's values if they are all there is to it: no gradient, batch or trace."""
    if x.requires_grad or pb.is_compiling():
        return None
    try:
        return x.numpy()
    except pb.errors.TrackingError:  # it is mapped
        return None


def host_indices(indices: Any) -> Any:
    """Give indices as NumPy's, since the pattern of a matrix is no part of the graph."""
    return indices.numpy() if isinstance(indices, Tensor) else indices


class Entries(NamedTuple):
    values: Tensor
    pattern: Pattern

    @classmethod
    def of_dense(cls, dense: Tensor) -> Entries:
        """A zero that may vary is an entry, or its gradient would be lost."""
        height, width = sides_of(dense.shape)
        values = known(dense)
        keys = np.arange(dense.size) if values is None else np.flatnonzero(values)
        flat = dense.flatten() if values is None else dense.ravel()[keys]
        return cls(flat, Pattern.of_keys(keys, (height, width)))

    @classmethod
    def joined(cls, parts: Sequence[tuple[Entries, int, int]], shape: tuple[int, int]) -> Entries:
        """Put each part with its first element at a row and a column."""
        rows = np.concatenate([part.pattern.rows + top for part, top, _ in parts])
        columns = np.concatenate([part.pattern.columns + left for part, _, left in parts])
        return cls(
            pb.concatenate([part.values for part, *_ in parts]), Pattern(rows, columns, shape)
        )

    @property
    def T(self) -> Entries:
        return Entries(self.values, self.pattern.T)

    def where(self, is_kept: Array) -> Entries:
        chosen = np.flatnonzero(is_kept)
        return Entries(self.values[chosen], self.pattern.taken(chosen))

    def sorted(self, *, by_columns: bool = False) -> Entries:
        """Add up the entries that share a place."""
        if by_columns:
            return self.T.sorted().T
        if self.pattern.is_sorted:
            return self
        pattern, targets = self.pattern.merged
        return Entries(summed_at(targets, self.values, len(pattern)), pattern)

    def pruned(self) -> Entries:
        """Drop the zeros, unless they may vary."""
        values = known(self.values)
        return self if values is None or values.all() else self.where(values != 0)

    def at(self, keys: Array) -> Tensor:
        """Give the values of sorted entries at these places."""
        return gathered(self.values, self.pattern.find(keys))


def gathered(values: Tensor, entries: Array) -> Tensor:
    """Give the values of these entries, and zero for each -1."""
    is_stored = entries >= 0
    if is_stored.all():
        return values[entries if entries.ndim else int(entries)]
    if not is_stored.any():
        return pb.zeros(entries.shape, values.dtype, device=values.device)[()]
    return pb.where(is_stored, values[entries], values.dtype.type(0))
