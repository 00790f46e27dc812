import atexit
import os
import tempfile

import pytest

import pullback as pb

# Compiled kernels must not land in the user's own cache.
if "PULLBACK_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="pullback-tests-")
    os.environ["PULLBACK_CACHE_DIR"] = _cache.name
    atexit.register(_cache.cleanup)


def pytest_configure(config):
    # Not in pyproject.toml, which pytest reads also where pullback is not installed.
    config.addinivalue_line("filterwarnings", "ignore::pullback.errors.FallbackWarning")


def _devices():
    usable = [str(name) for name in pb.devices()]
    if any(name.startswith("cuda") for name in usable):
        return usable
    return [*usable, pytest.param("cuda", marks=pytest.mark.skip(reason="no usable GPU"))]


@pytest.fixture(params=_devices())
def device(request):
    """Each usable device in turn, as the default one."""
    with pb.device(request.param):
        yield request.param
