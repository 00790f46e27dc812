"""Backward rules: what a rule's signature says it reads, and so what a node must save."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from pullback._graph.tensor import own_handle
from pullback._graph.watch import watching
from pullback.errors import RuleError

if TYPE_CHECKING:
    from pullback._graph.op import Op

OUT = -1
"""The position that stands for the op's own output."""


class Read(NamedTuple):
    """One argument of a rule, after `g`."""

    what: str
    """"value", "shape", "dtype", "setting" or "live", interned."""
    where: Any
    """An input's position, a slice of positions, `OUT`, or a setting's name."""
    keyword: str | None = None


class Formula:
    """One function of a backward rule, with its signature inspected once."""

    __slots__ = ("function", "is_positional", "reads", "takes_all_settings")

    def __init__(self, op: Op, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise RuleError(f"{op.name}: a backward rule must be a function, not {function!r}")
        self.function = _on_own_handles(op, function)
        parameters = list(inspect.signature(function).parameters.values())
        self.takes_all_settings = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self.reads = _positional_reads(op, parameters) + tuple(
            (_read_named(op, p.name) or Read("setting", p.name))._replace(keyword=p.name)
            for p in parameters
            if p.kind is p.KEYWORD_ONLY
        )
        self.is_positional = not (self.takes_all_settings or any(r.keyword for r in self.reads))

    def positions(self, count: int) -> set[int]:
        """The positions whose values it reads, for a node of `count` inputs."""
        found: set[int] = set()
        for what, where, _ in self.reads:
            if what == "value":
                found.update(range(count)[where] if type(where) is slice else (where,))
        return found


def _on_own_handles(op: Op, function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a rule write to its arguments, as in `g[x < 0] = 0`, and name the op if it fails."""
    if op._trusts(function):
        return function

    def rule(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = own_handle(args), {k: own_handle(v) for k, v in kwargs.items()}
        try:
            with watching((*args, *kwargs.values())):
                result = function(*args, **kwargs)
        except Exception as error:
            error.add_note(f"Raised in the backward rule of {op.name}.")
            raise
        if result is None:
            raise forgot_to_return(
                op.name, "backward", "return (None,), or give <input>=None as the rule"
            )
        return result

    return rule


def forgot_to_return(name: str, kind: str, otherwise: str) -> RuleError:
    return RuleError(
        f"{name}: its {kind} rule returned None. Is a `return` missing? If the derivative really "
        f"is zero, {otherwise}."
    )


def _read_named(op: Op, name: str) -> Read | None:
    if name in op._positions:
        return Read("value", op._positions[name])
    if name in op.settings:
        return Read("setting", name)
    if name in ("out", "live"):
        return Read("value", OUT) if name == "out" else Read("live", None)
    stem, _, what = name.rpartition("_")
    if what in ("shape", "dtype") and stem in op._positions:
        return Read(sys.intern(what), op._positions[stem])
    return None


def _positional_reads(op: Op, parameters: list[inspect.Parameter]) -> tuple[Read, ...]:
    """Go by the names if all are known. Otherwise the order is (g, out, *inputs)."""
    named = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    while named[1:] and named[-1].default is not inspect.Parameter.empty:
        if _read_named(op, named[-1].name):
            break
        named.pop()  # such as `lambda g, k=k: ...`
    starred = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    reads = [_read_named(op, p.name) for p in named[1:]]
    if named and not starred and None not in reads:
        return tuple(read for read in reads if read)
    if starred or op.variadic:
        return Read("value", OUT), Read("value", slice(None), "*")
    in_order = [Read("value", where) for where in (OUT, *range(len(op.inputs)))]
    if len(reads) == len(in_order) and all(
        read in (None, expected) for read, expected in zip(reads, in_order, strict=True)
    ):
        return tuple(in_order)
    raise RuleError(
        f"{op.name}: a backward rule takes g and then any of "
        f"{', '.join(['out', *op.inputs, *op.settings])}, but this one takes "
        f"({', '.join(p.name for p in named)})."
    )


class BackwardRule:
    """One formula for all the inputs (`joint`), or one for each (`parts`)."""

    __slots__ = (
        "declared",
        "holomorphic",
        "is_missing",
        "joint",
        "parts",
        "reads_live",
        "trusted",
    )

    def __init__(self, op: Op, source: Any) -> None:
        self.declared = source is op._declared.get("backward")
        self.is_missing = source is None
        self.holomorphic = op.holomorphic and self.declared
        self.joint: Formula | None = None
        self.parts: dict[int, Formula | None] = {}
        if isinstance(source, Mapping):
            for name, function in source.items():
                where = op._positions.get(name)
                if not isinstance(where, int):
                    raise RuleError(
                        f"{op.name}: a rule was given for {name!r}, but the inputs are "
                        f"{', '.join(op.inputs)}. Starred inputs share one rule, which returns "
                        "a tuple."
                    )
                self.parts[where] = None if function is None else Formula(op, function)
        elif source is not None:
            self.joint = Formula(op, source)
        given = source.values() if isinstance(source, Mapping) else [source]
        self.trusted = self.declared and all(f is None or op._trusts(f) for f in given)
        """It is known to be linear in `g`, and to be the derivative of the op's forward."""
        self.reads_live = any(
            read.what == "live"
            for formula in (self.joint, *self.parts.values())
            if formula
            for read in formula.reads
        )

    def saves(self, tracked: tuple[bool, ...]) -> tuple[bool, ...]:
        """Say, for each input and then for the output, whether its value must be kept."""
        if self.is_missing:  # a tangent rule may stand in for it, and reads everything
            return (True,) * (len(tracked) + 1)
        formulas = [self.joint, *(f for i, f in self.parts.items() if tracked[i])]
        read = {where for f in formulas if f for where in f.positions(len(tracked))}
        return (*(i in read for i in range(len(tracked))), OUT in read)


def has_foreign_tangent(op: Op) -> bool:
    return (rule := op._rules["tangent"]) is not None and not op._trusts(rule)


def has_own_rules(op: Op) -> bool:
    """Whether the op's derivative may be other than what its forward and its kind imply."""
    return not op._rules["backward"].trusted or has_foreign_tangent(op)
