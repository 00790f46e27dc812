"""Products of arrays: matrix products, contractions, convolution and polynomials."""

from pullback._ops.products.matrix import dot, matmul

__all__ = ["dot", "matmul"]

_MODULES = {
    "contractions": "cross inner kron matvec outer tensordot vdot vecdot vecmat",
    "convolution": "convolve correlate",
    "covariance": "corrcoef cov",
    "polynomials": (
        "poly polyadd polyder polydiv polyfit polyint polymul polysub polyval roots vander"
    ),
    "subscripts": "einsum einsum_path",
}
LAZY = {
    name: f"{__name__}.{module}" for module, names in _MODULES.items() for name in names.split()
}
