"""Writes a block of Python, and runs each line on NumPy as it goes.

So a statement can look at real arrays for their shapes, dtypes and shared memory, and a line that
NumPy refuses is never written.
"""

import copy
import dataclasses
import math
import re
import textwrap
from typing import NamedTuple

import numpy as np

from programs.text import namespace
from programs.twin import Twin

DTYPES = {np.dtype(name) for name in ("float64", "float32", "int64", "int32", "bool")}
LARGEST = 40  # or rounding would drown the differences
REGISTERS = "abcde"


class Skip(Exception):
    """The statement does not fit here, so another kind is tried."""


class Line(NamedTuple):
    text: str
    on_numpy: str


@dataclasses.dataclass(frozen=True)
class Limits:
    """What the code round a block leaves open to it."""

    refused: frozenset[str] = frozenset()
    """The features that would be an error, or that the oracle cannot follow."""
    within: frozenset[str] = frozenset()
    """The features of the wrappers round it."""
    order: int = 3
    """How many more derivatives may nest."""
    runs: float = 400
    """How many times more the twin can afford to run one line."""
    frozen: tuple[np.ndarray, ...] = ()
    """Arrays that may not be written, and so neither may their views."""


class Function(NamedTuple):
    """A function of the top level, which later blocks may call."""

    name: str
    features: frozenset[str]
    order: int
    runs: float


