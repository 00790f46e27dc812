"""The ops behind `pb.random`. Each is a pure function of its key, so a replay repeats the draw."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import Namespace
from pullback._graph.op import Op, op
from pullback._graph.tensor import Tensor
from pullback._ops.random import lowering
from pullback._ops.random.stream import GOLDEN, Stream, scramble
from pullback._ops.special.incomplete_gamma import quantile_slope
from pullback._registry.backend import AnyBackend, Array

Shape = tuple[int, ...]


@op(name="random.advance", kind="elementwise", pure=True, trusted=True)
def advance(state: Array, *, xp: Namespace) -> Array:
    return state + GOLDEN


@op(name="random.fold", kind="elementwise", pure=True, trusted=True)
def fold(key: Array, index: Array, *, xp: Namespace) -> Array:
    """The key of one example in a batch."""
    return scramble(scramble(key.copy()) + index.astype(np.uint64))


advance.lower(lambda build, out, state: build.ufunc("add", state, GOLDEN.item()))
fold.lower(lambda build, out, key, index: lowering.folded(build, key, index))


def _draw(forward: Callable[..., Array]) -> Op[..., Array]:
    """Declare a draw whose parameters have the shape of the result."""
    draw = Op(forward, name=f"random.{forward.__name__}", pure=True, trusted=True, fixed_shape=True)

    @draw.batch
    def _(mapped: Sequence[bool], *inputs: Tensor, **settings: Any) -> Any:
        return draw.apply(*prim.with_batch(mapped, inputs), **settings)

    return draw


def _stream(key: Array, shape: Shape, backend: AnyBackend) -> Stream:
    return Stream(key, shape, backend.namespace, backend.on_host)


def _stream_for(key: Array, parameter: Array, backend: AnyBackend) -> Stream:
    return _stream(key, parameter.shape[key.ndim - 1 :], backend)


def _require(holds: Array, message: str) -> None:
    if not holds.all():
        raise ValueError(message)


@_draw
def uniform(key: Array, *, shape: Shape, dtype: np.dtype[Any], backend: AnyBackend) -> Array:
    return _stream(key, shape, backend).uniform(dtype)


@_draw
def normal(key: Array, *, shape: Shape, dtype: np.dtype[Any], backend: AnyBackend) -> Array:
    return _stream(key, shape, backend).normal(dtype)


uniform.lower(lowering.uniform)
normal.lower(lowering.normal)


@_draw
def integers(
    key: Array, *, shape: Shape, low: int, span: int, dtype: np.dtype[Any], backend: AnyBackend
) -> Array:
    offsets = _stream(key, shape, backend).below(span)
    return backend.namespace.add(offsets, np.uint64(low % (1 << 64))).astype(dtype)


integers.lower(lowering.integers)


@_draw
def integers_between(key: Array, low: Array, high: Array, *, backend: AnyBackend) -> Array:
    _require(low < high, "integers: low must be less than high")
    xp, low, high = backend.namespace, low.astype(np.uint64), high.astype(np.uint64)
    offsets = _stream_for(key, low, backend).below(xp.subtract(high, low))
    return xp.add(low, offsets).astype(np.int64)


@_draw
def permutation(key: Array, *, shape: Shape, backend: AnyBackend) -> Array:
    """A permutation of its positions for each row."""
    return backend.namespace.argsort(_stream(key, shape, backend).bits(), axis=-1)


@_draw
def gamma(key: Array, concentration: Array, *, backend: AnyBackend) -> Array:
    _require(
        (concentration >= 0) & (concentration < np.inf), "gamma: shape must be finite and >= 0"
    )
    return _stream_for(key, concentration, backend).gamma(concentration)


# A draw keeps its quantile as the shape moves, which makes the gradient of an expectation unbiased.
# The sampler's own path would not do: it jumps where a rejection turns into an acceptance.
gamma.backward(concentration=lambda g, out, concentration: g * quantile_slope(concentration, out))


@_draw
def binomial(key: Array, n: Array, p: Array, *, backend: AnyBackend) -> Array:
    _require((n >= 0) & (n < 2**53) & (n % 1 == 0), "binomial: n must be a whole number >= 0")
    _require((p >= 0) & (p <= 1), "binomial: p must be from 0 to 1")
    return _stream_for(key, n, backend).binomial(n, p).astype(np.int64)


@_draw
def poisson(key: Array, lam: Array, *, backend: AnyBackend) -> Array:
    _require((lam >= 0) & (lam < 2**52), "poisson: lam must be from 0 to 2**52")
    return _stream_for(key, lam, backend).poisson(lam).astype(np.int64)


@op(name="random.probabilities", pure=True, trusted=True, fixed_shape=True)
def probabilities(p: Array, *, nonzero: int, xp: Namespace) -> Array:
    """`p` itself, once each of its rows is known to be a distribution."""
    tolerance = np.sqrt(np.finfo(p.dtype).eps)
    p = p.astype(np.float64)
    _require(p >= 0, "choice: probabilities must not be negative or NaN")
    _require(abs(p.sum(axis=-1) - 1) <= tolerance, "choice: probabilities must sum to 1")
    _require((p > 0).sum(axis=-1) >= nonzero, "choice: p has fewer non-zero entries than size")
    return p


probabilities.batch(lambda mapped, p, **settings: probabilities.apply(p, **settings))
