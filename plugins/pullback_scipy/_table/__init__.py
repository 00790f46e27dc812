"""The table of SciPy functions, which `pullback check scipy` runs.

Each module lists its `CASES`. One for each of SciPy's modules has its `row`s, and `solvers` has the
cases of the functions that are pullback's own.
"""

from __future__ import annotations

import importlib
import pkgutil

from pullback.testing import Case, booleans, complexes, integers, reals
from pullback_scipy._table._row import row

__all__ = ["Case", "booleans", "cases_by_module", "complexes", "integers", "reals", "row"]


def cases_by_module() -> dict[str, list[Case]]:
    names = [module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"]
    return {name: importlib.import_module(f"{__name__}.{name}").CASES for name in names}
