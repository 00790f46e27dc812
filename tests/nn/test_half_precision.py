"""float16 layers, losses and clipping, against the same values in float64."""

import copy

import numpy as np
import pytest

import pullback as pb
import pullback_nn as nn
from nn.layer_cases import CASES, Case, leaves, mapped
from support.modes import MODES

F = nn.functional
rng = np.random.default_rng(1)


def real(*shape, scale=1.0):
    return scale * rng.normal(size=shape)


def as_halves(tree, dtype):
    """Round the floats to float16, and give them in `dtype`."""
    return mapped(
        lambda x: pb.tensor(x.astype("f2"), dtype) if x.dtype.kind == "f" else pb.tensor(x), tree
    )


def assert_rounded(got, exact, ulps=1):
    """Each tensor is within units in the last place of its largest element."""
    for a, b in zip(got, exact, strict=True):
        a, b = a.numpy(), b.numpy()
        fits = abs(b) < 65_000
        unit = float(np.spacing(np.float16(abs(b[fits]).max(initial=0))))
        np.testing.assert_allclose(a[fits], b[fits], rtol=0, atol=ulps * unit, equal_nan=False)
        assert (abs(a[~fits]) > 64_000).all()


def outcome(case, dtype, mode):
    """The outputs and the gradients, and the buffers after the call."""
    pb.random.seed(0)
    layer = case.build(nn, lambda x: as_halves(x, dtype)).to(np.float16).to(dtype=dtype)
    first, *rest = as_halves(case.inputs, dtype)
    point = {name: p.detach() for name, p in layer.named_parameters()}
    if first.dtype.kind == "f":
        point["input"] = first
    options = as_halves(case.options, dtype)

    def both_ways(point):
        def forward(point):
            own = dict(point)
            x = own.pop("input", first)
            return leaves(nn.functional_call(layer, own, (x, *rest), options))

        outputs, pull = pb.vjp(forward, point)
        draw = np.random.default_rng(0).uniform
        heads = [as_halves(draw(0.5, 1, y.shape), dtype) for y in outputs]
        return [*outputs, *leaves(pull(heads)[0])]

    with np.errstate(over="ignore"):  # a result may be beyond float16 itself
        return MODES[mode](both_ways)(point), list(layer.buffers())


def assert_as_float64(case, mode="eager", ulps=1):
    (got, buffers), (exact, exact_buffers) = outcome(case, "f2", mode), outcome(case, "f8", "eager")
    assert {x.dtype.name for x in got} == {"float16"}
    assert_rounded(got + buffers, exact + exact_buffers, ulps)


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_every_layer(case, device):
    assert_as_float64(case, ulps=2)


