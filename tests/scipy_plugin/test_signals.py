"""The corners of `signal`, `fft` and `ndimage`. The table has a plain call of each function."""

import itertools

import numpy as np
import pytest
import scipy.fft
import scipy.ndimage
import scipy.signal
from numpy.testing import assert_allclose

import pullback as pb
from pullback_scipy import _cosines, fft, ndimage, signal
from pullback_scipy.signal import _recursion

MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-constant", "grid-wrap"]


@pytest.fixture
def normal():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.normal(size=shape)


def agree(module, name, *args, **options):
    expected = getattr(getattr(scipy, module.__name__.split(".")[1]), name)(*args, **options)
    found = getattr(module, name)(*args, **options)
    for ours, theirs in zip(*(pb.tree.flatten(y)[0] for y in (found, expected)), strict=True):
        assert_allclose(ours.numpy(), theirs, 1e-9, 1e-11, strict=True, err_msg=str(options))


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolutions_crop_as_scipy_does_whichever_operand_is_larger(mode, normal):
    small, large = normal(2, 3) + 1j * normal(2, 3), normal(5, 4)
    for a, b in (small, large), (large, small), (large, normal(4, 2)):
        for name, method in itertools.product(["convolve", "correlate"], ["direct", "fft"]):
            agree(signal, name, a, b, mode, method)
        for name, edge in itertools.product(
            ["convolve2d", "correlate2d"], ["fill", "wrap", "symm"]
        ):
            agree(signal, name, a, b, mode, boundary=edge, fillvalue=2)
    agree(signal, "fftconvolve", normal(1, 5), normal(3, 2), mode, axes=1)
    agree(signal, "convolve", [1, 2, 3], [4, 5], mode, "fft")


@pytest.mark.parametrize(("zeros", "poles"), [(1, 1), (4, 1), (1, 3), (4, 2), (2, 5)])
def test_the_final_state_carries_a_filter_on(zeros, poles, normal):
    b, a, x = normal(zeros), np.r_[2, 0.3 * normal(poles - 1)], normal(9, 2)
    start = normal(max(zeros, poles) - 1, 2)

    def in_pieces(b, a, x, state):
        outputs = []
        for piece in x[:1], x[1:3], x[3:]:  # some are shorter than the state
            y, state = signal.lfilter(b, a, piece, 0, state)
            outputs.append(y)
        return pb.concatenate([*outputs, state])

    expected = np.concatenate(scipy.signal.lfilter(b, a, x, 0, start))
    assert_allclose(in_pieces(b, a, x, start), expected, atol=1e-12)
    pb.testing.check_grads(in_pieces, (b, a, x, start), order=1, modes=["rev"])


def test_a_first_order_section_shortens_the_padding(normal):
    agree(signal, "sosfiltfilt", scipy.signal.butter(5, 0.2, output="sos"), normal(2, 30))


def test_the_forms_for_other_devices_give_scipys_values(normal):
    x = normal(2, 5)
    for name, kind in itertools.product(["dct", "dst"], [1, 2, 3, 4]):
        found = _cosines._by_fft(pb.tensor(x), _cosines.Basis(name, kind), "forward")
        expected = getattr(scipy.fft, name)(x, kind, norm="forward", orthogonalize=True)
        assert_allclose(found, expected, atol=1e-13)
    b, a, state = normal(2), np.array([1, 0.3, -0.2]), normal(2, 2)
    found = _recursion._stepped(*map(pb.tensor, (b, a, x, state)))
    assert_allclose(found, scipy.signal.lfilter(b, a, x, zi=state)[0])


@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
def test_every_scaling_of_the_cosine_transforms(name, normal):
    norms = [None, "ortho", "forward"]
    for kind, norm, orthogonalize in itertools.product([1, 2, 3, 4], norms, [None, True, False]):
        agree(fft, name, normal(4), kind, norm=norm, orthogonalize=orthogonalize)


