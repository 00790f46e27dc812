"""A user's program, which `mypy --strict` checks and nothing runs.

Each `type: ignore` is an error that must be found: strict mode reports one that is not needed.
"""

from typing import Any, assert_type

import numpy as np
import numpy.typing as npt

import pullback as pb
from pullback import Tensor

Array = npt.NDArray[np.float64]
Pair = tuple[Tensor, Tensor]


def functions(x: Tensor, array: Array) -> None:
    assert_type(pb.sin(array), Tensor)
    assert_type(pb.add(x, 1.0, out=x, where=x > 0), Tensor)
    assert_type(pb.maximum.accumulate(x, axis=0), Tensor)
    assert_type(pb.divmod(x, 2), Pair)
    assert_type(pb.where(x > 0, x, 0), Tensor)
    assert_type(pb.where(x > 0), tuple[Tensor, ...])
    assert_type(pb.zeros((2, 3), dtype=pb.float32), Tensor)
    assert_type(pb.linspace(0, 1, 5), Tensor)
    assert_type(pb.linspace(0, 1, 5, retstep=True), Pair)
    assert_type(pb.stack([x, array]), Tensor)
    assert_type(pb.einsum("ij,j", x, array), Tensor)
    assert_type(pb.nanmean(x, axis=0), Tensor)
    assert_type(pb.quantile(x, 0.5), Tensor)
    assert_type(pb.unique(x), Tensor)
    assert_type(pb.allclose(x, array), bool)
    assert_type(pb.pi, float)

    pb.sin("text")  # type: ignore[arg-type]
    pb.sum(None)  # type: ignore[arg-type]
    pb.nme(x)  # type: ignore[attr-defined]
    pb.sin(x, x, x)  # type: ignore[call-arg]
    pb.add(x)  # type: ignore[call-arg]
    pb.exp(x, dtyp=float)  # type: ignore[call-arg]
    pb.where(x > 0, x)  # type: ignore[call-overload]
    pb.nansum(x, dim=0)  # type: ignore[call-arg]
    pb.median(x, keepdim=True)  # type: ignore[call-arg]
    pb.cumsum(x, axis="rows")  # type: ignore[arg-type]


def submodules(x: Tensor) -> None:
    assert_type(pb.linalg.solve(x, x), Tensor)
    assert_type(pb.linalg.svd(x).S, Tensor)
    assert_type(pb.linalg.svd(x, compute_uv=False), Tensor)
    assert_type(pb.linalg.qr(x).Q, Tensor)
    assert_type(pb.fft.rfft(x, n=8), Tensor)
    assert_type(pb.special.gammaln(x), Tensor)
    assert_type(pb.special.xlogy(x, x), Tensor)
    assert_type(pb.special.logsumexp(x, axis=0), Tensor)
    assert_type(pb.special.logsumexp(x, return_sign=True), Pair)
    assert_type(pb.random.normal(size=3), Tensor)
    assert_type(pb.random.default_rng(0).integers(5), Tensor)

    pb.linalg.slove(x, x)  # type: ignore[attr-defined]
    pb.special.xlogy(x)  # type: ignore[call-arg]
    pb.random.normal(shape=3)  # type: ignore[call-arg]
    pb.array_api.nme(x)  # type: ignore[attr-defined]


def methods_and_operators(x: Tensor, array: Array) -> None:
    assert_type(2 * x @ array - x**2 / abs(-x), Tensor)
    assert_type((x > 0) & (x != 1), Tensor)
    assert_type(x[0, ...].reshape(2, -1).T.sum(axis=0, keepdims=True), Tensor)
    assert_type(x.clip(0, 1).astype(pb.float32).to("cpu"), Tensor)
    assert_type([row.max() for row in x], list[Tensor])
    assert_type(divmod(x, 2), Pair)
    assert_type(x.shape, tuple[int, ...])
    assert_type(x.grad, Tensor | None)
    x[0] = 1.0
    x += array
    x.grad = None
    x.real = array
    x.backward(create_graph=True)

    x.sum(dim=0)  # type: ignore[call-arg]
    x.unsqueeze(0)  # type: ignore[attr-defined]
    x.swapaxes(0)  # type: ignore[call-arg]
    x.copy().grad.sum()  # type: ignore[union-attr]


@pb.op
def scaled(x: Array, *, factor: float = 2.0) -> Array:
    return x * factor


@scaled.backward
def scaled_rule(g: Tensor, factor: float) -> Tensor:
    return g * factor


@pb.op(pure=True)
def halves(x: Array, *, xp: Any) -> tuple[Array, Array]:
    return x / 2, x / 2


def custom_ops(x: Tensor) -> None:
    assert_type(scaled(x, factor=3.0), Tensor)
    _first, _second = halves(x)
    assert_type(scaled.apply(x, factor=3.0), Tensor)
    _first, _second = halves.apply(x)
    assert_type(scaled_rule(x, 2.0), Tensor)

    scaled.backwards(scaled_rule)  # type: ignore[attr-defined]
    pb.op(kind="pointwise")  # type: ignore[call-overload]


def loss(w: Tensor, power: int = 2) -> Tensor:
    return pb.sum(w**power)


def loss_and_name(w: dict[str, Tensor]) -> tuple[Tensor, str]:
    return loss(w["w"]), "name"


def transforms(x: Tensor, array: Array) -> None:
    assert_type(pb.value_and_grad(loss)(array, power=3)[0], Tensor)
    assert_type(pb.grad(loss_and_name, has_aux=True)({"w": x})[1], str)
    assert_type(pb.jit(loss)(x, power=3), Tensor)
    assert_type(pb.checkpoint(loss)(x), Tensor)
    assert_type(pb.vmap(loss)(array), Tensor)
    assert_type(pb.jvp(loss, (x,), (x,)), Pair)
    assert_type(pb.vjp(loss, x)[0], Tensor)
    pb.grad(lambda x: pb.sin(x).sum())(1.0)
    pb.grad(pb.grad(pb.tanh))(1.0)
    pb.jit(pb.vmap(pb.grad(scaled)))(array)
    pb.hessian(loss)(array)

    pb.grad(loss)(x, power="three")  # type: ignore[arg-type]
    pb.grad(loss, argnum=0)  # type: ignore[call-overload]
    pb.jit(loss, static_argnums=1)  # type: ignore[call-overload]
