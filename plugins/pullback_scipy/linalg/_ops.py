"""This package's ops, for the plugin's hook."""

import pullback as pb
from pullback_scipy.linalg import (
    _banded,
    _eigen,
    _equations,
    _functions,
    _lu,
    _orthogonal,
    _solves,
    _toeplitz,
)

OPS: list[pb.Op] = [
    _banded.banded_solve, _eigen.hermitian_signs, _eigen.pencil_order, _equations.riccati,
    _equations.schur_form, _equations.sylvester_op, _functions.exponential, _functions.logarithm,
    _functions.square_root, _lu.factorise, _lu.row_order, _orthogonal.column_order,
    _orthogonal.unitary_factor, _solves.substitute, _toeplitz.levinson,
]  # fmt: skip
