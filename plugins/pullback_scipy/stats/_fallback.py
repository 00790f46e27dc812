"""What a distribution leaves to SciPy's own, such as `fit`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import pullback as pb
from pullback_scipy._common import scipy


def left_to_scipy(name: str, attribute: str, owner: Callable[[Any], Any] = lambda x: x) -> Any:
    """Give an attribute of SciPy's own distribution, or of what `owner` makes of that."""
    if attribute.startswith("_"):
        raise AttributeError(f"stats.{name} has no attribute {attribute!r}")

    def explained(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except pb.errors.TrackingError as error:
            way_out = "Draw with pb.random" if attribute == "rvs" else "Write it out"
            raise pb.errors.TrackingError(
                f"stats.{name}.{attribute} is left to SciPy, so it takes no tensor that is tracked "
                f"or mapped. {way_out}, or detach() the parameters."
            ) from error

    found = getattr(explained(owner, getattr(scipy("stats"), name)), attribute)
    return functools.partial(explained, found) if callable(found) else found
