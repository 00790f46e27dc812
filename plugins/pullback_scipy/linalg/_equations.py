"""The matrix equations of Sylvester, Lyapunov and Riccati."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, scipy
from pullback_scipy.linalg._operands import (
    adjoint,
    check_matrices,
    hermitian_part,
    identity_like,
    operands,
    over_batches,
)

_LEAST_BILINEAR_ROWS = 10
"""From here on, SciPy turns a discrete Lyapunov equation into a continuous one."""


@pb.op(name="scipy.schur_form", pure=True, fixed_shape=True)
def schur_form(a: Array) -> Array:
    """The triangle and the basis, stacked. A solve's own rule has the derivative in `a`."""
    return np.stack(scipy("linalg").schur(a, check_finite=False))


schur_form.backward(a=None)


@pb.op(name="scipy.sylvester", pure=True, fixed_shape=True)
def sylvester_op(
    a: Array, b: Array, q: Array, schur_a: Array, schur_b: Array, *, flips: tuple[bool, bool]
) -> Array:
    """Solve `a @ x + x @ b = q`, with the conjugate transpose of `a` or `b` where it is flipped.

    The Schur forms give the value, so the derivatives need no new factorisation.
    """
    if not q.size:
        return q.copy()
    (r, u), (s, v) = schur_a, schur_b
    (trsyl,) = scipy("linalg").get_lapack_funcs(("trsyl",), (r, s, q))
    y, scale, is_perturbed = trsyl(r, s, u.conj().T @ q @ v, *("NC"[flip] for flip in flips))
    if is_perturbed:
        raise LinAlgError(
            "a Sylvester or Lyapunov equation has no single solution, since an eigenvalue of one "
            "side cancels one of the other. If it came from a derivative, there is none: the "
            "matrix of sqrtm or polar is singular, or a Riccati equation's system is not stable."
        )
    return np.asarray(u @ (y / scale) @ v.conj().T)


@sylvester_op.backward
def _(
    g: Tensor,
    out: Tensor,
    a: Tensor,
    b: Tensor,
    schur_a: Tensor,
    schur_b: Tensor,
    *,
    flips: tuple[bool, bool],
) -> tuple[Tensor | None, ...]:
    for_q = sylvester_op(a, b, g, schur_a, schur_b, flips=(not flips[0], not flips[1]))
    for_a, for_b = -for_q @ adjoint(out), -adjoint(out) @ for_q
    for_a, for_b = (
        adjoint(x) if flip else x for x, flip in zip((for_a, for_b), flips, strict=True)
    )
    return for_a, for_b, for_q, None, None


def on_both_sides(a: Tensor, q: Tensor, flips: tuple[bool, bool]) -> Tensor:
    """Solve `a @ x + x @ a = q`, flipped as in `sylvester_op`."""
    form = schur_form(a)
    return sylvester_op(a, a, q, form, form, flips=flips)


def _continuous(a: Tensor, q: Tensor) -> Tensor:
    return on_both_sides(a, q, (False, True))


def _usual_method(a: Tensor) -> str:
    return "direct" if a.shape[-1] < _LEAST_BILINEAR_ROWS else "bilinear"


def _discrete(a: Tensor, q: Tensor, method: str | None = None) -> Tensor:
    size = len(a)
    if (method or _usual_method(a)) == "direct":
        product = pb.kron(a, pb.conj(a))
        return pb.linalg.solve(identity_like(product) - product, q.ravel()).reshape(size, size)
    inverse = pb.linalg.inv(a + identity_like(a))
    return _continuous(identity_like(a) - 2 * inverse, -2 * inverse @ q @ adjoint(inverse))


def solve_sylvester(a: Any, b: Any, q: Any) -> Tensor:
    """Solve `a @ x + x @ b = q`."""
    left, right, target = operands("solve_sylvester", a, b, q, finite=True, cpu=True)
    check_matrices("solve_sylvester", left, right)
    if target.shape[-2:] != (wanted := (left.shape[-1], right.shape[-1])):
        raise ValueError(f"solve_sylvester needs q of shape {wanted}, not {target.shape}")

    def one(a: Tensor, b: Tensor, q: Tensor) -> Tensor:
        return sylvester_op(a, b, q, schur_form(a), schur_form(b), flips=(False, False))

    x: Tensor = over_batches(one, [2, 2, 2], left, right, target)
    return x


def _lyapunov_pair(caller: str, a: Any, q: Any, *, cpu: bool) -> list[Tensor]:
    pair = [pb.atleast_2d(x) for x in operands(caller, a, q, finite=True, cpu=cpu)]
    check_matrices(caller, *pair)
    if pair[0].shape[-1] != pair[1].shape[-1]:
        raise ValueError(f"{caller}: a and q differ in shape, {pair[0].shape} and {pair[1].shape}")
    return pair


