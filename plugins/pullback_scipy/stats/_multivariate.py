"""The multivariate normal and t, Dirichlet and multinomial distributions.

Each class is a frozen distribution. `Multivariate` gives it SciPy's other form, in which a method
takes the parameters after the point.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

import pullback as pb
from pullback import Tensor, special
from pullback_scipy._checked import checked
from pullback_scipy._reals import floats, is_whole, or_nan, scalar_if_0d
from pullback_scipy._unsupported import refuses
from pullback_scipy.linalg._operands import mirrored
from pullback_scipy.stats._fallback import left_to_scipy
from pullback_scipy.stats._formulas import LOG_PI, LOG_ROOT_2_PI, Power, exp, log_rising


class Fixed:
    """A multivariate distribution with its parameters. What it lacks is left to SciPy."""

    name: ClassVar[str]
    _parameters: dict[str, Any]
    _theirs: Any = None

    def __getattr__(self, attribute: str) -> Any:
        return left_to_scipy(self.name, attribute, self._frozen)

    def _frozen(self, theirs: Any) -> Any:
        """It is made once, since it holds the state of its seeded generator."""
        if self._theirs is None:
            self._theirs = theirs(**self._parameters)
        return self._theirs


class Multivariate:
    """Calling it fixes the parameters. Each method also takes them, after its point."""

    def __init__(self, fixed: type[Fixed]) -> None:
        self._fixed, self.__doc__ = fixed, fixed.__doc__
        self.__signature__ = inspect.signature(fixed)

    def __call__(self, *args: Any, **kwds: Any) -> Any:
        return self._fixed(*args, **kwds)

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        method = getattr(self._fixed, attribute, None)
        if not inspect.isfunction(method):
            return left_to_scipy(self._fixed.name, attribute)
        if "x" in inspect.signature(method).parameters:
            return lambda x, *args, **kwds: method(self(*args, **kwds), x)
        return lambda *args, **kwds: method(self(*args, **kwds))

    def __repr__(self) -> str:
        return f"<pullback_scipy.stats.{self._fixed.name}>"


def _squeezed(result: Tensor) -> Tensor:
    return scalar_if_0d(result.squeeze())


def _centre_and_matrix(caller: str, centre: Any, matrix: Any) -> tuple[Tensor, Tensor]:
    """A number stands for a multiple of the identity, and a vector for a diagonal."""
    given, matrix = floats(caller, 0 if centre is None else centre, 1 if matrix is None else matrix)
    if centre is None:
        given = given + pb.zeros_like(matrix, shape=len(matrix) if matrix.ndim > 1 else 1)
    size = given.size
    if size == 1 and matrix.size == 1:
        return given.reshape(1), matrix.reshape(1, 1)
    if given.ndim != 1 or matrix.shape not in ((), (size,), (size, size)):
        raise ValueError(
            f"{caller} needs a vector, and a square matrix of its length, or its diagonal, or "
            f"a number. The shapes are {given.shape} and {matrix.shape}. For a stack, use pb.vmap."
        )
    return given, matrix if matrix.ndim == 2 else pb.diag(pb.broadcast_to(matrix, (size,)))


def _deviations(caller: str, x: Any, centre: Tensor) -> Tensor:
    points, _ = floats(caller, x, centre)
    return (points[..., None] if points.ndim < 2 and len(centre) == 1 else points) - centre


def _squared_distance(factor: Tensor, deviations: Tensor) -> Tensor:
    size = len(factor)
    rows = deviations.reshape(-1, size)
    if len(rows) > size:  # one product is far quicker than a substitution for each point
        identity = pb.eye(size, dtype=factor.dtype, device=factor.device)
        white = rows @ pb.linalg.solve_triangular(factor, identity, lower=True).T
    else:
        white = pb.linalg.solve_triangular(factor, rows.T, lower=True).T
    return (white * white).sum(1).reshape(deviations.shape[:-1])


def _cholesky(caller: str, matrix: Tensor) -> Tensor:
    try:
        return pb.linalg.cholesky(mirrored(matrix, lower=True))  # SciPy reads no more
    except np.linalg.LinAlgError as error:
        error.add_note(f"{caller} needs a symmetric positive definite matrix.")
        raise


class MultivariateNormal(Fixed):
    """The multivariate normal distribution. Points lie along the last axis."""

    name = "multivariate_normal"
    _rank: Tensor | int

    def __init__(
        self,
        mean: Any = None,
        cov: Any = 1,
        allow_singular: bool = False,
        seed: Any = None,
        **accuracy: Any,
    ) -> None:
        if hasattr(cov, "whiten"):  # a `scipy.stats.Covariance`
            cov, allow_singular = cov.covariance, bool(cov.rank < cov.shape[-1])
        if unknown := accuracy.keys() - {"maxpts", "abseps", "releps"}:
            raise TypeError(f"stats.{self.name} got an unexpected argument {unknown.pop()!r}")
        self.mean, self.cov = _centre_and_matrix(f"stats.{self.name}", mean, cov)
        self.dim, self.allow_singular = len(self.mean), allow_singular
        self._parameters = {
            "mean": self.mean, "cov": self.cov, "allow_singular": allow_singular, "seed": seed,
            **accuracy,
        }  # fmt: skip
        filled, self._rank, excess = self._fill() if allow_singular else (self.cov, self.dim, 0)
        self._factor = _cholesky(f"stats.{self.name}", filled)
        log_root_det = pb.log(pb.diagonal(self._factor)).sum() - excess
        self._log_peak = -self._rank * LOG_ROOT_2_PI - log_root_det

    def _fill(self) -> tuple[Tensor, Any, Any]:
        """Give the null space of the covariance a variance, which leaves its range as it is.

        Also give the rank, and what this adds to the logarithm of the factor's determinant. Unlike
        eigenvectors, the projector has derivatives at ties.
        """
        cov = mirrored(self.cov, lower=True)
        cutoff = float(np.finfo(cov.dtype).eps) * (1e6 if cov.dtype == np.float64 else 1e3)
        largest = abs(pb.linalg.eigvalsh(cov.detach())).max()
        null = pb.eye(self.dim, dtype=cov.dtype, device=cov.device) - cov @ pb.linalg.pinv(
            cov, cutoff
        )
        nullity, variance = pb.rint(pb.trace(null)), pb.where(largest > 0, largest, 1)
        self._null, self._tolerance = pb.where(nullity > 0, null, 0), 1e3 * cutoff * largest
        filled = cov + variance * (self._null @ self._null.T)
        return filled, self.dim - nullity, nullity * pb.log(variance) / 2

    def logpdf(self, x: Any) -> Tensor:
        """The logarithm of the density."""
        deviations = _deviations(f"stats.{self.name}", x, self.mean)
        result = self._log_peak - _squared_distance(self._factor, deviations) / 2
        if self.allow_singular:
            off = pb.linalg.norm(deviations @ self._null, axis=-1)
            result = pb.where(off > self._tolerance, -math.inf, result)
        return _squeezed(result)

    def pdf(self, x: Any) -> Tensor:
        """The density."""
        return _squeezed(exp(self.logpdf(x)))

    def entropy(self) -> Tensor:
        """The entropy."""
        return _squeezed(self._rank / 2 - self._log_peak)


class MultivariateStudent(Fixed):
    """The multivariate t distribution. Points lie along the last axis."""

    name = "multivariate_t"

    @refuses(allow_singular="Add a little to the diagonal of `shape`.")
    def __init__(
        self,
        loc: Any = None,
        shape: Any = 1,
        df: Any = 1,
        allow_singular: bool = False,
        seed: Any = None,
    ) -> None:
        caller = f"stats.{self.name}"
        self.loc, self.shape = _centre_and_matrix(caller, loc, shape)
        df, _ = floats(caller, 1 if df is None else df, self.loc)
        if df.ndim:
            raise ValueError(f"{caller} needs one number for df. For several, use pb.vmap.")
        self.df = checked(df, df > 0, ValueError, f"{caller}: df must be greater than zero")
        self.dim, self._factor = len(self.loc), _cholesky(caller, self.shape)
        self._parameters = {"loc": self.loc, "shape": self.shape, "df": self.df, "seed": seed}

    @np.errstate(all="ignore")
    def logpdf(self, x: Any) -> Tensor:
        """The logarithm of the density."""
        squares = _squared_distance(self._factor, _deviations(f"stats.{self.name}", x, self.loc))
        df, half = self.df, self.dim / 2
        peak = log_rising(df / 2, half) - half * (pb.log(df) + LOG_PI)
        finite = peak - (df / 2 + half) * pb.log1p(squares / df)
        white = pb.where(df == math.inf, -self.dim * LOG_ROOT_2_PI - squares / 2, finite)
        return _squeezed(white - pb.log(pb.diagonal(self._factor)).sum())

    def pdf(self, x: Any) -> Tensor:
        """The density."""
        return _squeezed(exp(self.logpdf(x)))


def _product(log_rest: Tensor, powers: Power) -> Tensor:
    """`exp(log_rest)` times the product of the powers along their last axis."""
    logarithms, factors = powers.split()
    return exp(log_rest + logarithms.sum(-1)) * factors.prod(-1)


class Dirichlet(Fixed):
    """The Dirichlet distribution. Shares lie along the first axis, and the last may be left out."""

    name = "dirichlet"

    def __init__(self, alpha: Any, seed: Any = None) -> None:
        (alpha,) = floats("stats.dirichlet", alpha)
        if alpha.ndim != 1:
            raise ValueError(f"stats.dirichlet needs a vector for alpha, not shape {alpha.shape}")
        message = "stats.dirichlet: every alpha must be greater than 0"
        self.alpha = checked(alpha, ~(alpha <= 0), ValueError, message)
        self._parameters = {"alpha": self.alpha, "seed": seed}

    def _parts(self, x: Any) -> tuple[Tensor, Power]:
        x, alpha = floats("stats.dirichlet", x, self.alpha)
        if not x.ndim or len(alpha) - len(x) not in (0, 1):
            raise ValueError(
                f"stats.dirichlet needs {len(alpha)} shares, or one fewer, along the first axis of "
                f"x, whose shape is {x.shape}"
            )
        if len(x) < len(alpha):
            x = pb.concatenate([x, 1 - x.sum(0, keepdims=True)])
        x = pb.moveaxis(x, 0, -1)
        tolerance = max(1e-9, 10 * len(alpha) * float(np.finfo(x.dtype).eps))
        is_off = abs(x.sum(-1, keepdims=True) - 1) > tolerance
        is_wrong = is_off | (x < 0) | (x > 1) | ((x == 0) & (alpha < 1))
        message = (
            "stats.dirichlet: the shares of each x must be from 0 to 1 and sum to 1, and a share "
            "whose alpha is below 1 must not be 0"
        )
        powers = Power(checked(x, ~is_wrong, ValueError, message), alpha - 1)
        return special.gammaln(alpha.sum()) - special.gammaln(alpha).sum(), powers

    def logpdf(self, x: Any) -> Tensor:
        """The logarithm of the density."""
        constant, powers = self._parts(x)
        return _squeezed(constant + powers.log().sum(-1))

    @np.errstate(all="ignore")
    def pdf(self, x: Any) -> Tensor:
        """The density."""
        return _squeezed(_product(*self._parts(x)))

    def mean(self) -> Tensor:
        """The mean."""
        return _squeezed(self.alpha / self.alpha.sum())


class Multinomial(Fixed):
    """The counts of each outcome in `n` trials. They and `p` lie along the last axis.

    If `p` does not sum to 1, its last element is replaced by what the others leave.
    """

    name = "multinomial"

    def __init__(self, n: Any, p: Any, seed: Any = None) -> None:
        n, p = floats("stats.multinomial", n, p)
        if not p.ndim:
            raise ValueError("stats.multinomial needs a probability for each outcome in p")
        rest = 1 - p[..., :-1].sum(-1, keepdims=True)
        is_off = abs(rest - p[..., -1:]) > 10 * float(np.finfo(p.dtype).eps)
        self.n = pb.trunc(n)
        self.p = pb.concatenate([p[..., :-1], pb.where(is_off, rest, p[..., -1:])], axis=-1)
        self._is_valid = (self.n >= 0) & ((self.p >= 0) & (self.p <= 1)).all(-1)
        self._parameters = {"n": self.n, "p": self.p, "seed": seed}

    @np.errstate(all="ignore")
    def _evaluate(self, x: Any, combine: Callable[..., Tensor], impossible: float) -> Tensor:
        x, n, p = floats("stats.multinomial", x, self.n, self.p)
        if x.shape[-1:] != p.shape[-1:]:
            raise ValueError(
                f"stats.multinomial needs a count for each probability along the last axis, but "
                f"the shapes of x and p are {x.shape} and {p.shape}"
            )
        is_possible = ((x >= 0) & is_whole(x)).all(-1) & (x.sum(-1) == n)
        x = pb.floor(x)
        result = combine(special.gammaln(n + 1) - special.gammaln(x + 1).sum(-1), Power(p, x))
        return or_nan(pb.where(is_possible, result, impossible), self._is_valid)

    def logpmf(self, x: Any) -> Tensor:
        """The logarithm of the probability of the counts."""
        return self._evaluate(x, lambda ways, powers: ways + powers.log().sum(-1), -math.inf)

    def pmf(self, x: Any) -> Tensor:
        """The probability of the counts."""
        return self._evaluate(x, _product, 0)

    def mean(self) -> Tensor:
        """The expected counts."""
        return or_nan(self.n[..., None] * self.p, self._is_valid[..., None])
