"""Telling whether a rule is linear in `g` or in its tangents, as it must be to be transposed.

The rule runs on a probe. The probe is mapped, as if by a `vmap` of its own, so all that is computed
from it gets a node, comparisons included. The rule is linear if each of those ops is linear in what
depends on the probe, and adds nothing else to it. A rule that cannot be seen through is tried on
numbers instead.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pullback import _primitives as prim
from pullback._base.mode import get_mode, switched
from pullback._engine.calling import Parts, apply_rule, fit, tensor_of
from pullback._engine.hooks import NeedsReverseMode
from pullback._graph import dispatch
from pullback._graph.markers import pick, source
from pullback._graph.node import NO_SETTINGS, Node, by_serial
from pullback._graph.operands import convert
from pullback._graph.scope import Scope
from pullback._graph.tensor import PYTHON_SCALARS, Tensor, handle
from pullback._graph.watch import Watch
from pullback._primitives.indexing import dense
from pullback._registry.backend import Device
from pullback.errors import MissingRuleError, RuleError

_SAME_AT_ANY_SCALE = ("isnan", "isinf", "isfinite")


class _Unclear(Exception):
    """The graph does not show whether the rule is linear."""


Like: TypeAlias = Any
"""Anything with a `shape`, a `dtype` and a `device`."""
Linear: TypeAlias = Callable[[list[Tensor]], Sequence[Tensor | None]]


def _not_linear(node: Node, kind: str, evidence: str) -> RuleError:
    name = node.op.name
    if kind == "tangent":
        return RuleError(
            f"{name}: its tangent rule is not linear in the tangents ({evidence}), so it serves "
            f"only forward mode. Use jvp, or give {name} a backward rule of its own."
        )
    return NeedsReverseMode(
        f"{name}: its backward rule is not linear in g ({evidence}), so it serves only reverse "
        f"mode. Use grad, vjp or jacobian, or give {name} a forward-mode rule of its own."
    )


def is_visibly_linear(node: Node, kind: str, rule: Linear, likes: Sequence[Like]) -> bool:
    """Whether the graph shows that a node's rule is linear. Raise if it shows otherwise."""
    try:
        with switched(recording=True, device=node.device):
            evidence = _Probe().evidence_against(rule, likes)
    except (_Unclear, MissingRuleError):
        return False
    if evidence:
        raise _not_linear(node, kind, evidence)
    return True


def outputs_like(node: Node) -> list[Like]:
    if type(node.dtype) is not tuple:
        return [node]
    return [_Output(*each, node.device) for each in zip(node.shape, node.dtype, strict=True)]


