"""Pickled tensors name `pullback._methods._restored`, so its place and arguments must stay."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback._graph.tensor import Tensor
from pullback._imperative import marking
from pullback._ops import converting


def _restored(values: Any, device: str, request: str | None) -> Tensor:
    x = converting.tensor(values, device=device)
    x._rebinds = isinstance(values, np.generic)
    if request is not None:
        marking.mark(x, request)
    return x
