"""`jvp` and `hvp`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, overload

from pullback._base.trees import flatten_like, unflatten
from pullback._transforms.arguments import check_callable, tangent_for
from pullback._transforms.linearisation import Linearisation
from pullback._transforms.reverse_mode import grad
from pullback._transforms.signatures import Aux, Tree


def _jvp(transform: str, f: Any, primals: Any, tangents: Any, has_aux: bool) -> tuple[Any, ...]:
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError(
            f"{transform} takes the primals and the tangents as tuples, with one entry for each "
            f"argument: pb.{transform}(f, (x,), (v,))"
        )
    line = Linearisation(transform, tuple(primals), tangents)
    given = flatten_like(line.in_structure, tangents, f"{transform}: the tuple of tangents")
    seeds = {n: tangent_for(transform, n, t) for n, t in zip(line.sources, given, strict=True)}
    line.run(lambda arguments: f(*arguments), has_aux)
    results = line.results(), unflatten(line.out_structure, line.push(seeds))
    return (*results, line.aux) if has_aux else results


@overload
def jvp(
    f: Callable[..., Tree],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    has_aux: Literal[False] = False,
) -> tuple[Tree, Tree]: ...
@overload
def jvp(
    f: Callable[..., tuple[Tree, Aux]],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    has_aux: Literal[True],
) -> tuple[Tree, Tree, Aux]: ...
@overload
def jvp(
    f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]: ...
def jvp(
    f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Return `f(*primals)` and its derivative along `tangents`, and then `aux` with `has_aux`.

    Each tangent has the structure and the shapes of its primal.
    """
    check_callable("jvp", f)
    return _jvp("jvp", f, primals, tangents, has_aux)


def hvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """Return the Hessian of the scalar `f` at `primals` times `tangents`, without building it.

    The result has the structure of the one primal, or is a tuple if there are several.
    """
    check_callable("hvp", f)
    count = len(primals) if isinstance(primals, tuple | list) else 1
    gradient = grad(f, 0 if count == 1 else tuple(range(count)))
    return _jvp("hvp", gradient, primals, tangents, False)[1]
