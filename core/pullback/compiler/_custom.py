"""Checks a custom op's scalar expression, and writes it out anew.

None of the user's text reaches a compiler: only numbers, operators and functions that we know.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from pullback.compiler._expressions import FUNCTIONS

MAX_LENGTH = 2000
_TOKEN = re.compile(
    r"\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?f?|\w+|[<>=!]=|&&|\|\||\S)", flags=re.ASCII
)
_BINARY = frozenset({"+", "-", "*", "/", "<", "<=", ">", ">=", "==", "!=", "&&", "||"})


def parse_expression(text: str, inputs: Sequence[str]) -> str:
    """Give the expression over {0}, {1}, ..., or raise a `ValueError` that says what is wrong."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is longer than {MAX_LENGTH} characters")
    parser = _Parser(_TOKEN.findall(text), inputs)
    try:
        result = parser.expression()
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    parser.expect("")
    return result


class _Parser:
    """The tokens keep their order, so C's own precedence applies and none is needed here."""

    def __init__(self, tokens: list[str], inputs: Sequence[str]) -> None:
        self.tokens = ["", *reversed(tokens)]
        self.inputs = inputs

    def expect(self, wanted: str) -> None:
        if (token := self.tokens.pop()) != wanted:
            found, missing = (repr(text) if text else "the end" for text in (token, wanted))
            raise ValueError(f"found {found} in place of {missing}")

    def expression(self) -> str:
        text = self.operand()
        while self.tokens[-1] in _BINARY:
            text += f" {self.tokens.pop()} {self.operand()}"
        if self.tokens[-1] == "?":
            text += f" {self.tokens.pop()} {self.expression()}"
            self.expect(":")
            text += f" : {self.expression()}"
        return text

    def operand(self) -> str:
        token = self.tokens.pop()
        if token in ("-", "+", "!"):
            return f"{token}({self.operand()})"
        if token == "(":
            text = self.expression()
            self.expect(")")
            return f"({text})"
        if token in FUNCTIONS and self.tokens[-1] == "(":
            args = []
            for separator in "(" + "," * (FUNCTIONS[token] - 1):
                self.expect(separator)
                args.append(self.expression())
            self.expect(")")
            return f"{token}({', '.join(args)})"
        if token in self.inputs:
            return f"{{{self.inputs.index(token)}}}"
        if re.fullmatch(r"\.?\d.*", token, flags=re.ASCII):
            number = float(token.removesuffix("f"))
            if math.isfinite(number):
                return f"{{number:{number!r}}}"
        raise ValueError(
            f"{repr(token) if token else 'the end'} is not an input, a finite number, "
            f"or one of the functions {', '.join(sorted(FUNCTIONS))}"
        )


def split_numbers(expression: str, first: int) -> tuple[str, list[float]]:
    """Make the numbers further arguments, from position `first` on, so they get the op's dtype."""
    numbers: list[float] = []

    def argument(match: re.Match[str]) -> str:
        numbers.append(float(match[1]))
        return f"{{{first + len(numbers) - 1}}}"

    return re.sub(r"\{number:([^}]+)\}", argument, expression), numbers
