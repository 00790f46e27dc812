"""The kinds of statement in a function's body.

To add one, write a function that takes the `Block` and writes some lines to it, and give it a
weight with `@statement`. If some wrapper or oracle cannot take it, declare a feature with `uses`.
If it needs a new name of `pb`, give the `Twin` that name too.
"""

import contextlib
import math
import re

import numpy as np

from programs.wrappers import Stack
from programs.writer import Function, Line, Skip, owner

STATEMENTS = {}
MAX_DEPTH = 3


def statement(weight):
    def register(write):
        STATEMENTS[write] = weight
        return write

    return register


# Constants such as 0.1234 keep values off ties, where rounding would decide the answer.


@statement(4)
def unary(s):
    a = s.real()
    s.bind(
        s.pick(
            f"pb.sin({a})", f"pb.tanh({a})", f"np.exp(-{a} * {a})", f"-{a}", f"{a} ** 2",
            f"abs({a} - 0.1234)", f"pb.sqrt(1 + {a} * {a})", f"{a} * 1", f"{a} + 0", f"bump({a})",
            f"pb.clip({a}, -0.4321, 0.5432)",
        )
    )  # fmt: skip


@statement(7)
def binary(s):
    a = s.tensor()
    b = s.operand(s[a].shape)
    s.bind(
        s.pick(
            f"{a} * {b}", f"{a} * {b}", f"{b} + {a}", f"{a} - {b}", f"{a} / (2.5 + {b} * {b})",
            f"pb.maximum({a}, {b} / 2 + 0.1234)", f"pb.where({a} > 0.1234, {a}, {b})",
            f"pb.real(pb.exp(1j * {a}) * pb.conj({b} + 1j * {a}))",
        )
    )  # fmt: skip


@statement(2)
def cast(s):
    a = s.tensor()
    s.bind(
        s.pick(
            f"{a}.astype(np.float64)", f"{a}.astype(np.float32)", f"{a}.astype(np.float32)",
            f"({a} * 2.71 + 0.3123).astype(np.{s.pick('int64', 'int32')})", f"{a} > 0.1234",
        )
    )  # fmt: skip


@statement(2)
def create(s):
    a = s.tensor(lambda x: x.ndim)
    s.bind(
        s.pick(
            f"{a}.copy()", f"{a}.copy('F')", f"pb.zeros_like({a})", f"pb.ones({s[a].shape})",
            f"pb.zeros({s[a].shape}, np.float32)",
        )
    )  # fmt: skip


@statement(3)
def reduce(s):
    a = s.tensor(lambda x: x.ndim)
    axis = s.pick(*range(-1, s[a].ndim))
    name = s.pick("sum", "sum", "mean", "max", "prod", "var", "cumsum")
    options = [f"{axis}"] if name == "cumsum" else ["", f"{axis}", f"{axis}, keepdims=True"]
    s.bind(f"{a}.{name}({s.pick(*options)})")


@statement(7)
def view(s):
    s.bind(view_of(s, s.tensor(lambda x: x.ndim)))


@statement(1.5)
def two_views_of_a_temporary(s):
    a = s.bind(f"{s.real(1)} * 0.9")
    with contextlib.suppress(Skip):  # the names are bound already
        s.bind(view_of(s, a), keep=a)
        s.run(f"{a} = {a}[::-1]")


def view_of(s, a):
    shape = s[a].shape
    if s.chance(0.08) and s.may_use("read-only view"):
        return s.pick(f"pb.broadcast_to({a}, {(2, *shape)})", f"{a}.diagonal()")
    if s.chance(0.5):
        return s.pick(
            f"{a}.T", f"{a}.T", f"{a}.reshape(-1)", f"{a}.ravel()", f"{a}.reshape{shape[::-1]}", a,
            f"{a}[:, None]", f"{a}.swapaxes(0, -1)", f"pb.flip({a})", f"pb.squeeze({a})",
            f"{a}[0, ...]", f"{a}[{position_in(s, shape[0])}]",
        )  # fmt: skip
    return f"{a}[{s.index(shape)}]"


