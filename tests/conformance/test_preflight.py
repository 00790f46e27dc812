"""The preflight of a backend over the array API, on libraries with the gaps that real ones have."""

import numpy as np
import pytest

import pullback as pb
from conformance.kit import run
from pullback.testing._report import report
from pullback.testing._table import all_cases

xp = pytest.importorskip("array_api_strict")

from outside.strict_backend import StrictBackend  # noqa: E402

ABSENT = object()


@pytest.fixture(autouse=True)
def small_table(monkeypatch):
    wanted = (
        "ufuncs-tanh-",
        "ufuncs-sin-",
        "ufuncs-hypot-",
        "core-reshape-1",
        "core-astype-1",
        "special-special.erf-",
    )
    table = {k: case for k, case in all_cases().items() if k.startswith(wanted)}
    monkeypatch.setattr("pullback.testing._planning.all_cases", lambda: table)


class Changed:
    def __init__(self, module, **changes):
        self._module, self._changes = module, changes

    def __getattr__(self, name):
        if (found := self._changes.get(name, getattr(self._module, name))) is ABSENT:
            raise AttributeError(name)
        return found


def backend(members=(), **changes):
    """Make a backend whose library has these changes. It leaves special functions to SciPy."""
    inherited = {"library_devices": pb.ArrayAPIBackend.library_devices, "host_fallback": True}
    own = {"library": Changed(xp, **changes), **inherited, **dict(members)}
    return type("Mock", (StrictBackend,), own)()


def without_device(values, dtype=None, copy=None):
    return xp.asarray(values, dtype=dtype, copy=copy)


def narrowing(values, dtype=None, **options):
    return xp.asarray(values, dtype=xp.float32 if dtype == xp.float64 else dtype, **options)


def last_wins(self, array, positions, values):
    total = np.array(np.from_dlpack(array))
    total[np.from_dlpack(positions)] += np.from_dlpack(values)
    return xp.asarray(total)


def refusing(*args, **options):
    raise RuntimeError("not in this library")


def test_a_whole_library_passes():
    outcome = run(backend(), quick=True, strict=True)
    assert outcome.passed[:2] == ["library", "dtypes"] and not outcome.failed


@pytest.mark.parametrize(
    ("members", "changes", "member", "words"),
    [
        ({}, {"__array_namespace_info__": ABSENT}, "library_devices", "__array_namespace_info__"),
        ({}, {"asarray": without_device}, "library_devices", "asarray refuses the device"),
        ({}, {"asarray": narrowing}, "library_context", "narrows float64"),
        ({}, {"asarray": ABSENT}, "library", "float64 array"),
        ({}, {"bool": ABSENT}, "library", "dtypes that indexing needs: bool"),
        ({}, {"argsort": lambda x, axis: x}, "library", "argsort fails: TypeError"),
        ({}, {"flip": lambda x, axis: x}, "library", "flip fails: against NumPy"),
        ({"host_fallback": False}, {"concat": ABSENT}, "extras", "indexing needs: concat"),
        ({"array_type": list}, {}, "array_type", "of the class Array"),
        ({"to_host": refusing}, {}, "to_host", "not in this library"),
        ({"scatter_add": last_wins}, {}, "scatter_add", "repeated position"),
    ],
)
def test_a_gap_that_stops_every_op_is_all_that_is_reported(members, changes, member, words):
    plugin = backend(members, **changes)
    assert {check.subject for check in pb.testing.checks(plugin, ops=["sin"])} == {"preflight"}
    message = run(plugin, ops=["sin"]).failed[member]
    assert f"`{member}" in message and words in message


def test_all_gaps_are_listed_at_once_by_member(capsys):
    gaps = dict.fromkeys(["__array_namespace_info__", "concat", "hypot", "fft"], ABSENT)
    name = pb.register_plugin(backend({"host_fallback": False}, **gaps, exp=xp.expm1), "mock")
    try:
        assert not report(name, [], [], quick=True, strict=False)
    finally:
        pb.unregister_plugin(name)
    text = capsys.readouterr().out
    assert text.startswith("FAILED      preflight") and "no op was checked" in text
    places = [
        text.index(words)
        for words in (
            "`library_devices`",
            "`extras`",
            "concat",
            "hypot, fft.fft",
            "`library`",
            "exp",
        )
    ]
    assert places == sorted(places)


def test_the_advice_mends_the_gaps():
    gaps = dict.fromkeys(["__array_namespace_info__", "concat", "hypot"], ABSENT)
    members = {"library_devices": lambda self: [None], "extras": {"concat": xp.concat}}
    outcome = run(backend(members, **gaps), quick=True, strict=True)
    assert "agreement" in outcome.passed and not outcome.failed


def test_a_function_that_few_ops_need_may_be_missing_unless_strict():
    plugin = backend({"host_fallback": False}, hypot=ABSENT)
    outcome = run(plugin, quick=True)
    assert "hypot, all of scipy.special" in outcome.skipped["extras"]
    assert "agreement" in outcome.passed and not outcome.failed
    assert "no kernel for hypot" in run(plugin, ops=["hypot"], strict=True).failed["values"]


def test_a_library_without_complex_numbers_is_refused_them_even_in_the_core():
    plugin = backend(complex128=ABSENT, fft=ABSENT, linalg=ABSENT)
    outcome = run(plugin, only=["library", "values"], quick=True)
    assert "complex128" in outcome.skipped["library"] and "complex128" in outcome.skipped["values"]
    assert "values" not in outcome.failed


def test_a_dtype_that_loses_bits_on_the_way_in_is_found():
    def asarray(values, **options):
        return xp.asarray(values % 2**63 if type(values) is int else values, **options)

    failed = run(backend(asarray=asarray), only=["library"]).failed
    assert f"uint64: {2**64 - 1} comes back as the uint64 {2**63 - 1}" in failed["library"]


def test_a_wrong_function_fails_though_no_case_that_runs_calls_it():
    outcome = run(backend(log2=xp.log), quick=True)
    assert "log2 fails" in outcome.failed["library"]
    assert "agreement" in outcome.passed


def test_a_function_that_is_wrong_in_one_dtype_is_found():
    plugin = backend(exp=lambda x: xp.exp(xp.real(x) if x.dtype == xp.complex128 else x))
    assert "exp fails in complex128" in run(plugin, only=["dtypes"], quick=True).failed["dtypes"]


def test_an_unnamed_error_of_linalg_is_pointed_out():
    def inv(a):
        return xp.linalg.inv(a) if xp.any(a != 0) else refusing()

    linalg = Changed(xp.linalg, inv=inv)
    skipped = run(backend(linalg=linalg), only=["linalg_error"]).skipped
    assert "raises RuntimeError" in skipped["linalg_error"]
    named = backend({"linalg_error": RuntimeError}, linalg=linalg)
    assert not run(named, only=["linalg_error"]).skipped


def test_a_quick_run_thins_the_cases_but_not_of_the_plugins_own_kernels():
    def names(plugin, subject, **options):
        return [
            c.name for c in pb.testing.checks(plugin, quick=True, **options) if c.subject == subject
        ]

    assert names(backend(), "tanh") == ["values", "agreement"]
    assert names(backend(), "tanh", ops=["tanh"]).count("derivatives") == 2
    assert "derivatives" not in names(backend(), "special.erf")
    assert "derivatives" in names(backend({"extras": {"special.erf": xp.tanh}}), "special.erf")
