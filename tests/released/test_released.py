"""What was released still holds: names, signatures, hooks, ops, flags and pickles.

`record.py` wrote the stored files from the release itself. Never edit them to make a test pass.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest

import pullback as pb
from released import surface
from released.compatibility import breaks, read
from released.samples import evaluate, outcome
from released.surface import Fact

RELEASES = sorted(Path(__file__).parent.glob("*.txt"))
PICKLES = {path.stem: pickle.loads(path.with_suffix(".pickle").read_bytes()) for path in RELEASES}


@pytest.fixture(scope="module")
def present():
    return list(surface.facts())


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_every_released_fact_holds(release, present):
    assert list(breaks(read(release), present)) == []


@pytest.mark.parametrize(
    ("release", "source"), [(r, source) for r in PICKLES for source in PICKLES[r]["objects"]]
)
def test_a_pickled_object_loads_and_works_as_it_did(release, source):
    data, use, expected = PICKLES[release]["objects"][source]
    with pb.device("cpu"):
        got = outcome(use, pickle.loads(data))
    for ours, theirs in zip(got, expected, strict=True):
        if theirs.dtype.kind in "fc":
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("release", PICKLES)
def test_a_pickled_op_or_function_loads_as_the_present_one(release):
    """A pickle names the module that defined it, so a function that moves must stay there too."""
    faults = []
    for source, data in PICKLES[release]["functions"].items():
        try:
            if pickle.loads(data) is not evaluate(source):
                faults.append(f"{source} loads as something else")
        except (ImportError, AttributeError) as error:
            faults.append(f"{source}: {error}")
    assert faults == []


@pytest.mark.parametrize(
    ("old", "new", "holds"),
    [
        ("(a, b=1)", "(a, b=1, c=2, *, d=3)", True),
        ("(a, b)", "(a, b=1)", True),
        ("(a, /)", "(x)", True),
        ("(a, *, b=1, c=2)", "(a, c=2, *, b=1)", True),
        ("(a, b=...)", "(a, b=None)", True),
        ("(*a, **b)", "(*c, d=1, **e)", True),
        ("(a, b)", "(b, a)", False),
        ("(a, b=1)", "(a)", False),
        ("(a, b=1)", "(a, b)", False),
        ("(a, b=1)", "(a, b=2)", False),
        ("(a, b=1)", "(a, b=True)", False),
        ("(a, b=1)", "(a, *, b=1)", False),
        ("(a, b=1)", "(a, c=0, b=1)", False),
        ("(a)", "(a, /)", False),
        ("(a)", "(x)", False),
        ("(a)", "(a, *, b)", False),
        ("(a)", "(*args, **kwargs)", False),
        ("(a, *rest)", "(a, b=1, *rest)", False),
        ("(a, **options)", "(a, *, b=1)", False),
    ],
)
def test_which_changes_of_a_signature_are_breaks(old, new, holds):
    found = list(breaks([Fact("f", "takes", old)], [Fact("f", "takes", new)]))
    assert (found == []) == holds


def test_breaks_in_the_package_itself_are_found(monkeypatch):
    def vjp(f, *primals, aux=False):
        pass

    vjp.__module__ = "pullback"
    monkeypatch.setattr(pb, "vjp", vjp)
    monkeypatch.setattr(pb.tree, "__all__", ["flatten", "unflatten"])
    monkeypatch.delattr(pb.Tensor, "retain_grad")
    monkeypatch.setattr(
        pb.Backend, "__abstractmethods__", {*pb.Backend.__abstractmethods__, "copy"}
    )
    monkeypatch.setattr(pb.errors, "DeviceError", type("DeviceError", (pb.errors.GraphError,), {}))
    monkeypatch.setattr(pb.errors.DeviceError, "__module__", "pullback.errors")
    monkeypatch.setitem(pb.get_op("cumsum").settings, "reverse", False)
    found = "\n".join(breaks(read(RELEASES[0]), surface.facts()))
    for expected in (
        "`has_aux` has gone or moved",
        "pullback.tree no longer exports map",
        "pullback.Tensor no longer has retain_grad",
        "pullback.Backend also demands copy",
        "pullback.errors.DeviceError no longer derives ValueError",
        "op cumsum declares",
    ):
        assert expected in found
