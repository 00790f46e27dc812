"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

import pullback as pb
from pullback import Tensor
from pullback_nn._arguments import beside
from pullback_nn._precision import widening
from pullback_nn.functional._dense import dropout


def masked(scores: Tensor, mask: Any, *, true_hides: bool) -> Tensor:
    """Add a float mask to the scores, or hide the positions that a boolean one names."""
    if mask is None:
        return scores
    given = beside(mask, scores)
    if given.dtype.kind == "b":
        return pb.where(given if true_hides else ~given, -math.inf, scores)
    if given.dtype.kind != "f":
        raise TypeError(f"an attention mask holds booleans or floats, not {given.dtype}")
    return scores + given.astype(scores.dtype, copy=False)


def causal(scores: Tensor) -> Tensor:
    rows, columns = (pb.arange(n, device=scores.device) for n in scores.shape[-2:])
    return masked(scores, columns > rows[:, None], true_hides=True)


def attention_weights(scores: Tensor) -> Tensor:
    """A softmax in which a query that may see no key gets zeros, and not NaN."""
    peak = scores.detach().max(-1, keepdims=True)
    blind = peak == -math.inf
    terms = pb.exp(scores - pb.where(blind, 0, peak))
    return terms / (terms.sum(-1, keepdims=True) + blind)


@widening(but=("attn_mask",))
def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Tensor:
    """Attend over (..., length, features). In a boolean mask, True lets a query see a key."""
    query = pb.asarray(query)
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    scores = masked((query * scale) @ beside(key, query).mT, attn_mask, true_hides=False)
    weights = dropout(attention_weights(causal(scores) if is_causal else scores), dropout_p)
    return weights @ beside(value, weights)
