"""The rows of `scipy.linalg`.

No sample is symmetric unless SciPy demands it, so a gradient in a triangle that is not read fails.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback_scipy._common import Array
from pullback_scipy._table import Case, complexes, reals, row

_SHAPED = ("empty", "0-d", "broadcast")
"""The variants of a sample that would not leave a matrix square, or a system whole."""


def _dominant(a: Array) -> Any:
    """Positive definite by either triangle, with eigenvalues that stand apart."""
    return a / 2 + np.diag(3.0 + 2 * np.arange(a.shape[-1]))


def _square(*stack: int, numbers: Any = reals, size: int = 3) -> Any:
    return numbers(*stack, size, size, low=-1, high=1, then=_dominant)


def _small(*shape: int, numbers: Any = reals) -> Any:
    return numbers(*shape, low=-0.4, high=0.4)


def _band(count: int, main: int, numbers: Any = reals) -> Any:
    return numbers(count, 4, low=-1, high=1, then=lambda x: x + 7 * np.eye(count)[:, [main]])


def _leading(*shape: int, numbers: Any = reals) -> Any:
    return numbers(*shape, low=-1, high=1, then=lambda x: x + 5 * np.eye(shape[-1])[0])


def _gram(a: Any) -> Any:
    return a @ a.conj().mT


def _riccati(name: str, numbers: Any, *optional: Any) -> Case:
    def call(sp: Any, a: Any, b: Any, q: Any, r: Any, *others: Any) -> Any:
        return getattr(sp.linalg, name)(a, b, _gram(q), _gram(r), *others)

    square = _square(numbers=numbers, size=2)
    inputs = _small(2, 2, numbers=numbers), numbers(2, 1, low=1), square, reals(1, 1, low=1)
    return row(call, *inputs, *optional).but(name=f"linalg.{name}", tolerance=10)


_SQUARE, _COMPLEX = _square(), _square(numbers=complexes)
_NEGATIVE = reals(2, 2, low=0.1, high=0.5, then=lambda a: a + np.diag([-3, 3]))
_SOLVES = [
    row("linalg.solve", _square(2), reals(3)),
    row("linalg.solve", _SQUARE, reals(2, 3, 2), transposed=True),
    row("linalg.solve", reals(low=1), reals(2)),
    row("linalg.solve", _COMPLEX, reals(3), assume_a="pos"),
    row("linalg.solve", _square(2), reals(3), assume_a="pos", lower=True),
    row("linalg.solve", _COMPLEX, reals(3), assume_a="sym"),
    row("linalg.solve", _COMPLEX, reals(3), assume_a="her", lower=True),
    row("linalg.solve", _SQUARE, reals(3), assume_a="diagonal"),
    row("linalg.solve", _SQUARE, reals(3), assume_a="tridiagonal"),
    row("linalg.solve", _SQUARE, reals(3), assume_a="lower triangular", transposed=True),
    row("linalg.inv", _square(2)),
    row("linalg.norm", reals(3, 2), 1, axis=0),
    row("linalg.solve_triangular", _square(2, numbers=complexes), reals(3), "C", True),
    row("linalg.solve_triangular", _SQUARE, reals(3, 2), unit_diagonal=True),
    row("linalg.cholesky", _COMPLEX),
    row("linalg.cholesky", _square(2), True),
    row(lambda sp, a: sp.linalg.cho_factor(a)[0][np.triu_indices(len(a))], _SQUARE),
    row(
        lambda sp, c, b: sp.linalg.cho_solve((c, False), b), _square(2, numbers=complexes), reals(3)
    ),
    row("linalg.lu", reals(3, 2)),
    row("linalg.lu", complexes(2, 3), permute_l=True),
    row("linalg.lu", _square(2), p_indices=True),
    row("linalg.lu_factor", reals(3, 3, low=-1, high=1, then=lambda a: _dominant(a)[[1, 2, 0]])),
    *(
        row(
            lambda sp, a, b, trans: sp.linalg.lu_solve((a, np.array([2, 2, 2], "i")), b, trans),
            *(_COMPLEX, reals(3, 2), trans),
        )
        for trans in (0, 2)
    ),
    row("linalg.solve_banded", (1, 2), _band(4, 2, complexes), reals(4)),
    row("linalg.solve_banded", (1, 1), _band(3, 1), reals(2, 4, 2)),
    row("linalg.solveh_banded", _band(3, 2, complexes), reals(4)),
    row("linalg.solveh_banded", _band(2, 0), reals(4, 2), lower=True),
    row("linalg.cholesky_banded", _band(3, 2, complexes)),
    row(
        lambda sp, c, b: sp.linalg.cho_solve_banded((c, True), b), _band(2, 0, complexes), reals(4)
    ),
    row("linalg.solve_circulant", _leading(2, 1, 3), reals(3, 2), outaxis=1),
]
_IN_DOUBLE = [
    row("linalg.det", _COMPLEX),
    row("linalg.solve_toeplitz", _leading(3, numbers=complexes), reals(3, 2)),
    row("linalg.solve_toeplitz", (_leading(3), _small(3)), reals(3)),
    row("linalg.matmul_toeplitz", (reals(2), reals(3)), reals(3, 2)),
]
_EQUATIONS = [
    row("linalg.solve_sylvester", _COMPLEX, _square(numbers=complexes, size=2), reals(3, 2)),
    row("linalg.solve_continuous_lyapunov", _COMPLEX, complexes(3, 3)),
    row("linalg.solve_lyapunov", _square(2, size=2), reals(2, 2)),
    row("linalg.solve_discrete_lyapunov", _small(2, 2, numbers=complexes), reals(2, 2)),
    row("linalg.solve_discrete_lyapunov", _small(2, 2, numbers=complexes), reals(2, 2), "bilinear"),
    _riccati("solve_continuous_are", complexes),
    # With `e`, SciPy's balancing can give a matrix that does not solve the equation.
    _riccati("solve_continuous_are", reals, _square(size=2), _small(2, 1), False),
    _riccati("solve_discrete_are", complexes, None, _small(2, 1)),
]
_FUNCTIONS = [
    *(row(f"linalg.{name}m", _small(2, 2)) for name in ("sin", "cosh", "sinh", "tanh")),
    *(row(f"linalg.{name}m", _small(2, 2, numbers=complexes)) for name in ("cos", "tan")),
    row("linalg.expm", _small(2, 2, 2)),
    row("linalg.expm_frechet", _small(2, 2), reals(2, 2)),
    row("linalg.sqrtm", _square(2, numbers=complexes, size=2)),
    row("linalg.sqrtm", _NEGATIVE),
    row("linalg.logm", _NEGATIVE),
    row("linalg.fractional_matrix_power", _square(size=2), 0.3),
]
_DECOMPOSITIONS = [
    row("linalg.eigh", _COMPLEX, lower=False).but(order=0),  # rounding flips SciPy's signs here
    row(lambda sp, a: sp.linalg.eigh(a, lower=False)[1] ** 2, _COMPLEX),
    row("linalg.eigh", _square(2), subset_by_index=(1, 2)),
    row("linalg.eigh", _SQUARE, subset_by_value=(4, 9)).but(data_dependent=True),
    row("linalg.eigh", _COMPLEX, complexes(3, 3, low=-0.1, high=0.1, then=lambda b: b + np.eye(3))),
    row("linalg.eigh", _SQUARE, _SQUARE, type=3, lower=False),
    row("linalg.eigvalsh", _SQUARE, _SQUARE, type=2),
    row("linalg.eigh_tridiagonal", reals(3), reals(2, low=1), False, "i", (0, 1)),
    row("linalg.eigvalsh_tridiagonal", reals(2, 3), reals(2, low=1)),
    row("linalg.eig", _COMPLEX),
    row("linalg.eigvals", _SQUARE, reals(3, 3, low=-0.1, high=0.1, then=lambda b: b + np.eye(3))),
    row("linalg.qr", reals(3, 2)),
    row("linalg.qr", complexes(3, 2), mode="r"),
    row("linalg.qr", _square(2), mode="economic", pivoting=True),
    row("linalg.svd", reals(3, 2), False),
    row("linalg.svdvals", complexes(2, 3)),
    row("linalg.orth", reals(3, 2)).but(data_dependent=True),
    row("linalg.null_space", reals(2, 3)).but(data_dependent=True),
    row("linalg.lstsq", reals(4, 2), reals(4)).but(data_dependent=True),
    row("linalg.pinv", _SQUARE, atol=4.0, return_rank=True),
    row("linalg.pinvh", _COMPLEX),
    row("linalg.polar", complexes(3, 2)),
    row("linalg.polar", reals(2, 3), "left"),
    row("linalg.orthogonal_procrustes", _SQUARE, _COMPLEX),
]
_SPECIAL = [
    row("linalg.toeplitz", complexes(3)),
    row("linalg.toeplitz", reals(2, 3), reals(2)),
    row("linalg.circulant", reals(2, 3)),
    row("linalg.hankel", reals(3)),
    row("linalg.hankel", reals(2), reals(3)),
    *(row("linalg.convolution_matrix", reals(4), 5, mode) for mode in ("full", "same", "valid")),
    row("linalg.companion", _leading(2, 3)),
    row("linalg.leslie", reals(3), reals(2)),
    row("linalg.fiedler", reals(3)),
    row("linalg.block_diag", reals(2, 1, 2), reals(2), complexes()),
    row("linalg.diagsvd", reals(2), 3, 2),
    row("linalg.khatri_rao", reals(2, 2), reals(3, 2)),
]
CASES = [
    *(
        case.but(without=_SHAPED)
        for case in (*_SOLVES, *_EQUATIONS, *_FUNCTIONS, *_DECOMPOSITIONS, *_SPECIAL)
    ),
    *(case.but(without=(*_SHAPED, "single")) for case in _IN_DOUBLE),
]
