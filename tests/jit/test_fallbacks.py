"""When no trace can stand for a function, `pure=True` stays right and says why, once."""

import dataclasses
import types
import warnings

import numpy as np
import pytest

import pullback as pb
from pullback.errors import FallbackWarning

pure = pb.jit(pure=True)


def heard(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [call(n) for n in range(12)]
    return results, [x for x in caught if x.category is FallbackWarning]


def branching(x):
    return x * 2 if x.sum() > 3 else x


def boxing(x):
    return types.SimpleNamespace(y=x * 2)


@pytest.mark.parametrize(
    "f, reason",
    [
        (branching, "looks at a value"),
        (boxing, "returns a SimpleNamespace.*pb.tree.register"),
        (lambda x: x[x > 2], "shape|looks at a value"),
    ],
)
def test_it_warns_once_at_the_callers_line(f, reason):
    compiled = pure(f)
    results, (warning,) = heard(lambda n: compiled(pb.arange(4.0) * n))
    assert warning.filename == __file__
    with pytest.raises(FallbackWarning, match=f"{f.__name__}.*because.*({reason})"):
        raise warning.message
    for n, got in enumerate(results):
        want = f(pb.arange(4.0) * n)
        assert getattr(got, "y", got).tolist() == getattr(want, "y", want).tolist()


def test_a_function_that_sets_itself_up_on_its_first_call_does_not_warn():
    state = {}

    @pure
    def count(x):
        total = state.setdefault("total", pb.zeros(2))
        total += x

    assert not heard(lambda n: count(pb.ones(2)))[1]
    assert state["total"].tolist() == [12, 12]


def test_the_default_mode_does_not_warn():
    compiled = pb.jit(branching)
    assert not heard(lambda n: compiled(pb.arange(4.0) * n))[1]


class Slotted:
    __slots__ = ("k",)


class Plain:
    k = 2.0


@dataclasses.dataclass
class Unhashable:
    k: float = 2.0


@pytest.mark.parametrize("kind", [Slotted, Plain, Unhashable, types.SimpleNamespace])
@pytest.mark.parametrize(
    "value, read, change",
    [
        (2.0, lambda k: k, lambda box: setattr(box, "k", 5.0)),
        ([2.0], lambda k: k[0], lambda box: box.k.__setitem__(0, 5.0)),
        ({"a": 2.0}, lambda k: k["a"], lambda box: box.k.update(a=5.0)),
        (np.array([2.0]), lambda k: k[0], lambda box: box.k.fill(5)),
        (Plain(), lambda k: k.k, lambda box: setattr(box.k, "k", 5.0)),
    ],
)
def test_an_object_is_guarded_by_its_attributes(kind, value, read, change):
    box, traces = kind(), []
    box.k = (
        value.copy() if hasattr(value, "copy") else type(value)() if type(value) is Plain else value
    )
    f = pure(lambda x, box: (traces.append(1), x * read(box.k))[1])
    assert [f(pb.ones(()), box).item() for _ in range(3)] == [2, 2, 2]
    change(box)
    assert [f(pb.ones(()), box).item() for _ in range(3)] == [5, 5, 5]
    assert len(traces) == 2
