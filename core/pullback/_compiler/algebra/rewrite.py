"""Rewrites that pay only when a value has one user, and so need the whole graph."""

from __future__ import annotations

from bisect import bisect_right

from pullback._compiler.algebra.copying import Rewrite
from pullback._compiler.algebra.expr import Expr, Region, reachable, whole
from pullback._compiler.algebra.stencils import SelectRegions, SliceOperands
from pullback._compiler.algebra.unrolling import ExpandSmallProducts, Unroll


def rewrite(outputs: list[Expr], *, masks: bool = True) -> list[Expr]:
    """Without `masks`, the result needs none of the instructions that a backend may lack."""
    rules: list[type[Rewrite]] = [
        _NarrowProducts, ExpandSmallProducts, _JoinProducts, _AccumulateProducts, _ChainUpdates,
        Unroll, _TileUpdates, SliceOperands, *[SelectRegions] * masks,
    ]  # fmt: skip
    exprs = reachable(outputs)
    for rule in rules:
        if any(expr.kind in rule.needs for expr in exprs):
            outputs, before = rule(exprs, outputs).run(), outputs
            exprs = exprs if outputs is before else reachable(outputs)
    return outputs


def _is_add(expr: Expr) -> bool:
    return expr.kind == "map" and expr.data[0] == "add"


def _is_increment(expr: Expr) -> bool:
    return expr.kind in ("update", "scatter") and expr.data[-1]


class _NarrowProducts(Rewrite):
    """`(a @ b)[i, j]` is `a[i] @ b[:, j]`: the rest of the product is dead code."""

    needs = ("slice",)

    def replace(self, expr: Expr) -> Expr | None:
        if expr.kind != "slice":
            return None
        (product,) = expr.args
        if product.kind != "matmul" or product not in self.only_user or len(expr.shape) != 2:
            return None
        rows, columns = expr.data
        if rows.step != 1 or columns.step != 1 or expr.shape == product.shape:
            return None
        a, b = (self.new[arg] for arg in product.args)
        inner = range(a.shape[1])
        build = self.build
        return build.matmul(build.slice(a, (rows, inner)), build.slice(b, (inner, columns)))


class _JoinProducts(Rewrite):
    """`a @ b + c @ d` is `[a c] @ [b; d]`: the gradient of a weight that is used at every step.

    It pays when the operands are smaller than the result, which is then written once.
    """

    needs = ("matmul",)

    def replace(self, expr: Expr) -> Expr | None:
        if not _is_add(expr) or len(expr.shape) != 2 or self.absorbed(expr, _is_add):
            return None
        thin: list[Expr] = []
        others: list[Expr] = []
        stack = list(expr.args[::-1])
        while stack:
            term = stack.pop()
            if not self.absorbed(term, _is_add):
                others.append(term)
            elif _is_add(term):
                stack += term.args[::-1]
            else:
                (thin if self._is_thin(term) else others).append(term)
        # With several other terms, joining would reorder a sum that the user wrote out.
        if len(thin) < 2 or len(others) > 1:
            return None
        build = self.build
        left = build.concatenate([build.swap(self.new[term.args[0]]) for term in thin], 0)
        right = build.concatenate([self.new[term.args[1]] for term in thin], 0)
        total = build.matmul(build.swap(left), right)
        return build.apply("add", total, self.new[others[0]]) if others else total

    @staticmethod
    def _is_thin(term: Expr) -> bool:
        m, n = term.shape
        return term.kind == "matmul" and term.args[0].shape[1] * (m + n) <= m * n


class _AccumulateProducts(Rewrite):
    """In `a @ b + c @ d`, the second product adds itself to the first, and no loop is needed."""

    needs = ("matmul",)

    def replace(self, expr: Expr) -> Expr | None:
        if not _is_add(expr) or not all(self.absorbed(arg, _is_add) for arg in expr.args):
            return None
        x, y = (self.new[arg] for arg in expr.args)
        for total, product in ((x, y), (y, x)):
            if total.kind == product.kind == "matmul" and len(product.args) == 2:
                return self.build.make("matmul", (*product.args, total), expr.shape, expr.dtype)
        return None


class _ChainUpdates(Rewrite):
    """`y + add_at(zeros, v)` is `add_at(y + 0, v)`, which touches only the slice."""

    needs = ("update", "scatter")

    def __init__(self, exprs: list[Expr], outputs: list[Expr]) -> None:
        super().__init__(exprs, outputs)
        self.sums: set[Expr] = set()  # these started from +0.0, so they hold no -0.0

    def replace(self, expr: Expr) -> Expr | None:
        if _is_increment(expr) and (expr.args[0].is_zero() or expr.args[0] in self.sums):
            self.sums.add(expr)
        if not _is_add(expr) or expr.args[0].shape != expr.args[1].shape:
            return None
        for y, padded in (expr.args, expr.args[::-1]):
            if _is_increment(padded) and padded.args[0].is_zero() and padded in self.only_user:
                base = self.new[y] if y in self.sums else self.build.plus_zero(self.new[y])
                self.sums.add(expr)
                value, *subscripts = (self.new[x] for x in padded.args[1:])
                if not subscripts:
                    return self.build.update(base, padded.data[0], value, add=True)
                return self.build.make(
                    "scatter", (base, value, *subscripts), y.shape, y.dtype, padded.data
                )
        return None


class _TileUpdates(Rewrite):
    """Writes to separate bands of a constant array are a concatenation, with nothing to fill."""

    needs = ("update",)

    def replace(self, expr: Expr) -> Expr | None:
        if expr.kind != "update" or self.absorbed(
            expr, lambda user: user.kind == "update" and user.args[0] is expr
        ):
            return None
        chain = [expr]
        while (base := chain[-1].args[0]).kind == "update" and base in self.only_user:
            chain.append(base)
        if base.number() is None:
            return None
        build, shape = self.build, expr.shape
        fill = self.new[base.unbroadcast()]
        axis = _band_axis(chain[-1].data[0], shape)
        if axis is None:
            return None
        bands: dict[int, Expr] = {}
        edges: list[int] = []  # where the bands start and stop, in order
        while chain and _band_axis(chain[-1].data[0], shape) == axis:
            region, add = chain[-1].data
            start, length = region[axis].start, len(region[axis])
            at = bisect_right(edges, start)
            if at % 2 or (at < len(edges) and edges[at] < start + length):
                break
            edges[at:at] = start, start + length
            value = self.new[chain.pop().args[1]]
            bands[start] = build.apply("add", fill, value) if add else value
        parts, end = [], 0
        for start in [*sorted(bands), shape[axis]]:
            if start > end:
                gap = (*shape[:axis], start - end, *shape[axis + 1 :])
                parts.append(build.broadcast(fill, gap))
            if start in bands:
                parts.append(bands[start])
                end = start + bands[start].shape[axis]
        result = build.concatenate(parts, axis)
        for update in reversed(chain):
            result = build.update(result, update.data[0], self.new[update.args[1]], update.data[1])
        return result


def _band_axis(region: Region, shape: tuple[int, ...]) -> int | None:
    """The axis along which a region is one unbroken band, if it is whole along the others."""
    cut = [axis for axis, full in enumerate(whole(shape)) if region[axis] != full]
    return cut[0] if len(cut) == 1 and region[cut[0]].step == 1 else None
