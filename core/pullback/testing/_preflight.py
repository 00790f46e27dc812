"""What the library of an `ArrayAPIBackend` lacks, and which member of the backend supplies it.

One gap in a library fails hundreds of cases, each with an error from deep inside a kernel. This
tries each thing once, by itself.
"""

from __future__ import annotations

import enum
import operator
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from unittest import SkipTest

import numpy as np

from pullback._registry import devices
from pullback._standard.backend import ArrayAPIBackend
from pullback._standard.place import DTYPES, MissingFunction, NarrowedDtype, Place
from pullback.errors import MissingKernelError
from pullback.testing._comparing import assert_same
from pullback.testing._library import CALLS, WIDE, arguments, check_call
from pullback.testing._running import Shortfall

PREFLIGHT, LIBRARY = "preflight", "library"
"""What a report calls this, and the check of the library's functions in other dtypes."""

ESSENTIAL = (
    "add", "arange", "argsort", "astype", "broadcast_to", "concat", "flip", "max", "min",
    "multiply", "nonzero", "not_equal", "permute_dims", "remainder", "reshape", "sum", "take",
    "where",
)  # fmt: skip
"""Indexing, writes and views are made of these, and no backend may be without those."""
ESSENTIAL_DTYPES = ("bool", "int64", "float64")

REMEDIES = {
    "array_type": "Name the class in `array_type`",
    "extras": "Give these in `extras`, or set `host_fallback`",
    "library": "Supply these in a wrapper of the library, and give the wrapper as `library`",
    "library_context": "Turn on the library's 64-bit types in `library_context`",
    "library_devices": "Override `library_devices`, where [None] means the default device",
    "linalg_error": "Name the class in `linalg_error`",
    "scatter_add": "Mend `scatter_add`",
    "to_host": "Override `to_host(array)`, in which `array.raw` is the library's array",
}


class Severity(enum.Enum):
    LEGAL = "the ops that need it are refused"
    FAULT = "the ops that need it fail"
    FATAL = "no op can be checked"


class Lack(NamedTuple):
    what: str
    member: str
    """The member of the backend that supplies it."""
    severity: Severity = Severity.FATAL


def report_lacks(lacks: Sequence[Lack]) -> None:
    """Raise the outcome of a check, for the lacks that one member supplies, if there are any."""
    if not lacks:
        return
    text = "\n  ".join([f"{REMEDIES[lacks[0].member]}:", *(lack.what for lack in lacks)])
    raise (SkipTest if all(lack.severity is Severity.LEGAL for lack in lacks) else Shortfall)(text)


def preflight(backend: ArrayAPIBackend, device: str, *, in_full: bool) -> list[Lack]:
    """List what is lacking, or if not `in_full`, only what stops every op."""
    names = list(CALLS if in_full else ESSENTIAL)
    with warnings.catch_warnings(action="ignore"):
        place, lacks = _usable_place(backend, device)
        if place is None:
            return []  # the library or the hardware is not here, which the plan reports
        lacks += [*_missing_dtypes(place), *_missing_functions(place, names)]
        if broken := list(_broken_arrays(place)):
            lacks += broken
        else:
            lacks += [*_broken_dtypes(place), *_broken_primitives(place)]
            lacks += _broken_functions(place, names, np.float64)
            lacks += _unnamed_linalg_error(place) if in_full else ()
    return [lack for lack in lacks if in_full or lack.severity is Severity.FATAL]


def check_other_dtypes(backend: ArrayAPIBackend, device: str) -> None:
    """Hold each function of the library to NumPy in single precision, and on complex values."""
    place = backend._places[device]
    lacks = [
        lack
        for dtype in (np.float32, np.complex128)
        for lack in _broken_functions(place, list(CALLS), dtype)
    ]
    if lacks:
        lines = [f"the library fails 'dtypes' on {device}. {REMEDIES['library']}:"]
        raise AssertionError("\n".join(lines + [lack.what for lack in lacks]))


def _usable_place(backend: ArrayAPIBackend, device: str) -> tuple[Place | None, list[Lack]]:
    """Give the device, or the default one if the library has no way to name it."""
    if devices.probe(backend)[0]:
        place, default = backend._places[device], Place(backend, device, None)
        if (error := _error(place.asarray, WIDE)) and not _error(default.asarray, WIDE):
            return default, [
                Lack(f"asarray refuses the device: {_brief(error)}", "library_devices")
            ]
        return place, []
    is_inherited = type(backend).library_devices is ArrayAPIBackend.library_devices
    is_installed = not _error(lambda: backend.library)
    if is_inherited and is_installed and not hasattr(backend.library, "__array_namespace_info__"):
        lack = Lack("there is no __array_namespace_info__", "library_devices")
        return Place(backend, device, None), [lack]
    return None, []


def _error(probe: Callable[..., object], *args: Any) -> Exception | None:
    try:
        probe(*args)
    except Exception as error:
        return error
    return None


def _brief(error: Exception) -> str:
    kind = "" if type(error) is AssertionError else f"{type(error).__name__}: "
    return textwrap.shorten(f"{kind}{error}", 120, placeholder=" ...")


