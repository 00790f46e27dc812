"""Krylov solvers. SciPy iterates, and a derivative is a solve with the adjoint.

So no iteration is recorded, and the start and the preconditioner have no gradient.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._checked import checked
from pullback_scipy._common import Array, ConvergenceError, scipy
from pullback_scipy._operands import device_of, tensors
from pullback_scipy.sparse._base import Sparse
from pullback_scipy.sparse._building import eye_array
from pullback_scipy.sparse.linalg._maps import LinearMap, converted
from pullback_scipy.sparse.linalg._operators import OfMatrix, aslinearoperator, operator_on

_MOST_ROUNDS = 8
_USUAL_RTOL = 1e-10
"""For a derivative, if the solve had only an absolute tolerance. That says nothing of its scale."""


@dataclasses.dataclass(frozen=True, eq=False)
class KrylovSystem:
    method: str
    operator: LinearMap
    preconditioner: LinearMap | None
    options: dict[str, Any]
    device: str
    order: int = 0
    """How many times the adjoint has been taken."""

    def solve(self, b: Array, x0: Array, inputs: Sequence[Any]) -> tuple[Array, int]:
        split = self.operator.count
        place: dict[str, Any] = {"device": self.device, "adjoint": bool(self.order % 2)}
        matrix = self.operator.for_scipy(inputs[:split], b, **place)
        inverse = self.preconditioner and self.preconditioner.for_scipy(inputs[split:], b, **place)
        if self.order:
            return self._derivative(matrix, inverse, b), 0
        method = getattr(scipy("sparse.linalg"), self.method)
        x, info = method(
            matrix, b.copy(), x0.copy() if x0.any() else None, M=inverse, **self.options
        )
        return x, info

    def _derivative(self, matrix: Any, inverse: Any, b: Array) -> Array:
        """Go on until the true residual is small, by the caller's method and then by a general one.

        The caller's can fail here though it gave the value: conjugate gradients solve some systems
        that are not quite symmetric, and not their adjoints.
        """
        if not np.isfinite(size := np.linalg.norm(b)):
            return b * np.nan
        linalg, rounding = scipy("sparse.linalg"), float(np.finfo(b.dtype).eps)
        rtol = max(self.options["rtol"] or _USUAL_RTOL, rounding)
        restart = {"restart": self.options["restart"]} if self.method == "gmres" else {}
        attempts = [(getattr(linalg, self.method), {"M": inverse, **restart}), (linalg.lgmres, {})]
        x, residual, left, goal = np.zeros_like(b), b, size, rtol * size
        for method, options in attempts:
            for _ in range(_MOST_ROUNDS):
                if left <= goal:
                    return x
                try:
                    with np.errstate(all="ignore"):
                        step, _ = method(matrix, residual / left, rtol=goal / left, **options)
                except pb.errors.RuleError:
                    if options.get("M") is None:
                        raise
                    break  # the preconditioner may be the one that has no adjoint
                better = x + left * step
                remainder = b - matrix @ better
                if not (smaller := np.linalg.norm(remainder)) <= left / 2:
                    break
                x, residual, left = better, remainder, smaller
            if left <= max(rtol, rounding**0.5) * size:  # rounding has stopped it
                return x
        raise ConvergenceError(
            f"{self.method}: the solve for a derivative stopped at a relative residual of "
            f"{left / size:.2g}, where rtol is {rtol:g}. The matrix may be singular. If it is only "
            "ill-conditioned, precondition it with M, or use spsolve."
        )


@pb.op(name="scipy.krylov", fixed_shape=True)
def iterate(
    b: Array, x0: Array, *inputs: Array, system: KrylovSystem, backend: Any, xp: Any
) -> tuple[Array, Array]:
    x, info = system.solve(np.array(backend.to_host(b)), backend.to_host(x0), inputs)
    return xp.asarray(x.astype(b.dtype)), xp.asarray(np.array(info, np.int64))


@iterate.backward
def _(g: Sequence[Tensor], out: Sequence[Tensor], *given: Tensor, system: KrylovSystem) -> Any:
    (x, info), inputs = out, given[2:]
    message = (
        f"{system.method} did not converge, so its result is no solution, and has no derivative. "
        "Raise maxiter or rtol, precondition it with M, or use spsolve."
    )
    head = checked(g[0], info == 0, ConvergenceError, message)
    adjoint = dataclasses.replace(system, order=system.order + 1)
    for_b = iterate(head, pb.zeros_like(x), *inputs, system=adjoint)[0]
    left, right = (x, for_b) if system.order % 2 else (for_b, x)
    own, fixed = (
        inputs[: system.operator.tracked],
        inputs[system.operator.tracked : system.operator.count],
    )
    found: Sequence[Tensor] = ()
    if any(p.dtype.kind in "fc" for p in own):
        found = pb.vjp(lambda *own: system.operator.apply(right, *own, *fixed), *own)[1](-left)
    return for_b, None, *found, *[None] * (len(inputs) - len(found))


def _device_of(A: Any, b: Any) -> str:
    return device_of(A.A if isinstance(A, OfMatrix) else A, b, default="cpu")


def _solved(method: str, A: Any, b: Any, x0: Any, M: Any, **options: Any) -> tuple[Tensor, Tensor]:
    device = _device_of(A, b)
    operators = [operator_on(x, device) for x in (A, M) if x is not None]
    with pb.device(device):
        right = pb.asarray(b)
    size = operators[0].shape[0]
    if any(x.shape != (size, size) for x in operators) or right.shape not in ((size,), (size, 1)):
        raise ValueError(
            f"{method} needs square operators and a vector of one size, and the shapes are "
            f"{[*(x.shape for x in operators), right.shape]}"
        )
    dtypes = [x.dtype for x in (operators[0], right) if x.dtype is not None]
    dtype = np.result_type(np.float32, *(x if x.kind in "fc" else np.float64 for x in dtypes))
    right = right.ravel().astype(dtype)
    if isinstance(x0, str) and x0 == "Mb":
        x0 = right if M is None else operators[1].matvec(right)
    start = pb.zeros_like(right) if x0 is None else tensors(x0, right)[0].astype(dtype).ravel()
    if start.shape != right.shape:
        raise ValueError(f"{method}: x0 has {start.size} elements, and b has {size}")
    maps, inputs = zip(*(converted(method, x, right) for x in operators), strict=True)
    system = KrylovSystem(method, maps[0], None if M is None else maps[1], options, device)
    x, info = iterate(right, start, *(x for own in inputs for x in own), system=system)
    return x, info


def _solver(method: str, summary: str) -> Callable[..., tuple[Tensor, Tensor]]:
    def solver(
        A: Any,
        b: Any,
        x0: Any = None,
        *,
        rtol: float = 1e-5,
        atol: float = 0.0,
        maxiter: int | None = None,
        M: Any = None,
        callback: Callable[..., Any] | None = None,
    ) -> tuple[Tensor, Tensor]:
        return _solved(
            method, A, b, x0, M, rtol=rtol, atol=atol, maxiter=maxiter, callback=callback
        )

    solver.__name__ = solver.__qualname__ = method
    solver.__doc__ = f"Solve `A @ x = b` by {summary}. Give `x`, and 0 if it converged."
    return solver


cg = _solver("cg", "conjugate gradients, for a positive definite `A`")
bicg = _solver("bicg", "biconjugate gradients")
bicgstab = _solver("bicgstab", "stabilised biconjugate gradients")
cgs = _solver("cgs", "conjugate gradients squared")
tfqmr = _solver("tfqmr", "the transpose-free quasi-minimal residual method")


def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[..., Any] | None = None,
    callback_type: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Solve `A @ x = b` by restarted minimal residuals. Give `x`, and 0 if it converged."""
    limits = {"rtol": rtol, "atol": atol, "restart": restart, "maxiter": maxiter}
    return _solved("gmres", A, b, x0, M, callback=callback, callback_type=callback_type, **limits)


def minres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    shift: Any = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[..., Any] | None = None,
    show: bool = False,
    check: bool = False,
) -> tuple[Tensor, Tensor]:
    """Solve `(A - shift * I) @ x = b` for a symmetric `A`. Give `x`, and 0 if it converged."""
    if isinstance(shift, Tensor) or shift:
        operator = operator_on(A, device := _device_of(A, b))
        with pb.device(device):
            identity = eye_array(*operator.shape, dtype=np.float32)
        A = (
            operator.A - shift * identity
            if isinstance(operator, OfMatrix) and isinstance(operator.A, Sparse)
            else operator - aslinearoperator(shift * identity)
        )
    options = {"maxiter": maxiter, "callback": callback, "show": show, "check": check}
    return _solved("minres", A, b, x0, M, rtol=rtol, **options)
