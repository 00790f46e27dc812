"""The tensor: a mutable handle on an immutable value and the node that made it."""

from __future__ import annotations

import functools
import math
import numbers
import sys
from abc import ABCMeta
from collections.abc import Callable, Iterable
from types import FrameType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from pullback._base.annotations import TensorLike as TensorLike
from pullback._base.mode import get_mode
from pullback._base.trees import LEAF_TYPES
from pullback._graph.yielding import is_sparse_operator, needs_graph
from pullback._speedups import twin

if TYPE_CHECKING:
    from pullback._graph.node import Node, Pending
    from pullback._graph.tensor_types import TensorMethods
    from pullback._graph.views import Link
    from pullback._registry.backend import Array, Device
else:
    TensorMethods = object

PYTHON_SCALARS = frozenset({float, int, bool, complex})


class NoLengthError(TypeError, AttributeError):
    """`len` must raise the first, and `hasattr` must meet the second."""


def _length(tensor: Tensor) -> int:
    if not tensor.shape:
        raise TypeError("len() of a tensor with no axes")
    return tensor.shape[0]


class _Length:
    """`Tensor.__len__`, which `hasattr` does not find on a scalar, as it does not on NumPy's."""

    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> Callable[..., int]:
        if tensor is None:
            return _length
        if shape := tensor._value.shape:
            return shape[0].__index__
        if tensor._rebinds:
            raise NoLengthError("a scalar has no len(). For a Python number, call .item().")
        return functools.partial(_length, tensor)


class Tensor(TensorMethods):
    """An array that gradients flow through. Make one with `pb.tensor`."""

    # Its methods are functions of the layers above, which `pullback._api.methods` attaches.
    __slots__ = ("__weakref__", "_device", "_link", "_node", "_rebinds", "_value", "_version")

    _value: Array
    """While it is traced, a `Pending` stands in, which has only the shape and the dtype."""
    _node: Node | None
    """None for a constant."""
    _device: Device
    _version: int
    """Counts the writes, so that views can tell when they are out of date."""
    _rebinds: Any
    """True if with no axes it acts as a NumPy scalar, and not as a 0-d array: `+=` makes a new
    tensor, and it is a `numbers.Number`. "only" stands for the first without the second."""
    _link: Link
    """Set only on a view."""

    _advise: ClassVar[Callable[[FrameType], tuple[str | None, str]]]
    """Names the function that a frame calls, and says whether `pb.adopt` would serve it."""
    _operate: Callable[[str, object], Any]
    """Hands the tensor to a method of what stands in for a library's object."""

    __array_priority__ = 1000.0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("make a tensor with pb.tensor(data), not with pb.Tensor(...)")

    def _apparent_class(self) -> type:
        """Make a scalar a `numbers.Number`, and so a scalar to `np.isscalar`.

        `isinstance` asks for `__class__` whenever `type` does not match. So every result can be
        of one type, which keeps ops quick; but a failing `isinstance` costs this call.
        """
        if self._rebinds is not True or self._value.shape:
            return type(self)
        if self._node is not None and is_sparse_operator(sys._getframe(1)) and needs_graph(self):
            return type(self)
        kind = self._value.dtype.kind
        apparent = _SCALAR_CLASSES["i" if kind == "b" and type(self) is Weak else kind]
        # An ABC goes on to ask for the type, by which a tensor is `Sized`. `pytest.approx` would
        # then take a plain number for a sequence, so that becomes what it appears to be.
        is_plain_number = type(self) is Tensor and self._node is None and get_mode().tracer is None
        if is_plain_number and sys._getframe(1).f_code is ABCMeta.__instancecheck__.__code__:
            self.__class__ = apparent
        return apparent

    if not TYPE_CHECKING:
        __class__ = property(_apparent_class, vars(object)["__class__"].__set__)

    def _plain(self) -> Tensor:
        """Give the present value as a tensor that ops can take as it is."""
        return self

    def _array(self) -> Tensor:
        """Give the same memory with an array's operators, as `np.asarray` does for a subclass."""
        return self

    def _rebind(self, new: Tensor) -> None:
        """Every change of a tensor's value or node comes through here, so a tracer misses none."""
        if (tracer := get_mode().tracer) is None:
            self._point_at(new)
        else:
            tracer.rebind(self, new)

    def _point_at(self, new: Tensor) -> None:
        self._value, self._node = new._value, new._node
        self._version += 1

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._value.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The elements' type, as a NumPy dtype on every device."""
        return self._value.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._value.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._value.shape)

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes of all the elements."""
        return self.size * self.itemsize

    @property
    def device(self) -> Device:
        """The device's name, such as "cpu" or "cuda:0"."""
        return self._device

    __len__ = _Length()


