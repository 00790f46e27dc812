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
    "applying": (
        "apply_along_axis", "apply_over_axes",
    ),
    "counting": (
        "bincount", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd",
    ),
    "diagonals": (
        "diag", "diag_indices_from", "diagflat", "diagonal", "trace", "tril", "tril_indices_from",
        "triu", "triu_indices_from",
    ),
    "gathering": (
        "choose", "compress", "extract", "piecewise", "select", "take", "take_along_axis",
    ),
    "nans": (
        "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmin",
        "nanprod", "nanstd", "nansum", "nanvar",
    ),
    "padding": (
        "pad",
    ),
    "positions": (
        "allclose", "argwhere", "array_equal", "array_equiv", "flatnonzero", "ix_", "nonzero",
        "packbits", "ravel_multi_index", "unpackbits", "unravel_index",
    ),
    "quantiles": (
        "median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile",
    ),
    "repeating": (
        "delete", "insert", "meshgrid", "repeat", "resize", "roll", "sliding_window_view", "tile",
        "trim_zeros",
    ),
    "sampled": (
        "diff", "ediff1d", "gradient", "interp", "trapezoid", "unwrap",
    ),
    "scans": (
        "cumprod", "cumsum", "cumulative_prod", "cumulative_sum",
    ),
    "sets": (
        "intersect1d", "isin", "setdiff1d", "setxor1d", "union1d", "unique", "unique_all",
        "unique_counts", "unique_inverse", "unique_values",
    ),
    "sorting": (
        "argpartition", "argsort", "digitize", "lexsort", "partition", "searchsorted", "sort",
        "sort_complex",
    ),
    "writing": (
        "copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask",
    ),
}  # fmt: skip
LAZY = {name: f"{__name__}.{module}" for module, names in _ON_DEMAND.items() for name in names}
