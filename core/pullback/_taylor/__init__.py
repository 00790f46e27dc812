"""Taylor mode: derivatives of high order at polynomial cost."""

from pullback._taylor.derivatives import derivatives, laplacian

__all__ = ["derivatives", "laplacian"]
