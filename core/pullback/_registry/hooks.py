"""The plugin interface: its version, and the hooks that a plugin may implement."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pluggy

from pullback.errors import PluginError

if TYPE_CHECKING:
    from pullback._graph.op import Op
    from pullback._registry.backend import Backend, Kernel
    from pullback.testing import Case

INTERFACE = (1, 1)
"""Adding a hook or a member raises the second number. Nothing is ever taken away."""

hookspec = pluggy.HookspecMarker("pullback")
hookimpl = pluggy.HookimplMarker("pullback")
"""Marks a function of a plugin as the hook of its name. It takes pluggy's options."""


def require_interface(version: str) -> None:
    """Declare the version of the plugin interface, such as "1.0", that a plugin is written for.

    Call it at the top of the plugin's module. Any later version with the same first number serves.

    Raises:
        PluginError: This pullback's interface does not serve. The message says what to upgrade.
    """
    if not isinstance(version, str) or not re.fullmatch(r"[0-9]{1,6}\.[0-9]{1,6}", version):
        raise ValueError(f'an interface version is a string such as "1.0", not {version!r}')
    wanted = tuple(map(int, version.split(".")))
    if wanted[0] != INTERFACE[0] or wanted > INTERFACE:
        plugin = sys._getframe(1).f_globals.get("__name__", "the plugin")
        older = "pullback" if wanted > INTERFACE else plugin
        raise PluginError(
            f"{plugin} needs version {version} of the plugin interface, and this pullback has "
            f"{INTERFACE[0]}.{INTERFACE[1]}. Upgrade {older}."
        )


@hookspec
def pullback_backends() -> Iterable[Backend] | None:
    """Return the plugin's backends."""


@hookspec
def pullback_ops(name: str | None) -> Iterable[Op] | None:
    """Return the plugin's ops. `pb.get_op` finds them by name, and two of one name clash.

    A plugin whose ops are slow to import can take `name`. Unless that is None, only an op of that
    name is wanted, and the others may be left out.
    """


@hookspec(firstresult=True)
def pullback_kernel(op: Op, backend: Backend) -> Kernel | None:
    """Return `kernel(*arrays, **settings)` for this op on this backend, or None to pass."""


@hookspec(firstresult=True)
def pullback_rule(op: Op, kind: str) -> Any:
    """Return the op's "backward", "tangent", "batch" or "shape" rule, or None to pass."""


@hookspec(firstresult=True)
def pullback_compile(plan: Any, backend: Backend) -> Any:
    """Return `plan` compiled for this backend, or None to pass. See `pullback.compiler`."""


@hookspec
def pullback_instructions() -> Iterable[type] | None:
    """Return the optional classes of `pullback.compiler` that this plugin's compiler takes."""


@hookspec(firstresult=True)
def pullback_compile_scan(scan: Any, backend: Backend) -> Any:
    """Return a whole loop compiled for this backend, or None to pass. See `pullback.compiler`."""


@hookspec(firstresult=True)
def pullback_compile_ahead(plans: Any, backend: Backend) -> object:
    """Start on plans and scans that are likely to be offered next, one by one, or return None.

    What it returns is kept for as long as their program is.
    """


@hookspec
def pullback_cases() -> Iterable[Case] | None:
    """Return sample calls of the plugin's ops, for `pullback check` and `pb.testing.checks`."""


@hookspec
def pullback_stand_ins(module: str) -> Mapping[Any, Any] | None:
    """Return what `pb.adopt` uses in place of a library's names, or None for another's module.

    `module` is the full name of any module, which may not exist, so import nothing to decide.
    The mapping's keys are names in that module. A stand-in takes the calls that meet a tensor,
    or every call if its attribute `always` is True. A key may also be one of the module's classes.
    Its value then makes, from an instance, an object whose methods stand in for the instance's.
    """
