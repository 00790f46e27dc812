"""Refusing an argument that SciPy takes and we do not. None is ever ignored."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def unsupported(caller: str, argument: str, value: object, advice: str = "") -> NotImplementedError:
    """Give the error for one value of an argument. `advice` names the way out."""
    shown = repr(value) if isinstance(value, str | int | float | None) else "..."
    return NotImplementedError(
        f"{caller} does not support {argument}={shown} for tensors. {advice or 'Leave it out.'}"
    )


def refuses(*names: str, **advice: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make any value but the default of these parameters an error, and list them in the manual.

    @refuses("workers", out="Use the result.")
    def transform(x, workers=None, out=None): ...
    """
    refused = dict.fromkeys(names, "") | advice

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        parameters = inspect.signature(function).parameters
        positional = [name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        defaults = {name: parameters[name].default for name in refused}
        caller = function.__qualname__.removesuffix(".__init__")

        @functools.wraps(function)
        def checked(*args: P.args, **kwargs: P.kwargs) -> R:
            given = dict(zip(positional, args, strict=False)) | kwargs
            for name, default in defaults.items():
                if not _is_default(given.get(name, default), default):
                    raise unsupported(caller, name, given[name], refused[name])
            return function(*args, **kwargs)

        vars(checked)["_refused"] = tuple(refused)
        return checked

    return decorate


def refused_by(function: Any) -> tuple[str, ...]:
    """Give the parameters that a function, or a class's constructor, `refuses`."""
    return getattr(function.__init__ if inspect.isclass(function) else function, "_refused", ())


def _is_default(value: object, default: object) -> bool:
    # An array's `==` is no answer, and a tensor's would look at its value.
    return value is default or (isinstance(value, str | int | float | tuple) and value == default)
