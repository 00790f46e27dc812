"""Modules that hold lists and dicts of modules or parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any, ClassVar, Self

from pullback_nn._module import Module
from pullback_nn._parameter import Parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


class _Container(Module):
    _table: ClassVar[str] = "_modules"
    __hash__ = object.__hash__
    __eq__ = object.__eq__

    def _names(self) -> list[str]:
        return list(vars(self)[self._table])

    def _checked(self, member: Any) -> Any:
        if self._table == "_parameters":
            return member if isinstance(member, Parameter) else Parameter(member)
        if not (member is None or isinstance(member, Module)):
            raise TypeError(f"{type(self).__name__} holds modules, not {member!r}")
        return member

    def _put(self, name: str, member: Any) -> None:
        self._register(self._table, name, self._checked(member))

    def __len__(self) -> int:
        return len(vars(self)[self._table])

    def clear(self) -> None:
        vars(self)[self._table].clear()


class _List(_Container, MutableSequence[Any]):
    def _renumber(self, members: Iterable[Any]) -> None:
        vars(self)[self._table] = {str(n): self._checked(x) for n, x in enumerate(members)}

    def _splice(self, change: Callable[[list[Any]], object]) -> None:
        members = list(vars(self)[self._table].values())
        change(members)
        vars(self)[self._table] = dict(zip(map(str, range(len(members))), members, strict=True))

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._names())

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return type(self)(list(self)[index])
        return getattr(self, self._names()[index])

    def __setitem__(self, index: Any, member: Any) -> None:
        self._put(self._names()[index], member)

    def __delitem__(self, index: Any) -> None:
        self._splice(lambda members: members.__delitem__(index))

    def insert(self, index: int, member: Any) -> None:
        self._splice(lambda members: members.insert(index, self._checked(member)))

    def append(self, member: Any) -> Self:  # type: ignore[override]
        number = len(self)
        while str(number) in vars(self)[self._table]:  # a slice of a Sequential keeps its names
            number += 1
        self._put(str(number), member)
        return self


class _Dict(_Container, MutableMapping[str, Any]):
    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __getitem__(self, name: str) -> Any:
        if name not in vars(self)[self._table]:
            raise KeyError(name)
        return getattr(self, name)

    def __setitem__(self, name: str, member: Any) -> None:
        self._put(name, member)

    def __delitem__(self, name: str) -> None:
        del vars(self)[self._table][name]


class Sequential(_List):
    """Modules applied in turn. Give them as arguments, or as one dict that names them."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        if len(modules) == 1 and isinstance(modules[0], dict):
            for name, module in modules[0].items():
                self._put(name, module)
        else:
            self._renumber(modules)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Sequential({name: getattr(self, name) for name in self._names()[index]})
        return super().__getitem__(index)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_List):
    """A list whose modules belong to the model."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self._renumber(modules or ())


class ParameterList(_List):
    """A list whose entries become parameters of the model."""

    _table = "_parameters"

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        self._renumber(() if values is None else values)


class ModuleDict(_Dict):
    """A dict whose modules belong to the model."""

    def __init__(self, modules: Mapping[str, Module] | None = None) -> None:
        self.update(modules or {})


class ParameterDict(_Dict):
    """A dict whose values become parameters of the model."""

    _table = "_parameters"

    def __init__(self, parameters: Mapping[str, Any] | None = None) -> None:
        self.update(parameters or {})
