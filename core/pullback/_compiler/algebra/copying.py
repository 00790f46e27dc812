"""What every rewrite does: copy a graph in order, with some expressions replaced."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import ClassVar

from pullback._compiler.algebra.expr import Builder, Expr


class Rewrite:
    needs: ClassVar[tuple[str, ...]]
    """It is skipped unless the graph has one of these kinds."""

    def __init__(self, exprs: list[Expr], outputs: list[Expr]) -> None:
        self.exprs, self.outputs = exprs, outputs
        self.build = Builder()
        self.new: dict[Expr, Expr] = {}
        self.uses = Counter(arg for expr in exprs for arg in expr.args)
        self.uses.update(outputs)
        self.only_user = {arg: expr for expr in exprs for arg in expr.args if self.uses[arg] == 1}

    def run(self) -> list[Expr]:
        for expr in self.exprs:
            self.new[expr] = self.replace(expr) or self.build.make(
                expr.kind, [self.new[arg] for arg in expr.args], expr.shape, expr.dtype, expr.data
            )
        return [self.new[expr] for expr in self.outputs]

    def replace(self, expr: Expr) -> Expr | None:
        """Give what is to stand in for the copy of an expression, if anything."""
        raise NotImplementedError

    def absorbed(self, expr: Expr, by: Callable[[Expr], bool]) -> bool:
        user = self.only_user.get(expr)
        return user is not None and user.shape == expr.shape and by(user)