LONG = 70_000
OUTLIER = np.where(np.arange(64) == 0, 300.0, real(2, 64))
# fmt: off
HARD = [
    Case("LayerNorm", 64).on(OUTLIER),
    Case("LayerNorm", 8, eps=1e-9).on(real(3, 8, scale=1e-4)),
    Case("LayerNorm", 8).on(1000 + real(3000, 8)),
    Case("RMSNorm", 64, 1e-6).on(OUTLIER),
    Case("GroupNorm", 2, 4).on(real(2, 4, 8, scale=1000)),
    Case("BatchNorm1d", 2, momentum=None).on(real(5000, 2, scale=1000)),
    Case("BatchNorm2d", 2).on(real(2, 2, 3, 3, scale=1e4)),
    Case("BatchNorm2d", 2).on(real(50, 2, 8, 8), training=False),
    Case("Linear", 2, 2).on(1 + real(3000, 2, 2)),
    Case("Linear", 5000, 1).on(real(2, 5000, scale=1000)),
    Case("Embedding", 2, 2).on(np.zeros(5000, int)),
    Case("Conv1d", 1, 1, 120).on(real(1, 1, 300, scale=1000)),
    Case("AvgPool1d", 100, 1).on(1000 + real(1, 220)),
    Case("AvgPool2d", 3, 2, 1, count_include_pad=False).on(2e4 + real(1, 4, 4, scale=1000)),
    Case("MaxPool1d", 100, 1).on(-abs(np.arange(-100.0, 100))[None]),
    Case("AdaptiveAvgPool2d", (1, 2)).on(1000 + real(1, 300, 301)),
    Case("LSTM", 1, 2).on(real(60, 1, scale=3), (real(1, 2), 3000 + real(1, 2))),
    Case("GRU", 1, 2).on(1 + real(60, 1)),
    Case("MultiheadAttention", 4, 1).on(*[real(3, 4, scale=1000)] * 3),
    Case("MultiheadAttention", 2, 1).on(real(1, 2), np.zeros((LONG, 2)), 1 + real(LONG, 2)),
    Case("GELU", "tanh").on(real(50, scale=1000)),
    Case("GELU").on(np.linspace(-5, -3, 9)),
    Case("Softplus", 100).on(real(9, scale=1000)),
    Case("Sigmoid").on(np.linspace(8, 9, 3)),
    Case("Softmax", 0).on(real(5000, 2, scale=0.1)),
    Case("LogSoftmax", 0).on(real(LONG, scale=0.01)),
    Case("MSELoss").on(OUTLIER, real(2, 64)),
    Case("MSELoss").on(real(LONG, scale=30), real(LONG)),
    Case("L1Loss").on(np.array([6e4, 0]), np.array([-6e4, 1])),
    Case("HuberLoss", delta=500).on(2 * OUTLIER, real(2, 64)),
    Case("SmoothL1Loss", beta=100).on(4 * OUTLIER, real(2, 64)),
    Case("SmoothL1Loss", beta=1e-4).on(real(9, scale=1e-4), np.zeros(9)),
    Case("KLDivLoss", reduction="batchmean").on(np.full((LONG, 2), -3.0), np.full((LONG, 2), 0.5)),
    Case("BCELoss").on(np.full(2000, 1e-4), target=np.arange(2000) // 1999),
    Case("BCEWithLogitsLoss", pos_weight=np.array([3e3])).on(-OUTLIER, np.ones((2, 64))),
    Case("NLLLoss").on(-abs(real(LONG, 2)), np.zeros(LONG, int)),
    Case("CrossEntropyLoss").on(real(LONG, 2), np.zeros(LONG, int)),
    Case("CrossEntropyLoss", label_smoothing=0.1).on(np.zeros((1, LONG)), np.zeros(1, int)),
    Case("CrossEntropyLoss").on(real(1, 5000, 2), np.full((1, 5000, 2), 2e-4)),
    Case("CrossEntropyLoss").on(np.array([[6e4, -6e4], [0, 0]]), np.array([1, 0])),
]
# fmt: on


@pytest.mark.parametrize("case", HARD, ids=repr)
def test_large_values_and_long_sums(case, device):
    assert_as_float64(case)


@pytest.mark.parametrize("mode", ["jit", "pure"])
@pytest.mark.parametrize("case", [HARD[0], HARD[5], HARD[-4]], ids=repr)
def test_compiled(case, mode):
    assert_as_float64(case, mode)


def test_attention_with_large_scores_and_a_wider_mask():
    arrays = real(3, 8, scale=300), real(4, 8, scale=300), real(4, 2)
    mask = np.float32([[0, 0, -1e9, 0], [-1e5] * 4, [0, -np.inf, 0, 0]])
    got, exact = (F.scaled_dot_product_attention(*as_halves(arrays, t), mask) for t in ("f2", "f8"))
    assert got.dtype == np.float16
    assert_rounded([got], [exact])


def test_second_derivatives_and_vmap():
    def slopes(dtype):
        x, v = as_halves((OUTLIER, np.cos(OUTLIER) * 1000), dtype)

        def loss(row):
            return F.layer_norm(row, 64) @ v[0]

        return [pb.vmap(pb.grad(loss))(x), pb.hvp(loss, (x[0],), (v[1],))]

    assert_rounded(slopes("f2"), slopes("f8"))


@pytest.mark.parametrize("other", ["f2", "f4", "f8"])
def test_dtypes_promote_as_in_numpy(other):
    x = as_halves(OUTLIER, "f2")
    for layer in (nn.LayerNorm(64), nn.GRUCell(64, 2), nn.BatchNorm1d(64), nn.Conv1d(2, 1, 1)):
        assert layer.to(dtype=other)(x).dtype == other
        assert layer.to(np.float16)(x.astype(other)).dtype == other
    assert F.mse_loss(x, np.zeros(x.shape, other)).dtype == other
    assert F.cross_entropy(x, [0, 1], weight=np.ones(64, other)).dtype == np.float16


def test_arrays_and_lists_of_them_are_widened_too():
    x = OUTLIER.astype("f2")
    for given in (x, list(x)):
        assert_rounded([F.layer_norm(given, 64)], [F.layer_norm(x.astype("f8"), 64)])


def test_rms_norm_does_not_take_the_eps_of_float16():
    assert F.rms_norm(pb.full(4, 0.01, np.float16), 4)[0].item() == pytest.approx(1, abs=1e-3)


def test_running_statistics_stay_in_float32():
    made, cast = nn.BatchNorm1d(1, dtype=np.float16), nn.BatchNorm1d(1)
    cast.running_var[...] = 1e6
    cast = copy.deepcopy(cast).to(np.float16)
    for layer in (made, cast):
        assert (layer.weight.dtype, layer.running_var.dtype) == (np.float16, np.float32)
    assert cast.eval()(np.float16([[2000]])).item() == 2
    assert cast.to(np.float64).running_var.dtype == np.float64


def test_running_statistics_of_ones_own_may_be_float16():
    mean, variance = pb.zeros(1, np.float16), pb.zeros(1, np.float16)
    assert F.batch_norm(np.float16([[1e-4]]), mean, variance, eps=1e-8).item() == 1
    F.batch_norm(np.float16([[-300], [300]]), mean, variance, training=True)
    assert variance.item() == 18_000


@pytest.mark.parametrize("name", [x for x in nn.init.__all__ if x[-1] == "_" and x != "constant_"])
def test_an_initialiser_rounds_what_it_gives_in_float32(name):
    results = []
    for dtype in ("f2", "f4"):
        pb.random.seed(0)
        results.append(getattr(nn.init, name)(pb.zeros((20, 30), dtype)))
    assert results[0].dtype == np.float16
    assert_rounded(results[:1], results[1:])


def clipped(clip, gradients, dtype, mode="eager"):
    parameters = [nn.Parameter(np.zeros(g.shape, dtype)) for g in gradients]
    for p, g in zip(parameters, as_halves(gradients, dtype), strict=True):
        p.grad = g
    norm = MODES[mode](lambda: clip(parameters))()
    return norm, [p.grad for p in parameters]


@pytest.mark.parametrize(
    ("order", "mode"), [(1, "eager"), (16, "eager"), (np.inf, "eager"), *((2, m) for m in MODES)]
)
def test_clipping_by_a_factor_below_the_range_of_float16(order, mode):
    def clip(parameters):
        return nn.utils.clip_grad_norm_(parameters, 0.01, order)

    gradients = real(5000, scale=1e4), real(3, scale=1e4)
    norm, got = clipped(clip, gradients, "f2", mode)
    exact = np.linalg.norm(np.concatenate(gradients).astype("f2").astype("f8"), order)
    assert norm.item() == pytest.approx(exact, rel=1e-5)
    assert_rounded(got, [g * (0.01 / exact) for g in as_halves(gradients, "f8")])


def test_clipping_to_a_value_above_the_range_of_float16():
    _, (got,) = clipped(lambda p: nn.utils.clip_grad_value_(p, 1e6), (np.array([6e4, -1]),), "f2")
    assert got.tolist() == [6e4, -1]
