"""The ops of running sums and products, and the derivatives of `prod` and `cumprod`.

Dividing the product by each factor is quick, but fails at zeros. Multiplying what comes before a
factor by what comes after is right there, but can overflow where the product does not. So the
kernels divide wherever that is safe, and the rules for higher orders never do.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pullback import _primitives as prim
from pullback._base.annotations import Namespace
from pullback._graph.op import op
from pullback._graph.tensor import Tensor
from pullback._ops.arrays import scan_lowering
from pullback._ops.common import batches_along_axis, with_length
from pullback._primitives.basic import choose_where
from pullback._primitives.indexing import joined, sliced
from pullback._primitives.partial import Masked
from pullback._registry.backend import AnyBackend, Array


@batches_along_axis
@op(name="cumsum", kind="rearrange", pure=True, trusted=True)
def cumsum_op(x: Array, *, axis: int, xp: Namespace) -> Array:
    return xp.cumsum(x, axis=axis)


@batches_along_axis
@op(name="cumprod", pure=True, trusted=True, fixed_shape=True)
def cumprod_op(x: Array, *, axis: int, xp: Namespace) -> Array:
    return xp.cumprod(x, axis=axis)


def reverse(x: Tensor, axis: int) -> Tensor:
    return sliced(x, axis, None, None, -1)


def prefixed(x: Tensor, axis: int, fill: int) -> Tensor:
    return joined(axis, prim.filled(with_length(x.shape, axis, 1), fill, x.dtype, x.device), x)


def delayed(x: Tensor, axis: int, fill: int) -> Tensor:
    return prefixed(sliced(x, axis, None, -1), axis, fill) if x.shape[axis] else x


def _sums_from_the_end(g: Tensor, axis: int) -> Tensor:
    return reverse(cumsum_op.apply(reverse(g, axis), axis=axis), axis)


cumsum_op.backward(x=_sums_from_the_end)


def _solve(a: Array, b: Array, out: Array) -> Array:
    """Two steps make one of the same form, so the odd positions are a problem of half the size."""
    out[:1] = b[:1]
    if len(b) > 1:
        _solve(a[1::2] * a[:-1:2], a[1::2] * b[:-1:2] + b[1::2], out[1::2])
        out[2::2] = a[2::2] * out[1:-1:2] + b[2::2]
    return out


@batches_along_axis
@op(pure=True, trusted=True, fixed_shape=True)
def linear_recurrence(a: Array, b: Array, *, axis: int, xp: Namespace) -> Array:
    """`out[i] = a[i] * out[i - 1] + b[i]` along an axis."""
    out = xp.empty(b.shape, dtype=xp.result_type(a, b))
    _solve(*(xp.moveaxis(array, axis, 0) for array in (a, b, out)))
    return out


def _shifted(xp: Namespace, x: Array, fill: int) -> Array:
    return xp.concatenate([xp.full_like(x[:1], fill), x[:-1]])


def _divided_or(
    backend: AnyBackend, top: Array, x: Array, products: Array, otherwise: Callable[[], Array]
) -> Array:
    """Give `top / x` along each line of the first axis whose products all stay in range."""
    xp, limits, sizes = backend.namespace, np.finfo(x.dtype), abs(products)
    safe = ((sizes >= limits.tiny) & (sizes <= limits.max)).all(axis=0)
    if backend.on_host and safe.all():
        return top / x
    return xp.where(safe, top / xp.where(safe, x, 1), otherwise())


@batches_along_axis
@op(pure=True, trusted=True, fixed_shape=True, holomorphic=True)
def prod_slope(x: Array, total: Array, *, axis: int, backend: AnyBackend) -> Array:
    """The product of all the other elements along an axis, given that of all of them."""
    xp = backend.namespace
    x, total = xp.moveaxis(x, axis, 0), xp.moveaxis(total, axis, 0)

    def multiplied() -> Array:
        before, after = (xp.cumprod(_shifted(xp, side, 1), axis=0) for side in (x, x[::-1]))
        return before * after[::-1]

    return xp.moveaxis(_divided_or(backend, total, x, total, multiplied), 0, axis)


@batches_along_axis
@op(pure=True, trusted=True, fixed_shape=True, holomorphic=True)
def cumprod_slope(
    weights: Array, x: Array, products: Array, *, axis: int, backend: AnyBackend
) -> Array:
    """The derivative by `x` of the weighted sum of its running products."""
    xp = backend.namespace
    weights, x, products = (xp.moveaxis(array, axis, 0) for array in (weights, x, products))

    def multiplied() -> Array:
        after = _solve(_shifted(xp, x[::-1], 0), weights[::-1], xp.empty_like(x))
        return _shifted(xp, products, 1) * after[::-1]

    tails = xp.cumsum((weights * products)[::-1], axis=0)[::-1]
    return xp.moveaxis(_divided_or(backend, tails, x, products, multiplied), 0, axis)


def _carried_back(b: Tensor, a: Tensor, axis: int) -> Tensor:
    """Solve `s[i] = b[i] + a[i + 1] * s[i + 1]`."""
    factors = delayed(reverse(a, axis), axis, 0)
    return reverse(linear_recurrence.apply(factors, reverse(b, axis), axis=axis), axis)


def _before(x: Tensor, change: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The products of the elements before each one, and how the running products change."""
    before = cumprod_op.apply(delayed(x, axis, 1), axis=axis)
    return before, linear_recurrence.apply(x, change * before, axis=axis)


@linear_recurrence.backward
def _(g: Tensor, out: Tensor, a: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    carried = _carried_back(g, prim.conj(a), axis)
    return carried * prim.conj(delayed(out, axis, 0)), carried


# A Hessian is symmetric, so these pull `g` back by pushing it forward. They count all that depends
# on `x`, which leaves nothing for the products that the kernels were handed.
@prod_slope.backward
def _(g: Tensor, x: Tensor, axis: int) -> tuple[Tensor, None]:
    before, forwards = _before(x, g, axis)
    after, backwards = _before(reverse(x, axis), reverse(g, axis), axis)
    from_before = delayed(forwards, axis, 0) * reverse(after, axis)
    return from_before + before * reverse(delayed(backwards, axis, 0), axis), None


@cumprod_slope.backward
def _(g: Tensor, weights: Tensor, x: Tensor, axis: int) -> tuple[Tensor, Tensor, None]:
    before, forwards = _before(x, g, axis)
    after = _carried_back(weights, x, axis)
    pushes = reverse(delayed(reverse(g * after, axis), axis, 0), axis)
    by_x = delayed(forwards, axis, 0) * after + before * _carried_back(pushes, x, axis)
    return forwards, by_x, None


def _cumprod_gradient(
    g: Tensor, out: Tensor, x: Tensor, axis: int, live: Tensor | None
) -> Tensor | Masked:
    used = None if live is None else _sums_from_the_end(live, axis) > 0
    if used is not None:
        x, out = choose_where(used, x, 1), choose_where(used, out, 1)
    gradient = prim.conj(cumprod_slope.apply(prim.conj(g), x, out, axis=axis))
    return gradient if used is None else Masked(gradient, used)


cumprod_op.backward(x=_cumprod_gradient)

for _running, _rule in (
    (cumsum_op, scan_lowering.accumulation("add")),
    (cumprod_op, scan_lowering.accumulation("multiply")),
    (linear_recurrence, scan_lowering.linear_recurrence),
    (prod_slope, scan_lowering.prod_slope),
    (cumprod_slope, scan_lowering.cumprod_slope),
):
    _running.lower(_rule)
    _running.shape(lambda *xs, axis: (xs[0].shape, None))
