"""Resizing, sampling, padding and normalising: to second order, compiled, and misused."""

import numpy as np
import pytest

import pullback as pb
from pullback_nn import functional as F

rng = np.random.default_rng(0)
IMAGE, THETA = rng.normal(size=(1, 2, 3, 4)), rng.normal(size=(1, 2, 3))


def warp(mode, padding_mode):
    return lambda x, theta: F.grid_sample(x, F.affine_grid(theta, x.shape), mode, padding_mode)


FUNCTIONS = {
    "bilinear warp": warp("bilinear", "reflection"),
    "bicubic warp": warp("bicubic", "zeros"),
    "nearest warp": warp("nearest", "border"),
    "antialias": lambda x, _: F.interpolate(x, (2, 3), mode="bilinear", antialias=True),
    "nearest": lambda x, _: F.interpolate(x, scale_factor=1.5),
    "pad": lambda x, _: F.pad(x, (2, -1, 0, 1), "circular"),
    "normalize": lambda x, _: F.normalize(x, 3),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_second_order_in_both_modes(name, device):
    def on_a_line(t):
        return pb.sin(FUNCTIONS[name](IMAGE + t * IMAGE**2, THETA + t * THETA**2)).sum()

    pb.testing.check_grads(on_a_line, (0.0,), order=2)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_compiled_and_mapped(name, device):
    gradient = pb.grad(lambda point: pb.sin(FUNCTIONS[name](*point)).sum())
    compiled = pb.jit(pb.vmap(gradient), pure=True)
    for scale in (0.5, -2):  # the second call looks at other pixels
        points = [np.stack([x, scale * x]) for x in (IMAGE, THETA)]
        for got, expected in zip(compiled(points), gradient([x[1] for x in points]), strict=True):
            np.testing.assert_allclose(got[1].numpy(), expected.numpy(), 1e-9, 1e-12)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x: F.interpolate(x), "either size or scale_factor"),
        (lambda x: F.interpolate(x, 2, align_corners=True), "no meaning"),
        (lambda x: F.interpolate(x, 2, antialias=True), "antialias is for"),
        (lambda x: F.interpolate(x, 2, mode="trilinear"), "3 more axes"),
        (lambda x: F.interpolate(x, scale_factor=0.1), "cannot resize"),
        (lambda x: F.grid_sample(x, x), r"a grid \(n, h', w', 2\)"),
        (lambda x: F.pad(x, [(1, 1), (0, 0)]), "pb.pad"),
        (lambda x: F.pad(x, (4, 0), "reflect"), "by 3 at most"),
        (lambda x: F.pad(x, (1, 1), "replicate", 2.0), "value is for"),
        (lambda x: F.instance_norm(x[..., :1, :1]), "more than one value"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse(IMAGE)
