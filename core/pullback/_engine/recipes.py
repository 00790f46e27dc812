"""An elementwise op as steps of a backend's `sweep`: one ufunc, or those of its `scalar`."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from pullback import _primitives as prim
from pullback._base.formulas import parse_expression
from pullback._graph.kernels import is_replaced

if TYPE_CHECKING:
    from pullback._graph.op import Op, Settings
    from pullback._registry.backend import Device, SweepStep

_DTYPES = frozenset(map(np.dtype, "?fdFD"))
_LOGICAL = ("logical_and", "logical_or", "logical_not")


class Recipe:
    """An op for operands of certain dtypes. Its last step gives the result.

    A step reads an operand by its position, an earlier step by the complement of its position,
    and a constant as a NumPy scalar.
    """

    __slots__ = ("dtype", "op", "settings", "steps")

    def __init__(self, op: Op, settings: Settings, dtype: np.dtype[Any]) -> None:
        self.op, self.settings, self.dtype = op, settings, dtype
        self.steps: list[tuple[Any, tuple[Any, ...]]] = []

    def add(self, function: object, *operands: object) -> int:
        self.steps.append((function, operands))
        return -len(self.steps)


def recipe_of(op: Op, kinds: tuple[Any, ...], settings: Settings, device: Device) -> Recipe | None:
    """`kinds` has the dtype of each array, and the class of each Python number."""
    if settings and op is not prim.astype:
        return None
    known, key = op._calls["recipes"], (device, kinds, settings.get("dtype", ""))
    if key not in known:
        known[key] = _write(op, kinds, settings, device)
    recipe: Recipe | None = known[key]
    return recipe


def _write(op: Op, kinds: tuple[Any, ...], settings: Settings, device: Device) -> Recipe | None:
    is_ufunc = op.forward is None and isinstance(getattr(np, op.name, None), np.ufunc)
    is_step = is_ufunc or op is prim.where or op is prim.astype
    if not (op.trusted and op.pure and (is_step or op.scalar)) or is_replaced(op, device.backend):
        return None
    if not all(isinstance(kind, type) or kind in _DTYPES for kind in kinds):
        return None
    backend = device.backend
    samples = [
        x(1) if isinstance(x, type) else backend.from_host(np.ones(1, x), device) for x in kinds
    ]
    try:  # asking the kernel saves restating its rules of promotion
        dtype = op._kernels[device](*samples, **settings).dtype
    except (AttributeError, TypeError):  # several results, or an error that the op will raise
        return None
    recipe = Recipe(op, settings, dtype)
    if is_step:
        recipe.add(dtype if op is prim.astype else op.name, *range(len(kinds)))
    elif dtype.kind != "f" or not _add_expression(recipe, kinds):
        return None
    return recipe if dtype in _DTYPES else None


def _add_expression(recipe: Recipe, kinds: tuple[Any, ...]) -> bool:
    """It is computed in the dtype of the result. Say whether NumPy has all its functions."""
    dtype = recipe.dtype

    @functools.cache
    def value(tree: tuple[Any, ...]) -> tuple[Any, bool]:
        """Give what stands for it in a step, and whether it is a truth value."""
        name, *parts = tree
        if name == "number":
            return dtype.type(parts[0]), False
        if name == "input":
            is_cast = isinstance(kind := kinds[parts[0]], type) or kind != dtype
            return recipe.add(dtype, parts[0]) if is_cast else parts[0], False
        if name == "where":
            return recipe.add(name, truth(parts[0]), *map(number, parts[1:])), False
        gives_truth = any(loop.endswith("d->?") for loop in getattr(np, name).types)
        return recipe.add(name, *map(truth if name in _LOGICAL else number, parts)), gives_truth

    def number(tree: tuple[Any, ...]) -> Any:
        x, is_truth = value(tree)
        return recipe.add(dtype, x) if is_truth else x

    def truth(tree: tuple[Any, ...]) -> Any:
        x, is_truth = value(tree)
        return x if is_truth else recipe.add("not_equal", x, dtype.type(0))

    try:
        result = number(parse_expression(str(recipe.op.scalar), recipe.op.inputs))
    except (AttributeError, ValueError):
        return False
    return type(result) is int and result == -len(recipe.steps) < 0


@functools.lru_cache(1024)
def joined(
    calls: tuple[tuple[Recipe, tuple[int, ...]], ...], input_count: int, kept: tuple[int, ...]
) -> tuple[tuple[SweepStep, ...], tuple[int, ...], list[Any]]:
    """Give the steps and the outputs of a sweep, and the constants that follow its inputs.

    A call's operand is the position of an input, or the complement of an earlier call's.
    """
    parts = [x for recipe, _ in calls for _, operands in recipe.steps for x in operands]
    constants = [x for x in parts if type(x) is not int]
    next_constant, first_step = (
        iter(range(input_count, input_count + len(constants))),
        input_count + len(constants),
    )
    steps: list[SweepStep] = []
    results: list[int] = []
    for recipe, operands in calls:
        given, start = [n if n >= 0 else results[~n] for n in operands], first_step + len(steps)
        for function, own in recipe.steps:
            numbers = (
                next(next_constant) if type(x) is not int else given[x] if x >= 0 else start + ~x
                for x in own
            )
            steps.append((function, tuple(numbers)))
        results.append(first_step + len(steps) - 1)
    return tuple(steps), tuple(results[n] for n in kept), constants
