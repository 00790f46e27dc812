"""What a backend needs to generate code for `pb.jit`: the `Plan` and its parts.

The core optimises a traced program, cuts it at the ops that cannot fuse, and offers each piece
to the hook `pullback_compile(plan, backend)`. The hook returns a `Runner`, or None to have the
piece run op by op on the ordinary kernels.
"""

from pullback.compiler._plan import (
    DTYPES,
    MAX_KEPT_ROW,
    Apply,
    Buffer,
    Constant,
    Instruction,
    Load,
    Loop,
    Matmul,
    Pass,
    Plan,
    Reduce,
    RowReduce,
    Runner,
    Scalar,
    Store,
    View,
)

__all__ = [
    "DTYPES",
    "MAX_KEPT_ROW",
    "Apply",
    "Buffer",
    "Constant",
    "Instruction",
    "Load",
    "Loop",
    "Matmul",
    "Pass",
    "Plan",
    "Reduce",
    "RowReduce",
    "Runner",
    "Scalar",
    "Store",
    "View",
]
