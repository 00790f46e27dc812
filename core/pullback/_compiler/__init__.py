"""The optimiser: from a `Program` to the `Plan`s of `pullback.compiler`. It generates no code.

A program takes three forms, and every pass takes time in proportion to it:

    a Program   the ops as they were applied    simplify, partition
    algebra/    a few kinds of array operation  lowering, rewrite
    loops/      walks over memory               lower, fuse, recompute, arena, emit

Read `executable` first, which runs the first two passes on a whole program. `piece` runs the others
on each fusable part of it. `flow` runs loops and branches, whole by `native` or a step at a time by
`stepping`, which on a GPU needs `off_host`. `merging` joins them to the pieces round them, and
`rolling/` finds the loops that Python has unrolled, once `folding` has dropped needless masks.
`ahead` shows a backend all the plans at once. `describe` puts the outcome in words, for `explain`.
"""
