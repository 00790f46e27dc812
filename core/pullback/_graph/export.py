"""The ways out of the graph: to Python, to NumPy and to a backend's own arrays."""

from __future__ import annotations

import ast
import cmath
import math
import operator
import sys
from types import FrameType
from typing import Any, Literal

import numpy as np

from pullback._base.annotations import DTypeLike
from pullback._base.mode import get_mode
from pullback._graph import dispatch
from pullback._graph.callsites import callee_at, expression_at
from pullback._graph.conversion import TO_ARRAY, implicit_conversion
from pullback._graph.node import Node, TracedNode
from pullback._graph.scope import check_not_escaped, differentiator_of, escaped
from pullback._graph.tensor import Tensor, is_scalar, is_tracked
from pullback._graph.tracer import current_tracer
from pullback._graph.watch import tell_watches
from pullback._graph.yielding import is_sparse_operator, needs_graph
from pullback._registry.backend import Array, Backend
from pullback.errors import TrackingError

Loss = Literal["nothing", "explicitly", "implicitly"]

_TESTS = [
    getattr(module, name)
    for module in (math, cmath)
    for name in ("isclose", "isfinite", "isinf", "isnan")
]


def read(tensor: Tensor, what: str, *, loses: Loss = "nothing") -> Array:
    """Give the raw value, if that is safe.

    `loses` is "nothing" for a use with no gradient of its own, such as a branch, "explicitly"
    for a user who asked to leave the graph, and "implicitly" for one who may not know.
    """
    tensor = tensor._plain()
    mode, node = get_mode(), tensor._node
    if node is not None:
        for level in node.levels:
            if level.closed:
                raise escaped(level)
        drops_gradient = node.tracked and mode.recording and loses != "nothing"
        if mode.watch is not None:
            # A trace repeats the rule's ops, and not its Python. Only a rule that must stay
            # differentiable gets to branch: the trace then depends on the value.
            is_traced = mode.watch.is_traced and (loses != "nothing" or not mode.watch.recorded)
            if drops_gradient or node.levels or (is_traced and type(node) is TracedNode):
                mode.watch.left_graph = True
                return current_tracer().show(tensor)  # the rule will run again, as one op
        elif node.levels:
            raise TrackingError(
                f"{what} needs one value, but under vmap this tensor has one for each example. "
                "Choose with pb.where in place of a Python branch, and return what you want to see."
            )
        elif drops_gradient and not tell_watches(node):
            _check_exit(node, what, loses)
    return dispatch.concrete(tensor) if mode.tracer is None else mode.tracer.read(tensor)


def _check_exit(node: Node, what: str, loses: Loss) -> None:
    if loses == "implicitly":
        check_not_escaped(node)
        raise implicit_conversion(what)
    if (scope := differentiator_of([node])) is not None:
        raise TrackingError(
            f"{what} would drop the gradient of a value that {scope.transform} is "
            "differentiating. If that is what you want, call .detach() first."
        )


def _to_host(tensor: Tensor, what: str, loses: Loss) -> np.ndarray[Any, Any]:
    return np.asarray(tensor._device.backend.to_host(read(tensor, what, loses=loses)))


