"""The native kernels of convolution, against the ones that any backend has."""

import numpy as np
import pytest

import pullback as pb
from jit.cpu_plans import toolchain
from jit.modes import needs_compiler
from pullback._ops.products import unfolding
from pullback._ops.products.sliding import Sliding
from pullback_numpy._native import _contraction, _convolution

pytestmark = needs_compiler

COMPOSED = {"xw": unfolding.forward, "yw": unfolding.transposed, "xy": unfolding.weight}


@pytest.fixture(autouse=True)
def no_plan_is_kept():
    _convolution._planned.cache_clear()
    yield
    _convolution._planned.cache_clear()


def operand(rng, shape, dtype):
    """Small whole numbers, whose products are exact, in a layout picked at random amid NaNs."""
    axes, kind = range(len(shape)), rng.integers(5)
    order = [axes, *[[0, *axes[2:], 1]] * 2, *[rng.permutation(len(shape))] * 2][kind]
    steps = [int(rng.choice([1, 1, -1, 2])) if kind == 4 else 1 for _ in shape]
    whole = np.full([shape[i] * abs(steps[i]) for i in order], np.nan, dtype)
    view = whole.transpose(np.argsort(order))[tuple(slice(None, None, n) for n in steps)]
    view[...] = rng.integers(-3, 4, shape)
    if rng.random() < 0.3:
        view[tuple(rng.integers(shape))] = np.nan
    return np.broadcast_to(view[:1, :1], shape) if rng.random() < 0.05 else view


def problem(rng):
    """The shapes of an input, a weight and an output, and the settings but for the size."""
    while True:
        rank = rng.choice([1, 1, 2, 2, 3])
        sizes = [1, 2, 7], [1, 1, 1, 2, 17, 40], [1, 1, 2, 3, 16, 21, 96], [1, 1, 3, 8, 50, 128]
        batch, groups, inputs, outputs = (int(rng.choice(among)) for among in sizes)
        lengths = rng.integers(1, [200, 40, 9][rank - 1], rank)
        taps = rng.integers(1, [40, 6, 4][rank - 1], rank)
        stride, dilation = rng.choice([1, 1, 1, 2, 3], rank), rng.choice([1, 1, 1, 2, 4], rank)
        before, after = rng.integers(-1, taps + 2), rng.integers(-1, taps + 2)
        spare = before + lengths + after - (taps - 1) * dilation - 1
        work = batch * groups * inputs * outputs * lengths.prod() * taps.prod()
        if spare.min() >= 0 and work < 3e6:
            shapes = {
                "x": (batch, groups * inputs, *lengths.tolist()),
                "w": (groups * outputs, inputs, *taps.tolist()),
                "y": (batch, groups * outputs, *(spare // stride + 1).tolist()),
            }
            return shapes, (*(tuple(x.tolist()) for x in (stride, before, dilation)), groups)


@pytest.mark.parametrize(
    ("target", "dtype"), [("native", "f4"), ("native", "f8"), ("portable", "f8"), ("arm", "f4")]
)
def test_every_way_of_planning_gives_the_same(monkeypatch, target, dtype):
    rng, choices, modes = np.random.default_rng(0), _contraction._choices, set()

    def any_choice(*args):
        """A dearer estimate also makes for more tasks, and more partial sums."""
        found = [*choices(*args)]
        choice = found[rng.integers(len(found))]
        modes.add(choice.mode)
        return [choice._replace(cycles=choice.cycles * rng.choice([1, 300]))]

    monkeypatch.setattr(_contraction, "_choices", any_choice)
    monkeypatch.setattr(_convolution, "find_toolchain", lambda: toolchain(target))
    if target != "native":  # whose tiles differ in width
        monkeypatch.setattr(_convolution, "_IS_ARM", target == "arm")
    backend = pb.zeros(0, device="cpu").device.backend
    for _ in range(50):
        shapes, settings = problem(rng)
        for roles, composed in COMPOSED.items():
            (result,) = shapes.keys() - {*roles}
            sliding = Sliding(shapes[result][2:], *settings)
            a, b = (operand(rng, shapes[role], dtype) for role in roles)
            found = _convolution.convolve(roles, a, b, a.dtype, sliding._asdict())
            note = f"{roles} {shapes} {sliding}"
            np.testing.assert_array_equal(
                found, composed(a, b, sliding, backend), note, strict=True
            )
    assert modes == {"outer", "elementwise", "dots"}


def value_and_gradients(x, w, **settings):
    y, pull = pb.vjp(lambda x, w: pb.conv(x, w, **settings), pb.tensor(x), pb.tensor(w))
    return [part.numpy() for part in (y, *pull(y))]


@pytest.mark.parametrize(("channels", "groups"), [(32, 1), (32, 32), (1, 1)])
def test_the_number_of_threads_changes_no_bit(monkeypatch, channels, groups):
    rng, results = np.random.default_rng(0), []
    x = rng.standard_normal((4, channels, 40, 1280 // channels), np.float32)
    w = rng.standard_normal((channels, channels // groups, 3, 3), np.float32)
    for threads in ("1", "2", "5"):
        monkeypatch.setenv("PULLBACK_NUM_THREADS", threads)
        _convolution._planned.cache_clear()
        with pb.device("cpu"):
            results.append(
                [a.tobytes() for a in value_and_gradients(x, w, padding=1, groups=groups)]
            )
    assert results[0] == results[1] == results[2]


def test_a_long_sum_keeps_its_digits():
    x = pb.full((64, 1, 200, 200), 0.1, np.float32, device="cpu")
    gradient = pb.grad(lambda w: pb.conv(x, w).sum())(pb.ones_like(x[:1, :, :2, :2]))
    np.testing.assert_allclose(gradient.numpy(), 0.1 * 64 * 199 * 199, rtol=1e-5)


def test_a_compiler_that_fails_is_reported_once(monkeypatch):
    monkeypatch.setenv("PULLBACK_CC", "false")
    _convolution._warn_once.cache_clear()
    x = pb.ones((1, 2, 5), device="cpu")
    with pytest.warns(RuntimeWarning, match="Convolution is running on NumPy.*PULLBACK_CC"):
        assert pb.conv(x, x).item() == 10
    assert pb.conv(x[..., 1:], x[..., 1:]).item() == 8


def test_a_small_one_fuses_with_its_derivatives():
    def step(x, w):
        y, pull = pb.vjp(lambda x, w: pb.conv(x, w, stride=2, padding=[(3, 0)], groups=2), x, w)
        return y, *pull(y)

    rng, compiled = np.random.default_rng(0), pb.jit(step, pure=True)
    x, w = (pb.tensor(operand(rng, s, "f8"), device="cpu") for s in ((2, 4, 6), (6, 2, 3)))
    w[0, 0, 0] = np.nan  # which meets the padding alone at first
    assert "conv" not in compiled.explain(x, w)
    for found, expected in zip(compiled(x, w), step(x, w), strict=True):
        np.testing.assert_array_equal(found.numpy(), expected.numpy())
