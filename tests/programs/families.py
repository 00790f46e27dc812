"""Whole programs. What one prints is compared with what it prints on an oracle."""

import contextlib
import math
import warnings
from typing import NamedTuple

from programs.known_faults import KNOWN_FAULTS
from programs.loops import MOSTLY_LOOPS
from programs.statements import STATEFUL, STATEMENTS, define, view_of
from programs.wrappers import COMPILERS, Stack
from programs.writer import Block, Skip

SHAPES = ((2, 3), (2, 3), (3, 3), (3, 4), (4,), (2, 2, 3), (2, 19))


class Program(NamedTuple):
    lines: list[str]
    """The statements of the top level."""
    features: set[str]


def generate(family, dice, known_faults=KNOWN_FAULTS):
    write, refused = FAMILIES[family]
    s = Block(dice, dice.pick(*SHAPES), refused, known_faults.values())
    with warnings.catch_warnings(action="ignore"):
        write(s)
    return Program([line.text for line in s.lines], s.in_program)


def capture(s, name, expression):
    s.run(f"{name} = {expression}")
    s.names.append(name)


def capture_a_view(s, name, base):
    """Now and then, let the functions see a view that was taken outside them."""
    if s.chance(0.5):
        with contextlib.suppress(Skip):
            s.run(f"{name} = {view_of(s, base)}")
            s.names += [name] * bool(s[name].ndim)


def start(s):
    s.run(f"x, y = pb.tensor(values({s.shape}, 0)), pb.tensor(values({s.shape}, 1))")
    capture(s, "state", f"pb.tensor(values({s.shape}, 2))")
    capture_a_view(s, "part", "state")


def stack_of(s, count, compiled):
    """Choose wrappers. If `compiled`, one of them, at any depth, is `jit`."""
    stack, outside = Stack(s, math.prod(s.shape)), s.pick(*range(count + 1))
    stack.add_some(outside)
    if compiled:
        stack.add(COMPILERS)
    stack.add_some(count - outside)
    return stack


def functional(s, wrappers, compiled=False, kinds=STATEMENTS):
    """A function under a stack of wrappers, which may call another."""
    start(s)
    for _ in s.optional(s.pick(0, 0, 1)):
        define(s, "g", stack_of(s, s.pick(0, 1), compiled and s.chance(0.7)), 4)
    f = define(
        s,
        "f",
        stack_of(s, wrappers, compiled),
        s.pick(5, 8, 12) if kinds is STATEMENTS else 3,
        kinds=kinds,
    )
    for call in range(2 if compiled or not f.order else 1):
        if call:
            s.say(f"x[...] = values({s.shape}, 3)")
        s.say("r = f(x, y)")
        s.say("print(r, x, state)")
    s.say("poke(r)")
    s.say("print(r, x, y, state)")


def session(s):
    """One compiled function, called again and again while all that it depends on changes."""
    start(s)
    s.uses("session")
    for name, seed in (("w", 4), ("p", 5)):
        capture(s, name, f"pb.tensor(values({s.shape}, {seed}), requires_grad=True)")
    capture_a_view(s, "row", "w")
    is_object = s.chance(0.2)
    s.numbers = ["k.scale" if is_object else "k"]
    s.run("k = Options()" if is_object else "k = 0.7")
    s.say("hooks = []")
    for _ in s.optional(s.pick(0, 0, 0, 1)):
        define(s, "g", stack_of(s, 0, compiled=True), 3, ("x", "y", "k"))
    stack = Stack(s, math.prod(s.shape))
    stack.add(COMPILERS[-1:] if s.chance(0.4) else COMPILERS)  # pure=True has more to forget
    stack.add_some(s.pick(0, 0, 0, 0, 1))
    kinds = STATEFUL if s.chance(0.7) else STATEMENTS
    f = define(s, "f", stack, s.pick(2, 3, 5), ("x", "y", "k"), kinds)
    use = {part: choose(s, f) for part, choose in USE.items()}
    say_use(s, **use)
    for _ in s.optional(9):
        if s.chance(0.4):
            part = s.pick(*USE)
            use[part] = USE[part](s, f)
        else:
            s.fill(EVENTS, s.pick(1, 1, 2))
        say_use(s, **use)


def say_use(s, x, y, wrapped, mode, afterwards):
    """Call the function, do something with its results, and look at everything."""
    call = f"r = {wrapped}({x}, {y}, k)"
    looks = [
        "r",
        "x",
        "y",
        "state",
        "w",
        "p",
        *(f"{name}.grad" for name in ("state", *variables(s))),
    ]
    s.say(f"with {mode}:\n    {call}" if mode else call)
    for line in ("print(r)", *afterwards):
        s.say(line)
    s.say(f"print({', '.join(name for name in looks if s.chance(1))})")  # which can be shrunk


