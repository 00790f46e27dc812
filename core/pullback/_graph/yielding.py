"""Getting a tensor its turn in `sparse @ tensor`, for which SciPy follows no protocol.

A sparse matrix's operator yields only to an operand that is no scalar, and that converts to an
array of one object. So a tensor that must stay in the graph says both, when such an operator asks.
"""

from __future__ import annotations

from types import FrameType
from typing import TYPE_CHECKING

from pullback._base.frames import module_of
from pullback._base.mode import get_mode

if TYPE_CHECKING:
    from pullback._graph.tensor import Tensor

_ASKING = ("abc", "numpy._core.numeric", "scipy.sparse._")
_OPERATORS = frozenset({"__add__", "__sub__", "__mul__", "__truediv__", "__matmul__"})
"""Not `*=`: to yield there would leave the matrix unchanged under its other names."""


def needs_graph(tensor: Tensor) -> bool:
    """Whether to take its values would lose a gradient or a batch, or leave a trace or a device."""
    mode, node = get_mode(), tensor._node
    if node is not None and (node.levels or (node.tracked and mode.recording)):
        return True
    is_traced = mode.tracer is not None and mode.tracer.is_lazy
    return bool(tensor.shape) and (is_traced or not tensor._device.backend.on_host)


def is_sparse_operator(frame: FrameType | None) -> bool:
    """Whether a frame is one of those operators, or is looking at an operand for one."""
    while frame is not None and module_of(frame).startswith(_ASKING):
        if frame.f_code.co_name in _OPERATORS:
            return True
        frame = frame.f_back
    return False
