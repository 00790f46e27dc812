"""The table of ops: each module's `CASES` lists calls that every check then runs."""

from __future__ import annotations

import collections
import importlib
import pkgutil

from pullback.testing._table._case import Case, Sample, booleans, complexes, integers, reals

__all__ = ["Case", "Sample", "all_cases", "booleans", "complexes", "integers", "reals"]


def all_cases() -> dict[str, Case]:
    """Give every case, under a name such as "reductions-sum-2"."""
    cases = {}
    for module in pkgutil.iter_modules(__path__):
        seen: collections.Counter[str] = collections.Counter()
        for case in getattr(importlib.import_module(f"{__name__}.{module.name}"), "CASES", ()):
            seen[case.name] += 1
            cases[f"{module.name}-{case.name}-{seen[case.name]}"] = case
    return cases
