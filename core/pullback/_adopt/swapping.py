"""Which modules are swapped now: those that any open block has adopted, in any thread."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any

from pullback._adopt.namespaces import Namespace, clone_of
from pullback._adopt.tables import converter_of
from pullback._api.adopted import ever_adopted, swapped
from pullback._base.locking import Renewed, to_the_end
from pullback._base.mode import switched
from pullback._registry.plugins import Remembered


class Claim:
    """The modules that a block adopts."""

    def __init__(self, names: Iterable[str], unlisted: Iterable[dict[str, Any]]) -> None:
        self.names = frozenset(names)
        self.unlisted = tuple(unlisted)
        """Globals that may be no module's in `sys.modules`, such as those of `exec`."""
        self._prefixes = tuple(f"{name}." for name in self.names)

    def covers(self, module: str) -> bool:
        return module in self.names or module.startswith(self._prefixes)

    def namespaces(self) -> list[dict[str, Any]]:
        modules = sys.modules.copy()
        names = [*self.names, *[name for name in modules if name.startswith(self._prefixes)]]
        found = (
            object.__getattribute__(modules[name], "__dict__")
            for name in names
            if isinstance(modules.get(name), ModuleType)
        )
        # A package may list another's module under a name of its own, as `six.moves` does.
        return [*self.unlisted, *(each for each in found if self.covers(each.get("__name__", "")))]


_known: Remembered[None, dict[int, Namespace]] = Remembered(lambda _: {})


class _Swapper(Renewed):
    def __init__(self) -> None:
        super().__init__()
        self._claims: Counter[Claim] = Counter()
        self._swapped: dict[int, Namespace] = swapped

    def acquire(self, claim: Claim) -> None:
        with self.lock:
            self._claims[claim] += 1
            try:
                if self._claims[claim] == 1:
                    self._swap(claim.namespaces())
                if _LATE not in sys.meta_path:
                    sys.meta_path = [_LATE, *sys.meta_path]  # another thread may be in the list
            except BaseException:
                self.release(claim)
                raise

    def release(self, claim: Claim) -> None:
        with self.lock:
            self._claims -= Counter([claim])
            if claim not in self._claims:
                to_the_end(self._restore)

    def covers(self, module: str) -> bool:
        return any(claim.covers(module) for claim in list(self._claims))

    def imported(self, module: ModuleType) -> None:
        with self.lock:
            if self.covers(module.__name__):
                self._swap([vars(module)])

    def clone(self, function: Any) -> Any:
        """A decorated function is called as itself, and not through its module's globals."""
        if type(function) is not FunctionType:
            return function
        with self.lock:
            home = self._home(function)
            return function if home is None else clone_of(function, home.site, self._home)

    def argument(self, home: dict[str, Any], thing: Any) -> Any:
        """A library's object, such as a frozen distribution, gets a proxy as a global would."""
        if converter_of[type(thing)] is None or (namespace := self._swapped.get(id(home))) is None:
            return thing
        return namespace.site.replacement(thing)

    def _swap(self, namespaces: list[dict[str, Any]]) -> None:
        with switched(adopted=()):  # plugins may be imported
            for each in namespaces:
                if id(each) not in self._swapped:
                    namespace = self._swapped[id(each)] = self._namespace(each)
                    ever_adopted.add(namespace.site.name)
                    namespace.install(self._home, frozenset(claim.names for claim in self._claims))

    def _restore(self) -> None:
        for key, namespace in list(self._swapped.items()):
            if not self.covers(namespace.site.name):
                namespace.restore()
                del self._swapped[key]
        if not self._claims and _LATE in sys.meta_path:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not _LATE]

    def _namespace(self, globals: dict[str, Any]) -> Namespace:
        known = _known[None]
        if id(globals) not in known:
            known[id(globals)] = Namespace(globals)
        return known[id(globals)]

    def _home(self, function: FunctionType) -> Namespace | None:
        globals = function.__globals__
        return self._namespace(globals) if self.covers(str(globals.get("__name__"))) else None


class _LateImports:
    """A finder for the submodules that are first imported while a block is open."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not swapper.covers(name):
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        with switched(adopted=()):  # its constants outlive the block, so they are real arrays
            self._loader.exec_module(module)
        swapper.imported(module)


_LATE = _LateImports()
swapper = _Swapper()
