import pytest

from jit.modes import needs_compiler
from pullback_numpy._large import native
from pullback_numpy._native import _eager


@pytest.fixture(scope="module")
def library():
    return _eager.load()


@pytest.fixture(params=["numpy", pytest.param("native", marks=needs_compiler)])
def calls(request, monkeypatch):
    """Run on one of the two, and give a list that grows with each native call that succeeds."""
    made, run = [], _eager.Call.__call__

    def counted(self, *arrays, **options):
        made.append(is_done := run(self, *arrays, **options))
        return is_done

    if request.param == "numpy":
        monkeypatch.setattr(native.NativeCall, "find", lambda self: None)
        return None
    monkeypatch.setattr(native.loader, "library", request.getfixturevalue("library"))
    monkeypatch.setattr(_eager.Call, "__call__", counted)
    return made