@pytest.mark.parametrize("mode", MODES)
def test_filters_at_every_origin_and_past_both_ends(mode, normal):
    for length, taps in itertools.product([1, 5], [3, 4, 12]):
        for name, origin in itertools.product(["correlate1d", "convolve1d"], [-1, 0, 1]):
            agree(ndimage, name, normal(length), normal(taps), mode=mode, cval=0.7, origin=origin)
    volume, options = normal(3, 4, 2), {"mode": mode, "cval": 0.7, "axes": (2, 0)}
    agree(ndimage, "convolve", volume, normal(2, 3), origin=(1, -1), **options)
    agree(ndimage, "gaussian_filter", volume, (0.8, 0), 3, **options)
    agree(ndimage, "gaussian_laplace", volume, 0.8, **options)


@pytest.mark.parametrize("mode", MODES)
def test_splines_of_every_order_far_past_both_ends(mode, normal):
    for order, length in itertools.product(range(6), [1, 4, 70]):
        halves = np.arange(-2 * length - 20, 3 * length + 20, 0.5)  # where order 0 has ties
        points = np.r_[halves, halves + 0.123][None]
        agree(ndimage, "map_coordinates", normal(length), points, order=order, mode=mode, cval=0.7)
    agree(ndimage, "map_coordinates", normal(4), points, mode=mode, prefilter=False)


def test_the_slope_at_the_edge_of_an_image_is_that_inside_it():
    def height(at):
        return ndimage.map_coordinates([0.0, 1, 4], at[None], order=1).sum()

    assert pb.grad(height)(np.array([0.0, 2, 2.5, np.inf])).tolist() == [1, 3, 0, 0]


def test_a_right_angle_loses_no_edge(normal):
    x = normal(3, 4)
    assert_allclose(ndimage.rotate(x, pb.tensor(90.0)), np.rot90(x), atol=1e-12)


def test_sigma_maps_with_a_radius_and_may_be_zero(normal):
    x, sigmas = normal(6), np.array([0, 0.5, 2])
    found = pb.vmap(lambda sigma: ndimage.gaussian_filter(x, sigma, radius=4))(sigmas)
    assert_allclose(found, [scipy.ndimage.gaussian_filter(x, s, radius=4) for s in sigmas])


def test_output_is_a_dtype_or_is_written_to():
    counts, out = np.arange(5), pb.zeros(5)
    agree(ndimage, "gaussian_filter", counts, 1.0, output=float)
    assert ndimage.uniform_filter(counts, output=out) is out
    assert_allclose(out, scipy.ndimage.uniform_filter(counts * 1.0))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: ndimage.gaussian_filter([1, 2], x[0]), NotImplementedError, "output=float"),
        (lambda x: ndimage.sobel(x, mode="edge"), RuntimeError, "'edge'.*nearest"),
        (lambda x: ndimage.shift(x, 1, mode="edge"), RuntimeError, "'edge'.*nearest"),
        (lambda x: ndimage.correlate1d(x, x[:2], origin=1), ValueError, "origin"),
        (lambda x: signal.lfilter(x, [0, 1], x), ValueError, r"a\[0\]"),
        (lambda x: signal.lfilter(x, x, x, zi=x), ValueError, r"zi: expected \(3,\)"),
        (lambda x: signal.filtfilt(x, x, x, method="gust"), NotImplementedError, "gust"),
        (lambda x: signal.lfilter_zi(x, [1, -1]), np.linalg.LinAlgError, "pole at 1"),
        (lambda x: fft.fft(x, plan=x), NotImplementedError, "plan"),
        (lambda x: fft.dct(x[:1], 1), ValueError, "two points"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(pb.ones(4))


def test_unedited_code(normal):
    x = normal(12)

    def energy(p):
        y = scipy.signal.lfilter([1.0, p[1]], [1.0, -p[0]], x)
        y = scipy.ndimage.shift(scipy.ndimage.gaussian_filter(y, 2 * p[0]), p[1], mode="mirror")
        return scipy.fft.dct(y)[1] ** 2 + abs(scipy.fft.rfft(y, workers=-1)[2])

    p = np.array([0.55, 0.3])
    assert_allclose(pb.value_and_grad(pb.adopt(energy))(p)[0], energy(p))
    pb.testing.check_grads(pb.adopt(energy), (p,))