class Weak(Tensor):
    """A Python number that a transform has wrapped. It takes its neighbours' dtype and device."""

    __slots__ = ()
    _narrowed: Callable[[np.dtype[Any]], Tensor]
    """Casts an integer, with an error if it does not fit. `_api` attaches it."""


class _Scalar(Tensor):
    """What a scalar tensor appears to be."""

    __slots__ = ()
    __len__ = __iter__ = __contains__ = None  # type: ignore[assignment]

    def __getattribute__(self, name: str) -> Any:
        if name == "__len__":  # an ABC wants it to be None, and `hasattr` wants it missing
            raise AttributeError(name)
        return super().__getattribute__(name)

    def _plain(self) -> Tensor:
        if get_mode().tracer is None:
            return wrap(self._value, self._node, self._device)
        self.__class__ = Tensor  # type: ignore[assignment]  # a tracer knows it by its identity
        return self


def _scalar_class(number: ABCMeta) -> type:
    return number.register(type("Tensor", (_Scalar,), {"__slots__": (), "__module__": __name__}))


_SCALAR_CLASSES = {
    "b": _scalar_class(numbers.Number),  # NumPy's bool is no number, but `np.isscalar` needs one
    **dict.fromkeys("iu", _scalar_class(numbers.Integral)),
    "f": _scalar_class(numbers.Real),
    "c": _scalar_class(numbers.Complex),
}
new_object = object.__new__
LEAF_TYPES.add(Tensor)


@twin
def wrap(value: Array | Pending, node: Node | None, device: Device) -> Tensor:
    tensor = new_object(Tensor)
    tensor._value = value  # type: ignore[assignment]
    tensor._node = node
    tensor._device = device
    tensor._version = 0
    tensor._rebinds = True
    return tensor


def handle(tensor: Tensor) -> Tensor:
    """Make a second handle on the same value, which writes to the first do not move."""
    tensor = tensor._plain()
    if (tracer := get_mode().tracer) is not None:
        return tracer.handle(tensor)
    return wrap(tensor._value, tensor._node, tensor._device)


def as_array(tensor: Tensor) -> Tensor:
    """Make a new tensor act as an array, and not as a scalar, even if it has no axes."""
    tensor._rebinds = False
    return tensor


def never_scalar(tensor: Tensor) -> Tensor:
    """Give an array as it is, and for a scalar an array with no axes, as `np.asarray` does."""
    return as_array(handle(tensor)) if is_scalar(tensor) else tensor


def as_objective(tensor: Tensor) -> Tensor:
    """Keep a new scalar from passing for a number, if it has no gradient left to give.

    SciPy's optimisers then convert it. They would compute with a number, and return tensors.
    """
    if tensor._rebinds and not is_tracked(tensor):
        tensor._rebinds = "only"
    return tensor


def is_scalar(tensor: Tensor) -> bool:
    """Whether it stands for a NumPy scalar or a Python number, and not for an array."""
    return tensor._rebinds and not tensor._value.shape


def is_tracked(tensor: Tensor) -> bool:
    node = tensor._node
    return node is not None and node.tracked


def tracked_nodes(tensors: Iterable[Tensor]) -> list[Node]:
    """List the nodes of those that are tracked."""
    return [node for x in tensors if (node := x._node) is not None and node.tracked]


def own_handle(thing: object) -> Any:
    """Give a tensor that can be written to with no effect on another gradient, or on a variable."""
    if type(thing) is tuple:
        return tuple(map(own_handle, thing))
    if not isinstance(thing, Tensor):
        return thing
    if (node := thing._node) is None or node.variable is None:
        return handle(thing)
    return node.op._identity.apply(thing)
