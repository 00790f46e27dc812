"""Layers under every transform, against finite differences, loops and eager code."""

import numpy as np
import pytest

import pullback as pb
import pullback_nn as nn
from nn.layer_cases import CASES, KINKS, leaves, mapped

# The last case of each layer that has no kink under its input.
SMOOTH = list({case.name: case for case in CASES if case.inputs[0] is not KINKS}.values())
COMPILED = {"Conv1d", "AvgPool2d", "GRU", "MultiheadAttention"}


def as_function(case):
    """Give a scalar function of the parameters and the first input, and a point to try it at."""
    pb.random.seed(0)
    layer = case.build(nn, pb.tensor).to(np.float64)
    first, *rest = mapped(pb.tensor, case.inputs)
    point = {name: p.detach() for name, p in layer.named_parameters()}
    if first.dtype.kind == "f":
        point["input"] = first

    def loss(point):
        own = dict(point)
        x = own.pop("input", first)
        # Under vmap, each example needs running statistics of its own.
        own |= {name: pb.tensor(b + 0 * x.detach().sum(), b.dtype) for name, b in buffers}
        outputs = nn.functional_call(layer, own, (x, *rest), case.options)
        return sum(pb.sin(y + 0.3).sum() for y in leaves(outputs))

    buffers = list(layer.named_buffers())
    return loss, point


def assert_close(got, expected, tolerance=1e-9):
    for a, b in zip(leaves(got), leaves(expected), strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("case", SMOOTH, ids=repr)
def test_derivatives_in_both_modes(case, device):
    loss, point = as_function(case)
    along = mapped(lambda x: pb.random.normal(size=x.shape), point)

    def on_a_line(t):
        return loss({name: x + t * along[name] for name, x in point.items()})

    pb.testing.check_grads(on_a_line, (0.0,), order=3 if case.name == "Conv2d" else 2)


@pytest.mark.parametrize("case", SMOOTH, ids=repr)
def test_vmap_and_checkpoint(case, device):
    loss, point = as_function(case)
    points = [point, mapped(lambda x: 0.9 * x, point)]
    stacked = {name: pb.stack([p[name] for p in points]) for name in point}
    got = pb.vmap(pb.value_and_grad(pb.checkpoint(loss)))(stacked)
    for n, example in enumerate(points):
        assert_close(mapped(lambda x, n=n: x[n], got), pb.value_and_grad(loss)(example))


@pytest.mark.parametrize("case", [x for x in SMOOTH if x.name in COMPILED], ids=repr)
def test_jit(case, device):
    loss, point = as_function(case)
    compiled = pb.jit(pb.value_and_grad(loss), pure=True)
    for example in (point, mapped(lambda x: 0.9 * x, point)):
        assert_close(compiled(example), pb.value_and_grad(loss)(example))


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_float32_stays_float32(case, device):
    def single(x):
        return pb.tensor(x, np.float32 if x.dtype.kind == "f" else None)

    layer = case.build(nn, single)
    outputs = layer(*mapped(single, case.inputs), **mapped(single, case.options))
    assert {x.dtype.name for x in (*leaves(outputs), *layer.parameters())} == {"float32"}


@pytest.mark.parametrize("transform", [pb.grad, lambda f: pb.grad(pb.checkpoint(f))])
def test_running_statistics_move_once_a_call(transform):
    layer = nn.BatchNorm1d(1)
    transform(lambda x: pb.sin(layer(x)).sum())(np.array([[1.0], [3.0]]))
    assert layer.num_batches_tracked.item() == 1
    assert layer.running_mean.item() == pytest.approx(0.2)


def test_each_example_gets_its_own_dropout_mask():
    pb.random.seed(0)
    rows = pb.vmap(nn.Dropout(0.25))(pb.ones((2, 4000))).numpy()
    assert set(rows.ravel()) == {0, 4 / 3} and (rows[0] != rows[1]).any()
    assert rows.mean() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("transform", [lambda f: f, pb.vmap, pb.jit, pb.jit(pure=True)])
@pytest.mark.parametrize("bad", [-1, 3])
def test_an_index_out_of_range_is_an_error(transform, bad):
    def loss(y):
        return nn.functional.cross_entropy(pb.ones((y.size, 3)), y.ravel())

    for f in (nn.Embedding(3, 2), loss):
        checked = transform(f)
        checked(np.array([[0, 1], [1, 0]]))
        with pytest.raises(IndexError, match=f"{bad} is out of range"):
            checked(np.array([[0, 1], [1, bad]]))


def test_unmapped_running_statistics_refuse_a_mapped_batch():
    layer = nn.BatchNorm1d(1)
    with pytest.raises(pb.errors.TrackingError, match="vmap"):
        pb.vmap(layer)(pb.arange(6.0).reshape(2, 3, 1))
    assert layer.running_mean.item() == 0
