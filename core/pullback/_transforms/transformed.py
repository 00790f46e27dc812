"""What a transform returns: a function that has the name of the old one, and can be pickled."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


class TransformedFunction:
    """A closure cannot be pickled, so this remembers the call that made it."""

    def __init__(
        self, run: Callable[..., Any], f: Callable[..., Any], remake: Callable[[], object]
    ) -> None:
        functools.update_wrapper(self, f, updated=())
        vars(self).setdefault("__name__", run.__name__)
        self._run, self._remake = run, remake

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.__wrapped__)  # type: ignore[attr-defined]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<{self._remake.func.__name__} of {self.__wrapped__!r}>"  # type: ignore[attr-defined]

    def __reduce__(self) -> Any:
        return own_name(self) or (self._remake, ())

    def __deepcopy__(self, memo: object) -> TransformedFunction:
        return self  # as for any function


def transformed(run: F, transform: Callable[..., Any], f: Any, /, *args: Any, **options: Any) -> F:
    """Give `run` as the result of `transform(f, *args, **options)`."""
    return cast(F, TransformedFunction(run, f, functools.partial(transform, f, *args, **options)))


def own_name(function: object) -> str | None:
    """Give the name under which its module has it, as after use as a decorator."""
    name = getattr(function, "__qualname__", "")
    found: object = sys.modules.get(getattr(function, "__module__", ""))
    for part in name.split("."):
        found = getattr(found, part, None)
    return name if found is function else None
