"""Finding where a module refers to libraries, and swapping those references for proxies."""

from __future__ import annotations

import builtins
import copy
import functools
import operator
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple, TypeAlias

from pullback._adopt.calls import always
from pullback._adopt.leftovers import CACHED, Stores, around_cache
from pullback._adopt.proxies import Proxy, Site, Target, original_of
from pullback._adopt.sources import ModuleSource
from pullback._adopt.tables import Name, converter_of, index, is_function, table_of
from pullback._api.adopted import knows_tensors
from pullback._graph.tensor import PYTHON_SCALARS, Tensor

MAX_REGISTRY = 500
"""A dict or list of up to this length is searched for callables. A longer one is data."""

Homes: TypeAlias = Callable[[FunctionType], "Namespace | None"]
"""Gives the namespace of a function, if that is adopted too."""

_MISSING: Any = object()
_INERT = frozenset({*PYTHON_SCALARS, str, bytes, type(None), Tensor})


class Swap(NamedTuple):
    """One reference in a dict, a list or a class."""

    holder: Any
    key: Any
    original: Any
    replacement: Any

    def change(self, old: object, new: object) -> None:
        """Leave alone what the program has assigned meanwhile."""
        holder, key = self.holder, self.key
        if type(holder) is dict:
            if holder.get(key, _MISSING) is old:
                if new is _MISSING:
                    del holder[key]
                else:
                    holder[key] = new
        elif type(holder) is list:
            if key < len(holder) and holder[key] is old:
                holder[key] = new
        elif vars(holder).get(key) is old:
            type.__setattr__(holder, key, new)


class Namespace:
    """The globals of a module, with the classes, functions and registries that it defines."""

    def __init__(self, globals: dict[str, Any], *, always: bool = False) -> None:
        self.globals = globals
        self.site = Site(str(globals.get("__name__")), always=always)
        index[None].refresh()
        source = ModuleSource(globals)
        # No clone can replace a function that is running, as the one that opens a block is.
        self._shadows_type = not source.text or (source.compares_types and knows_tensors(globals))
        classes = index[None].classes
        names = source.by_identity(classes, against_type=not self._shadows_type)
        self.site.kept = frozenset(classes[name] for name in names)
        called = {name for name, kind in classes.items() if kind in self.site.kept}
        if source.compares_types and not self._shadows_type:
            called.add("type")
        self._codes = source.recompiled(called, self.site.callee)
        self._builtins = Swap(
            globals,
            "__builtins__",
            globals.setdefault("__builtins__", vars(builtins)),
            {**vars(builtins), "__import__": self._import},
        )
        self._imports = False
        self._swaps: list[Swap] = []
        self._scans: dict[object, tuple[list[int], list[Swap]]] = {}
        self._stores: Stores | None = None

    def install(self, homes: Homes, adopted: object = None) -> None:
        """`adopted` tells apart the sets of modules for which `homes` answers."""
        contents = list(map(id, self.globals.values()))
        scanned, self._swaps = self._scans.get(adopted, ([], []))
        if contents != scanned:
            self._swaps = list(self._scan(homes))
            self._scans[adopted] = contents, self._swaps
            self._stores = None if knows_tensors(self.globals) else Stores(self.globals)
        for swap in self._swaps:
            swap.change(swap.original, swap.replacement)
        if self._imports:
            self._intercept_imports()

    def restore(self) -> None:
        for swap in (*self._swaps, self._builtins):
            swap.change(swap.replacement, swap.original)
        if self._imports:  # `global quad; from scipy.integrate import quad`
            self._drop_proxies()
        if self._stores is not None:
            self._stores.restore_arrays()

    def _intercept_imports(self) -> None:
        """A function takes its builtins from the globals, as it is made."""
        self._imports = True
        self._builtins.change(self._builtins.original, self._builtins.replacement)

    def _drop_proxies(self) -> None:
        for key, value in list(self.globals.items()):
            if issubclass(type(value), Proxy):
                self.globals[key] = original_of(value)

    def _scan(self, homes: Homes) -> Iterator[Swap]:
        index[None].refresh()
        self._drop_proxies()  # of a module that was swapped while this one imported from it
        replace = _Replacer(self.site, homes)
        own = table_of[self.site.name] or {}  # an adopted library keeps its own functions
        for key, value in list(self.globals.items()):
            if type(value) in _INERT or key.startswith("__"):
                continue
            if Name(self.site.name, key) in index[None].names_of(value) or key in own:
                continue
            if (new := replace(value)) is not value:
                yield self._global(key, value, new)
            for holder, place, item in self._members(value):
                if not isinstance(item, type) and (new := replace(item)) is not item:
                    yield Swap(holder, place, item, new)
        yield from self._shadows()

    def _global(self, key: str, original: Any, proxy: Any) -> Swap:
        if issubclass(type(proxy), Proxy) and isinstance(original_of(proxy), type):
            self.site.bound[id(original_of(proxy))] = proxy
        return Swap(self.globals, key, original, proxy)

    def _members(self, value: Any) -> Iterator[tuple[Any, Any, Any]]:
        kind = type(value)
        if kind in (dict, list) and len(value) <= MAX_REGISTRY:
            items = list(value.items() if kind is dict else enumerate(value))
            yield from ((value, key, item) for key, item in items if _may_meet_tensors(item))
        elif issubclass(kind, type) and vars(value).get("__module__") == self.site.name:
            yield from ((value, key, item) for key, item in list(vars(value).items()))

    def _shadows(self) -> Iterator[Swap]:
        """A global hides the built-in of its name from this module alone."""
        for name in table_of["builtins"] or ():
            if name in self.globals or (name == "type" and not self._shadows_type):
                continue
            original = getattr(builtins, name)
            if name == "type" and knows_tensors(self.globals):
                self.site.keep(Target(self.site, type, _true_type))
            if (proxy := self.site.replacement(original, Name("builtins", name))) is not original:
                yield self._global(name, _MISSING, proxy)

    def _import(self, *args: Any, **kwargs: Any) -> Any:
        module = builtins.__import__(*args, **kwargs)
        return self.site.replacement(module) if self.site.is_active() else module

    def clone(self, function: FunctionType, replace: Callable[[Any], Any]) -> FunctionType:
        """Give a copy of one of its functions, if that reaches a library by more than globals.

        It may do so by a default, by its closure, or by an `import` of its own. A function looks
        for `__import__` in the builtins that it was made with, so only a copy can have another.
        """
        defaults, keywords = function.__defaults__ or (), function.__kwdefaults__ or {}
        cells = function.__closure__ or ()
        old = [*defaults, *keywords.values(), *map(_contents, cells)]
        new = [each if isinstance(each, type) else replace(each) for each in old]
        imports = _may_import(function.__code__, self.globals)
        code = self._codes.get(function.__code__, function.__code__)
        if not imports and code is function.__code__ and all(map(operator.is_, old, new)):
            return function
        if imports:
            self._intercept_imports()
        inner = len(old) - len(cells)
        closure = tuple(
            cell if a is b else CellType(b)
            for cell, a, b in zip(cells, old[inner:], new[inner:], strict=True)
        )
        clone = FunctionType(code, self.globals, None, None, closure)
        for name in functools.WRAPPER_ASSIGNMENTS:
            setattr(clone, name, getattr(function, name))
        clone.__dict__ = function.__dict__
        clone.__defaults__ = tuple(new[: len(defaults)]) or None
        clone.__kwdefaults__ = dict(zip(keywords, new[len(defaults) : inner], strict=True)) or None
        return clone


