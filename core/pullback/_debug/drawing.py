"""The graph as a picture."""

from __future__ import annotations

import collections
import heapq
import html
import os
import shutil
import subprocess
from typing import Any, NamedTuple

from pullback._debug import history
from pullback._graph.markers import source
from pullback._graph.node import EXPIRED, Node
from pullback._graph.tensor import Tensor

_FILLS = {"op": "#f2f2f2", "variable": "#cfe5ff", "output": "#d6f5d6", "omitted": "#ffffff"}
_LAYOUT_SECONDS = 20
_ROW, _BOX_HEIGHT, _CHARACTER = 90, 56, 7.5


class _Box(NamedTuple):
    lines: list[str]
    kind: str
    inputs: list[int]


class Drawing:
    """A graph. `str` gives its Graphviz source, and a notebook shows it."""

    def __init__(self, boxes: list[_Box]) -> None:
        self._boxes = boxes

    def __str__(self) -> str:
        rows = ["digraph {", '  node [shape=box, style="rounded,filled", fontname=monospace]']
        for i, box in enumerate(self._boxes):
            label = "\\n".join(map(_quoted, box.lines))
            rows.append(f'  n{i} [label="{label}", fillcolor="{_FILLS[box.kind]}"]')
            rows += [f"  n{j} -> n{i}" for j in box.inputs]
        return "\n".join([*rows, "}"])

    __repr__ = __str__

    def svg(self) -> str:
        """Give the picture, laid out by Graphviz if it is installed, or else in plain layers."""
        if program := shutil.which("dot"):
            try:
                return subprocess.run(
                    [program, "-Tsvg"], input=str(self), capture_output=True, encoding="utf-8",
                    check=True, timeout=_LAYOUT_SECONDS,
                ).stdout  # fmt: skip
            except (OSError, subprocess.SubprocessError):
                pass
        return _in_layers(self._boxes)

    _repr_svg_ = svg


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _quoted(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def _in_layers(boxes: list[_Box]) -> str:
    depths = [0] * len(boxes)
    for i in reversed(range(len(boxes))):
        for j in boxes[i].inputs:
            depths[j] = max(depths[j], depths[i] + 1)
    width = _CHARACTER * max(len(line) for box in boxes for line in box.lines) + 16
    filled: collections.Counter[int] = collections.Counter()
    places, arrows, shapes = [], [], []
    for box, depth in zip(boxes, depths, strict=True):
        x, y = (filled[depth] + 0.5) * (width + 30), (max(depths) - depth) * _ROW + 4
        filled[depth] += 1
        places.append((x, y + _BOX_HEIGHT))
        for from_x, from_y in (places[j] for j in box.inputs):
            bend = width * (from_x == x and y - from_y > _ROW)  # around the boxes in between
            middle = f"{(from_x + x) / 2 + bend * 1.2},{(from_y + y) / 2}"
            arrows.append(f'<path d="M{from_x},{from_y} Q{middle} {x},{y}"/>')
        shapes.append(
            f'<rect x="{x - width / 2}" y="{y}" width="{width}" height="{_BOX_HEIGHT}" rx="6" '
            f'fill="{_FILLS[box.kind]}" stroke="gray"/>'
        )
        top = y + _BOX_HEIGHT / 2 + 12 - 8 * len(box.lines)
        for row, line in enumerate(box.lines):
            shapes.append(f'<text x="{x}" y="{top + 16 * row}">{html.escape(line)}</text>')
    whole_width = (max(filled.values()) + 0.2) * (width + 30)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{whole_width}" '
        f'height="{max(depths) * _ROW + _BOX_HEIGHT + 8}" font-family="monospace" font-size="12" '
        f'text-anchor="middle"><g fill="none" stroke="gray">{"".join(arrows)}</g>'
        f"{''.join(shapes)}</svg>"
    )


def _parents(node: Node) -> list[Node]:
    return [parent for parent in node.inputs if isinstance(parent, Node) and parent.tracked]


def _newest(root: Node, count: int) -> list[Node]:
    """The `count` newest nodes behind `root`, oldest first."""
    found: list[Node] = []
    queue, seen = [(-root.serial, root)], {root}
    while queue and len(found) < count:
        found.append(heapq.heappop(queue)[1])
        for parent in set(_parents(found[-1])) - seen:
            seen.add(parent)
            heapq.heappush(queue, (-parent.serial, parent))
    return found[::-1]


def _label(node: Node, name: str | None) -> list[str]:
    title = "variable" if node.op is source else node.op.name
    if name is not None:
        title = name if node.op is source else f"{name} = {title}"
    several = type(node.dtype) is tuple
    lines = [title, f"{len(node.shape)} outputs" if several else f"{node.dtype}{list(node.shape)}"]
    if node.inputs is EXPIRED:
        lines.append("its graph has gone")
    elif line := history.lines.get(node):
        lines.append(f"{os.path.basename(line.file)}:{line.number}")
    return list(map(_printable, lines))


def draw(output: Tensor, names: dict[str, Any] | None = None, *, max_nodes: int = 200) -> Drawing:
    """Draw the graph that a gradient of `output` would flow through.

    Args:
        names: Tensors to label, such as `{"w": w}`.
        max_nodes: Older nodes than this many are drawn as one box.
    """
    if not isinstance(output, Tensor):
        raise TypeError(f"draw takes a tensor, not a {type(output).__name__}")
    if max_nodes < 1:
        raise ValueError(f"max_nodes must be at least 1, not {max_nodes}")
    root = output._node
    if root is None or not root.tracked:
        return Drawing([_Box(["not tracked", f"{output.dtype}{list(output.shape)}"], "output", [])])
    named = {
        history.name_of(tensor._node): str(name)
        for name, tensor in (names or {}).items()
        if isinstance(tensor, Tensor) and tensor._node is not None
    }
    nodes = _newest(root, max_nodes)
    truncated = not set(nodes).issuperset(parent for node in nodes for parent in _parents(node))
    boxes = [_Box(["older nodes"], "omitted", [])] if truncated else []
    positions = {node: i for i, node in enumerate(nodes, len(boxes))}
    for node in nodes:
        is_variable = node.variable is not None or node.op is source
        kind = "output" if node is root else "variable" if is_variable else "op"
        inputs = [positions.get(parent, 0) for parent in _parents(node)]
        boxes.append(_Box(_label(node, named.get(history.name_of(node))), kind, inputs))
    return Drawing(boxes)
