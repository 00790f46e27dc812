"""What the hook `pullback_stand_ins` has answered, and which object each answer is for."""

from __future__ import annotations

import inspect
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from importlib.machinery import EXTENSION_SUFFIXES
from types import BuiltinFunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from pullback._registry.plugins import Remembered, plugins

Table = Mapping[Any, Any]

_COMPILED_FUNCTIONS = ("cython_function_or_method", "fortran", "fused_cython_function")


def lineage(module: str) -> Iterator[str]:
    """A module's name, and then those of the packages that it is in."""
    while module:
        yield module
        module = module.rpartition(".")[0]


def _ask(module: str) -> Table | None:
    answers = []
    for implementation in reversed(plugins.hook.pullback_stand_ins.get_hookimpls()):
        try:
            answer = implementation.function(*[module][: len(implementation.argnames)])
            if not isinstance(answer, Mapping | None):
                raise TypeError(f"it returned a {type(answer).__name__}, and not a mapping")
        except Exception as error:
            plugins.report(implementation.plugin_name, "failed in pullback_stand_ins", error)
        else:
            answers += [] if answer is None else [answer]
    return ChainMap(*answers) if answers else None  # type: ignore[arg-type]


table_of = Remembered(_ask)
"""A module's stand-ins, by its name. None says that no plugin knows the module."""


def _converter(kind: type) -> Callable[[Any], Any] | None:
    tables = [table_of[module] for module in lineage(str(kind.__module__))]
    return next((table[kind] for table in tables if table is not None and kind in table), None)


converter_of = Remembered(_converter)
"""What makes a stand-in for an instance of a library's class."""


def is_function(thing: object) -> bool:
    return inspect.isroutine(thing) or type(thing) is np.ufunc or is_compiled(thing)


def is_compiled(thing: Any) -> bool:
    """Whether it is a third party's extension module, or a function of one. These need arrays."""
    kind = type(thing)
    if kind is BuiltinFunctionType:
        thing = sys.modules.get(thing.__module__)
    if type(thing) is not ModuleType:
        return kind.__name__ in _COMPILED_FUNCTIONS
    package = thing.__name__.partition(".")[0]
    is_extension = str(vars(thing).get("__file__")).endswith(tuple(EXTENSION_SUFFIXES))
    return is_extension and package != "pullback" and package not in sys.stdlib_module_names


class Name(NamedTuple):
    """Where a library has an object."""

    module: str
    attribute: str

    def stand_in(self) -> Any:
        table = table_of[self.module]
        return None if table is None else table.get(self.attribute)


class Index:
    """The libraries that are imported, and their objects by identity, however a module got them."""

    def __init__(self, _: None) -> None:
        self.packages: set[str] = set()
        """The libraries' modules, and the packages that lead to them."""
        self.classes: dict[str, type] = {"float": float, "complex": complex, "type": type}
        """The classes that may have a proxy, by name."""
        self._objects: dict[int, tuple[object, list[Name]]] = {}
        self._seen: set[str] = set()

    def refresh(self) -> None:
        for name in sys.modules.keys() - self._seen:
            module = sys.modules.get(name)
            if table_of[name] is not None and module is not None:
                self._add(name, module)
            if not getattr(getattr(module, "__dict__", {}).get("__spec__"), "_initializing", False):
                self._seen.add(name)

    def _add(self, name: str, module: Any) -> None:
        self.packages.update(lineage(name))
        for attribute, thing in list(vars(module).items()):
            if attribute[0] != "_" and (callable(thing) or hasattr(type(thing), "__getitem__")):
                _, names = self._objects.setdefault(id(thing), (thing, []))
                names.append(Name(name, attribute))
                if isinstance(thing, type) and name != "builtins":
                    self.classes.setdefault(attribute, thing)

    def is_library(self, module: ModuleType) -> bool:
        name = vars(module).get("__name__", "")
        return name in self.packages or table_of[name] is not None

    def names_of(self, thing: object) -> list[Name]:
        found = self._objects.get(id(thing))
        return [] if found is None else found[1]


index = Remembered(Index)
"""`index[None]`, which starts anew when the plugins change."""
