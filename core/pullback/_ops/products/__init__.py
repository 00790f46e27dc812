"""Products of arrays.

`matrix` has the matrix product, of which `contractions`, `subscripts` (einsum) and `covariance` are
composed. `conv` has ops of its own, whose kernels for any backend are in `unfolding`.
`convolution` and `polynomials` build on it.
"""
