"""The optimiser's random programs, on native code."""

import pytest

from jit.cpu_plans import needs_compiler
from jit.test_optimiser import LARGE, SMALL, check_random_program
from pullback_numpy._native import compile_plan

pytestmark = needs_compiler


@pytest.mark.parametrize("seed", range(30))
def test_a_random_program_agrees_with_numpy(seed):
    check_random_program(seed, compile_plan, LARGE if seed % 2 else SMALL)
