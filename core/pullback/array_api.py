"""The namespace of the Python array API standard, which `t.__array_namespace__()` returns.

Libraries that are written to the standard compute with it, and so differentiate. It has all that
`pullback` has, and differs from it only where the standard differs from NumPy.
"""

from __future__ import annotations

from typing import Any as _Any

import pullback as _pb
from pullback._numpy.standard import NAMES as _NAMES
from pullback._numpy.standard import VERSIONS as _VERSIONS
from pullback._numpy.standard import Info as __array_namespace_info__
from pullback._numpy.standard import argsort, broadcast_arrays, clip, finfo, meshgrid, sort

__array_api_version__ = _VERSIONS[-1]
__all__ = ["__array_api_version__", "__array_namespace_info__"]
__all__ += ["argsort", "broadcast_arrays", "clip", "finfo", "meshgrid", "sort"]
__all__ += _NAMES


def __getattr__(name: str) -> _Any:
    if name.startswith("_") or not hasattr(_pb, name):
        raise AttributeError(f"module 'pullback.array_api' has no attribute {name!r}")
    found = globals()[name] = getattr(_pb, name)
    return found


def __dir__() -> list[str]:
    return sorted(__all__)
