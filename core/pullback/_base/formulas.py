"""Parses a formula, which is written as C, into a tree of scalar operations.

So the optimiser sees inside it, and none of the user's text reaches a compiler.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Sequence
from typing import Any, TypeAlias

Tree: TypeAlias = tuple[Any, ...]
"""("input", position), ("number", value), or an op's name followed by trees."""

MAX_TOKENS = 300
_TOKEN = re.compile(
    r"\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?f?|\{\w+\}|\w+|[<>=!]=|&&|\|\||\S)", flags=re.ASCII
)
_BY_PRECEDENCE = (
    {"||": "logical_or"},
    {"&&": "logical_and"},
    {"==": "equal", "!=": "not_equal"},
    {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"},
    {"+": "add", "-": "subtract"},
    {"*": "multiply", "/": "divide"},
)
_BINARY = {
    token: (level, name) for level, ops in enumerate(_BY_PRECEDENCE) for token, name in ops.items()
}
_UNARY = {"-": "negative", "!": "logical_not"}
PREDICATES = frozenset({"logical_not"}).union(*(ops.values() for ops in _BY_PRECEDENCE[:4]))
MATH = {
    "arccos": "acos", "arccosh": "acosh", "arcsin": "asin", "arcsinh": "asinh", "arctan": "atan",
    "arctanh": "atanh", "cbrt": "cbrt", "ceil": "ceil", "cos": "cos", "cosh": "cosh", "exp": "exp",
    "exp2": "exp2", "expm1": "expm1", "fabs": "fabs", "floor": "floor", "log": "log",
    "log10": "log10", "log1p": "log1p", "log2": "log2", "rint": "rint", "sin": "sin",
    "sinh": "sinh", "sqrt": "sqrt", "tan": "tan", "tanh": "tanh", "trunc": "trunc",
    "absolute": "fabs", "erf": "erf", "erfc": "erfc",
}  # fmt: skip
"""The function of <math.h> for each op that takes one argument."""
_PAIRWISE = {
    "pow": "power", "atan2": "arctan2", "hypot": "hypot", "copysign": "copysign", "fmax": "fmax",
    "fmin": "fmin",
}  # fmt: skip
_CALLS = {function: name for name, function in MATH.items()} | _PAIRWISE


@functools.lru_cache(1024)
def parse_expression(text: str, inputs: tuple[str, ...]) -> Tree:
    """Give the expression's tree, or raise a `ValueError` that says what is wrong with it."""
    tokens = _TOKEN.findall(text)
    if len(tokens) > MAX_TOKENS:
        raise ValueError(f"it has more than {MAX_TOKENS} parts")
    parser = _Parser(tokens, inputs)
    tree = parser.conditional()
    parser.expect("")
    return tree


class _Parser:
    def __init__(self, tokens: list[str], inputs: Sequence[str]) -> None:
        self.tokens = ["", *reversed(tokens)]
        self.inputs = inputs

    def expect(self, wanted: str) -> None:
        if (token := self.tokens.pop()) != wanted:
            raise ValueError(f"found {_shown(token)} in place of {_shown(wanted)}")

    def conditional(self) -> Tree:
        tree = self.binary(0)
        if self.tokens[-1] != "?":
            return tree
        self.expect("?")
        chosen = self.conditional()
        self.expect(":")
        return "where", tree, chosen, self.conditional()

    def binary(self, lowest: int) -> Tree:
        tree = self.operand()
        while self.tokens[-1] in _BINARY and _BINARY[self.tokens[-1]][0] >= lowest:
            level, name = _BINARY[self.tokens.pop()]
            tree = name, tree, self.binary(level + 1)
        return tree

    def operand(self) -> Tree:
        token = self.tokens.pop()
        if token in _UNARY:
            return _UNARY[token], self.operand()
        if token == "+":
            return self.operand()
        if token == "(":
            tree = self.conditional()
            self.expect(")")
            return tree
        if token in _CALLS and self.tokens[-1] == "(":
            args = []
            for separator in "(," if token in _PAIRWISE else "(":
                self.expect(separator)
                args.append(self.conditional())
            self.expect(")")
            return _CALLS[token], *args
        if (name := token.strip("{}")) in self.inputs:
            return "input", self.inputs.index(name)
        is_number = re.match(r"\.?\d", token, flags=re.ASCII)
        if is_number and math.isfinite(number := float(token.removesuffix("f"))):
            return "number", number
        raise ValueError(
            f"{_shown(token)} is not an input, a finite number, or one of the functions "
            + ", ".join(sorted(_CALLS))
        )


def _shown(token: str) -> str:
    return repr(token) if token else "the end"
