"""One check of one case on one device, and what its failure says."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from unittest import SkipTest

import numpy as np

import pullback as pb
from pullback._graph.op import Op
from pullback._standard.place import MissingDtype
from pullback.errors import MissingRuleError
from pullback.testing._checks import CHECKS, HOST
from pullback.testing._comparing import assert_same
from pullback.testing._likeness import LIKENESS
from pullback.testing._plugin import registered
from pullback.testing._recording import record
from pullback.testing._trial import Trial


@dataclasses.dataclass(frozen=True, repr=False)
class Check:
    """Calling it raises `AssertionError` on a fault, and `unittest.SkipTest` if it cannot tell."""

    subject: str
    """The op or function, as a report names it."""
    label: str
    name: str
    device: str
    plugin: object
    run: Callable[[], None]
    strict: bool = False
    """Whether it fails, too, if it cannot tell."""

    def __call__(self) -> None:
        try:
            with registered(self.plugin):
                self.run()
        except SkipTest as reason:
            if not self.strict:
                raise
            raise Shortfall(str(reason)) from reason

    def __repr__(self) -> str:
        return f"{self.label}-{self.name}-{self.device}"


class Shortfall(AssertionError):
    """A failure with no inputs to show: something is lacking, or could not be checked."""


class Unsupported(SkipTest):
    """The device has no kernel for what the case needs."""


def is_unsupported(
    error: BaseException | None, refusal: type[Exception] = NotImplementedError
) -> bool:
    """Whether this error, or the one behind it, is the clear refusal of a backend."""
    if isinstance(error, AssertionError):
        return is_unsupported(error.__cause__, refusal)
    return isinstance(error, refusal)


def run(name: str, trial: Trial, device: str, subject: str, *, required: bool) -> None:
    """Run one of `CHECKS`. The device may lack a dtype, or a kernel unless the case is required."""
    try:
        with pb.device(device):
            (CHECKS | LIKENESS)[name](trial)
    except Exception as error:
        if is_unsupported(error, MissingDtype if required else NotImplementedError):
            raise Unsupported(f"unsupported: {error.__cause__ or error}") from error
        if name == "vmap" and isinstance(error, MissingRuleError):  # a rule may index with a mask
            raise SkipTest(f"under vmap it has first order only: {error}") from error
        reason = str(error) if type(error) is AssertionError else f"{type(error).__name__}: {error}"
        lines = [
            f"{subject} fails {name!r} on {device}: {reason}",
            *getattr(error, "__notes__", ()),
        ]
        if device != HOST and (op := _first_to_differ(trial, device)):
            lines.append(f"The first op that differs from the CPU's is {op.name}.")
        raise AssertionError("\n".join([*lines, *_inputs(trial)])) from error


def run_unasked(trial: Trial, device: str, kind: str, *, promised: bool) -> None:
    """Check a rule at a `kind` of inputs that no case has. They may lie outside its domain."""
    name = trial.case._name
    try:
        run("derivatives", trial, device, f"{name}, with holomorphic=True,", required=False)
    except AssertionError:
        if promised:
            raise
        raise SkipTest(
            f"{name}: it takes {kind} inputs too, and its rule is wrong at some. Mend it, refuse "
            "them, or state its domain with a Case."
        ) from None


def _first_to_differ(trial: Trial, device: str) -> Op | None:
    with pb.device(device):
        applications = record(trial, min(trial.order, 1)).applications
        host = pb.tensor(0, device=HOST).device
    for there in applications:
        here = dataclasses.replace(there, device=host)
        try:
            if "device" not in there.settings:
                assert_same(there.run(there.inputs), here.run(here.inputs), trial.tolerance, "")
        except AssertionError:
            return there.op
        except Exception:
            continue
    return None


def _inputs(trial: Trial) -> list[str]:
    try:
        arrays = trial.draw()
    except Exception:  # which is then the failure itself
        return []
    with np.printoptions(threshold=24, edgeitems=2, precision=6, linewidth=1000):
        lines = [
            f"{name} = {x.dtype}{x.shape} {' '.join(str(x).split())}"
            for name, x in zip(trial.names, arrays, strict=True)
        ]
        return lines + [f"{name} = {x!r:.200}" for name, x in trial.case._settings.items()]
