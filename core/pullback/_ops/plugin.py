"""The built-in ops and stand-ins as a plugin. They arrive by the same hooks as anyone's."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any

from pullback import _ops
from pullback._base.lazy import imported
from pullback._graph import markers
from pullback._graph.op import Op
from pullback._primitives import basic, indexing, roots
from pullback._registry.hooks import hookimpl, require_interface

require_interface("1.1")


@hookimpl(tryfirst=True)  # an op of another plugin cannot take a built-in's name
def pullback_ops(name: str | None) -> list[Op]:
    prefix = f"{_ops.__name__}."
    if name is not None:  # an op that is in use has been imported, and the rest take long to
        loaded = [module for key, module in sys.modules.copy().items() if key.startswith(prefix)]
        if found := [op for op in _ops_in(loaded) if op.name == name]:
            return found
    modules = pkgutil.walk_packages(_ops.__path__, prefix)
    return _ops_in([importlib.import_module(module.name) for module in modules])


@hookimpl(trylast=True)  # another plugin may have a better one
def pullback_stand_ins(module: str) -> Mapping[Any, Any] | None:
    if module.partition(".")[0] not in ("builtins", "cmath", "math", "numpy"):
        return None
    return imported("pullback._adopt.stand_ins").table(module)  # type: ignore[no-any-return]


def _ops_in(modules: Iterable[ModuleType]) -> list[Op]:
    values = (
        v
        for module in (markers, basic, indexing, roots, *modules)
        for v in list(vars(module).values())
    )
    found = (v if isinstance(v, type) else getattr(v, "op", v) for v in values if callable(v))
    return list(dict.fromkeys(value for value in found if isinstance(value, Op)))
