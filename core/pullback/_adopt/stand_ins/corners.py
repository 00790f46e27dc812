"""The parts of NumPy that are objects, or that never hand a call to anyone."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

import pullback as pb
from pullback._adopt.calls import always, is_tensor, leaves, needs_tensor, on_arrays, recover_from
from pullback._adopt.stand_ins.filling import fillable
from pullback._adopt.suspicions import check_equality
from pullback._api.adopted import as_number
from pullback._graph.conversion import users_frame
from pullback._graph.operands import common_device
from pullback._graph.tensor import PYTHON_SCALARS, Tensor, Weak, is_scalar
from pullback._graph.tracer import is_compiling
from pullback._ops.indexing import gathered_view
from pullback._ops.layout import strides_of


def _spread(item: Any) -> Any:
    """Give the values of a slice as `np.r_` and `np.mgrid` read it."""
    if not isinstance(item, slice):
        return item
    start, step = 0 if item.start is None else item.start, 1 if item.step is None else item.step
    if np.iscomplexobj(step):
        return pb.linspace(start, item.stop, int(abs(step)))
    return pb.arange(start, item.stop, step)


class _Indexed:
    """An object such as `np.r_`, whose arguments come in square brackets."""

    def __init__(self, original: Any, own: Callable[[Any, Any], Any]) -> None:
        self._original, self._own = original, own

    @always
    def __getitem__(self, key: Any) -> Any:
        items = key if type(key) is tuple else (key,)
        parts = [(x.start, x.stop, x.step) if isinstance(x, slice) else x for x in items]
        if any(map(needs_tensor, leaves(parts))):
            return self._own(self._original, key)
        return fillable(on_arrays(self._original.__getitem__, (key,), {}))


def _joined(original: Any, key: Any) -> Tensor:
    """NumPy joins the positions of the elements, so every directive means what it does there."""
    items = [*map(_spread, key if type(key) is tuple else (key,))]
    directives = [items.pop(0)] if type(items[0]) is str else []
    if directives in (["r"], ["c"]):
        raise TypeError("an np.matrix cannot hold a gradient. Use an array with two axes.")
    device = common_device(items, "np.r_")
    parts = [pb.asarray(item, device=device) for item in items]
    weak = (Weak, *PYTHON_SCALARS)
    dtype = np.result_type(
        *[
            part.dtype.type(0).item() if type(item) in weak else part.dtype
            for item, part in zip(items, parts, strict=True)
        ]
    )
    ends = np.cumsum([part.size for part in parts])
    numbered = [
        np.arange(end - part.size, end).reshape(part.shape)
        for end, part in zip(ends, parts, strict=True)
    ]
    positions = original[*directives, *numbered]
    flat = pb.concatenate([part.astype(dtype, copy=False).ravel() for part in parts])
    is_in_order = np.array_equal(positions.ravel(), np.arange(flat.size))
    return flat.reshape(positions.shape) if is_in_order else flat[positions]


def _grid(original: Any, key: Any) -> Any:
    if type(key) is not tuple:
        return _spread(key)
    axes = pb.meshgrid(
        *[_spread(item) * 1.0 for item in key], indexing="ij", sparse=original.sparse
    )
    return tuple(axes) if original.sparse else pb.stack(axes)


@always
class _Vectorized:
    """Runs the function of an `np.vectorize` on each element, and stacks what it returns."""

    def __init__(self, original: np.vectorize) -> None:
        self._original = original

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not is_compiling() and not any(map(needs_tensor, leaves((args, kwargs)))):
            try:
                return fillable(on_arrays(self._original, args, kwargs))
            except Exception as error:  # the function may close over a tensor
                if not recover_from(error):
                    raise
        return self._loop(dict(enumerate(args)) | kwargs)

    def _loop(self, given: dict[Any, Any]) -> Any:
        function, signature = self._original.pyfunc, self._original.signature
        arrays = {
            key: pb.asarray(x) if any(map(is_tensor, leaves(x))) else np.asarray(x)
            for key, x in given.items()
            if key not in self._original.excluded
        }
        inputs = re.findall(r"\((.*?)\)", signature.partition("->")[0]) if signature else []
        cores = [len(re.findall(r"\w+", each)) for each in inputs] or [0] * len(arrays)
        outer = {key: x.ndim - core for (key, x), core in zip(arrays.items(), cores, strict=True)}
        shape = np.broadcast_shapes(*[x.shape[: outer[key]] for key, x in arrays.items()])
        if 0 in shape:
            raise ValueError("np.vectorize cannot be differentiated on inputs of size 0")
        arrays = {
            key: np.broadcast_to(x, shape + x.shape[outer[key] :]) for key, x in arrays.items()
        }
        results = []
        for position in np.ndindex(shape):
            call = given | {key: self._element(x[position]) for key, x in arrays.items()}
            args = [call.pop(key) for key in given if type(key) is int]
            results.append(function(*args, **call))
        several = isinstance(results[0], tuple)
        columns = list(zip(*results, strict=True)) if several else [results]
        dtypes = self._original.otypes or [np.asarray(_like(each[0])).dtype for each in columns]
        stacked = [pb.asarray(each).astype(t) for each, t in zip(columns, dtypes, strict=True)]
        outputs = [each.reshape(shape + each.shape[1:]) for each in stacked]
        return tuple(outputs) if several else outputs[0]

    def _element(self, x: Any) -> Any:
        if self._original.signature is not None:
            return x
        return as_number(x, "np.vectorize") if is_tensor(x) else np.asarray(x).item()


def _like(result: Any) -> Any:
    """NumPy takes the dtype from the first result, even if that truncates the others."""
    return np.zeros(0, pb.asarray(result).dtype)


def _chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Tensor:
    x = pb.asarray(a, dtype, order)
    if not pb.isfinite(x).all():
        raise ValueError("array must not contain infs or NaNs")
    return x


@always
def _fromiter(iter: Any, dtype: Any, count: int = -1, *, like: Any = None) -> Any:
    items = [*itertools.islice(iter, count if count >= 0 else None)]
    if not any(map(needs_tensor, leaves(items))):
        return fillable(on_arrays(np.fromiter, (items, dtype, count), {}))
    if len(items) < count:
        raise ValueError(f"np.fromiter was to read {count} items, and there are {len(items)}")
    dtype = np.dtype(dtype)
    return pb.asarray(items, dtype.base).reshape(len(items), *dtype.shape)


def _offsets(shape: Any, strides: Any) -> Any:
    return np.tensordot(strides, np.indices(shape), 1)


def _as_strided(
    x: Any, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Tensor:
    """Gather the elements that the strides reach. The result follows `x`, and takes no write."""
    x = pb.asarray(x)
    own = _offsets(x.shape, strides_of(x)).ravel()
    strides = strides_of(x) if strides is None else strides
    wanted = _offsets(x.shape if shape is None else shape, strides)
    if not np.isin(wanted, own).all():
        raise ValueError("as_strided of a tensor cannot reach outside its elements")
    order = np.argsort(own)
    source = x if x.ndim else x[None]
    positions = order[np.searchsorted(own[order], wanted)]
    return gathered_view(source, np.unravel_index(positions, source.shape))


class _Draws:
    """Draws that have gradients. Each takes the same numbers from the stream as NumPy's."""

    def __init__(self, generator: Any) -> None:
        self._generator = generator

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return loc + scale * self._generator.standard_normal(_size(size, loc, scale))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return low + (high - low) * self._generator.random(_size(size, low, high))

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return pb.exp(self.normal(mean, sigma, size))

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return pb.multiply(scale, self._generator.standard_exponential(_size(size, scale)))

    def permutation(self, x: Any, axis: int = 0) -> Any:
        x = pb.asarray(x)
        if not x.ndim:
            return self._generator.permutation(int(x))
        return pb.take(x, self._generator.permutation(x.shape[axis]), axis)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """NumPy's would swap the rows of a tensor as it does a list's, and so repeat some."""
        if is_tensor(x):
            x[...] = self.permutation(x, axis)
        else:
            self._generator.shuffle(x)


