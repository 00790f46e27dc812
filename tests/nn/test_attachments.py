"""Hooks and computed weights under transforms, in copies, and when misused."""

import copy
import pickle

import numpy as np
import pytest

import pullback as pb
import pullback_nn as nn
from pullback_nn.utils import parametrizations, parametrize

X = np.random.default_rng(0).normal(size=(4, 3))
NORMS = [
    nn.utils.weight_norm,
    nn.utils.spectral_norm,
    parametrizations.weight_norm,
    parametrizations.spectral_norm,
]
each_norm = pytest.mark.parametrize("norm", NORMS, ids=lambda f: f"{f.__module__}.{f.__name__}")


def linear():
    pb.random.seed(0)
    return nn.Linear(3, 2, dtype=np.float64)


@each_norm
def test_a_normalised_layer_in_both_modes_and_under_vmap(norm, device):
    layer = norm(linear()).eval()
    names, values = zip(*((k, p.detach()) for k, p in layer.named_parameters()), strict=True)

    def loss(*values):
        return pb.sin(nn.functional_call(layer, dict(zip(names, values, strict=True)), X)).sum()

    pb.testing.check_grads(loss, values, order=2)
    both = pb.vmap(loss)(*(pb.stack([x, x + 1]) for x in values))
    np.testing.assert_allclose(both.numpy(), [loss(*values), loss(*(x + 1 for x in values))])


@each_norm
@pytest.mark.parametrize("transform", [pb.jit, pb.jit(pure=True), pb.checkpoint])
def test_a_transform_moves_the_power_iteration_once_a_call(norm, transform):
    def course(transform):
        layer = norm(linear())
        optimiser = nn.optim.SGD(layer.parameters(), 0.5)
        loss = transform(lambda x: pb.sin(layer(x)).sum())
        for is_training in (True, True, False, True):
            layer.train(is_training).zero_grad()
            loss(pb.tensor(X)).backward()
            optimiser.step()
        return np.concatenate([x.numpy().ravel() for x in layer.state_dict().values()])

    np.testing.assert_allclose(course(transform), course(lambda f: f), 1e-9)


@each_norm
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_computes_from_its_own_parameters(norm, clone):
    layer = norm(linear()).eval()
    expected, twin = layer(X).detach().numpy(), clone(layer)
    for parameter in layer.parameters():
        nn.init.ones_(parameter)
    np.testing.assert_array_equal(twin(X).detach().numpy(), expected)


@pytest.mark.parametrize("norm", NORMS[1::2])
def test_spectral_norm_converges_to_one(norm):
    layer = norm(linear(), n_power_iterations=60)
    layer(X)
    assert np.linalg.norm(layer.weight.detach().numpy(), 2) == pytest.approx(1)


@each_norm
def test_a_trace_notices_a_norm_that_is_added_later(norm):
    layer = linear().eval()
    compiled = pb.jit(lambda x: layer(x), pure=True)
    compiled(X)
    norm(layer)
    for parameter in layer.parameters():
        nn.init.constant_(parameter, 2.0)
    np.testing.assert_allclose(compiled(X).detach().numpy(), layer(X).detach().numpy())


def test_a_trace_of_the_weight_alone_notices_the_first_call():
    layer = nn.utils.spectral_norm(linear())
    compiled = pb.jit(lambda: layer.weight * 1, pure=True)
    compiled()
    layer(X)
    np.testing.assert_allclose(compiled().detach().numpy(), layer.weight.detach().numpy())


def test_a_parametrized_weight_can_be_assigned():
    layer = parametrizations.weight_norm(linear())
    layer.weight = X[:2]
    np.testing.assert_allclose(layer.weight.detach().numpy(), X[:2])


def test_a_pure_function_falls_back_while_there_is_a_hook():
    layer, seen = linear(), []
    compiled = pb.jit(lambda x: layer(x), pure=True)
    before = compiled(X).detach().numpy()
    with layer.register_forward_hook(lambda m, args, y: seen.append(y.shape) or 2 * y):
        with pytest.warns(Warning, match="has a hook"):
            compiled(X)
        np.testing.assert_allclose(compiled(X).detach().numpy(), 2 * before)
    np.testing.assert_allclose(compiled(X).detach().numpy(), before)
    assert seen == [(4, 2)] * 2


@pytest.mark.parametrize("transform", [lambda f: f, pb.jit, pb.vmap])
def test_a_backward_hook_acts_under_grad(transform):
    layer = nn.Tanh()
    layer.register_full_backward_hook(lambda m, into, out: (-into[0],))
    gradient = transform(pb.grad(lambda x: layer(x).sum()))
    for x in (X, 2 * X):
        np.testing.assert_allclose(gradient(x), np.tanh(x) ** 2 - 1)


def test_a_hook_may_be_called_after_an_error():
    layer, seen = linear(), []
    layer.register_forward_hook(lambda *args: seen.append("usual"))
    layer.register_forward_hook(lambda m, args, y: seen.append(y), always_call=True)
    with pytest.raises(ValueError):
        layer(X.T)
    assert seen == [None]


def wrong_gradient(layer):
    layer.register_full_backward_pre_hook(lambda m, out: (out[0].sum(),))
    layer(X).sum().backward()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (wrong_gradient, r"gradients of shapes \(\(4, 2\),\)"),
        (lambda m: m.register_forward_hook(None), "a hook is a function"),
        (lambda m: m.register_backward_hook, "register_full_backward_hook"),
        (lambda m: nn.utils.weight_norm(m, "kernel"), "no parameter 'kernel'"),
        (lambda m: nn.utils.spectral_norm(nn.utils.weight_norm(m)), "normalised already"),
        (lambda m: nn.utils.spectral_norm(m, n_power_iterations=0), "at least 1"),
        (lambda m: nn.utils.remove_weight_norm(m), "has no weight_norm"),
        (lambda m: setattr(nn.utils.weight_norm(m), "weight", X), "Write to those"),
        (lambda m: parametrize.register_parametrization(m, "weight", nn.Flatten(0)), "unsafe=True"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises((AttributeError, TypeError, ValueError), match=message):
        misuse(linear())
