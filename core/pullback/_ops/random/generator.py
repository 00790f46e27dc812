"""NumPy's distributions. Most are functions of a standard draw, which gives them gradients."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import DTypeLike, ShapeLike
from pullback._graph.op import Op
from pullback._graph.operands import common_device, convert
from pullback._graph.tensor import PYTHON_SCALARS, Tensor, TensorLike, Weak, as_array
from pullback._ops.arrays.scans import cumsum
from pullback._ops.arrays.sorting import argsort, searchsorted
from pullback._ops.converting import asarray
from pullback._ops.linalg.factors import cholesky
from pullback._ops.random import draws
from pullback._ops.random.state import State
from pullback._ops.ufuncs.arithmetic import sqrt
from pullback._ops.ufuncs.exponential import exp, log, tan
from pullback._ops.ufuncs.uncommon import logaddexp
from pullback._ops.viewing import as_shape
from pullback._registry.devices import resolve

Size: TypeAlias = int | tuple[int, ...] | list[int] | None
Place: TypeAlias = str | None


def _shape(size: Any) -> tuple[int, ...]:
    shape = () if size is None else as_shape(size)
    if any(n < 0 for n in shape):
        raise ValueError(f"a size cannot be negative: {size}")
    return shape


def _host_values(parameter: Any) -> Iterator[Any]:
    """The numbers and arrays in a parameter. To check a tensor would wait for its device."""
    if isinstance(parameter, list | tuple):
        for item in parameter:
            yield from _host_values(item)
    elif isinstance(parameter, float | int | np.generic | np.ndarray):
        yield parameter


def _check_sign(**parameters: Any) -> None:
    for name, parameter in parameters.items():
        for value in _host_values(parameter):
            if np.less(value, 0).any():
                raise ValueError(f"{name} must not be negative")


class _Draw:
    """The device, shape and dtype of one call, and its parameters as operands."""

    def __init__(
        self, state: State, size: Size, device: Place, *given: Any, dtype: DTypeLike | None = None
    ) -> None:
        self._state = state
        self.device = common_device(given, "pb.random") if device is None else resolve(device)
        weak = [type(x) is Weak or type(x) in PYTHON_SCALARS for x in given]
        self.parameters = [
            x if w else convert(x, self.device) for x, w in zip(given, weak, strict=True)
        ]
        if dtype is None:
            dtypes = [x.dtype for x, w in zip(self.parameters, weak, strict=True) if not w]
            dtype = np.float32 if np.result_type(*dtypes, 0.0) == np.float32 else np.float64
        self.dtype = np.dtype(dtype)
        if self.dtype not in (np.float32, np.float64):
            raise TypeError(f"random floats are float32 or float64, not {self.dtype}")
        own = np.broadcast_shapes(*(getattr(x, "shape", ()) for x in self.parameters))
        self.shape = own if size is None else _shape(size)
        if np.broadcast_shapes(own, self.shape) != self.shape:
            raise ValueError(f"parameters of shape {own} do not fit the size {self.shape}")

    def __call__(self, op: Op, *parameters: Any, to: Any = np.float64, **settings: Any) -> Tensor:
        whole = [convert(x, self.device, np.dtype(to)) for x in parameters]
        whole = [prim.broadcast_to.apply(x, shape=self.shape) for x in whole]
        return op.apply(self._state.next_key(self.device), *whole, **settings)  # type: ignore[no-any-return]

    def uniform(self) -> Tensor:
        return self(draws.uniform, shape=self.shape, dtype=self.dtype)

    def normal(self) -> Tensor:
        return self(draws.normal, shape=self.shape, dtype=self.dtype)

    def exponential(self) -> Tensor:
        return -log(self.uniform())

    def gamma(self, shape: ShapeLike) -> Tensor:
        return prim.cast(self(draws.gamma, shape), self.dtype)

    def log_gamma(self, shape: Any) -> Tensor:
        """Finite even for tiny shapes, whose gamma draws underflow."""
        return log(self.gamma(shape + 1)) - self.exponential() / shape  # type: ignore[no-any-return]


class Generator:
    """A stream of random tensors, with the methods of `numpy.random.Generator`.

    Each method also takes `device`, which defaults to that of its parameters.
    """

    def __init__(self, seed: Any = None) -> None:
        self._state = State(seed)

    def seed(self, seed: Any = None) -> None:
        """Start again, on every device. None takes fresh entropy from the system."""
        self._state.seed(seed)

    def get_state(self) -> dict[str, Any]:
        """Give the state as plain data, which JSON can hold."""
        return self._state.save()

    def set_state(self, state: dict[str, Any]) -> None:
        """Go on from where `get_state` was called."""
        self._state.restore(state)

    def __reduce__(self) -> Any:
        return Generator, (0,), self.get_state()

    __setstate__ = set_state

    def spawn(self, n_children: int) -> list[Generator]:
        """Make independent generators, such as one for each thread."""
        return [Generator(seed) for seed in self.integers(1 << 63, size=(n_children, 2)).tolist()]

    def random(
        self, size: Size = None, dtype: DTypeLike = np.float64, *, device: Place = None
    ) -> Tensor:
        """Uniform between 0 and 1."""
        return _Draw(self._state, size, device, dtype=dtype).uniform()

    def standard_normal(
        self, size: Size = None, dtype: DTypeLike = np.float64, *, device: Place = None
    ) -> Tensor:
        """Normal with mean 0 and variance 1."""
        return _Draw(self._state, size, device, dtype=dtype).normal()

    def standard_exponential(
        self, size: Size = None, dtype: DTypeLike = np.float64, *, device: Place = None
    ) -> Tensor:
        """Exponential with mean 1."""
        return _Draw(self._state, size, device, dtype=dtype).exponential()

    def standard_cauchy(self, size: Size = None, *, device: Place = None) -> Tensor:
        """Cauchy with median 0 and scale 1."""
        return tan(math.pi * (self.random(size, device=device) - 0.5))

    def _located(self, loc: Any, scale: Any, size: Size, device: Place, standard: Any) -> Tensor:
        _check_sign(scale=scale)
        draw = _Draw(self._state, size, device, loc, scale)
        return draw.parameters[0] + draw.parameters[1] * standard(draw)  # type: ignore[no-any-return]

    def uniform(
        self,
        low: TensorLike = 0.0,
        high: TensorLike = 1.0,
        size: Size = None,
        *,
        device: Place = None,
    ) -> Tensor:
        """Uniform between `low` and `high`."""
        draw = _Draw(self._state, size, device, low, high)
        low, high = draw.parameters
        return low + (high - low) * draw.uniform()

    def normal(
        self,
        loc: TensorLike = 0.0,
        scale: TensorLike = 1.0,
        size: Size = None,
        *,
        device: Place = None,
    ) -> Tensor:
        """Normal with mean `loc` and standard deviation `scale`."""
        return self._located(loc, scale, size, device, _Draw.normal)

    def lognormal(
        self,
        mean: TensorLike = 0.0,
        sigma: TensorLike = 1.0,
        size: Size = None,
        *,
        device: Place = None,
    ) -> Tensor:
        """The exponential of a normal draw."""
        return exp(self.normal(mean, sigma, size, device=device))

    def exponential(
        self, scale: TensorLike = 1.0, size: Size = None, *, device: Place = None
    ) -> Tensor:
        """Exponential with mean `scale`."""
        return self._located(0.0, scale, size, device, _Draw.exponential)

    def laplace(
        self,
        loc: TensorLike = 0.0,
        scale: TensorLike = 1.0,
        size: Size = None,
        *,
        device: Place = None,
    ) -> Tensor:
        """Double exponential about `loc`."""
        return self._located(loc, scale, size, device, lambda d: d.exponential() - d.exponential())

    def gumbel(
        self,
        loc: TensorLike = 0.0,
        scale: TensorLike = 1.0,
        size: Size = None,
        *,
        device: Place = None,
    ) -> Tensor:
        """Gumbel with mode `loc`."""
        return self._located(loc, scale, size, device, lambda d: -log(d.exponential()))

    def logistic(
        self,
        loc: TensorLike = 0.0,
        scale: TensorLike = 1.0,
        size: Size = None,
        *,
        device: Place = None,
    ) -> Tensor:
        """Logistic with mean `loc`."""
        return self._located(loc, scale, size, device, lambda d: log(1 / d.uniform() - 1))

    def multivariate_normal(
        self, mean: TensorLike, cov: TensorLike, size: Size = None, *, device: Place = None
    ) -> Tensor:
        """Normal with a positive definite covariance, through its Cholesky factor."""
        place = common_device((mean, cov), "pb.random") if device is None else resolve(device)
        mean, cov = convert(mean, place), convert(cov, place)
        if mean.ndim != 1 or cov.shape != mean.shape * 2:
            raise ValueError(
                f"mean and cov need shapes (n,) and (n, n), not {mean.shape} and {cov.shape}"
            )
        noise = _Draw(self._state, _shape(size) + mean.shape, place, mean).normal()
        return mean + noise @ cholesky(cov).T

    def gamma(
        self, shape: TensorLike, scale: TensorLike = 1.0, size: Size = None, *, device: Place = None
    ) -> Tensor:
        """Gamma. The gradient in `shape` is that of the draw's quantile."""
        _check_sign(scale=scale)
        draw = _Draw(self._state, size, device, shape, scale)
        return draw.gamma(draw.parameters[0]) * draw.parameters[1]

    def chisquare(self, df: TensorLike, size: Size = None, *, device: Place = None) -> Tensor:
        """Chi-square with `df` degrees of freedom."""
        draw = _Draw(self._state, size, device, df)
        return 2 * draw.gamma(draw.parameters[0] / 2)

    def standard_t(self, df: TensorLike, size: Size = None, *, device: Place = None) -> Tensor:
        """Student's t with `df` degrees of freedom."""
        draw = _Draw(self._state, size, device, df)
        half = draw.parameters[0] / 2
        return draw.normal() * sqrt(half / draw.gamma(half))

    def beta(
        self, a: TensorLike, b: TensorLike, size: Size = None, *, device: Place = None
    ) -> Tensor:
        """Beta, between 0 and 1."""
        _check_sign(a=a, b=b)
        draw = _Draw(self._state, size, device, a, b)
        first, second = map(draw.log_gamma, draw.parameters)
        return exp(first - logaddexp(first, second))

    def dirichlet(self, alpha: TensorLike, size: Size = None, *, device: Place = None) -> Tensor:
        """Dirichlet, along the last axis."""
        _check_sign(alpha=alpha)
        alpha = asarray(alpha, device=device)
        logs = _Draw(self._state, _shape(size) + alpha.shape, None, alpha).log_gamma(alpha)
        weights = exp(logs - logs.max(axis=-1, keepdims=True))
        return weights / weights.sum(axis=-1, keepdims=True)

    def binomial(
        self, n: TensorLike, p: TensorLike, size: Size = None, *, device: Place = None
    ) -> Tensor:
        """The number of successes in `n` trials."""
        draw = _Draw(self._state, size, device, n, p)
        if type(n) is int and n == 1 and type(p) is float and 0 <= p <= 1:
            return (draw.uniform() < p).astype(np.int64)  # a dropout mask waits for no device
        return draw(draws.binomial, *draw.parameters)

    def poisson(self, lam: TensorLike = 1.0, size: Size = None, *, device: Place = None) -> Tensor:
        """Poisson with mean `lam`."""
        draw = _Draw(self._state, size, device, lam)
        return draw(draws.poisson, *draw.parameters)

    def integers(
        self,
        low: TensorLike,
        high: TensorLike | None = None,
        size: Size = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
        *,
        device: Place = None,
    ) -> Tensor:
        """Integers from `low` up to `high`, or from 0 up to `low`."""
        low, high = (0, low) if high is None else (low, high)
        dtype = np.dtype(dtype)
        if dtype.kind not in "biu":
            raise TypeError(f"integers cannot have dtype {dtype}")
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not all(isinstance(bound, int | float | np.number) for bound in (low, high)):
            lowest = min((int(np.min(x, initial=0)) for x in _host_values(low)), default=0)
            highest = max((int(np.max(x, initial=0)) for x in _host_values(high)), default=0)
            if lowest < least or highest + endpoint > most + 1:
                raise ValueError(f"integers: a range from low to high does not fit {dtype}")
            draw = _Draw(self._state, size, device, low, high)
            low, high = draw.parameters
            return prim.cast(draw(draws.integers_between, low, high + endpoint, to=np.int64), dtype)
        low, high = int(low), int(high) + endpoint  # type: ignore[arg-type]
        if not least <= low < high <= most + 1:
            raise ValueError(f"integers: {low} up to {high} is empty, or does not fit {dtype}")
        draw = _Draw(self._state, size, device)
        return draw(draws.integers, shape=draw.shape, low=low, span=high - low, dtype=dtype)

    def permutation(self, x: TensorLike, axis: int = 0, *, device: Place = None) -> Tensor:
        """A shuffled copy of `x`, or of `arange(x)` for an integer."""
        if isinstance(x, int | np.integer):
            return _Draw(self._state, None, device)(draws.permutation, shape=_shape(x))
        x = asarray(x, device=device)
        axis = np.lib.array_utils.normalize_axis_index(axis, x.ndim)
        return x[(slice(None),) * axis + (self.permutation(x.shape[axis], device=x.device),)]

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """Shuffle a tensor, an array or a list in place."""
        if isinstance(x, list):
            x[:] = [x[i] for i in self.permutation(len(x)).tolist()]
        elif isinstance(x, Tensor):
            x[...] = self.permutation(x, axis)
        elif isinstance(x, np.ndarray):
            x[...] = x.take(self.permutation(x.shape[axis]).numpy(), axis)
        else:
            x[...] = self.permutation(x, axis).native()

    def choice(
        self,
        a: TensorLike,
        size: Size = None,
        replace: bool = True,
        p: TensorLike | None = None,
        axis: int = 0,
        *,
        device: Place = None,
    ) -> Tensor:
        """Pick from `a` along an axis, or from `arange(a)` for an integer."""
        given = (a,) if p is None else (a, p)
        place = common_device(given, "choice") if device is None else resolve(device)
        if not isinstance(a, int | np.integer):
            a = convert(a, place)
            axis = np.lib.array_utils.normalize_axis_index(axis, a.ndim)
            chosen = self.choice(a.shape[axis], size, replace, p, device=place)
            return a[(slice(None),) * axis + (chosen,)]
        shape = _shape(size)
        count = math.prod(shape)
        if a < (min(count, 1) if replace else count):
            raise ValueError(
                f"choice: cannot pick {count} from {a}" + " without replacement" * (not replace)
            )
        if p is None and replace:
            return self.integers(max(int(a), 1), size=shape, device=place)
        if p is None:
            order = self.permutation(a, device=place)
        else:
            p = convert(p, place).detach()
            if p.shape != (a,):
                raise ValueError(f"choice: p has shape {p.shape}, but there are {a} to pick from")
            p = p if p.dtype.kind == "f" else p.astype(np.float64)
            p = draws.probabilities.apply(p, nonzero=1 if replace else count)
            if replace:
                cdf = cumsum(p)
                return searchsorted(cdf / cdf[-1], self.random(shape, device=place), side="right")
            order = argsort(-p / self.standard_exponential(int(a), device=place))
        chosen = order[:count].reshape(shape).copy()
        return as_array(chosen) if size is not None else chosen[()]
