"""What SciPy's sparse classes share, for matrices of tensors.

Every format stores a value, a row and a column for each entry. A format decides their order, and so
what `data` is. A vector, which only an index makes, is stored as one row.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback.extend import as_matrix
from pullback_scipy._common import Array, dense_tensor, scipy
from pullback_scipy._operands import device_of
from pullback_scipy._pattern import Pattern, sides_of, summed_at
from pullback_scipy._sparse import SparseMatrix, standing_for
from pullback_scipy._unsupported import refuses
from pullback_scipy.sparse._entries import Entries
from pullback_scipy.sparse._indexing import Editable, Selection

CLASSES: dict[tuple[str, bool], type[Sparse]] = {}
"""By the format, and by whether `*` is the matrix product."""
_KEEPING_ZERO = (
    "arcsin", "arcsinh", "arctan", "arctanh", "ceil", "deg2rad", "expm1", "floor", "log1p",
    "rad2deg", "rint", "sign", "sin", "sinh", "sqrt", "tan", "tanh", "trunc",
)  # fmt: skip


def issparse(x: Any) -> bool:
    """Tell whether it is a sparse matrix, ours or SciPy's."""
    return isinstance(x, SparseMatrix) or bool(scipy("sparse").issparse(x))


def class_for(format: str, is_matrix: bool) -> type[Sparse]:
    if (format, is_matrix) not in CLASSES:
        formats = sorted({name for name, _ in CLASSES})
        raise ValueError(
            f"a sparse matrix of tensors has one of {formats} for a format: {format!r}"
        )
    return CLASSES[format, is_matrix]


def as_sparse(x: Any, device: str | None = None) -> Sparse:
    """Give any sparse matrix as one of these classes. A dense one becomes a `coo_array`."""
    if isinstance(x, Sparse):
        return x
    if not issparse(x):
        with pb.device(device or pb.default_device()):
            dense = dense_tensor(x)
        if dense.ndim > 2:
            raise ValueError(f"a sparse matrix of tensors has at most two axes, not {dense.ndim}")
        return CLASSES["coo", False]._of(*Entries.of_dense(dense))
    if isinstance(x, SparseMatrix):
        base, kind = x, CLASSES["coo", False]
    else:
        base = standing_for(x, device or pb.default_device())
        format = "csr" if x.format == "bsr" else x.format
        kind = CLASSES[format, isinstance(x, scipy("sparse").spmatrix)]
    found = kind._of(base.values, base._pattern)
    found._factors, found._is_transposed = base._factors, base._is_transposed
    found._is_vector = len(x.shape) == 1
    return found


def _of_dense(dense: Tensor, is_matrix: bool) -> Sparse:
    found = CLASSES["coo", is_matrix]._of(*Entries.of_dense(dense))
    found._is_vector = dense.ndim == 1
    return found


def _is_scalar(x: Any) -> bool:
    return (not issparse(x) and np.isscalar(x)) or getattr(x, "shape", None) == ()


def _in_kind_of(dense: Any, product: Tensor) -> Tensor:
    """The product with an `np.matrix`, or with a tensor that acts as one, is another."""
    return as_matrix(product) if hasattr(dense, "getA") else product


def _compared(compare: Callable[[Any, Any], Any]) -> Callable[[Sparse, Any], Any]:
    """A comparison has no gradient, so SciPy makes it."""

    def frozen(x: Any) -> Any:
        if isinstance(x, SparseMatrix):
            return x.with_values(x.values.detach()).to_scipy()
        return x.detach().numpy()[()] if isinstance(x, Tensor) else x

    return lambda self, other: compare(frozen(self.asformat("csr")), frozen(other))


