"""Scaled dot-product attention."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import pullback as pb
from pullback import Tensor
from pullback_nn._arguments import on_device_of
from pullback_nn._precision import widening
from pullback_nn.functional._activations import softmax
from pullback_nn.functional._dense import dropout


def attention_weights(scores: Tensor, masks: list[Tensor], is_causal: bool) -> Tensor:
    """A softmax in which a query that may see no key gets zeros, and not NaN.

    A float mask is added to the scores. In a boolean one, True hides a key.
    """
    for mask in masks:
        if mask.dtype.kind not in "bf":
            raise TypeError(f"an attention mask holds booleans or floats, not {mask.dtype}")
    hiding = [mask for mask in masks if mask.dtype.kind == "b"]
    adding = [mask.astype(scores.dtype, copy=False) for mask in masks if mask.dtype.kind == "f"]
    if is_causal:
        rows, columns = (pb.arange(n, device=scores.device) for n in scores.shape[-2:])
        hiding.append(columns > rows[:, None])
    if not masks:  # a causal query always sees the first key
        return softmax(pb.where(hiding[0], -math.inf, scores) if is_causal else scores, -1)

    # The blind queries are found in the masks, which are mostly far smaller than the scores.
    bias = functools.reduce(operator.add, adding) if adding else None
    hidden = functools.reduce(
        operator.or_, hiding if bias is None else [*hiding, bias == -math.inf]
    )
    blind = pb.atleast_1d(hidden).all(-1, keepdims=True)
    if bias is not None:
        scores = scores + pb.where(blind, 0, bias)
    if hiding:
        scores = pb.where(hidden, pb.where(blind, 0, -math.inf).astype(scores.dtype), scores)
    return softmax(scores, -1) * (~blind).astype(scores.dtype)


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
    scores = (query * scale) @ on_device_of(key, query).mT
    masks = [] if attn_mask is None else [on_device_of(attn_mask, scores)]
    masks = [~mask if mask.dtype.kind == "b" else mask for mask in masks]
    weights = dropout(attention_weights(scores, masks, is_causal), dropout_p)
    return weights @ on_device_of(value, weights)