class _Replacer:
    """Gives the proxy for a library's object, and the clone for a function that needs one."""

    def __init__(self, site: Site, homes: Homes) -> None:
        self._site, self._homes = site, homes
        self._clones: dict[FunctionType, FunctionType] = {}

    def __call__(self, thing: Any) -> Any:
        kind = type(thing)
        if kind in _INERT:
            return thing
        if kind in (staticmethod, classmethod):
            inner = self(thing.__func__)
            return thing if inner is thing.__func__ else kind(inner)
        if kind is property:
            return thing if (inner := self(thing.fget)) is thing.fget else thing.getter(inner)
        if kind is functools.cached_property and (inner := self(thing.func)) is not thing.func:
            clone = copy.copy(thing)
            clone.func = inner
            return clone
        is_cached = kind is CACHED and type(thing.__wrapped__) is FunctionType
        if is_cached and (home := self._homes(thing.__wrapped__)) is not None:
            return home.site.keep(Target(home.site, thing, around_cache(thing)))
        if (proxy := self._site.replacement(thing)) is not thing or kind is not FunctionType:
            return proxy
        if thing not in self._clones:
            self._clones[thing] = thing  # its closure may lead back to it
            if (home := self._homes(thing)) is not None:
                self._clones[thing] = home.clone(thing, self)
        return self._clones[thing]


def clone_of(function: Any, site: Site, homes: Homes) -> Any:
    return _Replacer(site, homes)(function)


def _may_meet_tensors(thing: Any) -> bool:
    kind = type(thing)
    return kind not in _INERT and (is_function(thing) or converter_of[kind] is not None)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


def _may_import(code: CodeType, globals: dict[str, Any]) -> bool:
    """Whether it names a library's module. A name that is also a global needs a second sign."""
    inner = [each for each in code.co_consts if type(each) is CodeType]
    own = {*code.co_varnames, *code.co_cellvars}
    listed = (each for each in code.co_consts if type(each) is tuple)  # as `from` takes its names
    return any(
        name not in globals or name in own or any(own.intersection(names) for names in listed)
        for name in code.co_names
        if table_of[name] is not None
    ) or any(_may_import(each, globals) for each in inner)


@always
def _true_type(*args: Any, **kwargs: Any) -> Any:
    return type(original_of(*args)) if len(args) == 1 else type(*args, **kwargs)