class Sparse(Editable):
    """The methods of SciPy's sparse arrays and matrices."""

    format: ClassVar[str]
    _is_matrix: ClassVar[bool]
    _is_vector = False

    def __init_subclass__(cls) -> None:
        if hasattr(cls, "format") and hasattr(cls, "_is_matrix"):
            CLASSES.setdefault((cls.format, cls._is_matrix), cls)
            pb.tree.register(cls, cls._flatten, cls._unflatten)

    def _flatten(self) -> tuple[list[Tensor], tuple[Pattern, bool]]:
        return [self.values], (self._pattern, self._is_vector)

    @classmethod
    def _unflatten(cls, static: tuple[Pattern, bool], children: Any) -> Self:
        matrix = cls._of(children[0], static[0])
        matrix._is_vector = static[1]
        return matrix

    def _like(self, entries: Entries, format: str | None = None) -> Sparse:
        """Give a matrix of this family, with the entries in the order that its format needs."""
        kind = class_for(format or self.format, self._is_matrix)
        if kind.format != "coo":
            entries = entries.sorted(by_columns=kind._by_columns)
        matrix = kind._of(*entries)
        matrix._is_vector = self._is_vector and entries.pattern.shape == self._stored.shape
        return matrix

    def _sorted(self) -> Entries:
        return self._settled().sorted()

    def _operand(self, other: Any) -> Sparse:
        return as_sparse(other, self.values.device)

    @property
    def _result_format(self) -> str:
        return "csc" if self._by_columns else "csr"

    def _solve(self, caller: str, b: Any) -> Tensor:
        """SuperLU works on the host, for any device, as it does in CuPy's `splu`."""
        values, right = self.values, self._dense(b)
        if values.device == right.device == "cpu":
            return super()._solve(caller, right)
        at_home = SparseMatrix._of(values.to("cpu"), self._pattern)
        at_home._factors, at_home._is_transposed = self._factors, self._is_transposed
        return at_home._solve(caller, right.to("cpu")).to(device_of(values, right))

    # What it holds

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._stored.shape[self._is_vector :]

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values."""
        return self._room.dtype

    @property
    def nnz(self) -> int:
        """The number of stored entries, with any zeros among them."""
        return len(self._stored) + len(self._added)

    size = nnz

    def getnnz(self, axis: int | None = None) -> Any:
        """Count the stored entries, in all or along an axis."""
        if axis is None:
            return self.nnz
        pattern = self._pattern.T if self._axis(axis) == 0 else self._pattern
        return np.bincount(pattern.rows, minlength=pattern.shape[0])

    def count_nonzero(self, axis: int | None = None) -> Any:
        """Count the elements that are not zero."""
        return (self != 0).count_nonzero(axis)

    def nonzero(self) -> tuple[Array, ...]:
        """Give the indices of the elements that are not zero."""
        is_nonzero = (self.values != 0).numpy()
        return (self.rows[is_nonzero], self.columns[is_nonzero])[self._is_vector :]

    def eliminate_zeros(self) -> None:
        """Drop the stored zeros, unless the values are tracked, mapped or traced."""
        self._hold(*self._settled().pruned())

    def sort_indices(self) -> None:
        """Sort the entries, and add up those that share a place."""
        self.sum_duplicates()

    def __len__(self) -> int:
        raise TypeError("the length of a sparse matrix is ambiguous. Use nnz or shape[0].")

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(self.shape[0]))

    # Conversions

    def with_values(self, values: Any) -> Self:
        """Give a matrix with other values at the same positions."""
        other = super().with_values(values)
        other._is_vector = self._is_vector
        return other

    def copy(self) -> Self:
        """Give a matrix that no write to this one changes."""
        return self.with_values(self.values.copy())

    __copy__ = copy

    def astype(self, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> Sparse:
        """Give the matrix with another dtype."""
        if np.dtype(dtype) == self.dtype:
            return self.copy() if copy else self
        entries = self._settled().sorted(by_columns=self._by_columns)
        return self._like(entries._replace(values=entries.values.astype(dtype, casting=casting)))

    def asformat(self, format: str | None, copy: bool = False) -> Sparse:
        """Give the matrix in a format. Any but "coo" adds up the entries that share a place."""
        if format is None or format == self.format:
            return self.copy() if copy else self
        entries = Entries(self.values.copy(), self._pattern)
        is_pruned = self.format in ("dia", "dok", "lil")  # in SciPy, these hold no zeros
        return self._like(entries.pruned() if is_pruned else entries, format)

    def to_scipy(self) -> Any:
        """Give SciPy's matrix of the same class, through which no gradient flows."""
        stored = self._pattern.holding(self.values.numpy()).copy().reshape(self.shape)
        family = "matrix" if self._is_matrix else "array"
        return getattr(scipy("sparse"), f"{self.format}_{family}")(stored)

    @refuses("order", "out")
    def toarray(self, order: str | None = None, out: Any = None) -> Tensor:
        """Give the dense tensor."""
        dense = super().toarray()
        return dense[0] if self._is_vector else dense

    def todense(self, order: str | None = None, out: Any = None) -> Any:
        """Give the dense tensor, which for the family of the matrices acts as an `np.matrix`."""
        return self._dense_result(self.toarray(order, out))

    def _dense_result(self, dense: Tensor) -> Any:
        return as_matrix(dense) if self._is_matrix else dense

    @property
    def T(self) -> Sparse:
        """The transpose, which shares this matrix's factors."""
        return self.transpose()

    def transpose(self, axes: Any = None, copy: bool = False) -> Sparse:
        """Give the transpose."""
        if axes is not None and tuple(axes) != (1, 0)[self._is_vector :]:
            raise ValueError(f"a sparse matrix is transposed by swapping its axes, not by {axes}")
        source = self.copy() if copy else self
        if self._is_vector:
            return source
        if format := {"coo": "coo", "csc": "csr", "csr": "csc"}.get(self.format):
            return source._transposed_as(CLASSES[format, self._is_matrix])
        return self._like(Entries(self.values.copy(), self._pattern.T))

    def reshape(self, *shape: Any, order: str = "C", copy: bool = False) -> Sparse:
        """Give the same elements in another shape."""
        marks = scipy("sparse").coo_array(self._pattern.holding(np.ones(self.nnz, bool)))
        moved = marks.reshape(*shape, order=order)
        if moved.ndim > 2 or (self._is_matrix and moved.ndim < 2):
            raise ValueError(f"a {type(self).__name__} cannot take the shape {moved.shape}")
        pattern = Pattern(moved.row.copy(), moved.col.copy(), sides_of(moved.shape))
        found = self._like(Entries(self.values.copy(), pattern), "coo")
        found._is_vector = moved.ndim == 1
        return found

    # Elements

    def __getitem__(self, index: Any) -> Any:
        chosen = Selection.of(index, self.shape)
        if not chosen.shape:
            return self._elements(chosen)
        if not chosen.is_block and len(chosen.shape) == 1 and self.format not in ("dok", "lil"):
            elements = self._elements(chosen)
            return self._dense_result(elements[None]) if self._is_matrix else elements
        block = self._block(chosen)
        if self._is_matrix or len(chosen.shape) == 2:
            return self._like(block)
        vector = CLASSES["coo", False]._of(
            *(block.T if block.pattern.shape[0] != 1 else block).sorted()
        )
        vector._is_vector = True
        return vector

    def __setitem__(self, index: Any, value: Any) -> None:
        value = as_sparse(value, self._room.device) if issparse(value) else value
        self._assign(Selection.of(index, self.shape), value)

    def diagonal(self, k: int = 0) -> Tensor:
        """Give the elements of a diagonal."""
        values, pattern = self._settled().where(self.columns - self.rows == k)
        length = min(pattern.shape[0] + min(k, 0), pattern.shape[1] - max(k, 0))
        return summed_at(np.minimum(pattern.rows, pattern.columns), values, max(length, 0))

    def trace(self, offset: int = 0) -> Tensor:
        """Add up a diagonal."""
        return self.diagonal(offset).sum()

    # Reductions

    def _axis(self, axis: Any) -> int | None:
        """Give the one axis of a matrix that is reduced, or None for all."""
        if axis is None:
            return None
        axes = np.lib.array_utils.normalize_axis_tuple(axis, self.ndim)
        return None if len(axes) == self.ndim else int(axes[0])

    @refuses("out")
    def sum(self, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        """Add up the elements, in all or along an axis."""
        values = self.values.astype(dtype or np.zeros(0, self.dtype).sum().dtype, copy=False)
        if (along := self._axis(axis)) is None:
            return values.sum()
        pattern = self._pattern.T if along == 0 else self._pattern
        totals = summed_at(pattern.rows, values, pattern.shape[0])
        return self._dense_result(pb.expand_dims(totals, along)) if self._is_matrix else totals

    @refuses("out")
    def mean(self, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        """Average the elements, with the zeros."""
        along = self._axis(axis)
        count = np.prod(self.shape).item() if along is None else self.shape[along]
        means = (self / count).sum(axis)
        return means if dtype is None else means.astype(dtype)

    def _extreme(self, pick: Any, axis: Any) -> Any:
        values, pattern = self._sorted()
        if (along := self._axis(axis)) is None:
            has_gaps = len(pattern) < np.prod(self.shape)
            return pick.reduce(pb.pad(values, (0, int(has_gaps))))
        lines = pattern.T if along == 0 else pattern
        counts = np.bincount(lines.rows, minlength=lines.shape[0])
        gaps = np.flatnonzero(counts < lines.shape[1])
        owners = np.concatenate([lines.rows, gaps])
        order = np.argsort(owners, kind="stable")
        starts = np.searchsorted(owners[order], np.arange(lines.shape[0]))
        found = pick.reduceat(pb.pad(values, (0, len(gaps)))[order], starts)
        return _of_dense(
            pb.expand_dims(found, along) if self._is_matrix else found, self._is_matrix
        )

    @refuses("out", "explicit")
    def max(self, axis: Any = None, out: Any = None, *, explicit: bool = False) -> Any:
        """Give the largest element, in all or along an axis."""
        return self._extreme(pb.maximum, axis)

    @refuses("out", "explicit")
    def min(self, axis: Any = None, out: Any = None, *, explicit: bool = False) -> Any:
        """Give the smallest element, in all or along an axis."""
        return self._extreme(pb.minimum, axis)

    # Arithmetic

    def _mapped(self, f: Callable[[Tensor], Tensor]) -> Sparse:
        """Apply a function that keeps zero, and need not be linear."""
        values, pattern = self._settled().sorted(by_columns=self._by_columns)
        return self._like(Entries(f(values), pattern))

    def __abs__(self) -> Sparse:
        return self._mapped(pb.abs)

    def __pos__(self) -> Self:
        return self.copy()

    def power(self, n: Any, dtype: Any = None) -> Sparse:
        """Raise each stored element to a power."""
        if not _is_scalar(n) or (not isinstance(n, Tensor) and n == 0):
            raise NotImplementedError(
                "power takes a number other than 0, which would fill a matrix"
            )
        return (self if dtype is None else self.astype(dtype))._mapped(lambda values: values**n)

    def conjugate(self, copy: bool = True) -> Self:
        """Give the complex conjugate."""
        return self.with_values(pb.conj(self.values))

    conj = conjugate

    @property
    def real(self) -> Self:
        """The real part."""
        return self.with_values(self.values.real)

    @property
    def imag(self) -> Self:
        """The imaginary part."""
        return self.with_values(self.values.imag)

    def __add__(self, other: Any) -> Any:
        if _is_scalar(other):
            if isinstance(other, Tensor) or other != 0:
                raise NotImplementedError(
                    "adding a number would fill a sparse matrix: use toarray()"
                )
            return self.copy()
        if not issparse(other):
            dense = pb.broadcast_to(self._dense(other), self.shape)
            return self._dense_result(self.toarray() + dense)
        other = self._operand(other)
        if other.shape == self.shape and other._pattern == self._pattern:
            total = Entries(self.values + other.values, self._pattern)
        else:
            joined = super().__add__(other)
            total = Entries(joined.values, joined._pattern)
        return self._like(total.sorted(by_columns=self._by_columns).pruned(), self._result_format)

    def __radd__(self, other: Any) -> Any:
        return self._operand(other) + self if issparse(other) else self + other

    def __sub__(self, other: Any) -> Any:
        return self + -(other if issparse(other) or _is_scalar(other) else self._dense(other))

    def __rsub__(self, other: Any) -> Any:
        return (-self).__radd__(other)

    def _spread(self, other: Any) -> Tensor:
        """Give a dense operand's element at each entry."""
        dense = pb.atleast_2d(self._dense(other))
        if np.broadcast_shapes(dense.shape, self._pattern.shape) != self._pattern.shape:
            raise ValueError(f"shape {dense.shape} does not fit a sparse matrix of {self.shape}")
        places = self.rows, self.columns
        return dense[*(x if n > 1 else 0 * x for x, n in zip(places, dense.shape, strict=True))]

    def multiply(self, other: Any) -> Sparse:
        """Multiply element by element. A dense operand or a sparse vector may broadcast."""
        if _is_scalar(other):
            return self.with_values(self.values * other)
        if issparse(other):
            other = self._operand(other)
            if other._pattern.shape != self._pattern.shape:
                return self.multiply(other.toarray()).asformat(self._result_format)
            ours, theirs = self._sorted(), other._sorted()
            values, pattern = ours.where(theirs.pattern.find(ours.pattern.keys) >= 0)
            shared = Entries(values * theirs.at(pattern.keys), pattern)
            return self._like(shared.pruned(), self._result_format)
        dense = self._dense(other)
        if np.broadcast_shapes(dense.shape, self._pattern.shape) != self._pattern.shape:
            return self._like(Entries.of_dense(self.toarray() * dense), "coo")
        return self._like(Entries(self.values * self._spread(dense), self._pattern), "coo")

    def __truediv__(self, other: Any) -> Any:
        if _is_scalar(other):
            return self.with_values(self.values / other)
        if issparse(other):
            return self._dense_result(self.toarray() / self._operand(other).toarray())
        return self._like(Entries(self.values / self._spread(other), self._pattern), "coo")

    def __imul__(self, other: Any) -> Any:
        if not _is_scalar(other):
            return NotImplemented
        self.values *= other
        return self

    def __itruediv__(self, other: Any) -> Any:
        if not _is_scalar(other):
            return NotImplemented
        self.values /= other
        return self

    def _either(self, pick: Any, other: Any) -> Any:
        if not issparse(other):
            found = pick(self.toarray(), self._dense(other))
            return self._like(Entries.of_dense(found), self._result_format)
        ours, theirs = self._sorted(), self._operand(other)._sorted()
        if (shape := ours.pattern.shape) != theirs.pattern.shape:
            raise ValueError(f"sparse matrices of shapes {self.shape} and {other.shape} differ")
        keys = np.union1d(ours.pattern.keys, theirs.pattern.keys)
        picked = Entries(pick(ours.at(keys), theirs.at(keys)), Pattern.of_keys(keys, shape))
        return self._like(picked.pruned(), self._result_format)

    def maximum(self, other: Any) -> Any:
        """Give the larger of each two elements."""
        return self._either(pb.maximum, other)

    def minimum(self, other: Any) -> Any:
        """Give the smaller of each two elements."""
        return self._either(pb.minimum, other)

    def __matmul__(self, other: Any) -> Any:
        if _is_scalar(other):
            raise ValueError("@ takes no number. To scale a sparse matrix, use *.")
        if not issparse(other):
            found = super().__matmul__(other)
            return found[0] if self._is_vector else _in_kind_of(other, found)
        other = self._operand(other)
        if self._is_vector or other._is_vector:
            found = self @ other.toarray() if other._is_vector else self.toarray() @ other
            return _of_dense(found, False) if found.ndim else found
        terms = self.asformat(self._result_format)._times_sparse(other.asformat("csr"))
        total = Entries(terms.values, terms._pattern).sorted(by_columns=self._by_columns)
        return self._like(total.pruned(), self._result_format)

    def __rmatmul__(self, other: Any) -> Any:
        if issparse(other):
            return self._operand(other) @ self
        if self._is_vector:
            return self._dense(other) @ self.toarray()
        return _in_kind_of(other, super().__rmatmul__(other))

    def dot(self, other: Any) -> Any:
        """Give the matrix product, or the multiple by a number."""
        return self.multiply(other) if _is_scalar(other) else self @ other

    __eq__, __ne__ = _compared(operator.eq), _compared(operator.ne)
    __lt__, __le__ = _compared(operator.lt), _compared(operator.le)
    __gt__, __ge__ = _compared(operator.gt), _compared(operator.ge)


def _attach(name: str, summary: str, method: Callable[..., Any]) -> None:
    method.__name__, method.__doc__ = name, summary
    setattr(Sparse, name, method)


def _converter(format: str) -> Callable[..., Sparse]:
    return lambda self, copy=False: self.asformat(format, copy)


def _elementwise(name: str) -> Callable[..., Sparse]:
    return lambda self: self._mapped(getattr(pb, name))


for _name in ("coo", "csc", "csr", "dia", "dok", "lil"):
    _attach(f"to{_name}", f"Give the matrix in {_name.upper()} format.", _converter(_name))
for _name in _KEEPING_ZERO:
    _attach(_name, f"Apply `{_name}` to each element.", _elementwise(_name))
