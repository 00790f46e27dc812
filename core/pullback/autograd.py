"""The imperative style: PyTorch's `backward`, `grad` and `Function`, and MXNet's `record`."""

from pullback._base.blocks import is_recording, pause, record
from pullback._imperative.backward import backward, grad
from pullback._imperative.marking import mark_variables
from pullback._transforms.function import Function

__all__ = ["Function", "backward", "grad", "is_recording", "mark_variables", "pause", "record"]
