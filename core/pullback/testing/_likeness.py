"""Holding a built-in function to what NumPy's result is, apart from its values.

Later code depends on all of it: memory order decides whether `reshape` is a view, and so where a
write lands. Only the table's rows for NumPy's functions promise it, and only on the CPU.
"""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import pullback as pb
from pullback._base.trees import flatten
from pullback._graph.tensor import Tensor
from pullback._ops.layout import strides_of
from pullback.errors import TrackingError
from pullback.testing._case import Sample
from pullback.testing._table import Row
from pullback.testing._trial import Trial, tensors

Function = Callable[..., Any]
Traits = dict[str, Any]


class Variant(NamedTuple):
    """Inputs for a row: the arrays to pass, and the view to take of each inside the function."""

    name: str
    arrays: list[Any]
    view: Function = lambda x: x


def check_likeness(trial: Trial) -> None:
    """Give NumPy's kinds of result, whatever the inputs' memory order, axes and dtype."""
    for variant in (*_layouts("", trial.draw()), *_other_inputs(trial)):
        _compare(trial, variant, {"eager": lambda f, arrays: f(*tensors(arrays))})


def check_likeness_in_transforms(trial: Trial) -> None:
    """Give them too while tracked, differentiated, mapped or compiled."""
    for variant in _layouts("", trial.draw()):
        _compare(trial, variant, TRANSFORMS)


LIKENESS = {"likeness": check_likeness, "likeness_in_transforms": check_likeness_in_transforms}


def promises_likeness(trial: Trial) -> bool:
    is_numpys = isinstance(trial.case, Row) and not trial.case.name.startswith("special.")
    return is_numpys and np.__version__.startswith("2.4.")  # older and newer ones differ


def _compare(trial: Trial, variant: Variant, ways: dict[str, Function]) -> None:
    case: Any = trial.case
    if any(word in variant.name for word in case.unlike):
        return
    traits: Traits = {}

    def call(function: Function, *given: Any) -> Any:
        inputs = [variant.view(x) for x in given]
        result = function(*trial.arguments(inputs), **case._settings)
        traits.update(_traits(result, inputs, "the result"))
        arrays = filter(_is_array, flatten(result)[0])
        traits["which results take a write"] = list(map(_takes_a_write, arrays))
        return 0.0

    try:
        with warnings.catch_warnings(action="error"):
            call(case._reference, *(x.copy("K") for x in variant.arrays))
    except Exception:
        return  # NumPy does not take these inputs
    expected = traits.copy()
    for way, run in ways.items():
        if way == "vmap" and not all(x.ndim for x in variant.arrays):
            continue  # the examples of a vector are scalars
        traits.clear()
        try:
            with warnings.catch_warnings(action="ignore"):
                run(lambda *given: call(case._function, *given), variant.arrays)
        except TrackingError:
            if case._data_dependent and way in ("vmap", "pure jit"):
                continue
            raise
        for key, wanted in expected.items():
            if traits.get(key) != wanted:
                raise AssertionError(
                    f"{way}, with {variant.name} inputs, {key}: got {traits.get(key)!r}, and "
                    f"NumPy gives {wanted!r}"
                )


def _tracked(f: Function, arrays: Sequence[Any]) -> None:
    f(*(pb.tensor(x, requires_grad=x.dtype.kind in "fc").copy("K") for x in arrays))


def _differentiated(f: Function, arrays: Sequence[Any]) -> None:
    pb.grad(f, [i for i, x in enumerate(arrays) if x.dtype.kind in "fc"])(*tensors(arrays))


def _mapped(f: Function, arrays: Sequence[Any]) -> None:
    pb.vmap(f, axis_size=1)(*(x[None] for x in tensors(arrays)))


TRANSFORMS: dict[str, Function] = {
    "tracked": _tracked,
    "grad": _differentiated,
    "vmap": _mapped,
    "jit": lambda f, arrays: pb.jit(f)(*tensors(arrays)),
    "pure jit": lambda f, arrays: pb.jit(f, pure=True)(*tensors(arrays)),
}


def _is_array(x: Any) -> bool:
    return isinstance(x, Tensor | np.ndarray) and not np.isscalar(x) and x.size > 0


def _traits(result: Any, inputs: Sequence[Any], name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(result, tuple | list):
        kind = "list" if isinstance(result, list) else getattr(result, "_fields", "tuple")
        yield f"the type and length of {name}", (kind, len(result))
        for i, item in enumerate(result):
            yield from _traits(item, inputs, f"{name}[{i}]")
        return
    yield f"np.isscalar of {name}", np.isscalar(result)
    if hasattr(result, "dtype"):
        yield f"the dtype and shape of {name}", (result.dtype, result.shape)
    if _is_array(result):
        shared = [i for i, x in enumerate(inputs) if np.may_share_memory(result, x)]
        yield f"the inputs that {name} is a view of", shared
        yield f"the layout of {name}", _layout(result)


def _layout(x: Any) -> str:
    """Spell the axes from the slowest to the fastest, with "|" wherever memory has a gap.

    A reshape is a view if it joins only axes that stand side by side and in order.
    """
    value = x._value if isinstance(x, Tensor) else x
    strides = value.strides if isinstance(value, np.ndarray) else strides_of(x)  # or it is traced
    axes = sorted((i for i in range(x.ndim) if x.shape[i] > 1), key=lambda i: abs(strides[i]))
    spelled, dense = "", x.dtype.itemsize
    for axis in axes:
        spelled = str(axis) + "|" * (strides[axis] != dense) + spelled
        dense = strides[axis] * x.shape[axis]
    return spelled


def _takes_a_write(x: Any) -> bool:
    try:
        x[...] = x.copy()
    except (ValueError, DeprecationWarning):  # for `broadcast_arrays`, NumPy only warns
        return False
    return True


def _layouts(name: str, arrays: list[Any]) -> Iterator[Variant]:
    yield Variant(f"{name}C-ordered", [x.copy("C") for x in arrays])
    yield Variant(f"{name}F-ordered", [x.copy("F") for x in arrays])
    spread = [np.repeat(x.T[::-1], 2, axis=0) if x.ndim else x for x in arrays]
    yield Variant(f"{name}strided", spread, lambda x: x[::-2].T if x.ndim else x)


def _other_inputs(trial: Trial) -> Iterator[Variant]:
    arrays = trial.draw()
    if len(arrays) > 1:
        yield Variant("mixed", [x.copy("CF"[i % 2]) for i, x in enumerate(arrays)])
    yield Variant("integer", [x.astype(np.int32) if x.dtype.kind == "f" else x for x in arrays])
    if stacks := _reshaped(trial, lambda shape: shape and (2, *shape)):
        yield from _layouts("stacked ", stacks)
    if points := _reshaped(trial, lambda shape: ()):
        yield Variant("0-d", points)
        yield Variant("scalar", points, lambda x: x[()])


def _reshaped(trial: Trial, change: Function) -> list[Any]:
    samples = [
        dataclasses.replace(x, shape=change(x.shape)) if isinstance(x, Sample) else x
        for x in trial.samples
    ]
    try:
        return trial.draw(0, samples)
    except Exception:  # a sample's `then` needs its own shape
        return []
