"""What most programs do not use is imported on first use, which keeps `import pullback` quick."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from pullback._api import hints as _hints
from pullback._base.lazy import imported

SUBMODULES = (
    "array_api",
    "compiler",
    "extend",
    "fft",
    "graph",
    "linalg",
    "random",
    "special",
    "testing",
)

_NAMES_BY_MODULE = {
    "_adopt": "adopt",
    "_debug": "detect_anomaly draw explain profile",
    "_graph.dlpack": "from_dlpack",
    "_jit": "jit",
    "_loops": "cond fori_loop scan while_loop",
    "_standard.backend": "ArrayAPIBackend",
    "_numpy.constants": """bool bool_ complex64 complex128 dtype e euler_gamma float16 float32
        float64 inf int8 int16 int32 int64 intp nan newaxis pi uint8 uint16 uint32 uint64""",
    "_numpy.memory": "may_share_memory shares_memory",
    "_ops.arrays.applying": "apply_along_axis apply_over_axes",
    "_ops.arrays.counting": "bincount histogram histogram2d histogram_bin_edges histogramdd",
    "_ops.arrays.diagonals": """diag diag_indices_from diagflat diagonal trace tril
        tril_indices_from triu triu_indices_from""",
    "_ops.arrays.gathering": "choose compress extract piecewise select take take_along_axis",
    "_ops.arrays.nans": """nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmin nanprod
        nanstd nansum nanvar""",
    "_ops.arrays.padding": "pad",
    "_ops.arrays.positions": """allclose argwhere array_equal array_equiv flatnonzero ix_ nonzero
        packbits ravel_multi_index unpackbits unravel_index""",
    "_ops.arrays.quantiles": "median nanmedian nanpercentile nanquantile percentile quantile",
    "_ops.arrays.repeating": """delete insert meshgrid repeat resize roll sliding_window_view tile
        trim_zeros""",
    "_ops.arrays.sampled": "diff ediff1d gradient interp trapezoid unwrap",
    "_ops.arrays.scans": "cumprod cumsum cumulative_prod cumulative_sum",
    "_ops.arrays.sets": """intersect1d isin setdiff1d setxor1d union1d unique unique_all
        unique_counts unique_inverse unique_values""",
    "_ops.arrays.sorting": """argpartition argsort digitize lexsort partition searchsorted sort
        sort_complex top_k""",
    "_ops.arrays.writing": "copyto fill_diagonal place put put_along_axis putmask",
    "_ops.products.contractions": "cross inner kron matvec outer tensordot vdot vecdot vecmat",
    "_ops.products.conv": "conv conv_transpose",
    "_ops.products.convolution": "convolve correlate",
    "_ops.products.covariance": "corrcoef cov",
    "_ops.products.polynomials": """poly polyadd polyder polydiv polyfit polyint polymul polysub
        polyval roots vander""",
    "_ops.products.subscripts": "einsum einsum_path",
    "_ops.ufuncs.dtypes": "can_cast finfo iinfo iscomplexobj isdtype isrealobj result_type",
    "_ops.ufuncs.functions": """angle around fix i0 isclose iscomplex isneginf isposinf
        isreal nan_to_num real_if_close round sinc""",
    "_ops.ufuncs.uncommon": """bitwise_count cbrt copysign deg2rad degrees divmod float_power frexp
        gcd heaviside lcm ldexp logaddexp logaddexp2 modf nextafter rad2deg radians spacing""",
    "_taylor": "derivatives laplacian",
}
LAZY = {
    name: f"pullback.{module}"
    for module, names in _NAMES_BY_MODULE.items()
    for name in names.split()
}


def public_names(loaded: Iterable[str]) -> list[str]:
    return sorted({*(name for name in loaded if not name.startswith("_")), *SUBMODULES, *LAZY})


def load(name: str) -> Any:
    """Serve as `pullback.__getattr__`."""
    if name in SUBMODULES:
        return imported(f"pullback.{name}")
    if name not in LAZY:
        raise _hints.no_function(name)
    found = getattr(imported(LAZY[name]), name)
    setattr(sys.modules["pullback"], name, found)
    return found