def _size(size: Any, *parameters: Any) -> Any:
    return np.broadcast_shapes(*map(pb.shape, parameters)) or None if size is None else size


def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    check_equality(a1, a2, users_frame()[0])
    return pb.array_equal(a1, a2, equal_nan)


OWN: dict[str, Any] = {
    "array_equal": _array_equal,
    "as_strided": _as_strided,
    "asarray": pb.asanyarray,  # a scalar becomes an array with no axes
    "asarray_chkfinite": _chkfinite,
    "c_": _Indexed(np.c_, _joined),
    "fromiter": _fromiter,
    "isscalar": lambda element: is_tensor(element) and bool(is_scalar(element)),
    "mgrid": _Indexed(np.mgrid, _grid),
    "ogrid": _Indexed(np.ogrid, _grid),
    "poly1d": lambda c, *args, **kwargs: np.poly1d(pb.asarray(c), *args, **kwargs),
    "r_": _Indexed(np.r_, _joined),
    "row_stack": pb.vstack,
    **{name: getattr(_Draws(np.random), name) for name in vars(_Draws) if name[0] != "_"},
}
"""By name, what has no function of that name in pullback, or needs another."""

CONVERTERS: dict[type, Any] = {
    np.random.Generator: _Draws,
    np.random.RandomState: _Draws,
    np.vectorize: _Vectorized,
}
