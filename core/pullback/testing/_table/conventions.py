"""Factors as LAPACK gives them, in signs, phases and orders that no standard fixes.

`pullback check` holds only the CPU to these. `linear_algebra` has forms that suit any backend.
"""

from pullback.testing._table import Row
from pullback.testing._table.linear_algebra import complex_matrix, real_matrix, symmetric

CASES = [
    Row(symmetric("eigh"), real_matrix(2, 3, 3)).but(name="linalg.eigh"),
    Row(symmetric("eigh", UPLO="U"), complex_matrix(3, 3)).but(name="linalg.eigh"),
    Row(symmetric("svd", hermitian=True), real_matrix(3, 3)).but(name="linalg.svd"),
    Row("linalg.qr", complex_matrix(2, 4, 3)),
    Row("linalg.qr", real_matrix(2, 4)).unlike_numpy("stacked"),
    Row("linalg.qr", real_matrix(3, 2), "complete").unlike_numpy("stacked"),
    Row("linalg.qr", real_matrix(3, 2), "r"),
    Row("linalg.qr", real_matrix(3, 2), "raw").but(order=0),
    Row("linalg.eig", complex_matrix(2, 3, 3)),
    Row("linalg.eigvals", complex_matrix(3, 3)),
    Row("linalg.svd", real_matrix(2, 3, 3)),
    Row("linalg.svd", real_matrix(2, 3)),
    Row("linalg.svd", complex_matrix(4, 2), False),
]
