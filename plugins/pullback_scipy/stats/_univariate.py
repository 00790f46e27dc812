"""SciPy's interface to a distribution of one variable, from a few formulas for its standard form.

A formula need hold only inside the support and for valid shapes: these classes see to the rest.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._checked import checked
from pullback_scipy._common import on_cpu
from pullback_scipy._reals import floats, is_number, or_nan, scalar_if_0d
from pullback_scipy.stats._fallback import left_to_scipy
from pullback_scipy.stats._formulas import Density, exp, log_probability
from pullback_scipy.stats._quantiles import draw, quantile

Formula = Callable[..., Any]


class Arguments(NamedTuple):
    """`loc` and `scale` are None where they were left out."""

    x: Tensor
    shapes: list[Tensor]
    loc: Tensor | None
    scale: Tensor | None
    is_valid: Tensor | bool

    def standardised(self) -> Tensor:
        z = self.x if self.loc is None else self.x - self.loc
        return z if self.scale is None else z / self.scale

    def placed(self, z: Tensor) -> Tensor:
        if self.scale is not None:  # which does not move an infinite end of the support
            z = pb.where(abs(z) == math.inf, z, z * self.scale)
        return z if self.loc is None else z + self.loc

    def unmoved(self, result: Tensor) -> Tensor:
        """Finish a result that takes only its shape from `loc`."""
        return or_nan(
            result if self.loc is None else result + pb.zeros_like(self.loc), self.is_valid
        )


class Univariate:
    """A subclass gives `_density(z, *shapes)`, and one or both of `_tail` and `_log_tail`.

    Those take `(z, upper, *shapes)`, and give the probability above `z`, or that up to it.
    """

    shapes: ClassVar[str | None] = None
    """The names of the shape parameters, with commas between them."""
    _placement: ClassVar[tuple[str, ...]]
    _ends: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    _density: Formula

    def __init__(self, name: str) -> None:
        self.name = name
        self._shape_names = self.shapes.split(", ") if self.shapes else []
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self._signature = inspect.Signature(
            [inspect.Parameter(shape, kind) for shape in self._shape_names]
            + [inspect.Parameter(other, kind, default=None) for other in self._placement]
        )

    def __call__(self, *args: Any, **kwds: Any) -> Frozen:
        """Fix the parameters."""
        self._bound(args, kwds)
        return Frozen(self, args, kwds)

    def freeze(self, *args: Any, **kwds: Any) -> Frozen:
        """Fix the parameters."""
        return self(*args, **kwds)

    def __getattr__(self, attribute: str) -> Any:
        return left_to_scipy(vars(self).get("name", ""), attribute)

    def __repr__(self) -> str:
        return f"<pullback_scipy.stats.{self.name}>"

    # What a subclass may change

    def _is_valid(self, *shapes: Any) -> Any:
        """It takes Python numbers too."""
        return functools.reduce(lambda holds, shape: holds & (shape > 0), shapes, True)

    def _support(self, *shapes: Any) -> tuple[Any, Any]:
        return self._ends

    def _tail(self, z: Tensor, upper: bool, *shapes: Any) -> Tensor:
        return exp(self._log_tail(z, upper, *shapes))

    def _log_tail(self, z: Tensor, upper: bool, *shapes: Any) -> Tensor:
        return log_probability(self._tail(z, upper, *shapes), self._tail(z, not upper, *shapes))

    # What the two kinds of distribution do differently

    def _is_outside(self, z: Tensor, *shapes: Any) -> Tensor | None:
        raise NotImplementedError

    def _beyond(self, z: Tensor, *shapes: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Give the point for the tails' formulas, and where the lower tail is 0 and where 1."""
        raise NotImplementedError

    # The interface

    def support(self, *args: Any, **kwds: Any) -> tuple[Tensor, Tensor]:
        """The ends of the support."""
        given = self._arguments(0, args, kwds)
        ends = (given.placed(given.x + end) for end in self._support(*given.shapes))
        low, high = (or_nan(end, given.is_valid) for end in ends)
        return low, high

    def mean(self, *args: Any, **kwds: Any) -> Tensor:
        """The mean. It has no derivative in the shapes."""
        given = self._standard("mean", args, kwds)
        return or_nan(given.placed(given.x), given.is_valid)

    def var(self, *args: Any, **kwds: Any) -> Tensor:
        """The variance. It has no derivative in the shapes."""
        given = self._standard("var", args, kwds)
        return given.unmoved(given.x if given.scale is None else given.x * given.scale**2)

    def std(self, *args: Any, **kwds: Any) -> Tensor:
        """The standard deviation. It has no derivative in the shapes."""
        given = self._standard("std", args, kwds)
        return given.unmoved(given.x if given.scale is None else given.x * given.scale)

    @np.errstate(all="ignore")
    def entropy(self, *args: Any, **kwds: Any) -> Tensor:
        """The entropy. It has no derivative in the shapes."""
        given = self._standard("entropy", args, kwds)
        return given.unmoved(given.x if given.scale is None else given.x + pb.log(given.scale))

    def _standard(self, summary: str, args: tuple[Any, ...], kwds: dict[str, Any]) -> Arguments:
        """Give the arguments, with SciPy's summary of the standard distribution for `x`."""
        bound = self._bound(args, kwds)
        value = left_to_scipy(self.name, summary)(*(bound[name] for name in self._shape_names))
        given = self._arguments(0, args, kwds)
        return given._replace(x=pb.asarray(value, given.x.dtype, device=given.x.device))

    def _bound(self, args: tuple[Any, ...], kwds: dict[str, Any]) -> dict[str, Any]:
        try:
            return self._signature.bind(*args, **kwds).arguments
        except TypeError as error:
            names = ", ".join(self._signature.parameters)
            raise TypeError(f"stats.{self.name} has the parameters {names}: {error}") from None

    def _arguments(self, x: Any, args: tuple[Any, ...], kwds: dict[str, Any]) -> Arguments:
        given = self._bound(args, kwds)
        x, *converted = floats(f"stats.{self.name}", x, *given.values())
        tensors = dict(zip(given, converted, strict=True))
        # Numbers are checked here and now, which leaves nothing to compute.
        known = {name: given[name] if is_number(given[name]) else tensors[name] for name in given}
        is_valid = self._is_valid(*(known[name] for name in self._shape_names))
        if "scale" in known:
            is_valid = known["scale"] > 0 if is_valid is True else is_valid & (known["scale"] > 0)
        shapes = [tensors[name] for name in self._shape_names]
        return Arguments(x, shapes, tensors.get("loc"), tensors.get("scale"), is_valid)

    @np.errstate(all="ignore")
    def _evaluate_density(self, given: Arguments, log: bool) -> Tensor:
        z = given.standardised()
        density: Density = self._density(self._point(z), *given.shapes)
        result = density.log() if log else density.value()
        if given.scale is not None:
            result = result - pb.log(given.scale) if log else result / given.scale
        if (is_outside := self._is_outside(z, *given.shapes)) is not None:
            result = pb.where(is_outside, -math.inf if log else 0, result)
        return or_nan(result, given.is_valid)

    def _point(self, z: Tensor) -> Tensor:
        return z

    @np.errstate(all="ignore")
    def _evaluate_tail(self, given: Arguments, upper: bool, log: bool) -> Tensor:
        z, is_below, is_above = self._beyond(given.standardised(), *given.shapes)
        result = (self._log_tail if log else self._tail)(z, upper, *given.shapes)
        is_empty, is_full = (is_above, is_below) if upper else (is_below, is_above)
        result = pb.where(is_full, 0 if log else 1, result)
        return or_nan(pb.where(is_empty, -math.inf if log else 0, result), given.is_valid)


