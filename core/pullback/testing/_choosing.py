"""Finding cases for ops: among those that there are, or else by trying default samples."""

from __future__ import annotations

import dataclasses
import inspect
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

import pullback as pb
from pullback._graph.op import Op
from pullback.testing._case import ORDER, Case, reals
from pullback.testing._checks import HOST
from pullback.testing._comparing import on_host
from pullback.testing._recording import Application, Recording, record
from pullback.testing._trial import EXAMPLES, Trial, tensors

SHAPES = ((2, 3), (3, 3), (3,), ())
DOMAINS = (
    # Both signs, but clear of a kink at 0, and not far below it, where many a domain ends.
    reals(low=-1.7, high=1.7, then=lambda x: np.where(x > 0, x + 0.3, x / 8.5 - 0.1)),
    reals(low=0.2, high=0.8),
    reals(low=1.2, high=3),
)


def cases_reaching(ops: Collection[Op], cases: Mapping[str, Case]) -> dict[str, Case]:
    """Pick the cases that apply these ops in their values, or failing that in their derivatives."""
    chosen, missing = set(), set(ops)
    for order in range(ORDER + 1):
        if missing:
            with pb.device(HOST):
                reached = {
                    label: missing.intersection(record(Trial(c), min(order, c._order)).depths())
                    for label, c in cases.items()
                }
            chosen |= {label for label in cases if reached[label]}
            missing = missing.difference(*reached.values())
    return {label: case for label, case in cases.items() if label in chosen}


def covering(recordings: Mapping[str, Recording], kept: Collection[str]) -> list[str]:
    """Add cases to those `kept` until they apply every op that all of them do.

    It is a greedy set cover. A case costs its calls that are new in their types or settings,
    since a library may compile each of those.
    """
    ops = {label: set(recording.depths()) for label, recording in recordings.items()}
    calls = {
        label: {(a.op, a.types, repr(a.settings)) for a in recording.applications}
        for label, recording in recordings.items()
    }
    chosen = list(kept)
    applied: set[Op] = set().union(*(ops[label] for label in chosen))
    made: set[object] = set().union(*(calls[label] for label in chosen))
    while useful := [label for label in recordings if not ops[label] <= applied]:
        best = min(useful, key=lambda k: len(calls[k] - made) / len(ops[k] - applied))
        chosen.append(best)
        applied |= ops[best]
        made |= calls[best]
    for label in chosen[len(kept) :]:  # a later choice may have made an earlier one needless
        if all(any(op in ops[other] for other in chosen if other != label) for op in ops[label]):
            chosen.remove(label)
    return [label for label in recordings if label in chosen]


def default_case(op: Op, device: str) -> Case | str:
    """Give the first real samples at which the op has finite values, or say why there are none."""
    if unset := [name for name, value in op.settings.items() if value is inspect.Parameter.empty]:
        return f"its setting {unset[0]!r} has no default"
    reasons = []
    for shape in SHAPES:
        for domain in DOMAINS:
            sample = dataclasses.replace(domain, shape=shape)
            case = Case(op, *[sample] * (len(op.inputs) + op.variadic))
            if not (reason := _refusal(case, device)):
                return case
            reasons.append(reason)
    return f"the default samples gave {reasons[0]}"


def widens(case: Case, device: str) -> bool:
    """Whether a case of real inputs gives double precision for single."""
    trial = Trial(case)
    try:
        with pb.device(device):
            values = on_host(trial.call(*tensors([x.astype(np.float32) for x in trial.draw()])))
    except Exception:  # which the check of dtypes will report
        return False
    return bool(trial.samples) and any(y.dtype == np.float64 for y in values)


def moved_case(application: Application, to: str) -> Case | None:
    """Move a real call's inputs to "complex" or "negative" values, if the op takes those."""
    rng = np.random.default_rng(0)

    def move(x: Any) -> Any:
        if to == "complex":
            return x * (1 + 1j * rng.uniform(0.05, 0.2, x.shape))
        return rng.uniform(-3, -0.3, x.shape)

    inputs = [
        np.asarray(move(x)) if i in application.tracked else x
        for i, x in enumerate(application.inputs)
    ]
    case = Case(application.op, *inputs, **application.settings).but(order=1)
    return None if _refusal(case, application.device, "c" if to == "complex" else "f") else case


def _refusal(case: Case, device: str, kinds: str = "") -> str:
    """Say why the case has no usable value. With `kinds`, one output must be of those."""
    trial = Trial(case)
    try:
        with pb.device(device), warnings.catch_warnings(action="error"):
            values = on_host([trial.call(*tensors(trial.draw(seed))) for seed in range(EXAMPLES)])
    except Exception as error:
        return " ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])
    if not all(np.isfinite(y).all() for y in values):
        return "values that are not finite"
    return "another dtype" if kinds and not any(y.dtype.kind in kinds for y in values) else ""
