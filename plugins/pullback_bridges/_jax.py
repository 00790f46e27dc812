"""JAX as a guest, and as a host.

JAX's complex gradients are the conjugates of ours. As a host it gets a primitive, since a
`custom_vjp` would have no forward mode, and so no `jax.hessian`.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
from jax import numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

import pullback as pb
from pullback_bridges._calls import (
    Arguments,
    Arrays,
    Call,
    Checked,
    Flattened,
    Function,
    Guest,
    Pull,
    chosen,
    closed_over,
    positions,
    replaced,
)
from pullback_bridges._pullback import mapped

_Types: TypeAlias = tuple[Any, ...]
_NARROWED = {
    np.dtype(f"{kind}{2 * n}"): f"{kind}{n}" for kind, n in zip("fciu", (4, 8, 4, 4), strict=True)
}


def _is_inexact(x: Any) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.inexact))


def _conjugated(xs: Iterable[Any]) -> Arrays:
    return [jnp.conj(x) if jnp.iscomplexobj(x) else x for x in xs]


def _exportable(x: Any) -> Any:
    if _is_inexact(x) and x.dtype.kind not in "fc":
        raise TypeError(
            f"tensors have no {x.dtype}: cast it to float32 before it crosses the bridge"
        )
    return x


class Jax(Guest):
    name, xp = "JAX", jnp

    def is_array(self, x: object) -> bool:
        return isinstance(x, jax.Array)

    def is_inexact(self, x: Any) -> bool:
        return _is_inexact(x)

    def vjp(self, f: Checked, xs: Arrays) -> tuple[Arrays, Pull, Arrays]:
        results, pull, aux = jax.vjp(f, xs, has_aux=True)
        return results, lambda gs: _conjugated(pull(_conjugated(gs))[0]), aux

    def jvp(self, f: Checked, xs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        _, pushed, aux = jax.jvp(f, (xs,), (tangents,), has_aux=True)
        return pushed, aux

    def run(
        self, f: Callable[[Arrays], Arrays], xs: Arrays, export: Callable[[Any], Any]
    ) -> Arrays:
        is_double = any(x.dtype in (np.float64, np.complex128) for x in xs)
        with jax.enable_x64(True) if is_double else contextlib.nullcontext():
            return super().run(f, xs, lambda y: export(_exportable(y)))


def _types(xs: Iterable[Any]) -> _Types:
    return tuple(jax.core.ShapedArray(x.shape, x.dtype) for x in xs)


# Its parameters: the `function`; the `types` of the results, or None if only a run can tell; and
# for a jvp, its `transpose` and the number of operands that come before the tangents.
_bridged_call = Primitive("pullback")
_bridged_call.multiple_results = True


def _bind(function: Function, operands: Arrays, types: _Types | None, transpose: Any = None) -> Any:
    return _bridged_call.bind(*operands, function=function, types=types, transpose=transpose)


def _run(*operands: Any, function: Function, types: _Types | None, **_: Any) -> Arrays:
    results = function.guest.run(function, [*map(jnp.asarray, operands)], jnp.from_dlpack)
    if types is not None and _types(results) != types:
        raise TypeError(
            f"the bridged function was to give {types}, and gave {_types(results)}. "
            "Correct `like`, or call it outside jax.jit if its shapes depend on values."
        )
    return results


def _result_types(*operands: Any, function: Function, types: _Types | None, **_: Any) -> _Types:
    if types is not None:
        return types
    rng = np.random.default_rng(0)
    made_up = [rng.uniform(0.1, 0.9, x.shape).astype(x.dtype) for x in operands]
    try:
        with np.errstate(all="ignore"):
            return tuple(function.guest.run(function, made_up, lambda y: _types([y])[0]))
    except Exception as error:
        error.add_note(
            "to_jax ran the function on made-up values, to learn the shapes of its results. "
            "Give `like=` to tell it those."
        )
        raise


def _lower(context: Any, *operands: Any, function: Function, **_: Any) -> Any:
    def run(*xs: Any) -> Arrays:
        return function.guest.run(function, [*map(np.asarray, xs)], pb.Tensor.numpy)

    call_back = functools.partial(jax.pure_callback, run, [*_types(context.avals_out)])
    return mlir.lower_fun(call_back, multiple_results=True)(context, *operands)


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], **parameters: Any) -> Any:
    results = _bridged_call.bind(*operands, **parameters)
    base, given = parameters["function"].at([*operands], results)
    wrt = base.without_witnesses(positions(lambda t: type(t) is not ad.Zero, tangents))
    used = positions(_is_inexact, results)
    zeros = [ad.Zero(jax.typeof(y).to_tangent_aval()) for y in results]
    if not wrt:
        return results, zeros
    pushed = _bind(
        base.jvp(len(given), wrt, used),
        [*given, *chosen(tangents, wrt)],
        _types(chosen(results, used)),
        (base.vjp(len(given), wrt, used), len(given)),
    )
    return results, replaced(zeros, used, pushed)


def _transpose(gs: Sequence[Any], *operands: Any, function: Any, types: _Types, **rest: Any) -> Any:
    linear = positions(ad.is_undefined_primal, operands)
    linear_types = _types(operands[i].aval for i in linear)
    transpose, count = rest["transpose"] or (None, 0)
    if linear == (*range(count, len(operands)),) and transpose:
        given = [*operands[:count]]
    else:  # a linear function has the same derivative everywhere, so take it at zero
        given = replaced(operands, linear, (jnp.zeros(x.shape, x.dtype) for x in linear_types))
        results = _bind(function, given, types) if isinstance(function, Call) else []
        base, given = function.at(given, results)
        transpose = base.vjp(len(given), linear, (*range(len(gs)),))
    gs = _conjugated(map(ad.instantiate_zeros, gs))
    gradients = _conjugated(_bind(transpose, [*given, *gs], linear_types))
    return replaced([None] * len(operands), linear, gradients)


def _batch(operands: Arrays, axes: Sequence[int | None], **parameters: Any) -> Any:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    types, (transpose, count) = parameters["types"], parameters["transpose"] or (None, 0)
    if transpose and all(axis == 0 for axis in axes[count:]):
        transpose = mapped(transpose, [*axes[:count], *[0] * len(types)]), count
    else:
        transpose = None
    types = types and tuple(x.update(shape=(size, *x.shape)) for x in types)
    results = _bind(mapped(parameters["function"], axes), [*operands], types, transpose)
    return results, [0] * len(results)


_bridged_call.def_impl(_run)
_bridged_call.def_abstract_eval(_result_types)
mlir.register_lowering(_bridged_call, _lower)
ad.primitive_jvps[_bridged_call] = _jvp
ad.primitive_transposes[_bridged_call] = _transpose
batching.primitive_batchers[_bridged_call] = _batch


def host(f: Callable[..., Any], guest: Guest, like: Callable[..., Any] | None) -> Any:
    @functools.wraps(f, updated=())
    def bridged(*args: Any, **kwargs: Any) -> Any:
        arguments = Arguments(
            (args, kwargs), lambda x: isinstance(x, jax.Array | np.ndarray), jax.tree
        )
        operands = [_exportable(jnp.asarray(x)) for x in arguments.take_arrays()]
        flat, has_doubles, types = Flattened(f, arguments, guest), jax.config.jax_enable_x64, None

        def in_jax_dtypes(xs: Arrays) -> Arrays:
            try:
                ys = flat(xs)
            except jax.errors.TracerArrayConversionError as error:
                raise closed_over(Jax.name) from error
            return [y if has_doubles else y.astype(_NARROWED.get(y.dtype, y.dtype)) for y in ys]

        if like is not None:
            promised = Flattened(like, arguments, Jax())
            types, flat.structure = _types(jax.eval_shape(promised, operands)), promised.structure
        results = _bind(Call(flat.name, guest, in_jax_dtypes), operands, types)
        return pb.tree.unflatten(flat.structure, results)

    return bridged
