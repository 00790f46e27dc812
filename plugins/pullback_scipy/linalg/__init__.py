"""Dense linear algebra, as in `scipy.linalg`.

A gradient is that of what the function reads: where it takes one triangle of a matrix, the other
triangle's gradient is zero. No argument is ever overwritten, which `overwrite_a` only permits.
"""

from numpy.linalg import LinAlgError

from pullback_scipy.linalg._banded import (
    cho_solve_banded,
    cholesky_banded,
    solve_banded,
    solveh_banded,
)
from pullback_scipy.linalg._eigen import eig, eigh, eigvals, eigvalsh
from pullback_scipy.linalg._equations import (
    solve_continuous_are,
    solve_continuous_lyapunov,
    solve_discrete_are,
    solve_discrete_lyapunov,
    solve_lyapunov,
    solve_sylvester,
)
from pullback_scipy.linalg._functions import (
    coshm,
    cosm,
    expm,
    expm_frechet,
    fractional_matrix_power,
    logm,
    sinhm,
    sinm,
    sqrtm,
    tanhm,
    tanm,
)
from pullback_scipy.linalg._lu import lu, lu_factor, lu_solve
from pullback_scipy.linalg._orthogonal import (
    lstsq,
    null_space,
    orth,
    orthogonal_procrustes,
    pinv,
    pinvh,
    polar,
    qr,
    svd,
    svdvals,
)
from pullback_scipy.linalg._solves import (
    cho_factor,
    cho_solve,
    cholesky,
    det,
    inv,
    norm,
    solve,
    solve_triangular,
)
from pullback_scipy.linalg._special import (
    block_diag,
    circulant,
    companion,
    convolution_matrix,
    diagsvd,
    fiedler,
    hankel,
    khatri_rao,
    leslie,
    toeplitz,
)
from pullback_scipy.linalg._toeplitz import matmul_toeplitz, solve_circulant, solve_toeplitz
from pullback_scipy.linalg._tridiagonal import eigh_tridiagonal, eigvalsh_tridiagonal

__all__ = [
    "LinAlgError", "block_diag", "cho_factor", "cho_solve", "cho_solve_banded", "cholesky",
    "cholesky_banded", "circulant", "companion", "convolution_matrix", "coshm", "cosm", "det",
    "diagsvd", "eig", "eigh", "eigh_tridiagonal", "eigvals", "eigvalsh", "eigvalsh_tridiagonal",
    "expm", "expm_frechet", "fiedler", "fractional_matrix_power", "hankel", "inv", "khatri_rao",
    "leslie", "logm", "lstsq", "lu", "lu_factor", "lu_solve", "matmul_toeplitz", "norm",
    "null_space", "orth", "orthogonal_procrustes", "pinv", "pinvh", "polar", "qr", "sinhm", "sinm",
    "solve", "solve_banded", "solve_circulant", "solve_continuous_are", "solve_continuous_lyapunov",
    "solve_discrete_are", "solve_discrete_lyapunov", "solve_lyapunov", "solve_sylvester",
    "solve_toeplitz", "solve_triangular", "solveh_banded", "sqrtm", "svd", "svdvals", "tanhm",
    "tanm", "toeplitz",
]  # fmt: skip
