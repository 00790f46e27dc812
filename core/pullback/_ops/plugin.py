"""The built-in ops as a plugin. They arrive by the same hook as anyone's."""

from __future__ import annotations

import importlib
import pkgutil

from pullback import _ops
from pullback._graph import markers
from pullback._registry.hooks import hookimpl
from pullback._registry.op import Op


@hookimpl
def pullback_ops() -> list[Op]:
    names = [found.name for found in pkgutil.walk_packages(_ops.__path__, f"{_ops.__name__}.")]
    values = (v for m in (markers, *map(importlib.import_module, names)) for v in vars(m).values())
    found = (v if isinstance(v, type) else getattr(v, "op", v) for v in values if callable(v))
    return list(dict.fromkeys(value for value in found if isinstance(value, Op)))
