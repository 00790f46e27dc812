"""Products of arrays: matrix products, contractions, convolution and polynomials."""

from pullback._ops.products.matrix import dot, matmul

__all__ = ["dot", "matmul"]

LAZY: dict[str, str] = {}
