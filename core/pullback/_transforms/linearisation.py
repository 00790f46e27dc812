"""A function's graph at one point, through which any number of vectors can be sent either way."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from pullback import _primitives as prim
from pullback._base.mode import get_mode, switched
from pullback._base.trees import flatten, unflatten
from pullback._engine.hooks import check_forward_mode
from pullback._engine.reverse import pull
from pullback._engine.tangents import push
from pullback._graph.markers import stop_gradient
from pullback._graph.node import Node
from pullback._graph.tensor import Tensor, is_tracked
from pullback._imperative.backward import own_memory
from pullback._transforms.arguments import split_aux
from pullback._transforms.differentiating import Differentiation


class Linearisation:
    """Make it, `run` the function once, and then `push` or `pull`."""

    def __init__(self, transform: str, primals: Any, beside: Any = ()) -> None:
        self._call = Differentiation(transform, primals, beside)
        self.in_structure = self._call.structure
        self.sources = self._call.sources

    def run(self, function: Callable[[Any], Any], has_aux: bool = False) -> None:
        call = self._call
        try:
            result, aux = split_aux(call.transform, call.run(function), has_aux)
            leaves, self.out_structure = flatten(result)
            self.outputs = [call.as_output(leaf) for leaf in leaves]
            self._order, self._tracked_outside = call.path(self.outputs)
            # Outputs are looked at one by one only if some of them are tracked outside.
            each = None if self._tracked_outside else False
            self._results = call.leave([call.as_output(y) for y in self.outputs], each)
            self.aux = call.leave_tree(aux)
        finally:
            call.finish()

    def results(self) -> Any:
        """What the function returned, as its caller should see it."""
        return unflatten(self.out_structure, self._results)

    def _must_record(self, vectors: Iterable[Tensor]) -> bool:
        record = get_mode().recording and (self._tracked_outside or any(map(is_tracked, vectors)))
        if record:
            self._call.abandoned = False
            if not self._tracked_outside:
                self._call.seal(self.outputs)
        return record

    def push(self, seeds: dict[Node, Tensor]) -> list[Tensor]:
        """Give the tangent of each output, for the tangents of some sources."""
        check_forward_mode(self._call.transform, self._order)
        record = self._must_record(seeds.values())
        seeds = {node: t if record else stop_gradient(t) for node, t in seeds.items()}
        nodes = [y._node for y in self.outputs]
        with self._call.reopened():
            found = push(self._order, seeds, set(filter(None, nodes)), record=record)
            return collected(found, nodes, self.outputs, record)

    def pull(self, seeds: list[tuple[Node, Tensor]]) -> list[Tensor]:
        """Give the gradient of each source, for the gradients of some outputs."""
        record = self._must_record(g for _, g in seeds)
        with self._call.reopened():
            found = pull(self._order, seeds, set(self.sources), record=record)
            return collected(found, self.sources, self.sources, record)


def collected(found: dict[Any, Tensor], keys: Any, likes: Any, record: bool) -> list[Tensor]:
    """Give tensors that share no memory, with zeros for what was not reached."""
    with switched(recording=record):
        boxes = [
            [found[key] if key in found else prim.zeros_for(like)]
            for key, like in zip(keys, likes, strict=True)
        ]
        found.clear()
        return [own_memory(box) for box in boxes]