class _Output(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    device: Device


def backward_of(
    node: Node, positions: Collection[int], apply: Callable[..., Parts] | None = None
) -> Linear:
    """Give a node's backward rule as a function from its outputs' gradients to some inputs'."""

    def gradients(heads: list[Tensor]) -> list[Tensor | None]:
        several = type(node.dtype) is tuple
        g, live = (tuple(heads), (None,) * len(heads)) if several else (heads[0], None)
        parts = apply(node, g, positions) if apply else apply_rule(node, g, live, positions)
        found = {i: fit(node, i, dense(part, node.inputs[i].shape)) for i, part in parts}
        return [found.get(i) for i in positions]

    return gradients


class _Probe(Scope):
    def __init__(self) -> None:
        super().__init__("the check that a rule is linear")
        self._dependent: set[Node] = set()
        self._seen: set[Node] = set()

    def evidence_against(self, rule: Linear, likes: Sequence[Like]) -> str:
        results = self._run(rule, [*map(self._probe, likes)])
        with switched(watch=Watch()):
            for step in self._new_steps(results):
                if evidence := self._evidence_in(step):
                    return evidence
            constants = [y for y in results if y._node not in self._dependent]
            return "" if all(map(_is_zero, constants)) else "it does not take zero to zero"

    def _probe(self, like: Like) -> Tensor:
        x = prim.zeros_for(like)
        if like.dtype.kind in "fc":
            x = dispatch.record(
                source, [x], NO_SETTINGS, like.device, x._value, traced=True, tracked=True
            )
            assert x._node is not None
            x._node.levels = (self,)
            self._dependent.add(x._node)
            self._seen.add(x._node)
        return handle(x)

    def _run(self, rule: Linear, arguments: list[Tensor]) -> list[Tensor]:
        with switched(watch=(watch := Watch())):
            results = [y for y in rule(arguments) if y is not None]
        if watch.left_graph:
            raise _Unclear
        return results

    def _new_steps(self, results: Iterable[Tensor]) -> list[Node]:
        """List, oldest first, the nodes behind `results` that depend on the probe."""
        found: list[Node] = []
        queue: list[Any] = [y._node for y in results]
        for node in queue:  # grows as it goes
            if isinstance(node, Node) and self in node.levels and node not in self._seen:
                self._seen.add(node)
                found.append(node)
                queue += node.inputs
        for node in sorted(found, key=by_serial):
            if self._positions(node) and node.op.name not in _SAME_AT_ANY_SCALE:
                self._dependent.add(node)
        return sorted(self._dependent.intersection(found), key=by_serial)

    def _positions(self, node: Node) -> list[int]:
        inputs = enumerate(node.inputs)
        return [i for i, x in inputs if isinstance(x, Node) and x in self._dependent]

    def _evidence_in(self, step: Node) -> str:
        op, positions = step.op, self._positions(step)
        if op is pick or op is source:
            return ""
        rule = op._rules["backward"]
        is_flat = not step.tracked or any(rule.parts.get(i, True) is None for i in positions)
        if is_flat or self._slope_varies(step, positions):
            return f"it applies {op.name}"
        for i, other in enumerate(step.inputs):
            is_data = op.kind and op.kind != "bilinear" and (rule.joint or rule.parts.get(i))
            is_added = is_data and i not in positions and not self._slope_reads(step, [i])
            if is_added and not _is_zero(tensor_of(other, step)):
                return f"{op.name} brings in something that is not zero"
        return ""

    def _slope_reads(self, step: Node, positions: list[int]) -> bool:
        """Whether the step's own rule, for these inputs, names a value that depends on g."""
        if step.op.kind in ("linear", "rearrange"):
            return False
        saves = step.op._saves[tuple(i in positions for i in range(len(step.inputs)))]
        return saves[-1] or any(saves[i] for i in self._positions(step))

    def _slope_varies(self, step: Node, positions: list[int]) -> bool:
        if step.op.kind == "bilinear":
            return len(positions) > 1
        if not self._slope_reads(step, positions):
            return False
        # A rule that serves all inputs at once, such as a solve's, may not use all that it names.
        ones = [prim.filled(x.shape, 1, x.dtype, x.device) for x in outputs_like(step)]
        slopes = self._run(backward_of(step, positions), ones)
        if any(
            x.op.kind is None and not x.op._rules["backward"].trusted
            for x in self._new_steps(slopes)
        ):
            raise _Unclear  # one op may compute all the gradients, from all the inputs
        is_flat = len(slopes) < len(positions)
        return is_flat or any(slope._node in self._dependent for slope in slopes)


def _is_zero(x: Any) -> bool:
    if type(x) in PYTHON_SCALARS:
        return bool(x == 0)
    if x._node is not None and _is_made_zero(x._node):
        return True
    if x._node is not None and x._node.levels:
        return False
    tracer = get_mode().tracer
    return not (dispatch.concrete(x) if tracer is None else tracer.read(x)).any()


def _is_made_zero(x: Node) -> bool:
    """Know `zeros_like(x)` and `0 * x` without a look at values, which a trace does not have."""
    while isinstance(x, Node) and x.op.kind and len(x.inputs) == 1:
        if x.op.kind != "rearrange" and x.op not in (prim.copy, prim.astype):
            return False
        (x,) = x.inputs
    if not isinstance(x, Node):
        return False
    if x.op is prim.multiply:
        return any(type(factor) in PYTHON_SCALARS and factor == 0 for factor in x.inputs)
    return x.op is prim.full and x.settings["fill"] == 0


def check_by_numbers(
    node: Node, positions: Collection[int], forward: Callable[[dict[int, Tensor]], Any]
) -> None:
    """Raise unless ⟨forward(t), g⟩ = ⟨t, rule(g)⟩, for a large random `g` and for its negative."""
    if get_mode().tracer is not None:
        return  # the trace would repeat this on every call
    rng = np.random.default_rng(0)

    def random(like: Like) -> Tensor:
        if like.dtype.kind not in "fc":
            return prim.zeros_for(like)
        values = rng.standard_normal(like.shape) * (1 + 1j if like.dtype.kind == "c" else 1)
        return convert(values, like.device, like.dtype)

    def terms(pairs: Iterable[tuple[Any, Any]]) -> Any:
        hosted = [
            [np.ravel(x._device.backend.to_host(x._value)).astype(complex) for x in pair]
            for pair in pairs
            if pair[0] is not None
        ]
        return np.concatenate([np.zeros(1), *((a.conj() * b).real for a, b in hosted)])

    likes = [*(node.inputs[i] for i in positions), *outputs_like(node)]
    coarsest = max(np.finfo(x.dtype).eps for x in likes if x.dtype.kind in "fc")
    with switched(recording=False, watch=Watch()):
        t, g = {i: random(node.inputs[i]) for i in positions}, [*map(random, outputs_like(node))]
        pushed = forward(dict(t))
        left = terms(zip(pushed if type(pushed) is tuple else (pushed,), g, strict=True))
        large = 2.0**20 if coarsest < 1e-6 else 2.0**6
        for scale in large, -large:
            try:
                pulled = backward_of(node, positions)([x * scale for x in g])
            except MissingRuleError:
                return
            right = terms(zip(pulled, t.values(), strict=True)) / scale
            allowed = max(1e-4, 8 * coarsest) * (np.linalg.norm(left) + np.linalg.norm(right))
            if abs(left.sum() - right.sum()) > allowed:
                raise _not_linear(node, "backward", "random numbers show it")
