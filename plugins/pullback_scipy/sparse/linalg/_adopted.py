"""In adopted code, what is made of a constant matrix may be applied to a tensor later."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_scipy._common import Array, scipy
from pullback_scipy.sparse._adopted import always, for_scipy, varies
from pullback_scipy.sparse.linalg import _direct, _operators


class _Constant(_direct.Factorisation):
    """SciPy's `SuperLU`, with all that it shows, and a `solve` that takes tensors."""

    def __init__(self, lu: Any) -> None:
        super().__init__(lu.shape[0], self._solved)
        self._lu = lu

    def of(self, values: Array) -> Any:
        return self._lu

    def _solved(self, b: Tensor, transposed: bool) -> Tensor:
        no_values = pb.zeros(0, np.float32, device="cpu")
        x = _direct.incomplete_solve(no_values, b.to("cpu"), factors=self, transposed=transposed)
        return x.to(b.device)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_lu"), name)


def _factorising(name: str) -> Callable[..., Any]:
    def factorise(A: Any, *args: Any, **kwargs: Any) -> Any:
        if varies(A):
            return getattr(_direct, name)(A, *args, **kwargs)
        return _Constant(getattr(scipy("sparse.linalg"), name)(for_scipy(A), *args, **kwargs))

    return factorise


STAND_INS = {
    "aslinearoperator": always(lambda A: _operators.aslinearoperator(A)),
    "factorized": always(lambda A: _factorising("splu")(A).solve),
    "spilu": always(_factorising("spilu")),
    "splu": always(_factorising("splu")),
}
