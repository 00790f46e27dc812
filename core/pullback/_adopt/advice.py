"""What to tell a user whose code has converted a tracked tensor: would `pb.adopt` serve?"""

from __future__ import annotations

import ast
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from pullback._adopt.proxies import Proxy, original_of
from pullback._adopt.tables import Name, converter_of, index
from pullback._base.frames import module_of
from pullback._base.mode import is_adopted
from pullback._graph.callsites import expression_at, value_of

MAX_QUOTE = 80


class Advice(NamedTuple):
    callee: str | None
    """The full name of the library's function that the user called."""
    text: str


def advise(frame: FrameType) -> Advice:
    """`frame` is the innermost that is neither pullback's nor a library's."""
    module, node = module_of(frame), expression_at(frame)
    place = module if frame.f_code.co_name == "<module>" else f"{module}.{frame.f_code.co_qualname}"
    where = f"It happened in {place}" + (f", at `{_quoted(node)}`." if node else ".")
    adopting = f"pb.adopt({module!r})"
    if module.partition(".")[0] != module:
        adopting += f", or pb.adopt({module.partition('.')[0]!r}) for the whole package,"
    index[None].refresh()
    if (array := _array_in(node, frame)) is not None:
        if not is_adopted(module):
            made = f"{adopting} would serve if that module makes it within the block."
        elif value_of(array, frame).dtype.kind in "biu":
            made = "It holds no fractions, and so no gradient. Make it with dtype=float."
        else:
            made = (
                "It was made before the block, or by a module that is not adopted. Make it within "
                "the block, or convert it with pb.asarray."
            )
        return Advice(None, f"{where} `{_quoted(array)}` is a NumPy array. {made}")
    found, name, has_stand_in = _callee(node, frame)
    if name is not None and not has_stand_in:
        verdict = f"pb.adopt does not serve, since nothing stands in for {name}."
    elif not is_adopted(module):
        verdict = f"{adopting} {'would' if name else 'may'} serve."
    elif name is not None and not issubclass(type(found), Proxy):
        verdict = (
            f"The module is adopted, but this reference to {name} was taken where pb.adopt cannot "
            "swap it, as in a local variable from before the block."
        )
    else:
        verdict = "The module is adopted, but this cannot keep a gradient."
    return Advice(name, f"{where} {verdict}")


def _quoted(node: ast.AST) -> str:
    text = ast.unparse(node)
    return text if len(text) <= MAX_QUOTE else f"{text[:MAX_QUOTE]}..."


def _array_in(node: ast.AST | None, frame: FrameType) -> ast.AST | None:
    """Find the NumPy array that is being written to, or whose method is being called."""
    if isinstance(node, ast.Call):
        outs = [keyword.value for keyword in node.keywords if keyword.arg == "out"]
        node = outs[0] if outs else getattr(node.func, "value", None)
    elif isinstance(node, ast.AugAssign):
        node = node.target
    while isinstance(node, ast.Subscript):
        node = node.value
    return node if node and issubclass(type(value_of(node, frame)), np.ndarray) else None


def _callee(node: ast.AST | None, frame: FrameType) -> tuple[Any, str | None, bool]:
    """Find the library's object at the start of a chain, such as `stats.norm(0, 1).pdf(x)`."""
    method = None
    while isinstance(node, ast.Call | ast.Subscript | ast.Attribute | ast.Name):
        if (found := value_of(node, frame)) is not None:
            original = original_of(found)
            if names := index[None].names_of(original):
                name = min(names, key=lambda name: (name.stand_in() is None, len(name.module)))
                return found, *_judged(name, method)
            if converter_of[kind := type(original)] is not None:
                return found, f"{kind.__module__.partition('._')[0]}.{kind.__name__}", True
        method = node.attr if isinstance(node, ast.Attribute) else method
        node = node.func if isinstance(node, ast.Call) else getattr(node, "value", None)
    return None, None, False


def _judged(name: Name, method: str | None) -> tuple[str, bool]:
    full, stand_in = ".".join(name).removeprefix("builtins."), name.stand_in()
    stand_in = getattr(stand_in, "own", stand_in)
    if method is None or stand_in is None:
        return full, stand_in is not None
    return f"{full}.{method}", hasattr(stand_in, method) or not hasattr(stand_in, "__self__")
