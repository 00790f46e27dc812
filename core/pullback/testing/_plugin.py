"""The plugin under test: finding it, and asking its hooks what it gives."""

from __future__ import annotations

import contextlib
import functools
import importlib
import warnings
from collections.abc import Iterator
from typing import Any

from pullback._graph.op import Op
from pullback._registry import devices, lookup
from pullback._registry.backend import Backend
from pullback._registry.plugins import plugins, register_plugin, unregister_plugin
from pullback._standard.backend import ArrayAPIBackend
from pullback.errors import PluginError, PluginWarning
from pullback.testing._case import Case

RULES = ("backward", "tangent", "batch", "shape")


def find_plugin(given: object) -> object:
    """Give the plugin of this entry-point name or module name. Anything else is one already."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore" if isinstance(given, str) else "default", PluginWarning)
        plugins.discover()
    name = given if isinstance(given, str) else getattr(given, "__name__", None)
    if not isinstance(given, str) and (name is None or plugins.manager.is_registered(given)):
        return given
    # A package may keep its hooks in one of its modules.
    within = [n for n, e in plugins.installed.items() if f"{e.module}.".startswith(f"{name}.")]
    if name in plugins.origins or name in plugins.installed:
        within = [name] if isinstance(given, str) else within
    if len(within) == 1:
        if within[0] not in plugins.origins:
            why = plugins.failures.get(within[0], "it is still being imported")
            raise PluginError(f"plugin {within[0]!r} cannot be checked: {why}")
        return plugins.manager.get_plugin(within[0])
    if not isinstance(given, str):
        return given
    try:
        return importlib.import_module(given)
    except Exception as error:
        raise PluginError(
            f"{given!r} is not one of the plugins ({', '.join(sorted(plugins.origins))}), and "
            f"importing it as a module gave {type(error).__name__}: {error}"
        ) from error


@contextlib.contextmanager
def registered(plugin: object) -> Iterator[None]:
    """Have the plugin in force. One that was not is taken out again, with its wrong kernels."""
    if plugins.manager.is_registered(plugin):
        yield
        return
    name = register_plugin(plugin)
    try:
        yield
    finally:
        unregister_plugin(name)


class Contents:
    """What a registered plugin gives. A hook that fails is an error here, and not a warning."""

    def __init__(self, plugin: object) -> None:
        self.plugin = plugin
        self.name = str(plugins.manager.get_name(plugin))
        self.ops: list[Op] = list(dict.fromkeys(self._listed("pullback_ops", Op)))
        self.backends: list[Backend] = self._listed("pullback_backends", Backend)
        self.cases: list[Case] = self._listed("pullback_cases", Case)
        self.compiles = bool(self._own("pullback_compile") or self._own("pullback_compile_scan"))

    def _own(self, hook: str) -> list[Any]:
        return [i for i in getattr(plugins.hook, hook).get_hookimpls() if i.plugin is self.plugin]

    def _listed(self, hook: str, expected: type) -> list[Any]:
        items = [item for own in self._own(hook) for item in self._ask(own, listing=True)]
        for item in items:
            if not isinstance(item, expected):
                raise PluginError(
                    f"plugin {self.name!r}: {hook} gave {item!r}, and not a {expected.__name__}"
                )
        return items

    def _ask(self, implementation: Any, *, listing: bool = False, **arguments: Any) -> Any:
        try:
            answer = implementation.function(*map(arguments.get, implementation.argnames))
            return list(answer or ()) if listing else answer
        except Exception as error:
            raise PluginError(
                f"plugin {implementation.plugin_name!r} failed in "
                f"{implementation.function.__name__}: {type(error).__name__}: {error}"
            ) from error

    def _answering(self, hook: str, **arguments: Any) -> list[str]:
        """Name the plugins that answer, in their order of precedence, if this one is among them."""

        def answers(i: Any) -> bool:
            return bool(i.wrapper or i.hookwrapper) or self._ask(i, **arguments) is not None

        if not any(map(answers, self._own(hook))):
            return []
        asked = reversed(getattr(plugins.hook, hook).get_hookimpls())
        return [i.plugin_name for i in asked if answers(i)]

    def supplies(self, op: Op, backend: ArrayAPIBackend) -> bool:
        """Whether the op's kernel on this backend is the plugin's, by a hook or among `extras`."""
        is_extra = any(name.rpartition(".")[2] == op.name for name in backend.extras)
        return is_extra or bool(self._answering("pullback_kernel", op=op, backend=backend))

    @functools.cached_property
    def kernels(self) -> dict[Op, dict[str, str]]:
        """For each op that it has a kernel for: the backends, each with the plugin that wins.

        Its own backends are left out, since the table checks every kernel of theirs.
        """
        own = {backend.name for backend in self.backends}
        found: dict[Op, dict[str, str]] = {}
        for op in lookup.registered_ops():
            for backend in devices.backends():
                if backend.name not in own or op in self.ops:
                    for name in self._answering("pullback_kernel", op=op, backend=backend)[:1]:
                        found.setdefault(op, {})[backend.name] = name
        return found

    @functools.cached_property
    def rules(self) -> dict[Op, dict[str, str]]:
        """For each op that it has a rule for: the kinds, each with the plugin that wins."""
        found: dict[Op, dict[str, str]] = {}
        for op in lookup.registered_ops():
            for kind in RULES:
                for name in self._answering("pullback_rule", op=op, kind=kind)[:1]:
                    found.setdefault(op, {})[kind] = name
        return found
