"""Asking the hooks, and then the declaration, for an op's kernels and rules."""

from __future__ import annotations

import functools
import inspect
from types import FunctionType
from typing import TYPE_CHECKING, Any

from pullback._graph.guard import guarded, without_closures
from pullback._graph.rules import BackwardRule
from pullback._registry.backend import Backend, Device, Kernel
from pullback._registry.lookup import owner_of_name
from pullback._registry.plugins import plugins
from pullback.errors import MissingKernelError

if TYPE_CHECKING:
    from pullback._graph.op import Op


def _ask(hook: Any, op: Op, **arguments: Any) -> Any:
    """Hooks know ops by name, so an op that only shares one must not get the other's answer."""
    answer = hook(op=op, **arguments)
    if answer is None or op.forward is None:  # with no forward, it is the function of its name
        return answer
    return answer if owner_of_name[op.name] in (op, None) else None


def _hook_of_others(backend: Backend) -> Any:
    """Give `pullback_kernel` without the plugin that gives this backend."""
    listed = plugins.collect("pullback_backends", Backend)
    own = [plugins.manager.get_plugin(name) for name, given in listed if given.name == backend.name]
    return plugins.manager.subset_hook_caller("pullback_kernel", own)


def _given(function: Kernel, **keywords: object) -> Kernel:
    """`functools.partial`. Where they can, the keywords become defaults, which cost nothing."""
    if type(function) is FunctionType:
        code = function.__code__
        if keywords.keys() <= set(code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]):
            copy = FunctionType(
                code, function.__globals__, None, function.__defaults__, function.__closure__
            )
            copy.__kwdefaults__ = (function.__kwdefaults__ or {}) | keywords
            return copy
    return functools.partial(function, **keywords)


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
        parameters = inspect.Signature().parameters
    supplied = {
        name: backend if name == "backend" else backend.namespace
        for name in ("xp", "backend")
        if name in parameters and parameters[name].kind is inspect.Parameter.KEYWORD_ONLY
    }
    bound = _given(kernel, **supplied) if supplied else kernel
    bound = backend._adapt(bound, uses_namespace=bool(supplied))
    if op.pure and op._trusts(kernel):
        return bound
    return without_closures(op, bound) if supplied and op.pure else guarded(op, bound, backend)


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
            if not (backward.trusted if op._trusts(rule) else backward.declared):
                return None
    return BackwardRule(op, rule) if kind == "backward" else rule


def is_replaced(op: Op, backend: Backend) -> bool:
    """Whether the op's kernel comes from someone other than its author or the backend."""
    if any(i.wrapper or i.hookwrapper for i in plugins.hook.pullback_kernel.get_hookimpls()):
        return True
    own = op._declared_kernels.get(backend.name)
    if own is not None and op.trusted and not op._trusts(own):
        return True
    return _ask(_hook_of_others(backend), op, backend=backend) is not None


def find_overwriting(op: Op, device: Device) -> Kernel:
    """Give the op's kernel, with leave to reuse the memory of its first input."""
    backend = device.backend
    if backend.name in op._declared_kernels or plugins.hook.pullback_kernel(op=op, backend=backend):
        return op._kernels[device]  # only the op's own forward has promised to take the argument
    return _given(op._kernels[device], overwrite=True)
