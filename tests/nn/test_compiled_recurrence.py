"""Under `jit` a recurrent layer is one loop, whatever the length."""

import numpy as np
import pytest

import pullback as pb
import pullback_nn as nn


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_it_gives_the_eager_values_and_gradients(kind, device):
    layer = kind(2, 3, 2, batch_first=True, bidirectional=True, dtype=np.float64)
    x = pb.tensor(np.sin(np.arange(80.0)).reshape(2, 20, 2), requires_grad=True)

    def run(forward):
        results = pb.tree.flatten(forward(x))[0]
        loss = sum((y * y).sum() for y in results)
        return [*results, *pb.autograd.grad(loss, [x, *layer.parameters()])]

    for got, want in zip(run(pb.jit(layer.forward, pure=True)), run(layer), strict=True):
        np.testing.assert_allclose(got.detach().numpy(), want.detach().numpy(), 1e-9, 1e-12)


def test_its_trace_does_not_grow_with_the_length():
    layer = nn.LSTM(2, 3)
    slope = pb.grad(lambda x: layer(x)[0].sum())
    short, long = (pb.extend.trace(slope, np.ones((n, 1, 2), "f")).program for n in (20, 2000))
    assert len(short.equations) == len(long.equations) < 50
