"""The examples that train a network learn."""

import re

import pytest

from support.examples import number_after

pytestmark = pytest.mark.slow


def last_figures(output):
    return [float(x) for x in re.findall(r": ([\d.]+)$", output, re.M)]


def test_the_digits(run_example):
    assert number_after("accuracy:", run_example("digits")) > 95


def test_a_missing_device_is_one_clear_line(run_example):
    with pytest.raises(SystemExit, match="error: device 'cuda:99' is not available"):
        run_example("digits", "--device", "cuda:99")


def test_the_convolutional_network(run_example):
    assert number_after("accuracy:", run_example("convnet_digits", "--epochs", 2)) > 93


def test_the_backward_in_two_pieces(run_example):
    output = run_example("lstm_pieces", "--steps", 200)
    assert number_after("one backward by", output) < 1e-6
    assert number_after("exactly:", output) > 40  # a guess is right once in 100,000


def test_maml_learns_a_better_start(run_example, plot):
    from_random, from_learnt = last_figures(run_example("maml", "--steps", 100, "--plot", plot))
    assert from_learnt < 0.8 * from_random


def test_training_with_clipping_learns_the_digits(run_example, plot):
    assert last_figures(run_example("per_sample_clipping", "--steps", 50, "--plot", plot))[0] > 0.8


def test_the_beam_takes_the_closed_form(run_example, plot):
    assert number_after("deflection:", run_example("beam", "--steps", 80, "--plot", plot)) < 1e-3
