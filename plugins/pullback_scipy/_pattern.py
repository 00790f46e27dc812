"""Where the entries of a sparse matrix are, and its product with a dense one."""

from __future__ import annotations

import copy
from functools import cached_property
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, scipy

_MOST_FUSED_ENTRIES = 20_000
"""Beyond this, SciPy's product is quicker than a compiled gather and scatter."""


def sides_of(shape: tuple[int, ...]) -> tuple[int, int]:
    """Give the numbers of rows and of columns. A vector is one row."""
    height, width = (1, 1, *shape)[-2:]
    return height, width


class Pattern:
    """The row and the column of each entry. It never changes, and equal ones are alike to `jit`.

    It takes the arrays for its own, and trusts that they lie within the shape.
    """

    def __init__(self, rows: Array, columns: Array, shape: tuple[int, int]) -> None:
        self.rows, self.columns = (np.asarray(x, np.intp) for x in (rows, columns))
        self.rows.flags.writeable = self.columns.flags.writeable = False
        self.shape = shape

    @classmethod
    def of_keys(cls, keys: Array, shape: tuple[int, int]) -> Pattern:
        return cls(*np.divmod(keys, max(shape[1], 1)), shape)

    def __len__(self) -> int:
        return len(self.rows)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Pattern)
            and self.shape == other.shape
            and np.array_equal(self.rows, other.rows)
            and np.array_equal(self.columns, other.columns)
        )

    def __hash__(self) -> int:
        return hash((self.shape, len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Pattern, (self.rows, self.columns, self.shape)

    def __repr__(self) -> str:
        return f"<{len(self)} entries in {self.shape}>"

    def taken(self, chosen: Array) -> Pattern:
        return Pattern(self.rows[chosen], self.columns[chosen], self.shape)

    @cached_property
    def T(self) -> Pattern:
        return Pattern(self.columns, self.rows, (self.shape[1], self.shape[0]))

    @cached_property
    def keys(self) -> Array:
        """Each entry's place in the flattened matrix."""
        if self.shape[0] * self.shape[1] > np.iinfo(np.intp).max:
            raise ValueError(f"a sparse matrix of shape {self.shape} has too many places to number")
        return self.rows * self.shape[1] + self.columns

    @cached_property
    def is_sorted(self) -> bool:
        """Whether the entries go row by row, and no two share a place."""
        return bool((self.keys[1:] > self.keys[:-1]).all())

    @cached_property
    def merged(self) -> tuple[Pattern, Array]:
        """The sorted pattern with these places, and the entry of it that each of these adds to."""
        keys, targets = np.unique(self.keys, return_inverse=True)
        return Pattern.of_keys(keys, self.shape), targets

    def find(self, keys: Array) -> Array:
        """Give the entry of this sorted pattern at each of these places, or -1."""
        if not len(self):
            return np.full(keys.shape, -1)
        entries = np.minimum(np.searchsorted(self.keys, keys), len(self) - 1)
        return np.where(self.keys[entries] == keys, entries, -1)

    @cached_property
    def pointers(self) -> Array:
        """Where each row starts, if the entries go row by row."""
        return np.concatenate([[0], np.bincount(self.rows, minlength=self.shape[0]).cumsum()])

    @cached_property
    def _template(self) -> Any:
        """A SciPy matrix, in the quickest format that keeps the entries in their order."""
        sparse, marks = scipy("sparse"), np.zeros(len(self), bool)
        narrow = sparse.get_index_dtype(maxval=max(len(self), *self.shape))
        for kind, pattern in (sparse.csr_array, self), (sparse.csc_array, self.T):
            if (pattern.rows[1:] >= pattern.rows[:-1]).all():
                indices = pattern.columns.astype(narrow), pattern.pointers.astype(narrow)
                return kind((marks, *indices), shape=self.shape)
        places = self.rows.astype(narrow), self.columns.astype(narrow)
        return sparse.coo_array((marks, places), shape=self.shape)

    def holding(self, values: Array) -> Any:
        """Give a SciPy matrix that shares its arrays, so it must not be changed or sorted."""
        matrix = copy.copy(self._template)
        matrix.data = values
        return matrix


def summed_at(targets: Array, terms: Tensor, length: int) -> Tensor:
    total = pb.zeros((length, *terms.shape[1:]), terms.dtype, device=terms.device)
    pb.add.at(total, targets, terms)
    return total


def _composed(values: Tensor, x: Tensor, pattern: Pattern) -> Tensor:
    terms = (values if x.ndim == 1 else values[:, None]) * x[pattern.columns]
    return summed_at(pattern.rows, terms, pattern.shape[0])


@pb.op(name="scipy.sparse_product", kind="bilinear", pure=True, holomorphic=True, trusted=True)
def product_op(values: Array, x: Array, *, pattern: Pattern) -> Array:
    # SciPy gives a number for a COO matrix of one row.
    return np.reshape(pattern.holding(values) @ x, (pattern.shape[0], *x.shape[1:]))


def product(values: Tensor, x: Tensor, pattern: Pattern) -> Tensor:
    """Multiply a vector or a matrix by the sparse matrix with these values."""
    is_for_scipy = values.device == x.device == "cpu" and all(
        operand.dtype.char in "fdFD" for operand in (values, x)
    )
    if not is_for_scipy or (len(pattern) <= _MOST_FUSED_ENTRIES and pb.is_compiling()):
        return _composed(values, x, pattern)
    return product_op.apply(values, x, pattern=pattern)


def sampled_product(left: Tensor, right: Tensor, pattern: Pattern | Any) -> Tensor:
    """Give `left @ right.T` at the pattern's places, and for vectors their outer product."""
    terms = left[pattern.rows] * right[pattern.columns]
    return terms if terms.ndim == 1 else terms.sum(axis=1)


product_op.backward(
    values=lambda g, x, pattern: sampled_product(g, x, pattern),
    x=lambda g, values, pattern: product(values, g, pattern.T),
)
product_op.shape(
    lambda values, x, pattern: (
        (pattern.shape[0], *x.shape[1:]),
        np.result_type(values.dtype, x.dtype),
    )
)


@product_op.batch
def _(mapped: tuple[bool, bool], values: Tensor, x: Tensor, *, pattern: Pattern) -> Tensor:
    if mapped[0]:
        each = pb.vmap(
            lambda values, x: _composed(values, x, pattern), (0, 0 if mapped[1] else None)
        )
        products: Tensor = each(values, x)
        return products
    columns = pb.moveaxis(x, 0, -1)
    found = product(values, columns.reshape(len(columns), np.prod(columns.shape[1:])), pattern)
    return pb.moveaxis(found.reshape(len(found), *columns.shape[1:]), -1, 0)


def identity_entries(size: int, like: Tensor) -> tuple[Tensor, Pattern]:
    """Give the values and the pattern of an identity matrix."""
    steps = np.arange(size)
    return pb.ones(size, like.dtype, device=like.device), Pattern(steps, steps, (size, size))
