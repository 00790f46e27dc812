"""Finding plugins, and remembering what their hooks answered until the plugins change."""

from __future__ import annotations

import functools
import os
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import pluggy

from pullback._base.locking import cached_property, shared
from pullback._registry import hooks
from pullback.errors import PluginError, PluginWarning

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

K = TypeVar("K")
V = TypeVar("V")

ENTRY_POINT_GROUP = "pullback"
BLOCK_VARIABLE = "PULLBACK_BLOCK_PLUGINS"
BY_HAND = "pb.register_plugin"


class Remembered(dict[K, V], Generic[K, V]):
    """Answers that were worked out through hooks. They are forgotten when the plugins change."""

    __slots__ = ("__weakref__", "_resolve")

    def __init__(self, resolve: Callable[[K], V]) -> None:
        self._resolve = resolve

    def __missing__(self, key: K) -> V:
        plugins.discover()
        generation = plugins.generation
        answer = self._resolve(key)
        with shared.lock:
            if generation == plugins.generation and not plugins.importing:
                plugins.answers[id(self)] = self
                return self.setdefault(key, answer)
        return answer


class Plugins:
    """The plugin manager, with discovery that is lazy and survives a broken plugin."""

    def __init__(self) -> None:
        self.manager = _manager_of({})
        self.origins: dict[str, str] = {}
        """Where each registered plugin came from, by its name."""
        self.failures: dict[str, str] = {}
        """Why a plugin is off, or what went wrong in it."""
        self.importing: set[str] = set()
        """Entry points whose import is still under way: their hooks may not exist yet."""
        self.generation = 0
        self.answers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._waiting: list[str] = []
        self._settled = False

    @property
    def hook(self) -> Any:
        self.discover()
        return self.manager.hook

    @cached_property
    def installed(self) -> dict[str, EntryPoint]:
        """The entry points by name. Reading this imports none, and queues them for `discover`."""
        from importlib.metadata import entry_points  # slow to import

        blocked = os.environ.get(BLOCK_VARIABLE, "").replace(",", " ").split()
        found: dict[str, EntryPoint] = {}
        for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=_origin):
            # Where two distributions use one name, the second goes by a longer one.
            name = entry.name if entry.name not in found else f"{entry.name}@{_owner(entry)}"
            found[name] = entry
            if name in blocked or entry.module in blocked:
                self.failures[name] = f"blocked by {BLOCK_VARIABLE} ({_origin(entry)})"
            else:
                self._waiting.append(name)
        self._waiting.sort()
        return found

    def discover(self) -> None:
        if self._settled:
            return
        with shared.lock:
            installed = self.installed
            self._waiting += self.importing
            while self._waiting:  # a plugin that uses pullback as it loads comes back in here
                name = self._waiting.pop()
                try:
                    self.load(name)
                except (Exception, SystemExit) as error:
                    self.report(name, f"failed to load from {installed[name].value}", error)
            self._settled = not self.importing

    def load(self, name: str) -> None:
        """Import an installed plugin, and register it."""
        self.importing.discard(name)
        plugin = self.installed[name].load()
        if getattr(getattr(plugin, "__spec__", None), "_initializing", False):
            self.importing.add(name)
            self._settled = False
        elif not self.manager.is_registered(plugin):
            self.add(plugin, name, _origin(self.installed[name]))

    def add(self, plugin: object, name: str, origin: str) -> None:
        with shared.lock:
            if name in self.origins:
                raise PluginError(
                    f"a plugin named {name!r} is already registered ({self.origins[name]}). "
                    "Give this one another name, or call pb.unregister_plugin first."
                )
            origins = {**self.origins, name: origin}
            known = {**dict(self.manager.list_name_plugin()), name: plugin}
            installed = sorted((n for n in origins if origins[n] != BY_HAND), reverse=True)
            order = installed + [n for n in origins if origins[n] == BY_HAND]
            try:
                # pluggy asks the last registered first, so a place in the middle takes a new one.
                self.manager = _manager_of({n: known[n] for n in order})
            except pluggy.PluginValidationError as error:
                raise PluginError(f"plugin {name!r} does not fit the hooks: {error}") from error
            self.origins = origins
            self.failures.pop(name, None)
            self.forget()

    def remove(self, name: str) -> None:
        """Take a plugin out. One that has not been imported yet never is."""
        with shared.lock:
            if name in self.origins:
                self.manager.unregister(name=name)
            self._waiting = [other for other in self._waiting if other != name]
            self.importing.discard(name)
            self.failures.pop(name, None)
            if self.origins.pop(name, None) != BY_HAND:
                self.failures[name] = f"switched off ({_origin(self.installed[name])})"
            self.forget()

    def report(self, name: str, what: str, error: BaseException) -> None:
        reason = f"{what}: {type(error).__name__}: {error}"
        if self.failures.get(name) != reason:
            self.failures[name] = reason
            warnings.warn(f"pullback plugin {name!r} {reason}", PluginWarning, stacklevel=2)

    def forget(self) -> None:
        with shared.lock:
            self.generation += 1
            for answers in list(self.answers.values()):
                answers.clear()
            self.answers.clear()

    def collect(self, hook: str, expected: type, **arguments: Any) -> Iterator[tuple[str, Any]]:
        """Yield (plugin's name, item) for all that a listing hook returns, by precedence.

        A plugin is asked only when its turn comes.
        """
        kind = hook.removeprefix("pullback_").removesuffix("s").title()
        for implementation in reversed(getattr(self.hook, hook).get_hookimpls()):
            try:
                given = [arguments.get(name) for name in implementation.argnames]
                items = list(implementation.function(*given) or ())
                for item in items:
                    if not isinstance(item, expected):
                        raise TypeError(f"{item!r} is not a pb.{kind}")
            except Exception as error:
                self.report(implementation.plugin_name, f"failed in {hook}", error)
            else:
                yield from ((implementation.plugin_name, item) for item in items)


