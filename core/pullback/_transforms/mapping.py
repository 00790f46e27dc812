"""`vmap`: run the function on example 0, and then issue its nodes again for the whole batch."""

from __future__ import annotations

import contextlib
import gc
import operator
import weakref
from collections.abc import Callable
from typing import Any, overload

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import AxisLike
from pullback._base.mode import get_mode, switched
from pullback._base.trees import flatten, flatten_like, unflatten
from pullback._graph import dispatch
from pullback._graph.markers import source, stop_gradient
from pullback._graph.node import NO_SETTINGS, Node
from pullback._graph.operands import common_device, convert, device_of
from pullback._graph.scope import Scope
from pullback._graph.tensor import Tensor, as_array, handle, is_tracked, own_handle, wrap
from pullback._primitives.index_templates import ARRAY
from pullback._registry.backend import Device
from pullback._transforms.arguments import check_callable
from pullback._transforms.batching import is_mapped, reissue
from pullback._transforms.signatures import P, Transformed, Tree
from pullback._transforms.transformed import transformed
from pullback.errors import TrackingError


class Level(Scope):
    """One running call of `vmap`.

    `index` is the example's number, as a mapped integer tensor. Everything mapped descends from
    it: an argument's example is `batch[index]`, so even its gradient is right for each example.
    """

    def __init__(self, transform: str, size: int, device: Device) -> None:
        super().__init__(transform)
        self.size, self.device = size, device
        self._batches: dict[Node, Tensor] = {}
        self._before: dict[int, tuple[weakref.ref[Tensor], Tensor]] = {}
        zero = prim.filled((), 0, np.intp, device)
        self.index: Tensor = dispatch.record(
            source, [zero], NO_SETTINGS, device, zero._value, traced=True, tracked=False
        )
        assert self.index._node is not None
        self.index._node.levels = (self,)
        self._batches[self.index._node] = convert(np.arange(size, dtype=np.intp), device)

    def enter(self, batch: Tensor) -> Tensor:
        """Give the mapped tensor that stands for each row of `batch`."""
        rows = batch if self.size else _stand_in(batch)
        example: Tensor = prim.getitem.apply(rows, self.index.to(rows._device), index=(ARRAY,))
        assert example._node is not None
        self._batches[example._node] = batch if is_tracked(example) else stop_gradient(batch)
        return example

    def note_write(self, tensor: Tensor, new: Tensor) -> None:
        earlier = self._before.get(id(tensor))
        if is_mapped(new._node, self) and (earlier is None or earlier[0]() is not tensor):
            old = wrap(tensor._value, tensor._node, tensor._device)
            self._before[id(tensor)] = weakref.ref(tensor), old

    def run(self, function: Callable[[], Any]) -> tuple[list[Tensor], Any]:
        """Give the leaves and the structure of what `function` returns."""
        quiet = contextlib.nullcontext() if self.size else np.errstate(all="ignore")
        with switched(scopes=(*get_mode().scopes, self), watch=None), quiet:
            leaves, structure = flatten(function())
        try:
            return [handle(convert(y, device_of(y) or self.device)) for y in leaves], structure
        except TypeError as error:
            raise TypeError(f"vmap: the function must return numbers: {error}") from None

    def batches_of(self, outputs: list[Tensor]) -> list[Tensor | None]:
        """Give each output's batch, or None if it is the same for every example."""
        if self._outliving():
            gc.collect()  # a local tensor may be held by nothing but a cycle
            if self._outliving():
                raise TrackingError(
                    "under vmap, a value that differs from example to example was written to a "
                    "captured tensor, which has room for one. The write is undone. Return the "
                    "value from the function, and reduce it over the batch outside."
                )
        roots = [y._node for y in outputs if y._node is not None and is_mapped(y._node, self)]
        batches = iter(reissue(roots, self._batches, self, self.size, vmap))
        return [next(batches) if is_mapped(y._node, self) else None for y in outputs]

    def _outliving(self) -> list[tuple[Tensor, Tensor]]:
        """The tensors that hold a mapped value by a write, each with what it held before."""
        held = [(reference(), old) for reference, old in self._before.values()]
        return [(t, old) for t, old in held if t is not None and is_mapped(t._node, self)]

    def close(self) -> None:
        """From here on, any use of a tensor that is mapped at this level is an error."""
        for tensor, old in self._outliving():
            tensor._rebind(old)
            if old._node is not None and old._node.variable is not None:
                old._node.variable.latest = old._node.serial
        self.closed = True
        del self.index, self._batches  # their nodes point back here
        self._before.clear()  # a task that was started inside the call still tells of its writes


