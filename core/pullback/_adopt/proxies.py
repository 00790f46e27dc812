"""What an adopted module holds in place of a library's module, function, class or object."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import MethodType, ModuleType
from typing import Any

import numpy as np

from pullback._adopt import calls
from pullback._adopt.tables import Name, converter_of, index, is_compiled, is_function
from pullback._base.locking import cached_property
from pullback._base.mode import is_adopted, switched

_ARITHMETIC = "add sub mul truediv floordiv mod divmod pow matmul or".split()  # noqa: SIM905
_OPERATORS = (
    "call", "getitem", "neg", "pos", "abs", "round", "lt", "le", "gt", "ge", "imul", "itruediv",
    *_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC),
)  # fmt: skip
"""Special methods that may meet a tensor. Python looks for them in the class."""
_FORWARDED: dict[str, Callable[..., Any]] = {
    "eq": operator.eq, "ne": operator.ne, "hash": hash, "repr": repr, "str": str, "dir": dir,
    "bool": bool, "len": len, "iter": iter, "setitem": operator.setitem, "setattr": setattr,
    "delattr": delattr,
}  # fmt: skip
_OWN = frozenset({"__reduce_ex__", "__mro_entries__", "__call__"})


class Site:
    """One adopted module, as its proxies see it."""

    def __init__(self, name: str, *, always: bool = False) -> None:
        self.name, self._always = name, always
        self.kept: frozenset[type] = frozenset()
        """The classes that stay as they are, because the module asks for their identity."""
        self.bound: dict[int, Proxy] = {}
        """The classes whose proxies are among its globals, and so are seen by every thread."""
        self._proxies: dict[int, Any] = {}
        self._callees: dict[int, Any] = {}

    def is_active(self) -> bool:
        return self._always or is_adopted(self.name)

    def replacement(self, thing: Any, name: Name | None = None) -> Any:
        """Give the proxy for anything that needs one, and otherwise the thing itself."""
        if (known := self._proxies.get(id(thing))) is not None:
            return known
        kind = type(thing)
        if issubclass(kind, Proxy):
            return self.replacement(original_of(thing), name)
        if issubclass(kind, ModuleType):
            is_library = index[None].is_library(thing) or is_compiled(thing)
            return self.keep(_Module(self, thing)) if is_library else thing
        names = [name] if name else index[None].names_of(thing)
        if not names:
            if is_compiled(thing):
                return self.keep(Target(self, thing, None))
            convert = converter_of[kind]
            return thing if convert is None else _Instance(self, thing, convert).proxy()
        is_kept = issubclass(kind, type) and thing in self.kept
        return thing if is_kept else self._named(thing, names, self._proxies)

    def _named(self, thing: Any, names: list[Name], known: dict[int, Any]) -> Any:
        """A function always needs a proxy, to get real arrays, so its stand-in can wait."""
        target = _Named(self, thing, names)
        is_needed = (
            (is_function(thing) and names[0].module != "builtins")
            or target.stand_in is not None
            or (isinstance(thing, type) and converter_of[thing] is not None)
        )
        return known.setdefault(id(thing), target.proxy()) if is_needed else thing

    def callee(self, thing: Any) -> Any:
        """Give the proxy for a class that is about to be called, even if the class is kept."""
        if not issubclass(type(thing), type) or not self.is_active():
            return thing
        if (known := self._callees.get(id(thing))) is not None:
            return known
        names = index[None].names_of(thing)
        return self._named(thing, names, self._callees) if names else thing

    def keep(self, target: Target) -> Any:
        return self._proxies.setdefault(id(target.original), target.proxy())

    def result(self, thing: Any) -> Any:
        """A class, a compiled function or an object made of arrays may meet tensors later."""
        kind = type(thing)
        if issubclass(kind, type) or converter_of[kind] is not None or is_compiled(thing):
            return self.replacement(thing)
        if kind in (list, tuple) and thing and is_compiled(thing[0]):  # as from `get_blas_funcs`
            return kind(map(self.replacement, thing))
        return thing


class Target:
    """What is behind a proxy. It is kept apart, so that a proxy has only its original's names."""

    def __init__(self, site: Site, original: Any, stand_in: Any) -> None:
        self.site, self.original, self.stand_in = site, original, stand_in

    def proxy(self) -> Any:
        kind: Any = type(self.original)
        proxy: Proxy = object.__new__(_proxy_class(kind))
        _TARGET.__set__(proxy, self)
        return proxy

    def attribute(self, name: str) -> Any:
        if name == "dtype" and _is_scalar_type(self.original):
            return np.dtype(self.original)  # by which NumPy takes the proxy for a dtype
        found = getattr(self.original, name)
        if name[0] == "_" or not is_function(found) or not self.site.is_active():
            return found
        return Target(self.site, found, self.method(name)).proxy()

    def method(self, name: str) -> Any:
        return getattr(self.stand_in, name, None)

    def operate(self, name: str, args: Any, kwargs: Any) -> Any:
        site = self.site
        if name == "__call__":
            original = self.original
        elif name == "__getitem__":
            original = functools.partial(operator.getitem, self.original)
        else:
            original = getattr(self.original, name)
            args = map(original_of, args)
        passed = _as_compiled_code_takes if is_compiled(original) else _class_of
        args = [*map(passed, args)]
        if kwargs:
            kwargs = {key: passed(value) for key, value in kwargs.items()}
        if not site.is_active():
            result = original(*args, **kwargs)
            return site.bound.get(id(result), result)
        stand_in = self.stand_in if name == "__call__" else None
        if stand_in is None:
            stand_in = self.method(name)
        return site.result(calls.call(original, stand_in, args, kwargs))


