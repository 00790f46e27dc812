"""Resizing, sampling, padding and normalising against PyTorch, on random settings."""

import numpy as np
import pytest

import pullback as pb
import pullback_nn as nn

torch = pytest.importorskip("torch")

SEEDS = range(40)


def assert_matches(name, arrays, *args, tolerance=1e-9, **kwargs):
    """In value and in every gradient."""
    results = []
    for library, F in ((pb, nn.functional), (torch, torch.nn.functional)):
        given = [library.tensor(x, requires_grad=True) for x in arrays]
        y = getattr(F, name)(*given, *args, **kwargs)
        gradients = library.autograd.grad(library.sin(y + 0.3).sum(), given, allow_unused=True)
        results.append([0.0 if x is None else x.detach().numpy() for x in (y, *gradients)])
    assert results[0][0].shape == results[1][0].shape
    assert results[0][0].dtype == results[1][0].dtype
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=f"{args} {kwargs}")


@pytest.mark.parametrize(
    ("mode", "rank", "antialias"),
    [
        *((mode, rank, False) for mode in ("nearest", "nearest-exact") for rank in (1, 2, 3)),
        *(("area", 2, False), ("linear", 1, False), ("trilinear", 3, False), ("lanczos", 2, True)),
        *((mode, 2, antialias) for mode in ("bilinear", "bicubic") for antialias in (False, True)),
    ],
)
def test_interpolate(mode, rank, antialias):
    for seed in SEEDS:
        rng, options = np.random.default_rng(seed), {"mode": mode, "antialias": antialias}
        x = rng.normal(size=(2, 2, *rng.integers(7 if antialias else 4, 10, rank)))
        if seed % 2:
            # Antialiased to a width of 1, PyTorch 2.13 repeats the first row.
            options["size"] = rng.integers(1 + antialias, 15, rank).tolist()
        else:
            options["scale_factor"] = rng.choice([0.3, 0.5, 0.75, 1, 1.4, 2, 3], rank).tolist()
            options["recompute_scale_factor"] = seed % 6 == 0
        if mode.endswith(("linear", "cubic")):
            options["align_corners"] = bool(rng.integers(2))
        if seed % 5:
            assert_matches("interpolate", [x], **options)
        else:
            assert_matches("interpolate", [x.astype("f4")], **options, tolerance=1e-4)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("mode", "rank"), [("bilinear", 2), ("bilinear", 3), ("nearest", 2), ("bicubic", 2)]
)
def test_grid_sample(mode, rank, padding_mode, align_corners, device):
    for seed in SEEDS[:4]:
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(2, 3, *rng.integers(1, 6, rank)))
        shape = 2, *[4] * rank, rank
        # The second kind falls on centres and edges of pixels, where the kinks are.
        grid = rng.normal(0, 1.5, shape) if seed % 2 else rng.integers(-8, 9, shape) / 4
        assert_matches("grid_sample", [x, grid], mode, padding_mode, align_corners)


@pytest.mark.filterwarnings("ignore:Since version 1.3.0")
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("size", [(2, 3, 4, 5), (2, 1, 1, 3), (2, 1, 2, 3, 4)])
def test_affine_grid(size, align_corners, device):
    theta = np.random.default_rng(0).normal(size=(2, len(size) - 2, len(size) - 1))
    assert_matches("affine_grid", [theta], size, align_corners)


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_pad(mode):
    for seed in SEEDS:
        rng, rank = np.random.default_rng(seed), seed % 3 + 1
        x = rng.normal(size=(2, 2, *rng.integers(4, 7, rank)))
        widths = rng.integers(-1, 4, 2 * rank).tolist()
        assert_matches("pad", [x], widths, mode, 1.5 if mode == "constant" else None)


@pytest.mark.parametrize("options", [{}, {"p": 1, "dim": -1}, {"p": 3, "dim": [0, 2], "eps": 2.0}])
def test_normalize(options, device):
    x = np.random.default_rng(0).normal(size=(3, 4, 2))
    x[0, :, 0] = 0
    assert_matches("normalize", [x], **options)


def test_cosine_similarity():
    rng = np.random.default_rng(0)
    assert_matches("cosine_similarity", [rng.normal(size=(3, 1, 4)), rng.normal(size=(2, 4))], 2)
