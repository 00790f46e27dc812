"""Sparse matrices whose values are a tensor, as in `scipy.sparse`.

They mix with SciPy's own, and with `pullback_scipy.SparseMatrix`, which they derive from. A zero
that is tracked, mapped or traced stays an entry, since its gradient need not be zero.
"""

from typing import Any as _Any

from pullback_scipy._common import scipy
from pullback_scipy.sparse import csgraph as csgraph
from pullback_scipy.sparse import linalg as linalg
from pullback_scipy.sparse._adopted import Sharing, borrowed, left_to_scipy
from pullback_scipy.sparse._base import issparse
from pullback_scipy.sparse._building import (
    block_array,
    block_diag,
    bmat,
    diags,
    diags_array,
    eye,
    eye_array,
    find,
    hstack,
    identity,
    kron,
    kronsum,
    spdiags,
    tril,
    triu,
    vstack,
)
from pullback_scipy.sparse._formats import (
    coo_array,
    coo_matrix,
    csc_array,
    csc_matrix,
    csr_array,
    csr_matrix,
    dia_array,
    dia_matrix,
    dok_array,
    dok_matrix,
    isspmatrix,
    isspmatrix_coo,
    isspmatrix_csc,
    isspmatrix_csr,
    isspmatrix_dia,
    isspmatrix_dok,
    isspmatrix_lil,
    lil_array,
    lil_matrix,
    sparray,
    spmatrix,
)

__all__ = [
    "block_array", "block_diag", "bmat", "coo_array", "coo_matrix", "csc_array", "csc_matrix",
    "csr_array", "csr_matrix", "dia_array", "dia_matrix", "diags", "diags_array", "dok_array",
    "dok_matrix", "eye", "eye_array", "find", "hstack", "identity", "issparse", "isspmatrix",
    "isspmatrix_coo", "isspmatrix_csc", "isspmatrix_csr", "isspmatrix_dia", "isspmatrix_dok",
    "isspmatrix_lil", "kron", "kronsum", "lil_array", "lil_matrix", "sparray", "spdiags",
    "spmatrix", "tril", "triu", "vstack",
]  # fmt: skip


def _stand_ins() -> dict[_Any, _Any]:
    sharing = coo_array, coo_matrix, csc_array, csc_matrix, csr_array, csr_matrix
    return {
        **left_to_scipy("sparse", __all__),
        **{kind.__name__: Sharing(kind.__name__, (), {"ours": kind}) for kind in sharing},
        **{
            getattr(scipy("sparse"), f"{format}_{family}"): borrowed
            for format in ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
            for family in ("array", "matrix")
        },
    }
