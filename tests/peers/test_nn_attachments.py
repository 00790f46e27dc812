"""Module hooks, weight norm, spectral norm and parametrizations against PyTorch."""

import numpy as np
import pytest

import pullback as pb
import pullback_nn as nn

torch = pytest.importorskip("torch")

X = np.random.default_rng(0).normal(size=(2, 2, 4))


def plain(tree):
    """Give the arrays and Nones in nested tuples and lists."""
    if isinstance(tree, tuple | list):
        return [x for part in tree for x in plain(part)]
    return [tree.detach().numpy().copy() if hasattr(tree, "detach") else tree]


def assert_agree(build, use):
    """`build(nn)` gives a model, and `use(library, nn, model)` what is compared."""
    torch.manual_seed(0)
    theirs, ours = build(torch.nn).double(), build(nn).to(np.float64)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())
    got, expected = plain(use(pb, nn, ours)), plain(use(torch, torch.nn, theirs))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert expected and [x is None for x in got] == [x is None for x in expected]
    for a, b in zip(got, expected, strict=True):
        if b is not None:
            np.testing.assert_allclose(a, b, 1e-9, 1e-9, strict=True)


def two_orders(library, model):
    x = library.tensor(X, requires_grad=True)
    variables, y = [x, *model.parameters()], model(x)
    first = library.autograd.grad(library.sin(y).sum(), variables, create_graph=True)
    return plain([y, first, library.autograd.grad(sum((g * g).sum() for g in first), variables)])


def symmetric(nn, layer):
    class Symmetric(nn.Module):
        def forward(self, x):
            return x + x.mT

    return nn.utils.parametrize.register_parametrization(layer, "weight", Symmetric())


def remove(nn, layer):
    if nn.utils.parametrize.is_parametrized(layer):
        nn.utils.parametrize.remove_parametrizations(layer, "weight")
    elif hasattr(layer, "weight_g"):
        nn.utils.remove_weight_norm(layer)
    else:
        nn.utils.remove_spectral_norm(layer)


NORMS = {
    # Along the first or last axis, PyTorch 2.13's weight norm fails its own gradgradcheck.
    "weight": lambda nn: nn.utils.weight_norm(nn.Conv1d(2, 3, 2), dim=1),
    "weight, whole": lambda nn: nn.utils.weight_norm(nn.Linear(4, 3), dim=None),
    "spectral": lambda nn: nn.utils.spectral_norm(nn.Linear(4, 3), n_power_iterations=2),
    "spectral, transposed": lambda nn: nn.utils.spectral_norm(nn.ConvTranspose1d(2, 3, 2)),
    "new weight": lambda nn: nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 3, 2), dim=1),
    "new spectral": lambda nn: nn.utils.parametrizations.spectral_norm(nn.Conv1d(2, 3, 2)),
    "new spectral, transposed": lambda nn: nn.utils.parametrizations.spectral_norm(
        nn.ConvTranspose1d(2, 3, 2)
    ),
    "two in turn": lambda nn: nn.utils.parametrizations.spectral_norm(
        symmetric(nn, nn.Linear(4, 4))
    ),
}


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
@pytest.mark.parametrize("name", NORMS)
def test_a_norm_matches_in_training_in_evaluation_and_once_removed(name):
    def use(library, nn, layer):
        with library.no_grad():  # away from where the power iteration has converged
            for parameter in layer.parameters():
                parameter += library.sin(9 * parameter)
        seen = [two_orders(library, layer.train(mode)) for mode in (True, True, False)]
        remove(nn, layer)
        return seen, list(layer.state_dict().values())

    assert_agree(NORMS[name], use)


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
def test_the_newer_weight_norm_loads_the_older_keys():
    theirs = torch.nn.Sequential(torch.nn.utils.weight_norm(torch.nn.Conv1d(2, 3, 2))).double()
    ours = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 3, 2))).to(np.float64)
    ours.load_state_dict(theirs.state_dict())
    np.testing.assert_allclose(*plain([ours(X), theirs(torch.tensor(X))]))


def layers(nn):
    return nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 2))


def test_forward_hooks_replace_values_in_order():
    def use(library, nn, model):
        model[0].register_forward_pre_hook(lambda m, args: args[0] ** 2)
        model[1].register_forward_hook(lambda m, args, y: y * args[0])
        model[1].register_forward_hook(lambda m, args, y: y + 1, prepend=True)
        model[2].register_forward_pre_hook(
            lambda m, args, kwargs: ((), {"input": 2 * args[0]}), with_kwargs=True
        )
        with model[2].register_forward_hook(
            lambda m, args, kwargs, y: y * kwargs["input"].sum(), with_kwargs=True
        ):
            hooked = two_orders(library, model)
        return hooked, two_orders(library, model)

    assert_agree(layers, use)


@pytest.mark.filterwarnings("ignore:Full backward hook is firing")
@pytest.mark.parametrize("is_tracked", [False, True])
def test_backward_hooks_see_and_replace_gradients(is_tracked):
    def use(library, nn, model):
        seen, x = [], library.tensor(X, requires_grad=is_tracked)
        model[1].register_full_backward_hook(lambda m, into, out: (into[0] * out[0],))
        model[2].register_full_backward_pre_hook(lambda m, out: (out[0] + 1,))
        for layer in (model, *model[1:]):
            layer.register_full_backward_hook(lambda m, *gradients: seen.append(gradients))
        library.sin(model(x)).sum().backward()
        return seen, x.grad, [p.grad for p in model.parameters()]

    assert_agree(layers, use)


def test_a_backward_hook_with_several_inputs_and_outputs():
    def use(library, nn, attention):
        seen = []
        attention.register_full_backward_hook(lambda m, *gradients: seen.append(gradients))
        output, weights = attention(*(library.tensor(x, requires_grad=True) for x in (X, -X, X**2)))
        (library.sin(output).sum() + (weights**2).sum()).backward()
        return seen

    assert_agree(lambda nn: nn.MultiheadAttention(4, 2), use)


def test_a_backward_hook_that_only_looks_leaves_the_second_order():
    def use(library, nn, model):
        model[1].register_full_backward_hook(lambda *seen: None)
        return two_orders(library, model)

    assert_agree(layers, use)
