"""Adding up the gradients that arrive at each node, and their masks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pullback import _primitives as prim
from pullback._base.annotations import DTypeLike
from pullback._graph import dispatch
from pullback._graph.node import Node
from pullback._graph.operands import Operand
from pullback._graph.ownership import is_sole_owner
from pullback._graph.tensor import Tensor, handle
from pullback._primitives.indexing import dense
from pullback._primitives.partial import Cleared, Masked, Product, Selected


class Cotangents:
    """The gradients, and the masks, of the nodes that the walk has yet to visit."""

    __slots__ = ("live", "pending", "products", "readers", "skipped_a_mask")

    def __init__(self, readers: Callable[[Node], bool] | None) -> None:
        self.pending: dict[Node, Any] = {}
        self.live: dict[Node, Any] = {}
        """A node that has a gradient and no mask is live everywhere."""
        self.products: dict[Node, list[Product]] = {}
        """Terms that are still to be added. `add_products` must come before the node's visit."""
        self.readers = readers
        """Says whether a node's mask could matter. With None, no mask is built."""
        self.skipped_a_mask = False

    def needs_mask(self, node: Node) -> bool:
        if self.readers is None:
            self.skipped_a_mask = True
            return False
        return self.readers(node)

    def add(self, node: Node, part: Any, live: Any = None) -> None:
        """Add a gradient that fits `node`. `live` is its mask, in the same form, or None."""
        if live is None and type(part) is Tensor:
            self.live.pop(node, None)
            earlier = self.pending.get(node)
            self.pending[node] = part if earlier is None else prim.add.apply(earlier, part)
            return
        if type(part) is Masked:
            live = part.mask if live is None else prim.logical_and.apply(live, part.mask)
            part = prim.where.apply(part.mask, part._take(), 0)
        if node not in self.pending or node in self.live:
            if self.needs_mask(node):
                if live is None:
                    live = part._with_g(prim.filled(part.g.shape, True, bool, part.g.device))
                _accumulate(self.live, node, live, bool)
            else:
                self.live.pop(node, None)
        _accumulate(self.pending, node, part, node.dtype)

    def defer(self, node: Node, product: Product) -> None:
        products = self.products.setdefault(node, [])
        products.append(product)
        if len(products) * len(product.right) >= min(node.shape):  # or they outgrow their sum
            self.add_products(node)

    def add_products(self, node: Node) -> None:
        products = self.products.pop(node)
        left, right = products[0].left, products[0].right
        if len(products) > 1:
            left = prim.joined(0, *[product.left.T for product in products]).T
            right = prim.joined(0, *[product.right for product in products])
        self.add(node, prim.cast(left @ right, node.dtype))

    def add_output(self, node: Node, position: int, g: Tensor, live: Tensor | None) -> None:
        """Add the gradient of one of a node's several outputs."""
        if node not in self.pending:
            self.pending[node], self.live[node] = [None] * len(node.shape), [None] * len(node.shape)
        parts, masks = self.pending[node], self.live[node]
        if (earlier := parts[position]) is not None:
            g = earlier + g
            live = None if live is None or masks[position] is None else live | masks[position]
        parts[position], masks[position] = g, live


def _accumulate(totals: dict[Node, Any], node: Node, part: Any, dtype: DTypeLike) -> None:
    """Add `part` to the total, at a cost in proportion to the part and not to the whole."""
    if type(part) is Selected and part.g.dtype.char == "e" and any(a.shape for a in part.arrays):
        # An index may repeat, and a running sum of ones in float16 stops at 2,048.
        part = prim.cast(dense(part._with_g(prim.cast(part.g, "float32")), node.shape), dtype)
    if type(part) is Selected:
        if node not in totals:
            totals[node] = prim.filled(node.shape, 0, dtype, node.device)
        totals[node] = _in_place(prim.add_at, [totals.pop(node)], part._take(), part)
        return
    if type(part) is Cleared:
        part = _in_place(prim.setitem, [part._take()], 0, part)
    elif part.shape != node.shape:  # only a mask comes unbroadcast
        part = prim.broadcast_to.apply(part, shape=node.shape)
    totals[node] = prim.add.apply(totals[node], part) if node in totals else part


def _in_place(op: Any, box: list[Tensor], value: Operand, where: Selected | Cleared) -> Any:
    """Apply a scattering op to the tensor in `box`, in its own memory if nothing else sees it."""
    box[0] = handle(box[0])  # lets go of the old handle
    inputs = (box[0], value, *where.arrays)
    return dispatch.apply(op, inputs, {"index": where.index}, overwrite=is_sole_owner(box[0]))
