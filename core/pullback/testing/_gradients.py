"""Checking derivatives of any order against finite differences, along random directions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback._base.trees import flatten, unflatten
from pullback._graph.tensor import Tensor
from pullback.errors import MissingRuleError, RuleError
from pullback.testing._comparing import error_size, is_floating, on_host

Flat = Callable[..., list[Tensor]]
"""A function from floating tensors to a list of floating tensors."""

STEP, RTOL, ATOL = 1e-6, 1e-5, 1e-8
ROUNDING = 100 * float(np.finfo(np.float64).eps)


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int = 2,
    *,
    modes: Sequence[str] | None = None,
    eps: float = STEP,
    rtol: float = RTOL,
    atol: float = ATOL,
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
    leaves, structure = flatten(tuple(args))
    positions = [i for i, leaf in enumerate(leaves) if is_floating(leaf)]
    if not positions:
        raise ValueError("check_grads found no floating argument. Write 2.0 in place of 2.")
    device = next((leaf.device for leaf in leaves if isinstance(leaf, Tensor)), None)
    Differences(modes, eps, rtol, atol, seed).check(
        of_some(lambda *leaves: f(*unflatten(structure, leaves)), leaves, positions),
        [pb.asarray(leaves[i], device=getattr(leaves[i], "_device", device)) for i in positions],
        [f"floating argument {i}" for i in range(len(positions))],
        order,
        f"{getattr(f, '__name__', 'f')}: derivative",
    )


def of_some(f: Callable[..., Any], args: Sequence[Any], positions: Sequence[int]) -> Flat:
    """Give the floating results of `f` as a function of the arguments at `positions`."""

    def function(*points: Tensor) -> list[Tensor]:
        given = dict(zip(positions, points, strict=True))
        result = f(*[given.get(i, arg) for i, arg in enumerate(args)])
        return [pb.asarray(y) for y in flatten(result)[0] if is_floating(y)]

    return function


def pulled_back(function: Flat, count: int) -> Flat:
    """Give the gradients of a function of `count` points, from those and the head gradients."""
    return lambda *xs: list(pb.vjp(function, *xs[:count])[1](list(xs[count:])))


def random_like(rng: np.random.Generator, like: Tensor) -> Tensor:
    """Draw a direction. No element is near zero, so none goes unchecked."""

    def draw() -> Any:
        return rng.uniform(0.5, 1.5, like.shape) * (2.0 * rng.integers(0, 2, like.shape) - 1)

    values = draw() + 1j * draw() if like.dtype.kind == "c" else draw()
    return pb.tensor(values, like.dtype, like.device)


def products(left: Any, right: Any) -> Any:
    """List the terms of the real inner product."""
    pairs = zip(on_host(left), on_host(right), strict=True)
    return np.concatenate([np.zeros(1), *(np.ravel((np.conj(a) * b).real) for a, b in pairs)])


class Differences:
    """Central differences, and how closely the rules must match them."""

    def __init__(
        self, modes: Sequence[str] | None, eps: float, rtol: float, atol: float, seed: int = 0
    ) -> None:
        self.modes, self.eps, self.rtol, self.atol = modes, eps, rtol, atol
        self.rng = np.random.default_rng(seed)

    def check(self, f: Flat, points: list[Tensor], names: list[str], order: int, what: str) -> None:
        """Check each order as the first derivative of the one below."""
        points = [pb.tensor(x.detach(), np.result_type(x.dtype, np.float64)) for x in points]
        for level in range(1, order + 1):
            try:
                with pb.no_grad():
                    heads = self._check_once(f, points, names, f"{what} of order {level}")
            except RuleError as error:
                raise AssertionError(f"{what} of order {level}: {error}") from error
            f = pulled_back(f, len(points))
            points = points + heads
            names = names + [f"head gradient {i} of order {level}" for i in range(len(heads))]

    def _check_once(
        self, f: Flat, points: list[Tensor], names: list[str], what: str
    ) -> list[Tensor]:
        """Check the first derivatives of `f`, and give the head gradients that were used."""
        outputs, pullback = pb.vjp(f, *points)
        heads = [random_like(self.rng, y) for y in outputs]
        directions = [random_like(self.rng, x) for x in points]
        weights = on_host(heads)
        noise = ROUNDING / self.eps * np.abs(products(weights, outputs)).sum()
        if not np.isfinite(noise):
            raise AssertionError(f"{what}: the value is not finite at these arguments")
        slopes = [
            products(weights, self._difference(f, points, i, direction))
            for i, direction in enumerate(directions)
        ]
        if "rev" in (self.modes or ("rev",)):
            rows = zip(pullback(heads), directions, slopes, names, strict=True)
            for g, direction, slope, name in rows:
                self._compare(products(g, direction), slope, noise, f"{what} by {name}")
        if (tangents := self._tangents(f, points, directions)) is not None:
            found, noise = products(weights, tangents), noise * len(points)
            self._compare(found, np.concatenate(slopes), noise, f"{what} in forward mode")
        return heads

    def _difference(self, f: Flat, points: list[Tensor], i: int, direction: Tensor) -> list[Any]:
        # The step is taken on the host, where no kernel that is being checked has a part in it.
        x, along = on_host([points[i], direction])

        def at(step: float) -> list[Any]:
            moved = pb.tensor(x + step * along, device=points[i].device)
            return on_host(f(*[moved if j == i else pb.tensor(y) for j, y in enumerate(points)]))

        return [(a - b) / (2 * self.eps) for a, b in zip(at(self.eps), at(-self.eps), strict=True)]

    def _tangents(
        self, f: Flat, points: list[Tensor], directions: list[Tensor]
    ) -> list[Tensor] | None:
        if "fwd" not in (self.modes or ("fwd",)):
            return None
        try:
            return pb.jvp(f, tuple(points), tuple(directions))[1]
        except MissingRuleError:
            if self.modes:
                raise
            return None  # a rule on raw arrays serves reverse mode alone

    def _compare(self, found: Any, expected: Any, noise: float, what: str) -> None:
        allowed = self.atol + noise + self.rtol * np.linalg.norm(expected)
        found, expected = found.sum(), expected.sum()
        if not abs(found - expected) <= allowed:
            raise AssertionError(
                f"{what} is wrong: along a random direction the rules give {found:.9g}, and finite "
                f"differences {expected:.9g}: {error_size(found, expected)}, where {allowed:.2g} "
                "is allowed"
            )
