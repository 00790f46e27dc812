"""Running the programs under examples/."""

import re
import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def names_of(example):
    return runpy.run_path(str(EXAMPLES / f"{example}.py"))


def number_after(words, output):
    return float(re.search(rf"{words} ([\d.e+-]*\d)", output)[1])
