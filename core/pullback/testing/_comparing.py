"""Comparing results on the host, and saying by how much they differ."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback._base.trees import flatten
from pullback._graph.tensor import Tensor


def is_floating(thing: object) -> bool:
    kind = getattr(getattr(thing, "dtype", None), "kind", None)
    return isinstance(thing, float | complex) or kind in ("f", "c")


def on_host(tree: Any) -> list[Any]:
    """Copy a tree's leaves to NumPy arrays."""
    return [np.array(x.detach().numpy() if isinstance(x, Tensor) else x) for x in flatten(tree)[0]]


def error_size(found: Any, expected: Any) -> str:
    found, expected = complex(found), complex(expected)
    error = abs(found - expected)
    relative = f" ({error / abs(expected):.2g} relative)" if expected else ""
    return f"an error of {error:.2g}{relative}"


def assert_same(found: object, expected: Any, tolerance: float, what: str) -> None:
    """Compare two trees in their values, shapes and dtypes. `tolerance` multiplies the usual."""
    found, expected = on_host(found), on_host(expected)
    if len(found) != len(expected):
        raise AssertionError(f"{what}: got {len(found)} results, expected {len(expected)}")
    for position, (a, b) in enumerate(zip(found, expected, strict=True)):
        where = f"{what}, result {position}" if len(found) > 1 else what
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            raise AssertionError(f"{where}: got {a.dtype}{a.shape}, expected {b.dtype}{b.shape}")
        if np.array_equal(a, b):
            continue
        wrong = np.asarray(a != b)
        if is_floating(b):
            close = tolerance * float(np.finfo(b.dtype).eps) ** 0.6
            wrong = ~np.isclose(a, b, close, close, equal_nan=True)
        if wrong.any():
            with np.errstate(all="ignore"):
                errors = np.where(wrong, abs(a.astype(complex) - b), -1)
            worst = tuple(map(int, np.unravel_index(errors.argmax(), a.shape)))
            raise AssertionError(
                f"{where}: got {a[worst].item():.9g}{f' at {list(worst)}' if worst else ''}, "
                f"expected {b[worst].item():.9g}: {error_size(a[worst], b[worst])}"
            )