class _Manager(pluggy.PluginManager):
    """Older pluggy, in its search for hooks, would compute each of a plugin's properties."""

    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        if isinstance(getattr(type(plugin), name, None), property | functools.cached_property):
            return None
        return super().parse_hookimpl_opts(plugin, name)


def _manager_of(by_name: dict[str, object]) -> pluggy.PluginManager:
    manager = _Manager("pullback")
    manager.add_hookspecs(hooks)
    for name, plugin in by_name.items():
        manager.register(plugin, name)
    manager.check_pending()  # a misspelt hook would never be called
    return manager


def _owner(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module


def _origin(entry: EntryPoint) -> str:
    return f"entry point of {_owner(entry)} {entry.dist.version if entry.dist else ''}"


plugins = Plugins()


def register_plugin(plugin: object, name: str | None = None) -> str:
    """Add a module, or any object with `@pb.hookimpl` functions, and return its name.

    It takes effect at once, and its hooks are asked before those of earlier plugins. Given the
    name of an installed plugin that is switched off, this puts it back in its old place.
    """
    plugins.discover()
    with shared.lock:
        if isinstance(plugin, str):
            if name is not None:
                raise TypeError(f"an installed plugin keeps its name: leave out name={name!r}")
            if _known(plugin) not in plugins.origins:
                plugins.load(plugin)
            return plugin
        if (known := plugins.manager.get_name(plugin)) is not None:
            return known
        name = name or plugins.manager.get_canonical_name(plugin)
        plugins.add(plugin, name, BY_HAND)
        return name


def unregister_plugin(plugin: object) -> None:
    """Switch a plugin off, given as itself or by its name.

    By name, and before the first tensor is made, this keeps it from being imported at all.
    """
    with shared.lock:
        if not isinstance(plugin, str):
            plugins.discover()
            plugin = plugins.manager.get_name(plugin) or repr(plugin)
        plugins.remove(_known(plugin))


def _known(name: str) -> str:
    if name not in (names := {*plugins.installed, *plugins.origins}):
        raise PluginError(f"{name!r} is not one of the plugins: {', '.join(sorted(names))}")
    return name
