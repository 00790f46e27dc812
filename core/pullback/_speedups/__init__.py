"""An optional C extension, with twins of the few functions that every op passes through.

The Python function is the definition. Its twin does the same steps in the common case, and hands
any other case to the Python before it has changed anything. Tensors and nodes stay Python classes,
whose slots the C reads and fills, so the two may take turns at any point.

    speedups.h, module.c    references, slots, the `Twin` type, and what the C imports
    dispatch.c              twins for `_graph/dispatch.py` and `_graph/tensor.py`
    views.c, indexing.c     twins for `_graph/views.py` and `_ops/indexing.py`
    walk.c                  twins for `_graph/ancestry.py` and `_engine/`
"""

from __future__ import annotations

import importlib
import os
import sysconfig
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

VARIABLE = "PULLBACK_SPEEDUPS"


def _load() -> tuple[ModuleType | None, str]:
    choice = os.environ.get(VARIABLE, "")
    if choice not in ("", "0", "1"):
        raise ValueError(f"{VARIABLE} must be 0 (off) or 1 (required), not {choice!r}")
    if choice == "0":
        return None, f"off, by {VARIABLE}=0"
    try:
        return importlib.import_module(f"{__name__}._twins"), "on"
    except ImportError as error:
        advice = "install pullback again, with GCC or Clang and Python's headers at hand"
        if sysconfig.get_config_var("Py_GIL_DISABLED"):
            advice = "use a Python that is not free-threaded"
        if choice == "1":
            raise ImportError(f"{VARIABLE}=1, but the C extension is missing: {advice}") from error
        return None, f"not built. For quicker ops on small arrays, {advice}"


_twins, status = _load()


def twin(function: F, name: str | None = None, op: object = None) -> F:
    """Give the C twin of `function`, or without the extension the function itself.

    A twin is found by `name`, by default the function's own. Those that serve any op take `op`.
    """
    if _twins is None:
        return function
    return _twins.twin(function, name or function.__qualname__, op)  # type: ignore[no-any-return]


def start() -> None:
    """Let the twins run. Until all that they use is imported, they only call the Python."""
    if _twins is not None:
        _twins.start()
