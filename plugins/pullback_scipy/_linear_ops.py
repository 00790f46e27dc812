"""The ops of dense and sparse linear algebra, for the plugin's hook."""

import pullback as pb
from pullback_scipy import _checked, _eigenpairs, _pattern
from pullback_scipy.linalg import (
    _banded,
    _eigen,
    _equations,
    _functions,
    _lu,
    _orthogonal,
    _solves,
    _toeplitz,
    _tridiagonal,
)
from pullback_scipy.sparse.linalg import _iterative
from pullback_scipy.sparse.linalg._eigen import arpack

# Without `spilu`'s op: `pullback check` would want a case for the derivative that it refuses.
OPS: list[pb.Op] = [
    _banded.banded_solve, _checked.checked_op, _eigen.hermitian_signs,
    _eigen.pencil_order, _eigenpairs.bordered_solve, _eigenpairs.eigenvalues,
    _eigenpairs.eigenvectors, _equations.riccati, _equations.schur_form, _equations.sylvester_op,
    _functions.exponential, _functions.logarithm, _functions.square_root, _iterative.iterate,
    _lu.factorise, _lu.row_order, _orthogonal.column_order, _orthogonal.unitary_factor,
    _pattern.product_op, _solves.substitute, _toeplitz.levinson, _tridiagonal.tridiagonal_pairs,
    arpack,
]  # fmt: skip
