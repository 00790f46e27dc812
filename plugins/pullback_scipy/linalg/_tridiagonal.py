"""Eigenpairs of a symmetric tridiagonal matrix. A derivative costs a solve for each vector used."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, scipy
from pullback_scipy._eigenpairs import Pencil, eigenvalues, eigenvectors
from pullback_scipy._pattern import Pattern, identity_entries
from pullback_scipy._unsupported import unsupported
from pullback_scipy.linalg._operands import operands, over_batches


@pb.op(name="scipy.eigh_tridiagonal", pure=True)
def tridiagonal_pairs(d: Array, e: Array, *, options: dict[str, Any]) -> tuple[Array, Array]:
    w, v = scipy("linalg").eigh_tridiagonal(d.copy(), e.copy(), check_finite=False, **options)
    return w.astype(d.dtype), v


@tridiagonal_pairs.backward
def _(g: Sequence[Tensor]) -> tuple[None, None]:
    """The pairs are constants here, and get their derivatives from `_eigenpairs`."""
    return None, None


def eigh_tridiagonal(
    d: Any,
    e: Any,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: Any = None,
    check_finite: bool = True,
    tol: float = 0.0,
    lapack_driver: str = "auto",
) -> Any:
    """Give eigenvalues and their vectors, from the diagonal `d` and the one beside it, `e`."""
    if lapack_driver == "sterf":
        raise unsupported(
            "eigh_tridiagonal", "lapack_driver", "sterf", "A derivative needs vectors."
        )
    span = None if select_range is None else tuple(np.asarray(select_range).tolist())
    options = {"select": select, "select_range": span, "tol": tol, "lapack_driver": lapack_driver}

    def one(d: Tensor, e: Tensor) -> Any:
        found, steps = tridiagonal_pairs(d, e, options=options), np.arange(len(d))
        rows, columns = np.r_[steps, steps[1:], steps[:-1]], np.r_[steps, steps[:-1], steps[1:]]
        ones, diagonal = identity_entries(len(d), d)
        pencil = Pencil(Pattern(rows, columns, diagonal.shape), diagonal)
        inputs = pb.concatenate([d, e, e]), ones, *found
        w = eigenvalues(*inputs, pencil=pencil)
        return w if eigvals_only else (w, eigenvectors(*inputs, pencil=pencil))

    given = operands("eigh_tridiagonal", d, e, finite=check_finite, cpu=True)
    return over_batches(one, [1, 1], *given)


def eigvalsh_tridiagonal(
    d: Any,
    e: Any,
    select: str = "a",
    select_range: Any = None,
    check_finite: bool = True,
    tol: float = 0.0,
    lapack_driver: str = "auto",
) -> Tensor:
    """Give the ascending eigenvalues, from the diagonal `d` and the one beside it, `e`."""
    w: Tensor = eigh_tridiagonal(d, e, True, select, select_range, check_finite, tol, lapack_driver)
    return w
