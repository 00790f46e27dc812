"""Taking a call's arguments and results apart, and putting them together again."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from pullback._graph.operands import common_device, convert
from pullback._graph.tensor import Tensor, as_array
from pullback._registry import devices
from pullback.compiler._describe import array_type
from pullback.compiler._program import fingerprint

_NOT_ARRAYS = frozenset({int, float, bool, complex, str, type(None)})


def is_array(leaf: Any) -> bool:
    """Whether it is a backend's array of numbers, which `jit` hands on as a tensor."""
    if type(leaf) in _NOT_ARRAYS or isinstance(leaf, Tensor):
        return False
    is_numeric = getattr(getattr(leaf, "dtype", None), "kind", "O") in "biufc"
    return is_numeric and any(backend.is_array(leaf) for backend in devices.backends())


def flatten(tree: Any, leaves: list[Any], structure: list[Any]) -> None:
    """Append the leaves, and the containers in prefix order, with None in place of each leaf."""
    kind = type(tree)
    if kind is Tensor:
        children = None
    elif kind is list or kind is tuple or (isinstance(tree, tuple) and hasattr(kind, "_fields")):
        structure.append((kind, len(tree)))
        children = tree
    elif kind is dict or kind.__name__ == "OrderedDict":
        structure.append((kind, tuple(tree)))
        children = tree.values()
    else:
        children = None
    if children is None:
        leaves.append(tree)
        structure.append(None)
        return
    for child in children:
        if type(child) is Tensor:  # the usual case, without a call
            leaves.append(child)
            structure.append(None)
        else:
            flatten(child, leaves, structure)


def unflatten(structure: Iterator[Any], leaves: Iterator[Any]) -> Any:
    entry = next(structure)
    if entry is None:
        return next(leaves)
    kind, size = entry
    if type(size) is tuple:
        return kind({key: unflatten(structure, leaves) for key in size})
    children = [unflatten(structure, leaves) for _ in range(size)]
    return children if kind is list else tuple(children) if kind is tuple else kind(*children)


def substitute(tree: Any, new: Callable[[Any], Any]) -> Any:
    """Replace leaves. A container in which none changes is kept, so that it can be appended to."""
    leaves: list[Any] = []
    structure: list[Any] = []
    flatten(tree, leaves, structure)
    replaced = list(map(new, leaves))
    if all(a is b for a, b in zip(leaves, replaced, strict=True)):
        return tree
    return unflatten(iter(structure), iter(replaced))


class Arrays:
    """Tensors for the raw arrays among a call's leaves. The function's writes go back to them."""

    def __init__(self, leaves: list[Any]) -> None:
        self._tensors: dict[int, tuple[Any, Tensor]] = {}
        for leaf in filter(is_array, leaves):
            if id(leaf) not in self._tensors:
                # As an operand would, a NumPy array follows the tensors beside it.
                near = [x for x in leaves if isinstance(x, Tensor)][:1]
                own = devices.device_holding(leaf)
                device = common_device(near, "jit") if own is None or own.backend.on_host else own
                tensor = convert(leaf, device)
                is_scalar = not hasattr(leaf, "__setitem__")
                self._tensors[id(leaf)] = leaf, tensor if is_scalar else as_array(tensor)

    def __bool__(self) -> bool:
        return bool(self._tensors)

    def tensor(self, leaf: Any) -> Any:
        return self._tensors[id(leaf)][1] if id(leaf) in self._tensors else leaf

    def write_back(self) -> None:
        for array, tensor in self._tensors.values():
            if tensor._version:
                own = devices.device_holding(array)
                array[...] = tensor.native() if own is tensor._device else tensor.__array__()


def describe(leaf: Any) -> Any:
    """What a compiled function may assume about a leaf."""
    if isinstance(leaf, Tensor):
        value, node = leaf._value, leaf._node
        tracked = node is not None and node.tracked
        is_scalar = not value.shape and leaf._rebinds and type(leaf)
        return (
            value.shape,
            value.dtype,
            getattr(value, "strides", None),
            leaf._device,
            tracked,
            is_scalar,
        )
    return float if type(leaf) is float else (fingerprint(leaf),)


def in_words(leaf: Any) -> str:
    if isinstance(leaf, Tensor):
        return f"{array_type(leaf.dtype, leaf.shape)} on {leaf.device}"
    text = repr(leaf)
    return text if len(text) <= 40 else text[:37] + "..."


def paths(tree: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Each leaf, with the expression that reaches it."""
    if isinstance(tree, list | tuple | dict):
        for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from paths(child, f"{path}[{key!r}]")
    else:
        yield path, tree
