"""What is attached to a module from outside: hooks, and attributes that are computed."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import pullback as pb
from pullback import Tensor
from pullback.extend import impure

if TYPE_CHECKING:
    from pullback_nn._module import Module

in_use = threading.Event()
"""Set once any module has an attachment. Until then, one guard of a trace covers all modules."""


class Computed:
    """An attribute that is worked out at each read, so that it is never stale."""

    def prepare(self, module: Module) -> None:
        """Do what is due once for each call of the module."""

    def value(self, module: Module) -> Any:
        raise NotImplementedError

    def assign(self, module: Module, value: Any) -> None:
        raise NotImplementedError


class Hook(NamedTuple):
    event: str
    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False


class RemovableHandle:
    """Takes a hook off its module, by `remove()` or at the end of a `with` block."""

    def __init__(self, attachments: Attachments, hook: Hook) -> None:
        self._attachments, self._hook = attachments, hook

    def remove(self) -> None:
        owner = self._attachments
        owner.hooks = tuple(hook for hook in owner.hooks if hook is not self._hook)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


class Attachments:
    def __init__(self) -> None:
        self.hooks: tuple[Hook, ...] = ()
        self.computed: dict[str, Computed] = {}
        self._revision = 0

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.version():
            in_use.set()

    def version(self) -> int:
        """What a trace watches. It is 0 only if nothing is attached."""
        return -1 if self.hooks else self._revision

    def add(self, hook: Hook, prepend: bool) -> RemovableHandle:
        if not callable(hook.function):
            raise TypeError(f"a hook is a function, not {hook.function!r}")
        in_use.set()
        self.hooks = (hook, *self.hooks) if prepend else (*self.hooks, hook)
        return RemovableHandle(self, hook)

    def compute(self, name: str, computed: Computed | None) -> None:
        """Have an attribute computed, or with None no longer."""
        in_use.set()
        self._revision += 1
        if computed is None:
            del self.computed[name]
        else:
            self.computed[name] = computed

    def _on(self, event: str) -> list[Hook]:
        return [hook for hook in self.hooks if hook.event == event]

    def call(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.hooks:
            impure(f"a {type(module).__name__} that it calls has a hook")
        backward = _Backward(module, self._on("before backward"), self._on("backward"))
        waiting, result = self._on("forward"), None
        try:
            for computed in self.computed.values():
                computed.prepare(module)
            for hook in self._on("before forward"):
                args, kwargs = _before_forward(hook, module, args, kwargs)
            args = backward.enter(args)
            result = module.forward(*args, **kwargs)
            while waiting:
                result = _after_forward(waiting.pop(0), module, args, kwargs, result)
        except Exception:
            for hook in waiting:
                if hook.always_call:
                    _after_forward(hook, module, args, kwargs, result)
            raise
        return backward.leave(result)


def _before_forward(
    hook: Hook, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    new = hook.function(module, args, *[kwargs] * hook.with_kwargs)
    if new is None:
        return args, kwargs
    if not hook.with_kwargs:
        return new if isinstance(new, tuple) else (new,), kwargs
    if not (isinstance(new, tuple) and len(new) == 2 and isinstance(new[1], dict)):
        raise TypeError("a pre-hook with_kwargs returns None, or the pair (args, kwargs)")
    return new


def _after_forward(
    hook: Hook, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any
) -> Any:
    new = hook.function(module, args, *[kwargs] * hook.with_kwargs, result)
    return result if new is None else new


class _Backward:
    """The backward hooks of one call."""

    def __init__(self, module: Module, before: list[Hook], after: list[Hook]) -> None:
        self._module, self._before, self._after = module, before, after
        self._grad_output: tuple[Any, ...] | None = None
        self._constant_inputs: tuple[None, ...] | None = None

    def enter(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        if not self._after:
            return args
        if not any(map(_is_tracked, args)):
            self._constant_inputs = (None,) * len(args)
        return _tapped(args, self._at_inputs)

    def leave(self, result: Any) -> Any:
        if not (self._before or self._after):
            return result
        if isinstance(result, Tensor):
            return _tapped((result,), self._at_outputs)[0]
        if not isinstance(result, tuple):
            raise TypeError(
                f"a backward hook needs {type(self._module).__name__} to return a tensor or a "
                f"tuple, not a {type(result).__name__}. Hook a layer inside it."
            )
        return getattr(result, "_make", tuple)(_tapped(result, self._at_outputs))

    def _at_outputs(self, gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        for hook in self._before:
            gradients = _replaced(gradients, hook.function(self._module, gradients))
        self._grad_output = gradients
        if self._constant_inputs is not None:  # no gradient will go as far as the inputs
            self._at_inputs(self._constant_inputs)
        return gradients

    def _at_inputs(self, gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        grad_output, self._grad_output = self._grad_output, None
        # A second derivative may reach the inputs without passing the outputs.
        for hook in self._after if grad_output is not None else ():
            gradients = _replaced(gradients, hook.function(self._module, gradients, grad_output))
        return gradients


def _replaced(old: tuple[Any, ...], new: Any) -> tuple[Any, ...]:
    if new is None:
        return old
    if isinstance(new, tuple | list) and len(new) == len(old):
        pairs = [(a, b) for a, b in zip(old, new, strict=True) if a is not None]
        if all(b is None or getattr(b, "shape", None) == a.shape for a, b in pairs):
            return tuple(
                pb.zeros_like(a.detach()) if b is None and a is not None else b
                for a, b in zip(old, new, strict=True)
            )
    shapes = tuple(None if g is None else g.shape for g in old)
    raise ValueError(f"a backward hook returns None, or a tuple of gradients of shapes {shapes}")


def _is_tracked(x: object) -> bool:
    return isinstance(x, Tensor) and x.requires_grad


def _tapped(
    things: tuple[Any, ...], hook: Callable[[tuple[Any, ...]], tuple[Any, ...]]
) -> tuple[Any, ...]:
    """Give copies of the tracked tensors, whose gradients all go through one call of `hook`.

    They pass through one vector, so that a hook on that sees them together.
    """
    places = [n for n, x in enumerate(things) if _is_tracked(x)]
    if not places:
        return things
    layouts = [(things[n].shape, things[n].dtype, things[n].device) for n in places]
    ends = list(itertools.accumulate(things[n].size for n in places))

    def packed(items: Sequence[Any]) -> Tensor:
        return pb.concatenate([pb.asarray(items[n], device=layouts[0][2]).ravel() for n in places])

    def unpacked(vector: Tensor, others: Sequence[Any]) -> tuple[Any, ...]:
        items, parts = list(others), pb.split(vector, ends[:-1])
        for n, part, (shape, dtype, device) in zip(places, parts, layouts, strict=True):
            values = part if dtype.kind == "c" else part.real
            items[n] = values.reshape(shape).astype(dtype).to(device)
        return tuple(items)

    vector, blanks = packed(things), [None] * len(things)
    if not vector.requires_grad:  # nothing is being recorded
        return things
    vector.register_hook(lambda g: packed(hook(unpacked(g, blanks))))
    return unpacked(vector, things)
