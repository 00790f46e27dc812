"""A guest's call and its derivatives, each as a function from a list of arrays to a list of arrays.

A derivative is again such a function, so one op in the host serves every order. It runs the guest's
function anew, which is right only if that gives what it gave before. So the first results come
along as further operands, the *witnesses*, and a change is an error.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias, TypeVar

import pullback as pb

T = TypeVar("T")
Arrays: TypeAlias = list[Any]
Checked: TypeAlias = Callable[[Arrays], tuple[Arrays, Arrays]]
"""It gives its results, and for each witness whether the new result differs from it."""
Pull: TypeAlias = Callable[[Arrays], Arrays]


class Guest(abc.ABC):
    """What a library must do for its functions to be called. Complex gradients are as ours."""

    name: str
    xp: Any

    @abc.abstractmethod
    def is_array(self, x: object) -> bool: ...

    @abc.abstractmethod
    def is_inexact(self, x: Any) -> bool: ...

    @abc.abstractmethod
    def vjp(self, f: Checked, xs: Arrays) -> tuple[Arrays, Pull, Arrays]: ...

    @abc.abstractmethod
    def jvp(self, f: Checked, xs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]: ...

    def run(self, f: Callable[[Arrays], Arrays], xs: Arrays, export: Callable[[Any], T]) -> list[T]:
        """Run `f` on the host's arrays, which it may keep."""
        return [export(y) for y in f([self.xp.from_dlpack(x) for x in xs])]

    def differs(self, a: Any, b: Any, *, exactly: bool = False) -> Any:
        """Unless `exactly`, allow for a compiler that rounds otherwise under differentiation."""
        xp = self.xp
        if a.shape != b.shape:
            return xp.asarray(True)
        unequal = (a != b) & ((a == a) | (b == b))
        if exactly or not self.is_inexact(a) or 0 in a.shape:
            return xp.any(unequal)
        sizes = xp.where(xp.isfinite(b), abs(b), 0)
        allowed = float(xp.finfo(a.dtype).eps) ** (2 / 3) * (1 + xp.max(sizes))
        return xp.any(
            unequal & ~(abs(xp.where(unequal, a, 0) - xp.where(unequal, b, 0)) <= allowed)
        )


def closed_over(library: str) -> Exception:
    return pb.errors.TrackingError(
        f"the bridged function closes over a value that {library} tracks, and the "
        "other library cannot give it a gradient. Pass it as an argument, or detach it."
    )


def chosen(xs: Sequence[T], positions: Iterable[int]) -> list[T]:
    return [xs[i] for i in positions]


def replaced(xs: Iterable[Any], positions: Iterable[int], new: Iterable[Any]) -> Arrays:
    by_position = dict(zip(positions, new, strict=True))
    return [by_position.get(i, x) for i, x in enumerate(xs)]


def positions(test: Callable[[Any], object], xs: Iterable[Any]) -> tuple[int, ...]:
    return tuple(i for i, x in enumerate(xs) if test(x))


class Arguments:
    """The arguments of a call, as the arrays among them and the rest."""

    def __init__(self, tree: Any, is_array: Callable[[Any], bool], trees: Any = pb.tree) -> None:
        leaves, self._structure = trees.flatten(tree)
        self._trees, self._positions = trees, positions(is_array, leaves)
        self._rest = [None if is_array(x) else x for x in leaves]
        self.arrays = chosen(leaves, self._positions)

    def take_arrays(self) -> Arrays:
        """Give them up, so that the record of the call does not keep the host's arrays alive."""
        arrays, self.arrays = self.arrays, []
        return arrays

    def with_arrays(self, arrays: Arrays) -> Any:
        leaves = replaced(self._rest, self._positions, arrays)
        return self._trees.unflatten(self._structure, leaves)


class Flattened:
    """A function of the arrays in its arguments. A run tells it the structure of its result."""

    def __init__(self, f: Callable[..., Any], arguments: Arguments, guest: Guest) -> None:
        self.name = getattr(f, "__name__", type(f).__name__)
        self._f, self._arguments, self._guest = f, arguments, guest
        self.structure: Any = None

    def __call__(self, arrays: Arrays) -> Arrays:
        args, kwargs = self._arguments.with_arrays(arrays)
        results, self.structure = pb.tree.flatten(self._f(*args, **kwargs))
        for y in results:
            if not self._guest.is_array(y):
                kind = f"{type(y).__module__}.{type(y).__name__}".removeprefix("builtins.")
                raise TypeError(
                    f"{self.name} returned a {kind}, which cannot cross a bridge. "
                    f"Return {self._guest.name}'s arrays, in tuples, lists, dicts or containers "
                    "that `pb.tree.register` knows."
                )
        return results


