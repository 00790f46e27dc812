"""Finding plugins, and remembering what their hooks answered until the plugins change."""

from __future__ import annotations

import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import pluggy

from pullback._registry import hooks
from pullback.errors import PluginError, PluginWarning

K = TypeVar("K")
V = TypeVar("V")

ENTRY_POINT_GROUP = "pullback"
BLOCK_VARIABLE = "PULLBACK_BLOCK_PLUGINS"


class Remembered(dict[K, V], Generic[K, V]):
    """Answers that were worked out through hooks. They are forgotten when the plugins change."""

    __slots__ = ("__weakref__", "_resolve")

    def __init__(self, resolve: Callable[[K], V]) -> None:
        self._resolve = resolve

    def __missing__(self, key: K) -> V:
        plugins.discover()
        generation = plugins.generation
        answer = self._resolve(key)
        with plugins.lock:
            if generation == plugins.generation and not plugins.importing:
                plugins.answers[id(self)] = self
                return self.setdefault(key, answer)
        return answer


class Plugins:
    """The plugin manager, with discovery that is lazy and survives a broken plugin."""

    def __init__(self) -> None:
        self.manager = pluggy.PluginManager("pullback")
        self.manager.add_hookspecs(hooks)
        self.origins: dict[str, str] = {}
        self.failures: dict[str, str] = {}
        self.importing: dict[str, Any] = {}
        """Entry points whose import is still under way: their hooks may not exist yet."""
        self.generation = 0
        self.answers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.lock = threading.RLock()
        self._waiting: list[Any] | None = None
        self._settled = False

    @property
    def hook(self) -> Any:
        self.discover()
        return self.manager.hook

    def discover(self) -> None:
        if self._settled:
            return
        with self.lock:
            if self._waiting is None:
                self._waiting = _entry_points()
                for name in os.environ.get(BLOCK_VARIABLE, "").replace(",", " ").split():
                    self.manager.set_blocked(name)
            self._waiting += self.importing.values()
            while self._waiting:  # a plugin that uses pullback as it loads comes back in here
                self._load(self._waiting.pop(0))
            self._settled = not self.importing

    def _load(self, entry: Any) -> None:
        self.importing.pop(entry.name, None)
        origin = f"entry point of {entry.dist.name} {entry.dist.version}"
        if self.manager.is_blocked(entry.name) or self.manager.is_blocked(entry.module):
            self.failures[entry.name] = f"blocked ({origin})"
            return
        try:
            plugin = entry.load()
            if getattr(getattr(plugin, "__spec__", None), "_initializing", False):
                self.importing[entry.name] = entry
            elif not self.manager.is_registered(plugin):
                self.add(plugin, entry.name, origin)
        except (Exception, SystemExit) as error:
            self.report(entry.name, f"failed to load from {entry.value}", error)

    def add(self, plugin: object, name: str, origin: str) -> None:
        with self.lock:
            if self.manager.get_plugin(name) is not None:
                raise PluginError(
                    f"a plugin named {name!r} is already registered ({self.origins[name]}). "
                    "Give this one another name, or call pb.unregister_plugin first."
                )
            try:
                self.manager.register(plugin, name)
                self.manager.check_pending()  # a misspelt hook would never be called
            except pluggy.PluginValidationError as error:
                self.manager.unregister(plugin, name)
                raise PluginError(f"plugin {name!r} does not fit the hooks: {error}") from error
            self.origins[name] = origin
            self.forget()

    def report(self, name: str, what: str, error: BaseException) -> None:
        reason = f"{what}: {type(error).__name__}: {error}"
        if self.failures.get(name) != reason:
            self.failures[name] = reason
            warnings.warn(f"pullback plugin {name!r} {reason}", PluginWarning, stacklevel=2)

    def forget(self) -> None:
        with self.lock:
            self.generation += 1
            for answers in list(self.answers.values()):
                answers.clear()
            self.answers.clear()

    def collect(self, hook: str, expected: type[V]) -> Iterator[tuple[str, V]]:
        """Yield (plugin's name, item) for all that the plugins return from a listing hook."""
        for implementation in getattr(self.hook, hook).get_hookimpls():
            try:
                items = list(implementation.function() or ())
                for item in items:
                    if not isinstance(item, expected):
                        raise TypeError(f"{item!r} is not a pb.{expected.__name__}")
            except Exception as error:
                self.report(implementation.plugin_name, f"failed in {hook}", error)
            else:
                yield from ((implementation.plugin_name, item) for item in items)


def _entry_points() -> list[Any]:
    from importlib.metadata import entry_points  # slow to import

    return sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name)


plugins = Plugins()


def register_plugin(plugin: object, name: str | None = None) -> str:
    """Add a module, or any object with `@pb.hookimpl` functions, and return its name.

    It takes effect at once, and its hooks are asked before those of earlier plugins.
    """
    plugins.discover()
    if (known := plugins.manager.get_name(plugin)) is not None:
        return known
    name = name or plugins.manager.get_canonical_name(plugin)
    plugins.add(plugin, name, "pb.register_plugin")
    return name


def unregister_plugin(plugin: object) -> None:
    """Remove a plugin, given as itself or by its name."""
    plugins.discover()
    with plugins.lock:
        name = plugin if isinstance(plugin, str) else plugins.manager.get_name(plugin)
        if name is None or not plugins.manager.has_plugin(name):
            raise PluginError(f"{plugin!r} is not one of the plugins: {sorted(plugins.origins)}")
        plugins.manager.unregister(name=name)
        plugins.origins.pop(name, None)
        plugins.failures.pop(name, None)
        plugins.forget()
