import atexit
import gc
import os
import tempfile

import pytest

import pullback as pb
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


@pytest.fixture(params=DEVICES)
def device(request):
    """Each usable device in turn, as the default one."""
    with pb.device(request.param):
        yield request.param


@pytest.fixture(params=MODES)
def jit(request):
    return MODES[request.param]
