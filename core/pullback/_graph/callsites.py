"""The expression that a frame is evaluating, found in its source as a traceback finds it."""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import linecache
from types import CodeType, FrameType, ModuleType
from typing import Any


def expression_at(frame: FrameType) -> ast.AST | None:
    """Give None if there is no source, as at the prompt. `a += b` counts as an expression."""
    return _parsed(frame.f_code, frame.f_code.co_filename, frame.f_lasti)


@functools.lru_cache(256)
def _parsed(code: CodeType, file: str, offset: int) -> ast.AST | None:
    first, last, start, stop = next(itertools.islice(code.co_positions(), offset // 2, None))
    if first is None or last is None or start is None:
        return None
    lines = [line.encode() for line in linecache.getlines(file)[first - 1 : last]]
    if not lines:
        return None
    lines[-1] = lines[-1][:stop]
    text = b"".join(lines)[start:].decode(errors="replace")
    for attempt in (f"({text})", text):
        try:
            (statement,) = ast.parse(attempt).body
        except (SyntaxError, ValueError):
            continue
        return statement.value if isinstance(statement, ast.Expr) else statement
    return None


def value_of(node: ast.AST | None, frame: FrameType) -> Any:
    """Give what a dotted name means in a frame, and otherwise None. No property is run."""
    if isinstance(node, ast.Attribute):
        owner = value_of(node.value, frame)
        if isinstance(owner, ModuleType):
            return getattr(owner, node.attr, None)
        return None if owner is None else inspect.getattr_static(owner, node.attr, None)
    if not isinstance(node, ast.Name):
        return None
    code = frame.f_code
    if node.id in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
        return frame.f_locals.get(node.id)
    return frame.f_globals.get(node.id, frame.f_builtins.get(node.id))


def callee_at(frame: FrameType) -> Any:
    """Give the function that a frame is calling by name, or None."""
    node = expression_at(frame)
    return value_of(node.func, frame) if isinstance(node, ast.Call) else None
