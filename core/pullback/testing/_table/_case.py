"""One row of the table of ops."""

from __future__ import annotations

import dataclasses
import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Sample:
    """A random argument. `then` maps the drawn NumPy array, say to a positive definite one."""

    shape: tuple[int, ...]
    low: float
    high: float
    dtype: Any
    then: Callable[[Any], Any] | None = None

    def draw(self, rng: np.random.Generator) -> Any:
        kind = np.dtype(self.dtype).kind
        values: Any = rng.uniform(self.low, self.high, self.shape)
        if kind == "c":
            values = values + 1j * rng.uniform(self.low, self.high, self.shape)
        array = np.asarray(values if kind in "fc" else np.floor(values)).astype(self.dtype)
        return np.asarray(self.then(array)) if self.then else array


def reals(*shape: int, low: float = -2, high: float = 2, then: Any = None) -> Sample:
    return Sample(shape, low, high, np.float64, then)


def complexes(*shape: int, low: float = -2, high: float = 2, then: Any = None) -> Sample:
    return Sample(shape, low, high, np.complex128, then)


def integers(*shape: int, low: int = 0, high: int = 3, dtype: Any = np.int64) -> Sample:
    """From `low` up to, and not including, `high`."""
    return Sample(shape, low, high, dtype)


def booleans(*shape: int) -> Sample:
    return Sample(shape, 0, 2, np.bool_)


class Case:
    """A call, and what to expect of it.

        Case("sum", reals(3, 4), axis=1)
        Case("concatenate", [reals(2), reals(3)])
        Case(lambda xp, x: xp.linalg.eigh(x + x.T)[0], reals(3, 3)).but(name="eigh", order=2)

    A name is looked up in pullback, and in NumPy for the reference ("special.x" in SciPy). A
    function gets the one or the other as `xp`. Samples and NumPy arrays among the positional
    arguments become tensors, and the floating ones are differentiated. All else passes as it is.
    """

    def __init__(self, function: str | Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.but()

    def but(
        self,
        *,
        name: str | None = None,
        reference: Callable[..., Any] | None = None,
        order: int = 3,
        tolerance: float = 1,
        elementwise: bool | None = None,
        data_dependent: bool = False,
        without: tuple[str, ...] = (),
    ) -> Case:
        """Set the options.

        Args:
            reference: Stands in for NumPy's function, and takes the same arguments.
            order: The highest derivative to check, or 0 for none.
            tolerance: Multiplies every tolerance.
            elementwise: Also try 0-d and broadcast arguments. By default, if NumPy's is a ufunc.
            data_dependent: It reads values in Python, as for a shape, so `vmap` and a pure `jit`
                may refuse it.
            without: Variants that make no sense: "single" (precision), "strided" or "empty".
        """
        function = self.function
        if not isinstance(function, str):
            code = function.__code__
            function = ".".join(code.co_names[:2]) or f"line{code.co_firstlineno}"
        self.name = name or function
        self.order, self.tolerance, self.without = order, tolerance, without
        self.data_dependent = data_dependent
        self._reference, self._elementwise = reference, elementwise
        return self

    def _within(self, module: str) -> Any:
        xp = importlib.import_module(module)
        if not isinstance(self.function, str):
            return functools.partial(self.function, xp)
        if module == "numpy" and self.function.startswith("special."):
            xp = importlib.import_module("scipy")
        return functools.reduce(getattr, self.function.split("."), xp)

    def call(self, *args: Any) -> Any:
        return self._within("pullback")(*args, **self.kwargs)

    def expect(self, *args: Any) -> Any:
        return (self._reference or self._within("numpy"))(*args, **self.kwargs)

    @property
    def elementwise(self) -> bool:
        if self._elementwise is not None:
            return self._elementwise
        reference = self._reference or self._within("numpy")
        return isinstance(reference, np.ufunc) and not reference.signature and not self.kwargs
