"""Modules that could tell a proxy from the class behind it.

`type(x) is float` and `case float():` go by identity, which no proxy can answer for. Where a
module's source uses a class so, the name keeps its meaning. The functions that also call it are
compiled again, with the proxy in those calls alone.
"""

from __future__ import annotations

import ast
import linecache
import re
import warnings
from collections.abc import Callable, Container, Iterator
from types import CodeType
from typing import Any

_BY_IDENTITY = re.compile(r"(?:is(?: not)?|case) +(?:\w+\.)*(\w+)")
_COMPARES_TYPES = re.compile(r"type(\(.*\) *(is|[=!]=|in|not in) |(?<=(is|ot|==|!=) type)\()")
_PLACEHOLDER = "<pullback: a proxy for the callee>"


class ModuleSource:
    """A module's text. It is empty if there is none, as at the prompt."""

    def __init__(self, globals: dict[str, Any]) -> None:
        self._file = globals.get("__file__") or ""
        self.text = "".join(linecache.getlines(self._file, globals))
        self.compares_types = _COMPARES_TYPES.search(self.text) is not None

    def by_identity(self, names: Container[str], *, against_type: bool) -> set[str]:
        """Find which of these last parts of names it uses so. `type(x) is name` may not count."""
        hits = [hit.start() for hit in _BY_IDENTITY.finditer(self.text) if hit[1] in names]
        hits += [hit.start() for hit in re.finditer(r"(float|complex)\d* is ", self.text)]
        found: list[ast.expr] = []
        for node in ast.walk(self._parsed(hits)):
            if isinstance(node, ast.MatchClass):
                found.append(node.cls)
            elif isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot):
                sides = [node.left, *node.comparators]
                callees = [_last_name(side.func) for side in sides if isinstance(side, ast.Call)]
                found += sides if against_type or "type" not in callees else []
        return {name for name in map(_last_name, found) if name in names}

    def _parsed(self, offsets: list[int]) -> ast.Module:
        """Leave out the functions and classes that hold none of these places, to save time."""
        try:
            with warnings.catch_warnings(action="ignore"):  # importing it has given them already
                tree = ast.parse(self.text if offsets else "")
        except (SyntaxError, ValueError):  # the file has changed since it was imported
            return ast.parse("")
        lines = [self.text.count("\n", 0, offset) + 1 for offset in offsets]
        tree.body = [
            node
            for node in tree.body
            if not isinstance(node, ast.FunctionDef | ast.ClassDef)
            or any(node.lineno <= line <= (node.end_lineno or line) for line in lines)
        ]
        return tree

    def recompiled(self, names: set[str], proxy: Callable[[Any], Any]) -> dict[CodeType, CodeType]:
        """Give, by a function's code, code that calls `proxy(f)` in place of each named `f`.

        If the file no longer says what was imported, no function's code is found here.
        """
        calls = (re.finditer(rf"{name}\(", self.text) for name in names)
        tree = self._parsed([hit.start() for hits in calls for hit in hits])
        before = self._compiled(tree)
        for node in list(ast.walk(tree)):
            if isinstance(node, ast.Call) and _last_name(node.func) in names:
                wrap = ast.Attribute(ast.Constant(_PLACEHOLDER), "__call__", ast.Load())
                node.func = ast.copy_location(ast.Call(wrap, [node.func], []), node.func)
        after = _filled(self._compiled(ast.fix_missing_locations(tree)), proxy)
        pairs = zip(_functions(before), _functions(after), strict=False)
        return {old: new for old, new in pairs if _place(old) == _place(new) and old != new}

    def _compiled(self, tree: ast.Module) -> CodeType:
        with warnings.catch_warnings(action="ignore"):
            return compile(tree, self._file, "exec", dont_inherit=True)


def _last_name(node: ast.expr) -> str:
    return getattr(node, "id", None) or getattr(node, "attr", "")


def _functions(code: CodeType) -> Iterator[CodeType]:
    for each in code.co_consts:
        if type(each) is CodeType:
            yield each
            yield from _functions(each)


def _place(code: CodeType) -> object:
    return code.co_qualname, code.co_firstlineno, code.co_freevars


def _filled(code: CodeType, proxy: Callable[[Any], Any]) -> CodeType:
    def filled(constant: Any) -> Any:
        if type(constant) is CodeType:
            return _filled(constant, proxy)
        return proxy if type(constant) is str and constant == _PLACEHOLDER else constant

    return code.replace(co_consts=tuple(map(filled, code.co_consts)))
