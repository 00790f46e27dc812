"""A row of the table: one call, made in `pullback_scipy` and, for the reference, in SciPy."""

from __future__ import annotations

import functools
import importlib
import inspect
import operator
from collections.abc import Callable
from typing import Any

from pullback.testing import Case


def row(function: str | Callable[..., Any], /, *args: Any, **kwargs: Any) -> Case:
    """Give the case of a dotted name, or of a function whose first argument is either library.

    row("linalg.solve", reals(3, 3), reals(3), assume_a="gen")
    row(lambda sp, y: sp.interpolate.CubicSpline([0, 1, 2], y)(0.5), reals(3)).but(order=2)
    """
    name = function if isinstance(function, str) else ".".join(function.__code__.co_names[:2])
    ours = functools.partial(_call, Library("pullback_scipy"), function)
    theirs = functools.partial(_call, Library("scipy"), function)
    return Case(ours, *args, **kwargs).but(name=name, reference=theirs)


class Library:
    """A package whose submodules are imported as they are named."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        return _member(self._name, name)


@functools.cache
def _member(parent: str, name: str) -> Any:
    module = importlib.import_module(parent)
    if not hasattr(module, name):
        importlib.import_module(f"{parent}.{name}")
    found = getattr(module, name)
    return Library(found.__name__) if inspect.ismodule(found) else found


def _call(library: Library, function: str | Callable[..., Any], /, *args: Any, **kw: Any) -> Any:
    if isinstance(function, str):
        return operator.attrgetter(function)(library)(*args, **kw)
    return function(library, *args, **kw)
