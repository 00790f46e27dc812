"""Linear algebra on small matrices as plain array operations, so that it stays in compiled code.

    rules       the ops' lowering rules, and when they leave the work to LAPACK
    unrolled    factorisations as arithmetic on single entries, for the smallest and for stacks
    swept       the same as one sweep over the whole matrix for each pivot, for larger ones
    matrices    the symbolic arrays that they compute with

A pivot that is in doubt fails a requirement, and LAPACK then decides what the answer or the error
is. The ops have no shape rule, so that a trace runs them, and an error reaches the `try` that waits
for it.
"""
