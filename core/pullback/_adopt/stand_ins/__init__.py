"""The stand-ins for NumPy and for Python itself. They arrive by the same hook as anyone's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pullback._adopt.stand_ins import arrays, python, scalars

_PYTHON = {"builtins": python.BUILTINS, "math": scalars.MATH, "cmath": scalars.CMATH}


def table(module: str) -> Mapping[Any, Any] | None:
    if module in _PYTHON:
        return _PYTHON[module]
    is_public = "._" not in module and not module.startswith("numpy.core")
    return arrays.Table(module) if is_public and module.partition(".")[0] == "numpy" else None
