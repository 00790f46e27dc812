"""The optimiser alone: random programs, run as plans and op by op."""

import pytest

from jit.modes import needs_compiler
from jit.plan_interpreter import interpret
from jit.random_programs import LARGE, SMALL, check_random_program
from pullback._compiler.algebra import stencils, unrolling
from pullback._compiler.loops import fuse, recompute
from pullback_numpy._native import compile_plan


@pytest.mark.parametrize("batch", range(8))
def test_plans_agree_with_kernels_on_random_programs(batch, monkeypatch):
    monkeypatch.setattr(recompute, "TINY", 0)  # it would leave arrays this small alone
    if batch % 2:  # and so would these
        monkeypatch.setattr(unrolling, "MIN_POINTS", 2)
        monkeypatch.setattr(stencils, "_MIN_SIZE", 0)
        monkeypatch.setattr(stencils, "_MIN_ROW", 0)
        monkeypatch.setattr(fuse, "LARGE", 0)
    for seed in range(40 * batch, 40 * batch + 40):
        check_random_program(seed, lambda plan, device: lambda *given: interpret(plan, *given))


def test_plans_agree_with_kernels_on_larger_arrays():
    for seed in range(60):
        check_random_program(
            seed, lambda plan, device: lambda *given: interpret(plan, *given), LARGE
        )


def test_op_by_op_fallback_agrees_on_random_programs():
    for seed in range(40):
        check_random_program(seed, lambda plan, device: None)


@needs_compiler
@pytest.mark.parametrize("seed", range(30))
def test_native_code_agrees_on_random_programs(seed):
    check_random_program(seed, compile_plan, LARGE if seed % 2 else SMALL)
