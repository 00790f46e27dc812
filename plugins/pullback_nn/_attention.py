"""Multi-head attention."""

from __future__ import annotations

import math
from typing import Any

import pullback as pb
from pullback import Tensor
from pullback_nn import functional as F
from pullback_nn import init
from pullback_nn._arguments import check_probability, on_device_of
from pullback_nn._layers import Linear
from pullback_nn._module import Module
from pullback_nn._parameter import zero_parameter
from pullback_nn._precision import widening
from pullback_nn.functional._attention import attention_weights

__all__ = ["MultiheadAttention"]


class MultiheadAttention(Module):
    """Attention over (length, batch, features), or with `batch_first` (batch, length, features)."""

    _shown = ("embed_dim", "num_heads", "dropout", "batch_first")

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise ValueError(f"embed_dim={embed_dim} does not divide into {num_heads} heads")
        check_probability("dropout", dropout)
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.batch_first = dropout, batch_first
        is_packed = self.kdim == self.vdim == embed_dim
        shapes = {
            "in_proj_weight": is_packed and (3 * embed_dim, embed_dim),
            "q_proj_weight": not is_packed and (embed_dim, embed_dim),
            "k_proj_weight": not is_packed and (embed_dim, self.kdim),
            "v_proj_weight": not is_packed and (embed_dim, self.vdim),
            "in_proj_bias": bias and (3 * embed_dim,),
        }
        for name, shape in shapes.items():
            parameter = zero_parameter(*shape, device=device, dtype=dtype) if shape else None
            self.register_parameter(name, parameter)
            if parameter is not None and parameter.ndim == 2:
                init.xavier_uniform_(parameter)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        if bias:
            init.zeros_(self.out_proj.bias)

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        packed, bias = self.in_proj_weight, self.in_proj_bias
        if packed is None:
            weights = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        elif query is key is value:
            return pb.split(F.linear(query, packed, bias), 3, axis=-1)
        else:
            weights = pb.split(packed, 3)
        biases = [None] * 3 if bias is None else pb.split(bias, 3)
        return list(map(F.linear, (query, key, value), weights, biases))

    def _heads(self, x: Tensor) -> Tensor:
        """Lay a projected input out as (batch, heads, length, features)."""
        x = x[None] if x.ndim == 2 else x if self.batch_first else x.swapaxes(0, 1)
        return x.reshape((*x.shape[:2], self.num_heads, self.head_dim)).swapaxes(1, 2)

    @widening(but=("key_padding_mask", "attn_mask"))
    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Give the output and the attention weights. In a boolean mask, True hides a key."""
        inputs = self._projected(query, key, value)
        if {x.ndim for x in inputs} not in ({2}, {3}):
            raise ValueError("query, key and value must all have 3 axes, or with no batch all 2")
        is_batched = inputs[0].ndim == 3
        q, k, v = map(self._heads, inputs)
        if k.shape != v.shape or len(q) != len(k):
            raise ValueError(
                "query, key and value need one batch size, and key and value one length. With "
                f"batch_first={self.batch_first}, they are {[x.shape[:-1] for x in inputs]}."
            )
        scores = (q / math.sqrt(self.head_dim)) @ k.mT
        batch, heads, queries, keys = scores.shape
        masks = []
        if attn_mask is not None:
            allowed = [(queries, keys), (batch * heads, queries, keys)]
            mask = _checked("attn_mask", on_device_of(attn_mask, q), allowed)
            masks.append(mask if mask.ndim == 2 else mask.reshape(scores.shape))
        if key_padding_mask is not None:
            allowed = [(batch, keys) if is_batched else (keys,)]
            mask = _checked("key_padding_mask", on_device_of(key_padding_mask, q), allowed)
            masks.append(mask.reshape(batch, 1, 1, keys))
        weights = attention_weights(scores, masks, is_causal and attn_mask is None)
        weights = F.dropout(weights, self.dropout, self.training)
        mixed = (weights @ v).swapaxes(1, 2).reshape(batch, queries, self.embed_dim)
        output = self.out_proj(mixed)
        if not is_batched:
            output, weights = output[0], weights[0]
        elif not self.batch_first:
            output = output.swapaxes(0, 1)
        if not need_weights:
            return output, None
        return output, weights.mean(-3) if average_attn_weights else weights


def _checked(name: str, mask: Tensor, shapes: list[Any]) -> Tensor:
    if mask.shape not in shapes:
        raise ValueError(
            f"{name} must have shape {' or '.join(map(str, shapes))}, not {mask.shape}"
        )
    return mask
