"""The C twins do what their Python functions do, and keep nothing."""

import copy
import gc
import inspect
import pickle
import sys
import weakref

import pytest

import pullback as pb
from pullback import _primitives as prim
from pullback import _speedups
from pullback._base.mode import get_mode
from pullback._graph.node import NO_SETTINGS
from speedups import stories
from support.running import python

needs_twins = pytest.mark.skipif(_speedups.status != "on", reason=_speedups.status)


@needs_twins
def test_values_errors_and_graphs_are_those_of_python_alone():
    count = 200
    reference = python(stories.__file__, str(count), PULLBACK_SPEEDUPS="0")
    accounts = reference.stdout.splitlines()
    assert len(accounts) == count, reference.stderr
    for seed, account in enumerate(accounts):
        assert str(stories.story(seed)) == account, f"seed {seed}"
    assert sum("'gradients'" in account for account in accounts) > count * 0.7
    for error in ("IndexError", "KeyboardInterrupt", "RuleError", "TypeError", "ValueError"):
        assert error in reference.stdout


@needs_twins
def test_no_object_leaks_and_no_reference_is_lost(request):
    budget = pb.set_graph_budget(0)  # or the list of old graphs would grow and shrink
    request.addfinalizer(lambda: pb.set_graph_budget(budget))
    shared = [NO_SETTINGS, get_mode(), pb.ones(1).device, pb.Tensor, prim.multiply, prim.getitem]
    shared += [None, True, False, (), 0]  # which are mortal on Python 3.11

    def counts():
        for seed in range(40):
            stories.story(seed)
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        gc.collect()
        return [sys.getallocatedblocks(), *map(sys.getrefcount, shared)]

    counts()  # fills the caches
    before, after = counts(), counts()
    # A fault on any common path would come to hundreds.
    assert after == pytest.approx(before, abs=30)


def test_a_twin_passes_for_its_function():
    getitem, apply = pb.Tensor.__getitem__, prim.multiply.apply
    assert list(inspect.signature(getitem).parameters) == ["x", "index"]
    assert pickle.loads(pickle.dumps(getitem)) is getitem
    assert copy.deepcopy(apply) is weakref.ref(apply)() is apply


@pytest.mark.parametrize(
    ("choice", "message"),
    [("", "not built"), ("1", "the C extension is missing"), ("yes", "must be 0 (off) or 1")],
)
def test_a_missing_extension_is_an_error_only_if_it_is_required(choice, message):
    hide = "import sys; sys.modules['pullback._speedups._twins'] = None"
    result = python(
        "-c",
        f"{hide}; import pullback; print(pullback._speedups.status)",
        check=False,
        PULLBACK_SPEEDUPS=choice,
    )
    assert message in (result.stderr if choice else result.stdout)
    assert bool(result.returncode) == bool(choice)
