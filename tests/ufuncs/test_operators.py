"""Operators beside foreign objects and wrapped Python numbers, and hints for what is absent."""

import operator

import numpy as np
import pytest

import pullback as pb

BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
MIRRORS = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


@pytest.mark.parametrize("name", [*BINARY.split(), *MIRRORS])
def test_an_operand_that_opts_out_of_ufuncs_gets_its_turn(name):
    reflected = f"__{MIRRORS.get(name, f'r{name}')}__"
    members = {"__array_ufunc__": None, "dtype": float, reflected: lambda self, x: ("mine", x)}
    other, seen = type("Sparse", (), members)(), []
    pb.grad(lambda s: seen.append(getattr(operator, f"__{name}__")(s, other)[0]) or s)(1.0)
    for x in (pb.ones(3), pb.ones(3)[1:]):
        who, given = getattr(operator, f"__{name}__")(x, other)
        assert (who, given.shape) == ("mine", x.shape)
    assert seen == ["mine"]


def test_a_function_does_not_defer():
    with pytest.raises(TypeError, match="cannot make a tensor"):
        pb.add(pb.ones(2), type("Sparse", (), {"__array_ufunc__": None})())


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@pytest.mark.parametrize(
    "f",
    [
        lambda s, x: x * (s * (s > 0)),
        lambda s, x: x * ((s != 0) * s),
        lambda s, x: x * ((s >= 0) * 0.5),
        lambda s, x: x * (((s > 0) & (s < 3)) * 2),
        lambda s, x: x * (s == 2),
        lambda s, x: np.where(s > 0, x, -x),
        lambda s, x: x[s > 0] * s,
        lambda s, x: x * (s * (x.sum() > 0)),  # NumPy's own boolean does widen it
    ],
)
def test_a_comparison_of_a_wrapped_float_is_as_weak_as_pythons(f, dtype, jit, device):
    x = np.ones(2, dtype)
    both = pb.grad(lambda s, x: (s, f(s, x)), has_aux=True)
    found = jit(both)(2.0, pb.tensor(x))[1]
    np.testing.assert_array_equal(found.numpy(), f(2.0, x), strict=True)


@pytest.mark.parametrize(
    ("attempt", "advice"),
    [
        (lambda t: t.unsqueeze(0), "expand_dims"),
        (lambda t: t.exp(), r"pb\.exp\(t\)"),
        (lambda t: setattr(t, "data", t), "no_grad"),
        (lambda t: t.to(pb.float32), "astype"),
        (lambda t: t.flatten(1), "reshape"),
        (lambda t: t.transpose(1, 2), "swapaxes"),
        (lambda t: pb.cat([t]), "concatenate"),
        (lambda t: pb.errstate, r"np\.errstate"),
    ],
)
def test_another_frameworks_spelling_gets_a_hint(attempt, advice):
    with pytest.raises((AttributeError, TypeError, ValueError), match=advice):
        attempt(pb.ones((2, 2, 2)))
