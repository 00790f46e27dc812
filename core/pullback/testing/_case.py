"""A sample call: a function, its random arguments, and what to expect of it."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeAlias

import numpy as np

from pullback._base.annotations import DTypeLike
from pullback._base.trees import flatten, tree_map
from pullback._graph.op import Op
from pullback._graph.tensor import Tensor

Then: TypeAlias = Callable[[Any], Any] | None

ORDER = 3
"""The highest derivative that is checked, unless a case asks for less."""
VARIANTS = ("0-d", "broadcast", "empty", "single", "strided")


@dataclasses.dataclass(frozen=True)
class Sample:
    """A random argument."""

    shape: tuple[int, ...]
    low: float
    high: float
    dtype: Any
    then: Then = None

    def __post_init__(self) -> None:
        if not all(isinstance(n, int | np.integer) and n >= 0 for n in self.shape):
            raise TypeError(f"give a sample's lengths one by one, as in reals(2, 3): {self.shape}")
        if not -np.inf < self.low < self.high < np.inf:
            raise ValueError(f"a sample needs finite low < high, not {self.low} and {self.high}")

    def draw(self, rng: np.random.Generator) -> Any:
        kind = np.dtype(self.dtype).kind
        values: Any = rng.uniform(self.low, self.high, self.shape)
        if kind == "c":
            values = values + 1j * rng.uniform(self.low, self.high, self.shape)
        array = np.asarray(values if kind in "fc" else np.floor(values)).astype(self.dtype)
        return np.asarray(self.then(array)) if self.then else array


def reals(*shape: int, low: float = -2, high: float = 2, then: Then = None) -> Sample:
    """Uniform float64 values. `then` maps the drawn array, say to a positive definite one."""
    return Sample(shape, low, high, np.float64, then)


def complexes(*shape: int, low: float = -2, high: float = 2, then: Then = None) -> Sample:
    """As `reals`, for both parts of complex128 values."""
    return Sample(shape, low, high, np.complex128, then)


def integers(
    *shape: int, low: int = 0, high: int = 3, dtype: DTypeLike = np.int64, then: Then = None
) -> Sample:
    """From `low` up to, and not including, `high`."""
    return Sample(shape, low, high, dtype, then)


def booleans(*shape: int, then: Then = None) -> Sample:
    """True or false, with even odds."""
    return Sample(shape, 0, 2, np.bool_, then)


def each(kind: type, change: Callable[[Any], Any], tree: object) -> Any:
    """Change the leaves of one type."""
    return tree_map(lambda leaf: change(leaf) if isinstance(leaf, kind) else leaf, tree)


class Case:
    """A call of an op, or of any function that applies ops.

        Case(lambertw, reals(2, 3, low=0.1), branch=0)
        Case(lambda a, b: solve(a @ a.T, b), reals(3, 5), reals(3)).but(name="solve", order=2)

    Samples and arrays among the positional arguments become tensors, in lists and dicts too, and
    the floating ones are differentiated. All else passes as it is.
    """

    _reference_sets_dtypes = False
    """Whether single precision must give the reference's dtypes. If not, it must stay single."""

    def __init__(self, function: Callable[..., Any], /, *args: Any, **settings: Any) -> None:
        if not callable(function):
            raise TypeError(f"a Case starts with an op or a function, not {function!r}")
        if any(isinstance(leaf, Sample) for leaf in flatten(settings)[0]):
            raise TypeError("a sample must be a positional argument: keywords pass as they are")
        self._function, self._settings = function, settings
        self._args = each(Tensor, lambda x: x.detach().numpy(), args)
        self._op = function if isinstance(function, Op) else None
        self._name: str = self._op.name if self._op else getattr(function, "__name__", "function")
        self._reference: Callable[..., Any] | None = None
        self._order, self._tolerance = ORDER, 1.0
        self._data_dependent = False
        self._without: tuple[str, ...] = ()

    def but(
        self,
        *,
        name: str | None = None,
        reference: Callable[..., Any] | None = None,
        order: int | None = None,
        tolerance: float | None = None,
        data_dependent: bool | None = None,
        without: Iterable[str] | None = None,
    ) -> Self:
        """Give a copy with these options changed.

        Args:
            name: What reports call it. By default, the name of the op or function.
            reference: Gives the right values, from the same arguments as NumPy arrays.
            order: The highest derivative to check, from 0 to 3.
            tolerance: Multiplies every tolerance, as an iterative solver needs.
            data_dependent: It reads values in Python, as for a shape, so `vmap` and a pure `jit`
                may refuse it.
            without: Variants that make no sense for it: "0-d", "broadcast", "empty", "single"
                (precision) or "strided".
        """
        if order is not None and (not isinstance(order, int) or not 0 <= order <= ORDER):
            raise ValueError(f"order must be from 0 to {ORDER}, not {order!r}")
        if tolerance is not None and not 0 < tolerance < np.inf:
            raise ValueError(f"tolerance must be positive and finite, not {tolerance!r}")
        if without is not None:
            without = (without,) if isinstance(without, str) else tuple(without)
            if not set(without) <= set(VARIANTS):
                raise ValueError(f"without takes some of {VARIANTS}, not {without}")
        changes = {
            "_name": name, "_reference": reference, "_order": order, "_tolerance": tolerance,
            "_data_dependent": data_dependent, "_without": without,
        }  # fmt: skip
        case = copy.copy(self)
        vars(case).update({key: value for key, value in changes.items() if value is not None})
        return case

    def __repr__(self) -> str:
        return f"<Case {self._name}>"

    def _is_elementwise(self) -> bool:
        return self._op is not None and self._op.kind == "elementwise"
