"""Linear algebra, as in `numpy.linalg`, and functions of symmetric matrices."""

from numpy.linalg import LinAlgError

from pullback._ops.linalg.array_api import (
    cross,
    diagonal,
    matrix_transpose,
    multi_dot,
    outer,
    trace,
)
from pullback._ops.linalg.determinants import det, slogdet
from pullback._ops.linalg.eigen import eig, eigvals
from pullback._ops.linalg.factors import cholesky, qr
from pullback._ops.linalg.hermitian import eigh, eigvalsh
from pullback._ops.linalg.least_squares import lstsq, matrix_rank, pinv
from pullback._ops.linalg.matrix_functions import expmh, logmh, powmh, sqrtmh
from pullback._ops.linalg.norms import cond, matrix_norm, norm, vector_norm
from pullback._ops.linalg.singular import svd, svdvals
from pullback._ops.linalg.solving import (
    inv,
    matrix_power,
    solve,
    solve_triangular,
    tensorinv,
    tensorsolve,
)
from pullback._ops.products.contractions import tensordot, vecdot
from pullback._ops.products.matrix import matmul

__all__ = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals",
    "eigvalsh", "expmh", "inv", "logmh", "lstsq", "matmul", "matrix_norm", "matrix_power",
    "matrix_rank", "matrix_transpose", "multi_dot", "norm", "outer", "pinv", "powmh", "qr",
    "slogdet", "solve", "solve_triangular", "sqrtmh", "svd", "svdvals", "tensordot", "tensorinv",
    "tensorsolve", "trace", "vecdot", "vector_norm",
]  # fmt: skip
