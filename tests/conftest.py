import atexit
import gc
import os
import runpy
import sys
import tempfile
import types

import numpy as np
import pytest

import pullback as pb
from support.examples import EXAMPLES
from support.modes import MODES

# Compiled kernels must not land in the user's own cache.
if "PULLBACK_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="pullback-tests-")
    os.environ["PULLBACK_CACHE_DIR"] = _cache.name
    atexit.register(_cache.cleanup)

DEVICES = [str(name) for name in pb.devices()]


def pytest_configure(config):
    # Not in pyproject.toml, which pytest reads also where pullback is not installed.
    config.addinivalue_line("filterwarnings", "ignore::pullback.errors.FallbackWarning")


def pytest_collection_finish():
    # Or every full collection of garbage walks twenty thousand tests and all that they import.
    gc.collect()
    gc.freeze()


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"usable devices: {', '.join(DEVICES)}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A test that leaves NumPy's warnings off would hide them from all that come after it."""
    before = np.geterr()
    try:
        result = yield
    finally:
        after = np.seterr(**before)
    assert after == before, "the test changed how NumPy treats floating-point errors"
    return result


@pytest.fixture(params=DEVICES)
def device(request):
    """Each usable device in turn, as the default one."""
    with pb.device(request.param):
        yield request.param


@pytest.fixture(params=MODES)
def jit(request):
    return MODES[request.param]


@pytest.fixture
def register():
    """Give a function that makes a plugin of some hooks, for the length of the test."""
    names = []

    def register(name, options=None, **hooks):
        module = types.ModuleType(name)
        vars(module).update({k: pb.hookimpl(f, **options or {}) for k, f in hooks.items()})
        names.append(pb.register_plugin(module))

    yield register
    for name in names:
        pb.unregister_plugin(name)


@pytest.fixture
def run_example(monkeypatch, capsys):
    """Give a function that runs an example as a script, and returns what it printed."""

    def run(example, *arguments):
        script = str(EXAMPLES / f"{example}.py")
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(script, run_name="__main__")
        return capsys.readouterr().out

    yield run
    pb.set_default_device(None)