def position_in(s, length):
    """An index that is computed from data."""
    return f"pb.argmax({s.tensor()}.sum() * ramp(({length},)) + ramp(({length},), 2) / 3)"


def fancy_index(s, shape):
    return s.pick(
        "[0, -1, 0]", "..., [-1, 0]", f"pb.argsort(pb.asarray(ramp(({shape[0]},))))",
        f"ramp({shape}) > -0.3", *["[0, -1, 0], [-1, 0, -1]"] * (len(shape) > 1),
    )  # fmt: skip


@statement(3)
def gather(s):
    a = s.tensor(lambda x: x.ndim)
    if s.chance(0.4):
        s.bind(s.pick(f"pb.roll({a}, 1, -1)", f"pb.sort({a})", f"pb.pad({a}, 1)", f"pb.tril({a})"))
    else:
        s.bind(f"{a}[{fancy_index(s, s[a].shape)}]")


@statement(2)
def join(s):
    a = s.tensor(lambda x: x.ndim)
    b = f"pb.broadcast_to({s.fitting(s[a].shape)}, {s[a].shape})"
    axis = s.pick(0, -1)
    s.bind(s.pick(f"pb.concatenate([{a}, {b}], {axis})", f"pb.stack([{b}, {a}], {axis})"))


@statement(3)
def product(s):
    a = s.real(1)
    n = s[a].shape[-1]
    shape = s.pick((n,), (n, 2), (n, n))
    b = s.tensor()
    if s[b].shape[:1] != (n,) or s[b].ndim > 2:
        b = f"pb.resize({b}, {shape})"
    s.bind(s.pick(f"{a} @ {b} / 2", f"{a} @ {b} / 2", f"{a} @ {a}.T / 2", f"{a} @ ramp({shape})"))


@statement(1)
def shared_weight(s):
    """The gradients of a large matrix that thin products share are added up in one product."""
    a, b = s.real(), s.real()
    s.uses(runs=20)
    layers = "lambda m, v: pb.tanh(pb.tanh(v @ m) @ m) @ m"
    matrix, row = f"(0.5 + {a}.mean()) * np.eye(128)[::-1]", f"{b}.mean() * ramp((1, 128))"
    s.bind(f"({layers})({matrix}, {row})[0, :4].copy()")


@statement(2)
def custom_op(s):
    a = s.tensor(lambda x: x.ndim and x.dtype == np.float64)
    s.uses("custom op")
    outputs = f"running_product({a}, pb.cos({a}))"
    s.bind(
        s.pick(f"{outputs}[0].copy()", f"{outputs}[1].copy()", *[f"pb.add(*{outputs}).copy()"] * 2)
    )


@statement(2)
def residual(s):
    """A sum hands one gradient to both its terms, and a part of one is then added to it."""
    a = s.real(1)
    index = s.pick(s.index(s[a].shape), fancy_index(s, s[a].shape))
    s.bind(f"(lambda u, v: v[{index}].mean() + (u + v))(pb.sin({a}), {a} * 0.9)")


def applied(s, formula, a):
    """Give an expression for a formula in `v`, at `a`, perhaps inside a wrapper."""
    features = {
        "": (),
        "pb.checkpoint": ("checkpoint",),
        "in_stretches": ("checkpoint",),
        "pb.jit": ("jit", "default"),
        "pb.jit(pure=True)": ("jit", "pure"),
    }
    wrapper = next(w for w in s.dice.ranked(dict.fromkeys(features, 1)) if s.may_use(*features[w]))
    return f"{wrapper}(lambda v: {formula})({a})" if wrapper else re.sub(r"\bv\b", a, formula)