def _read_only(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    array = array.view()
    array.flags.writeable = False
    return array


def _snapshot(tensor: Tensor, what: str, loses: Loss) -> np.ndarray[Any, Any]:
    backend, value = tensor._device.backend, read(tensor, what, loses=loses)
    return _read_only(np.asarray(backend.to_host(_unshared(backend, value))))


def _unshared(backend: Backend, value: Array) -> Array:
    """On the host, `to_host` may share memory, and `ufunc.at` ignores the read-only flag."""
    return backend.protect(value) if backend.on_host else value


def numpy(tensor: Tensor) -> np.ndarray[Any, Any]:
    """Give a read-only snapshot of the values on the host."""
    return _snapshot(tensor, ".numpy()", "explicitly")


def native(tensor: Tensor) -> Any:
    """Give the values as the backend's own array. Changing it never changes the tensor."""
    return tensor._device.backend.protect(read(tensor, ".native()", loses="explicitly"))


def item(tensor: Tensor, *index: Any) -> Any:
    """Give one element as a Python number."""
    return _to_host(tensor, ".item()", "explicitly").item(*index)


def tolist(tensor: Tensor) -> Any:
    """Give the values as nested lists of Python numbers."""
    return _to_host(tensor, ".tolist()", "explicitly").tolist()


def to_array(
    tensor: Tensor, dtype: DTypeLike | None = None, copy: bool | None = None
) -> np.ndarray[Any, Any]:
    if needs_graph(tensor) and is_sparse_operator(sys._getframe().f_back):
        return np.empty((), object)
    if not tensor._device.backend.on_host and tensor.shape:
        raise TypeError(
            f"a tensor on {tensor._device} is not copied to the host in silence. "
            'Call .numpy() or .to("cpu").'
        )
    if copy is None and (dtype is None or dtype == tensor.dtype):
        return _snapshot(tensor, TO_ARRAY, "implicitly")
    return np.array(_read_only(_to_host(tensor, TO_ARRAY, "implicitly")), dtype=dtype, copy=copy)


def _only_element(tensor: Tensor, what: str, loses: Loss) -> Any:
    if tensor.size != 1:
        raise TypeError(f"{what} needs one element, but the tensor has shape {tensor.shape}")
    return _to_host(tensor, what, loses).item()


def _is_formatting() -> bool:
    """Whether the conversion's caller is evaluating `"%.3f" % tensor`, as `logging` does.

    Python formats it by way of `float`, so only the caller's instruction tells the two apart.
    """
    import dis

    frame = sys._getframe(2).f_back
    if frame is None:
        return False
    modulo = next(i for i in dis.get_instructions(lambda a, b: a % b) if i.opname == "BINARY_OP")
    code, at = frame.f_code.co_code, frame.f_lasti
    return (code[at], code[at + 1]) == (modulo.opcode, modulo.arg)


def _number(tensor: Tensor, what: str) -> Any:
    """Python tests and formats a number by converting it, which loses no gradient."""
    is_recorded = is_tracked(tensor) and get_mode().recording
    is_harmless = is_recorded and (_is_formatting() or _is_testing(sys._getframe(1).f_back))
    return _only_element(tensor, what, "nothing" if is_harmless else "implicitly")


def _is_testing(caller: FrameType | None) -> bool:
    callee = caller and callee_at(caller)
    return any(callee is test for test in _TESTS)


def to_float(tensor: Tensor) -> float:
    return float(_number(tensor, "float()"))


def to_complex(tensor: Tensor) -> complex:
    return complex(_number(tensor, "complex()"))


def to_int(tensor: Tensor) -> int:
    """A step has no gradient to lose. But whoever writes `integers[i] = t` did not mean one."""
    caller = sys._getframe().f_back if is_tracked(tensor) else None
    is_stored = caller is not None and isinstance(expression_at(caller), ast.Subscript)
    return int(_only_element(tensor, "int()", "implicitly" if is_stored else "nothing"))


def to_floor(tensor: Tensor) -> int:
    return int(math.floor(_only_element(tensor, "math.floor", "nothing")))  # noqa: RUF046


def to_ceil(tensor: Tensor) -> int:
    return int(math.ceil(_only_element(tensor, "math.ceil", "nothing")))  # noqa: RUF046


def to_index(tensor: Tensor) -> int:
    if tensor.shape or tensor.dtype.kind not in "iu":
        raise TypeError("only an integer tensor with no axes can serve as a Python index")
    return operator.index(_only_element(tensor, "an index", "nothing"))


def to_bool(tensor: Tensor) -> bool:
    if tensor.size != 1:
        raise ValueError(
            f"the truth value of a tensor of shape {tensor.shape} is ambiguous. "
            "Use .any() or .all()."
        )
    return bool(_only_element(tensor, "a Python branch", "nothing"))


def to_hash(tensor: Tensor) -> int:
    """A scalar hashes as its number, so that `label in {0, 1}` and `Counter(labels)` work.

    A float in a graph does not: a cache would answer for it with a result of another graph.
    """
    if is_scalar(tensor) and (tensor._node is None or tensor.dtype.kind in "biu"):
        number = _only_element(tensor, "a dict's key or a set's member", "nothing")
        if number == number:
            return hash(number)
    return object.__hash__(tensor)


def _shown(tensor: Tensor) -> np.ndarray[Any, Any] | None:
    """Give the values for printing, which is always free. A mapped tensor has none to show."""
    tensor = tensor._plain()
    if tensor._node is not None and tensor._node.levels:
        return None
    tracer = get_mode().tracer
    value = dispatch.concrete(tensor) if tracer is None else tracer.show(tensor)
    return np.asarray(tensor._device.backend.to_host(value))


def to_repr(tensor: Tensor) -> str:
    values = _shown(tensor)
    if values is None:
        parts = [f"<mapped, shape {tensor.shape}>"]
    else:
        parts = [np.array2string(values, separator=", ", prefix="tensor(")]
    if not tensor.size:
        parts.append(f"shape={tensor.shape}")
    if tensor.dtype not in (np.float64, np.int64, np.bool_, np.complex128):
        parts.append(f"dtype={tensor.dtype}")
    if tensor._device != "cpu":
        parts.append(f"device={str(tensor._device)!r}")
    if tensor.requires_grad:
        parts.append("requires_grad=True")
    return f"tensor({', '.join(parts)})"


def to_format(tensor: Tensor, spec: str) -> str:
    values = _shown(tensor) if spec or not tensor.shape else None
    if values is None:
        return to_repr(tensor)
    return format(values.item() if values.size == 1 else values, spec)
