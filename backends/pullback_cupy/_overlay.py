"""A module of CuPy, with some of its functions replaced."""

from __future__ import annotations

from typing import Any


class Overlay:
    """A module, with this class's members laid over it."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        found = self.__dict__[name] = self._find(name)
        return found

    def _find(self, name: str) -> Any:
        return getattr(self._module, name)
