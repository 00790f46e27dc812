"""Finding the ops that plugins have registered, by name."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pullback._registry.plugins import Remembered, plugins
from pullback.errors import PluginError

if TYPE_CHECKING:
    from pullback._graph.op import Op


class Registrable:
    """The base of `Op`, which is all that the registry knows of it."""

    name: str


def _list_ops(_: None) -> dict[str, dict[Op, str]]:
    by_name: dict[str, dict[Op, str]] = {}
    for plugin, op in plugins.collect("pullback_ops", Registrable):
        by_name.setdefault(op.name, {}).setdefault(op, plugin)
    return by_name


_ops = Remembered(_list_ops)


def registered_ops() -> dict[Op, str]:
    """Every op that arrived by hook, with its plugin's name."""
    return {op: plugin for owners in _ops[None].values() for op, plugin in owners.items()}


def get_op(name: str) -> Op:
    """Find an op that a plugin has registered."""
    owners = _ops[None].get(name)
    if not owners:
        import difflib

        close = difflib.get_close_matches(str(name), _ops[None])
        hint = f"Did you mean {' or '.join(map(repr, close))}?" if close else "Is it installed?"
        raise KeyError(f"no plugin has registered an op named {name!r}. {hint}")
    if len(owners) > 1:
        raise PluginError(
            f"plugins {' and '.join(map(repr, owners.values()))} each register an op named "
            f"{name!r}. Rename one, or remove a plugin with pb.unregister_plugin."
        )
    return next(iter(owners))


def _first_named(name: str) -> Op | None:
    listed = plugins.collect("pullback_ops", Registrable, name=name)
    return next((op for _, op in listed if op.name == name), None)


owner_of_name = Remembered(_first_named)
