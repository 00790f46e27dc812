"""Carrying Taylor series up the graph, one order at a time.

Along a curve x(t), a node y = op(x) obeys y' = J(x) x'. The right side is what the op's rule
computes, so running the rule once records a small graph for y'. Coefficient k of y is then
coefficient k - 1 of that graph, divided by k, and it needs only coefficients that are known. The
graph's own nodes are expanded in the same way, and equal nodes are merged, so that most families
close after a step or two: sin needs cos, which needs sin. No op has to say more than its rule.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pullback import _primitives as prim
from pullback._base.mode import get_mode, switched
from pullback._engine.calling import apply_rule, tensor_of
from pullback._engine.tangents import push, tangent_of
from pullback._engine.varying import Varying
from pullback._graph.ancestry import tracked_ancestry
from pullback._graph.markers import pick, start_tracking
from pullback._graph.node import Node, is_recorded, next_serial
from pullback._graph.rules import has_foreign_tangent, has_own_rules
from pullback._graph.tensor import PYTHON_SCALARS, Tensor
from pullback._graph.watch import Watch
from pullback._primitives.partial import Masked

Coefficient = Any
"""A tensor, a tuple of them for a node of several outputs, or None for zero."""


class Series:
    """The Taylor coefficients of one node that varies. Coefficient 0 is its value."""

    def __init__(self, node: Node, inputs: list[Series | None]) -> None:
        self.node = node
        self.inputs = inputs
        """None for an input that does not vary."""
        self.terms: list[Coefficient] = [None]
        self.next_term: Callable[[int], Coefficient] = lambda k: None

    def __getitem__(self, k: int) -> Coefficient:
        if k == 0 and self.terms[0] is None:
            self.terms[0] = tensor_of(self.node, self.node)
        return self.terms[k]

    def extend_to(self, order: int) -> None:
        while len(self.terms) <= order:
            self.terms.append(self.next_term(len(self.terms)))

    def input_term(self, position: int, k: int) -> Coefficient:
        if (series := self.inputs[position]) is not None:
            return series[k]
        return None if k else tensor_of(self.node.inputs[position], self.node)


def _total(terms: Iterable[Coefficient]) -> Coefficient:
    present = [term for term in terms if term is not None]
    return functools.reduce(prim.add.apply, present) if present else None


def _scaled(term: Coefficient, factor: float) -> Coefficient:
    if type(term) is tuple:
        return tuple(_scaled(part, factor) for part in term)
    return term if term is None or factor == 1 else term * factor


def _fitted(term: Coefficient, node: Node) -> Coefficient:
    if term is not None and term.shape != node.shape:
        term = prim.broadcast_to.apply(term, shape=node.shape)
    return None if term is None else prim.cast(term, node.dtype)


class Expansion:
    """The series of all the nodes that depend on some sources, each moving along a line."""

    def __init__(self, directions: dict[Node, Tensor]) -> None:
        self.series: dict[Node, Series] = {}
        self._by_recipe: dict[Any, Series] = {}
        self._rates: dict[Series, Tensor] = {}
        self._ones: dict[Any, Tensor] = {}
        for source, direction in directions.items():
            self.series[source] = Series(source, [])
            self.series[source].terms.append(direction)

    def schedule(self, order: list[Node], detours: Mapping[Node, Node] = {}) -> list[Series]:
        """Give the series of the nodes that vary, of those listed oldest first."""
        found = []
        for node in order:
            if detours.get(node) in self.series:
                self.series[node] = self.series[detours[node]]
            elif node not in self.series:
                inputs = [self.series.get(p) if is_recorded(p) else None for p in node.inputs]
                if not any(series is not None for series in inputs):
                    continue
                recipe = _recipe(node, inputs)
                if recipe not in self._by_recipe:
                    self._by_recipe[recipe] = series = Series(node, inputs)
                    series.next_term = self._recurrence(series)
                self.series[node] = self._by_recipe[recipe]
            found.append(self.series[node])
        return found

    def close(self) -> None:
        """Break the cycles between each series and its recurrence."""
        for series in self.series.values():
            series.__dict__.clear()

    def _recurrence(self, series: Series) -> Callable[[int], Coefficient]:
        node, op = series.node, series.node.op
        if op is pick:
            position = node.settings["position"]
            return lambda k: (terms := series.input_term(0, k)) and terms[position]
        if not has_own_rules(op):
            if op is prim.add:
                return lambda k: _fitted(_total(x[k] for x in series.inputs if x), node)
            if op is prim.multiply or (op.kind == "bilinear" and len(node.inputs) == 2):
                return functools.partial(_product_term, series)
            if op is prim.divide:
                return functools.partial(_quotient_term, series)
        if _has_constant_jacobian(series):
            return functools.partial(_linear_term, series)

        rate_graph = functools.cache(lambda: self._rate_graph(series))

        def integrated(k: int) -> Coefficient:
            schedule, rates = rate_graph()
            for each in schedule:
                each.extend_to(k - 1)
            terms = tuple(rate(k - 1) for rate in rates)
            return _scaled(terms if type(node.dtype) is tuple else terms[0], 1 / k)

        return integrated

    def _rate_graph(self, series: Series) -> tuple[list[Series], list[Callable[[int], Any]]]:
        """Record the node's rate of change. Give its schedule, and its terms for each output."""
        since = next_serial()
        with switched(recording=True):
            rates = [None if x is None else self._rate(x) for x in series.inputs]
            result = self._elementwise_rate(series.node, rates)
            if result is None:
                result = _tangent(series.node, rates)
        outputs = result if type(result) is tuple else (result,)
        roots = [y._node for y in outputs if y is not None and y._node is not None]
        order = tracked_ancestry([root for root in roots if root.tracked], since)[0]
        used = [rate._node for rate in rates if rate is not None and rate._node is not None]
        return self.schedule(used + order), [self._terms_of(y) for y in outputs]

    def _terms_of(self, tensor: Tensor | None) -> Callable[[int], Coefficient]:
        def term(k: int) -> Coefficient:
            if k == 0 or tensor is None:
                return tensor
            return self.series[tensor._node][k] if tensor._node in self.series else None

        return term

    def _rate(self, series: Series) -> Tensor:
        """Stand for x', with the value x₁ and the series that x's own implies."""
        if series not in self._rates:
            first = series[1]
            rate = start_tracking(prim.zeros_for(series.node) if first is None else first)
            assert rate._node is not None
            self._rates[series] = rate
            self.series[rate._node] = derived = Series(rate._node, [])
            derived.next_term = lambda k: _scaled(series[k + 1], k + 1)
        return self._rates[series]

    def _elementwise_rate(self, node: Node, rates: list[Tensor | None]) -> Coefficient:
        """Give Σ slope · x'. The slopes depend on x alone, so they can merge across orders."""
        dtypes = [node.dtype, *(rate.dtype for rate in rates if rate is not None)]
        if node.op.kind != "elementwise" or any(getattr(d, "kind", "c") == "c" for d in dtypes):
            return None
        like = (node.shape, node.dtype, node.device)
        if like not in self._ones:
            self._ones[like] = prim.filled(node.shape, 1, node.dtype, node.device)
        varying = {i for i, rate in enumerate(rates) if rate is not None}
        ones = self._ones[like]
        with switched(watch=(watch := Watch())):
            if not has_own_rules(node.op):
                slopes = apply_rule(node, ones, None, varying)
            else:  # forward mode knows which of the user's rules to use, and checks it
                found = {
                    i: tangent_of(node, {i: _like(ones, node.inputs[i])}, Varying())
                    for i in varying
                }
                slopes = [(i, slope) for i, slope in found.items() if slope is not None]
        if watch.left_graph or any(type(slope) not in (Tensor, Masked) for _, slope in slopes):
            return None
        terms = (
            prim.where.apply(slope.mask, slope.g * rates[i], 0)
            if type(slope) is Masked
            else slope * rates[i]
            for i, slope in slopes
        )
        return _fitted(_total(terms), node)


