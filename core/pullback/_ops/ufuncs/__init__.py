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

_ON_FIRST_USE = {
    "dtypes": "can_cast finfo iinfo iscomplexobj isdtype isrealobj result_type",
    "functions": """angle around fix i0 isclose iscomplex isneginf isposinf isreal nan_to_num
        real_if_close round sinc""",
    "pullback._numpy.memory": "may_share_memory shares_memory",
    "uncommon": """bitwise_count cbrt copysign deg2rad degrees divmod float_power frexp gcd
        heaviside lcm ldexp logaddexp logaddexp2 modf nextafter rad2deg radians spacing""",
}
LAZY = {name: module for module, names in _ON_FIRST_USE.items() for name in names.split()}
