"""`register_hook`: functions that see a tensor's gradient in the walk, and may replace it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from pullback._base.mode import switched
from pullback._graph.node import Node
from pullback._graph.operands import convert
from pullback._graph.tensor import Tensor, as_array, own_handle
from pullback._graph.variable import Variable
from pullback.errors import RuleError


class NeedsReverseMode(RuleError):
    """Something on the way, such as a hook, serves reverse mode alone."""


class HookHandle:
    """What `register_hook` returns. As a `with` block, it removes the hook at the end."""

    def __init__(self, variable: Variable, hook: Callable[[Tensor], Any]) -> None:
        self._hooks, self._key = variable.hooks, object()
        self._hooks[self._key] = hook
        variable.hooks_only_look = False

    def remove(self) -> None:
        """Stop calling the hook."""
        self._hooks.pop(self._key, None)

    def __enter__(self) -> HookHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def run_hooks(variable: Variable, g: Tensor) -> Tensor | None:
    """Give the gradient that the hooks put in the place of `g`, or None if they only look."""
    result = None
    for hook in list(variable.hooks.values()):
        with switched(watch=None):
            replaced = hook(given := as_array(own_handle(g)))
        if replaced is None and given._version:  # the hook wrote to it
            replaced = given
        if replaced is not None:
            result = convert(replaced, g._device, g.dtype)
            if result.shape != g.shape:
                raise RuleError(
                    f"a hook returned shape {result.shape} for a gradient of shape {g.shape}. "
                    "Return that shape, or None to leave the gradient as it is."
                )
            g = result
    variable.hooks_only_look = result is None
    return result


def check_forward_mode(transform: str, order: Iterable[Node]) -> None:
    variables = (node.variable for node in order if node.variable is not None)
    if any(variable.hooks and not variable.hooks_only_look for variable in variables):
        raise NeedsReverseMode(
            f"{transform}: a tensor on the way has a hook, which may change its gradient, and "
            "forward mode cannot run hooks. Use reverse mode (grad, vjp), remove the hook, or "
            "write the change as an op with a backward rule (pb.op), which serves both modes."
        )
