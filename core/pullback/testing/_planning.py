"""Which checks a plugin gets: its cases, on its devices, and a `Gap` for what those miss."""

from __future__ import annotations

import collections
import dataclasses
import functools
import inspect
from collections.abc import Iterable, Iterator, Mapping

import pullback as pb
from pullback._graph import markers
from pullback._graph.op import Op
from pullback._registry import devices as registry
from pullback._registry import lookup
from pullback._registry.plugins import plugins
from pullback._standard.backend import ArrayAPIBackend
from pullback.errors import PluginError
from pullback.testing._case import Case
from pullback.testing._checks import CHECKS, HOST, SLOW, applies
from pullback.testing._choosing import cases_reaching, covering, default_case, moved_case, widens
from pullback.testing._gaps import WIDENS, Entry, Gap, gaps_in_rule, hidden, idle_kernel, no_samples
from pullback.testing._likeness import LIKENESS, promises_likeness
from pullback.testing._plugin import Contents, find_plugin, registered
from pullback.testing._preflight import (
    LIBRARY,
    PREFLIGHT,
    Severity,
    check_other_dtypes,
    preflight,
    report_lacks,
)
from pullback.testing._recording import Recording, record
from pullback.testing._running import Check, is_unsupported, run, run_unasked
from pullback.testing._table import all_cases
from pullback.testing._trial import Trial

BUILT_IN = "ops"
"""The name of the plugin whose cases are the table."""
HOST_ONLY = "conventions-"
"""How the labels begin of the cases that only the CPU gets."""
STRUCTURAL = (markers.source, markers.pick)
"""Nodes of every graph, which no function applies."""
OF_COMPOSED = ("values", "agreement")
"""A quick run's checks of composed kernels. The rules are the CPU's, and are checked there."""


def checks(
    plugin: object,
    *,
    ops: Iterable[str] = (),
    devices: Iterable[str] = (),
    quick: bool = False,
    strict: bool = False,
) -> list[Check]:
    """List what `pullback check` runs. Each is called with no arguments, and `str` names it.

        @pytest.mark.parametrize("check", pb.testing.checks("my_plugin"), ids=str)
        def test_conformance(check):
            check()

    A fault raises `AssertionError`, as does an op that has no usable samples. What is legal but
    cannot be checked, such as a kernel for an absent device, raises `unittest.SkipTest`.

    Args:
        plugin: The name of an entry point or a module, or the plugin itself. If it is not
            registered, it is only while a check runs.
        ops: Check only these, by the names of ops or of cases.
        devices: By default, one of each backend that the plugin gives or has kernels for.
        quick: Stop at first derivatives, and leave out other shapes and the transforms. Unless
            `ops` are chosen, an `ArrayAPIBackend` gets only enough cases to apply every op.
        strict: Raise `AssertionError` in place of `unittest.SkipTest`.

    Raises:
        PluginError: The plugin cannot be loaded, or there is nothing to check.
    """
    plugin = find_plugin(plugin)
    with registered(plugin):
        planned = _Plan(Contents(plugin), _names(ops), _names(devices), quick).checks()
    return [dataclasses.replace(check, strict=strict) for check in planned]


