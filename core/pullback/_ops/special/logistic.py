"""The logistic function and its kin. None of these needs SciPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback._base.annotations import Namespace
from pullback._graph.op import Op, op
from pullback._graph.tensor import Tensor, TensorLike
from pullback._ops.approximations.lowering import lowers_as_written
from pullback._ops.common import floating
from pullback._ops.special.declaring import SCIPY
from pullback._ops.ufuncs.regions import saturates
from pullback._ops.ufuncs.series import at_least_single
from pullback._ops.ufuncs.slopes import expit_slope, log_slope
from pullback._ops.ufuncs.ufunc import Unary
from pullback._primitives.basic import choose_where
from pullback._registry.backend import Array

# Pickles of version 0.1.0 look for these here.
from pullback._ops.special.softmax import log_softmax, logsumexp, softmax  # isort: skip  # noqa: F401


def _on_floats(op: Op) -> Unary:
    def compute(x: TensorLike) -> Any:
        return op.apply(x if type(x) is Tensor and x.dtype.kind == "f" else floating(x))

    return Unary(op, compute, module=SCIPY)


@op(name="expit", kind="elementwise", pure=True, trusted=True, holomorphic=True)
def _expit(x: Array, *, xp: Namespace) -> Array:
    with np.errstate(over="ignore"):
        return (1 / (1 + xp.exp(-at_least_single(x)))).astype(x.dtype, copy=False)


_expit.lower(lambda build, out, x: build.ufunc("expit", x))


@op(pure=True, trusted=True, scalar="1 / (1 + exp(fabs({x})))")
def expit_tail(x: Array, *, xp: Namespace) -> Array:
    """The smaller of `p` and `1 - p`, for `p = expit(x)`. It keeps its digits."""
    with np.errstate(over="ignore"):
        odds = xp.exp(abs(at_least_single(x)))
    odds += 1
    return (1 / odds).astype(x.dtype, copy=False)


expit_tail.backward(x=lambda g, out, x: expit_slope.apply(choose_where(x > 0, -g, g), out))


def _expit_rule(g: Tensor, out: Tensor, x: Tensor) -> Tensor:
    loses_digits = x.dtype.kind == "f" and (x.dtype == np.float16 or saturates(out))
    return expit_slope.apply(g, expit_tail.apply(x) if loses_digits else out)


@lowers_as_written
@op(name="logit", kind="elementwise", pure=True, trusted=True)
def _logit(x: Array, *, xp: Namespace) -> Array:
    with np.errstate(all="ignore"):  # the quotient loses digits next to 1/2
        return xp.where(abs(x - 0.5) < 0.2, 2 * xp.arctanh(2 * x - 1), xp.log(x / (1 - x)))


@op(name="softplus", pure=True, trusted=True, scalar="({x} > 0 ? {x} : 0) + log1p(exp(-fabs({x})))")
def _softplus(x: Array, *, xp: Namespace) -> Array:
    return xp.log1p(xp.exp(-abs(x))) + xp.maximum(x, 0)


expit = _on_floats(_expit.backward(x=_expit_rule))
logit = _on_floats(_logit.backward(x=lambda g, x: log_slope.apply(g, x * (1 - x))))
softplus = _on_floats(_softplus.backward(x=lambda g, x: g * _expit.apply(x)))


def _log_expit(x: TensorLike) -> Tensor:
    return -_softplus.apply(-floating(x))


log_expit = Unary(None, _log_expit, module=SCIPY)
