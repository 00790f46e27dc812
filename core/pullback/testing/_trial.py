"""A case, made ready to be called and differentiated on the default device."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback._base.trees import flatten, unflatten
from pullback._graph.op import Op
from pullback._graph.tensor import Tensor
from pullback.testing._case import Case, Sample
from pullback.testing._comparing import is_floating
from pullback.testing._gradients import Flat, of_some, random_like

EXAMPLES = 3


def has_rule(op: Op, position: int) -> bool:
    """Whether a gradient may reach this input, be it a declared zero."""
    rule = op._rules["backward"]
    return rule.joint is not None or position in rule.parts


def input_name(op: Op, position: int) -> str:
    last = len(op.inputs) - 1
    if op.variadic and position >= last:
        return f"{op.inputs[last]}[{position - last}]"
    return op.inputs[position] if position <= last else f"argument {position}"


def tensors(arrays: Sequence[Any]) -> list[Tensor]:
    return [pb.tensor(array) for array in arrays]


class Trial:
    """A case as a function of its arrays alone, which are the *inputs*.

    Args:
        order: The highest derivative to check, if not the case's own.
        limited: Its rules refuse some derivative, as one on raw arrays does. So it need not have
            forward mode, or anything that is built on that.
    """

    def __init__(self, case: Case, order: int | None = None, *, limited: bool = False) -> None:
        self.case, self.limited = case, limited
        self.order = case._order if order is None else order
        self.tolerance = case._tolerance
        self._leaves, self._structure = flatten(case._args)
        self._slots = [i for i, x in enumerate(self._leaves) if isinstance(x, Sample | np.ndarray)]
        self.samples = [self._leaves[i] for i in self._slots]
        """A sample or a fixed array for each input."""
        owners = [n for n, arg in enumerate(case._args) for _ in flatten(arg)[0]]
        self._owners = [owners[i] for i in self._slots]

    def draw(self, seed: int = 0, samples: Sequence[Any] | None = None) -> list[Any]:
        rng = np.random.default_rng(seed)

        def one(sample: Any) -> Any:
            if isinstance(sample, Sample):
                return sample.draw(rng)
            # Examples must differ, or a batching rule could take one for another. A small
            # scaling keeps an array sorted, symmetric or triangular.
            return np.array(sample * (1 - seed / 1000) if is_floating(sample) else sample)

        return [one(sample) for sample in (self.samples if samples is None else samples)]

    @functools.cached_property
    def varied(self) -> list[int]:
        """The positions of the inputs that are differentiated."""
        op = self.case._op
        return [
            i
            for i, array in enumerate(self.draw())
            if self.order and is_floating(array) and (op is None or has_rule(op, self._owners[i]))
        ]

    @functools.cached_property
    def names(self) -> list[str]:
        """What a message calls each input."""
        if op := self.case._op:
            return [input_name(op, n) for n in self._owners]
        known = _positional_names(self.case._function)
        names = [known[n] if n < len(known) else f"argument {n}" for n in self._owners]
        return [
            f"{name}[{names[:i].count(name)}]" if names.count(name) > 1 else name
            for i, name in enumerate(names)
        ]

    def arguments(self, inputs: Sequence[Any]) -> Any:
        given = dict(zip(self._slots, inputs, strict=True))
        return unflatten(self._structure, [given.get(i, x) for i, x in enumerate(self._leaves)])

    def call(self, *inputs: Tensor) -> Any:
        """Make the call, on copies that it may write to."""
        return self.case._function(*self.arguments(tensors(inputs)), **self.case._settings)

    def reference(self, *arrays: Any) -> Any:
        assert self.case._reference is not None
        arguments = self.arguments([np.copy(array) for array in arrays])
        return self.case._reference(*arguments, **self.case._settings)

    def at(
        self, inputs: Sequence[Tensor], f: Callable[..., Any] | None = None
    ) -> tuple[Flat, list[Tensor]]:
        """Give the call, or its transform `f`, as a function of the varied inputs; and those."""
        return of_some(f or self.call, inputs, self.varied), [inputs[i] for i in self.varied]

    def gradient(self, *inputs: Tensor, f: Callable[..., Any] | None = None) -> Any:
        """Give the gradients of the varied inputs, for head gradients that are always the same."""
        if not self.varied:
            return ()
        function, points = self.at(inputs, f)
        outputs, pullback = pb.vjp(function, *points)
        rng = np.random.default_rng(1)
        return pullback([random_like(rng, y) for y in outputs])

    def tangent(self, *inputs: Tensor) -> list[Tensor]:
        """Give the results' tangents, along directions that are always the same."""
        function, points = self.at(inputs)
        rng = np.random.default_rng(2)
        return pb.jvp(function, tuple(points), tuple(random_like(rng, x) for x in points))[1]

    def value_and_gradient(self, *inputs: Tensor) -> tuple[Any, Any]:
        return self.call(*inputs), self.gradient(*inputs)


def _positional_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
