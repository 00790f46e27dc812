"""Saying why a gradient is zero or missing."""

from __future__ import annotations

from typing import Any

from pullback import _primitives as prim
from pullback._base.mode import switched
from pullback._debug import history
from pullback._engine.reverse import pull
from pullback._graph.ancestry import expose, leading_to, tracked_ancestry
from pullback._graph.export import numpy
from pullback._graph.markers import pick, stop_gradient
from pullback._graph.node import Node
from pullback._graph.tensor import Tensor
from pullback.errors import GraphError, RuleError

MAX_REASONS = 5


def explain(output: Tensor, variable: Tensor) -> str:
    """Say why the gradient of `output.sum()` in `variable` is zero or missing, or that it is not.

    It changes no `.grad`. To be told where a gradient was cut, compute `output` inside
    `with pb.detect_anomaly():`.
    """
    for role, given in (("output", output), ("variable", variable)):
        if not isinstance(given, Tensor):
            raise TypeError(f"explain: {role} must be a tensor, not a {type(given).__name__}")
    output, target = output._plain(), variable._node
    if target is None or not target.tracked:
        why = "" if variable.dtype.kind in "fc" else f", and a tensor of {variable.dtype} cannot be"
        return (
            f"No gradient: the variable is not tracked{why}. Make it a floating tensor with "
            "requires_grad=True, or call attach_grad(), before computing the output."
        )
    root = output._node
    roots = [root] if root is not None and root.tracked else []
    for node in tracked_ancestry(roots)[0]:
        expose(node)
    order = tracked_ancestry(roots)[0]
    name = history.name_of(target)
    targets = [node for node in order if node is target or history.name_of(node) == name]
    if not targets:
        return _why_unreached(output, target)
    try:
        path = leading_to(order, targets)
        with switched(tracer=None):
            gradients = pull(path, [(path[-1], _ones(output))], set(path), record=False)
    except (GraphError, RuleError) as error:
        return f"No gradient: {error}"
    if any(_is_nonzero(gradients.get(node)) for node in targets):
        return _describe([gradients[node] for node in targets if node in gradients], target)
    return _why_zero(path, gradients)


def _ones(like: Tensor) -> Tensor:
    return prim.filled(like.shape, 1, like.dtype, like.device)


def _is_nonzero(g: Tensor | None) -> bool:
    if isinstance(g, list):
        return any(map(_is_nonzero, g))
    return g is not None and bool(numpy(stop_gradient(g) != 0).any())


def _describe(parts: list[Tensor], target: Node) -> str:
    g = stop_gradient(sum(parts[1:], parts[0]))
    text = (
        f"The gradient arrives: {(g != 0).sum().item()} of {g.size} elements are not zero, and the "
        f"largest has size {abs(g).max().item():.3g}."
    )
    if target.variable is None or target.variable.request == "null":
        text += " Its .grad is not kept, though: call retain_grad() or attach_grad() on it."
    return text


def _listed(heading: str, reasons: list[str]) -> str:
    reasons = list(dict.fromkeys(reasons))
    more = [f"{len(reasons) - MAX_REASONS} more."] if len(reasons) > MAX_REASONS else []
    return "\n- ".join([heading, *reasons[:MAX_REASONS], *more])


def _why_unreached(output: Tensor, target: Node) -> str:
    name = history.name_of(target)
    cuts = [cut for cut in history.cuts.behind(output) if name in cut.variables]
    if cuts:
        heading = "No gradient: the output depends on the variable, but on the way"
        return _listed(heading, [f"{cut.how}.\n  {cut.line}" for cut in cuts])
    if output._node is not None and output._node in history.lines:
        return (
            "No gradient: the output never uses the variable, unless by way of .item(), .numpy() "
            "or a value that was computed outside detect_anomaly."
        )
    state = "never uses the variable" if output.requires_grad else "is not tracked"
    return (
        f"No gradient: as recorded, the output {state}. If it does depend on the variable, a "
        "value on the way was detached, was computed with recording paused, or is an integer or "
        "a boolean. Compute the output inside `with pb.detect_anomaly():` to be told where."
    )


def _why_zero(path: list[Node], gradients: dict[Node, Any]) -> str:
    flowing = {node for node in path if _is_nonzero(gradients.get(node))}
    on_path, reasons = set(path), []
    for node in reversed(path):
        parents = [p for p in node.inputs if isinstance(p, Node) and p in on_path]
        if node not in flowing or node.op is pick or flowing.issuperset(parents):
            continue
        if any(parent not in gradients for parent in parents):
            how = "is not differentiable in that input: its rule gives no gradient"
        elif node.op.kind == "rearrange" or node.op is prim.where:
            how = "does not take the elements that depend on it, or they cancel"
        else:
            how = "passes back zero: it is flat at these values, or the parts cancel"
        reasons.append(f"{node.op.name} {how}.{history.at(node)}")
    if not reasons:
        return "The gradient is zero: the output has no elements, or a hook replaced the gradient."
    return _listed("The gradient is zero: the output uses the variable, but", reasons)