def _recipe(node: Node, inputs: list[Series | None]) -> Any:
    """A key that is equal only for nodes that are the same function of time."""
    if not node.op.pure:
        return node
    operands = [
        series or (repr(x) if type(x) in PYTHON_SCALARS else id(x))
        for series, x in zip(inputs, node.inputs, strict=True)
    ]
    settings = [
        repr(value) if type(value) in PYTHON_SCALARS else id(value)
        for value in node.settings.values()
    ]
    return node.op, *operands, *node.settings, *settings


def _like(ones: Tensor, node: Node) -> Tensor:
    is_alike = (ones.shape, ones.dtype) == (node.shape, node.dtype)
    return ones if is_alike else prim.filled(node.shape, 1, node.dtype, node.device)


def _has_constant_jacobian(series: Series) -> bool:
    op = series.node.op
    if op.kind in ("linear", "rearrange") and not has_own_rules(op):
        return True
    if has_foreign_tangent(op):
        return False  # nothing says what that rule reads
    varying = tuple(x is not None for x in series.inputs)
    reads = op._saves[varying]
    return op.pure and not any(r and v for r, v in zip(reads, (*varying, True), strict=True))


def _tangent(node: Node, tangents: list[Coefficient]) -> Coefficient:
    seeds = {p: t for p, t in zip(node.inputs, tangents, strict=True) if t is not None}
    return push([node], seeds, {node}, record=get_mode().recording).get(node) if seeds else None


def _linear_term(series: Series, k: int) -> Coefficient:
    return _tangent(series.node, [None if x is None else x[k] for x in series.inputs])


def _product_term(series: Series, k: int) -> Coefficient:
    node, (left, right) = series.node, series.inputs
    pairs: Iterable[tuple[Coefficient, Coefficient]]
    if left is None or right is None:
        pairs = [(series.input_term(0, k if left else 0), series.input_term(1, k if right else 0))]
    else:
        pairs = zip(
            [left[0], *left.terms[1 : k + 1]], [*right.terms[k:0:-1], right[0]], strict=True
        )
    apply, settings = node.op.apply, node.settings
    products = [apply(a, b, **settings) for a, b in pairs if a is not None and b is not None]
    return _fitted(_total(products), node)


def _quotient_term(series: Series, k: int) -> Coefficient:
    """From a = out · b."""
    pairs = ((series.input_term(1, j), series[k - j]) for j in range(1, k + 1))
    known = _total(b * out for b, out in pairs if b is not None and out is not None)
    rest = _total([series.input_term(0, k), None if known is None else -known])
    return _fitted(None if rest is None else rest / series.input_term(1, 0), series.node)
