"""Every case of the table of ops, on every device. Select with -k, as in `-k "sum and vmap"`."""

import numpy as np
import pytest

import pullback as pb
from pullback.testing._table import Case, _checks, all_cases, reals

CASES = all_cases()


@pytest.fixture(params=CASES)
def case(request, device):
    with pb.device(device):
        yield CASES[request.param]


def test_values_and_derivatives(case):
    _checks.check_values_and_derivatives(case)


def test_variants(case):
    _checks.check_variants(case)


def test_vmap(case):
    _checks.check_vmap(case)


@pytest.mark.skipif(not hasattr(pb, "jit"), reason="needs jit")
def test_jit(case):
    _checks.check_jit(case)


@pytest.mark.parametrize("check", ["values_and_derivatives", "variants", "vmap"])
def test_the_checks_can_fail(check):
    faulty = pb.op(lambda x: x * x).backward(x=lambda g, x: 3 * g * x)
    faulty.batch(lambda mapped, x: x * x[0])
    case = Case(lambda xp, x: faulty(x), reals(3)).but(reference=np.square)
    with pytest.raises(AssertionError):
        getattr(_checks, f"check_{check}")(case)
