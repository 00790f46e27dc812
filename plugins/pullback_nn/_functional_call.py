"""Calling a module with other tensors in place of its own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import pullback as pb
from pullback import Tensor
from pullback.extend import watch

if TYPE_CHECKING:
    from pullback_nn._module import Module

__all__ = ["functional_call"]

_stand_ins: ContextVar[Mapping[int, Tensor]] = ContextVar("stand_ins", default={})  # noqa: B039
"""What `functional_call` shows in place of a module's tensor, by that tensor's id."""


def stand_in_for(member: Any) -> Any:
    """Give what a running `functional_call` shows for a module's member, or else the member."""
    return watch(_stand_ins.get).get(id(member), member)


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Any] | tuple[Mapping[str, Any], ...],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """Call `module` with the named tensors in place of its own, as `grad` and `vmap` need.

    Tied parameters stay tied. The module is not changed, so other threads see its own tensors.
    """
    given = parameter_and_buffer_dicts
    own, chosen = module._tensors(transient=True), dict[int, tuple[str, Any]]()
    for values in (given,) if isinstance(given, Mapping) else given:
        for name, value in values.items():
            if name not in own:
                raise KeyError(f"{type(module).__name__} has no parameter or buffer {name!r}")
            other, earlier = chosen.setdefault(id(own[name]), (name, value))
            if earlier is not value:
                raise ValueError(f"{other!r} and {name!r} are one tensor: give a value for one")
    stand_ins = {
        key: value if isinstance(value, Tensor) else pb.asarray(value, device=own[name].device)
        for key, (name, value) in chosen.items()
    }
    stand_ins = {**watch(_stand_ins.get), **stand_ins}
    inputs = args if isinstance(args, tuple) else (args,)
    result = _call_with(stand_ins, functools.partial(module, *inputs, **(kwargs or {})))
    if inspect.iscoroutine(result) or inspect.isasyncgen(result):
        if inspect.iscoroutine(result):
            result.close()
        raise TypeError(
            "functional_call cannot serve an async forward, which would run later with the "
            "module's own tensors. Await its inputs first, and make forward a plain function."
        )
    return _resume_with(stand_ins, result) if inspect.isgenerator(result) else result


def _call_with(stand_ins: Mapping[int, Tensor], function: Callable[[], Any]) -> Any:
    outer = _stand_ins.get()
    try:
        _stand_ins.set(stand_ins)  # within `try`, or Ctrl-C just after it would leave them in place
        return function()
    finally:
        _stand_ins.set(outer)


def _resume_with(
    stand_ins: Mapping[int, Tensor], generator: Generator[Any, Any, Any]
) -> Generator[Any, Any, Any]:
    """Show the stand-ins to a `forward` that yields, and not to its caller in between."""
    resume = generator.__next__
    while True:
        try:
            item = _call_with(stand_ins, resume)
        except StopIteration as stop:
            return stop.value
        try:
            resume = functools.partial(generator.send, (yield item))
        except BaseException as error:
            resume = functools.partial(generator.throw, error)
