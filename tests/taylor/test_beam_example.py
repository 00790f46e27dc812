import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "beam.py"


@pytest.mark.slow
def test_the_network_finds_the_closed_form(tmp_path):
    result = subprocess.run(
        [sys.executable, EXAMPLE, "--steps", "80"],
        cwd=tmp_path,
        env={**os.environ, "MPLBACKEND": "Agg"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert float(re.search(r"deflection: (\S+)", result.stdout)[1]) < 1e-3
    assert (tmp_path / "beam.png").stat().st_size > 1000