class Continuous(Univariate):
    """A distribution with a density. Each method takes its shapes, and then `loc` and `scale`."""

    _placement = ("loc", "scale")
    _is_open: ClassVar[bool] = False
    """Whether the density is 0 at the lower end of the support, whatever its limit is."""

    def _is_outside(self, z: Tensor, *shapes: Any) -> Tensor | None:
        low, high = self._support(*shapes)
        if is_number(low) and is_number(high) and high == math.inf:
            if low == -math.inf:
                return None
            return pb.logical_or((z <= low) if self._is_open else (z < low), z == high)
        return pb.logical_or((z < low) | (z > high), abs(z) == math.inf)

    def _beyond(self, z: Tensor, *shapes: Any) -> tuple[Tensor, Tensor, Tensor]:
        low, high = self._support(*shapes)
        return z, z <= low, z >= high

    def _quantile(self, q: Tensor, upper: bool, *shapes: Any) -> Tensor:
        q, *on_host = (on_cpu(f"stats.{self.name}'s quantile", x) for x in (q, *shapes))
        return quantile(q, *on_host, of=self, upper=upper)

    def pdf(self, x: Any, *args: Any, **kwds: Any) -> Tensor:
        """The density."""
        return self._evaluate_density(self._arguments(x, args, kwds), log=False)

    def logpdf(self, x: Any, *args: Any, **kwds: Any) -> Tensor:
        """The logarithm of the density."""
        return self._evaluate_density(self._arguments(x, args, kwds), log=True)

    def cdf(self, x: Any, *args: Any, **kwds: Any) -> Tensor:
        """The distribution function."""
        return self._evaluate_tail(self._arguments(x, args, kwds), upper=False, log=False)

    def logcdf(self, x: Any, *args: Any, **kwds: Any) -> Tensor:
        """The logarithm of the distribution function."""
        return self._evaluate_tail(self._arguments(x, args, kwds), upper=False, log=True)

    def sf(self, x: Any, *args: Any, **kwds: Any) -> Tensor:
        """The survival function, `1 - cdf`."""
        return self._evaluate_tail(self._arguments(x, args, kwds), upper=True, log=False)

    def logsf(self, x: Any, *args: Any, **kwds: Any) -> Tensor:
        """The logarithm of the survival function."""
        return self._evaluate_tail(self._arguments(x, args, kwds), upper=True, log=True)

    def ppf(self, q: Any, *args: Any, **kwds: Any) -> Tensor:
        """The inverse of `cdf`."""
        return self._evaluate_quantile(self._arguments(q, args, kwds), upper=False)

    def isf(self, q: Any, *args: Any, **kwds: Any) -> Tensor:
        """The inverse of `sf`."""
        return self._evaluate_quantile(self._arguments(q, args, kwds), upper=True)

    def median(self, *args: Any, **kwds: Any) -> Tensor:
        """The point with half the probability on each side."""
        return self.ppf(0.5, *args, **kwds)

    def interval(self, confidence: Any, *args: Any, **kwds: Any) -> tuple[Tensor, Tensor]:
        """The ends of the interval that leaves equal tails outside."""
        given = self._arguments(confidence, args, kwds)
        message = f"stats.{self.name}.interval: confidence must be from 0 to 1"
        confidence = checked(given.x, ~((given.x < 0) | (given.x > 1)), ValueError, message)
        given = given._replace(x=(1 - confidence) / 2)
        return self._evaluate_quantile(given, False), self._evaluate_quantile(given, True)

    def rvs(self, *args: Any, size: Any = None, random_state: Any = None, **kwds: Any) -> Tensor:
        """SciPy's draws. The gradient of a mean over them is unbiased, in every parameter."""
        if len(args) == len(self._signature.parameters) + 1:
            args, size = args[:-1], args[-1]
        given, caller = self._arguments(0, args, kwds), f"stats.{self.name}.rvs"
        with np.errstate(all="ignore"):
            like = sum(given.shapes, given.standardised().detach())  # mapped if any parameter is
        like = on_cpu(caller, like if size is None else pb.broadcast_to(like, size))
        z = draw.apply(like, *given.shapes, of=self, random_state=random_state)
        if given.scale is not None:
            z = checked(z, given.scale >= 0, ValueError, f"{caller}: scale must not be negative")
        return scalar_if_0d(given.placed(z))

    @np.errstate(all="ignore")
    def _evaluate_quantile(self, given: Arguments, upper: bool) -> Tensor:
        q, (low, high) = given.x, self._support(*given.shapes)
        z = pb.where(q == 1, low if upper else high, self._quantile(q, upper, *given.shapes))
        return or_nan(given.placed(pb.where(q == 0, high if upper else low, z)), given.is_valid)


