"""NumPy's elementwise functions."""

from pullback._ops.ufuncs import arithmetic, exponential, logic, selection
from pullback._ops.ufuncs.arithmetic import *
from pullback._ops.ufuncs.exponential import *
from pullback._ops.ufuncs.logic import *
from pullback._ops.ufuncs.selection import *

__all__: list[str] = []
__all__ += arithmetic.__all__
__all__ += exponential.__all__
__all__ += logic.__all__
__all__ += selection.__all__

LAZY: dict[str, str] = {}
