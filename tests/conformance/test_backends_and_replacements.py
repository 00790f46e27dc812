"""Backends, and plugins that replace a built-in's kernel or rule, get the table's cases."""

import numpy as np
import pytest

import pullback as pb
from conformance.kit import plugin_of, run
from pullback.errors import PluginError
from pullback.testing import Case, reals
from pullback.testing._table import all_cases


@pytest.fixture(autouse=True)
def small_table(monkeypatch, request):
    """Finding the cases of an op runs the whole table, which one test here is enough for."""
    if "whole" not in request.node.name:
        wanted = ("ufuncs-tanh-", "ufuncs-sin-1", "ufuncs-cosh-1", "core-reshape-1")
        table = {k: case for k, case in all_cases().items() if k.startswith(wanted)}
        monkeypatch.setattr("pullback.testing._planning.all_cases", lambda: table)


class Namespace:
    def __init__(self, changes):
        vars(self).update(changes)

    def __getattr__(self, name):
        return getattr(np, name)


class Toy(pb.Backend):
    """NumPy under another name, with some of its functions changed."""

    name, rank, on_host = "toy", 1, True
    array_type = (np.ndarray, np.generic)
    namespace = None

    def __init__(self, **changes):
        self.namespace = Namespace(changes)

    def devices(self):
        return ["toy"]

    def from_host(self, array, device):
        return np.array(array)

    def to_host(self, array):
        return np.asarray(array)


def toy(**changes):
    backend = Toy(**changes)
    return plugin_of(backends=lambda: [backend])


def test_a_backend_gets_the_whole_table():
    checks = pb.testing.checks(toy())
    assert {check.label for check in checks} == {
        label for label in all_cases() if not label.startswith("conventions-")
    }
    assert {check.device for check in checks} == {"toy"}


def test_a_sound_backend_passes():
    outcome = run(toy(), ops=["sin"])
    assert {"values", "agreement", "derivatives", "vmap", "jit"} <= set(outcome.passed)
    assert not outcome.failed and not outcome.skipped


def test_one_wrong_kernel_of_a_backend_is_found_and_named():
    failed = run(toy(cos=lambda x: np.cos(x) * 1.001), quick=True).failed
    assert "values" not in failed  # no case here calls it: only the rule of `sin` does
    assert failed["derivatives"].startswith("sin fails 'derivatives' on toy")
    assert "The first op that differs from the CPU's is cos." in failed["derivatives"]


def test_a_backend_may_lack_a_kernel_but_not_a_primitive():
    outcome = run(toy(tanh=None), ops=["tanh"], quick=True)
    assert not outcome.passed and not outcome.failed
    assert "unsupported: tanh has no kernel" in outcome.skipped["values"]
    lacking = plugin_of(
        backends=toy().pullback_backends, kernel=replacing("reshape", refuse, "toy")
    )
    assert "values" in run(lacking, ops=["reshape"], quick=True).failed


def test_a_backend_with_no_device_is_an_error(monkeypatch):
    monkeypatch.setattr(Toy, "devices", lambda self: [])
    with pytest.raises(PluginError, match="'toy' has no device to run on"):
        pb.testing.checks(toy())
    op = pb.op(lambda x: 2 * x, name="twice").backward(x=lambda g: 2 * g)
    outcome = run(plugin_of(op, backends=toy().pullback_backends), only=["backend"])
    assert "'toy' has no device to run on" in outcome.skipped["backend"]


def test_a_kernel_is_not_passed_on_another_backends_device():
    name = pb.register_plugin(toy(), "toy")
    try:
        plugin = plugin_of(kernel=replacing("tanh", np.sin, on="toy"))
        assert "on toy" in run(plugin, only=["values"]).failed["values"]
        with pytest.raises(PluginError, match="nothing to check"):
            pb.testing.checks(plugin, devices=["cpu"])
    finally:
        pb.unregister_plugin(name)


def test_an_ops_kernels_must_agree_between_backends():
    op = pb.op(lambda x: 2 * x, name="twice").backward(x=lambda g: 2 * g)
    op.kernel("toy")(lambda x: 2 * x + 1e-6)
    name = pb.register_plugin(toy(), "toy")
    try:
        outcome = run(plugin_of(op, cases=[Case(op, reals(3))]), only=["agreement"])
    finally:
        pb.unregister_plugin(name)
    assert "twice fails 'agreement' on toy: value (order 0)" in outcome.failed["agreement"]


def refuse(*arrays, **settings):
    raise NotImplementedError


def replacing(name, kernel, on="numpy"):
    return lambda op, backend: kernel if (op.name, backend.name) == (name, on) else None


def with_rule(wanted, rule):
    return plugin_of(rule=lambda op, kind: rule if (op.name, kind) == ("tanh", wanted) else None)


def in_place(x):
    return np.tanh(x, out=x).copy()


def test_a_replaced_kernel_gets_its_cases_from_the_whole_table():
    plugin = plugin_of(kernel=replacing("tanh", lambda x: np.sinh(x) / np.cosh(x)))
    checks = pb.testing.checks(plugin, quick=True)
    assert {check.label for check in checks} == {"ufuncs-tanh-1", "ufuncs-tanh-2"}
    for check in checks:
        check()


@pytest.mark.parametrize(
    ("kernel", "check", "words"),
    [
        (lambda x: np.tanh(x) * 1.001, "values", "0.001 relative"),
        (lambda x: np.tanh(x * np.float64(1)), "dtypes", "got float64"),
        (in_place, "declarations", "wrote to x"),
        (refuse, "values", "NotImplementedError"),
    ],
)
def test_a_wrong_replaced_kernel_is_found(kernel, check, words):
    message = run(plugin_of(kernel=replacing("tanh", kernel)), only=[check]).failed[check]
    assert message.startswith("tanh fails") and words in message
    assert pb.tanh(0.5).item() == np.tanh(0.5)  # the plugin has not stayed


def test_a_replaced_rule_is_checked():
    sound = with_rule("backward", lambda g, out: g * (1 - out * out).conj())
    assert run(sound, only=["derivatives"], devices=["cpu"]).passed == ["derivatives"] * 2
    real_only = with_rule("backward", lambda g, out: g * (1 - out * out))
    assert "complex128" in run(real_only, only=["derivatives"]).failed["derivatives"]
    assert "vmap" in run(with_rule("batch", lambda mapped, x: x), only=["vmap"]).failed


def test_a_kernel_that_another_plugin_hides_is_not_passed():
    hidden = plugin_of(kernel=replacing("tanh", np.sin))
    names = [
        pb.register_plugin(hidden, "hidden"),
        pb.register_plugin(plugin_of(kernel=replacing("tanh", np.tanh)), "newer"),
    ]
    try:
        failed = run("hidden", quick=True).failed
    finally:
        for name in names:
            pb.unregister_plugin(name)
    assert "'newer' goes first" in failed["precedence-numpy"]


def test_a_compiler_is_held_to_eager_mode():
    def compile_wrongly(plan, backend):
        return lambda inputs, scalars: [np.zeros(out.shape, out.dtype) for out in plan.outputs]

    outcome = run(plugin_of(compile=compile_wrongly), ops=["sin"], devices=["cpu"])
    assert list(outcome.failed) == ["jit"] and not outcome.passed
