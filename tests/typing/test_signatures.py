"""What mypy, `inspect` and `help` see of the public names, and that it is what runs."""

import ast
import importlib
import inspect
import os
import pydoc
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import pullback as pb

PACKAGE = Path(pb.__file__).parent
MODULES = ("pb", "pb.array_api", "pb.fft", "pb.linalg", "pb.random", "pb.special")
NAMES = [f"{module}.{name}" for module in MODULES for name in eval(module).__all__]
NAMES += [f"x.{name}" for name in dir(pb.zeros(1)) if not name.startswith("_")]
NAMES += [f"rng.{name}" for name in dir(pb.random.Generator) if not name.startswith("_")]
OWNERS = {"pb": pb, "x": pb.Tensor, "rng": pb.random.Generator}
FUNCTIONS = {name: f for name in NAMES if inspect.isroutine(f := eval(name, dict(OWNERS)))}

RETURN_ANYTHING = {"pb.array_api.finfo", "pb.hvp", "x.item", "x.native", "x.tolist"}
"""Their results' types depend on a dtype, on a backend, or on how the arguments nest."""


@pytest.fixture(scope="module")
def mypy_lines(tmp_path_factory):
    """Run mypy once, as a user would: outside the checkout, and without its settings."""
    pytest.importorskip("mypy")
    folder = tmp_path_factory.mktemp("typing")
    shutil.copy(Path(__file__).with_name("user_program.py"), folder)
    shown = (n + ".__call__" * (n in FUNCTIONS and _is_object(FUNCTIONS[n])) for n in NAMES)
    head = "import pullback as pb; x = pb.zeros(1); rng = pb.random.default_rng()\n"
    (folder / "names.py").write_text(head + "".join(f"reveal_type({name})\n" for name in shown))
    editable = PACKAGE.parent != Path(sysconfig.get_path("purelib"))
    command = [sys.executable, "-m", "mypy", "--strict", "--config-file=", "--no-error-summary"]
    run = subprocess.run(
        [*command, "--follow-imports=silent", "--cache-dir", os.devnull, "."],
        cwd=folder,
        env={**os.environ, "MYPYPATH": str(PACKAGE.parent) if editable else ""},
        capture_output=True,
        text=True,
    )
    assert run.returncode < 2, run.stdout + run.stderr
    return run.stdout.splitlines()


def _is_object(function):
    return not (inspect.isfunction(function) or inspect.ismethod(function))


@pytest.fixture(scope="module")
def revealed(mypy_lines):
    found = (re.match(r'names.py:(\d+): note: Revealed type is "(.*)"', x) for x in mypy_lines)
    return {NAMES[int(match[1]) - 2]: match[2] for match in found if match}


@pytest.mark.slow
def test_a_users_program_has_the_types_and_errors_that_it_expects(mypy_lines):
    assert not [line for line in mypy_lines if ": error:" in line]


@pytest.mark.slow
def test_no_public_name_is_any(revealed):
    assert len(revealed) == len(NAMES) > 700
    assert not [name for name, kind in revealed.items() if kind == "Any"]


@pytest.mark.slow
def test_functions_have_parameters_and_a_result(revealed):
    commonest = {name: revealed[name].split(", def ")[0] for name in FUNCTIONS}  # first overload
    assert not [name for name, kind in commonest.items() if kind.startswith("def (*Any, **Any)")]
    results = {name: kind.rpartition(") -> ")[2] for name, kind in commonest.items()}
    assert {
        name for name, result in results.items() if result in ("Any", "Any)")
    } == RETURN_ANYTHING


@pytest.mark.slow
def test_a_ufunc_is_typed_with_its_number_of_inputs(revealed):
    typed = {n: f.nin for n, f in FUNCTIONS.items() if type(f).__name__ in ("Unary", "Binary")}
    assert len(typed) > 150
    assert typed == {name: revealed[name].partition("out:")[0].count("_Nested") for name in typed}


def test_names_that_only_type_checkers_import_are_there_at_run_time():
    tree = ast.parse((PACKAGE / "__init__.py").read_text())
    (block,) = (statement for statement in tree.body if isinstance(statement, ast.If))
    for statement in block.body:
        module, (alias,) = importlib.import_module(statement.module), statement.names
        for name in module.__all__ if alias.name == "*" else [alias.name]:
            assert getattr(pb, name) is getattr(module, name), name


def test_the_stub_of_tensor_names_the_very_functions_that_are_its_methods():
    stub = {}
    exec((PACKAGE / "_graph" / "tensor_types.pyi").read_text(), stub)
    for name, declared in vars(stub["TensorMethods"]).items():
        if name == "__annotate_func__":  # Python 3.14's own
            continue
        if inspect.isfunction(declared) and declared.__globals__ is not stub:
            assert getattr(pb.Tensor, name) is declared, name
        elif inspect.isfunction(declared) or isinstance(declared, property):
            assert name in vars(pb.Tensor)


def test_help_shows_every_functions_parameters_and_purpose():
    for name, function in FUNCTIONS.items():
        signature = inspect.signature(function)
        assert list(signature.parameters)[:2] not in (["args", "kwargs"], ["args", "options"]), name
        assert function.__doc__, name
        page = pydoc.render_doc(function, renderer=pydoc.plaintext)
        assert all(parameter in page for parameter in signature.parameters), name


def test_importing_pullback_loads_nothing_that_is_meant_to_wait():
    code = """
import sys, pullback
from pullback._api.namespace import LAZY
from pullback._api.namespace import SUBMODULES
print(*{*LAZY.values(), *(f"pullback.{name}" for name in SUBMODULES)} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
