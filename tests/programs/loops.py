"""Statements that put `scan`, `fori_loop`, `while_loop` and `cond` round any others."""

import dataclasses

from programs.statements import MAX_DEPTH, STATEMENTS, statement
from programs.writer import Line, Skip

STEPS = 3
NOT_IN_A_BODY = {"look at a value", "hook", "backward", "autograd.grad", "imperative", "thread"}


def write_body(s, name, parameters, give_back, index=None):
    """Define a function of these names, each with a value to try its lines on.

    It may write to its parameters and to all that the block round it may.

    Args:
        give_back: Gives the results' text, from that of a new carry, a number and the total so far.
        index: The name of a loop's index, or "" if it has none. None is for a branch.
    """
    if s.depth >= MAX_DEPTH:
        raise Skip
    s.uses("loop", runs=STEPS)
    inner = s.inner()
    may_be_hooked = [s[name] for name in s.names if "hook" in s.in_program]  # docs/loops.md
    inner.limits = dataclasses.replace(
        s.limits,
        refused=s.limits.refused | NOT_IN_A_BODY,
        within=s.limits.within | {"loop"},
        runs=s.limits.runs / STEPS,
        frozen=(*s.limits.frozen, *may_be_hooked),
    )
    carry, total = f"u{inner.depth}", f"t{inner.depth}"
    for parameter, value in parameters.items():
        inner.declare(parameter, value)
    if index:
        inner.globals[index], inner.indices = 1, [*s.indices, index]
    if index is not None:
        inner.lines.append(Line(*[f"{carry}, {total} = {carry}"] * 2))
    inner.fill(IN_A_BODY, s.pick(1, 2, 4))
    like = parameters[carry]
    new = f"pb.sin({carry} + {inner.fitting(like.shape)}).astype(np.{like.dtype})"
    new = s.pick(new, new, f"pb.tanh({carry})") + ".copy()"
    new = carry if carry in inner.own and like.ndim and s.chance(0.3) else new
    line = "return " + give_back(new, f"mix(({', '.join(inner.own)},)) / 8", total)
    inner.lines.append(Line(line, line))
    s.uses(*inner.features, order=inner.order, runs=STEPS * inner.runs)
    return inner


def start_of(s):
    """Give the name of a carry's start, the name of the carry, and that of the body."""
    return s.real(1), f"u{s.depth + 1}", f"body{s.depth + 1}"


@statement(0.25)
def scan(s):
    a, carry, body = start_of(s)
    row, rows = f"v{s.depth + 1}", f"pb.resize({s.real()}, {(STEPS, s.pick(1, 3))}).copy()"
    parameters = {carry: s[a].copy(), row: s[rows][0].copy()}

    def give_back(new, mixed, total):
        return f"({new}, {total} + {mixed}), {s.pick(mixed, new, f'pb.cos({row})')}"

    s.run(*write_body(s, body, parameters, give_back, "").under(f"def {body}({carry}, {row}):"))
    options = s.pick("", "", ", reverse=True")
    call = f"pb.scan({body}, ({a}, 0.0), {rows}{options})"
    parts = s.pick("*r[0], r[1]", "*r[0], r[1]", "r[1][-1], r[0][0]", "r[1],", "r[0][1],")
    s.bind(f"(lambda r: merged(({parts})))({call})")


@statement(0.25)
def fori_loop(s):
    a, carry, body = start_of(s)
    index = f"i{s.depth + 1}"
    inner = write_body(s, body, {carry: s[a].copy()}, "{0}, {2} + {1}".format, index)
    s.run(*inner.under(f"def {body}({index}, {carry}):"))
    upper = s.pick("3", "3", "1", "0", f"1 + ({s.real()}.mean() > 0.01234)", *s.indices * 2)
    options = f"0, {upper}, {body}, ({a}, 0.0)"
    if s.chance(0.2):
        options = f"1, 6, {body}, ({a}, 0.0), checkpoint=True"
    s.bind(f"pb.fori_loop({options})[0]" if s.chance(0.4) else f"summed(*pb.fori_loop({options}))")


@statement(0.25)
def while_loop(s):
    a, carry, body = start_of(s)

    def give_back(new, mixed, total):
        return f"{new}, {total} + 1.1 + ({carry}.mean() > 0.01234) + pb.tanh({mixed}) / 20"

    s.run(*write_body(s, body, {carry: s[a].copy()}, give_back, "").under(f"def {body}({carry}):"))
    first = s.pick("0.0", "0.0", f"4.0 * ({s.real()}.mean() > 0.01234)")
    s.bind(f"summed(*pb.while_loop(lambda c: c[1] < 2.7, {body}, ({a}, {first})))")


@statement(0.25)
def cond(s):
    a, operand, body = start_of(s)
    s.uses("cond")
    for name in (f"{body}a", f"{body}b"):
        inner = write_body(s, name, {operand: s[a].copy()}, "summed({}, {})".format)
        s.run(*inner.under(f"def {name}({operand}):"))
    taken = s.pick(f"{s.real()}.mean() > 0.01234", *(f"{i} % 2 == 0" for i in s.indices))
    s.bind(f"pb.cond({taken}, {body}a, {body}b, {a}.copy())")


def at_the_index(s, a):
    at = f"({s.pick(*s.indices)} - {s.pick(0, 1)})"
    first, last = s[a].shape[0], s[a].shape[-1]
    return f"{a}[{s.pick(f'{at} % {first}', f'..., {at} % {last}', f'-1 - {at} % {first}')}]"


def read_at_the_index(s):
    a = s.tensor(lambda x: x.ndim)
    s.bind(s.pick(at_the_index(s, a), f"{s.real()} * (0.2 * {s.pick(*s.indices)} - 0.5)"))


def write_at_the_index(s):
    a = s.tensor(lambda x: x.ndim and x.dtype.kind == "f" and s.is_writable(x))
    part = at_the_index(s, a)
    s.run(f"{part} {s.pick('=', '+=', '*=')} pb.sin({s.operand(s[part].shape)})")


LOOPS = (scan, fori_loop, while_loop, cond)
IN_A_BODY = STATEMENTS | dict.fromkeys(LOOPS, 4) | {read_at_the_index: 15, write_at_the_index: 15}
MOSTLY_LOOPS = STATEMENTS | dict.fromkeys(LOOPS, 25)
