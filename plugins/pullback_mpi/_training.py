"""Data-parallel training: each rank takes a share of the batch, and all take the same step."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

import pullback as pb
from pullback_mpi._collectives import all_reduce, broadcast, mean_dtypes
from pullback_mpi._job import rank, size

T = TypeVar("T")

BUCKET_BYTES = 4 << 20


def shard(batch: Any) -> Any:
    """Give this rank's slice of the first axis. The first ranks take one more if it is uneven."""
    each, extra = divmod(len(batch), size())
    start = rank() * each + min(rank(), extra)
    return batch[start : start + each + (rank() < extra)]


def broadcast_parameters(model: Any, root: int = 0) -> None:
    """Overwrite a module's parameters and buffers, or each of some tensors, with the root's."""
    if isinstance(model, Mapping):
        raise TypeError(
            "broadcast_parameters takes a module or an iterable of tensors. A state_dict() holds "
            "copies, so writing to it would leave the model as it was: pass the model itself. "
            "For a dict of your own, pass its values()."
        )
    tensors = [*model.parameters(), *model.buffers()] if hasattr(model, "buffers") else [*model]
    with pb.no_grad():
        for tensor in tensors:
            tensor[...] = broadcast(tensor.detach(), root)


def average(tree: T, weight: Any = 1, *, bucket_bytes: int = BUCKET_BYTES) -> T:
    """Give the mean over ranks of each tensor in nested lists, tuples and dicts.

    Args:
        weight: How much this rank counts. For the gradient of a mean loss, give the number of
            examples in that mean. A rank of weight 0 adds nothing, not even NaN.
        bucket_bytes: Small tensors travel together, in messages of up to this size.
    """
    leaves, structure = pb.tree.flatten(_in_key_order(tree))
    means = _means([pb.asarray(leaf) for leaf in leaves], weight, bucket_bytes)
    result: T = pb.tree.map(lambda _, mean: mean, tree, pb.tree.unflatten(structure, means))
    return result


def average_gradients(
    parameters: Iterable[pb.Tensor], weight: Any = 1, *, bucket_bytes: int = BUCKET_BYTES
) -> None:
    """Replace each `.grad` with its mean over ranks. The arguments are those of `average`.

    A `.grad` of None counts as zeros, and stays None if it is None on every rank.
    """
    trained = [p for p in parameters if p.requires_grad]
    if not trained:
        raise ValueError(
            "average_gradients got no tensor that requires a gradient. If it was given an "
            "iterator, call model.parameters() anew for each step."
        )
    with pb.no_grad():
        has_gradient = [p.grad is not None for p in trained]
        users = all_reduce(pb.tensor(has_gradient, np.int32, trained[0].device))
        gradients = [pb.zeros_like(p) if p.grad is None else p.grad for p in trained]
        means = _means(gradients, weight, bucket_bytes)
        for i, (parameter, mean) in enumerate(zip(trained, means, strict=True)):
            # Reading `users` waits for the device and stops a pure `jit`, so only do it in need.
            if has_gradient[i] or users[i].item():
                parameter.grad = mean


def _means(tensors: list[pb.Tensor], weight: Any, bucket_bytes: int) -> list[pb.Tensor]:
    if np.shape(weight) or (not isinstance(weight, pb.Tensor) and not 0 <= weight < np.inf):
        raise ValueError(f"a rank's weight is one number, 0 or more, not {weight!r}")
    if not tensors:
        return []
    weight = pb.asarray(weight, dtype=np.float64, device=tensors[0].device)
    share = weight / all_reduce(weight)
    means: dict[int, pb.Tensor] = {}
    for bucket in _buckets(tensors, bucket_bytes):
        parts = [pb.ravel(tensors[i]) for i in bucket]
        flat = pb.concatenate(parts) if len(parts) > 1 else parts[0]
        dtype, wide = mean_dtypes(flat)  # a rank's share of a small float16 would underflow
        factor = pb.astype(share, wide).to(flat.device)
        total = all_reduce(pb.where(factor == 0, 0, flat) * factor).astype(dtype, copy=False)
        start = 0
        for i in bucket:
            means[i] = pb.reshape(total[start : start + tensors[i].size], tensors[i].shape)
            start += tensors[i].size
    return [means[i] for i in range(len(tensors))]


def _buckets(tensors: list[pb.Tensor], limit: int) -> Iterator[list[int]]:
    """Group the positions of tensors of one dtype and device. A large tensor travels alone."""
    groups: dict[tuple[Any, str], list[int]] = {}
    for i, tensor in enumerate(tensors):
        groups.setdefault((tensor.dtype, tensor.device), []).append(i)
    for (dtype, _), group in groups.items():
        bucket: list[int] = []
        filled = 0
        for i in group:
            needed = tensors[i].size * dtype.itemsize
            if bucket and filled + needed > limit:
                yield bucket
                bucket, filled = [], 0
            bucket.append(i)
            filled += needed
        yield bucket


def _in_key_order(tree: Any) -> Any:
    """Ranks may have filled their dicts in different orders."""
    if isinstance(tree, dict):
        return {key: _in_key_order(tree[key]) for key in sorted(tree, key=repr)}
    return [_in_key_order(item) for item in tree] if isinstance(tree, list | tuple) else tree
