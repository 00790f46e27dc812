"""Linear solves that need only products with the matrix, written as loops that compile.

Both methods have short recurrences, so a step takes a few vectors of memory however many there are.
Neither raises, since one example of a batch may fail alone: the caller looks at the residual.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._looping import Loop

Product: TypeAlias = Callable[[Tensor], Tensor]

_ROUNDING = 1e-15  # of the first residual. Below it, a recurrence says nothing of the true one.
_DIVERGED = 1e10
_PARALLEL = 1e-12  # the squared sine of the angle between two vectors


def dot(a: Tensor, b: Tensor) -> Tensor:
    return pb.sum(a * b)


def largest(x: Tensor) -> Tensor:
    return pb.max(abs(x))


def length(x: Tensor) -> Tensor:
    """The Euclidean norm, also of entries whose squares would underflow."""
    unit = _ratio(x, scale := largest(x))
    return scale * pb.sqrt(dot(unit, unit))


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    """Give 0 for a division by 0, which is how a method ends when it has hit the solution."""
    return a * pb.where(b == 0, 0, 1 / pb.where(b == 0, 1, b))


def generic_vector(like: Tensor, seed: int) -> Tensor:
    """Give entries between 1 and 2 in size, with no pattern that a problem could share."""
    entries = np.random.default_rng(seed).uniform(-1, 1, like.shape)
    return pb.tensor(entries + np.copysign(1, entries), device=like.device)


class Solved(NamedTuple):
    u: Tensor
    products: Tensor | int
    is_definite: Tensor | bool
    """False if conjugate gradients met a direction whose curvature is not positive."""


class Krylov(NamedTuple):
    """Solves `product(u) = b`, by conjugate gradients if the matrix is symmetric."""

    product: Product
    is_symmetric: bool
    most_products: int
    loop: Loop

    def solve(self, b: Tensor, floor: Tensor | float, share: Tensor | float = 0.0) -> Solved:
        """Go on until the residual's length is under `floor + share * largest(u)`."""
        scale = length(b)
        target = _ratio(pb.asarray(floor), scale) + _ROUNDING

        def is_short(products: Tensor, u: Tensor, squares: Tensor) -> Tensor:
            size = pb.sqrt(squares)
            enough = target + share * largest(u) if isinstance(share, Tensor) else target
            return (size > enough) & (size < _DIVERGED) & (products < self.most_products)

        method = self._conjugate_gradients if self.is_symmetric else self._bicgstab
        solved = method(_ratio(b, scale), is_short)
        return solved._replace(u=solved.u * scale)

    def _conjugate_gradients(self, b: Tensor, is_short: Callable[..., Tensor]) -> Solved:
        """Where the curvature is not positive, it takes one step downhill, and stops."""

        def step(state: Any) -> Any:
            products, u, squares, r, direction, _ = state
            image = self.product(direction)
            curvature = dot(direction, image)
            stride = squares / pb.where(curvature == 0, squares, abs(curvature))
            u, r = u + stride * direction, r - stride * image
            new = dot(r, r)
            return products + 1, u, new, r, r + new / squares * direction, curvature > 0

        start = 0, pb.zeros_like(b), dot(b, b), b, b, pb.asarray(True)
        end = self.loop(lambda state: is_short(*state[:3]) & state[-1], step, start)
        return Solved(end[1], end[0], end[-1])

    def _bicgstab(self, b: Tensor, is_short: Callable[..., Tensor]) -> Solved:
        """Sleijpen and Fokkema's BiCGstab(2). Unlike BiCGSTAB, it copes with complex eigenvalues.

        Each step is two of the biconjugate gradient method, and then the quadratic in the matrix
        that leaves the least residual. `r[k]` and `p[k]` are the matrix's k-th power times the
        residual and the direction.
        """
        shadow = generic_vector(b, seed=1)

        def step(state: Any) -> Any:
            products, u, _, residual, direction, rho, alpha = state
            r, p = [residual], [direction]
            for _ in range(2):
                rho, before = dot(r[-1], shadow), rho
                beta = _ratio(alpha * rho, before)
                p = [r_k - beta * p_k for r_k, p_k in zip(r, p, strict=True)]
                p.append(self.product(p[-1]))
                alpha = _ratio(rho, dot(p[-1], shadow))
                r = [r_k - alpha * p_k for r_k, p_k in zip(r, p[1:], strict=True)]
                r.append(self.product(r[-1]))
                u = u + alpha * p[0]
            first, second = _least_squares(*r)
            residual = r[0] - first * r[1] - second * r[2]
            direction = p[0] - first * p[1] - second * p[2]
            u = u + first * r[0] + second * r[1]
            return (
                products + 4,
                u,
                dot(residual, residual),
                residual,
                direction,
                -second * rho,
                alpha,
            )

        zeros = pb.zeros_like(b)
        start = 0, zeros, dot(b, b), b, zeros, pb.ones(()), pb.zeros(())
        end = self.loop(lambda state: is_short(*state[:3]) & (state[-2] != 0), step, start)
        return Solved(end[1], end[0], True)


def _least_squares(target: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Give the weights of the combination of `a` and `b` that is closest to the target."""
    aa, ab, bb, at = dot(a, a), dot(a, b), dot(b, b), dot(a, target)
    along = _ratio(ab, aa)
    across = bb - along * ab
    second = _ratio(dot(b, target) - along * at, pb.where(across > _PARALLEL * bb, across, 0))
    return _ratio(at, aa) - along * second, second
