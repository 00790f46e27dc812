"""All that a program may rely on, as a list of facts about the pullback that is installed.

A fact is a subject, a verb and a detail:

    pullback.vjp               takes     (f, *primals, has_aux=False)
    pullback.errors.RuleError  derives   RuntimeError
    op sum                     declares  x; axis keepdims

No fact names a private module or class, so the source may be rearranged freely.
"""

import contextlib
import dataclasses
import functools
import importlib
import inspect
import io
import pkgutil
import re
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pullback._registry.plugins import plugins  # no public name lists the hooks
from released.samples import RETURNED, STORED, evaluate

PACKAGES = (
    "pullback", "pullback_numpy", "pullback_cupy", "pullback_nn", "pullback_mpi", "pullback_scipy",
)  # fmt: skip

# Python calls these for a class's own ends. What they achieve is recorded by other facts.
MACHINERY = {
    "__init__", "__new__", "__post_init__", "__init_subclass__", "__class_getitem__", "__getattr__",
    "__setattr__", "__delattr__", "__dir__", "__reduce__", "__getstate__", "__setstate__",
    "__getnewargs__", "__deepcopy__", "__get__", "__repr__",
}  # fmt: skip
# Other special methods are called by position, so their parameters' names do not matter.
CALLED_BY_KEYWORD = {"__call__", "__array__", "__array_namespace__", "__dlpack__"}


class Fact(NamedTuple):
    subject: str
    verb: str
    detail: str


def public_modules():
    def walk(name):
        yield (module := importlib.import_module(name))
        for child in pkgutil.iter_modules(getattr(module, "__path__", ())):
            if not child.name.startswith("_"):
                yield from walk(f"{name}.{child.name}")

    return [module for package in PACKAGES for module in walk(package)]


def exports():
    """Map each public name, in full, to its object."""
    return {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in public_modules()
        for name in module.__all__
    }


def facts():
    found = exports()
    classes = {}
    for name, value in found.items():
        if inspect.isclass(value):
            classes.setdefault(value, []).append(name)
    for module in public_modules():
        yield Fact(module.__name__, "exports", words(module.__all__))
    for name, value in found.items():
        yield from _object(name, value, classes)
    for source in (*RETURNED, *STORED):
        yield from _instance(source, evaluate(source), classes)
    yield from _plugins()
    yield from _command()
    yield from _environment()


def words(names):
    return " ".join(sorted(set(names)))


def is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("pullback")


def _object(name, value, classes):
    numpys = [m for m in (np, np.linalg) if getattr(m, name.rpartition(".")[2], ...) is value]
    if inspect.ismodule(value):
        yield Fact(name, "is", f"the module {value.__name__}")
    elif numpys:
        yield Fact(name, "is", "NumPy's own")
    elif inspect.isclass(value) and is_ours(value):
        yield from _class(name, value, classes)
    elif callable(value) and is_ours(value):
        yield Fact(name, "takes", signature(value))
        if not inspect.isroutine(value) or hasattr(value, "nin"):  # an op or a ufunc
            yield Fact(name, "has", words(n for n in dir(value) if n[0] != "_"))
    elif isinstance(value, int | float | str):
        yield Fact(name, "is", repr(value))


def _bases(subject, bases, classes):
    public = [base for base in bases[:-1] if base in classes or base.__module__ == "builtins"]
    yield Fact(subject, "derives", words(n for b in public for n in classes.get(b, [b.__name__])))


def _class(name, cls, classes):
    yield from _bases(name, cls.__mro__[1:], classes)
    if is_ours(cls.__init__) or is_ours(cls.__new__) or hasattr(cls, "_fields"):
        yield Fact(name, "takes", signature(cls))
    yield Fact(name, "demands", words(getattr(cls, "__abstractmethods__", ())))
    yield from _members(name, cls)


