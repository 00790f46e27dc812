"""The table of ops on a simulated GPU. `pytest -p devices.simulation` runs its slower checks."""

import pytest

import pullback as pb
from devices.gaps import is_missing_from_cupy
from pullback.testing._table import _checks, all_cases

CASES = all_cases()


def value_and_gradient(case, device):
    with pb.device(device):
        f, examples, differentiable = _checks._examples(case)
        return f(*examples[0]), _checks._gradient_of(f)(*examples[0]) if differentiable else ()


def test_every_op_gives_the_cpus_value_and_gradient(waits):
    failures = []
    for name, case in CASES.items():
        try:
            there, here = (value_and_gradient(case, device) for device in ("cuda:1", "cpu"))
            _checks.assert_same(there, here, case.tolerance, "on a GPU")
        except Exception as error:
            if not is_missing_from_cupy(error):
                failures.append(f"{name}: {error!r}")
    if failures:
        pytest.fail("\n".join(failures))


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("core-")][::4])
def test_transforms(waits, name):
    with pb.device("cuda:1"):
        _checks.check_vmap(CASES[name])
        _checks.check_jit(CASES[name])
