"""Runs a program on pullback and on its oracles, and says where they differ.

Eager pullback must agree with NumPy, and with finite differences of NumPy. Compiled code must agree
with eager pullback.
"""

import functools
import itertools
import traceback
import warnings
from typing import NamedTuple

import numpy as np

import pullback as pb
from programs.text import namespace
from programs.twin import Twin, Unrolled

STEPS = (1e-4, 1e-3, 1e-5, 1e-6, 1e-2)
"""Of the differences. A small one suits a point near a kink, and a large one a high order."""


class Value(NamedTuple):
    array: np.ndarray | None
    is_tracked: bool | None = None


class Outcome(NamedTuple):
    """What one statement of the top level did."""

    printed: list[Value]
    error: Exception | None


class Fault(NamedTuple):
    kind: str
    """Shrinking keeps to one kind."""
    line: int
    detail: str


class Inconclusive(Exception):
    """The differences disagree among themselves, so they can convict nobody."""


class Eager:
    """pullback, with a `jit` that leaves its function as it is."""

    def __getattr__(self, name):
        return getattr(pb, name)

    def jit(self, f=None, pure=False):
        return f or self.jit


class EagerUnrolled(Unrolled, Eager):
    """The same, with Python's loops wherever their length cannot differ within a batch."""

    def fori_loop(self, lower, upper, *rest, **options):
        loop = super().fori_loop if type(upper) is int else pb.fori_loop
        return loop(lower, upper, *rest, **options)


@functools.lru_cache(256)
def _compiled(line):
    return compile(line, "<program>", "exec")


def run(lines, module):
    """Give the outcome of each statement in turn. An error does not end the program."""
    names, printed = namespace(module), []

    def look(*things):
        for x in itertools.chain(*map(names["leaves"], things)):
            if isinstance(x, pb.Tensor):
                printed.append(Value(np.array(x.detach().numpy()), x.requires_grad))
            else:
                printed.append(Value(None if x is None else np.array(x)))

    names["print"] = look
    pb.random.seed(0)
    np.random.seed(0)
    outcomes = []
    with warnings.catch_warnings(action="ignore"):
        for line in lines:
            error, printed = None, []
            try:
                exec(_compiled(line), names)
            except Exception as raised:
                error = raised
            outcomes.append(Outcome(printed, error))
    return outcomes


def find_fault(program):
    """Give the first disagreement with an oracle, or None."""
    # A loop's results are tracked if any step could make them so, which `.grad` would show.
    unrolls = {"jit", "loop"} <= program.features and "session" not in program.features
    eager = run(program.lines, EagerUnrolled() if unrolls else Eager())
    is_single = any("float32" in line for line in program.lines)
    if "jit" in program.features:
        return _against_eager(program, eager, 1e-3 if is_single else 1e-8)
    return _against_numpy(program, eager, 2e-3 if is_single else 2e-5)


def _against_eager(program, eager, tolerance):
    # A derivative may be tracked only by what has ended, and then may as well be a constant.
    tracking = program.features.isdisjoint({"reverse", "forward"})
    # A step uses up the graph of its results, as docs/jit.md says.
    is_a_step = "backward within pure" in program.features
    for line, (got, want) in enumerate(zip(run(program.lines, pb), eager, strict=True)):
        if isinstance(got.error, pb.errors.GraphError) and not want.error and is_a_step:
            return None
        if isinstance(want.error, pb.errors.GraphError) and not got.error:
            return None  # compiled code may keep a graph for longer
        if difference := _in_errors(got, want) or _in_types(got, want, tracking):
            return Fault(f"jit against eager: {difference[0]}", line, difference[1])
        if difference := _in_values(got, want, tolerance):
            return Fault("jit against eager: values", line, difference)
    return None


def _against_numpy(program, eager, tolerance):
    for line, (got, want) in enumerate(zip(eager, run(program.lines, Twin()), strict=True)):
        if difference := _in_errors(got, want) or _in_types(got, want, tracking=False):
            return Fault(f"eager against NumPy: {difference[0]}", line, difference[1])
    # float32's rounding would drown the differences.
    precise = [line.replace("float32", "float64") for line in program.lines]
    references = []
    for step in STEPS:
        references.append(run(precise, Twin(step)))
        if not _first_difference(eager, references[-1], tolerance):
            return None
    for one, other in itertools.combinations(references, 2):
        if not _first_difference(one, other, tolerance / 10):
            return Fault("eager against NumPy: values", *_first_difference(eager, one, tolerance))
    raise Inconclusive


def _first_difference(got, want, tolerance):
    for line, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        if _in_errors(ours, theirs):
            return line, "only one raises"
        if difference := _in_values(ours, theirs, tolerance):
            return line, difference
    return None


def _in_errors(got, want):
    if type(got.error) is type(want.error):
        return None
    ours, theirs = (
        "".join(traceback.format_exception_only(x.error)).strip() if x.error else "no error"
        for x in (got, want)
    )
    return f"{ours[:40]}, not {theirs[:40]}", f"it gives {ours}\nand the oracle {theirs}"


def _in_types(got, want, tracking):
    def described(value):
        if value.array is None:
            return "None"
        mark = "tracked " if tracking and value.is_tracked else ""
        return f"{mark}{value.array.dtype}{list(value.array.shape)}"

    ours, theirs = ([described(value) for value in x.printed] for x in (got, want))
    return ours != theirs and ("types", f"it gives {ours}\nand the oracle {theirs}")


def _in_values(got, want, tolerance):
    for n, ((ours, _), (theirs, _)) in enumerate(zip(got.printed, want.printed, strict=True)):
        if theirs is not None and (ours.shape, ours.tobytes()) != (theirs.shape, theirs.tobytes()):
            scale = np.max(np.abs(theirs.astype(float)), initial=1, where=np.isfinite(theirs))
            if ours.shape != theirs.shape or not np.allclose(
                ours, theirs, rtol=0, atol=tolerance * scale, equal_nan=True
            ):
                return f"value {n} is\n{ours}\nand the oracle's is\n{theirs}"
    return None