class Block:
    def __init__(self, dice, shape, refused, known_faults):
        self.dice, self.shape = dice, shape
        self.limits = Limits(frozenset(refused))
        self.depth = 0
        self.lines = []
        self.globals = namespace(Twin())
        self.names = []
        """The tensors in scope."""
        self.own = []
        """Those that this block has bound."""
        self.numbers = []
        """Expressions for Python floats that change from call to call."""
        self.indices = []
        """The names of the indices of the loops round it."""
        self.functions = []
        self.features = set()
        self.order, self.runs = 0, 1
        """The most that any of its lines takes of the limits."""
        self.in_program = set()
        """The features of all blocks, and which lie within which wrappers."""
        self._known_faults = known_faults

    def __getitem__(self, expression):
        return eval(expression, self.globals)

    def pick(self, *options):
        if not options:
            raise Skip
        return self.dice.pick(*options)

    def chance(self, probability):
        return self.dice.chance(probability)

    # Features

    def uses(self, *features, within=(), order=0, runs=1):
        """Declare what the statement is about to do, or skip it if that is not allowed here."""
        limits = self.limits
        nested = [f"{a} within {b}" for a in features for b in limits.within.union(within)]
        present = self.in_program.union(features, nested)
        if limits.refused.intersection(features) or order > limits.order or runs > limits.runs:
            raise Skip
        if any(present.issuperset(fault) for fault in self._known_faults):
            raise Skip
        self.in_program.update(present)
        self.features.update(features)
        self.order, self.runs = max(self.order, order), max(self.runs, runs)

    def may_use(self, *features):
        try:
            self.uses(*features)
        except Skip:
            return False
        return True

    # Operands

    def tensor(self, suits=lambda x: True):
        """Choose a name, more often one of this block's own."""
        names = [name for name in self.names if suits(self.globals[name])]
        return self.pick(*names, *2 * [name for name in names if name in self.own])

    def real(self, min_ndim=0):
        return self.tensor(lambda x: x.dtype.kind == "f" and x.ndim >= min_ndim)

    def target(self):
        """Choose a name that may be written."""
        return self.tensor(self.is_writable)

    def is_writable(self, x):
        is_frozen = any(owner(x) is owner(array) for array in self.limits.frozen)
        return isinstance(x, np.ndarray) and x.flags.writeable and not is_frozen

    def fitting(self, shape):
        """Give an expression for a tensor that broadcasts to `shape`."""
        name = self.tensor()
        own = self[name].shape
        if len(own) <= len(shape) and all(m in (1, n) for m, n in zip(own[::-1], shape[::-1])):  # noqa: B905
            return name
        ways = [f"{name}.mean()", f"{name}[{', '.join('0' * len(own))}]"]
        if shape:
            size = math.prod(shape)
            whole = f"{name}.ravel()[:{size}].reshape{shape}"
            ways += 4 * [whole if self[name].size >= size else f"pb.resize({name}, {shape})"]
        return self.pick(*ways)

    def operand(self, shape):
        """The same, or now and then a Python number or a NumPy array."""
        if self.chance(0.25):
            return self.pick("0.75", "2", f"ramp({shape})", *self.numbers * 3)
        return self.fitting(shape)

    def index(self, shape):
        """Give a basic index, which leaves at least one element."""
        entries = []
        for n in shape[: self.pick(1, 2, 2, 3)]:
            slices = ["1:", ":-1", "::2", "::-1", "-1:0:-2"] if n > 1 else ["::-1"]
            entries.append(self.pick(":", "0", "-1", str(n // 2), *slices))
        return ", ".join(entries) or "..."

    # Lines

    def run(self, text, on_numpy=None):
        """Write a line. Skip the statement if NumPy refuses it."""
        on_numpy = on_numpy or text
        try:
            exec(on_numpy, self.globals)
        except (TypeError, ValueError, IndexError) as error:
            raise Skip from error
        self.lines.append(Line(text, on_numpy))

    def say(self, text):
        """Write a line that has no meaning on NumPy, and that binds no tensor."""
        self.lines.append(Line(text, "pass"))

    def bind(self, expression, on_numpy=None, keep=None):
        """Give a value a name. It may take any from an earlier value, other than `keep`."""
        names = [letter + str(self.depth if self.depth > 1 else "") for letter in REGISTERS]
        names = [name for name in names if name != keep]
        # Taking an operand's name makes a chain, in which values die and memory is reused.
        name = self.pick(*names, *3 * sorted({*names} & {*re.findall(r"\w+", expression)}))
        try:
            value = self[on_numpy or expression]
        except (TypeError, ValueError, IndexError) as error:
            raise Skip from error
        is_plain = isinstance(value, np.ndarray | np.generic) and value.dtype in DTYPES
        if not (is_plain and value.ndim <= 3 and 0 < value.size <= 4 * math.prod(self.shape)):
            raise Skip
        if not np.all(abs(value) <= LARGEST):
            raise Skip
        self.lines.append(Line(f"{name} = {expression}", f"{name} = {on_numpy or expression}"))
        self.declare(name, value)
        return name

    def declare(self, name, value):
        self.globals[name] = value
        self.names += [name] * (name not in self.names)
        self.own += [name] * (name not in self.own)

    # Blocks

    def inner(self, stack=None, frozen=()):
        """Start a block inside this one, under a stack of wrappers. Its names stay its own."""
        inner, limits = copy.copy(self), self.limits
        if stack:
            inner.limits = Limits(
                limits.refused | stack.refuses,
                limits.within | stack.features,
                limits.order - stack.order,
                limits.runs / stack.runs,
                (*limits.frozen, *frozen),
            )
        inner.depth += 1
        inner.globals, inner.names = dict(self.globals), list(self.names)
        inner.lines, inner.own, inner.features = [], [], set()
        inner.order, inner.runs = 0, 1
        return inner

    def under(self, header):
        """Give this block as one compound statement."""
        bodies = zip(*self.lines or [Line("pass", "pass")], strict=True)
        return Line(*(header + "\n" + textwrap.indent("\n".join(x), "    ") for x in bodies))

    def close(self, inner, header):
        """Write an inner block that runs in place, such as that of an `if`."""
        if not inner.lines:
            raise Skip
        self.uses(*inner.features, order=inner.order, runs=inner.runs)
        self.lines.append(inner.under(header))

    def fill(self, kinds, count):
        """Write `count` statements. `kinds` maps each function that writes one to its weight."""
        by_name = {kind.__name__: kind for kind in kinds}
        for dice in self.optional(count):
            for name in dice.ranked({kind.__name__: weight for kind, weight in kinds.items()}):
                self.dice = dice.branch(name)
                written, features, in_program = (
                    len(self.lines),
                    {*self.features},
                    {*self.in_program},
                )
                try:
                    by_name[name](self)
                    break
                except Skip:
                    del self.lines[written:]
                    self.features = features
                    self.in_program &= in_program

    def optional(self, count):
        """Loop `count` times, with dice of their own. Shrinking may leave any turn out."""
        own = self.dice
        try:
            for dice in own.statements(count):
                self.dice = dice
                yield dice
        finally:
            self.dice = own


def owner(x):
    """Give the array that holds the memory of `x`."""
    while getattr(x, "base", None) is not None:
        x = x.base
    return x