def variables(s):
    return ["w", "p", *(name for name in ("row", "part") if name in s.names)]


def choose_wrapped(s, f):
    stack = Stack(s, math.prod(s.shape), f.features)
    stack.add_some(s.pick(0, 0, 1))
    return stack.round("f")


def choose_afterwards(s, f):
    lines, at = [], s.pick(*variables(s))
    if s.chance(0.3) and (at in ("w", "p") or s.may_use("gradient at a captured view")):
        lines.append(f"print(slope_at((*leaves(r), {at}), {at}))")
    if s.chance(0.7):
        each = "for one in leaves(r):\n    backward(one)"
        lines.append(s.pick("backward(r)", each))
    return lines + ["poke(r)"] * s.chance(0.3)


USE = {
    "x": lambda s, f: s.pick(
        "x", "x", "x", "x.copy()", "p * 1", "p * 1", "w * x", "p", "state", "state", "y", "x[::-1]",
        "x.copy('F')", "x.astype(np.float32)",
    ),
    "y": lambda s, f: s.pick("y", "y", "y", "p", "p", "w", "x", "x", "state", "state", "w * 2"),
    "wrapped": choose_wrapped,
    "mode": lambda s, f: s.pick("", "", "", "pb.no_grad()", "pb.no_grad()", "pb.autograd.record()"),
    "afterwards": choose_afterwards,
}  # fmt: skip
"""The parts of a call. One changes at a time, so that what was compiled nearly fits."""

EVENTS = {}


def event(weight):
    def register(write):
        EVENTS[write] = weight
        return write

    return register


@event(5)
def new_data(s):
    name = s.pick("x", "y", "state", "state")
    s.say(f"with pb.no_grad():\n    {name}[{s.pick('...', '...', s.index(s.shape))}] *= -0.9")


@event(3)
def update(s):
    w = s.pick("w", "w", "p")
    s.say(s.pick(f"descend({w})", f"with pb.no_grad():\n    {w}[{s.index(s.shape)}] *= -0.8"))


@event(3)
def change_a_gradient(s):
    w = s.pick("w", "w", "p")
    s.say(
        s.pick(
            f"{w}.grad = None", f"{w}.grad = None", f"{w}.grad = pb.ones({s.shape})",
            f"{w}.grad = pb.tensor(values({s.shape[::-1]}, 6)).T",
            f"if {w}.grad is not None:\n    {w}.grad[0] *= 0.5",
        )
    )  # fmt: skip


@event(3)
def mark(s):
    name = s.pick("w", "w", "p", "state", "y", *(n for n in ("row", "part") if n in s.names))
    if name in ("row", "part"):
        s.uses("marked view")
        s.say(f"{name}.attach_grad()")
    else:
        lines = ("requires_grad = True", "requires_grad = False", "attach_grad()")
        s.say(name + "." + s.pick(*lines, "attach_grad('add')"))


@event(3)
def change_hooks(s):
    w = s.pick("w", "w", "p")
    s.uses("hook on a variable")
    add = f"if {w}.requires_grad:\n    hooks.append({w}.register_hook(lambda g: g * 3))"
    s.say(s.pick(add, add, "while hooks:\n    hooks.pop().remove()"))


@event(3)
def change_a_number(s):
    if s.numbers != ["k"]:
        s.uses("changed attribute")
    s.say(f"{s.numbers[0]} = {s.pick(1.3, 1.3, 2.4, 0.2, 1.0, 0.0)}")


FAMILIES = {
    "arrays": (lambda s: functional(s, 0), {"imperative", "jit"}),
    "transforms": (lambda s: functional(s, s.pick(1, 1, 2, 2, 3)), {"imperative", "jit"}),
    "compiled": (lambda s: functional(s, s.pick(0, 1, 1, 2), compiled=True), {"imperative"}),
    "loops": (
        lambda s: functional(s, s.pick(0, 1, 1, 2), kinds=MOSTLY_LOOPS),
        {"imperative", "jit"},
    ),
    "compiled loops": (
        lambda s: functional(s, s.pick(0, 1, 1), True, MOSTLY_LOOPS),
        {"imperative"},
    ),
    "sessions": (session, ()),
}
"""Each family's writer, and the features that it leaves out."""
