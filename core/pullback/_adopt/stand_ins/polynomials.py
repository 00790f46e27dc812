"""`np.polynomial` is plain NumPy code, so its stand-in is a private copy that is always adopted."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from pullback._adopt.namespaces import Namespace
from pullback._base.locking import importing

_ORIGINAL, _COPY = "numpy.polynomial", f"{__package__}.numpy_polynomial"


@functools.cache
def _load() -> None:
    original = importlib.import_module(_ORIGINAL)
    spec = importlib.util.spec_from_file_location(_COPY, original.__file__)
    assert spec is not None and spec.loader is not None
    spec.loader.exec_module(sys.modules.setdefault(_COPY, importlib.util.module_from_spec(spec)))
    for name, module in sys.modules.copy().items():
        if name.startswith(f"{_COPY}."):
            Namespace(vars(module), always=True).install(lambda function: None)


def _copy_of(thing: Any) -> Any:
    with importing.lock:
        _load()
    module: ModuleType = sys.modules[thing.__module__.replace(_ORIGINAL, _COPY)]
    return getattr(module, thing.__name__)


def _is_ours(thing: Any) -> bool:
    is_named = callable(thing) and hasattr(thing, "__name__")
    return is_named and str(getattr(thing, "__module__", "")).startswith(f"{_ORIGINAL}.")


def counterpart(original: Any) -> Any:
    """Give the copy of a function or a class. A function's is loaded when it is first called."""
    if not _is_ours(original):
        return None
    if isinstance(original, type):
        return _copy_of(original)
    return lambda *args, **kwargs: _copy_of(original)(*args, **kwargs)


def converter(kind: type) -> Callable[[Any], Any] | None:
    if not (_is_ours(kind) and hasattr(kind, "basis")):
        return None
    return lambda series: _copy_of(kind)(series.coef, series.domain, series.window, series.symbol)
