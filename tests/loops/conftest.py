from loops.unrolled import jit

__all__ = ["jit"]