def _names(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(dict.fromkeys(given))


def _labelled(cases: Iterable[Case]) -> dict[str, Case]:
    seen: collections.Counter[str] = collections.Counter()
    labelled = {}
    for case in cases:
        seen[case._name] += 1
        labelled[f"{case._name}-{seen[case._name]}"] = case
    return labelled


class _Plan:
    def __init__(self, contents: Contents, names: list[str], devices: list[str], quick: bool):
        self.contents, self.names, self.quick = contents, names, quick
        self.asked = list(dict.fromkeys(str(registry.resolve(name)) for name in devices))
        self.usable = {b.name: registry.probe(b)[0] for b in registry.backends()}
        self.owners = lookup.registered_ops()
        everything = dict.fromkeys([*contents.ops, *contents.kernels, *contents.rules])
        self.ops = [op for op in everything if op not in STRUCTURAL]
        """The plugin's own ops, and those that it has a kernel or a rule for."""
        self.table = all_cases()

    def checks(self) -> list[Check]:
        self._verify_names()
        lacks, is_fatal = self._of_preflight()
        if is_fatal:
            return lacks
        found = {str(check): check for check in (*self._of_backends(), *self._of_ops())}
        absent = {
            backend.name: f"its backend {backend.name!r} has no device to run on: {reason}"
            for backend in self.contents.backends
            if (reason := registry.probe(backend)[1])
        }
        if not found:
            why = " ".join(absent.values()) or self._why_nothing()
            raise PluginError(f"there is nothing to check in {self.contents.name!r}: {why}")
        gaps = (
            self._of_gap(self.contents.name, Gap("backend", t, True), n) for n, t in absent.items()
        )
        return [*lacks, *found.values(), *gaps]

    def _verify_names(self) -> None:
        contents = self.contents
        known = {op.name for op in self.ops} | {case._name for case in contents.cases}
        if contents.backends or contents.compiles or contents.name == BUILT_IN:
            known |= {op.name for op in self.owners} | {case._name for case in self.table.values()}
        if unknown := [name for name in self.names if name not in known]:
            raise PluginError(f"{contents.name!r} has no op or case named {unknown[0]!r}")

    def _why_nothing(self) -> str:
        if self.ops or self.contents.cases or self.contents.backends or self.contents.compiles:
            return "none of it is among the chosen ops, on the chosen devices"
        return (
            "it gives no op, backend, kernel or rule. Return its ops from a function "
            "pullback_ops, marked with @pb.hookimpl."
        )

    def _select(self, cases: Mapping[str, Case]) -> dict[str, Case]:
        """Keep the cases of the chosen names, and those that reach the chosen ops."""
        if not self.names:
            return dict(cases)
        reaching = cases_reaching([op for op in self.owners if op.name in self.names], cases)
        return {k: c for k, c in cases.items() if k in reaching or c._name in self.names}

    def _order(self, case: Case) -> int:
        return min(case._order, 1) if self.quick else case._order

    def _of_trial(
        self,
        subject: str,
        label: str,
        trial: Trial,
        device: str,
        required: bool,
        only: Iterable[str] = CHECKS,
    ) -> Iterator[Check]:
        if label in self.table and label.startswith(HOST_ONLY) and device != HOST:
            return
        names = [*only]
        if self.contents.name == BUILT_IN and device == HOST and promises_likeness(trial):
            names += [] if self.quick else LIKENESS
        for name in names:
            if applies(name, trial, device) and not (self.quick and name in SLOW):
                call = functools.partial(run, name, trial, device, subject, required=required)
                yield Check(subject, label, name, device, self.contents.plugin, call)

    def _of_gap(self, subject: str, gap: Gap, device: str) -> Check:
        call = functools.partial(gap.report, subject)
        return Check(subject, subject, gap.name, device, self.contents.plugin, call)

    def _of_preflight(self) -> tuple[list[Check], bool]:
        """Give a check for each member that a library needs, and say if no other can run."""
        found, is_fatal = [], False
        for backend in self.contents.backends:
            devices = self._devices_of([backend.name])
            if isinstance(backend, ArrayAPIBackend) and (devices or not self.asked):
                device = (devices or [backend.name])[0]
                lacks = preflight(backend, device, in_full=not self.names)
                is_fatal |= any(lack.severity is Severity.FATAL for lack in lacks)
                all_clear = ["library"] if devices and not self.names else []
                for member in dict.fromkeys(lack.member for lack in lacks) or all_clear:
                    call = functools.partial(report_lacks, [x for x in lacks if x.member == member])
                    found.append(
                        Check(PREFLIGHT, PREFLIGHT, member, device, self.contents.plugin, call)
                    )
        return found, is_fatal

    def _of_backends(self) -> Iterator[Check]:
        """Run the table on a backend, and its `jit` check for a compiler."""
        backends, only = [backend.name for backend in self.contents.backends], [*CHECKS]
        if self.contents.compiles and not backends:
            backends, only = list(self.usable), ["jit"]
        devices = self._devices_of(backends)
        cases = self._select(self.table) if devices else {}
        for device in devices:
            backend, chosen = registry.resolve(device).backend, dict.fromkeys(cases, only)
            is_thinned = self.quick and not self.names and backend in self.contents.backends
            if is_thinned and isinstance(backend, ArrayAPIBackend):
                chosen = self._thinned(backend)
                call = functools.partial(check_other_dtypes, backend, device)
                yield Check(LIBRARY, LIBRARY, "dtypes", device, self.contents.plugin, call)
            for label, names in chosen.items():
                case = cases[label]
                trial = Trial(case, self._order(case))
                required = device == HOST or label.startswith("core-")
                yield from self._of_trial(case._name, label, trial, device, required, names)

    def _thinned(self, backend: ArrayAPIBackend) -> dict[str, list[str]]:
        """Choose the cases of a quick run on a library, and the checks of each.

        Most of the table tests rules and composed kernels, which are the same on every library.
        So enough cases to apply every op of a value or a gradient will do. An op whose kernel the
        plugin itself supplies keeps all its cases and checks.
        """
        with pb.device(HOST):
            recordings = {
                label: record(Trial(case), self._order(case), forward_mode=False)
                for label, case in self.table.items()
                if not label.startswith(HOST_ONLY)
            }
        own = {op for op in self.owners if self.contents.supplies(op, backend)}
        whole = {
            label
            for label, recording in recordings.items()
            if any(recording.depths().get(op) == 0 for op in own)
        }
        kept = covering(recordings, whole | {k for k in recordings if k.startswith("core-")})
        return {label: [*(CHECKS if label in whole else OF_COMPOSED)] for label in kept}

    def _of_ops(self) -> Iterator[Check]:
        ops = [op for op in self.ops if op.name in (self.names or [op.name])]
        entries = [self._entry(label, case) for label, case in self._cases_for(ops).items()]
        excuses = {}
        for op in ops:
            if not any(entry.applications(op) for entry in entries):
                device = (self._devices_for([op]) or [HOST])[0]
                default = default_case(op, device)
                if isinstance(default, str):
                    excuses[op] = default
                    continue
                has_kernels = op._declared_kernels or op in self.contents.kernels
                if not has_kernels and widens(default, device):
                    default = default.but(without=["single"])
                    yield self._of_gap(op.name, WIDENS, device)
                entries.append(self._entry(f"{op.name}-default", default))
        for entry in entries:
            recording, case = entry.recording, entry.case
            order = recording.order if recording.limit else self._order(case)
            trial = Trial(case, order, limited=bool(recording.limit))
            reached = [op.name for op in ops if entry.applications(op) and op.name != case._name]
            is_named = reached and self.contents.name != BUILT_IN
            subject = f"{case._name} ({', '.join(reached)})" if is_named else case._name
            for device in entry.devices:
                required = device == entry.recorded_on
                yield from self._of_trial(subject, entry.label, trial, device, required)
        for op in ops:
            if reaching := [entry for entry in entries if entry.applications(op)]:
                yield from self._of_gaps(op, reaching)
            else:
                gap = no_samples(excuses.get(op, "no device has the kernels that it needs"))
                yield self._of_gap(op.name, gap, (self.asked or [HOST])[0])

    def _cases_for(self, ops: list[Op]) -> dict[str, Case]:
        """Give the plugin's own cases, and those that came with the ops of others."""
        own = self.table if self.contents.name == BUILT_IN else _labelled(self.contents.cases)
        borrowed = [op for op in ops if op not in self.contents.ops]
        theirs = {
            f"{plugin}-{label}": case
            for plugin in sorted({self.owners[op] for op in borrowed})
            for label, case in _labelled(Contents(plugins.manager.get_plugin(plugin)).cases).items()
        }
        return self._select(own) | cases_reaching(borrowed, self.table | theirs)

    def _entry(self, label: str, case: Case) -> Entry:
        """Record the case on the first device that can give its value."""
        order = self._order(case)
        for device in dict.fromkeys([HOST, *self._devices_of(self.usable)]):
            with pb.device(device):
                recording = record(Trial(case, order), order)
            if label in self.table or recording.has_value or not is_unsupported(recording.error):
                reached = [op for op in self.ops if op in recording.depths()]
                return Entry(label, case, recording, device, self._devices_for(reached))
        return Entry(label, case, Recording(), None, self.asked or [HOST])

    def _devices_of(self, backends: Iterable[str]) -> list[str]:
        """Give the chosen devices among these backends', or else the first of each."""
        own = [self.usable[name] for name in self.usable if name in backends]
        if self.asked:
            return [device for device in self.asked if any(device in each for each in own)]
        return [device for each in own for device in each[:1]]

    def _devices_for(self, ops: list[Op]) -> list[str]:
        """Give the devices on which to check a case that reaches these ops."""
        contents, host = self.contents, registry.resolve(HOST).backend.name
        defined = [op for op in ops if op in contents.ops or op in contents.rules]
        if ops and not defined:  # only where one of their kernels is replaced
            return self._devices_of({name for op in ops for name in contents.kernels[op]})
        if self.asked or not ops:
            return self.asked or [HOST]
        backends = set(self.usable)
        for op in defined:
            if not _is_portable(op):
                backends &= {host, *op._declared_kernels, *contents.kernels.get(op, ())}
        return self._devices_of(backends)

    def _of_gaps(self, op: Op, entries: list[Entry]) -> Iterator[Check]:
        contents, kernels = self.contents, self.contents.kernels.get(op, {})
        devices = [device for entry in entries for device in entry.devices]
        ran = {registry.resolve(device).backend.name for device in devices}
        for name in () if self.asked else sorted({*kernels, *op._declared_kernels} - ran):
            gap = idle_kernel(name, self.usable.get(name), ran_elsewhere=bool(devices))
            yield self._of_gap(op.name, gap, name)
        if not devices:
            return
        winners = kernels | contents.rules.get(op, {})
        gaps = [hidden(what, winner) for what, winner in winners.items() if winner != contents.name]
        is_sound = not any(entry.recording.error for entry in entries)  # or their checks say why
        if is_sound and (op in contents.ops or op in contents.rules):
            gaps += gaps_in_rule(op, entries, quick=self.quick)
        yield from (self._of_gap(op.name, gap, devices[0]) for gap in gaps)
        if is_sound and op in contents.ops and contents.name != BUILT_IN:
            yield from self._of_other_inputs(op, entries)

    def _of_other_inputs(self, op: Op, entries: list[Entry]) -> Iterator[Check]:
        """Look beyond default samples, and off the real axis if the op is declared holomorphic."""
        calls = [(e, a) for e in entries for a in e.applications(op) if a.tracked]
        if not calls or any(a.inputs[i].dtype.kind == "c" for _, a in calls for i in a.tracked):
            return
        entry, call = calls[0]
        is_default = entry.label == f"{op.name}-default"
        for name in ("negative", "complex") if call.device in entry.devices else ():
            promised = name == "complex" and op.holomorphic
            if (is_default or promised) and (case := moved_case(call, name)):
                case = case.but(tolerance=entry.case._tolerance)
                trial = Trial(case, limited=bool(entry.recording.limit))
                probe = functools.partial(run_unasked, trial, call.device, name, promised=promised)
                yield Check(op.name, op.name, name, call.device, self.contents.plugin, probe)


def _is_portable(op: Op) -> bool:
    """Whether its forward is written for any backend."""
    if op.forward is None:
        return True
    try:
        return not {"xp", "backend"}.isdisjoint(inspect.signature(op.forward).parameters)
    except ValueError:
        return False
