"""The table of ops and every dtype, all really fused. tests/programs has whole programs."""

import numpy as np
import pytest

import pullback as pb
from jit.modes import assert_same
from pullback._compiler.algebra.instructions import EXPRESSIONS
from pullback.testing import _comparing
from pullback.testing._table import all_cases
from pullback.testing._trial import Trial, tensors

CASES = all_cases()
COMPOSITES = "real fmax fmin logaddexp heaviside ndtr xlogy xlog1py deg2rad radians rad2deg degrees"


@pytest.fixture(scope="module")
def compiler(interpreter):
    return interpreter


@pytest.mark.parametrize("name", CASES)
def test_the_table_of_ops(interpreter, name):
    """The table's own test leaves the default mode to run such small arrays eagerly."""
    trial = Trial(CASES[name])
    both, inputs = trial.value_and_gradient, tensors(trial.draw())
    _comparing.assert_same(pb.jit(both)(*inputs), both(*inputs), trial.tolerance, name)


OPERANDS = [
    *(np.array([0, 1, 3]).astype(code) for code in ("?", "i1", "u1", "i8", "u8", "f4", "f8")),
    np.float32(1.5), True, 3, -1, 300, 2**70, 0.5, 1e300,
]  # fmt: skip


@pytest.mark.parametrize(
    "name", ["add", "subtract", "divide", "power", "less", "maximum", "logical_or", "bitwise_and"]
)
def test_promotion_and_its_errors(jit, name):
    function = getattr(pb, name)
    for a in OPERANDS[:7]:
        for b in OPERANDS:
            x, y = pb.tensor(a), pb.tensor(b) if hasattr(b, "dtype") else b
            compiled = jit(lambda x, y=y: function(x.copy(), y))
            with np.errstate(all="ignore"):
                try:
                    want = function(x, y)
                except (TypeError, ValueError, OverflowError) as error:
                    with pytest.raises(type(error)):
                        compiled(x)
                else:
                    assert_same(compiled(x), want, rtol=1e-6)


@pytest.mark.parametrize("name", [*COMPOSITES.split(), *EXPRESSIONS["f"]])
def test_special_values(interpreter, name):
    op = pb.get_op(name)
    values = np.array([0.0, -0.0, 0.5, -2.0, 800.0, np.inf, -np.inf, np.nan])
    args = [values, values[:, None], -values][: len(op.inputs)]
    f = pb.jit(lambda *args: op(*(x.copy() for x in args)), pure=True)
    assert "not fused" not in f.explain(*args)
    with np.errstate(all="ignore"):
        assert_same(f(*args), op(*args))
