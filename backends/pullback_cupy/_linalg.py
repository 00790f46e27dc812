"""`cupy.linalg`, with NumPy's errors and NumPy's accuracy."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback_cupy._overlay import Overlay

_FAILURES = {
    "cholesky": "Matrix is not positive definite",
    **dict.fromkeys(("inv", "solve", "tensorinv", "tensorsolve"), "Singular matrix"),
    **dict.fromkeys(("eig", "eigh", "eigvals", "eigvalsh"), "Eigenvalues did not converge"),
    **dict.fromkeys(("lstsq", "pinv", "svd"), "SVD did not converge"),
}
_SPECTRAL = frozenset({"eig", "eigh", "eigvals", "eigvalsh", "lstsq", "pinv", "svd"})
_DOUBLE, _SINGLE = {"f": "d", "F": "D"}, {"d": "f", "D": "F"}


class Linalg(Overlay):
    def __init__(self, cupy: Any, cupyx: Any) -> None:
        super().__init__(cupy.linalg)
        self._cupy, self._errstate = cupy, cupyx.errstate

    def _find(self, name: str) -> Any:
        function = super()._find(name)
        if name in _SPECTRAL:
            function = self._in_double(function)
        return self._checked(function, _FAILURES[name]) if name in _FAILURES else function

    def _checked(self, function: Callable[..., Any], failure: str) -> Callable[..., Any]:
        """By default CuPy does not wait to hear that a factorisation failed, and gives garbage."""

        @functools.wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            try:
                with self._errstate(linalg="raise"):
                    return function(*args, **kwargs)
            except np.linalg.LinAlgError as error:
                if "Error reported by" not in str(error):  # such as a matrix that is not square
                    raise
                raise np.linalg.LinAlgError(failure) from error

        return checked

    def _in_double(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compute in double precision and round the results, as NumPy does.

        In single precision, rounding splits a tie or lifts a zero by more than the tolerance that
        tells ties and ranks, and the gradient would be noise.
        """
        array = self._cupy.ndarray

        def cast(x: Any, codes: dict[str, str]) -> Any:
            return x.astype(codes[x.dtype.char]) if is_of(x, codes) else x

        def is_of(x: Any, codes: dict[str, str]) -> bool:
            return isinstance(x, array) and x.dtype.char in codes

        @functools.wraps(function)
        def in_double(*args: Any, **kwargs: Any) -> Any:
            found = function(*(cast(x, _DOUBLE) for x in args), **kwargs)
            if {is_of(x, _DOUBLE) for x in args if isinstance(x, array)} != {True}:
                return found
            if isinstance(found, tuple):
                return tuple(cast(x, _SINGLE) for x in found)
            return cast(found, _SINGLE)

        return in_double

    def _finite(self, a: Any) -> Any:
        if not self._cupy.isfinite(a).all():
            raise np.linalg.LinAlgError("Array must not contain infs or NaNs")
        return a

    def eig(self, a: Any, /) -> Any:
        return self._find("eig")(self._finite(a))

    def eigvals(self, a: Any, /) -> Any:
        return self._find("eigvals")(self._finite(a))

    def cholesky(self, a: Any, /, *, upper: bool = False) -> Any:
        factor = self._find("cholesky")
        return factor(a.swapaxes(-1, -2)).swapaxes(-1, -2) if upper else factor(a)

    def solve(self, a: Any, b: Any, /) -> Any:
        """CuPy does not broadcast the stacks, and needs a column to solve for."""
        if b.ndim > 1:
            stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
            a, b = (self._cupy.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b))
            if not b.shape[-1]:
                return self.inv(a) @ b
        return self._find("solve")(a, b)

    def svdvals(self, x: Any, /) -> Any:
        return self.svd(x, compute_uv=False)