def _members(subject, cls):
    owners = [owner for owner in cls.__mro__ if is_ours(owner)]
    names = {name for owner in owners for name in vars(owner)}
    # `hasattr` leaves out what is only there to raise a hint, as `Tensor.cuda` is.
    names = {name for name in names if _is_public(name, cls) and hasattr(cls, name)}
    fields = [f.name for f in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    yield Fact(subject, "has", words([*names, *filter(lambda name: name[0] != "_", fields)]))
    if hasattr(cls, "_fields"):
        yield Fact(subject, "unpacks", " ".join(cls._fields))
    yield Fact(subject, "sets", words(n for n in names if getattr(getattr(cls, n), "fset", None)))
    for name in sorted(n for n in names if n[0] != "_" or n in CALLED_BY_KEYWORD):
        member = getattr(cls, name)
        if inspect.isroutine(member) and callable(member) and is_ours(member):
            takes_self = inspect.isfunction(inspect.getattr_static(cls, name))
            bound = functools.partial(member, None) if takes_self else member
            yield Fact(f"{subject}.{name}", "takes", signature(bound))


def _is_public(name, cls):
    is_special = name.startswith("__") and name.endswith("__") and name not in MACHINERY
    return not name.startswith("_") or (is_special and inspect.isroutine(getattr(cls, name, None)))


def _instance(source, value, classes):
    subject, cls = f"`{source}`", type(value)
    yield from _bases(subject, cls.__mro__, classes)
    yield from _members(subject, cls)
    yield Fact(subject, "has", words(n for n in set(dir(value)) - set(dir(cls)) if n[0] != "_"))


def signature(function):
    """Give the parameters as Python source. A default that is no literal or dtype is `...`."""

    def plain(parameter):
        default = parameter.default
        if inspect.isclass(default) and default is not parameter.empty:
            default = f"<{default.__name__}>"
        elif isinstance(default, float) and not np.isfinite(default):
            default = f"<{default}>"
        elif not (default is parameter.empty or _is_literal(default)):
            default = _Unspecified()
        return parameter.replace(default=default, annotation=parameter.empty)

    return str(inspect.Signature([*map(plain, inspect.signature(function).parameters.values())]))


def _is_literal(value):
    if type(value) is tuple:
        return all(map(_is_literal, value))
    return value is None or type(value) in (bool, int, float, str)


class _Unspecified:
    def __repr__(self):
        return "..."


def _plugins():
    for name, hook in vars(plugins.manager.hook).items():
        if hook.spec:
            yield Fact(f"hook {name}", "passes", words(hook.spec.argnames))
            answers = "the first answer" if hook.spec.opts["firstresult"] else "every answer"
            yield Fact(f"hook {name}", "uses", answers)
    for op in registered_ops():
        inputs = [*op.inputs[:-1], "*" + op.inputs[-1]] if op.variadic else op.inputs
        # Kernels and batch rules are given every setting, so a new one would break them.
        yield Fact(f"op {op.name}", "declares", f"{' '.join(inputs)}; {words(op.settings)}".strip())
        defaults = [f"{name}={x!r}" for name, x in op.settings.items() if _is_literal(x)]
        yield Fact(f"op {op.name}", "defaults", words(d.replace(" ", "") for d in defaults))
    points = metadata.distribution("pullback").entry_points
    for group in sorted(points.groups):
        yield Fact(f"entry points {group}", "has", words(points.select(group=group).names))
    yield Fact("extras", "has", words(metadata.metadata("pullback").get_all("Provides-Extra")))


def registered_ops():
    """Give the ops of the distribution's own plugins, as their hooks list them."""
    ops = []
    for point in metadata.distribution("pullback").entry_points.select(group="pullback"):
        if hook := getattr(point.load(), "pullback_ops", None):
            ops += hook(**dict.fromkeys(inspect.signature(hook).parameters))
    return sorted(ops, key=lambda op: op.name)


def _command(*command):
    """Read the flags and subcommands from the usage that `--help` prints."""
    (script,) = metadata.distribution("pullback").entry_points.select(group="console_scripts")
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        script.load()([*command, "--help"])
    usage = re.sub(r"\x1b\[[0-9;]*m", "", printed.getvalue()).partition("\n\n")[0]
    flags = [flag + "=" * bool(value) for flag, value in re.findall(r"\[(-[\w-]+)( \w+)?\]", usage)]
    subject = " ".join(["command", script.name, *command])
    yield Fact(subject, "accepts", words(flags))
    required = re.sub(r"\[.*?\]|\{.*?\}|\.\.\.", "", usage, flags=re.S).split()[2 + len(command) :]
    yield Fact(subject, "demands", words(required))
    for choices in re.findall(r"\{(.*?)\}", usage):
        for choice in choices.split(","):
            yield from _command(*command, choice)


def _environment():
    folders = [Path(importlib.import_module(package).__file__).parent for package in PACKAGES]
    source = "".join(path.read_text("utf-8") for root in folders for path in root.rglob("*.py"))
    yield Fact("environment", "has", words(re.findall(r'"(PULLBACK_[A-Z_]+)"', source)))
