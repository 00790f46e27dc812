"""The lowering rules of linear algebra, and when they leave the work to LAPACK."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from pullback._ops.linalg.small import swept, unrolled
from pullback._ops.linalg.small.matrices import Matrices, assembled, require, where
from pullback.errors import NotFusable

if TYPE_CHECKING:
    from pullback._compiler.algebra.expr import Expr
    from pullback._compiler.algebra.lowering import Lowering

# `benchmarks/small_matrices.py` times both methods on either side of these.
ALWAYS_UNROLLED = 3
MAX_UNROLLED = 6
MAX_SWEPT = 16
MAX_SWEPT_ENTRIES = 4096

_DOUBTFUL = 1e-13
"""A pivot that is this share of its column, or less, may be what rounding has left of a zero."""
_MAX_CANCELLATION = 1e5


class Factors(Protocol):
    pivots: list[Matrices]
    scales: list[Matrices]
    """The largest magnitude in each column of the matrix."""
    sign: Matrices
    """That of the order in which the rows were taken."""

    def solve(self, b: Matrices) -> Matrices: ...


class Method(Protocol):
    """The module `unrolled` or `swept`."""

    @property
    def LU(self) -> Callable[[Matrices], Factors]: ...
    def solve_triangular(self, a: Matrices, b: Matrices, lower: bool) -> Matrices: ...
    def cholesky(self, a: Matrices) -> tuple[Matrices, list[Matrices]]: ...


def _method(inputs: Sequence[Expr]) -> Method:
    n = inputs[0].shape[-2]
    count = math.prod(np.broadcast_shapes(*(x.shape[:-2] for x in inputs)))
    is_large = count * n * max(x.shape[-1] for x in inputs) > MAX_SWEPT_ENTRIES
    if n <= (MAX_UNROLLED if is_large or count > 1 else ALWAYS_UNROLLED):
        return unrolled
    if n > MAX_SWEPT:
        raise NotFusable(f"it has more than {MAX_SWEPT} rows")
    if is_large:
        raise NotFusable(f"it has more than {MAX_UNROLLED} rows and {MAX_SWEPT_ENTRIES} entries")
    return swept


def _rule(f: Callable[..., Matrices | tuple[Matrices, ...]]) -> Callable[..., Any]:
    """Make a lowering rule of `f(method, *inputs)`. It works in float64, as NumPy does."""

    def lower(build: Lowering, out: object, /, *inputs: Expr, **settings: object) -> Any:
        matrices = [Matrices(build, build.cast(x, float)) for x in inputs]
        found = f(_method(inputs), *matrices, **settings)
        return tuple(y.expr for y in found) if isinstance(found, tuple) else found.expr

    return lower


def _total(terms: Iterable[Matrices]) -> Matrices:
    return functools.reduce(operator.add, terms)


def _product(factors: Iterable[Matrices]) -> Matrices:
    return functools.reduce(operator.mul, factors)


def _require_all(conditions: Iterable[Matrices]) -> None:
    require(functools.reduce(operator.and_, conditions))


# Systems


def _regular(method: Method, a: Matrices) -> Factors:
    """Factorise a matrix that must be finite, and clearly not singular."""
    lu = method.LU(a)
    _require_all(abs(x) > scale * _DOUBTFUL for x, scale in zip(lu.pivots, lu.scales, strict=True))
    return lu


@_rule
def solve(method: Method, a: Matrices, b: Matrices) -> Matrices:
    return _regular(method, a).solve(b)


@_rule
def inv(method: Method, a: Matrices) -> Matrices:
    return _regular(method, a).solve(a.identity())


def _substituted(method: Method, a: Matrices, b: Matrices, *, lower: bool) -> Matrices:
    _require_all(a[j, j].ufunc("not_equal", 0) for j in range(a.shape[-1]))
    return method.solve_triangular(a, b, lower)


solve_triangular = _rule(_substituted)


@_rule
def invert_lower(method: Method, a: Matrices) -> Matrices:
    return _substituted(method, a, a.identity(), lower=True)


# Cholesky


@_rule
def cholesky(method: Method, a: Matrices) -> Matrices:
    factor, pivots = method.cholesky(a)
    shares = [x / abs(a[j, j]) for j, x in enumerate(pivots)]
    # With no pivoting, a small pivot magnifies the rounding in those that follow it.
    least = itertools.accumulate(shares, lambda x, y: x.ufunc("minimum", y), initial=a.number(1))
    _require_all(x * before > _DOUBTFUL for x, before in zip(shares, least, strict=False))
    return factor


@_rule
def cholesky_pullback(method: Method, head: Matrices, factor: Matrices) -> Matrices:
    is_lower = factor.lower_mask()
    inner = factor.mT @ where(is_lower, head, 0)
    result = where(is_lower, inner, inner.mT)
    for _ in range(2):
        result = _substituted(method, factor.mT, result, lower=False).mT
    return (result + result.mT) * 0.25


# Determinants


def _determinant(lu: Factors) -> Matrices:
    """Multiply the pivots, which must not overflow on the way: NumPy adds their logarithms."""
    limit = 1e300 ** (1 / len(lu.pivots))
    _require_all((abs(x) < limit) & ((abs(x) > 1 / limit) | (x == 0)) for x in lu.pivots)
    return lu.sign * _product(lu.pivots) + 0.0  # never -0.0


@_rule
def det(method: Method, a: Matrices) -> Matrices:
    lu = method.LU(a)
    _require_all(scale.ufunc("isfinite") for scale in lu.scales)
    return _determinant(lu)


@_rule
def slogdet(method: Method, a: Matrices) -> tuple[Matrices, Matrices]:
    determinant = _determinant(_regular(method, a))
    return determinant.ufunc("sign"), abs(determinant).ufunc("log")


@_rule
def cofactors(method: Method, a: Matrices, *directions: Matrices) -> Matrices:
    n = a.shape[-1]
    if len(directions) >= n:  # they are polynomials of degree n - 1
        return a.number(0)
    if n <= 3:
        require(a.ufunc("isfinite"))
        return assembled([[_cofactor(i, j, a, directions) for j in range(n)] for i in range(n)])
    lu = _regular(method, a)
    inverse = lu.solve(a.identity())
    if not directions:
        return inverse.mT * _determinant(lu)
    # The terms may be larger than their sum by the condition number, once for each direction.
    condition = _product(abs(x).reduce("max", -2, -1) for x in (a, inverse))
    require(condition < _MAX_CANCELLATION ** (1 / len(directions)))
    adjugate = _adjugate_at_identity([inverse @ x for x in directions])
    return (adjugate @ inverse).mT * _determinant(lu)


def _cofactor(i: int, j: int, a: Matrices, directions: Sequence[Matrices]) -> Matrices:
    """By Leibniz's formula, which holds at every rank. Each direction replaces one row of `a`."""
    n, terms = a.shape[-1], []
    rows = [row for row in range(n) if row != i]
    for replaced in itertools.permutations(rows, len(directions)):
        source = dict(zip(replaced, directions, strict=True))
        for columns in itertools.permutations(range(n)):
            if columns[i] == j:
                sign = a.number((-1) ** sum(x > y for x, y in itertools.combinations(columns, 2)))
                terms.append(_product([sign, *(source.get(k, a)[k, columns[k]] for k in rows)]))
    return _total(terms)


def _adjugate_at_identity(directions: Sequence[Matrices]) -> Matrices:
    """Differentiate the adjugate once along each direction, by `x @ adj(x) = det(x) * I`."""

    @functools.cache
    def along(subset: tuple[Matrices, ...]) -> Matrices:
        rests = [subset[:i] + subset[i + 1 :] for i in range(len(subset))]
        terms = [x @ along(rest) if rest else x for x, rest in zip(subset, rests, strict=True)]
        trace = _total(terms[0][j, j] for j in range(terms[0].shape[-1]))
        return trace * terms[0].identity() - _total(terms)

    return along(tuple(directions))
