"""Looks for faults in many programs, and prints each that it finds, shrunk.

PYTHONPATH=tests python -m programs.hunt sessions 1000 2000 [--native] [--device cuda]
"""

import argparse
import collections
import contextlib
import functools
import gc
import textwrap

import pytest

import pullback as pb
from jit.modes import compiling_everything
from programs.dice import Dice, most_of, shrink
from programs.families import FAMILIES, generate
from programs.known_faults import KNOWN_FAULTS
from programs.oracles import Inconclusive, find_fault
from programs.text import runnable
from pullback._compiler import flow
from pullback._compiler.native import NativeLoop


@contextlib.contextmanager
def compiling_loops_too(*, native):
    """Compile a loop at its first step. With no native code, each step is an interpreted plan."""
    with compiling_everything(native=native) as compiler, pytest.MonkeyPatch.context() as patch:
        patch.setattr(flow, "PATIENCE", 0)
        if not native:
            patch.setattr(NativeLoop, "run", lambda *arguments: None)
        yield compiler


def report(family, seed, known_faults=KNOWN_FAULTS):
    """Shrink a program that fails, and give it as Python that ends at the faulty line."""
    program_of = functools.partial(generate, family, known_faults=known_faults)
    faults = {}

    def fault_of(program):
        if (key := tuple(program.lines)) not in faults:
            faults[key] = None
            with contextlib.suppress(Inconclusive):
                faults[key] = find_fault(program)
        return faults[key]

    first = fault_of(program_of(Dice(seed)))
    if first is None:
        return f"# {family} {seed} does not fail every time\n" + as_text(program_of(Dice(seed)))

    def fails(program):
        return (fault := fault_of(program)) is not None and fault.kind == first.kind

    def without(numbers):
        return program._replace(lines=[x for n, x in enumerate(program.lines) if n not in numbers])

    program = program_of(shrink(seed, lambda dice: fails(program_of(dice))))
    program = without(most_of(range(len(program.lines)), lambda numbers: fails(without(numbers))))
    fault = fault_of(program)
    body = "\n".join([*program.lines, textwrap.indent(fault.detail, "# ")])
    return f"# {family} {seed}, {fault.kind}\n{runnable(body)}"


def as_text(program):
    return runnable("\n".join(program.lines))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("start", type=int, help="the first seed")
    parser.add_argument("stop", type=int, help="the seed to stop at")
    parser.add_argument(
        "--native", action="store_true", help="compile plans, and not interpret them"
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--with-known-faults", action="store_true")
    parser.add_argument("--each", type=int, default=2, help="how many faults of a kind to shrink")
    given = parser.parse_args()
    known_faults = {} if given.with_known_faults else KNOWN_FAULTS
    gc.freeze()  # a trace may collect garbage
    seeds = collections.defaultdict(list)
    with pb.device(given.device), compiling_loops_too(native=given.native) as compiler:
        for seed in range(given.start, given.stop):
            compiler.plans.clear()
            try:
                fault = find_fault(generate(given.family, Dice(seed), known_faults))
            except Inconclusive:
                seeds["inconclusive"].append(seed)
                continue
            if fault:
                seeds[fault.kind].append(seed)
                if len(seeds[fault.kind]) <= given.each:
                    print(report(given.family, seed, known_faults), flush=True)
    for kind, found in seeds.items():
        print(f"# {kind}: {len(found)}, seeds {found[:30]}")
    return bool(seeds.keys() - {"inconclusive"})


if __name__ == "__main__":
    raise SystemExit(main())
