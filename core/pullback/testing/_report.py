"""Running a plugin's checks for `pullback check`, and printing what came of them."""

from __future__ import annotations

import collections
import textwrap
from collections.abc import Sequence
from unittest import SkipTest

from pullback.testing._checks import CHECKS
from pullback.testing._planning import checks
from pullback.testing._plugin import find_plugin, registered
from pullback.testing._preflight import LIBRARY, PREFLIGHT
from pullback.testing._running import Check, Shortfall, Unsupported

MAX_FAILURES = 20
"""How many are printed in full. One wrong primitive fails most of the table."""


class _Outcome:
    """What came of the checks of one subject on one device."""

    def __init__(self, group: list[Check]) -> None:
        self.subject = group[0].subject
        self.passed: list[str] = []
        self.skipped: list[tuple[str, SkipTest]] = []
        self.failed: list[tuple[str, AssertionError]] = []
        for check in group:
            try:
                check()
            except SkipTest as reason:
                self.skipped.append((check.name, reason))
            except AssertionError as error:
                self.failed.append((check.name, error))
            else:
                self.passed.append(check.name)

    @property
    def verdict(self) -> str:
        if self.failed:
            return "FAILED"
        if not self.skipped:
            return "ok"
        check, reason = self.skipped[0]
        if self.passed or check not in (*CHECKS, "kernel", "backend"):  # or is a note on a rule
            return "partly"
        return "unsupported" if isinstance(reason, Unsupported) else "unchecked"

    @property
    def faults(self) -> list[tuple[str, AssertionError]]:
        """The failures that are printed in full, after the list."""
        return [(name, error) for name, error in self.failed if not isinstance(error, Shortfall)]

    @property
    def details(self) -> list[str]:
        lines = [", ".join(dict.fromkeys(name for name, _ in self.faults))] if self.faults else []
        parts: dict[str, list[str]] = {}
        for name, error in self.failed:
            if isinstance(error, Shortfall):
                parts.setdefault(self._tidy(error), []).extend([name] * (name in CHECKS))
        for text, names in parts.items():
            lines.append(
                f"not checked for {', '.join(dict.fromkeys(names))}: {text}" if names else text
            )
        if not self.faults:
            lines += dict.fromkeys(self._tidy(reason) for _, reason in self.skipped)
        return lines

    def _tidy(self, reason: Exception) -> str:
        return str(reason).removeprefix(f"{self.subject}: ").removeprefix("unsupported: ")


def report(
    plugin: str, ops: Sequence[str], devices: Sequence[str], *, quick: bool, strict: bool
) -> bool:
    """Print a line for each op and device, then the failures. Say whether the plugin passed."""
    found = find_plugin(plugin)
    with registered(found):
        groups: dict[tuple[str, str], list[Check]] = {}
        for check in checks(found, ops=ops, devices=devices, quick=quick, strict=strict):
            groups.setdefault((check.subject, check.device), []).append(check)
        outcomes = []
        for (subject, device), group in groups.items():
            outcomes.append(outcome := _Outcome(group))
            print(f"{outcome.verdict:<12}{subject} on {device}", flush=True)
            for line in outcome.details:
                print(textwrap.indent(line, " " * 14), flush=True)
    if all(outcome.subject == PREFLIGHT for outcome in outcomes):
        print(f"\n{plugin}: no op was checked, since the ops rest on what the library lacks.")
        return False

    failures = [outcome.faults[0][1] for outcome in outcomes if outcome.faults]
    for error in failures[:MAX_FAILURES]:
        first, _, rest = str(error).partition("\n")
        print(f"\n{first}\n{textwrap.indent(rest, '    ')}".rstrip())
    if len(failures) > MAX_FAILURES:
        print(
            f"\n{len(failures) - MAX_FAILURES} more have failed. Choose one with --op to see why."
        )

    passed = sum(len(outcome.passed) for outcome in outcomes)
    verdicts = collections.Counter(outcome.verdict for outcome in outcomes)
    counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
    print(
        f"\n{plugin}: {counts} ({passed} checks passed, "
        f"{sum(len(outcome.failed) for outcome in outcomes)} failed, "
        f"{sum(len(outcome.skipped) for outcome in outcomes)} skipped)"
    )
    if quick:
        print("This quick run left out higher orders, other shapes and the transforms.")
    if any(outcome.subject == LIBRARY for outcome in outcomes):
        print("It took enough cases to apply every op. --op runs all the cases of one.")
    return passed > 0 and not any(outcome.failed for outcome in outcomes)