def _stand_in(empty: Tensor) -> Tensor:
    """One row for a batch that has none, with values that most functions accept."""
    shape = empty.shape[1:]
    row = prim.cast(prim.sum.apply(empty, axis=(0,), keepdims=True), empty.dtype)
    if empty.dtype.kind not in "fc":
        return row
    is_square = len(shape) > 1 and shape[-1] == shape[-2]
    ones = convert(np.eye(shape[-1]) if is_square else 1, empty._device, empty.dtype)
    return prim.add.apply(row, ones)


def move_axis(x: Tensor, start: int, end: int) -> Tensor:
    if start == end:
        return x
    axes = [axis for axis in range(x.ndim) if axis != start]
    axes.insert(end, start)
    return prim.transpose.apply(x, axes=tuple(axes))


def _axis(axis: Any, shape: tuple[int, ...], name: str) -> int:
    if isinstance(axis, bool) or not hasattr(axis, "__index__"):
        raise TypeError(f"vmap: {name} must hold an integer or None for each array, not {axis!r}")
    if not -len(shape) <= axis < len(shape):
        hint = " Give None for an argument that is not mapped." if name == "in_axes" else ""
        raise ValueError(f"vmap: {name} names axis {axis} of a value of shape {shape}.{hint}")
    return operator.index(axis) % len(shape)


def _batch_size(batches: dict[int, Tensor], axis_size: int | None) -> int:
    sizes = [len(batch) for batch in batches.values()] + [axis_size] * (axis_size is not None)
    if not sizes:
        raise ValueError("vmap: no argument is mapped. Map one with in_axes, or give axis_size.")
    if len(set(sizes)) > 1:
        raise ValueError(
            f"vmap: the mapped axes must have one size, but their sizes are {sizes}. "
            "Give None in in_axes for an argument that is not mapped."
        )
    return sizes[0]  # type: ignore[return-value]


def _placed(example: Tensor, batch: Tensor | None, axis: AxisLike | None, size: int) -> Tensor:
    if axis is None:
        if batch is not None:
            raise ValueError("vmap: out_axes is None for a result that depends on the example")
        return own_handle(example)  # type: ignore[no-any-return]
    shape = (size, *example.shape)
    if batch is None:
        batch = prim.copy.apply(prim.broadcast_to.apply(example, shape=shape))
    return as_array(own_handle(move_axis(batch, 0, _axis(axis, shape, "out_axes"))))


def _call(
    f: Callable[..., Any], in_axes: Any, out_axes: Any, size: int | None, args: Any, kwargs: Any
) -> Any:
    leaves, structure = flatten((args, kwargs))
    axes = flatten_like(flatten(args)[1], in_axes, "vmap: in_axes", prefix=object)
    axes += [0] * (len(leaves) - len(axes))
    device = common_device([x for x in leaves if isinstance(x, Tensor)][:1], "vmap")
    batches = {}
    for i, (leaf, axis) in enumerate(zip(leaves, axes, strict=True)):
        if axis is not None:
            try:
                batch = handle(convert(leaf, device_of(leaf) or device))
            except TypeError as error:
                raise TypeError(f"vmap: {error}. Give None in in_axes for it.") from None
            batches[i] = move_axis(batch, _axis(axis, batch.shape, "in_axes"), 0)
        elif type(leaf) is np.ndarray and leaf.dtype.kind in "biufc":
            leaves[i] = as_array(convert(leaf, device))  # so that a mapped index can index it

    def on_example() -> Any:
        entered = [level.enter(batches[i]) if i in batches else x for i, x in enumerate(leaves)]
        args, kwargs = unflatten(structure, entered)
        return f(*args, **kwargs)

    level = Level("vmap", _batch_size(batches, size), device)
    try:
        outputs, results = level.run(on_example)
        places = flatten_like(results, out_axes, "vmap: out_axes", prefix=object)
        found = zip(outputs, level.batches_of(outputs), places, strict=True)
        return unflatten(results, [_placed(*each, level.size) for each in found])
    finally:
        level.close()


@overload
def vmap(
    f: Callable[P, Tree], in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None
) -> Transformed[P, Tree]: ...
@overload
def vmap(
    f: Callable[P, Any], in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None
) -> Transformed[P, Any]: ...
def vmap(
    f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None
) -> Callable[..., Any]:
    """Make a function that applies `f` to each example of a batch, without a Python loop.

    Args:
        in_axes: The batch axis of every argument, or a tuple with one for each positional
            argument, nested as deeply as need be. None marks what all examples share.
            Keyword arguments are mapped over axis 0.
        out_axes: Where the batch axis goes in each result. None marks one that has none.
        axis_size: The number of examples, which is needed only if no argument is mapped.
    """
    check_callable("vmap", f)
    if axis_size is not None and operator.index(axis_size) < 0:
        raise ValueError(f"vmap: axis_size must be 0 or more, not {axis_size}")

    def mapped(*args: Any, **kwargs: Any) -> Any:
        return _call(f, in_axes, out_axes, axis_size, args, kwargs)

    return transformed(mapped, vmap, f, in_axes, out_axes, axis_size=axis_size)
