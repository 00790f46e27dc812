"""`grad`, `value_and_grad` and `vjp`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Literal, overload

from pullback._base.trees import flatten_like, unflatten
from pullback._engine.reverse import pull
from pullback._graph.tensor import Tensor, as_objective
from pullback._imperative.backward import head_for
from pullback._transforms.arguments import check_callable, select_arguments, split_aux
from pullback._transforms.differentiating import Differentiation
from pullback._transforms.linearisation import Linearisation, collected
from pullback._transforms.signatures import Aux, Differentiated, P, Pullback, Transformed, Tree
from pullback._transforms.transformed import transformed


def _scalar(call: Differentiation, result: Tensor) -> Tensor:
    if type(result) is not Tensor and isinstance(result, tuple | list | dict | None):
        raise TypeError(
            f"{call.transform} needs a function that returns a scalar, but this one returned "
            f"{type(result).__name__}. Use has_aux=True to return more, or pb.jacobian."
        )
    value = call.as_output(result)
    if value.shape:
        raise NotScalarError(
            f"{call.transform} needs a function that returns a scalar, but this one returned "
            f"shape {value.shape}. Sum it, or use pb.jacobian or pb.vjp."
        )
    if value.dtype.kind == "c":
        raise TypeError(
            f"{call.transform} needs a real result, but this one is {value.dtype}. Take its real "
            "part or its absolute value, or use pb.vjp."
        )
    return value


class NotScalarError(TypeError, ValueError):
    pass


def _value_and_grad(
    transform: str, f: Any, argnums: Any, has_aux: bool, args: Any, kwargs: Any
) -> tuple[Tensor, Any, Any]:
    function, primals = select_arguments(transform, f, argnums, args, kwargs)
    call = Differentiation(transform, primals, args)
    del primals
    try:
        value, aux = split_aux(transform, call.run(function), has_aux)
        value = _scalar(call, value)
        order, tracked_outside = call.path([value])
        seeds = [(value._node, head_for(value, None))] if value._node is not None else []
        free_from = math.inf if tracked_outside else call.since
        found = pull(order, seeds, set(call.sources), record=tracked_outside, free_from=free_from)
        gradients = collected(found, call.sources, call.sources, tracked_outside)
        (value,) = call.leave([value], tracked_outside)
        return as_objective(value), call.leave_tree(aux), unflatten(call.structure, gradients)
    finally:
        call.finish()


@overload
def value_and_grad(
    f: Callable[Concatenate[Any, P], Any],
) -> Differentiated[P, tuple[Tensor, Any]]: ...
@overload
def value_and_grad(
    f: Callable[Concatenate[Any, P], tuple[Any, Aux]], *, has_aux: Literal[True]
) -> Differentiated[P, tuple[tuple[Tensor, Aux], Any]]: ...
@overload
def value_and_grad(f: Callable[P, Any], *, has_aux: bool) -> Transformed[P, tuple[Any, Any]]: ...
@overload
def value_and_grad(
    f: Callable[P, Any], argnums: int | Sequence[int], has_aux: bool = False
) -> Transformed[P, tuple[Any, Any]]: ...
def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Make a function that returns `(f(...), gradient)`. See `grad`."""
    check_callable("value_and_grad", f)

    def value_and_gradient(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        value, aux, gradient = _value_and_grad("value_and_grad", f, argnums, has_aux, args, kwargs)
        return ((value, aux) if has_aux else value), gradient

    return transformed(value_and_gradient, value_and_grad, f, argnums, has_aux)


@overload
def grad(f: Callable[Concatenate[Any, P], Any]) -> Differentiated[P, Any]: ...
@overload
def grad(
    f: Callable[Concatenate[Any, P], tuple[Any, Aux]], *, has_aux: Literal[True]
) -> Differentiated[P, tuple[Any, Aux]]: ...
@overload
def grad(f: Callable[P, Any], *, has_aux: bool) -> Transformed[P, Any]: ...
@overload
def grad(
    f: Callable[P, Any], argnums: int | Sequence[int], has_aux: bool = False
) -> Transformed[P, Any]: ...
def grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Make a function that returns the gradient of `f`, whose result is a real scalar.

    Args:
        argnums: The position of the argument to differentiate, or a tuple of positions. It may be
            nested lists, tuples and dicts, and the gradient has the same structure.
        has_aux: `f` returns `(result, aux)`, and the new function `(gradient, aux)`.
    """
    check_callable("grad", f)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        _, aux, gradient = _value_and_grad("grad", f, argnums, has_aux, args, kwargs)
        return (gradient, aux) if has_aux else gradient

    return transformed(gradient, grad, f, argnums, has_aux)


@overload
def vjp(
    f: Callable[..., Tree], *primals: Any, has_aux: Literal[False] = False
) -> tuple[Tree, Pullback]: ...
@overload
def vjp(
    f: Callable[..., tuple[Tree, Aux]], *primals: Any, has_aux: Literal[True]
) -> tuple[Tree, Pullback, Aux]: ...
@overload
def vjp(f: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]: ...
def vjp(f: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Return `(f(*primals), pullback)`, and then `aux` with `has_aux`.

    `pullback(g)` takes a gradient of the result's structure, and returns a tuple with one for
    each primal. It may be called any number of times.
    """
    check_callable("vjp", f)
    line = Linearisation("vjp", primals)
    line.run(lambda arguments: f(*arguments), has_aux)

    def pullback(g: Any) -> tuple[Any, ...]:
        parts = flatten_like(line.out_structure, g, "the gradient given to vjp's pullback")
        heads = [(y._node, head_for(y, part)) for y, part in zip(line.outputs, parts, strict=True)]
        gradients = line.pull([(node, head) for node, head in heads if node is not None])
        return tuple(unflatten(line.in_structure, gradients))

    return (line.results(), pullback, line.aux) if has_aux else (line.results(), pullback)