def _lacking(
    kind: str, names: list[str], essential: tuple[str, ...], member: str
) -> Iterator[Lack]:
    if needed := [name for name in names if name in essential]:
        yield Lack(f"missing {kind} that indexing needs: {', '.join(needed)}", member)
    if others := [name for name in names if name not in essential]:
        text = f"missing {kind} that some ops need: {', '.join(others)}"
        yield Lack(text, member, Severity.LEGAL)


def _missing_dtypes(place: Place) -> Iterator[Lack]:
    names = [name for name in DTYPES if name != "float16" and not hasattr(place.library, name)]
    return _lacking("dtypes", names, ESSENTIAL_DTYPES, "library")


def _missing_functions(place: Place, names: list[str]) -> Iterator[Lack]:
    missing = [name for name in names if _error(place.function, name)]
    backend = place.backend
    if not (backend.host_fallback or any(name.startswith("special.") for name in backend.extras)):
        missing.append("all of scipy.special")
    return _lacking("functions", missing, ESSENTIAL, "extras")


def _broken_arrays(place: Place) -> Iterator[Lack]:
    """Try making an array and reading it back, without which no function can be tried."""
    backend = place.backend
    if not all(hasattr(place.library, name) for name in ("asarray", "float64")):
        yield Lack("there is no way to make a float64 array with asarray", "library")
        return
    try:
        x = place.asarray(WIDE)
    except NarrowedDtype:
        yield Lack("asarray narrows float64", "library_context")
        return
    except Exception as error:
        yield Lack(f"asarray(values, dtype=..., device=...) fails: {_brief(error)}", "library")
        return
    if not isinstance(x.raw, backend.array_type):
        yield Lack(f"the library's arrays are of the class {type(x.raw).__name__}", "array_type")
    if failure := _error(lambda: assert_same(backend.to_host(x), WIDE, 0, "read back")):
        yield Lack(f"arrays do not reach the host: {_brief(failure)}", "to_host")


def _broken_dtypes(place: Place) -> Iterator[Lack]:
    """Make a value that needs all of each dtype's bits, from a Python number and from an array."""

    def round_trip(dtype: np.dtype[Any]) -> None:
        value = np.iinfo(dtype).max if dtype.kind in "iu" else 0.1j if dtype.kind == "c" else 0.1
        for given in (np.array(value, dtype), np.array([value], dtype)):
            found = place.backend.to_host(place.asarray(given))
            if found.dtype != dtype or found != given:
                raise AssertionError(f"{given} comes back as the {found.dtype} {found}")

    for name in DTYPES:
        if hasattr(place.library, name) and (error := _error(round_trip, np.dtype(name))):
            member = "library_context" if isinstance(error, NarrowedDtype) else "library"
            severity = Severity.FATAL if name in ESSENTIAL_DTYPES else Severity.FAULT
            yield Lack(f"asarray fails for a value of {name}: {_brief(error)}", member, severity)


def _broken_primitives(place: Place) -> Iterator[Lack]:
    backend, to_host = place.backend, place.backend.to_host

    def copy() -> None:
        x = place.asarray(WIDE)
        assert_same(to_host(type(x)(backend.protect(x), place)), WIDE, 0, "the copy")

    def slicing() -> None:
        index = np.s_[1:2:1, 0:3:2]
        found = place.run(operator.getitem, place.asarray(WIDE), index)
        assert_same(to_host(found), WIDE[index], 0, "the slice")

    def scatter(dtype: type[np.generic]) -> None:
        array, values = np.array([1, 2, 3], dtype), np.array([10, 20, 40], dtype)
        operands = [place.asarray(x) for x in (array, np.array([2, 0, 2]), values)]
        found = to_host(place.run(backend.scatter_add, *operands))
        assert_same(found, np.array([21, 2, 53], dtype), 0, "with a repeated position")
        assert_same(to_host(operands[0]), array, 0, "it wrote to its argument")

    if error := _error(copy):
        yield Lack(f"asarray(x, dtype=..., copy=True) fails: {_brief(error)}", "library")
    if error := _error(slicing):
        yield Lack(f"slicing an array fails: {_brief(error)}", "library")
    if error := _error(scatter, np.float64) or _error(scatter, np.int64):
        yield Lack(f"adding at positions fails: {_brief(error)}", "scatter_add")


def _broken_functions(place: Place, names: list[str], dtype: type) -> Iterator[Lack]:
    for name in names:
        args = arguments(name, dtype)
        error = None if args is None else _error(check_call, place, name, args)
        if error and not isinstance(error, MissingKernelError):  # which is listed as missing
            severity = Severity.FATAL if name in ESSENTIAL else Severity.FAULT
            where = "" if dtype is np.float64 else f" in {np.dtype(dtype)}"
            yield Lack(f"{name} fails{where}: {_brief(error)}", "library", severity)


def _unnamed_linalg_error(place: Place) -> Iterator[Lack]:
    error = _error(place.call, "linalg.inv", place.asarray(np.zeros((1, 1))))
    known = (place.backend.linalg_error, np.linalg.LinAlgError, MissingFunction)
    is_sound = not _error(check_call, place, "linalg.inv", CALLS["linalg.inv"].args)
    if error and is_sound and not isinstance(error, known):
        text = f"the inverse of a singular matrix raises {type(error).__name__}"
        yield Lack(text, "linalg_error", Severity.LEGAL)
