"""A few eigenpairs of a sparse Hermitian matrix, by ARPACK."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, scipy
from pullback_scipy._eigenpairs import Pencil, eigenvalues, eigenvectors
from pullback_scipy._pattern import identity_entries
from pullback_scipy._unsupported import refuses
from pullback_scipy.linalg._operands import operands
from pullback_scipy.sparse.linalg._direct import square
from pullback_scipy.sparse.linalg._operators import OfMatrix


@pb.op(name="scipy.arpack", fixed_shape=True)
def arpack(
    a: Array,
    m: Array,
    start: Array,
    *shift: Array,
    pencil: Pencil,
    has_m: bool,
    options: dict[str, Any],
) -> tuple[Array, Array]:
    """It is not pure: ARPACK draws new starts of its own, which can flip a vector."""
    first, second = (p.holding(x).tocsc(copy=True) for p, x in zip(pencil, (a, m), strict=True))
    for name, matrix in ("A", first), ("M", second):
        if abs(matrix - matrix.conj().T).max() > np.finfo(a.dtype).eps ** 0.5 * abs(matrix).max():
            raise ValueError(f"eigsh needs a symmetric or Hermitian matrix, and {name} is not")
    sigma = shift[0].item() if shift else None
    w, v = scipy("sparse.linalg").eigsh(
        first, M=second if has_m else None, sigma=sigma, v0=start.copy(), **options
    )
    # With `M`, ARPACK's complex routine and its buckling mode scale the vectors otherwise.
    v = v / np.sqrt(np.sum(v.conj() * (second @ v), axis=0).real)
    return w.astype(a.real.dtype), v.astype(a.dtype)


@arpack.backward
def _(
    g: Sequence[Tensor], out: Sequence[Tensor], *inputs: Tensor, **settings: Any
) -> tuple[None, ...]:
    """The pairs are constants here, and get their derivatives from `_eigenpairs`."""
    return (None,) * len(inputs)


def _matrix(given: Any) -> Any:
    if isinstance(given, OfMatrix):
        return square("eigsh", given.A)
    if hasattr(given, "matvec"):
        raise TypeError("eigsh takes a matrix and no operator, since its derivatives factorise it")
    return square("eigsh", given)


def _order_without_vectors(w: Tensor, which: str) -> Tensor:
    """ARPACK then leaves the values that were most wanted last."""
    keys = {"LM": abs(w), "SM": -abs(w), "SA": -w}
    return w[pb.argsort(keys[which])] if which in keys else w


@refuses("Minv", "OPinv", "mode")
def eigsh(
    A: Any,
    k: int = 6,
    M: Any = None,
    sigma: Any = None,
    which: str = "LM",
    v0: Any = None,
    ncv: int | None = None,
    maxiter: int | None = None,
    tol: float = 0,
    return_eigenvectors: bool = True,
    Minv: Any = None,
    OPinv: Any = None,
    mode: str = "normal",
    rng: Any = None,
) -> Any:
    """Give `k` eigenvalues of a Hermitian matrix, or of its pair with `M`, and their vectors.

    ARPACK leaves a vector's sign or phase to chance. Here it is a smooth function of the matrix.
    """
    first = _matrix(A)
    size = first.shape[0]
    second = identity_entries(size, first.values) if M is None else _matrix(M)._settled()
    if second[1].shape != first.shape:
        raise ValueError(f"eigsh: A and M differ in shape, {first.shape} and {second[1].shape}")
    if not 0 < k < size:
        raise ValueError(
            f"eigsh: k must be from 1 to {size - 1}, not {k}. For all, use linalg.eigh."
        )
    a, m = operands("eigsh", first.values, second[0], cpu=True)
    generic = np.random.default_rng(0).uniform(-1, 1, size).astype(a.dtype)
    if v0 is None:
        v0 = generic if rng is None else np.random.default_rng(rng).uniform(-1, 1, size)
    pencil = Pencil(first._pattern, second[1])
    found = arpack(
        a,
        m,
        operands("eigsh", v0, cpu=True)[0].astype(a.dtype),
        *(() if sigma is None else operands("eigsh", sigma, cpu=True)),
        pencil=pencil,
        has_m=M is not None,
        options={"k": k, "which": which, "ncv": ncv, "maxiter": maxiter, "tol": tol},
    )
    w = eigenvalues(a, m, *found, pencil=pencil)
    if not return_eigenvectors:
        return _order_without_vectors(w, which) if sigma is None and a.dtype.kind == "f" else w
    v = eigenvectors(a, m, *found, pencil=pencil)
    overlap = pb.sum(generic[:, None] * v, axis=0)
    if v.dtype.kind == "f":
        return w, pb.where(overlap < 0, -v, v)
    return w, v * (pb.conj(overlap) / abs(overlap))
