"""Dense layers, embeddings, dropout and changes of shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

from numpy.lib.array_utils import normalize_axis_index

import pullback as pb
from pullback import Tensor
from pullback_nn import functional as F
from pullback_nn import init
from pullback_nn._arguments import check_probability
from pullback_nn._module import Module
from pullback_nn._parameter import Parameter, zero_parameter
from pullback_nn.functional._dense import padding_row

__all__ = [
    "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "Embedding", "Flatten", "Identity", "Linear",
    "Unflatten",
]  # fmt: skip


class Weighted(Module):
    """A layer with a weight, and perhaps a bias for each output: by default, for each row."""

    def __init__(
        self,
        shape: Sequence[int],
        bias: bool,
        device: str | None,
        dtype: Any,
        outputs: int | None = None,
    ) -> None:
        self.weight = zero_parameter(*shape, device=device, dtype=dtype)
        outputs = shape[0] if outputs is None else outputs
        self.register_parameter(
            "bias", zero_parameter(outputs, device=device, dtype=dtype) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(math.prod(self.weight.shape[1:]) or math.inf)
        for parameter in self.parameters(recurse=False):
            init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bias={self.bias is not None}"


class Linear(Weighted):
    """`x @ weight.T + bias`."""

    _shown = ("in_features", "out_features")

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        super().__init__((out_features, in_features), bias, device, dtype)

    def forward(self, input: Any) -> Tensor:
        return F.linear(input, self.weight, self.bias)


class Embedding(Module):
    """A table of vectors. The row at `padding_idx` starts as zeros and gets no gradient."""

    _shown = ("num_embeddings", "embedding_dim", "padding_idx")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        if padding_idx is not None:
            padding_idx = padding_row(padding_idx, num_embeddings)
        self.padding_idx = padding_idx
        self.weight = zero_parameter(num_embeddings, embedding_dim, device=device, dtype=dtype)
        self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls, embeddings: Any, freeze: bool = True, padding_idx: int | None = None
    ) -> Self:
        weight = Parameter(embeddings, requires_grad=not freeze)
        rows, columns = weight.shape
        self = cls(rows, 0, padding_idx)
        self.weight, self.embedding_dim = weight, columns
        return self

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight[self.padding_idx])

    def forward(self, input: Any) -> Tensor:
        return F.embedding(input, self.weight, self.padding_idx)


class Dropout(Module):
    """In training, zero each element with probability `p`, and scale the rest up to match."""

    _shown = ("p",)

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        check_probability("p", p)
        self.p = p

    def forward(self, input: Any) -> Tensor:
        return F.dropout(input, self.p, self.training)


class Dropout1d(Dropout):
    """Dropout of whole channels of sequences."""

    def forward(self, input: Any) -> Tensor:
        return F.dropout1d(input, self.p, self.training)


class Dropout2d(Dropout):
    """Dropout of whole channels."""

    def forward(self, input: Any) -> Tensor:
        return F.dropout2d(input, self.p, self.training)


class Dropout3d(Dropout):
    """Dropout of whole channels of volumes."""

    def forward(self, input: Any) -> Tensor:
        return F.dropout3d(input, self.p, self.training)


class Identity(Module):
    """Hand the input back. It takes and ignores any settings, so that it can replace a layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Module):
    """Merge the axes from `start_dim` to `end_dim`."""

    _shown = ("start_dim", "end_dim")

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Any) -> Tensor:
        x = pb.asarray(input)
        first, last = (normalize_axis_index(n, x.ndim) for n in (self.start_dim, self.end_dim))
        if first > last:
            raise ValueError(f"start_dim comes after end_dim for shape {x.shape}")
        merged = math.prod(x.shape[first : last + 1])
        return x.reshape((*x.shape[:first], merged, *x.shape[last + 1 :]))


class Unflatten(Module):
    """Split the axis `dim` into several."""

    _shown = ("dim", "unflattened_size")

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        self.dim, self.unflattened_size = dim, tuple(unflattened_size)

    def forward(self, input: Any) -> Tensor:
        x = pb.asarray(input)
        axis = normalize_axis_index(self.dim, x.ndim)
        return x.reshape((*x.shape[:axis], *self.unflattened_size, *x.shape[axis + 1 :]))
