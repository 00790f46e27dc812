"""Asking the hooks for an op, its kernels and its rules."""

from __future__ import annotations

import functools
import inspect
from typing import TYPE_CHECKING, Any

from pullback._graph.guard import guarded, is_built_in, without_closures
from pullback._registry.backend import Backend, Device, Kernel
from pullback._registry.plugins import Remembered, plugins
from pullback._registry.rules import BackwardRule
from pullback.errors import MissingKernelError, PluginError

if TYPE_CHECKING:
    from pullback._registry.op import Op


def _list_ops(_: None) -> dict[str, dict[Op, str]]:
    from pullback._registry.op import Op

    by_name: dict[str, dict[Op, str]] = {}
    for plugin, op in plugins.collect("pullback_ops", Op):
        by_name.setdefault(op.name, {}).setdefault(op, plugin)
    return by_name


_ops = Remembered(_list_ops)


def registered_ops() -> dict[Op, str]:
    """Every op that arrived by hook, with its plugin's name."""
    return {op: plugin for owners in _ops[None].values() for op, plugin in owners.items()}


def get_op(name: str) -> Op:
    """Find an op that a plugin has registered."""
    owners = _ops[None].get(name)
    if not owners:
        import difflib

        close = difflib.get_close_matches(str(name), _ops[None])
        hint = f"Did you mean {' or '.join(map(repr, close))}?" if close else "Is it installed?"
        raise KeyError(f"no plugin has registered an op named {name!r}. {hint}")
    if len(owners) > 1:
        raise PluginError(
            f"plugins {' and '.join(map(repr, owners.values()))} each register an op named "
            f"{name!r}. Rename one, or remove a plugin with pb.unregister_plugin."
        )
    return next(iter(owners))


def _first_named(name: str) -> Op | None:
    from pullback._registry.op import Op

    listed = plugins.collect("pullback_ops", Op, name=name)
    return next((op for _, op in listed if op.name == name), None)


_owner_of_name = Remembered(_first_named)


def _ask(hook: Any, op: Op, **arguments: Any) -> Any:
    """Hooks know ops by name, so an op that only shares one must not get the other's answer."""
    answer = hook(op=op, **arguments)
    if answer is None or op.forward is None:  # with no forward, it is the function of its name
        return answer
    return answer if _owner_of_name[op.name] in (op, None) else None


def _hook_of_others(backend: Backend) -> Any:
    """Give `pullback_kernel` without the plugin that gives this backend."""
    listed = plugins.collect("pullback_backends", Backend)
    own = [plugins.manager.get_plugin(name) for name, given in listed if given.name == backend.name]
    return plugins.manager.subset_hook_caller("pullback_kernel", own)


def declared_kernel(op: Op, backend: Backend) -> Kernel | None:
    """Give the kernel that the op's own declaration has for this backend."""
    kernel = op._declared_kernels.get(backend.name, op.forward)
    if kernel is None:
        found = backend.namespace
        for part in op.name.split("."):
            found = getattr(found, part, None)
        return found and backend._adapt(found, uses_namespace=True)
    try:
        parameters = inspect.signature(kernel).parameters
    except ValueError:
        return guarded(op, backend._adapt(kernel, uses_namespace=False), backend)
    supplied = {
        name: backend if name == "backend" else backend.namespace
        for name in ("xp", "backend")
        if name in parameters and parameters[name].kind is inspect.Parameter.KEYWORD_ONLY
    }
    bound = functools.partial(kernel, **supplied) if supplied else kernel
    bound = backend._adapt(bound, uses_namespace=bool(supplied))
    if not (supplied and op.pure):
        return guarded(op, bound, backend)
    # Ours close over no tensor, and the `chain` benchmark shows the cost of checking.
    return bound if is_built_in(kernel) else without_closures(op, bound)


def find_kernel(op: Op, device: Device) -> Kernel:
    backend = device.backend
    hook = plugins.hook.pullback_kernel
    if backend.name in op._declared_kernels:  # which goes before the backend's own
        hook = _hook_of_others(backend)
    kernel = _ask(hook, op, backend=backend)
    if kernel is not None:
        kernel = backend._adapt(kernel, uses_namespace=False)
        kernel = kernel if op.pure else guarded(op, kernel, backend)
    kernel = kernel or declared_kernel(op, backend)
    if kernel is None:
        raise MissingKernelError(
            f"{op.name} has no kernel on backend {backend.name!r}. Give it one with "
            f"@{op.name}.kernel({backend.name!r}) or the pullback_kernel hook, or move the "
            'tensors with .to("cpu").'
        )
    return backend.bind(kernel, device)


def find_rule(op: Op, kind: str) -> Any:
    rule = _ask(plugins.hook.pullback_rule, op, kind=kind)
    if rule is None:
        rule = op._declared.get(kind)
        if kind == "tangent" and rule is not None:
            backward = op._rules["backward"]
            # Someone else's backward rule may mean another derivative than this one does.
            if not (backward.trusted if is_built_in(rule) else backward.declared):
                return None
    return BackwardRule(op, rule) if kind == "backward" else rule


def is_replaced(op: Op, backend: Backend) -> bool:
    """Whether the op's kernel comes from a plugin other than the backend's own."""
    if any(i.wrapper or i.hookwrapper for i in plugins.hook.pullback_kernel.get_hookimpls()):
        return True
    return _ask(_hook_of_others(backend), op, backend=backend) is not None


def find_overwriting(op: Op, device: Device) -> Kernel:
    """Give the op's kernel, with leave to reuse the memory of its first input."""
    backend = device.backend
    if backend.name in op._declared_kernels or plugins.hook.pullback_kernel(op=op, backend=backend):
        return op._kernels[device]  # only the op's own forward has promised to take the argument
    return functools.partial(op._kernels[device], overwrite=True)
