"""The `pullback` command."""

from __future__ import annotations

import argparse
import os
import platform
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.metadata import version

from pullback import _speedups
from pullback._registry import devices, hooks, lookup
from pullback._registry.backend import Backend
from pullback._registry.plugins import plugins
from pullback.errors import DeviceError, PluginError, PluginWarning


def _versions() -> Iterator[tuple[str, str]]:
    yield "Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    for name in ("pullback", "numpy", "pluggy"):
        yield name, version(name)
    yield "interface", ".".join(map(str, hooks.INTERFACE))
    yield "speedups", _speedups.status


def _plugins() -> Iterator[tuple[str, str]]:
    ops = Counter(lookup.registered_ops().values())
    list(plugins.collect("pullback_backends", Backend))
    for name in sorted({*plugins.origins, *plugins.failures}):
        module = getattr(plugins.manager.get_plugin(name), "__name__", None)
        count = f"{ops[name]} ops" if ops[name] else None
        facts = (module, plugins.origins.get(name), count, plugins.failures.get(name))
        yield name, ", ".join(filter(None, facts))


def _devices() -> Iterator[tuple[str, str]]:
    for backend in devices.backends():
        names, reason = devices.probe(backend)
        if names:
            yield ", ".join(names), backend.describe()
        else:
            yield f"({backend.name})", f"no device: {reason}"
    try:
        yield "default", devices.default_device()
    except DeviceError as error:
        yield "default", f"none: {error}"


def info() -> str:
    """Report versions, plugins and devices. What is broken is reported too, and raises nothing."""
    lines = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PluginWarning)  # the report names each failure
        for title, section in (
            ("Versions", _versions),
            ("Plugins", _plugins),
            ("Devices", _devices),
        ):
            try:
                rows = list(section())
            except PluginError as error:
                rows = [("error", str(error))]
            lines += [title, *(f"  {name:<10} {text}" for name, text in rows)]
    return "\n".join(lines)


def check(
    plugin: str, ops: Sequence[str], devices: Sequence[str], quick: bool, strict: bool
) -> int:
    """Give the exit status: 0 for a pass, 1 for a failure, and 2 if nothing could be run."""
    from pullback.testing._report import report

    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # for a module that is not installed yet
    try:
        return 0 if report(plugin, ops, devices, quick=quick, strict=strict) else 1
    except (PluginError, DeviceError) as error:
        print(f"pullback check: {error}", file=sys.stderr)
        return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pullback", description="Gradients for NumPy and CuPy.")
    parser.add_argument("--version", action="version", version=f"pullback {version('pullback')}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="show versions, plugins, devices, and why one is missing")
    command = commands.add_parser(
        "check",
        help="check a plugin's ops, kernels, rules and backends",
        epilog="The exit status is 0 for a pass, 1 for a fault or an op that could not be "
        "checked, and 2 if there was nothing to check.",
    )
    command.add_argument("plugin", help="the name of an entry point, or of a module")
    for option, what in (("--op", "this op or case"), ("--device", "on this device")):
        command.add_argument(
            option,
            action="append",
            default=[],
            metavar="NAME",
            help=f"only {what}; may be repeated",
        )
    command.add_argument(
        "--quick", action="store_true", help="only values, dtypes, declarations and first order"
    )
    command.add_argument(
        "--strict", action="store_true", help="fail an op that could be checked only in part"
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    given = _parser().parse_args(arguments)
    if given.command == "check":
        return check(given.plugin, given.op, given.device, given.quick, given.strict)
    print(info())
    return 0
