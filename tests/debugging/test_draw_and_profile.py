import shutil
import threading
from xml.etree import ElementTree

import numpy as np
import pytest

import pullback as pb


def texts(svg):
    return [
        element.text
        for element in ElementTree.fromstring(svg).iter()
        if element.tag.endswith("text")
    ]


def test_the_source_has_each_node_and_edge():
    w = pb.tensor([1.0, 2.0], requires_grad=True)
    source = str(pb.draw((pb.tanh(w) * w).sum(), {"w": w}))
    assert 'n0 [label="w\\nfloat64[2]"' in source
    edges = {line.strip() for line in source.splitlines() if "->" in line}
    assert edges == {"n0 -> n1", "n0 -> n2", "n1 -> n2", "n2 -> n3"}


@pytest.mark.parametrize("layout", ["dot", "plain"])
def test_names_stay_text_in_the_picture(layout, monkeypatch):
    if layout == "plain":
        monkeypatch.setenv("PATH", "")
    elif not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    w, name = pb.tensor(1.0, requires_grad=True), 'a"]<b>&lt;\\N'
    assert {name, "exp"} <= set(texts(pb.draw(pb.exp(w), {name: w})._repr_svg_()))


def test_a_long_graph_is_cut_short():
    y = pb.tensor(1.0, requires_grad=True)
    for _ in range(3000):
        y = y + 1
    assert texts(pb.draw(y, max_nodes=5).svg()).count("add") == 5
    assert "older nodes" in str(pb.draw(y))
    assert "not tracked" in texts(pb.draw(y.detach()).svg())


def test_profile_counts_calls_and_memory(device):
    x = pb.tensor(np.ones(1000), requires_grad=True)
    with pb.profile() as costs:
        with pb.no_grad():
            for _ in range(5):
                pb.exp(pb.exp(x)).reshape(10, 100)
        with pb.profile() as inner:
            (x * x).sum().backward()
    pb.exp(x)
    exp, multiply = costs.ops["exp"], inner.ops["multiply"]
    assert (exp.calls, exp.bytes, exp.backward_seconds) == (10, 80_000, 0)
    assert costs.ops["reshape"].bytes == 0
    assert 16_000 <= costs.peak_bytes < 40_000
    assert multiply.calls == 3
    assert 0 < multiply.backward_seconds < multiply.seconds < inner.seconds
    assert "exp" in str(costs)
    assert "exp" not in inner.ops
    assert x.grad.tolist() == [2] * 1000


def test_profile_sees_custom_ops_and_jit_but_no_other_thread():
    double = pb.op(lambda x: 2 * x, name="double")
    compiled = pb.jit(lambda x: pb.tanh(double(x)) + 1)
    expected = compiled(pb.ones(100_000)).numpy()
    with pb.profile() as costs:
        thread = threading.Thread(target=pb.sin, args=(1.0,))
        thread.start()
        thread.join()
        np.testing.assert_allclose(compiled(pb.ones(100_000)), expected)
    assert costs.ops["double"].calls == costs.ops["tanh"].calls == 1
    assert "sin" not in costs.ops


def test_profile_leaves_no_plugin_behind():
    with pytest.raises(ZeroDivisionError), pb.profile():
        raise ZeroDivisionError
    with pytest.raises(pb.errors.PluginError, match="not one of the plugins"):
        pb.unregister_plugin("profile")
