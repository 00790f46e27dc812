"""Every case of the table of ops, on every device. Select with -k, as in `-k "sum and vmap"`."""

import pytest

import pullback as pb
from pullback.testing._table import _checks, all_cases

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
