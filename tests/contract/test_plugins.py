"""The contract's "Plugins"."""

import numpy as np
import pytest

import pullback as pb
from pullback.errors import PluginError, PluginWarning
from support.running import python


def test_a_later_plugin_takes_effect_at_once_and_its_hook_is_remembered(register):
    asked = []

    def kernel(op, backend):
        asked.append((op.name, backend.name))
        return (lambda x: x * 0 + 7) if op.name == "tanh" else None

    assert pb.tanh(0.0).item() == 0
    register("sevens", pullback_kernel=kernel)
    assert [pb.tanh(0.0).item() for _ in range(3)] == [7, 7, 7]
    assert asked.count(("tanh", "numpy")) == 1


def test_a_plugin_may_replace_a_rule_even_of_a_graph_that_exists(register):
    def rule(op, kind):
        return (lambda g, out, x: g * x) if (op.name, kind) == ("tanh", "backward") else None

    x = pb.tensor(2.0, requires_grad=True)
    y = pb.tanh(x * 1.5)
    register("rules", pullback_rule=rule)
    y.backward()
    assert x.grad.item() == 4.5


def test_only_names_registered_by_hook_clash(register):
    first, second = (pb.op(lambda x, *, k=k: x * k, name="twin") for k in (1, 2))
    register("first", pullback_ops=lambda: [first])
    assert pb.get_op("twin") is first
    assert second(1.0).item() == 2
    with pytest.raises(PluginError, match=r"(first.*second|second.*first).*twin"):
        register("second", pullback_ops=lambda: [second])
        pb.get_op("twin")
    assert pb.get_op("tanh").name == "tanh"


def test_a_local_op_that_shares_a_built_in_name_keeps_its_own_forward():
    assert pb.op(lambda x: x + 1, name="sum")(np.ones(2)).tolist() == [2, 2]


def test_an_unknown_op_suggests_a_name():
    with pytest.raises(KeyError, match="tanh"):
        pb.get_op("tanhh")


def test_a_misspelt_hook_is_refused(register):
    with pytest.raises(PluginError, match="pullback_opps"):
        register("typo", pullback_opps=lambda: None)


def test_a_hook_that_fails_costs_a_warning(register):
    with pytest.warns(PluginWarning, match="faulty"):
        register("faulty", pullback_ops=lambda: 1 / 0)
        assert pb.get_op("tanh").name == "tanh"


def test_blocking_the_numpy_plugin_leaves_no_cpu():
    result = python(
        "-c", "import pullback as pb; pb.tensor(1.0)", check=False, PULLBACK_BLOCK_PLUGINS="numpy"
    )
    assert "DeviceError" in result.stderr and "blocked" in result.stderr


EARLY = """
import pullback as pb

@pb.op
def triple(x):
    return 3 * x

assert triple(1.0).item() == 3

@pb.hookimpl
def pullback_ops():
    return [triple]
"""


@pytest.mark.parametrize("first", ["pullback", "early"])
def test_entry_points_load_in_either_order_and_a_broken_one_only_warns(tmp_path, first):
    (tmp_path / "early.py").write_text(EARLY)
    (tmp_path / "broken.py").write_text("raise OSError('no such library')")
    (info := tmp_path / "extras-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: extras\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[pullback]\nearly = early\nbroken = broken\n")
    code = f"import {first}, pullback as pb; print(pb.get_op('triple')(2.0).item())"
    result = python("-c", code, PYTHONPATH=str(tmp_path))
    assert result.stdout == "6.0\n", result.stderr
    assert result.stderr.count("PluginWarning") == 1
    assert "'broken'" in result.stderr and "no such library" in result.stderr
