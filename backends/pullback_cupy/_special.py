"""`scipy.special`, as far as CuPy has it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import pullback as pb
from pullback_cupy._corrections import SPECIAL, Corrected
from pullback_cupy._overlay import Overlay


class Special(Overlay):
    def __init__(self, cupy: Any, special: Any) -> None:
        super().__init__(special)
        self._cupy = cupy

    def _find(self, name: str) -> Any:
        function = super()._find(name)
        loops = getattr(function, "types", None)
        if name in SPECIAL:
            function = Corrected(self._cupy, function, name, SPECIAL[name])
        if name == "exp1":
            function = self._kept_from_nan(function)
        if not loops or any("D" in loop for loop in loops):
            return function

        def on_reals(*arrays: Any) -> Any:
            if np.result_type(*(getattr(x, "dtype", x) for x in arrays)).kind == "c":
                message = f'{name} takes no complex values on a GPU. Use .to("cpu").'
                raise pb.errors.MissingKernelError(message)
            if name == "zeta" and len(arrays) == 1:
                message = 'zeta needs q on a GPU. For x > 1 pass q=1, or use .to("cpu").'
                raise pb.errors.MissingKernelError(message)
            return function(*arrays)

        return on_reals

    def _kept_from_nan(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """CuPy's `exp1` makes a count of terms from its input, and of a NaN that is 2**31."""
        cupy = self._cupy

        def kept(x: Any) -> Any:
            missing = cupy.isnan(x)
            return cupy.where(missing, np.nan, function(cupy.where(missing, 1, x)))

        return kept
