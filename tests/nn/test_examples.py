"""The examples learn."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = pytest.mark.slow


def run(name, *options):
    pytest.importorskip("tqdm")
    return subprocess.check_output([sys.executable, EXAMPLES / name, *options], text=True)


def number_after(words, output):
    return float(re.search(rf"{words} ([\d.e+-]+)", output)[1])


def test_the_convolutional_network():
    pytest.importorskip("sklearn")
    assert number_after("accuracy:", run("convnet_digits.py", "--epochs", "2")) > 93


def test_the_backward_in_two_pieces():
    output = run("lstm_pieces.py", "--steps", "200")
    assert number_after("one backward by", output) < 1e-6
    assert number_after("exactly:", output) > 40  # a guess is right once in 100,000
