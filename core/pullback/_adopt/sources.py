"""Where a module's source shows that it could tell a proxy from the class behind it.

`x is float` and `case float():` go by identity, which no proxy can answer for. A class that is used
so stays as it is. `type(x) is float` can be answered, by a proxy for `type` as well.
"""

from __future__ import annotations

import ast
import linecache
import re
from typing import Any, NamedTuple

_CLASS = r"(\w+\.)*(float|complex|double|single|type|[A-Z][a-z]\w*)\w*"
_WORTH_PARSING = re.compile(rf"\bis\s+(not\s+)?(?!None|True|False){_CLASS}|\bcase\s+{_CLASS}\(")
_COMPARES_TYPES = re.compile(
    r"\btype\(.*\)\s*(is\b|[=!]=|(not\s+)?in\b)|(\bis|\bnot|[=!]=)\s+type\("
)


class Habits(NamedTuple):
    by_identity: frozenset[str]
    """The last parts of the names."""
    compares_types: bool


def habits_of(namespace: dict[str, Any]) -> Habits:
    source = "".join(linecache.getlines(namespace.get("__file__") or "", namespace))
    if not source:  # as in a notebook
        return Habits(frozenset(), compares_types=True)
    try:
        tree = ast.parse(source if _WORTH_PARSING.search(source) else "")
    except (SyntaxError, ValueError):  # the file has changed since it was imported
        return Habits(frozenset(), compares_types=True)
    compared: list[ast.expr] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.MatchClass):
            compared.append(node.cls)
        elif isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot):
            sides = [node.left, *node.comparators]
            compared += [] if any(map(_is_type_call, sides)) else sides
    names = frozenset(getattr(each, "id", None) or getattr(each, "attr", "") for each in compared)
    return Habits(names, _COMPARES_TYPES.search(source) is not None)


def _is_type_call(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) == "type"
