"""The sparse solve as an op, and the LU factors that it shares with all its derivatives."""

from __future__ import annotations

from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, batch_solves, scipy
from pullback_scipy._pattern import sampled_product

_LARGEST_RESIDUAL = 0.01
"""Relative to the right-hand side. Rounding leaves this much at a condition number near 1e14."""
_LARGEST_CONDITION = 1 / np.finfo(float).eps
_SUSPECT_CONDITION = 1e8


class Factors:
    """One pattern of entries, and the factors of the values last seen in it."""

    def __init__(
        self, rows: Array, columns: Array, shape: tuple[int, int], ordering: str | None = None
    ) -> None:
        self.rows, self.columns, self._shape, self._ordering = rows, columns, shape, ordering
        self._last: tuple[Array, Factorised] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # SuperLU's own cannot be pickled.
        return Factors, (self.rows, self.columns, self._shape, self._ordering)

    def of(self, values: Array) -> Factorised:
        last = self._last  # the values differ after a write, and for each example of a batch
        if last is None or last[0].dtype != values.dtype or not np.array_equal(last[0], values):
            entries = values.astype(np.result_type(values, np.float64)), (self.rows, self.columns)
            matrix = scipy("sparse").csc_array(entries, shape=self._shape)
            with np.errstate(all="ignore"):
                last = self._last = values.copy(), Factorised(matrix, self._ordering)
        return last[1]


def _singular(how: str) -> np.linalg.LinAlgError:
    return np.linalg.LinAlgError(
        f"spsolve: the matrix is {how}. An equation may be missing or repeated, or a differential "
        "operator may lack a boundary condition."
    )


def _structural_rank(matrix: Any) -> int:
    """The most entries that share no row or column, as a flow from the columns to the rows.

    `csgraph.structural_rank` can take far longer than the factorisation, on a shuffled grid.
    """
    size, entries = matrix.shape[0], matrix.tocoo()
    each, source, sink = np.arange(size), 2 * size, 2 * size + 1
    tails = np.concatenate([np.full(size, source), entries.col, size + each], dtype=np.int32)
    heads = np.concatenate([each, size + entries.row, np.full(size, sink)], dtype=np.int32)
    edges = np.ones(len(tails), np.int32), (tails, heads)
    graph = scipy("sparse").csr_array(edges, shape=(sink + 1, sink + 1))
    return int(scipy("sparse.csgraph").maximum_flow(graph, source, sink).flow_value)


class Factorised:
    """The LU factors of a CSC matrix, in SuperLU's `ordering` of the columns if one is given."""

    def __init__(self, matrix: Any, ordering: str | None = None) -> None:
        matrix.eliminate_zeros()
        self._matrix, self._magnitudes = matrix, abs(matrix)
        sizes, diagonal = self._magnitudes.sum(axis=1), self._magnitudes.diagonal()
        if not np.isfinite(sizes).all():
            raise np.linalg.LinAlgError("spsolve: the matrix holds NaN or infinity, or overflows")
        # SuperLU reads out of bounds when a column has no entry left to be its pivot.
        if not diagonal.all() and _structural_rank(matrix) < len(sizes):
            raise _singular("structurally singular")
        if (2.000001 * diagonal >= sizes).all() and not (matrix != matrix.T).nnz:
            # A dominant diagonal supplies every pivot, and a symmetric ordering then fills in less.
            usual, self._scales = "MMD_AT_PLUS_A", np.ones((len(sizes), 1))
        else:  # or the units of the equations would choose the pivots
            exponents = np.minimum(-np.frexp(sizes)[1], np.finfo(float).maxexp - 1)
            usual, self._scales = "COLAMD", np.ldexp(1.0, exponents)[:, None]
        scaled = (matrix * self._scales).tocsc()
        try:
            self._lu = scipy("sparse.linalg").splu(scaled, permc_spec=ordering or usual)
        except RuntimeError:
            raise _singular("singular") from None
        if len(sizes) and self._is_nearly_singular(sizes[:, None]):
            raise _singular("singular to working precision")

    def _is_nearly_singular(self, sizes: Array) -> bool:
        """Rounding can hide a zero pivot, and a right-hand side in the range would not show it.

        Two steps of the power method estimate the spectral radius of `|A| |inv(A)|`, which is the
        condition number in the best units. The second takes the worst signs, as Hager's does.
        """
        generic = np.random.default_rng(0).uniform(1, 2, sizes.shape)
        x = self._lu.solve(self._scales * sizes * generic)
        terms = self._magnitudes @ abs(x)
        if (terms <= _SUSPECT_CONDITION * sizes).all():
            return False
        weights, left = terms / terms.max(), self._lu.solve(generic * np.sign(x), "H")
        terms = self._magnitudes @ abs(self._lu.solve(self._scales * np.sign(left) * weights))
        return bool((terms > _LARGEST_CONDITION * weights).any())

    def solve(self, b: Array, transposed: bool) -> Any:
        """Solve for each column of `b`."""
        if b.dtype.kind == "c" and self._matrix.dtype.kind != "c":
            return self.solve(b.real, transposed) + 1j * self.solve(b.imag, transposed)
        b = b.astype(self._matrix.dtype, copy=False)
        x = (
            self._scales * self._lu.solve(b, "T")
            if transposed
            else self._lu.solve(self._scales * b)
        )
        _check_solves(self._matrix.T if transposed else self._matrix, x, b)
        return x


def _check_solves(matrix: Any, x: Array, b: Array) -> None:
    """A solution that rounding has ruined shows in its residual."""
    if not x.size:
        return
    with np.errstate(all="ignore"):
        sizes = abs(matrix) @ np.ones(len(x))  # so that the units of an equation do not matter
        residual, right = ((abs(y).T / sizes).max(axis=-1) for y in (matrix @ x - b, b))
    if (residual > _LARGEST_RESIDUAL * right).any():
        raise _singular("singular to working precision")


@pb.op(name="scipy.spsolve", pure=True, holomorphic=True, fixed_shape=True)
def solve(values: Array, b: Array, *, factors: Factors, transposed: bool) -> Array:
    dtype = np.result_type(values, b, np.float32)
    x: Array = factors.of(values).solve(b[:, None] if b.ndim == 1 else b, transposed)
    return x.reshape(b.shape).astype(dtype, copy=False)


batch_solves(solve)


@solve.backward
def _(
    g: pb.Tensor, out: pb.Tensor, values: pb.Tensor, *, factors: Factors, transposed: bool
) -> tuple[Tensor, ...]:
    for_b = solve(values, g, factors=factors, transposed=not transposed)
    left, right = (out, -for_b) if transposed else (-for_b, out)
    return sampled_product(left, right, factors), for_b
