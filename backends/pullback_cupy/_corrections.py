"""Ufuncs for which CuPy's answer is not NumPy's or SciPy's. corrections.cuh has the right ones."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]

OPTIONS = ("--std=c++17", "--fmad=false")
INTEGERS, FLOATS, COMPLEX = "bBhHiIlLqQ", "efd", "FD"


class Correction(NamedTuple):
    dtypes: str
    """The type codes of the first operand, after promotion, for which CuPy's answer is wrong."""
    mends: bool = False
    """Whether the kernel starts from CuPy's result."""


UFUNCS = {
    **dict.fromkeys(("floor_divide", "remainder", "mod", "ldexp"), Correction(FLOATS)),
    **dict.fromkeys(("left_shift", "right_shift"), Correction(INTEGERS)),
    **dict.fromkeys(("bitwise_left_shift", "bitwise_right_shift"), Correction(INTEGERS)),
    **dict.fromkeys(("divide", "true_divide", "reciprocal"), Correction(COMPLEX)),
    **dict.fromkeys(("expm1", "log1p"), Correction(COMPLEX)),
    **dict.fromkeys(("pow", "power", "sign"), Correction(COMPLEX, mends=True)),
    "fmod": Correction("lLqQ"),
    "logaddexp2": Correction(FLOATS),
    "nextafter": Correction("e", mends=True),
    "sinc": Correction(FLOATS + COMPLEX, mends=True),
}
SPECIAL = {
    **dict.fromkeys(("i0e", "i1e", "k0e", "k1e", "expi", "exprel"), Correction(FLOATS, mends=True)),
    **dict.fromkeys(("gammainc", "gammaincc", "gammasgn"), Correction(FLOATS, mends=True)),
    **dict.fromkeys(("beta", "betaln", "rel_entr"), Correction(FLOATS, mends=True)),
    "pseudo_huber": Correction(FLOATS),
    "xlog1py": Correction(FLOATS + COMPLEX),
}


@functools.cache
def preamble() -> str:
    return Path(__file__).with_name("corrections.cuh").read_text(encoding="utf-8")


def _widened(dtype: DType) -> DType:
    """Half precision computes in single, as it does in NumPy."""
    return np.dtype(np.float32) if dtype.char == "e" else dtype


class Corrected:
    """One of CuPy's ufuncs, with a kernel of ours for the dtypes at which it is wrong."""

    def __init__(self, cupy: Any, ufunc: Any, name: str, correction: Correction) -> None:
        self._cupy, self._ufunc, self._correction = cupy, ufunc, correction
        self._twin = getattr(np, name, None)
        self.__name__: str = getattr(self._twin, "__name__", name)  # without aliases
        self._by_types: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ufunc, name)

    def __call__(self, *operands: Any, **options: Any) -> Any:
        if options or len(operands) != self._ufunc.nin:
            return self._with_options(operands, **options)
        types = tuple([getattr(x, "dtype", type(x)) for x in operands])
        function = self._by_types.get(types)
        if function is None:
            loop = self.loop(types)
            wrong = loop[0].char in self._correction.dtypes
            function = (
                functools.partial(self._run, self.kernel(loop), loop) if wrong else self._ufunc
            )
            self._by_types[types] = function
        return function(*operands)

    def _with_options(
        self, given: Sequence[Any], out: Any = None, dtype: Any = None, casting: str = "same_kind"
    ) -> Any:
        count = self._ufunc.nin
        if not count <= len(given) <= count + (out is None):
            raise TypeError(f"{self.__name__} takes {count} input(s) and at most one output")
        operands, (out, *_) = given[:count], (*given[count:], out)
        if dtype is not None:
            loop = self.loop([getattr(x, "dtype", type(x)) for x in operands], dtype)
            operands = [self._cupy.asarray(x, t) for x, t in zip(operands, loop, strict=False)]
        if out is None:
            return self(*operands)
        out = out[0] if isinstance(out, tuple) else out
        self._cupy.copyto(out, self(*operands), casting)
        return out

    def loop(self, types: Sequence[Any], result: Any = None) -> tuple[DType, ...]:
        """The dtypes of the inputs and then of the result. Python's number types are weak."""
        types = [np.dtype(bool) if kind is bool else kind for kind in types]
        if isinstance(self._twin, np.ufunc) and result is None:
            return self._twin.resolve_dtypes((*types, None))
        if isinstance(self._twin, np.ufunc):
            signature = (*[None] * len(types), np.dtype(result))
            return self._twin.resolve_dtypes((*types, None), signature=signature)
        common = np.result_type(*(t if isinstance(t, np.dtype) else t() for t in types), 1.0)
        return (common if result is None else np.dtype(result),) * (len(types) + 1)

    def kernel(self, loop: Sequence[DType]) -> Any:
        *inputs, result = map(_widened, loop)
        typed = dict(zip("abc", inputs, strict=False))
        typed = {"found": result, **typed} if self._correction.mends else typed
        return self._cupy.ElementwiseKernel(
            ", ".join(f"{dtype.name} {name}" for name, dtype in typed.items()),
            f"{result.name} out",
            f"out = pullback::{self.__name__}({', '.join(typed)})",
            "_".join(["pullback", self.__name__, *(dtype.name for dtype in inputs)]),
            preamble=preamble(),
            options=OPTIONS,
        )

    def _run(self, kernel: Any, loop: Sequence[DType], *operands: Any) -> Any:
        cupy = self._cupy

        def cast(x: Any, dtype: DType) -> Any:
            return x.astype(dtype, copy=False) if isinstance(x, cupy.ndarray) else dtype.type(x)

        values = [cast(x, dtype) for x, dtype in zip(operands, loop, strict=False)]
        if not any(isinstance(x, cupy.ndarray) for x in values):  # a kernel needs one for its shape
            values[0] = cupy.full((), values[0], loop[0])
        if self._correction.mends:
            values.insert(0, cast(self._ufunc(*values), loop[-1]))
        return cast(kernel(*(cast(x, _widened(x.dtype)) for x in values)), loop[-1])
