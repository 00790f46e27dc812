"""What a program that was written for PyTorch is told."""

import re
import subprocess
import sys
import warnings

import numpy as np
import pytest

import pullback as pb
import pullback_nn as nn
from pullback._api import hints
from pullback_nn import _precision


class Calling(nn.Module):
    def forward(self, function):
        return function(pb.ones((2, 3)))


def rows(x):
    return x.size(0)


@pytest.mark.parametrize(
    ("habit", "spelling"),
    [
        (rows, r"x\.shape\[0\]"),
        (lambda x: x.sum(dim=1), "axis="),
        (lambda x: pb.mean(x, 1, keepdim=True), "keepdims="),
        (lambda x: pb.concatenate([x, x], dim=1), "axis="),
        (lambda x: pb.special.softmax(x, dim=1), "axis="),
        (lambda x: pb.linalg.norm(x, dim=1), "axis="),
        (lambda x: x.std(unbiased=True), "ddof=1"),
        (lambda x: pb.zeros(2, 3), "one tuple"),
        (lambda x: pb.zeros(2, requires_grad=True), r"requires_grad_\(\)"),
        (lambda x: pb.random.randn(2, requires_grad=True), r"requires_grad_\(\)"),
        (lambda x: x.topk(2), "top_k"),
        (lambda x: pb.topk(x, 2), "top_k"),
        (lambda x: x.chunk(2), r"pb\.split"),
        (lambda x: pb.randn_like(x), "standard_normal"),
        (lambda x: x.floor(), r"pb\.floor"),
        (lambda x: x.flatten(1), "reshape"),
        (lambda x: x.to(pb.float32), "astype"),
        (lambda x: x[None].transpose(1, 2), "swapaxes"),
    ],
)
def test_the_error_shows_our_spelling(habit, spelling):
    with pytest.raises((AttributeError, TypeError, ValueError), match=spelling):
        nn.Sequential(Calling())(habit)


@pytest.mark.parametrize("fault", [lambda x: x.ndim(), lambda x: rows(x, dim=1)])
def test_another_error_gets_no_advice(fault):
    with pytest.raises(TypeError) as caught:
        Calling()(fault)
    assert not hasattr(caught.value, "__notes__")


def test_an_error_that_ends_the_program_shows_it_too(tmp_path):
    script = tmp_path / "train.py"
    script.write_text("import pullback_nn as nn\nnn.Linear(2, 2).weight.size(0)\n")
    result = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert result.returncode == 1 and "x.shape[0] for x.size(0)" in result.stderr


def test_each_hint_is_for_something_absent_and_names_something_present():
    assert not [name for name in hints.FUNCTIONS if hasattr(pb, name)]
    roots = {"pb": pb, "np": np, "pullback_nn": nn}
    advice = " ".join([*hints.FUNCTIONS.values(), *hints.METHODS.values()])
    paths = re.findall(rf"\b({'|'.join(roots)})((?:\.\w+)+)", advice)
    assert len(paths) > 100
    for root, path in paths:
        found = roots[root]
        for name in path[1:].split("."):
            found = getattr(found, name)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("Linear", (3, 2)),
        ("Conv1d", (2, 2, 1)),
        ("ConvTranspose1d", (2, 2, 1)),
        ("BatchNorm1d", (2,)),
        ("LayerNorm", (3,)),
        ("GRU", (3, 2)),
        ("TransformerEncoderLayer", (3, 1, 2)),
    ],
)
def test_an_input_that_widens_the_model_warns_once(name, sizes):
    layer, x = getattr(nn, name)(*sizes), np.ones((2, 2, 3))
    _precision._warned.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        layer(x.astype(np.float32))
        getattr(nn, name)(*sizes, dtype=np.float64)(x)
        assert not caught
        layer(x), layer(x)
    (warning,) = caught
    assert ".astype(pb.float32)" in str(warning.message) and warning.filename == __file__
