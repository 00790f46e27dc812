"""What `solve_ivp` gives. It has a file of its own, since defining it imports SciPy."""

from __future__ import annotations

from typing import Any

from scipy.optimize import OptimizeResult

from pullback_scipy._ode._odeint import Posed
from pullback_scipy._ode._systems import SolveStats

_COUNTS = SolveStats._fields[1:]


class OdeResult(OptimizeResult):  # type: ignore[misc]
    """`nfev`, `njev` and `nlu` take one more solve, when one of them is first read."""

    def __init__(self, posed: Posed, /, **fields: Any) -> None:
        super().__init__(**fields)
        object.__setattr__(self, "_posed", posed)  # an attribute would become a key

    def __missing__(self, name: str) -> Any:
        if name not in _COUNTS:
            raise KeyError(name)
        stats = self._posed.system.stats(*(x.detach().native() for x in self._posed.inputs))
        self.update(zip(_COUNTS, stats[1:], strict=True))
        return self[name]

    def __reduce__(self) -> Any:
        return OptimizeResult, (dict(self),)
