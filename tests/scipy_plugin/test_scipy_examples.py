"""The examples check their gradients, find what their data were made from, and save a plot."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "sizes", "limit"),
    [
        ("lotka_volterra", {"duration": 5.0, "samples": 8}, 0.15),
        ("hierarchical_model", {"draws": 500}, 0.08),
        ("poisson_inverse", {"side": 40}, 0.15),
    ],
)
def test_example(name, sizes, limit, tmp_path):
    pytest.importorskip("matplotlib")
    main = runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]
    assert main(tmp_path / "plot.png", **sizes) < limit
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
