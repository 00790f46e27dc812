"""Losses and attention at infinite inputs, against their limits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
import pullback_nn as nn
from pullback_nn import functional as F

FAR = 1e4  # exp(-FAR) is 0 in float64
LOGITS = np.array([[0.5, -FAR, 1.0], [-FAR, 0.2, -1.0]])
SHARES = np.array([[0.3, 0, 0.7], [0, 1, 0]])
SIGNS = np.array([FAR, -FAR, 0.3])
VALUES = np.array([[1.0], [2], [4]])


def distilled(log_target):
    def loss(x):
        teacher = (F.log_softmax if log_target else F.softmax)(2 * x, 1)
        return F.kl_div(F.log_softmax(x, 1), teacher, reduction="sum", log_target=log_target)

    return loss


def attended(mask):
    return F.scaled_dot_product_attention(VALUES[:2], VALUES, VALUES, mask).sum()


LIMITS = {
    "masked classes": (lambda x: F.cross_entropy(x, [0, 1]), LOGITS),
    "soft targets": (lambda x: F.cross_entropy(x, SHARES), LOGITS),
    "a tracked teacher": (lambda x: F.cross_entropy(x, F.softmax(2 * x, 1)), LOGITS),
    "a class of no weight": (lambda x: F.cross_entropy(x, [1, 2], [1.0, 0, 2]), LOGITS),
    "kl_div": (lambda x: F.kl_div(x, SHARES), LOGITS),
    "distillation": (distilled(False), LOGITS),
    "distillation of logarithms": (distilled(True), LOGITS),
    "certain logits": (lambda x: F.binary_cross_entropy_with_logits(x, [1, 0, 0.5]), SIGNS),
    "unweighted logits": (
        lambda x: F.binary_cross_entropy_with_logits(x, [0, 1, 1], np.array([0, 0, 1])),
        SIGNS,
    ),
    "an attention mask": (attended, LOGITS),
    "a key that takes all attention": (attended, np.array([[0, FAR, 1], [0, 1, 2]])),
}


def infinite(x):
    return np.where(abs(x) == FAR, np.copysign(np.inf, x), x)


@pytest.mark.parametrize(("loss", "x"), LIMITS.values(), ids=list(LIMITS))
def test_two_orders_are_those_of_the_limit(loss, x, device):
    for f in (loss, pb.grad(loss), pb.hessian(loss)):
        assert_allclose(f(infinite(x)).numpy(), f(x).numpy(), atol=1e-14, equal_nan=False)


@pytest.mark.parametrize("name", ["soft targets", "certain logits"])
def test_compiled(name):
    loss, x = LIMITS[name]
    compiled = pb.jit(pb.value_and_grad(loss), pure=True)
    for got, limit in zip(compiled(infinite(x)), pb.value_and_grad(loss)(x), strict=True):
        assert_allclose(got.numpy(), limit.numpy(), atol=1e-14, equal_nan=False)
    assert "weighted: not fused" not in compiled.explain(x)


@pytest.mark.parametrize(
    "loss", [F.l1_loss, F.huber_loss, F.smooth_l1_loss, F.binary_cross_entropy_with_logits]
)
def test_an_infinite_loss_keeps_its_slope(loss):
    with np.errstate(invalid="ignore"):
        value, g = pb.value_and_grad(lambda x: loss(x, np.zeros(1)))(np.array([np.inf]))
    assert (value, g[0]) == (np.inf, 1)


def test_no_weight_does_not_hide_nan():
    assert pb.isnan(F.kl_div(np.array([np.nan]), np.zeros(1)))


def test_an_ignored_row_of_masked_classes_passes_nothing_back():
    x = np.array([[0.0, 0.0], [-np.inf, -np.inf]])
    with np.errstate(invalid="ignore"):
        g = pb.grad(lambda x: F.cross_entropy(x, [0, -100]))(x)
    assert g.tolist() == [[-0.5, 0.5], [0, 0]]


@pytest.mark.parametrize("padding", [np.array([True, False]), np.array([-np.inf, 0])])
@pytest.mark.parametrize("causal", [None, np.tri(2, k=-1).T > 0, np.array([[0, -np.inf], [0, 0]])])
def test_a_query_that_two_masks_leave_blind(padding, causal):
    layer, x = nn.MultiheadAttention(1, 1), pb.tensor(VALUES[:2], requires_grad=True)
    output, weights = layer(x, x, x, padding, attn_mask=causal, is_causal=True)
    assert weights.tolist() == [[0, 0], [0, 1]]
    output[0].backward()
    assert x.grad.tolist() == [[0], [0]]


@pytest.mark.parametrize("margin", [30.0, 36.0, 40.0])
def test_a_probability_that_has_rounded_to_one_keeps_its_slope(margin):
    def attention(t, mask=None):
        keys = pb.stack([t, 0.0])[:, None]
        return -F.scaled_dot_product_attention([[1.0]], keys, [[1.0], [0.0]], mask)[0, 0]

    for loss in (
        attention,
        lambda t: attention(t, np.ones(2, bool)),
        lambda t: F.cross_entropy(pb.stack([t, 0.0]), 0),
        lambda t: F.binary_cross_entropy_with_logits(t, 1.0),
    ):
        assert_allclose(pb.grad(loss)(margin).item(), -np.exp(-margin), rtol=1e-9)
        assert_allclose(pb.grad(pb.grad(loss))(margin).item(), np.exp(-margin), rtol=1e-9)
