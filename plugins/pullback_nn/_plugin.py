"""The entry point, with a few small ops. All else is composed of built-in ones."""

from __future__ import annotations

from typing import Any

import pullback as pb

pb.require_interface("1.1")


@pb.op(name="nn.checked_indices", kind="elementwise", pure=True)
def checked_indices(indices: Any, *, size: int, what: str, ignore: int | None, xp: Any) -> Any:
    """Refuse an index outside [0, size). As an op, it also checks under `jit` and `vmap`."""
    outside = (indices < 0) | (indices >= size)
    if ignore is not None:
        outside &= indices != ignore
    if outside.any():
        found = int(indices.ravel()[outside.argmax()])
        raise IndexError(f"{what} {found} is out of range: it must be from 0 to {size - 1}")
    return indices.astype(xp.int64)


@checked_indices.lower
def _(build: Any, out: Any, indices: Any, size: int, what: str, ignore: int | None) -> Any:
    ufunc, wide = build.ufunc, build.cast(indices, out.dtype)
    inside = ufunc("logical_and", ufunc("greater_equal", wide, 0), ufunc("less", wide, size))
    if ignore is not None and indices.dtype.kind == "i":
        inside = ufunc("logical_or", inside, ufunc("equal", wide, ignore))
    build.require(inside)
    return wide


@pb.op(name="nn.checked_probabilities", kind="elementwise", pure=True)
def checked_probabilities(x: Any, *, xp: Any) -> Any:
    if ((x < 0) | (x > 1)).any():
        raise ValueError("probabilities must be from 0 to 1. For logits, use BCEWithLogitsLoss.")
    return x.copy()


checked_probabilities.backward(x=lambda g: g)


@checked_probabilities.lower
def _(build: Any, out: Any, x: Any) -> Any:
    build.require(build.formula("!(x < 0 || x > 1)", x.dtype, x=x))
    return x


@pb.op(
    name="nn.weighted",
    pure=True,
    trusted=True,
    scalar="{weight} == 0 && {x} == {x} && {x} - {x} != 0 ? 0 : {weight} * {x}",
)
def weighted(weight: Any, x: Any, *, xp: Any, backend: pb.Backend) -> Any:
    """`weight * x`, in which a weight of 0 cancels an infinity, such as a masked class's score."""
    infinite = xp.isinf(x)
    if backend.on_host and not infinite.any():  # looking is free on the host, and spares a copy
        return weight * x
    return weight * xp.where(infinite & (weight == 0), 0, x)


weighted.backward(
    weight=lambda g, weight, x: g * pb.where(pb.isinf(x) & (weight == 0), 0, x),
    x=lambda g, weight: g * weight,
)


@pb.op(
    name="nn.saturated",
    pure=True,
    trusted=True,
    scalar="{x} < -1000 ? -1000 : {x} > 1000 ? 1000 : {x}",
)
def saturated(x: Any, *, xp: Any) -> Any:
    """`x`, no further out than where every gate is flat, so that its slope there does not count."""
    return xp.clip(x, -1000, 1000)


@pb.op(name="nn.gated", pure=True, trusted=True, scalar="({x} < -1000 ? -1000 : {x}) * {gate}")
def gated(x: Any, gate: Any, *, xp: Any, backend: pb.Backend) -> Any:
    """`x * gate` for a gate from 0 to 1. At infinity that, or its slope, would be `0 * inf`."""
    if getattr(x, "size", 1) >= backend.sweeps_from:
        steps = ("maximum", (0, 2)), ("multiply", (3, 1))
        return backend.sweep(steps, (x, gate, -1000), (4,))[0]
    return xp.maximum(x, -1000) * gate


saturated.backward(x=lambda g: g)
gated.backward(x=lambda g, gate: g * gate, gate=lambda g, x: g * saturated.apply(x))


@pb.hookimpl
def pullback_ops() -> list[pb.Op]:
    return [checked_indices, checked_probabilities, weighted, saturated, gated]


@pb.hookimpl
def pullback_cases() -> list[pb.testing.Case]:
    from pullback.testing import Case, integers, reals

    classes, probabilities = integers(2, 3, low=0, high=4), reals(2, 3, low=0.1, high=0.9)
    return [
        Case(checked_indices, classes, size=5, what="class", ignore=None).but(
            reference=lambda indices, **_: indices
        ),
        Case(checked_probabilities, probabilities).but(reference=lambda x: x),
        Case(weighted, probabilities, reals(2, 3)).but(reference=lambda weight, x: weight * x),
        Case(saturated, reals(2, 3)).but(reference=lambda x: x),
        Case(gated, reals(2, 3), probabilities).but(reference=lambda x, gate: x * gate),
    ]
