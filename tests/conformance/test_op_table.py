"""The checks of each case of the table, on every device. Select as in `-k "sum and vmap"`."""

import pytest

import pullback as pb
from pullback._registry.lookup import registered_ops
from pullback.testing._case import ORDER
from pullback.testing._checks import CHECKS, applies
from pullback.testing._likeness import LIKENESS, promises_likeness
from pullback.testing._planning import BUILT_IN, STRUCTURAL
from pullback.testing._recording import record
from pullback.testing._table import all_cases
from pullback.testing._trial import Trial

TRIALS = {label: Trial(case) for label, case in all_cases().items()}
# The other transforms are made of `vjp`, `jvp` and `vmap`, which every case is held to, and
# jit/test_against_eager.py compiles every case. `tox -e table` leaves nothing out.
ONE_IN = {"transforms": 5, "jit": 3, "likeness_in_transforms": 6}
PAIRS = [
    (label, check)
    for n, (label, trial) in enumerate(TRIALS.items())
    for check in CHECKS
    if applies(check, trial, "cpu") and n % ONE_IN.get(check, 1) == 0
]


@pytest.mark.parametrize(("label", "check"), PAIRS)
def test_case(device, label, check):
    """Unlike `pullback check`, this forgives no missing kernel and no rule of first order only."""
    CHECKS[check](TRIALS[label])
    if check == "values" and applies("agreement", TRIALS[label], device):
        CHECKS["agreement"](TRIALS[label])


@pytest.mark.parametrize(
    ("label", "check"),
    [
        (label, check)
        for n, (label, trial) in enumerate(TRIALS.items())
        for check in LIKENESS
        if promises_likeness(trial) and n % ONE_IN.get(check, 1) == 0
    ],
)
def test_the_result_is_like_numpys(label, check):
    with pb.device("cpu"):
        LIKENESS[check](TRIALS[label])


def test_every_built_in_op_is_reached():
    pytest.importorskip("scipy")
    missing = {op for op, plugin in registered_ops().items() if plugin == BUILT_IN}
    missing -= set(STRUCTURAL)
    assert len(missing) > 200
    for order in range(ORDER + 1):
        with pb.device("cpu"):
            for trial in TRIALS.values() if missing else ():
                missing -= set(record(trial, min(order, trial.order)).depths())
    assert not sorted(op.name for op in missing)
