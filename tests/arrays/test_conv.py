"""`pb.conv` and `pb.conv_transpose`, against sums of one term at a time."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback.testing._table.convolution import conv_by_terms, conv_transpose_by_terms

PAIRS = [(pb.conv, conv_by_terms), (pb.conv_transpose, conv_transpose_by_terms)]


@pytest.fixture(params=["with a compiler", "with none"])
def kernels(request, monkeypatch, device):
    if request.param == "with none":
        monkeypatch.setenv("PULLBACK_CC", "no-such-compiler")


def whole(rng, shape, dtype=float):
    values = rng.integers(-3, 4, shape)
    is_complex = np.dtype(dtype).kind == "c"
    return (values + 1j * rng.integers(-3, 4, shape) if is_complex else values).astype(dtype)


def random_call(rng, function):
    rank, (groups, inputs, outputs) = rng.integers(1, 4), rng.integers(1, 3, 3).tolist()
    taps = rng.integers(1, 4 - rank // 2, rank)
    stride, dilation = rng.integers(1, 4, rank), rng.integers(1, 3, rank)
    padding = rng.integers(-1, 3, (rank, 2))
    if function is pb.conv:
        lengths = np.maximum(1, (taps - 1) * dilation + 1 - padding.sum(1)) + rng.integers(
            4, size=rank
        )
    else:
        padding = np.minimum(padding, 1 if rank == 1 else 0)
        lengths = rng.integers(2, 4, rank) + (rank == 1)
    channels = groups * (inputs if function is pb.conv else outputs)
    settings = {"stride": stride.tolist(), "padding": padding.tolist(), "groups": groups}
    shapes = (2, channels, *lengths), (groups * outputs, inputs, *taps)
    return [whole(rng, shape) for shape in shapes], settings | {"dilation": dilation.tolist()}


@pytest.mark.parametrize(("function", "reference"), PAIRS)
def test_a_nan_spoils_only_what_it_overlaps(kernels, function, reference):
    rng = np.random.default_rng(0)
    for turn in range(24):
        arrays, settings = random_call(rng, function)
        if turn % 3 < 2:
            arrays[turn % 3].flat[rng.integers(arrays[turn % 3].size)] = np.nan
        assert_array_equal(function(*arrays, **settings).numpy(), reference(*arrays, **settings))


def test_a_nan_in_the_gradient_does_not_meet_the_padding(kernels):
    head = np.ones((1, 2, 4))
    head[0, 0, 0] = np.nan
    _, pull = pb.vjp(lambda w: pb.conv(np.ones((1, 1, 4)), w, padding=1), pb.ones((2, 1, 3)))
    assert_array_equal(pull(pb.tensor(head))[0].numpy(), [[[3, np.nan, np.nan]], [[3, 4, 3]]])


@pytest.mark.parametrize(("function", "reference"), PAIRS)
@pytest.mark.parametrize(
    "dtypes", ["e e", "f d", "F F", "f D", "F e", "g g", "G f", "b b", "l f", "B b", "? ?"]
)
def test_dtypes_promote_as_in_a_product(kernels, device, function, reference, dtypes):
    if device != "cpu" and "g" in dtypes.lower():
        pytest.skip("only NumPy has long double")
    rng, (first, second) = np.random.default_rng(0), dtypes.split()
    x, w = whole(rng, (2, 4, 5), first), whole(rng, (4, 2, 3), second)
    found = function(x, w, stride=2, padding=1, groups=2).numpy()
    assert_array_equal(found, reference(x, w, stride=2, padding=1, groups=2), strict=True)


def test_float16_adds_up_in_float32(kernels):
    ones = pb.ones((1, 2, 3000), np.float16)
    assert pb.conv(ones, ones, groups=1).item() == 6000


@pytest.mark.parametrize("name", ["conv", "conv_transpose", "conv_weight"])
@pytest.mark.parametrize("in_axes", [(0, None), (None, 0), (0, 0)])
@pytest.mark.parametrize("count", [3, 0])
def test_a_batch_is_its_examples(device, name, in_axes, count):
    rng, op = np.random.default_rng(0), pb.get_op(name)
    shapes = {"x": (2, 6, 5), "w": (4, 3, 3), "y": (2, 4, 3)}
    size = (5,) if name == "conv_transpose" else (3,)
    settings = {"size": size, "stride": (2,), "offset": (1,), "dilation": (1,), "groups": 2}
    stacks = [whole(rng, (3, *shapes[role])) for role in op.inputs]
    given = [x[0] if axis is None else x[:count] for x, axis in zip(stacks, in_axes, strict=True)]
    expected = [
        op(*(x[n * (axis == 0)] for x, axis in zip(stacks, in_axes, strict=True)), **settings)
        for n in range(3)
    ]
    found = pb.vmap(lambda a, b: op(a, b, **settings), in_axes)(*map(pb.tensor, given))
    assert_array_equal(found.numpy(), pb.stack(expected).numpy()[:count], strict=True)


@pytest.mark.parametrize("sizes", [(0, 2, 3, 4), (1, 0, 3, 4), (1, 2, 0, 4), (1, 2, 3, 0)])
def test_empty_operands(kernels, sizes):
    batch, inputs, outputs, length = sizes
    x, w = (batch, inputs, length), (outputs, inputs, 2)
    y, pull = pb.vjp(lambda x, w: pb.conv(x, w, padding=1), pb.ones(x), pb.ones(w))
    assert y.shape == (x[0], w[0], x[2] + 1) and not y.any()
    assert [(g.shape, bool(g.any())) for g in pull(pb.ones_like(y))] == [(x, False), (w, False)]


@pytest.mark.parametrize("pure", [False, True])
def test_a_trace_knows_the_layout(kernels, pure):
    def write_through_a_view(x, w):
        y = pb.conv(x, w)
        y.transpose(0, 2, 1).reshape(-1)[0] = -1
        return y

    x, w = pb.ones((2, 3, 5)), pb.ones((4, 3, 2))
    assert write_through_a_view(x, w)[0, 0, 0] == -1
    compiled = pb.jit(write_through_a_view, pure=pure)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("warnings.warn", lambda *_, **__: None)  # that there is no compiler
        assert [compiled(x, w)[0, 0, 0].item() for _ in range(2)] == [-1, -1]


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_long_sequences(kernels, mode):
    rng = np.random.default_rng(0)
    for m, n in itertools.permutations((700, 300)):
        a, v = whole(rng, m), whole(rng, n)
        v[0] = np.nan
        assert_array_equal(pb.convolve(a, v, mode).numpy(), np.convolve(a, v, mode))
        v[0] = 1
        y, pull = pb.vjp(lambda a, v: pb.convolve(a, v, mode), pb.tensor(a), pb.tensor(v))
        da, dv = (g.numpy() for g in pull(y))
        assert_allclose([da @ a, dv @ v], (y @ y).item())  # Euler's theorem


X, W = np.ones((1, 4, 5)), np.ones((4, 2, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pb.conv(X[0], W[0]), r"batch, channels.*\(4, 5\) and \(2, 3\)"),
        (lambda: pb.conv(X, W[..., :0], groups=2), "at least one tap"),
        (lambda: pb.conv(X, W), "takes 2 channels.* has 4"),
        (lambda: pb.conv(X, W, groups=3), "divide into 3 groups"),
        (lambda: pb.conv(X, W, groups=2, stride=0), "stride must be .* at least 1"),
        (lambda: pb.conv(X, W, groups=2, dilation=(1, 1)), "dilation must be one integer or 1"),
        (lambda: pb.conv(X, W, groups=2, dilation=3), "spans 7 .* only 5"),
        (lambda: pb.conv(X, W, groups=2, padding=(1, 2)), "for each of 1 axes"),
        (lambda: pb.conv(X, W, groups=2, padding="same"), "padding must be an integer"),
        (lambda: pb.conv_transpose(X, W[:2]), "takes 2 channels"),
        (lambda: pb.conv_transpose(X, W, padding=4), "leave no result"),
    ],
)
def test_bad_calls_say_what_is_wrong(call, message):
    with pytest.raises(ValueError, match=message):
        call()
