"""What `pb.adopt` calls in place of SciPy: `pullback_scipy.X.name` stands for `scipy.X.name`.

A module's `_CONVERTERS` maps SciPy's classes to functions that make ours from their instances.
Its `_stand_ins()` gives more entries, which go before its exports, and may import SciPy.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any


class StandIns(Mapping[Any, Any]):
    """The stand-ins for one of SciPy's modules. Ours is imported when a name is first asked for."""

    def __init__(self, module: str) -> None:
        self._ours = f"pullback_{module}"

    @cached_property
    def _found(self) -> dict[Any, Any]:
        if self._ours == __package__:  # its names are not SciPy's
            return {}
        try:
            module = importlib.import_module(self._ours)
        except ModuleNotFoundError as error:
            if not f"{self._ours}.".startswith(f"{error.name}."):
                raise
            return {}
        named = {name: getattr(module, name) for name in module.__all__}
        return {
            **named,
            **getattr(module, "_stand_ins", dict)(),
            **getattr(module, "_CONVERTERS", {}),
        }

    def __getitem__(self, name: Any) -> Any:
        return self._found[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)
