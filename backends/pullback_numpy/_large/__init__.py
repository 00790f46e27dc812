"""Eager kernels for large arrays. Each gives the same bits with native code as without it.

sweeps      elementwise steps, on one block of elements at a time
steps       what those steps are, and their dtypes
formulas    kernels that are several such steps
reductions  sums and extremes, and running totals
indexing    gathers, scatters, joins and writes to slices
products    matrix products, in tiles
factorisations  linear algebra, without waking the threads of OpenBLAS
stacks      products of many tiny matrices
layouts     the order of a result in memory
native      when `_native/_eager.py` takes over from NumPy
"""
