"""A traced program: the ops as they were issued, with no values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(eq=False, slots=True)
class Term:
    """One value. With no kernel it is given from outside: an array, or a Python float if `weak`.

    Args are terms and Python scalars. A kernel with several results makes a term with no dtype,
    from which other terms pick.
    """

    name: str
    shape: tuple[int, ...]
    dtype: Any
    device: Any
    kernel: Callable[..., Any] | None = None
    args: tuple[Any, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    opaque: str = ""
    """Why it must run on its kernel, whatever its name says."""
    expression: tuple[Any, ...] = ()
    """A custom op's scalar expression, parsed."""
    pure: bool = True
    weak: bool = False
    strides: Any = None
    """In bytes, if they are known. A result keeps their order."""
    needed: bool = False
    """It runs even if nothing uses its value."""

    overwriting: Callable[..., Any] | None = None
    """The kernel, with leave to reuse the memory of its first operand."""

    def on(self, args: tuple[Any, ...]) -> Term:
        """The same call on other operands. `dataclasses.replace` takes ten times as long."""
        return Term(
            self.name, self.shape, self.dtype, self.device, self.kernel, args, self.settings,
            self.opaque, self.expression, self.pure, self.weak, self.strides, self.needed,
            self.overwriting,
        )  # fmt: skip

    def operands(self) -> list[Term]:
        return [arg for arg in self.args if type(arg) is Term]


_INTEGERS = frozenset({int})


def fingerprint(value: Any) -> Any:
    """A key that tells apart what `==` does not: 1, 1.0 and True, or 0.0 and -0.0.

    It is unhashable if the value is, so that nothing mutable is ever taken for a constant.
    """
    kind = type(value)
    if kind is int or kind is str or value is None:
        return value
    if kind is tuple and _INTEGERS.issuperset(map(type, value)):  # a shape, as often as not
        return value
    if kind is tuple or kind is list:
        return (kind, *map(fingerprint, value))
    if kind is slice:
        return (kind, fingerprint(value.start), fingerprint(value.stop), fingerprint(value.step))
    if kind is dict:
        return (kind, *value, *map(fingerprint, value.values()))
    if kind is float or kind is complex:
        return (kind, repr(value))
    if isinstance(value, np.generic):
        return (kind, value.tobytes())
    return (kind, value)


def simplify(terms: Iterable[Term], outputs: Sequence[Term]) -> tuple[list[Term], dict[Term, Term]]:
    """Merge repeated pure calls and drop unused ones. Gives new calls, and each old one's."""
    same: dict[Term, Term] = {}
    known: dict[object, Term] = {}
    calls = []
    for traced in terms:
        if traced.kernel is None:
            continue
        args = tuple(same.get(arg, arg) if type(arg) is Term else arg for arg in traced.args)
        term = traced.on(args)
        first = term.args[0] if term.name == "identity" and not term.opaque else term
        if term.pure and first is term and term.name != "copy":  # a copy must share no memory
            args = tuple(arg if type(arg) is Term else fingerprint(arg) for arg in term.args)
            try:
                key = (term.kernel, term.device, args, fingerprint(term.settings or None))
                first = known.setdefault(key, term)
            except TypeError:  # a setting that cannot be compared
                pass
        if first is term:
            calls.append(term)
        same[traced] = first
    needed = {same.get(term, term) for term in outputs}
    for term in reversed(calls):
        if term in needed or term.needed or not term.pure:
            needed.add(term)
            needed.update(term.operands())
    return [term for term in calls if term in needed], same
