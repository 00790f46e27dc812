"""Generated programs against their oracles. The seeds are fixed: `hunt.py` tries others.

In reading order: `families` (whole programs), `statements`, `loops` and `wrappers` (their parts),
`writer` and `dice` (how they are put together, and shrunk), `library` and `text` (what they
call), `twin` and `oracles` (what they are held to), and `known_faults`.
"""

import gc

import numpy as np
import pytest

import pullback as pb
from jit.modes import compiling_everything, needs_compiler
from programs.dice import Dice
from programs.families import generate
from programs.hunt import compiling_loops_too, report
from programs.oracles import Inconclusive, find_fault
from support.running import python

BATCH = 25


@pytest.fixture(scope="module", autouse=True)
def small_heap():
    """A trace may collect garbage, which would go through all that other tests have loaded."""
    gc.freeze()
    yield
    gc.unfreeze()


def batches(**counts):
    return [
        pytest.param(family, range(start, start + BATCH), id=f"{family} from {start}")
        for family, (first, stop) in counts.items()
        for start in range(first, stop, BATCH)
    ]


def check(family, seeds):
    inconclusive = []
    for seed in seeds:
        try:
            if find_fault(generate(family, Dice(seed))):
                pytest.fail(report(family, seed), pytrace=False)
        except Inconclusive:
            inconclusive.append(seed)
    assert len(inconclusive) <= len(seeds) / 5


@pytest.mark.parametrize(("family", "seeds"), batches(arrays=(0, 75), transforms=(0, 350)))
def test_eager_programs(device, family, seeds):
    check(family, seeds)


@needs_compiler
@pytest.mark.parametrize(("family", "seeds"), batches(compiled=(0, 25), sessions=(0, 25)))
def test_programs_on_native_code(device, family, seeds):
    with compiling_everything(native=True) as compiler:
        check(family, seeds)
    assert len(compiler.plans) > len(seeds) / 2


@needs_compiler
@pytest.mark.parametrize("family", ["loops", "compiled loops"])
def test_loops_on_native_code(device, family):
    with compiling_loops_too(native=True):
        check(family, range(4))


@pytest.mark.parametrize("family", ["loops", "compiled loops"])
def test_loops_that_python_runs(device, family):
    check(family, range(4, 24))


@pytest.mark.parametrize(("family", "seeds"), batches(compiled=(25, 75), sessions=(25, 200)))
def test_programs_on_interpreted_plans(family, seeds):
    """Tracing has most of the ways to go wrong, and needs more programs than C has time for."""
    with pb.device("cpu"), compiling_everything(native=False):
        check(family, seeds)


def test_a_fault_is_shrunk_to_a_short_program_that_runs():
    class WrongSine:
        @pb.hookimpl
        def pullback_kernel(self, op, backend):
            return np.cos if op.name == "sin" else None

    pb.register_plugin(plugin := WrongSine(), "wrong sine")
    try:
        with pb.device("cpu"), pytest.raises(pytest.fail.Exception) as failure:
            check("arrays", range(BATCH))
    finally:
        pb.unregister_plugin(plugin)
    text = str(failure.value)
    body = text[text.index("x, y = ") : text.index("# value")]
    assert "sin(" in body and len(body.splitlines()) <= 8, text
    assert python("-c", text).stdout
