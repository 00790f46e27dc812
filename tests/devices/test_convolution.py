"""Convolution on a GPU: by its own kernel with few channels, and by products with many."""

import numpy as np
import pytest

import pullback as pb

STEPS = {"stride": (2, 1), "padding": [(1, 2), (3, -1)], "dilation": (1, 2)}


def value_and_gradients(function, x, w, **settings):
    y, pull = pb.vjp(lambda x, w: function(x, w, **settings), x, w)
    return pb.concatenate([part.reshape(-1) for part in (y, *pull(y))])


@pytest.mark.parametrize("function", [pb.conv, pb.conv_transpose])
@pytest.mark.parametrize(("channels", "groups"), [(6, 2), (5, 5), (16, 1)])
@pytest.mark.parametrize("spoilt", ["", "x", "w"])
def test_it_gives_the_cpus_answer(as_on_the_cpu, function, channels, groups, spoilt):
    rng = np.random.default_rng(0)
    x = rng.integers(-3, 4, (2, 9, 7, channels)).astype(float)
    w = rng.integers(-3, 4, (channels, channels // groups, 3, 2)).astype(float)
    if spoilt:
        (x if spoilt == "x" else w)[0, 0, 0, 0] = np.nan

    def case(t):
        image = t(x).transpose(0, 3, 1, 2)[:, :, ::-1]
        return value_and_gradients(function, image, t(w), groups=groups, **STEPS)

    as_on_the_cpu(case)


def test_long_sums_are_split_among_threads(as_on_the_cpu):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-3, 4, shape).astype(float) for shape in ((3, 1, 40, 50), (2, 1, 9, 9)))
    as_on_the_cpu(lambda t: value_and_gradients(pb.conv, t(x), t(w), padding=4))


def test_integers_wrap(as_on_the_cpu):
    as_on_the_cpu(lambda t: pb.convolve(t([100, -128, 7], "i1"), t([3, -5], "i1")))


def test_the_host_does_not_wait(waits):
    for channels in (2, 16):
        x, w = (
            pb.ones(shape, device="cuda:1") for shape in ((1, channels, 5, 5), (16, channels, 3, 3))
        )
        waits.clear()
        value_and_gradients(pb.conv, x, w, padding=1)
        assert not waits
