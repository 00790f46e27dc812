"""A tensor that acts as an `np.matrix`, for code that gets one from a SciPy sparse matrix."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pullback._base.trees import tree_map
from pullback._graph.tensor import Tensor, TensorLike, new_object
from pullback._graph.views import links_of
from pullback._ops.converting import asarray

_BINARY = ("add", "sub", "truediv", "floordiv", "mod", "matmul")
_METHODS = (
    "__abs__", "__neg__", "__pos__", "__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__",
    "astype", "clip", "conj", "conjugate", "copy", "cumprod", "cumsum", "detach", "diagonal", "dot",
    "flatten", "ravel", "reshape", "round", "squeeze", "swapaxes", "to", "transpose",
    *(f"__{side}{name}__" for name in _BINARY for side in ("", "r")),
)  # fmt: skip
_REDUCTIONS = ("all", "any", "argmax", "argmin", "max", "mean", "min", "prod", "std", "sum", "var")
_FUNCTIONS = frozenset({
    "cholesky", "clip", "column_stack", "concatenate", "cumprod", "cumsum", "delete", "dot",
    "empty_like", "full_like", "hstack", "imag", "inv", "kron", "matrix_power", "nan_to_num",
    "ones_like", "pinv", "real", "reshape", "round", "solve", "squeeze", "swapaxes", "tile",
    "transpose", "vstack", "zeros_like",
})  # fmt: skip
"""Those of NumPy's that give a matrix for a matrix, besides its ufuncs and reductions."""


def as_matrix(data: TensorLike) -> Tensor:
    """Give a view that acts as an `np.matrix`: it keeps two axes, and `*` is the matrix product."""
    array = asarray(data)
    if array.ndim > 2:
        raise ValueError(f"a matrix has two axes, and the shape is {array.shape}")
    matrix = new_object(Matrix)
    matrix.A = array if array.ndim == 2 else array.reshape(1, array.size)
    matrix._device, matrix._rebinds = array._device, False
    return matrix


def _arrays(tree: Any) -> Any:
    return tree_map(lambda x: x.A if isinstance(x, Matrix | np.matrix) else x, tree)


def _kept(result: Any) -> Any:
    return as_matrix(result) if isinstance(result, Tensor) and result.ndim in (1, 2) else result


def _is_array(x: Any) -> bool:
    """Anything else, such as a sparse matrix, says for itself what `*` is."""
    return isinstance(x, Tensor | np.ndarray | list | tuple) and np.ndim(x) > 0


def on_matrices(original: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call what stands for a function of NumPy's, and give a matrix where that would."""
    name = original.__name__
    if name in _REDUCTIONS and args and type(args[0]) is Matrix:
        return getattr(args[0], name)(*args[1:], **kwargs)
    found = function(*_arrays(args), **_arrays(kwargs))
    return _kept(found) if name in _FUNCTIONS or isinstance(original, np.ufunc) else found


class Matrix(Tensor):
    """It hands all work to the tensor `A`."""

    __slots__ = ("A",)
    __array_priority__ = Tensor.__array_priority__ + 10  # so that it decides `tensor * matrix`
    A: Tensor

    def _plain(self) -> Tensor:
        return self.A._plain()

    def _array(self) -> Tensor:
        return self.A

    def _rebind(self, new: Tensor) -> None:
        self.A[...] = new

    _value: Any = property(lambda self: self.A._value)
    _node: Any = property(lambda self: self.A._node)
    _version: Any = property(lambda self: links_of(self.A)[1]._version)
    A1: Any = property(lambda self: self.A.ravel())
    T: Any = property(lambda self: as_matrix(self.A.T))
    H: Any = property(lambda self: as_matrix(self.A.conj().T))
    real: Any = property(lambda self: as_matrix(self.A.real))
    imag: Any = property(lambda self: as_matrix(self.A.imag))

    @property
    def I(self) -> Any:  # noqa: E743
        return (np.linalg.inv if self.shape[0] == self.shape[1] else np.linalg.pinv)(self)

    def __getitem__(self, index: Any) -> Any:
        found = self.A[_arrays(index)]
        is_column = isinstance(index, tuple) and len(index) > 1 and np.isscalar(index[1])
        return _kept(found[:, None] if found.ndim == 1 and is_column else found)

    def __setitem__(self, index: Any, value: Any) -> None:
        index, value = _arrays((index, value))
        if np.shape(value) == self[index].shape:
            value = np.reshape(value, self.A[index].shape)
        self.A[index] = value

    def __iter__(self) -> Iterator[Tensor]:
        return map(as_matrix, self.A)

    def __mul__(self, other: Any) -> Any:
        other = _arrays(other)
        return _kept(self.A @ np.atleast_2d(other) if _is_array(other) else self.A * other)

    def __rmul__(self, other: Any) -> Any:
        other = _arrays(other)
        return _kept(other @ self.A if _is_array(other) else other * self.A)

    def __pow__(self, power: Any) -> Any:
        return np.linalg.matrix_power(self, power)

    def __imul__(self, other: Any) -> Any:
        self.A[...] = self * other
        return self

    def __ipow__(self, power: Any) -> Any:
        self.A[...] = self**power
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        is_array_first = type(inputs[0]) is np.ndarray and inputs[0].ndim
        if ufunc is np.multiply and method == "__call__" and is_array_first:
            raise TypeError(
                "NumPy does not say whether this is `array * matrix`, a matrix product, or "
                "np.multiply. Write `array @ matrix`, or np.multiply(matrix, array)."
            )
        return on_matrices(ufunc, getattr(ufunc, method), inputs, kwargs)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return on_matrices(func, func, args, kwargs)


def _keeping(name: str) -> Callable[..., Any]:
    def method(self: Matrix, *args: Any, **kwargs: Any) -> Any:
        return _kept(getattr(self.A, name)(*_arrays(args), **kwargs))

    return method


def _reducing(name: str) -> Callable[..., Any]:
    def method(self: Matrix, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
        return _kept(getattr(self.A, name)(axis, *args, **{"keepdims": axis is not None} | kwargs))

    return method


for _name in _METHODS:
    setattr(Matrix, _name, _keeping(_name))
for _name in _REDUCTIONS:
    setattr(Matrix, _name, _reducing(_name))
for _name in ("A", "A1", "H", "I", "T"):
    setattr(Matrix, f"get{_name}", lambda self, get=operator.attrgetter(_name): get(self))