class _Record(NamedTuple):
    """The guest's own record of a run, which saves the first derivative from running it again."""

    operands: Arrays
    wrt: tuple[int, ...]
    pull: Pull


@dataclass(eq=False)
class Call:
    """One call of a guest's function. It is recorded if `wrt` names operands to differentiate."""

    name: str
    guest: Guest
    function: Callable[[Arrays], Arrays]
    wrt: tuple[int, ...] = ()
    record: _Record | None = None

    def __call__(self, operands: Arrays) -> Arrays:
        if not self.wrt:
            return self.function(operands)

        def partial_call(xs: Arrays) -> tuple[Arrays, Arrays]:
            results = self.function(replaced(operands, self.wrt, xs))
            return [*filter(self.guest.is_inexact, results)], results

        _, pull, results = self.guest.vjp(partial_call, chosen(operands, self.wrt))
        self.record = _Record([*operands, *results], self.wrt, pull)
        return results

    def at(self, operands: Arrays, results: Arrays) -> tuple[Derivative, Arrays]:
        """Give the form that can be differentiated, and its operands."""
        count = len(operands)

        def checked(xs: Arrays) -> tuple[Arrays, Arrays]:
            new = self.function(xs[:count])
            if len(new) != len(xs) - count:
                raise self.change_error()
            return new, [*map(self.guest.differs, new, xs[count:])]

        witnesses = range(count, count + len(results))
        return Derivative(self, checked, witnesses, order=0), [*operands, *results]

    def recorded(self, operands: Arrays, wrt: tuple[int, ...]) -> Pull | None:
        """A loop or a compiled function in the host may have made the call many times since."""
        record = self.record
        if record is None or record.wrt != wrt:
            return None
        pairs = zip(operands, record.operands, strict=True)
        return None if any(self.guest.differs(*x, exactly=True) for x in pairs) else record.pull

    def change_error(self) -> Exception:
        return pb.errors.RuleError(
            f"{self.name} was run again for a derivative, and gave another result. Pass its "
            "random numbers, and whatever else changes, as arguments. For a module with dropout, "
            "call .eval()."
        )


@dataclass(frozen=True, eq=False)
class Derivative:
    """A derivative of a call. Its operands are those of the one before it, and then the vectors.

    `wrt` has the positions of the operands that it is taken in. `used` has those of the inexact
    results, each of which has a cotangent or gets a tangent.
    """

    call: Call
    checked: Checked
    witnesses: range
    order: int
    shortcut: Callable[[Arrays], Arrays | None] | None = None

    @property
    def guest(self) -> Guest:
        return self.call.guest

    def __call__(self, operands: Arrays) -> Arrays:
        if self.shortcut and (results := self.shortcut(operands)) is not None:
            return results
        results, changed = self.checked(operands)
        if any(map(self.guest.xp.any, changed)):
            raise self.call.change_error()
        return results

    def at(self, operands: Arrays, results: Arrays) -> tuple[Derivative, Arrays]:
        return self, operands

    def without_witnesses(self, wanted: Iterable[int]) -> tuple[int, ...]:
        return tuple(i for i in wanted if i not in self.witnesses)

    def vjp(self, count: int, wrt: tuple[int, ...], used: tuple[int, ...]) -> Derivative:
        def checked(xs: Arrays) -> tuple[Arrays, Arrays]:
            partial = self._partial(xs[:count], wrt, used)
            _, pull, changed = self.guest.vjp(partial, chosen(xs, wrt))
            return pull(xs[count:]), changed

        def shortcut(xs: Arrays) -> Arrays | None:
            pull = self.call.recorded(xs[:count], wrt)
            return pull and pull(xs[count:])

        return self._next(checked, None if self.order else shortcut)

    def jvp(self, count: int, wrt: tuple[int, ...], used: tuple[int, ...]) -> Derivative:
        def checked(xs: Arrays) -> tuple[Arrays, Arrays]:
            partial = self._partial(xs[:count], wrt, used)
            return self.guest.jvp(partial, chosen(xs, wrt), xs[count:])

        return self._next(checked)

    def _next(self, checked: Checked, shortcut: Any = None) -> Derivative:
        return replace(self, checked=checked, order=self.order + 1, shortcut=shortcut)

    def _partial(self, operands: Arrays, wrt: Sequence[int], used: Sequence[int]) -> Checked:
        def partial_call(xs: Arrays) -> tuple[Arrays, Arrays]:
            results, changed = self.checked(replaced(operands, wrt, xs))
            return chosen(results, used), changed

        return partial_call


Function: TypeAlias = Call | Derivative
