"""Checking derivatives of any order against finite differences, along random directions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback._graph.tensor import Tensor
from pullback._transforms.trees import flatten, unflatten
from pullback.errors import RuleError

Flat = Callable[..., list[Tensor]]
"""A function from floating tensors to a list of floating tensors."""

ROUNDING = 100 * float(np.finfo(np.float64).eps)


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int = 2,
    *,
    modes: Sequence[str] | None = None,
    eps: float = 1e-6,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    seed: int = 0,
) -> None:
    """Raise `AssertionError` unless the derivatives of `f` at `args` match finite differences.

    Arguments and results may be nested containers, real or complex. Every floating argument is
    differentiated, in double precision; the others are passed as they are. Each order is also
    differentiated by the head gradient of the order below, which shows a rule that is not linear
    in `g`.

    Args:
        order: The highest order to check.
        modes: Any of "rev" and "fwd". By default both, and forward mode only if `f` has it.
        eps: The step of the central differences. No kink of `f` may be closer than this.
    """
    if not isinstance(args, tuple | list):
        raise TypeError("check_grads takes the arguments as a tuple: write (x,) for one")
    if not isinstance(order, int) or order < 1:
        raise ValueError(f"order must be 1 or more, not {order!r}")
    if modes is not None and (not modes or not set(modes) <= {"rev", "fwd"}):
        raise ValueError(f'modes must be a sequence of "rev" and "fwd", not {modes!r}')
    function, points = flattened(f, args)
    if not points:
        raise ValueError("check_grads found no floating argument. Write 2.0 in place of 2.")
    points = [pb.tensor(x.detach(), np.result_type(x.dtype, np.float64)) for x in points]
    names = [f"floating argument {i}" for i in range(len(points))]
    checker = _Checker(np.random.default_rng(seed), modes, eps, rtol, atol)
    for level in range(1, order + 1):
        what = f"{getattr(f, '__name__', 'f')}: derivative of order {level}"
        try:
            heads = checker.check(function, points, names, what)
        except RuleError as error:
            raise AssertionError(f"{what}: {error}") from error
        function = _pulled_back(function, len(points))
        points += heads
        names += [f"head gradient {i} of order {level}" for i in range(len(heads))]


def is_floating(thing: Any) -> bool:
    kind = getattr(getattr(thing, "dtype", None), "kind", None)
    return isinstance(thing, float | complex) or kind in ("f", "c")


def flattened(f: Callable[..., Any], args: Sequence[Any]) -> tuple[Flat, list[Tensor]]:
    """Give `f` as a function of its floating leaves alone, and those leaves."""
    leaves, structure = flatten(tuple(args))
    positions = [i for i, leaf in enumerate(leaves) if is_floating(leaf)]

    def function(*points: Tensor) -> list[Tensor]:
        given = dict(zip(positions, points, strict=True))
        result = f(*unflatten(structure, [given.get(i, leaf) for i, leaf in enumerate(leaves)]))
        return [pb.asarray(y) for y in flatten(result)[0] if is_floating(y)]

    device = next((leaf.device for leaf in leaves if isinstance(leaf, Tensor)), None)
    return function, [
        pb.asarray(leaves[i], device=getattr(leaves[i], "_device", device)) for i in positions
    ]


def random_like(rng: np.random.Generator, like: Tensor) -> Tensor:
    """Draw a direction. No element is near zero, so none goes unchecked."""

    def draw() -> Any:
        return rng.uniform(0.5, 1.5, like.shape) * (2.0 * rng.integers(0, 2, like.shape) - 1)

    values = draw() + 1j * draw() if like.dtype.kind == "c" else draw()
    return pb.tensor(values, like.dtype, like.device)


def _pulled_back(function: Flat, count: int) -> Flat:
    return lambda *xs: list(pb.vjp(function, *xs[:count])[1](list(xs[count:])))


def _products(left: Sequence[Any], right: Sequence[Any]) -> Any:
    """List the terms of the real inner product."""
    terms = [np.ravel((np.conj(a) * b).real) for a, b in zip(left, right, strict=True)]
    return np.concatenate([np.zeros(1), *terms])


def _on_host(tensors: Sequence[Tensor]) -> list[Any]:
    return [tensor.detach().numpy() for tensor in tensors]


class _Checker:
    def __init__(
        self, rng: Any, modes: Sequence[str] | None, eps: float, rtol: float, atol: float
    ) -> None:
        self.rng, self.modes, self.eps, self.rtol, self.atol = rng, modes, eps, rtol, atol

    def check(self, f: Flat, points: list[Tensor], names: list[str], what: str) -> list[Tensor]:
        """Check the first derivatives of `f`, and give the head gradients that were used."""
        with pb.no_grad():
            outputs, pullback = pb.vjp(f, *points)
            heads = [random_like(self.rng, y) for y in outputs]
            directions = [random_like(self.rng, x) for x in points]
            weights = _on_host(heads)
            noise = ROUNDING / self.eps * np.abs(_products(weights, _on_host(outputs))).sum()
            if not np.isfinite(noise):
                raise AssertionError(f"{what}: the value is not finite at these arguments")
            slopes = [
                _products(weights, self._difference(f, points, i, direction))
                for i, direction in enumerate(directions)
            ]
            if "rev" in (self.modes or ("rev",)):
                pairs = zip(_on_host(pullback(heads)), _on_host(directions), strict=True)
                for (g, direction), slope, name in zip(pairs, slopes, names, strict=True):
                    self._compare(_products([g], [direction]), slope, noise, f"{what} by {name}")
            if (tangents := self._tangents(f, points, directions)) is not None:
                found, noise = _products(weights, tangents), noise * len(points)
                self._compare(found, np.concatenate(slopes), noise, f"{what} in forward mode")
        return heads

    def _difference(self, f: Flat, points: list[Tensor], i: int, direction: Tensor) -> list[Any]:
        above, below = (
            _on_host(
                f(*[pb.tensor(x + step * direction if j == i else x) for j, x in enumerate(points)])
            )
            for step in (self.eps, -self.eps)
        )
        return [(a - b) / (2 * self.eps) for a, b in zip(above, below, strict=True)]

    def _tangents(self, f: Flat, points: list[Tensor], directions: list[Tensor]) -> Any:
        if "fwd" not in (self.modes or ("fwd",)):
            return None
        try:
            return _on_host(pb.jvp(f, tuple(points), tuple(directions))[1])
        except RuleError:
            if self.modes:
                raise
            return None  # a rule on raw arrays serves reverse mode alone

    def _compare(self, found: Any, expected: Any, noise: float, what: str) -> None:
        allowed = self.atol + noise + self.rtol * np.linalg.norm(expected)
        if not abs(found.sum() - expected.sum()) <= allowed:
            raise AssertionError(
                f"{what} is wrong: along a random direction the rules give {found.sum():.9g}, and "
                f"finite differences {expected.sum():.9g} (they may differ by {allowed:.2g})"
            )
