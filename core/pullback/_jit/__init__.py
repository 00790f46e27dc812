"""`pb.jit`: tracing ops, and running them through `pullback.compiler`."""

from pullback._jit.function import jit

__all__ = ["jit"]