class Discrete(Univariate):
    """A distribution of whole numbers. Each method takes its shapes, and then `loc`.

    A count is a step function of what is passed for it, so its gradient is 0.
    """

    _placement = ("loc",)
    _ends = (0, math.inf)

    def _point(self, z: Tensor) -> Tensor:
        return pb.floor(z)

    def _is_outside(self, z: Tensor, *shapes: Any) -> Tensor:
        low, high = self._support(*shapes)
        return (z < low) | (z > high) | (z > pb.floor(z)) | (z == math.inf)  # type: ignore[no-any-return]

    def _beyond(self, z: Tensor, *shapes: Any) -> tuple[Tensor, Tensor, Tensor]:
        low, high = self._support(*shapes)
        return pb.floor(z), z < low, z >= high

    def pmf(self, k: Any, *args: Any, **kwds: Any) -> Tensor:
        """The probability of `k`."""
        return self._evaluate_density(self._arguments(k, args, kwds), log=False)

    def logpmf(self, k: Any, *args: Any, **kwds: Any) -> Tensor:
        """The logarithm of the probability of `k`."""
        return self._evaluate_density(self._arguments(k, args, kwds), log=True)

    def cdf(self, k: Any, *args: Any, **kwds: Any) -> Tensor:
        """The probability of at most `k`."""
        return self._evaluate_tail(self._arguments(k, args, kwds), upper=False, log=False)

    def logcdf(self, k: Any, *args: Any, **kwds: Any) -> Tensor:
        """The logarithm of the probability of at most `k`."""
        return self._evaluate_tail(self._arguments(k, args, kwds), upper=False, log=True)

    def sf(self, k: Any, *args: Any, **kwds: Any) -> Tensor:
        """The probability of more than `k`."""
        return self._evaluate_tail(self._arguments(k, args, kwds), upper=True, log=False)

    def logsf(self, k: Any, *args: Any, **kwds: Any) -> Tensor:
        """The logarithm of the probability of more than `k`."""
        return self._evaluate_tail(self._arguments(k, args, kwds), upper=True, log=True)


class Frozen:
    """A distribution with its parameters. Each of its methods is that of `dist`, given those."""

    def __init__(self, dist: Univariate, args: tuple[Any, ...], kwds: dict[str, Any]) -> None:
        self.dist, self.args, self.kwds = dist, args, kwds

    def rvs(self, size: Any = None, random_state: Any = None) -> Any:
        """Draws."""
        return self.dist.rvs(*self.args, **self.kwds, size=size, random_state=random_state)

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        if not inspect.isfunction(getattr(type(self.dist), attribute, None)):
            return left_to_scipy(self.dist.name, attribute, lambda d: d(*self.args, **self.kwds))
        method = getattr(self.dist, attribute)
        return functools.partial(method, **self.dist._bound(self.args, self.kwds))


pb.tree.register(
    Frozen,
    lambda frozen: ((frozen.args, frozen.kwds), frozen.dist),
    lambda dist, parameters: Frozen(dist, *parameters),
)
