"""The entry point. Each hook imports what it needs, since every pullback program loads this."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pullback as pb

pb.require_interface("1.1")


@pb.hookimpl
def pullback_ops() -> list[pb.Op]:
    from pullback_scipy import _callback, _colouring, _factors
    from pullback_scipy._cosines import orthogonal
    from pullback_scipy._implicit import _solution
    from pullback_scipy._implicit._searches import observed, searched
    from pullback_scipy._linear_ops import OPS
    from pullback_scipy._ode import _events, _flow
    from pullback_scipy.integrate import _ivp, _leibniz
    from pullback_scipy.signal._recursion import recursion
    from pullback_scipy.spatial import _gaps
    from pullback_scipy.special import _bessel, _lambert
    from pullback_scipy.stats import _quantiles

    return [
        *OPS, _factors.solve, _solution.solution, _flow.flow,
        _flow.adjoint, _callback.witnessed, _colouring.complete, _events.crossings,
        _events.transversal, _solution.traced_solution, _solution.verified, _solution.implicit,
        _quantiles.quantile, _quantiles.draw, _bessel.spherical, _lambert.lambert,
        searched, observed, _leibniz.integral, _ivp.steps,
        orthogonal, recursion, _gaps.power_sums, _gaps.slopes,
    ]  # fmt: skip


@pb.hookimpl
def pullback_cases() -> list[pb.testing.Case]:
    from pullback_scipy._table import cases_by_module

    return [case for cases in cases_by_module().values() for case in cases]


@pb.hookimpl
def pullback_stand_ins(module: str) -> Mapping[Any, Any] | None:
    if module.partition(".")[0] != "scipy" or "._" in module:
        return None
    from pullback_scipy._stand_ins import StandIns

    return StandIns(module)
