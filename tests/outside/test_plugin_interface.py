"""The interface's version, the order of precedence, and switching plugins off."""

import os

import numpy as np
import pytest

import pullback as pb
from pullback.errors import PluginError, PluginWarning
from support.running import python

CONSTANT_TANH = """
import sys
import pullback as pb

pb.ones(1)  # this finds the other plugins while this one is half imported
print("imported", __name__, file=sys.stderr)

@pb.hookimpl
def pullback_kernel(op):
    return (lambda x: x * 0 + {value}) if op.name == "tanh" else None
"""
SHOW = "print(pb.tanh(0.0).item())"


@pytest.fixture
def install(tmp_path):
    """Give a function that installs a plugin in a folder of its own, and returns the folder."""

    def install(name, source, entry=None):
        (info := tmp_path / name / f"{name}-1.0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[pullback]\n{entry or name} = {name}\n")
        (tmp_path / name / f"{name}.py").write_text(source)
        return str(tmp_path / name)

    return install


def run(code, *folders, **variables):
    return python("-c", code, PYTHONPATH=os.pathsep.join(folders), **variables)


def constant(name, value):
    return lambda op: (lambda x, **settings: x * 0 + value) if op.name == name else None


@pytest.mark.parametrize(
    "version, older", [("1.2", "pullback"), ("2.0", "pullback"), ("0.9", "my")]
)
def test_a_mismatch_says_what_to_upgrade(version, older):
    message = rf"my needs version {version} of the plugin interface.* has 1\.1\. Upgrade {older}\."
    with pytest.raises(PluginError, match=message):
        exec(f"pb.require_interface({version!r})", {"__name__": "my", "pb": pb})


def test_a_later_interface_serves_within_its_first_number(monkeypatch):
    monkeypatch.setattr("pullback._registry.hooks.INTERFACE", (1, 10))
    pb.require_interface("1.9")
    with pytest.raises(PluginError):
        pb.require_interface("1.11")


@pytest.mark.parametrize("version", [1, 1.0, "1", ">=1.0", "1.0.0", ""])
def test_a_malformed_version_is_refused(version):
    with pytest.raises(ValueError, match=r'such as "1\.0"'):
        pb.require_interface(version)


def test_an_installed_plugin_for_another_interface_costs_one_warning(install):
    future = install("future", "import pullback as pb\npb.require_interface('2.0')")
    result = run(f"import pullback as pb; {SHOW}", future)
    assert result.stdout == "0.0\n"
    assert result.stderr.count("PluginWarning") == 1 and "Upgrade pullback" in result.stderr


@pytest.mark.parametrize("shared_name", [None, "same"])
def test_installed_plugins_go_by_the_alphabet_and_nothing_else(install, shared_name):
    first = install("alpha", CONSTANT_TANH.format(value=1), shared_name)
    second = install("beta", CONSTANT_TANH.format(value=2), shared_name)
    for imported, folders in [("alpha", (first, second)), ("beta", (second, first))]:
        assert run(f"import {imported}, pullback as pb; {SHOW}", *folders).stdout == "1.0\n"


def test_a_plugin_is_switched_off_unimported_and_comes_back_in_its_place(install):
    folders = [install(n, CONSTANT_TANH.format(value=v)) for n, v in [("alpha", 1), ("beta", 2)]]
    code = f"""
import sys, pullback as pb
pb.unregister_plugin("beta")
{SHOW}
assert "alpha" in sys.modules and "beta" not in sys.modules
pb.register_plugin("beta")
{SHOW}
pb.unregister_plugin("alpha")
{SHOW}
"""
    assert run(code, *folders).stdout.split() == ["1.0", "1.0", "2.0"]
    code = f"import pullback as pb; {SHOW}; pb.register_plugin('beta'); {SHOW}"
    result = run(code, *folders, PULLBACK_BLOCK_PLUGINS="alpha, beta")
    assert result.stdout.split() == ["0.0", "2.0"] and "alpha" not in result.stderr


def test_an_unknown_name_lists_the_plugins():
    for switch in (pb.register_plugin, pb.unregister_plugin):
        with pytest.raises(PluginError, match=r"'nmupy' is not one of the plugins.*numpy"):
            switch("nmupy")


def test_each_level_of_precedence_overrules_the_next(register, monkeypatch):
    def value():
        return pb.tanh(0.0).item()

    tanh = pb.get_op("tanh")
    monkeypatch.setattr(tanh, "_declared_kernels", {})
    register("nothing")  # whose removal makes pullback forget the kernel below
    assert value() == 0
    tanh.kernel("numpy")(lambda x: x + 1)
    assert value() == 1
    register("last", {"trylast": True}, pullback_kernel=constant("tanh", 2))
    assert value() == 2
    register("z_older", pullback_kernel=constant("tanh", 3))
    assert value() == 3
    register("a_newer", pullback_kernel=constant("tanh", 4))
    assert value() == 4
    register("first", {"tryfirst": True}, pullback_kernel=constant("tanh", 5))
    register("newest", pullback_kernel=constant("tanh", 6))
    assert value() == 5


def test_a_registered_op_cannot_take_a_built_in_name_and_its_kernels(register):
    impostor = pb.op(lambda x: x + 1, name="sum")
    register("aaa", pullback_ops=lambda: [impostor])
    register("sevens", pullback_kernel=constant("sum", 7))
    assert impostor(np.ones(2)).tolist() == [2, 2]
    assert pb.sum(pb.ones(1), keepdims=True).tolist() == [7]


def test_a_plugins_op_owns_its_name_as_a_built_in_does(register):
    listed, local = (pb.op(lambda x: x + 1, name="mine") for _ in range(2))
    register("owner", pullback_ops=lambda name: [listed], pullback_kernel=constant("mine", 7))
    assert (listed(1.0).item(), local(1.0).item()) == (7, 2)


def test_the_first_gradient_imports_no_other_family_of_ops():
    code = "import sys, pullback as pb; pb.grad(lambda x: pb.tanh(x).sum())(pb.ones(2))\n"
    modules = run(code + "print(*sys.modules)").stdout.split()
    assert not {"pullback._ops.linalg", "pullback_scipy._ode", "scipy", "torch"} & set(modules)


def test_a_backend_with_no_name_costs_a_warning(register):
    class Nameless(pb.Backend):
        namespace = array_type = devices = from_host = to_host = None

    register("nameless", pullback_backends=lambda: [Nameless()])
    with pytest.warns(PluginWarning, match="has no `name`"):
        assert pb.ones(1, device="cpu").item() == 1


def test_a_with_block_is_no_device():
    with pytest.raises(pb.errors.DeviceError, match="Pass the name itself"):
        pb.ones(1).to(pb.device("cpu"))


def test_another_backend_on_the_host_does_not_take_over_dlpack(register):
    class Toy(pb.Backend):
        name, rank, on_host = "toy", -1, True
        namespace = array_type = from_host = to_host = None

        def devices(self):
            return ["toy"]

    register("toy", pullback_backends=lambda: [Toy()])
    assert pb.from_dlpack(np.ones(2)).device == "cpu"
