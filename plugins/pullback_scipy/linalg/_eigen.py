"""Eigenvalues and eigenvectors of a matrix, or of a pair of them.

`pb.linalg` gives the values and the derivatives. An eigenvector's sign is a matter of the
algorithm, as is the order of a pair's eigenvalues, so on the CPU SciPy is asked for those.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, scipy
from pullback_scipy._unsupported import refuses
from pullback_scipy.linalg._operands import (
    adjoint,
    check_matrices,
    mirrored,
    operands,
    over_batches,
)
from pullback_scipy.linalg._solves import substituted

_DRIVERS = {1: ("ev", "evd", "evr", "evx"), 2: ("gv", "gvd", "gvx")}
"""For one matrix and for two."""


def _signs(theirs: Array, ours: Array) -> Array:
    is_opposite = np.sum(theirs.conj() * ours, axis=0).real < 0
    return np.where(is_opposite, -1, 1).astype(np.int8)


@pb.op(name="scipy.eigh_signs", pure=True, fixed_shape=True)
def hermitian_signs(vectors: Array, *matrices: Array, options: dict[str, Any]) -> Array:
    """What to multiply each vector by, so that it points as SciPy's does."""
    theirs = scipy("linalg").eigh(*matrices, check_finite=False, **options)[1]
    return _signs(theirs, vectors)


@pb.op(name="scipy.eig_order", pure=True, fixed_shape=True)
def pencil_order(values: Array, vectors: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """Which of the eigenpairs each of SciPy's is, and the signs that then match them."""
    their_values, their_vectors = scipy("linalg").eig(a, b, check_finite=False)
    if not np.isfinite(their_values).all():
        raise np.linalg.LinAlgError("eig: b is singular, so an eigenvalue is not finite")
    order = scipy("optimize").linear_sum_assignment(abs(their_values[:, None] - values))[1]
    return order, _signs(their_vectors, vectors[:, order])


def _pencil(caller: str, a: Any, b: Any, finite: bool) -> list[Tensor]:
    matrices = operands(caller, *([a] if b is None else [a, b]), finite=finite)
    check_matrices(caller, *matrices)
    if matrices[0].shape[-1] != matrices[-1].shape[-1]:
        raise ValueError(f"{caller}: a and b differ in shape, {[x.shape for x in matrices]}")
    return matrices


def _check_choices(count: int, size: int, options: dict[str, Any], by_value: Any) -> None:
    driver, by_index = options["driver"], options["subset_by_index"]
    if count == 2 and options["type"] not in (1, 2, 3):
        raise ValueError(f"eigh: type must be 1, 2 or 3, not {options['type']!r}")
    if by_index is not None and by_value is not None:
        raise ValueError("eigh takes subset_by_index or subset_by_value, and not both")
    if by_index is not None and not 0 <= by_index[0] <= by_index[1] < size:
        raise ValueError(f"eigh: subset_by_index must rise within 0 to {size - 1}, not {by_index}")
    if by_value is not None and not by_value[0] < by_value[1]:
        raise ValueError(f"eigh: subset_by_value must rise, and is {by_value}")
    if driver is not None and driver not in _DRIVERS[count]:
        raise ValueError(f"eigh: the driver must be one of {_DRIVERS[count]}, not {driver!r}")
    if driver in ("ev", "evd", "gv", "gvd") and (by_index is not None or by_value is not None):
        raise ValueError(f"eigh: the driver {driver!r} cannot compute subsets of eigenvalues")


def _standard_form(a: Tensor, factor: Tensor, kind: int) -> Tensor:
    """The one matrix with the pair's eigenvalues, given the Cholesky factor of the second."""
    if kind == 1:
        return substituted(factor, adjoint(substituted(factor, a, True)), True)
    return adjoint(factor) @ a @ factor


def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    """Give the ascending eigenvalues of a Hermitian matrix or pair, and their vectors.

    One triangle of each matrix is read. The vector of a tied eigenvalue has a NaN gradient.
    """
    matrices = _pencil("eigh", a, b, check_finite)
    by_index = None if subset_by_index is None else tuple(map(int, subset_by_index))
    options = {"lower": bool(lower), "type": type, "driver": driver, "subset_by_index": by_index}
    _check_choices(len(matrices), matrices[0].shape[-1], options, subset_by_value)

    def one(*given: Tensor) -> Any:
        whole, triangle = mirrored(given[0], lower), "L" if lower else "U"
        if b is not None:
            factor = pb.linalg.cholesky(mirrored(given[1], lower))
            whole = _standard_form(whole, factor, type)
        w, v = (
            (pb.linalg.eigvalsh(whole), None) if eigvals_only else pb.linalg.eigh(whole, triangle)
        )
        span = by_index
        if subset_by_value is not None:
            start, stop = (int(pb.sum(w <= bound)) for bound in subset_by_value)
            span = start, stop - 1
        if span is not None:
            chosen = slice(span[0], span[1] + 1)
            w, v = w[chosen], v if v is None else v[:, chosen]
        if v is None:
            return w
        if b is not None:
            v = factor @ v if type == 3 else substituted(adjoint(factor), v, False)
        if v.device == "cpu" and driver != "evd" and v.size:  # that driver is NumPy's own
            v = v * hermitian_signs(v, *given, options=options | {"subset_by_index": span})
        return w, v

    return over_batches(one, [2] * len(matrices), *matrices)


def eigvalsh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Tensor:
    """Give the ascending eigenvalues of a Hermitian matrix or pair."""
    values: Tensor = eigh(
        a,
        b,
        lower=lower,
        eigvals_only=True,
        type=type,
        check_finite=check_finite,
        subset_by_index=subset_by_index,
        subset_by_value=subset_by_value,
        driver=driver,
    )
    return values


@refuses(
    "homogeneous_eigvals", left="The left vectors are the columns of inv(v).conj().T, unscaled."
)
def eig(
    a: Any,
    b: Any = None,
    left: bool = False,
    right: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Any:
    """Give the complex eigenvalues and unit eigenvectors. If there is a `b`, it must be regular."""
    matrices = _pencil("eig", a, b, check_finite)

    def one(*given: Tensor) -> Any:
        if b is None and not right:
            w = v = pb.linalg.eigvals(given[0])
        else:
            w, v = pb.linalg.eig(given[0] if b is None else pb.linalg.solve(given[1], given[0]))
        if b is not None and w.device == "cpu" and w.size:
            order, signs = pencil_order(w, v, *given)
            w, v = w[order], v[:, order] * signs
        w = w.astype(np.result_type(w.dtype, np.complex64))
        return (w, v) if right else w

    return over_batches(one, [2] * len(matrices), *matrices)


@refuses("homogeneous_eigvals")
def eigvals(
    a: Any,
    b: Any = None,
    overwrite_a: bool = False,
    *,  # SciPy 1.18 moved the rest along by one
    overwrite_b: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Tensor:
    """Give the complex eigenvalues of a matrix, or of a pair with a regular `b`."""
    values: Tensor = eig(a, b, right=False, check_finite=check_finite)
    return values
