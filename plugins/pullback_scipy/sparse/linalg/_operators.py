"""Linear operators: matrices that are known only by their products."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import dense_tensor, scipy
from pullback_scipy._operands import tensors
from pullback_scipy.linalg._operands import adjoint
from pullback_scipy.sparse._base import as_sparse, issparse
from pullback_scipy.sparse._entries import known

Product = Callable[[Any], Any]


class LinearOperator:
    """A matrix of the given `shape` whose product with a vector is `matvec(x)`.

    The function may close over tensors, which get their gradients. Without `rmatvec`, the product
    with the conjugate transpose comes from differentiating it. A subclass defines `_matvec` or
    `_matmat`, and calls `super().__init__(dtype, shape)`.
    """

    __array_ufunc__ = None  # so that arrays and tensors leave `x @ a` to this class
    ndim = 2
    always = True
    """Has `pb.adopt` use this class for any arguments, since a closure hides its tensors."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return super().__new__(_OfFunctions if cls is LinearOperator else cls)

    def __init__(self, dtype: Any, shape: tuple[int, int]) -> None:
        height, width = map(operator.index, shape)
        self.shape, self.dtype = (height, width), None if dtype is None else np.dtype(dtype)

    def _matvec(self, x: Tensor) -> Any:
        if type(self)._matmat is LinearOperator._matmat:
            raise NotImplementedError(f"{type(self).__name__} must define _matvec or _matmat")
        return self._matmat(x.reshape(-1, 1))

    def _matmat(self, X: Tensor) -> Any:
        return pb.stack([self.matvec(column) for column in X.T], axis=1)

    def _rmatvec(self, x: Tensor) -> Any:
        start = pb.zeros(
            self.shape[1], np.result_type(self.dtype or x.dtype, x.dtype), device=x.device
        )
        return pb.vjp(self.matvec, start)[1](x.astype(start.dtype))[0]

    def _rmatmat(self, X: Tensor) -> Any:
        return pb.stack([self.rmatvec(column) for column in X.T], axis=1)

    def _applied(
        self, product: Product, x: Any, shape: tuple[int, int], *, is_vector: bool
    ) -> Tensor:
        (given,) = tensors(x)
        fits = given.shape[1:] in ((), (1,)) if is_vector else given.ndim == 2
        if not fits or given.shape[:1] != shape[1:]:
            raise ValueError(f"an operator of shape {shape} cannot multiply shape {given.shape}")
        found = tensors(product(given.ravel() if is_vector else given), given)[0]
        if found.size != shape[0] * int(np.prod(given.shape[1:])):
            raise ValueError(f"an operator of shape {shape} gave a product of shape {found.shape}")
        return found.reshape(shape[0], *given.shape[1:])

    def matvec(self, x: Any) -> Tensor:
        """Multiply a vector."""
        return self._applied(self._matvec, x, self.shape, is_vector=True)

    def rmatvec(self, x: Any) -> Tensor:
        """Multiply a vector by the conjugate transpose."""
        return self._applied(self._rmatvec, x, self.shape[::-1], is_vector=True)

    def matmat(self, X: Any) -> Tensor:
        """Multiply a dense matrix."""
        return self._applied(self._matmat, X, self.shape, is_vector=False)

    def rmatmat(self, X: Any) -> Tensor:
        """Multiply a dense matrix by the conjugate transpose."""
        return self._applied(self._rmatmat, X, self.shape[::-1], is_vector=False)

    def dot(self, x: Any) -> Any:
        """Multiply a number, a vector, a matrix or another operator."""
        if hasattr(x, "matvec") or issparse(x):
            inner = aslinearoperator(x)
            if self.shape[1] != inner.shape[0]:
                raise ValueError(
                    f"operators of shapes {self.shape} and {inner.shape} do not multiply"
                )
            return _OfFunctions(
                (self.shape[0], inner.shape[1]),
                lambda v: self.matvec(inner.matvec(v)),
                lambda v: inner.rmatvec(self.rmatvec(v)),
                dtype=_common_dtype(self, inner),
            )
        (given,) = tensors(x)
        if given.ndim:
            return self.matvec(given) if given.ndim == 1 else self.matmat(given)
        factor = x.copy() if isinstance(x, Tensor | np.ndarray) else x
        return _OfFunctions(
            self.shape,
            lambda v: factor * self.matvec(v),
            lambda v: np.conj(factor) * self.rmatvec(v),
            dtype=_common_dtype(self, given),
        )

    __call__ = __mul__ = __matmul__ = dot

    def __rmul__(self, x: Any) -> Any:
        if hasattr(x, "matvec") or issparse(x):
            return aslinearoperator(x).dot(self)
        (given,) = tensors(x)
        return self.T.dot(given.T).T if given.ndim else self.dot(x)

    __rmatmul__ = __rmul__

    def __truediv__(self, x: Any) -> Any:
        if np.ndim(x):
            raise ValueError("an operator is divided only by a number")
        return self.dot(1 / x)

    def __add__(self, other: Any) -> Any:
        if not hasattr(other, "matvec"):
            return NotImplemented
        term = aslinearoperator(other)
        if self.shape != term.shape:
            raise ValueError(f"operators of shapes {self.shape} and {term.shape} do not add")
        return _OfFunctions(
            self.shape,
            lambda v: self.matvec(v) + term.matvec(v),
            lambda v: self.rmatvec(v) + term.rmatvec(v),
            dtype=_common_dtype(self, term),
        )

    __radd__ = __add__

    def __neg__(self) -> Any:
        return self.dot(-1)

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __pow__(self, power: int) -> Any:
        if self.shape[0] != self.shape[1] or operator.index(power) < 0:
            raise ValueError("only a square operator has powers, and none that is negative")
        if not power:
            return _OfFunctions(self.shape, pb.copy, pb.copy, dtype=self.dtype)
        return self if power == 1 else self ** (power // 2) @ self ** (power - power // 2)

    def adjoint(self) -> LinearOperator:
        """Give the conjugate transpose."""
        return _OfFunctions(
            self.shape[::-1], self.rmatvec, self.matvec, self.rmatmat, self.dtype, self.matmat
        )

    def transpose(self) -> LinearOperator:
        """Give the transpose."""
        return _OfFunctions(
            self.shape[::-1],
            lambda v: pb.conj(self.rmatvec(pb.conj(v))),
            lambda v: pb.conj(self.matvec(pb.conj(v))),
            dtype=self.dtype,
        )

    H, T = property(adjoint), property(transpose)

    def __repr__(self) -> str:
        return f"<LinearOperator of shape {self.shape} and dtype {self.dtype}>"


def _common_dtype(*operands: Any) -> np.dtype[Any] | None:
    dtypes = [x.dtype for x in operands]
    return None if any(dtype is None for dtype in dtypes) else np.result_type(*dtypes)


def _taking_tensors(product: Product) -> Product:
    """Compiled code, such as SciPy's own `SuperLU.solve`, takes nothing but NumPy's arrays."""

    def call(x: Tensor) -> Any:
        try:
            return product(x)
        except TypeError:
            if known(x) is None:
                raise
        return product(np.array(x))

    return call


class _OfFunctions(LinearOperator):
    def __init__(
        self,
        shape: tuple[int, int],
        matvec: Product,
        rmatvec: Product | None = None,
        matmat: Product | None = None,
        dtype: Any = None,
        rmatmat: Product | None = None,
    ) -> None:
        super().__init__(dtype, shape)
        given = {"_matvec": matvec, "_rmatvec": rmatvec, "_matmat": matmat, "_rmatmat": rmatmat}
        vars(self).update({name: _taking_tensors(f) for name, f in given.items() if f is not None})
        if dtype is None:
            self.dtype = self.matvec(pb.zeros(self.shape[1])).dtype


class OfMatrix(LinearOperator):
    def __init__(self, matrix: Any) -> None:
        super().__init__(matrix.dtype, matrix.shape)
        self.A = matrix

    def _matmat(self, X: Tensor) -> Any:
        return self.A @ X

    def _rmatmat(self, X: Tensor) -> Any:
        return (self.A.conj().T if issparse(self.A) else adjoint(self.A)) @ X

    def _matvec(self, x: Tensor) -> Any:
        return self._matmat(x)

    def _rmatvec(self, x: Tensor) -> Any:
        return self._rmatmat(x)


def operator_on(A: Any, device: str) -> LinearOperator:
    if isinstance(A, LinearOperator):
        return A
    if issparse(A):
        return OfMatrix(as_sparse(A, device))
    if isinstance(A, scipy("sparse.linalg").LinearOperator):
        # Its public methods convert to arrays. The one that a subclass defines may take tensors.
        return _OfFunctions(A.shape, A._matvec, A._rmatvec, dtype=A.dtype)
    if hasattr(A, "matvec") and hasattr(A, "shape"):
        return _OfFunctions(
            A.shape, A.matvec, getattr(A, "rmatvec", None), dtype=getattr(A, "dtype", None)
        )
    with pb.device(device):
        dense = pb.atleast_2d(dense_tensor(A))
    if dense.ndim != 2:
        raise ValueError(f"an operator has two axes, and the shape is {dense.shape}")
    return OfMatrix(dense)


def aslinearoperator(A: Any) -> LinearOperator:
    """Give a dense or sparse matrix, or an object with `shape` and `matvec`, as an operator."""
    return operator_on(A, pb.default_device())