class _Named(Target):
    def __init__(self, site: Site, original: Any, names: list[Name]) -> None:
        self.site, self.original, self._names = site, original, names

    @cached_property
    def stand_in(self) -> Any:
        with switched(adopted=()):  # a plugin may be imported
            return next((x for name in self._names if (x := name.stand_in()) is not None), None)


class _Module(Target):
    def __init__(self, site: Site, module: ModuleType) -> None:
        super().__init__(site, module, None)

    def attribute(self, name: str) -> Any:
        found = getattr(self.original, name)
        if name[0] == "_" or not self.site.is_active():
            return found
        return self.site.replacement(found, Name(self.original.__name__, name))


class _Instance(Target):
    """A library's object. Its stand-in is made for each call, since the object may have changed."""

    def __init__(self, site: Site, instance: object, convert: Callable[[Any], Any]) -> None:
        super().__init__(site, instance, None)
        self._convert = convert

    def method(self, name: str) -> Any:
        if isinstance(self._convert, type) and not hasattr(self._convert, name):
            return None

        def stand_in(*args: Any, **kwargs: Any) -> Any:
            ours = self._convert(self.original)
            if name[3:-2] in _ARITHMETIC and name[2] == "r" and type(args[0]) is type(ours):
                return getattr(args[0], f"__{name[3:]}")(ours)  # it had declined the proxy
            return getattr(ours, name)(*args, **kwargs)

        vars(stand_in)["always"] = getattr(self._convert, "always", False)
        stand_in.__module__ = self._convert.__module__
        return stand_in


class Proxy:
    """It acts as its original, but for the calls that an adopted block makes with tensors."""

    __slots__ = ("__weakref__", "_target")

    def __getattribute__(self, name: str) -> Any:
        if name in _OWN and hasattr(type(self), name):
            return object.__getattribute__(self, name)
        return target_of(self).attribute(name)

    def __reduce_ex__(self, protocol: object) -> Any:
        return operator.getitem, ((original_of(self),), 0)


class _ClassProxy(Proxy):
    __slots__ = ()

    def __instancecheck__(self, thing: object) -> bool:
        target = target_of(self)
        stand_in = target.stand_in if isinstance(target.stand_in, type) else ()
        return isinstance(thing, (target.original, stand_in))

    def __subclasscheck__(self, kind: type) -> bool:
        return issubclass(original_of(kind), original_of(self))

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (original_of(self),)


_TARGET = vars(Proxy)["_target"]
target_of: Callable[[Any], Target] = _TARGET.__get__


def original_of(thing: Any) -> Any:
    return target_of(thing).original if issubclass(type(thing), Proxy) else thing


def _class_of(thing: Any) -> Any:
    """A class is passed on as itself. A function stays a proxy, since it may be called back."""
    is_plain = issubclass(type(thing), _ClassProxy) and not isinstance(
        target_of(thing).stand_in, type
    )
    return original_of(thing) if is_plain else thing


def _as_compiled_code_takes(thing: Any) -> Any:
    """It looks at an object's real class, as `default_rng` does at a generator's."""
    return _class_of(thing) if callable(thing) else original_of(thing)


def _is_scalar_type(thing: object) -> bool:
    return isinstance(thing, type) and issubclass(thing, float | complex | np.generic)


def _operator(name: str) -> Callable[..., Any]:
    return lambda self, /, *args, **kwargs: target_of(self).operate(name, args, kwargs)


def _forwarded(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: function(*map(original_of, args))


def _bind(self: Any, instance: object, owner: type | None = None) -> Any:
    original = original_of(self)
    return self if original.__get__(instance, owner) is original else MethodType(self, instance)


@functools.cache
def _proxy_class(kind: type) -> type:
    """Give a proxy just the special methods that its original has."""
    is_class = issubclass(kind, type)
    has = {name for base in kind.__mro__ for name, value in vars(base).items() if value is not None}
    has |= {"__bool__", *["__getitem__"] * is_class}
    methods = {
        **{f"__{name}__": _operator(f"__{name}__") for name in _OPERATORS},
        **{f"__{name}__": _forwarded(function) for name, function in _FORWARDED.items()},
        "__get__": _bind,
    }
    body = {name: method for name, method in methods.items() if name in has}
    return type(kind.__name__, (_ClassProxy if is_class else Proxy,), {**body, "__slots__": ()})