def solve_continuous_lyapunov(a: Any, q: Any) -> Tensor:
    """Solve `a @ x + x @ a.conj().T = q`."""
    pair = _lyapunov_pair("solve_continuous_lyapunov", a, q, cpu=True)
    x: Tensor = over_batches(_continuous, [2, 2], *pair)
    return x


solve_lyapunov = solve_continuous_lyapunov


def solve_discrete_lyapunov(a: Any, q: Any, method: str | None = None) -> Tensor:
    """Solve `a @ x @ a.conj().T - x + q = 0`. The "direct" method runs on a GPU too."""
    pair = _lyapunov_pair("solve_discrete_lyapunov", a, q, cpu=False)
    if method is None:
        method = _usual_method(pair[0])
    if (chosen := method.lower()) not in ("direct", "bilinear"):
        raise ValueError(
            f'solve_discrete_lyapunov: method is "direct" or "bilinear", not {method!r}'
        )
    pair = operands("solve_discrete_lyapunov", *pair, cpu=chosen == "bilinear")
    x: Tensor = over_batches(lambda a, q: _discrete(a, q, chosen), [2, 2], *pair)
    return x


@pb.op(name="scipy.riccati", pure=True, fixed_shape=True)
def riccati(
    a: Array, b: Array, q: Array, r: Array, s: Array, *, discrete: bool, balanced: bool
) -> Array:
    linalg = scipy("linalg")
    solve = linalg.solve_discrete_are if discrete else linalg.solve_continuous_are
    return np.asarray(solve(a, b, q, r, None, s if s.any() else None, balanced), a.dtype)


@riccati.backward
def _(
    g: Tensor, out: Tensor, a: Tensor, b: Tensor, r: Tensor, s: Tensor, *, discrete: bool
) -> tuple[Tensor, ...]:
    """The solution is the cost of the optimal gain, so to first order the gain may stay fixed.

    What is left is the closed loop's Lyapunov equation.
    """
    weighted = adjoint(b) @ out
    if discrete:
        gain = pb.linalg.solve(r + weighted @ b, weighted @ a + adjoint(s))
        loop = a - b @ gain
        for_q = _discrete(loop, hermitian_part(g))
        for_a = 2 * out @ loop @ for_q
    else:
        gain = pb.linalg.solve(r, weighted + adjoint(s))
        for_q = _continuous(a - b @ gain, -hermitian_part(g))
        for_a = 2 * out @ for_q
    back = adjoint(gain)
    return for_a, -for_a @ back, for_q, gain @ for_q @ back, -2 * for_q @ back


def _riccati(caller: str, given: dict[str, Any], **settings: bool) -> Tensor:
    names = [name for name, value in given.items() if value is not None]
    converted = operands(caller, *(given[name] for name in names), finite=True, cpu=True)
    matrices = [pb.atleast_2d(x) for x in converted]
    n, m = matrices[1].shape[-2:]
    for name, x in zip(names, matrices, strict=True):
        if x.shape[-2:] != (wanted := {"b": (n, m), "s": (n, m), "r": (m, m)}.get(name, (n, n))):
            raise ValueError(
                f"{caller}: with b of shape {(n, m)}, {name} needs shape {wanted}, not {x.shape}"
            )

    def one(a: Tensor, b: Tensor, q: Tensor, r: Tensor, *others: Tensor) -> Tensor:
        optional = dict(zip(names[4:], others, strict=True))
        s = optional["s"] if "s" in optional else pb.zeros_like(b)
        if "e" not in optional:
            return riccati(a, b, q, r, s, **settings)
        inverse = pb.linalg.inv(optional["e"])
        found = riccati(inverse @ a, inverse @ b, q, r, s, **settings)
        return hermitian_part(adjoint(inverse) @ found @ inverse)

    solution: Tensor = over_batches(one, [2] * len(names), *matrices)
    return solution


def solve_continuous_are(
    a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: bool = True
) -> Tensor:
    """Give the stabilising solution of the continuous algebraic Riccati equation."""
    given = {"a": a, "b": b, "q": q, "r": r, "e": e, "s": s}
    return _riccati("solve_continuous_are", given, discrete=False, balanced=bool(balanced))


def solve_discrete_are(
    a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: bool = True
) -> Tensor:
    """Give the stabilising solution of the discrete algebraic Riccati equation."""
    given = {"a": a, "b": b, "q": q, "r": r, "e": e, "s": s}
    return _riccati("solve_discrete_are", given, discrete=True, balanced=bool(balanced))
