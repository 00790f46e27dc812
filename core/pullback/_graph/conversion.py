"""What an implicit conversion loses: a tensor's gradient, or the labels of another's array."""

from __future__ import annotations

import sys
import warnings
from types import FrameType

import numpy as np

from pullback._base.frames import module_of, package_of
from pullback._base.mode import get_mode
from pullback._graph.tensor import Tensor
from pullback.errors import LostMetadataWarning, TrackingError

TO_ARRAY = "converting to a NumPy array"

_USE_TENSORS = (
    "Use a pullback or NumPy function that takes tensors, or give the operation a rule with pb.op."
)
_BUILD_TENSORS = (
    " NumPy does not hand np.array([t, u]), np.asarray(t), `ndarray.dot(t)` or `ndarray[i] = t` to "
    "pullback. Write np.stack([t, u]), pb.asarray(...) or `ndarray @ t`, and make the array that "
    "you fill with np.zeros_like(t) or np.zeros(shape, like=t)."
)
_OURS = ("pullback", "pullback_nn", "pullback_scipy")
_ADVICE = {
    "scipy.sparse": "Use the function or the class of that name in pullback_scipy.sparse.",
    "scipy": "Look for it in pb.linalg, pb.special, pb.fft or pullback_scipy, or give it a rule "
    "with pb.op.",
    "pandas": "Pass its values with .to_numpy(), and compute with tensors.",
    "xarray": "Take the tensor out with .data, or compute on the values of .to_numpy().",
    "matplotlib": "A plot needs no gradient.",
    "numpy": "NumPy did not hand this call to pullback. If the tensors are in a list, join them "
    "with np.stack first.",
}


def implicit_conversion(what: str) -> TrackingError:
    advice = _USE_TENSORS + (_BUILD_TENSORS if what == TO_ARRAY else "")
    frame, within = users_frame()
    callee, adopting = Tensor._advise(frame)
    if within is not None:
        name = callee if callee and callee.startswith(tuple(_ADVICE)) else within
        what = f"{name}, by {what}," if what == TO_ARRAY else f"{what} in {name}"
        advice = next(text for library, text in _ADVICE.items() if name.startswith(library))
    error = TrackingError(
        f"{what} would drop the gradient of a tracked tensor. {adopting} {advice} To leave the "
        "graph on purpose, call .detach() or .item() first."
    )
    for adoption in get_mode().adopted[:1]:
        adoption._refusals().append(error)
    return error


def adoption_advice() -> str:
    """Say where the user's code is, and whether `pb.adopt` would serve it."""
    return Tensor._advise(users_frame()[0])[1]


def has_own_arithmetic(thing: object) -> bool:
    """Whether NumPy's arithmetic means more for it than for its values.

    An array that aligns labels or checks units overrides NumPy's ufuncs. A subclass of ndarray
    may override an operator instead, as `np.matrix` does.
    """
    kind = type(thing)
    if issubclass(kind, np.ndarray):
        overridable = ("__array_ufunc__", "__add__", "__mul__")
        return any(getattr(kind, name) is not getattr(np.ndarray, name) for name in overridable)
    return getattr(kind, "__array_ufunc__", None) is not None


def warn_of_lost_metadata(thing: object, plain: str = "x.to_numpy() or np.asarray(x)") -> None:
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and package_of(frame) in (*_OURS, *_ADVICE, "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(
        f"a {type(thing).__name__} became a tensor, which keeps only its values: labels are not "
        "aligned, units are not checked, and * is elementwise. If that is what you mean, pass "
        f"{plain} in its place.",
        LostMetadataWarning,
        stacklevel=level,
    )


def warn_if_matrix(tensor: Tensor) -> None:
    """A transform or a loop makes an array of a tensor that acts as an `np.matrix`."""
    if tensor._array() is not tensor:
        warn_of_lost_metadata(tensor, "x.A")


def users_frame() -> tuple[FrameType, str | None]:
    """Find the user's code. If it called a library, name that by its outermost function."""
    frame, within = sys._getframe(), None
    while frame.f_back is not None and package_of(frame) in (*_OURS, *_ADVICE):
        if package_of(frame) in _ADVICE and (within is None or "<" not in frame.f_code.co_qualname):
            within = f"{module_of(frame).partition('._')[0]}.{frame.f_code.co_qualname}"
        frame = frame.f_back
    return frame, within
