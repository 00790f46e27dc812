"""Finding a compiler, and keeping what it built."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from jit.cpu_plans import Builder, tanh_and_sum
from jit.modes import needs_compiler
from pullback_numpy import _native
from pullback_numpy._native._cache import DiskCache, open_cache
from pullback_numpy._native._toolchain import Toolchain, find_toolchain

pytestmark = needs_compiler

SOURCE = "int answer(void) { return 42; }"
LOAD = f"""
from pullback_numpy._native._toolchain import find_toolchain
(library,) = find_toolchain().load([{SOURCE!r}])
assert library.symbols.answer() == 42
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PULLBACK_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("PULLBACK_CACHE_MB", raising=False)
    monkeypatch.setattr(_native, "_reported", set())
    return tmp_path / "cache" / "cpu-kernels"


@pytest.fixture
def compiled(monkeypatch):
    """The sources that have reached the compiler."""
    sources, compile = [], Toolchain._compile
    monkeypatch.setattr(Toolchain, "_compile", lambda t, s: sources.extend(s) or compile(t, s))
    return sources


def answer(toolchain=None, source=SOURCE):
    """Load a library and let go of it, so that the next load cannot find it in memory."""
    return (toolchain or find_toolchain()).load([source])[0].symbols.answer()


def test_the_second_load_comes_from_a_private_folder(folder, compiled):
    assert (answer(), answer(), len(compiled)) == (42, 42, 1)
    (entry,) = folder.iterdir()
    assert (folder.stat().st_mode & 0o777, entry.stat().st_mode & 0o777) == (0o700, 0o600)


def test_the_key_covers_source_flags_compiler_and_processor(compiled):
    toolchain, source = find_toolchain(), "int answer(void) { return N; }"
    for n in (1, 2):
        command = (*toolchain.command, f"-DN={n}")
        assert answer(toolchain._replace(command=command), source) == n
    assert answer() == answer(toolchain._replace(identity="another")) == 42
    assert len(compiled) == 4
    assert os.path.realpath(toolchain.command[0]) in toolchain.identity
    assert os.uname().machine in toolchain.identity


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:5000], lambda b: b[:5000] + b"\xcc" * 9 + b[5009:]]
)
def test_a_damaged_entry_is_replaced(folder, compiled, damage):
    answer()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert (answer(), answer(), len(compiled)) == (42, 42, 2)


def test_an_entry_under_the_wrong_name_is_not_loaded(folder):
    answer(source="int answer(void) { return 7; }")
    (other,) = folder.iterdir()
    other.rename(folder / find_toolchain()._key(SOURCE))
    assert answer() == 42


def test_an_entry_that_this_machine_cannot_load_is_replaced(compiled):
    open_cache().write(find_toolchain()._key(SOURCE), b"a library for another system")
    assert (answer(), answer(), len(compiled)) == (42, 42, 1)


def test_loaded_code_outlives_its_entry(folder):
    (library,) = find_toolchain().load([SOURCE])
    for entry in folder.iterdir():
        entry.write_bytes(b"")
    assert library.symbols.answer() == 42


def test_processes_may_fill_the_cache_at_once(folder, compiled):
    processes = [subprocess.Popen([sys.executable, "-c", LOAD]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert (answer(), compiled, len(list(folder.iterdir()))) == (42, [], 1)


def test_a_kill_in_mid_write_leaves_no_entry(folder, compiled):
    die_on_rename = "import os; os.replace = lambda *_: os.kill(os.getpid(), 9)"
    killed = subprocess.run([sys.executable, "-c", die_on_rename + LOAD])
    assert killed.returncode == -signal.SIGKILL
    (leftover,) = folder.iterdir()
    os.utime(leftover, (0, time.time() - 7200))
    assert (answer(), len(compiled), leftover.exists()) == (42, 1, False)


def test_the_least_recently_used_entries_go_first(tmp_path):
    cache, keys = DiskCache(tmp_path, max_bytes=2500), [digit * 64 for digit in "0123"]
    (tmp_path / "notes.txt").write_bytes(bytes(5000))
    for age, key in enumerate(keys):
        cache.write(key, bytes(1000))
        os.utime(tmp_path / key, (age, age))
    cache.read(keys[0])
    cache.trim()
    assert [key for key in keys if cache.read(key)] == [keys[0], keys[3]]
    assert (tmp_path / "notes.txt").exists()


def test_a_home_that_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "home").write_text("a file stops even root from making a folder here")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("PULLBACK_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert (open_cache(), answer()) == (None, 42)


def test_a_write_that_fails_leaves_nothing(folder, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(Path, "replace", refuse)
    assert (answer(), list(folder.iterdir())) == (42, [])


def test_a_folder_that_others_can_write_is_not_used(folder, compiled):
    answer()
    folder.chmod(0o777)
    with pytest.warns(RuntimeWarning, match="another user could put code"):
        assert (answer(), len(compiled)) == (42, 2)


def test_the_size_limit_is_checked_and_zero_turns_the_cache_off(folder, monkeypatch):
    monkeypatch.setenv("PULLBACK_CACHE_MB", "0")
    assert (answer(), folder.exists()) == (42, False)
    monkeypatch.setenv("PULLBACK_CACHE_MB", "1GB")
    with pytest.raises(ValueError, match=r"PULLBACK_CACHE_MB must be a whole number.*'1GB'"):
        answer()


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("PATH", "", "no C compiler was found. Install GCC or Clang"),
        ("PULLBACK_CC", "no-such-cc", "names 'no-such-cc', which is not a program"),
        ("PULLBACK_CC", "cc '", "not a valid command"),
        ("PULLBACK_CC", "false", "failed with status 1"),
        ("PULLBACK_CC", "cc -ffast-math", "fast-math would change the results"),
    ],
)
def test_without_a_working_compiler_there_is_one_warning(monkeypatch, variable, value, message):
    monkeypatch.delenv("PULLBACK_CC", raising=False)
    monkeypatch.setenv(variable, value)
    plan = tanh_and_sum(np.ones(3)).plan()
    with pytest.warns(RuntimeWarning, match=message):
        assert _native.compile_plan(plan) is None
    assert _native.compile_plan(plan) is None


def test_the_compilers_complaint_is_passed_on():
    b = Builder().begin((3,))
    b.store(b.apply("custom", b.load(np.ones(3)), expression="no_such_function({0})"))
    with pytest.warns(RuntimeWarning, match="no_such_function"):
        assert _native.compile_plan(b.end().plan()) is None


def test_loops_that_do_the_same_work_compile_once(compiled):
    b = Builder()
    for n in range(50):
        b.begin((11,)).store(b.apply("negative", b.load(np.full(11, n))))
        b.end()
    assert [int(y[0]) for y in b.run()] == [-n for n in range(50)]
    assert sum(source.count("void TASK") for source in compiled) == 1


def test_the_compiler_may_be_behind_a_launcher(monkeypatch):
    monkeypatch.setenv("PULLBACK_CC", f"env {find_toolchain().command[0]} -O0")
    x = np.ones(3)
    assert tanh_and_sum(x).run()[1] == pytest.approx(3 * np.tanh(1))
