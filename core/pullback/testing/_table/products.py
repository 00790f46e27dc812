"""Cases for products, covariance and polynomials."""

import numpy as np

from pullback.testing._table import Row, booleans, complexes, integers, reals

CASES = [
    Row("matmul", reals(2, 3), reals(3, 4)),
    Row("matmul", complexes(3), reals(2, 3, 4)),
    Row("matmul", reals(2, 1, 4, 3), complexes(5, 3, 1)),
    Row("matmul", reals(2, 4, 3), reals(3)),
    Row("matmul", reals(3, 2, 4), reals(2, 3), axes=[(2, 0), (1, 0), (0, 2)]),
    Row("matmul", booleans(2, 2, 1), booleans(1, 3)),
    Row("dot", reals(3), reals(3)),
    Row("dot", reals(), reals(3)),
    Row("dot", reals(2, 3), complexes(4, 3, 2)).but(
        reference=lambda a, b: np.tensordot(a, b, (-1, -2))  # NumPy 2.6 deprecates such a dot
    ),
    Row("tensordot", reals(2, 3, 4), reals(3, 4)),
    Row("tensordot", complexes(3, 2, 4), reals(4, 5, 3), ([0, -1], [2, 0])),
    Row("inner", reals(2, 3), complexes(4, 3)),
    Row("outer", reals(2, 2), complexes(3)),
    Row("vdot", complexes(2, 3), complexes(6)),
    Row("vecdot", complexes(3, 2), reals(3, 1), axis=0),
    Row("matvec", complexes(2, 3), reals(4, 3)),
    Row("vecmat", complexes(4, 3), reals(3, 2)),
    Row("kron", reals(2, 3), complexes(2)),
    Row("cross", reals(3, 2), complexes(4, 1, 3), axisa=0, axisc=1),
    Row("einsum", "ij,jk", reals(2, 3), complexes(3, 4)),
    Row("einsum", "iji,j->i", reals(2, 3, 2), reals(3)),
    Row("einsum", "...ij,...j,k->k...", reals(2, 1, 4, 3), reals(5, 1), reals(2)),
    # With `optimize`, what NumPy's result is depends on the path and on the version.
    Row("einsum", "ab,bc,cd,da->", *[reals(2, 2)] * 4, optimize="optimal").unlike_numpy(),
    Row("einsum", "iij->ji", reals(3, 3, 2)),
    Row("einsum", reals(2, 3), [0, 1], reals(3), [1], [0]),
    Row("einsum", "ij,k->k", integers(2, 3, dtype=np.int8), integers(2, dtype=np.int8)),
    Row("cov", complexes(2, 5), bias=True),
    Row("cov", reals(4, 2), reals(4), False, fweights=[1, 2, 1, 3], aweights=[1, 0.5, 2, 1]),
    Row(lambda xp, x, w: xp.cov(x, aweights=w), reals(4), reals(4, low=1)),
    Row("corrcoef", reals(2, 5), reals(5)),
    Row("vander", reals(3), 4),
    Row("polyval", reals(4), complexes(2, 3)),
    Row("polyadd", reals(2), reals(4)),
    Row("polysub", reals(4), reals(2)),
    Row("polymul", reals(3), reals(2)).but(without=("empty",)),
    Row("polydiv", reals(5), reals(3, low=1)).but(without=("empty",)),
    Row("polyder", reals(5), 2),
    Row("polyint", reals(3), 2, reals(2)),
    Row("poly", reals(4)).but(without=("empty",)),
    Row("poly", reals(3, 3)).but(data_dependent=True),
    Row("polyfit", reals(6), reals(6, 2), 2, w=[1, 2, 3, 1, 2, 3], cov=True).but(
        without=("single",)
    ),
    Row("roots", complexes(4)).but(data_dependent=True, without=("empty",)),
]
