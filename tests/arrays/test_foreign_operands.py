"""Operands whose arithmetic is more than that of their values: labels, units, `np.matrix`."""

import operator

import numpy as np
import pytest

import pullback as pb
from pullback.errors import LostMetadataWarning

VALUES = np.array([1.0, 2.0, 3.0])


class Metres(np.ndarray):
    def __array_ufunc__(self, *args, **kwargs):
        return NotImplemented


@pytest.fixture
def pd():
    return pytest.importorskip("pandas")


@pytest.fixture(params=["pandas", "xarray", "units"])
def labelled(request):
    if request.param == "units":
        return VALUES.view(Metres)
    library = pytest.importorskip(request.param)
    return (library.Series if request.param == "pandas" else library.DataArray)(VALUES)


@pytest.mark.parametrize(
    "f",
    [
        operator.mul,
        operator.matmul,
        lambda t, x: operator.imul(t * 1, x),
        lambda t, x: np.dot(x, t),
        lambda t, x: pb.multiply(x, t),
        lambda t, x: np.stack([t, x]).prod(0),
        lambda t, x: t * [x],
    ],
)
def test_an_operand_that_loses_its_meaning_works_and_warns(f, labelled):
    with pytest.warns(LostMetadataWarning, match=r"\.to_numpy\(\)") as heard:
        g = pb.grad(lambda t: f(t, labelled).sum())(np.ones(3))
    assert g.tolist() == VALUES.tolist()
    assert {warning.filename for warning in heard} == {__file__}


@pytest.mark.parametrize(
    "f", [lambda t, x: x * t, np.multiply, lambda t, x: np.fmin(x, t) * VALUES]
)
def test_pandas_leaves_a_tracked_operand_the_work(f, pd):
    with pytest.warns(LostMetadataWarning):
        g = pb.grad(lambda t: f(t, pd.Series(VALUES)).sum())(np.zeros(3))
    assert g.tolist() == VALUES.tolist()


def test_labels_stay_where_no_gradient_is_at_stake(pd):
    x = pd.Series(VALUES, list("abc"))
    assert (x * pb.ones(3)).equals(x)
    t = pb.tensor(2.0, requires_grad=True)
    assert x[x < t].index.tolist() == x[t > x].index.tolist() == ["a"]
    assert (x.to_frame() == t).equals(x.to_frame() == 2)


def test_xarray_holds_a_tracked_tensor():
    x = pytest.importorskip("xarray").DataArray(VALUES, {"k": list("abc")}, "k")
    assert pb.grad(lambda s: ((np.multiply(s, x) - x[::-1]) ** 2).sum().data)(1.0) == 0


def test_a_matrix_warns_as_an_operand_and_as_an_argument():
    matrix = np.eye(2).view(np.matrix)
    for use in (lambda: matrix * pb.ones((2, 2)), lambda: pb.grad(pb.sum)(matrix)):
        with pytest.warns(LostMetadataWarning, match="matrix"):
            use()


def test_asking_for_the_values_does_not_warn(labelled):
    t = pb.zeros(3)
    t[...] = labelled
    assert t.tolist() == pb.tensor(labelled).tolist() == pb.asarray([labelled])[0].tolist()


def test_a_subclass_with_numpys_own_arithmetic_does_not_warn():
    assert (pb.ones(3) * VALUES.view(np.memmap)).tolist() == VALUES.tolist()


@pytest.mark.parametrize("name", ["add", "mul", "matmul", "divmod"])
def test_what_is_no_array_gets_its_turn(name):
    other = type("Operator", (), {f"__r{name}__": lambda self, x: "mine"})()
    apply = getattr(operator, name, divmod)
    assert apply(pb.ones(2), other) == "mine"
    assert pb.grad(lambda s: (s, apply(s, other)), has_aux=True)(1.0)[1] == "mine"
    with pytest.raises(TypeError, match="unsupported operand"):
        apply(pb.ones(2), object())
