"""One sample call of each function that an `ArrayAPIBackend` asks of its library.

NumPy follows the array API standard, so the same call of NumPy gives the right answer.
"""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from pullback._base.trees import flatten
from pullback._standard.array import convert_each
from pullback._standard.elementwise import STANDARD
from pullback._standard.place import Place
from pullback.testing._comparing import assert_same

WIDE = np.array([[0.71, 0.23, 0.47], [0.37, 0.83, 0.59]])
SQUARE = np.array([[4.1, 0.3, 0.7], [0.3, 2.9, 0.1], [0.7, 0.1, 1.3]])
BITS = np.array([[5, 2, 7], [1, 12, 3]])
FLAGS = WIDE > 0.5
ORDER = np.array([[2, 0, 0], [1, 2, 0]])


class Call(NamedTuple):
    """The arguments are NumPy's, in double precision."""

    args: tuple[Any, ...]
    options: dict[str, Any]
    takes_complex: bool


def _calls(names: str, *args: Any, complex: bool = True, **options: Any) -> dict[str, Call]:
    return dict.fromkeys(names.split(), Call(args, options, complex))


def _ufunc_call(name: str) -> Call:
    ufunc = getattr(np, name)
    loops = {types[0] for types in ufunc.types}
    first = BITS if "d" not in loops else WIDE + (name == "acosh")
    is_ordering = name in ("less", "less_equal", "maximum", "minimum")
    return Call((first, first[::-1])[: ufunc.nin], {}, "D" in loops and not is_ordering)


CALLS = {
    **_calls("arange", 1, 6, 2, dtype=np.dtype(np.int64)),
    **_calls("astype", FLAGS, np.dtype(np.float64)),
    **_calls("broadcast_to", WIDE[0, 0, ...], (2, 3)),
    **_calls("concat", [WIDE, WIDE], axis=1),
    **_calls("stack", [WIDE, WIDE]),
    **_calls("flip", WIDE, axis=(1,)),
    **_calls("permute_dims", WIDE, (1, 0)),
    **_calls("reshape", WIDE, (6,)),
    **_calls("take", WIDE, np.array([1, 1, 0]), axis=0),
    **_calls("take_along_axis", WIDE, ORDER, axis=1),
    **_calls("where", FLAGS, WIDE, -WIDE),
    **_calls("all any", FLAGS, axis=1),
    **_calls("nonzero", FLAGS),
    **_calls("argmax argmin max min", WIDE, axis=1, complex=False),
    **_calls("argsort", ORDER, axis=1, stable=True),
    **_calls("cumulative_prod cumulative_sum prod sum", WIDE, axis=1),
    **_calls("matmul", SQUARE, SQUARE),
    **{name: _ufunc_call(name) for name in STANDARD.values() if name != "round"},
    **_calls("round", 9 * WIDE, complex=False),
    **_calls("real imag conj", WIDE * (1 + 2j)),
    **_calls("fft.fft fft.ifft fft.irfft", WIDE * (1 + 2j), n=4, axis=1, norm="backward"),
    **_calls("fft.rfft", WIDE, n=4, axis=1, norm="backward", complex=False),
    **_calls("linalg.det linalg.eig linalg.eigvals linalg.inv linalg.slogdet", SQUARE),
    **_calls("linalg.cholesky linalg.eigh linalg.eigvalsh", SQUARE),
    **_calls("linalg.solve", SQUARE, SQUARE + 1),
    **_calls("linalg.qr", SQUARE, mode="reduced"),
    **_calls("linalg.svd", SQUARE, full_matrices=False),
}
UP_TO_PHASE = ("linalg.eig", "linalg.eigh", "linalg.eigvals", "linalg.qr", "linalg.svd")


def _is_array(x: object) -> bool:
    return isinstance(x, np.ndarray)


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple) else [results]


def arguments(name: str, dtype: type) -> tuple[Any, ...] | None:
    """Give the call's arguments in this precision, or None if the function has no such form."""
    call, wanted = CALLS[name], np.dtype(dtype)
    given = {x.dtype for x in flatten(call.args)[0] if _is_array(x) and x.dtype.kind in "fc"}
    if wanted == np.float64:
        return call.args
    if not given or wanted in given or (wanted.kind == "c" and not call.takes_complex):
        return None

    def convert(x: Any) -> Any:
        if x.dtype.kind not in "fc":
            return x
        if wanted.kind == "c" and x.ndim:  # a square matrix stays Hermitian
            x = x + 0.1j * (np.triu(x, 1) - np.tril(x, -1))
        return x.astype(np.result_type(wanted, 1j) if x.dtype.kind == "c" else wanted)

    return convert_each(call.args, _is_array, convert)  # type: ignore[no-any-return]


def check_call(place: Place, name: str, args: tuple[Any, ...]) -> None:
    """Raise `AssertionError` unless the library gives what NumPy does."""
    options = CALLS[name].options
    reference = operator.attrgetter(name)(np)

    def theirs(x: Any) -> Any:
        if isinstance(x, list):
            return [place.asarray(item).raw for item in x]
        if isinstance(x, np.dtype):
            return place.own_dtype(x)
        return place.asarray(x) if _is_array(x) else x

    expected = _listed(reference(*args, **options))
    if expected[0].dtype == bool:
        place.own_dtype(bool)  # or each comparison would be blamed for this one gap
    their_options = {key: theirs(x) for key, x in options.items()}
    found = _listed(place.call(name, *map(theirs, args), **their_options))
    if (shapes := [x.shape for x in found]) != (right := [x.shape for x in expected]):
        raise AssertionError(f"its results have the shapes {shapes}, and not {right}")
    found = [place.backend.to_host(x) for x in found]
    if name in UP_TO_PHASE:
        found, expected = ([np.sort(abs(x), None) for x in xs] for xs in (found, expected))
    # The library chooses the width of its indices.
    found = [x.astype(np.int64) if x.dtype.kind in "iu" else x for x in found]
    assert_same(found, expected, 1, "against NumPy")
