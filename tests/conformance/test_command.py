"""`pullback check`: its report and its exit status."""

import sys

import pytest

from pullback._cli import main
from support.running import python

PLUGIN = """
import pullback as pb

@pb.op(holomorphic=True)
def cube(x):
    return x**3

cube.backward(x=lambda g, x: {rule})

@pb.hookimpl
def pullback_ops():
    return [cube]
"""


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Run the command beside a module `mine`, and give its status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments, source=""):
        (tmp_path / "mine.py").write_text(source)
        return main(["check", *arguments]), "".join(capsys.readouterr())

    yield run
    sys.modules.pop("mine", None)


def test_a_sound_module_passes(check):
    status, text = check("mine", source=PLUGIN.format(rule="3 * g * x * x"))
    assert status == 0
    assert text.split("\n")[0].split() == ["ok", "cube", "on", "cpu"]
    assert "mine: 1 ok (11 checks passed, 0 failed, 0 skipped)" in text


def test_a_fault_is_printed_in_full(check):
    status, text = check("mine", "--quick", source=PLUGIN.format(rule="3.003 * g * x * x"))
    assert status == 1
    for words in ("FAILED", "cube fails", "order 1 by x", "0.001 relative", "x = float64", "quick"):
        assert words in text


def test_a_raw_rule_passes_in_part(check):
    status, text = check("mine", source=PLUGIN.format(rule="3 * g.numpy() * x.numpy() ** 2"))
    assert status == 0
    assert text.startswith("partly") and "first order only" in text


def test_strict_fails_what_passes_in_part(check):
    source = PLUGIN.format(rule="3 * g.numpy() * x.numpy() ** 2")
    status, text = check("mine", "--strict", source=source)
    assert status == 1
    assert text.startswith("FAILED") and "first order only" in text


def test_strict_passes_what_is_checked_in_full(check):
    assert check("mine", "--strict", source=PLUGIN.format(rule="3 * g * x * x"))[0] == 0


@pytest.mark.parametrize(
    ("arguments", "source", "words"),
    [
        (["mine"], "", "nothing to check"),
        (["mine"], "1 / 0", "ZeroDivisionError"),
        (["no_such_plugin"], "", "not one of the plugins"),
        (["mine", "--op", "cubed"], PLUGIN.format(rule="g"), "no op or case named 'cubed'"),
        (["mine", "--device", "abacus"], PLUGIN.format(rule="g"), "'abacus' is not available"),
    ],
)
def test_what_cannot_run_is_status_2(check, arguments, source, words):
    status, text = check(*arguments, source=source)
    assert status == 2 and words in text


@pytest.mark.parametrize(
    "arguments", ["ops --op tanh", "numpy --op tanh", "nn", "pullback_nn", "scipy --quick"]
)
def test_what_we_ship_passes(check, arguments):
    pytest.importorskip("scipy", "1.17" if "scipy" in arguments else None)  # for its references
    status, text = check(*arguments.split(), "--device", "cpu")
    assert status == 0, text


def test_the_command_needs_no_pytest(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN.format(rule="g"))
    code = "import sys; sys.modules['pytest'] = None; import pullback.__main__"
    done = python("-O", "-c", code, "check", "mine", "--quick", check=False, cwd=tmp_path)
    assert done.returncode == 1 and "cube fails 'derivatives'" in done.stdout, done.stderr
