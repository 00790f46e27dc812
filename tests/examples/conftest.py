import pytest


@pytest.fixture
def plot(tmp_path):
    """Where an example must save its plot."""
    pytest.importorskip("matplotlib").use("Agg")
    yield (path := tmp_path / "plot.png")
    assert path.read_bytes().startswith(b"\x89PNG")
