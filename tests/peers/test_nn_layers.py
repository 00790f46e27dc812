"""Each layer against PyTorch: names, value, gradient, second order and training."""

import numpy as np
import pytest

import pullback as pb
import pullback_nn as nn
from nn.layer_cases import CASES, leaves, mapped, real

torch = pytest.importorskip("torch")


def assert_close(ours, theirs, tolerance=1e-9):
    for a, b in zip(ours, theirs, strict=True):
        a = 0.0 if a is None else a.detach().numpy()
        b = 0.0 if b is None else b.detach().numpy()
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def history(library, layer, case, optim):
    """The outputs and two orders of gradient, and the state after three steps."""
    made = {}
    inputs = mapped(
        lambda x: made.setdefault(id(x), library.tensor(x, requires_grad=x.dtype.kind == "f")),
        case.inputs,
    )
    options = mapped(library.tensor, case.options)
    variables = [*layer.parameters(), *(x for x in made.values() if x.requires_grad)]

    def loss(tensors):
        return sum(library.sin(x + 0.3).sum() for x in tensors if x is not None)

    outputs = leaves(layer(*inputs, **options))
    first = library.autograd.grad(loss(outputs), variables, create_graph=True, allow_unused=True)
    second = library.autograd.grad(loss(first), variables, allow_unused=True)
    seen = [None if x is None else x.detach() * 1 for x in (*outputs, *first, *second)]
    if parameters := list(layer.parameters()):
        optimiser = optim.SGD(parameters, lr=0.02, momentum=0.9)
        for _ in range(3):
            optimiser.zero_grad()
            loss(leaves(layer(*inputs, **options))).backward()
            optimiser.step()
    return [*seen, *layer.state_dict().values()], [tuple(x.shape) for x in outputs]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_a_layer_matches(case, device):
    torch.manual_seed(0)
    theirs = case.build(torch.nn, torch.tensor).double()
    ours = case.build(nn, pb.tensor).to(np.float64)
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({name: x.numpy() for name, x in theirs.state_dict().items()})
    got, our_shapes = history(pb, ours, case, nn.optim)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):  # has a second order
        expected, their_shapes = history(torch, theirs, case, torch.optim)
    assert our_shapes == their_shapes
    assert_close(got, expected)


@pytest.mark.parametrize(
    "options",
    [
        {"is_causal": True},
        {"attn_mask": np.tri(3, 4, -1, dtype=bool), "scale": 0.3},  # the first query sees nothing
        {"attn_mask": real(3, 4)},
    ],
)
def test_attention_matches(options):
    arrays, results = (real(2, 2, 3, 5), real(2, 2, 4, 5), real(2, 2, 4, 6)), []
    for library, F in ((pb, nn.functional), (torch, torch.nn.functional)):
        inputs = [library.tensor(x, requires_grad=True) for x in arrays]
        y = F.scaled_dot_product_attention(*inputs, **mapped(library.tensor, options))
        results.append([y, *library.autograd.grad(library.sin(y).sum(), inputs)])
    assert_close(*results)


@pytest.mark.parametrize("seed", range(40))
def test_random_windows_match(seed):
    rng = np.random.default_rng(seed)
    size, stride, dilation = (rng.integers(1, 4, 2).tolist() for _ in range(3))
    padding = [int(rng.integers(0, n // 2 + 1)) for n in size]
    groups, inputs, outputs = rng.integers(1, 5, 3).tolist()
    x = rng.normal(size=(2, groups * inputs, *rng.integers(7, 11, 2)))
    w = rng.normal(size=(groups * outputs, inputs, *size))
    ceil, count = (rng.random(2) < 0.5).tolist()
    results = [
        [
            F.conv2d(tensor(x), tensor(w), None, stride, padding, dilation, groups),
            F.max_pool2d(tensor(x), size, stride, padding, dilation, ceil_mode=ceil),
            F.avg_pool2d(tensor(x), size, stride, padding, ceil, count),
        ]
        for tensor, F in ((pb.tensor, nn.functional), (torch.tensor, torch.nn.functional))
    ]
    assert_close(*results)


@pytest.mark.parametrize("seed", range(36))
def test_random_convolutions_match_to_second_order(seed):
    rng, rank, is_transposed = np.random.default_rng(seed), seed % 3 + 1, seed % 2
    size, stride, dilation = (rng.integers(1, 4, rank).tolist() for _ in range(3))
    groups, inputs, outputs = (int(rng.choice(x)) for x in ([1, 1, 3], [1, 2, 9], [1, 3, 17]))
    settings = {"stride": stride, "dilation": dilation, "groups": groups}
    settings["padding"] = rng.integers(0, 3, rank).tolist()
    w = rng.normal(size=(groups * outputs, inputs, *size)) / 8
    if is_transposed:
        settings["output_padding"] = rng.integers(np.maximum(stride, dilation)).tolist()
        inputs, outputs = outputs, inputs
    x = rng.normal(size=(2, groups * inputs, *rng.integers(7, 9, rank)))
    arrays, results = (x, w, rng.normal(size=groups * outputs)), []
    for library, F in ((pb, nn.functional), (torch, torch.nn.functional)):
        given = [library.tensor(x, requires_grad=True) for x in arrays]
        y = getattr(F, f"conv{'_transpose' * is_transposed}{rank}d")(*given, **settings)
        first = library.autograd.grad(library.sin(y).mean(), given, create_graph=True)
        second = library.autograd.grad(sum((g * g).sum() for g in first), given)
        results.append([y, *first, *second])
    assert_close(*results)


@pytest.mark.parametrize(
    "name",
    [
        *("xavier_uniform_", "xavier_normal_", "kaiming_uniform_", "kaiming_normal_"),
        *("uniform_", "normal_", "trunc_normal_", "orthogonal_"),
    ],
)
def test_an_initialiser_has_the_same_distribution(name):
    pb.random.seed(0), torch.manual_seed(0)
    ours = getattr(nn.init, name)(pb.zeros((60, 40, 3, 3), np.float32)).numpy()
    theirs = getattr(torch.nn.init, name)(torch.zeros(60, 40, 3, 3)).numpy()
    levels = np.linspace(0.02, 0.98, 9)
    np.testing.assert_allclose(
        np.quantile(ours, levels), np.quantile(theirs, levels), atol=0.08 * theirs.std()
    )


@pytest.mark.parametrize("name", ["conv3d", "conv_transpose2d", "tanh", "selu", "leaky_relu"])
def test_gains(name):
    assert nn.init.calculate_gain(name) == pytest.approx(torch.nn.init.calculate_gain(name))
