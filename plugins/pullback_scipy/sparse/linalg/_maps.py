"""An operator as an op can hold it: a function, apart from the tensors that it depends on."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._callback import Callback, Witness, as_tensors
from pullback_scipy._closures import ClosedFunction
from pullback_scipy._common import Array, scipy
from pullback_scipy._pattern import Pattern, product
from pullback_scipy.sparse._base import Sparse
from pullback_scipy.sparse.linalg._operators import LinearOperator, OfMatrix


class LinearMap:
    """`apply(x, *inputs)` is linear in `x`. The first `tracked` of its `count` inputs may vary."""

    count = tracked = 1

    def apply(self, x: Tensor, *inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def for_scipy(self, inputs: Sequence[Any], like: Array, device: str, *, adjoint: bool) -> Any:
        """Give what SciPy's solvers take for it or its adjoint, on host vectors `like` this one."""
        raise NotImplementedError


class _Matrix(LinearMap):
    def __init__(self, pattern: Pattern | None) -> None:
        self._pattern = pattern

    def apply(self, x: Tensor, *inputs: Tensor) -> Tensor:
        return inputs[0] @ x if self._pattern is None else product(inputs[0], x, self._pattern)

    def for_scipy(self, inputs: Sequence[Any], like: Array, device: str, *, adjoint: bool) -> Any:
        values = inputs[0].astype(np.result_type(inputs[0].dtype, like.real.dtype), copy=False)
        matrix = values if self._pattern is None else self._pattern.holding(values)
        matrix = matrix.conj().T if adjoint else matrix
        return matrix if self._pattern is None else matrix.tocsr()


class _Closure(LinearMap):
    def __init__(self, caller: str, operator: LinearOperator, function: ClosedFunction) -> None:
        self._caller, self._closed = caller, function.closed
        self.tracked = len(function.parameters)
        self.count = self.tracked + len(function.data)
        self._witness = Witness(caller, self.apply, is_traced=function.is_traced)
        self._forward = Callback(self.apply, jit=function.is_traced)
        self._backward = Callback(self._transposed, jit=function.is_traced)
        # Any other would keep the tensors of its closure alive, and vmap take them for captured.
        self._opaque = None if function.is_traced or self.count else operator

    def apply(self, x: Tensor, *inputs: Tensor) -> Tensor:
        found: Tensor = self._closed(x, *inputs)
        return found

    def _transposed(self, x: Tensor, *inputs: Tensor) -> Tensor:
        found: Tensor = pb.vjp(lambda x: self.apply(x, *inputs), x)[1](x)[0]
        return found

    def for_scipy(self, inputs: Sequence[Any], like: Array, device: str, *, adjoint: bool) -> Any:
        self._witness.confirm()
        self._witness.observe([[_probe(like, 0), *inputs]], device)
        forward = self._forward.on_arrays(*inputs, device=device)

        @functools.cache
        def backward() -> Callable[[Array], Array]:
            if self._opaque is not None:
                return self._adjoint_of(self._opaque, forward, like, device)
            return self._backward.on_arrays(*inputs, device=device)

        def flat(product: Callable[[Array], Array]) -> Callable[[Array], Array]:
            return lambda x: product(x.ravel().astype(like.dtype, copy=False))

        products = flat(forward), flat(lambda x: backward()(x))
        shape = len(like), len(like)
        return scipy("sparse.linalg").LinearOperator(
            shape, *products[:: 1 - 2 * adjoint], dtype=like.dtype
        )

    def _adjoint_of(
        self, opaque: LinearOperator, forward: Any, like: Array, device: str
    ) -> Callable[[Array], Array]:
        """A function on NumPy's arrays has an `rmatvec`, or else must be its own adjoint."""

        def given(x: Array) -> Array:
            return np.array(opaque.rmatvec(*as_tensors([x], device)).numpy())

        u, v = _probe(like, 1), _probe(like, 2)
        image = forward(u)
        allowed = np.finfo(like.dtype).eps ** 0.5 * np.linalg.norm(image) * np.linalg.norm(v)
        for candidate in forward, given:
            try:
                if abs(np.vdot(v, image) - np.vdot(candidate(v), u)) <= allowed:
                    return candidate
            except (NotImplementedError, TypeError, pb.errors.TrackingError):
                continue
        raise pb.errors.RuleError(
            f"{self._caller} needs the operator's conjugate transpose. Its matvec works on NumPy's "
            "arrays and is not Hermitian, so give it a matching rmatvec, or write it for tensors."
        )


def _probe(like: Array, seed: int) -> Array:
    return np.asarray(np.random.default_rng(seed).normal(size=like.shape), like.dtype)


def converted(
    caller: str, operator: LinearOperator, like: Tensor
) -> tuple[LinearMap, list[Tensor]]:
    """Give the map of an operator on vectors like this one, and its inputs."""
    if isinstance(operator, OfMatrix) and like.device == "cpu":
        if isinstance(operator.A, Sparse):
            return _Matrix(operator.A._pattern), [operator.A.values]
        return _Matrix(None), [operator.A]
    function = ClosedFunction(caller, lambda x: operator.matvec(x).astype(like.dtype), [like], ())
    return _Closure(caller, operator, function), [*function.parameters, *function.data]