@statement(3)
def unused_nan(s):
    """What `where` does not take passes nothing back, also across the edge of a wrapper."""
    a = s.real()
    if s.chance(0.5):
        s.bind(applied(s, "pb.where(v > 0.5678, 2 * v, 0.25)", f"pb.sqrt({a} + 0.2)"))
    else:
        root = applied(s, "2 * pb.sqrt(v + 0.2)", a)
        s.bind(f"pb.where({a} > 0.1234, {root}, {s.operand(s[a].shape)})")


# Writes


def write_to(s, a, value_for):
    """Write some form of write, or one that NumPy refuses and the program catches."""
    shape = s[a].shape
    form = s.pick("assign", "assign", "update", "update", "out", "scatter", "add.at")
    index = fancy_index(s, shape) if shape and form in ("scatter", "add.at") else s.index(shape)
    part = f"{a}[{index}]"
    if form in ("update", "out") and (s.chance(0.5) or not s[part].shape):
        part = a if a in s.own or form == "out" else f"{a}[...]"
    value = value_for(s[part].shape)
    # NumPy guards most writes against overlap, but not those through a mask or along one stride.
    if (form == "scatter" or s[part].ndim == 1) and np.shares_memory(s[value], s[a]):
        value += ".copy()"
    operator = s.pick("+", "*", "-") if form in ("update", "scatter") and s.chance(0.8) else ""
    if form == "out":
        line = f"pb.{s.pick('add', 'multiply')}({value}, {s.pick('0.5', part)}, out={part})"
    elif form == "add.at":
        line = f"np.add.at({a}, np.s_[{index}], {value})"
    else:
        line = f"{part if operator or part != a else f'{a}[...]'} {operator}= {value}"
    if s[a].dtype.kind != "f" and np.asarray(s[value]).dtype.kind == "f":
        if not (operator or form == "out"):
            raise Skip  # a value that is an integer but for rounding could be cut either way
        s.uses("caught error")
        line = f"try:\n    {line}\nexcept TypeError:\n    pass"
    s.run(line)


@statement(10)
def write(s):
    write_to(s, s.target(), s.operand)


@statement(2)
def write_through_view(s):
    base = s.tensor(lambda x: x.ndim and s.is_writable(x))
    part = view_of(s, base)
    try:
        is_writable = s.is_writable(s[part])
    except ValueError:
        raise Skip from None
    if not is_writable:
        raise Skip
    a = s.bind(part)
    with contextlib.suppress(Skip):  # the view has its name already
        write_to(s, a, s.operand)


@statement(3)
def overwrite_what_was_used(s):
    """A backward needs the value as it was."""
    a = s.tensor(lambda x: x.ndim and x.dtype.kind == "f" and s.is_writable(x))
    if s.chance(0.6):
        a = s.bind(f"{a} * 0.9")  # which nothing else holds
    name = s.bind(applied(s, s.pick("2 * pb.sin(v + 1)", "pb.exp(-v) / 4", "v * v"), a), keep=a)
    with contextlib.suppress(Skip):  # the names are bound already
        s.run(f"{a}[{s.index(s[a].shape)}] = {s.pick('0.3', f'{name}.mean()')}")


@statement(1)
def fill_rows(s):
    a = s.tensor(lambda x: x.ndim and x.dtype.kind == "f" and len(x) <= 6 and s.is_writable(x))
    b = s.operand(s[a].shape[1:])
    s.run(f"for i in range(1, len({a})):\n    {a}[i] = pb.sin({a}[i - 1] + {a}[i] * {b})")


@statement(3)
def write_state(s):
    """A captured tensor, or a view of it, takes a value that carries no gradient."""
    a = s.tensor(lambda x: owner(x) is s["state"] and x.flags.writeable)
    s.uses("state write")
    write_to(s, a, lambda shape: f"detach(0.93 * pb.tanh({s.fitting(shape)} + 0.21))")


# Where gradients stop or change


@statement(1.5)
def stop_gradient(s):
    a = s.real()
    s.uses("detach")
    s.bind(s.pick(f"detach({a}) * 0.91", f"untracked(lambda: {a} * 0.89)"))


