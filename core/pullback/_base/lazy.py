"""Importing a module when it is first needed."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Any

from pullback._base.locking import importing


def imported(module: str) -> ModuleType:
    with importing.lock:
        return importlib.import_module(module)


class LazyMethod:
    """Stands in a class for a function of a module, which takes its place on first use."""

    def __init__(self, module: str, function: str) -> None:
        self._module, self._function = module, function

    def __set_name__(self, owner: type, name: str) -> None:
        self._owner, self._name = owner, name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        function = getattr(imported(self._module), self._function)
        setattr(self._owner, self._name, function)
        return function.__get__(instance, owner)
