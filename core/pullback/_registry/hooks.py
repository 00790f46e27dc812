"""The hooks that a plugin may implement."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from pullback._registry.backend import Backend, Kernel
    from pullback._registry.op import Op

hookspec = pluggy.HookspecMarker("pullback")
hookimpl = pluggy.HookimplMarker("pullback")


@hookspec
def pullback_backends() -> Iterable[Backend] | None:
    """Return the plugin's backends."""


@hookspec
def pullback_ops() -> Iterable[Op] | None:
    """Return the plugin's ops. `pb.get_op` finds them by name, and two of one name clash."""


@hookspec(firstresult=True)
def pullback_kernel(op: Op, backend: Backend) -> Kernel | None:
    """Return `kernel(*arrays, **settings)` for this op on this backend, or None to pass."""


@hookspec(firstresult=True)
def pullback_rule(op: Op, kind: str) -> Any:
    """Return the op's "backward", "tangent", "batch" or "shape" rule, or None to pass."""


@hookspec(firstresult=True)
def pullback_compile(plan: Any, backend: Backend) -> Any:
    """Return `plan` compiled for this backend, or None to pass. See `pullback.compiler`."""