@statement(0.7)
def write_under_no_grad(s):
    a = s.tensor(lambda x: x.ndim and x.dtype.kind == "f" and s.is_writable(x))
    index = s.index(s[a].shape)
    s.uses("detach")
    s.run(f"write_untracked({a}, np.s_[{index}], 0.87 * {s.fitting(s[f'{a}[{index}]'].shape)})")


@statement(3)
def hook(s):
    a = s.real()
    s.uses("hook")
    s.bind(f"hooked({a} * 1.13, {s.pick(2, -0.5)})" + s.pick("", " * 0.5"))


# The imperative style, which only eager pullback can be the oracle of.


@statement(10)
def backward(s):
    s.uses("imperative", "backward")
    s.say(f"backward(({s.real()} * w, {s.real()}))" if s.chance(0.3) else f"backward({s.real()})")


@statement(8)
def use_a_gradient(s):
    s.uses("imperative", "backward")
    w = s.pick("w", "w", "p")
    if s.chance(0.4):
        s.bind(f"{w} * 1 if {w}.grad is None else pb.tanh({w}.grad)", f"{w} * 1")
    else:
        s.say(s.pick(f"descend({w})", f"{w}.grad = None"))
        s.bind(f"{w} * {s.real()}.mean()")  # so that a backward outside reaches it


@statement(4)
def autograd_grad(s):
    s.uses("imperative", "autograd.grad")
    at = s.real()
    if at in ("row", "part"):
        s.uses("gradient at a captured view")
    s.bind(f"slope_at({s.real()}, {at}).copy()", f"{at}.copy()")


@statement(4)
def mode(s):
    s.uses("imperative")
    if s.chance(0.5):
        s.uses("record")
        a = s.real()
        s.bind(f"{a} * {s.pick('w', 'p')}.mean()")
        line = s.lines.pop()
        s.lines.append(Line(*(f"with pb.autograd.record():\n    {text}" for text in line)))
    else:
        in_place(s, "with pb.no_grad():")


@statement(5)
def draw(s):
    a = s.real()
    s.uses("imperative", "draw")
    drawn = s.pick(f"{a} * pb.random.uniform(size={s[a].shape})", f"noisy({a}).copy()")
    s.bind(drawn, f"({a} * np.ones({s[a].shape})).copy()")


@statement(8)
def use_a_number(s):
    k = s.pick(*s.numbers)
    if s.chance(0.5):
        factor = f"(0.5 if {condition(s)} else 2)"
    elif s.chance(0.3) and s.may_use("sum of comparisons"):
        factor = f"(({k} > 0.5) + ({k} > 1))"
    else:
        factor = s.pick(k, f"(1 - {k} / 3)", f"(1 + int({k}))")
    s.bind(f"{s.real()} * {factor}")


# Python's control flow


@statement(0.7)
def look_at_a_mask(s):
    a = s.real(1)
    s.uses("look at a value")
    s.bind(f"pb.sum({a}[{a} > 0.1234] ** 2)")


def condition(s):
    s.uses("look at a value")
    on_state = "pb.sin(40 * state.sum()) > 0.01234"  # any change is likely to turn it
    on_numbers = [f"{k} > 1" for k in s.numbers]
    return s.pick(f"{s.real()}.mean() > 0.01234", *2 * [on_state, *on_numbers])


@statement(1)
def branch(s):
    in_place(s, f"if {condition(s)}:")


@statement(1)
def choose_a_factor(s):
    s.bind(f"{s.real()} * (0.5 if {condition(s)} else -1.5)")


@statement(0.5)
def loop(s):
    in_place(s, "for _ in range(2):")


def in_place(s, header):
    """Write a compound statement. Its names stay its own, so it acts by its writes."""
    if s.depth >= MAX_DEPTH:
        raise Skip
    inner = s.inner()
    inner.fill(STATEMENTS, 1)
    inner.fill({write: 3, write_state: 1}, 2)
    s.close(inner, header)


