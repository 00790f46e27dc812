"""The mark on a lowering rule that may be given complex values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def takes_complex(rule: F) -> F:
    """Mark a lowering rule as right for complex operands and results too.

    Without this, an op runs on its kernel for those, unless its kind is "rearrange".
    """
    rule.takes_complex = True  # type: ignore[attr-defined]
    return rule
