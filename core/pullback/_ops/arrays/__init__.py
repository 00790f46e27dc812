"""NumPy's array functions, a file for each family."""

from pullback._ops.arrays.creation import *
from pullback._ops.arrays.joining import *
from pullback._ops.arrays.moments import *
from pullback._ops.arrays.reductions import *
from pullback._ops.arrays.shapes import *

__all__ = [
    "all", "amax", "amin", "any", "append", "arange", "argmax", "argmin", "array", "array_split",
    "asanyarray", "ascontiguousarray", "asfortranarray", "atleast_1d", "atleast_2d", "atleast_3d",
    "average", "block", "broadcast_arrays", "column_stack", "concat", "concatenate",
    "count_nonzero", "dsplit", "dstack", "empty", "empty_like", "expand_dims", "eye", "flip",
    "fliplr", "flipud", "fromfunction", "full", "full_like", "geomspace", "hsplit", "hstack",
    "identity", "linspace", "logspace", "matrix_transpose", "max", "mean", "min", "moveaxis",
    "ndim", "ones", "ones_like", "permute_dims", "prod", "ptp", "ravel", "require", "rollaxis",
    "rot90", "shape", "size", "split", "squeeze", "stack", "std", "sum", "swapaxes", "tri",
    "unstack", "var", "vsplit", "vstack", "zeros", "zeros_like",
]  # fmt: skip

_ON_DEMAND = {
    "scans": (
        "cumprod", "cumsum", "cumulative_prod", "cumulative_sum",
    ),
}  # fmt: skip
LAZY = {name: f"{__name__}.{module}" for module, names in _ON_DEMAND.items() for name in names}