# Calls


def give_back(s):
    """End a function by returning some of its values."""
    left_out = s.pick(0.1, 0.5)
    results = [name for name in reversed(s.own) if not s.chance(left_out)]
    line = f"return {', '.join(results or s.own[-1:])},"
    s.lines.append(Line(line, line))


@statement(2.5)
def call_a_closure(s):
    """Define a function that sees this block's tensors, and call it under some wrappers."""
    if s.depth >= MAX_DEPTH:
        raise Skip
    a, b = s.real(1), s.real(1)
    stack = Stack(s, s[a].size)
    stack.add_some(s.pick(1, 1, 2))
    name, x, y = (f"{letter}{s.depth + 1}" for letter in "fxy")
    captured = [] if stack.is_transparent else [s[name] for name in s.names]
    inner = s.inner(stack, captured)
    if not stack.is_transparent and (s.chance(0.5) or not s[a].flags.writeable):
        a += ".copy()"
    inner.declare(y, s[b])
    inner.declare(x, s[a] if stack.is_transparent else s[a].copy())
    inner.own.remove(y)
    inner.fill(STATEMENTS, s.pick(2, 4))
    give_back(inner)
    s.uses(*inner.features, order=stack.order + inner.order, runs=stack.runs * inner.runs)
    s.run(*inner.under(f"def {name}({x}, {y}):"))
    bind_result(s, f"{stack.round(name)}({a}, {b})", stack.is_transparent)


@statement(4)
def call_a_function(s):
    """Call a function of the top level, which keeps what it has compiled from call to call."""
    functions = {f.name: f for f in s.functions}
    f = functions[s.pick(*functions)]
    stack = Stack(s, math.prod(s.shape), f.features)
    stack.add_some(s.pick(0, 0, 1))
    s.uses(*f.features, order=stack.order + f.order, runs=stack.runs * f.runs)
    args = [whole(s, s.real()), whole(s, s.real()), *["k"] * ("k" in s.globals)]
    bind_result(s, f"{stack.round(f.name)}({', '.join(args)})", True)


def whole(s, a):
    return f"{a}.copy()" if s[a].shape == s.shape else f"pb.resize({a}, {s.shape}).copy()"


def bind_result(s, call, may_be_several):
    s.bind(f"leaves({call})[{s.pick(0, -1)}]" if may_be_several else call)


def write_argument(s):
    write_to(s, "x", s.operand)


def read_inputs(s):
    s.bind("x * y + state")


STATEFUL = {
    **{kind: STATEMENTS[kind] for kind in (backward, use_a_gradient, autograd_grad, mode, draw)},
    use_a_number: 8,
    hook: 7,
    binary: 7,
    view: 4,
    write: 4,
    write_state: 4,
    call_a_function: 4,
    two_views_of_a_temporary: 2,
    unused_nan: 6,
}
"""The statements that a trace must take care over."""


def define(s, name, stack, count, parameters=("x", "y"), kinds=STATEMENTS):
    """Write a function of the top level, and wrap it. It may write to x, but not to y."""
    captured = [s[name] for name in (*s.names, "y")]
    inner = s.inner(stack, captured)
    inner.declare("x", s["x"].copy())
    inner.names.append("y")
    inner.fill(kinds, count)
    if s.chance(0.4):  # whose answer depends on which of these share memory
        inner.fill({write_argument: 1, write_state: 1}, 1)
        inner.fill({read_inputs: 1}, 1)
    give_back(inner)
    s.run(*inner.under(f"def {name}({', '.join(parameters)}):"))
    if stack.round(name) != name:
        s.run(f"{name} = {stack.round(name)}")
    features = frozenset(inner.features | stack.features)
    function = Function(name, features, stack.order + inner.order, stack.runs * inner.runs)
    s.functions = [*s.functions, function]
    return function
