"""From C source to a loaded library, by way of the system's compiler and the disk cache."""

from __future__ import annotations

import ctypes
import hashlib
import os
import shlex
import shutil
import tempfile
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from pullback_numpy._blas import address_of
from pullback_numpy._forking import fork_guard
from pullback_numpy._native._cache import open_cache
from pullback_numpy._settings import core_count

# The source is vectorised already, so -O1 runs as fast as -O2 and compiles in far less time.
# -fno-tree-ter keeps GCC from undoing the order in which a hot loop interleaves its vectors.
_FLAGS = (
    "-std=gnu11", "-O1", "-fexpensive-optimizations", "-ffp-contract=off", "-fno-math-errno",
    "-fwrapv", "-fno-strict-aliasing", "-Werror=implicit-function-declaration", "-Wno-psabi",
    "-fno-tree-ter", "-fPIC", "-shared", "-pipe",
)  # fmt: skip
_CPU_FEATURES: dict[str, bool] = getattr(_multiarray_umath, "__cpu_features__", {})


class BuildError(Exception):
    """There is no native code to be had. The message says why, and what to do."""


class Library:
    """A shared library, loaded for as long as this object or one of its `symbols` lives."""

    def __init__(self, binary: bytes) -> None:
        # A private copy cannot be evicted or damaged while it runs.
        try:
            with (
                fork_guard.lock,
                tempfile.NamedTemporaryFile(prefix="pullback-", suffix=".so") as file,
            ):
                file.write(binary)
                file.flush()
                self.symbols = ctypes.CDLL(file.name)
        except OSError as error:
            raise BuildError(
                f"compiled code could not be loaded ({error}). "
                "Set TMPDIR to a folder that is writable and not mounted noexec"
            ) from error
        handle = ctypes.c_void_p(self.symbols._handle)
        self._unload = weakref.finalize(self.symbols, ctypes.CDLL(None).dlclose, handle)
        self._unload.atexit = False

    def pin(self) -> None:
        """Stay loaded to the very end of the process, as code that threads wait in must."""
        self._unload.detach()

    def address(self, name: str) -> int:
        return address_of(self.symbols[name])


_loaded: weakref.WeakValueDictionary[str, Library] = weakref.WeakValueDictionary()


class Toolchain(NamedTuple):
    """The C compiler that was found, with its options."""

    command: tuple[str, ...]
    identity: str
    """Changes when the compiler or the processor does."""
    vector_bytes: int

    def load(self, sources: Sequence[str]) -> list[Library]:
        """A library for each source, from memory, from the disk, or compiled side by side."""
        keys = [self._key(source) for source in sources]
        found = {key: library for key in keys if (library := _loaded.get(key))}
        missing = {key: text for key, text in zip(keys, sources, strict=True) if key not in found}
        if missing and (disk := open_cache()):
            for key in list(missing):
                if binary := disk.read(key):
                    with suppress(BuildError):  # built against another machine's C library
                        found[key] = Library(binary)
                        del missing[key]
        if missing:
            for key, binary in zip(missing, self._compile(list(missing.values())), strict=True):
                found[key] = Library(binary)
                if disk:
                    disk.write(key, binary)
            if disk:
                disk.trim()
        _loaded.update(found)
        return [found[key] for key in keys]

    def _key(self, source: str) -> str:
        return hashlib.sha256(f"{self!r}\n{source}".encode()).hexdigest()

    def _compile(self, sources: Sequence[str]) -> list[bytes]:
        with fork_guard.lock:
            import subprocess  # slow to import, and a run from the disk cache never needs it

        def wait(process: subprocess.Popen[bytes]) -> None:
            complaint = process.communicate()[0].decode(errors="replace").strip()
            if process.returncode:
                errors = [line for line in complaint.splitlines() if "error" in line]
                raise BuildError(
                    f"the C compiler {self.command[0]} failed with status {process.returncode}: "
                    f"{(errors[0] if errors else complaint)[:500]}. "
                    "PULLBACK_CC can name another GCC or Clang"
                )

        try:
            with ExitStack() as stack:
                # Not a TemporaryDirectory, which a forked child would remove as it exits.
                with fork_guard.lock:
                    folder = Path(tempfile.mkdtemp(prefix="pullback-"))
                stack.callback(shutil.rmtree, folder, ignore_errors=True)
                running: deque[subprocess.Popen[bytes]] = deque()
                for i, source in sorted(enumerate(sources), key=lambda item: -len(item[1])):
                    if len(running) > core_count():
                        wait(running.popleft())
                    (folder / f"{i}.c").write_text(source, encoding="utf-8")
                    with fork_guard.lock:  # a child would hold the pipes open
                        process = subprocess.Popen(
                            [*self.command, f"{i}.c", "-o", f"{i}.so", "-lm"],
                            cwd=folder,
                            stdin=subprocess.DEVNULL,
                            stdout=subprocess.PIPE,
                            stderr=subprocess.STDOUT,
                        )
                    running.append(stack.enter_context(process))
                    stack.callback(process.kill)
                for process in running:
                    wait(process)
                return [(folder / f"{i}.so").read_bytes() for i in range(len(sources))]
        except OSError as error:
            raise BuildError(f"the C compiler {self.command[0]} could not run: {error}") from error


def find_toolchain() -> Toolchain:
    """The compiler that PULLBACK_CC names, or else the system's."""
    return _find_toolchain(os.environ.get("PULLBACK_CC", ""), os.environ.get("PATH"))


@cache
def _find_toolchain(choice: str, search_path: str | None) -> Toolchain:
    if os.name != "posix":
        raise BuildError("native code needs Linux or macOS. On Windows, use WSL")
    try:
        words = shlex.split(choice)
    except ValueError as error:
        raise BuildError(f"PULLBACK_CC is not a valid command ({error})") from error
    names = words[:1] or ["cc", "gcc", "clang"]
    path = next(filter(None, (shutil.which(name, path=search_path) for name in names)), None)
    if path is None and words:
        raise BuildError(f"PULLBACK_CC names {words[0]!r}, which is not a program on the PATH")
    if path is None:
        raise BuildError(
            "no C compiler was found. Install GCC or Clang (`apt install gcc`, `dnf install gcc` "
            "or `xcode-select --install`), or name one in PULLBACK_CC"
        )
    # Asking the compiler for its version would cost more than a whole start from the cache.
    status = os.stat(path)
    compiler = f"{os.path.realpath(path)} {status.st_size} {status.st_mtime_ns}"
    # Elsewhere the baseline has the vector instructions, and compilers disagree on the flag.
    target = ["-march=native"] if os.uname().machine in ("x86_64", "amd64") else []
    # In `ccache gcc` or `zig cc`, the second word must come before any flag.
    program = list(takewhile(lambda word: not word.startswith("-"), words[1:]))
    return Toolchain(
        command=(os.path.abspath(path), *program, *_FLAGS, *target, *words[1 + len(program) :]),
        identity=f"{compiler} {_processor()}",
        vector_bytes=32 if _CPU_FEATURES.get("AVX2") else 16,
    )


def _processor() -> str:
    facts = [os.uname().sysname, os.uname().machine]
    facts += [name for name, present in _CPU_FEATURES.items() if present]
    with suppress(OSError), open("/proc/cpuinfo", encoding="utf-8", errors="replace") as file:
        first_core = takewhile(str.strip, file)
        facts += [line for line in first_core if line.startswith(("model", "flags", "Features"))]
    return " ".join(facts)


@cache
def c_file(name: str) -> str:
    """The text of a C file of ours. Sources hold it in place of an #include, so keys cover it."""
    return Path(__file__).with_name(name).read_text(encoding="utf-8")
