"""The imperative style: PyTorch's `backward`, `grad` and `Function`, and MXNet's `record`."""

from pullback._engine.backward import backward, grad, is_recording, pause, record
from pullback._engine.function import Function
from pullback._engine.marking import mark_variables

__all__ = ["Function", "backward", "grad", "is_recording", "mark_variables", "pause", "record"]
