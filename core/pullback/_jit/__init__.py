"""`pb.jit`: collects a function's ops, and has `pullback._compiler` run them.

Read `function`, which takes a call to one of two modes:

    default/     runs the Python on every call, and puts its ops off
    pure/        runs it once. What no trace can serve goes to the default mode
    arguments    tensors in place of the caller's raw arrays
    churn        bounds on the caches, and the warnings about recompiling and falling back
"""

from pullback._jit.function import jit

__all__ = ["jit"]
