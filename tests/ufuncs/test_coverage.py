"""Each function that NumPy dispatches is supported, constant, or left out for a reason."""

import importlib
import io
from pathlib import Path

import numpy as np
from numpy.testing import overrides

import pullback as pb
from pullback._numpy import catalogue, listing
from pullback._numpy.protocols import counterpart, home_of


def overridable():
    # A module's functions are listed once it has been imported.
    for name in ("char", "fft", "lib.scimath", "lib.stride_tricks", "linalg", "polynomial"):
        importlib.import_module(f"numpy.{name}")
    functions = overrides.get_overridable_numpy_array_functions()
    # The ufuncs that NumPy does not export are the insides of np.strings, np.clip and the like.
    ufuncs = {u for u in overrides.get_overridable_numpy_ufuncs() if home_of(u) == "numpy"}
    return [f for f in functions | ufuncs if home_of(f).startswith("numpy")]


def listed():
    return catalogue.CONSTANT.union(catalogue.READING, *catalogue.LEFT_OUT.values())


def test_every_overridable_function_is_accounted_for():
    functions = overridable()
    assert len(functions) > 400
    unaccounted = {
        f"{home_of(f)}.{f.__name__}"
        for f in functions
        if not callable(counterpart(f)) and listed().isdisjoint((f.__name__, home_of(f)))
    }
    assert not unaccounted


def test_nothing_is_listed_that_is_supported():
    assert not [f for f in overridable() if f.__name__ in listed() and counterpart(f)]


def test_a_reader_given_like_makes_a_tensor(device):
    found = np.loadtxt(io.StringIO("1 2"), like=pb.zeros(1))
    assert found.device == pb.zeros(1).device
    assert found.tolist() == [1, 2]


def test_the_manual_lists_what_the_registry_holds():
    page = Path(__file__).parents[2] / "docs" / "functions.md"
    assert page.read_text().strip() == listing.render(), (
        "run: python -m pullback._numpy.listing > docs/functions.md"
    )
