"""Products of arrays.

`matrix` has the matrix product, of which `contractions`, `subscripts` (einsum) and `covariance` are
composed. `conv` has ops of its own, with their geometry in `sliding`, their kernels for any
backend in `unfolding`, and `conv_lowering`. `convolution` and `polynomials` build on it.
"""
