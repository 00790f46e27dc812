"""A row of the table: a case whose reference is NumPy."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from pullback.testing._case import Case


class Row(Case):
    """A call that is made in pullback, and in NumPy for the reference ("special.x" in SciPy).

        Row("sum", reals(3, 4), axis=1)
        Row(lambda xp, x: xp.linalg.eigh(x + x.T)[0], reals(3, 3)).but(name="eigh")

    A name is looked up in each library, and a function gets each as `xp`.
    """

    _reference_sets_dtypes = True

    def __init__(self, function: str | Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        super().__init__(functools.partial(_call, "pullback", function), *args, **kwargs)
        self.function, self.args = function, args
        self._reference = functools.partial(_call, "numpy", function)
        self._elementwise = False
        self.unlike: tuple[str, ...] = ()
        if isinstance(function, str):
            self._name = function
        else:
            code = function.__code__
            self._name = ".".join(code.co_names[:2]) or f"line{code.co_firstlineno}"

    @property
    def name(self) -> str:
        return self._name

    def call(self, *args: Any) -> Any:
        return self._function(*args, **self._settings)

    def elementwise(self) -> Self:
        """Also try 0-d and broadcast arguments, as is done unasked if NumPy's is a ufunc."""
        self._elementwise = True
        return self

    def unlike_numpy(self, *variants: str) -> Self:
        """Excuse the inputs of `_likeness` whose names have one of these words, by default all."""
        self.unlike = variants or ("",)
        return self

    def _is_elementwise(self) -> bool:
        reference: Any = self._reference
        if isinstance(reference, functools.partial) and isinstance(self.function, str):
            reference = _named("numpy", self.function)
        is_ufunc = isinstance(reference, np.ufunc) and not reference.signature
        return self._elementwise or (is_ufunc and not self._settings)


def _named(library: str, name: str) -> Any:
    in_scipy = library == "numpy" and name.startswith("special.")
    module = importlib.import_module("scipy" if in_scipy else library)
    return functools.reduce(getattr, name.split("."), module)


def _call(library: str, function: str | Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(function, str):
        return _named(library, function)(*args, **kwargs)
    return function(importlib.import_module(library), *args, **kwargs)
