"""PyTorch's habits that fail inside Python itself, before any code of ours can answer.

`x.size` must be a plain int: NumPy would widen float32 by a subclass that could be called. And a
wrapper that looked for `dim=` would slow every call. So these errors get a note afterwards, as
they leave a module or end the program.
"""

from __future__ import annotations

import re
import sys
import traceback
from types import TracebackType

import pullback as pb

_UNEXPECTED = r"\(\) got an unexpected keyword argument "
_HABITS = (
    # The error's text, what the line that failed holds, and our spelling.
    ("'int' object is not callable", r"\.size\(", "x.shape[0] for x.size(0), x.shape for x.size()"),
    (_UNEXPECTED + "'(dim|keepdim)'", "", "axis= for dim=, and keepdims= for keepdim="),
    (_UNEXPECTED + "'unbiased'", "", "ddof=1 for unbiased=True"),
    (_UNEXPECTED + "'requires_grad'", "", ".requires_grad_() on the result"),
    ("Cannot interpret '[0-9]+' as a data type", r"(zeros|ones|empty)\(", "a shape as one tuple"),
)


def _is_ours(name: str) -> bool:
    return any(name in dir(space) for space in (pb, pb.fft, pb.linalg, pb.random, pb.special))


def annotate(error: BaseException) -> None:
    """Add our spelling to an error that one of the habits has caused."""
    text = str(error)
    if (function := re.match(r"(?:\w+\.)*(\w+)\(\)", text)) and not _is_ours(function[1]):
        return
    for message, source, spelling in _HABITS:
        note = f"In pullback, write {spelling}."
        if re.search(message, text) and note not in getattr(error, "__notes__", ()):
            lines = [frame.line or "" for frame in traceback.extract_tb(error.__traceback__)]
            if any(re.search(source, line) for line in lines):
                error.add_note(note)


def annotate_uncaught() -> None:
    """Annotate the error that ends the program, and leave its report to the hook that was there."""
    report = sys.excepthook

    def annotating(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        if kind is TypeError:
            annotate(error)
        report(kind, error, trace)

    sys.excepthook = annotating
