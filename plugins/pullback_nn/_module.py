"""The tree of modules, with its parameters and buffers."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback.extend import watch
from pullback_nn import _habits
from pullback_nn._functional_call import stand_in_for
from pullback_nn._hooks import Attachments, Hook, RemovableHandle, in_use
from pullback_nn._interrupts import uninterrupted
from pullback_nn._loading import IncompatibleKeys, compare_keys, converted
from pullback_nn._parameter import Parameter, clear_gradient, mark, retire
from pullback_nn._watched import Watched

__all__ = ["Module"]

_TABLES = ("_parameters", "_buffers", "_modules")
_INSTEAD = {
    "cpu": '.to("cpu")', "cuda": '.to("cuda")', "half": ".to(pb.float16)",
    "float": ".to(pb.float32)", "double": ".to(pb.float64)",
    "register_backward_hook": ".register_full_backward_hook(hook)",
}  # fmt: skip
"""What to write for PyTorch's shorthands."""

_habits.annotate_uncaught()


class Module:
    """A layer or a model. Assign parameters and modules as attributes, and define `forward`."""

    _parameters: dict[str, Tensor | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Module | None]
    _transient: set[str]
    """The buffers that `state_dict` leaves out."""
    _training: Watched
    _attachments: Attachments
    _shown: tuple[str, ...] = ()
    """The attributes that `repr` lists."""
    _statistics: tuple[str, ...] = ()
    """The buffers that `to` makes no narrower than float32."""
    _optional: tuple[str, ...] = ()
    """The buffers that a state dict may lack."""
    _renamed: Mapping[str, str] = {}
    """Older keys that a state dict may have, with today's."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)  # here, so that nothing hangs on a call of super().__init__()
        vars(self).update({table: {} for table in _TABLES}, _transient=set(), _training=Watched(1))
        vars(self)["_attachments"] = Attachments()
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            if watch(in_use.is_set) and watch(self._attachments.version):
                return self._attachments.call(self, args, kwargs)
            return self.forward(*args, **kwargs)
        except TypeError as error:
            _habits.annotate(error)
            raise

    def __getattr__(self, name: str) -> Any:
        for table in _TABLES:
            members = self.__dict__[table]
            if name in members:
                return stand_in_for(members[name])
        if computed := self._attachments.computed.get(name):
            return computed.value(self)
        if name == "forward":
            raise AttributeError(f"{type(self).__name__} does not define forward()")
        if name in _INSTEAD:
            raise AttributeError(f"a module has no {name}(). Use {_INSTEAD[name]}.")
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        table = self._table_of(name)
        if table and value is getattr(self, name):  # as after `self.count += 1`
            return
        if computed := self._attachments.computed.get(name):
            computed.assign(self, value)
        elif isinstance(value, Parameter):
            self._register("_parameters", name, value)
        elif isinstance(value, Module):
            self._register("_modules", name, value)
        elif table is None:
            object.__setattr__(self, name, value)
        elif value is None or (table == "_buffers" and isinstance(value, Tensor)):
            self._register(table, name, value)
        else:
            raise TypeError(
                f"{name!r} is one of the module's {table[1:]}, so it cannot become a "
                f"{type(value).__name__}. Assign one of its own kind, or write to it in place."
            )

    def __delattr__(self, name: str) -> None:
        if table := self._table_of(name):
            del vars(self)[table][name]
            self._transient.discard(name)
        else:
            object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._parameters, *self._buffers, *self._modules]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for parameter in self._parameters.values():
            if parameter is not None:
                mark(parameter)

    def _table_of(self, name: str) -> str | None:
        return next((table for table in _TABLES if name in vars(self)[table]), None)

    def _register(self, table: str, name: str, member: Any) -> None:
        if not name or "." in name or hasattr(type(self), name):
            raise KeyError(f"{name!r} cannot name a member: it is empty, has a dot, or is a method")
        if self._table_of(name) not in (None, table) or name in vars(self):
            delattr(self, name)
        vars(self)[table][name] = member

    def register_parameter(self, name: str, param: Tensor | None) -> None:
        """Keep a parameter under a name, or with None note that it is absent."""
        if not (param is None or isinstance(param, Parameter)):
            raise TypeError(f"wrap the value of {name!r} in nn.Parameter(...)")
        self._register("_parameters", name, param)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Keep a tensor that is moved and saved with the parameters, but not trained."""
        self._register("_buffers", name, None if tensor is None else pb.asarray(tensor))
        (self._transient.discard if persistent else self._transient.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Keep a submodule under a name."""
        if not (module is None or isinstance(module, Module)):
            raise TypeError(f"{name!r} must be a Module, not a {type(module).__name__}")
        self._register("_modules", name, module)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. A result replaces the arguments."""
        return self._attachments.add(Hook("before forward", hook, with_kwargs), prepend)

    def register_forward_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`. A result replaces the output."""
        return self._attachments.add(Hook("forward", hook, with_kwargs, always_call), prepend)

    def register_full_backward_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, grad_output)` in each backward. A result replaces `grad_output`."""
        return self._attachments.add(Hook("before backward", hook), prepend)

    def register_full_backward_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)`. A result replaces `grad_input`."""
        return self._attachments.add(Hook("backward", hook), prepend)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Give the direct submodules, with their names."""
        return _distinct((name, x) for name, x in self._modules.items() if x is not None)

    def children(self) -> Iterator[Module]:
        """Give the direct submodules."""
        return (child for _, child in self.named_children())

    def _walk(self, prefix: str) -> Iterator[tuple[str, Module]]:
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child._walk(_dotted(prefix, name))

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """Give this module and all beneath it, with their dotted names."""
        return _distinct(self._walk(prefix)) if remove_duplicate else self._walk(prefix)

    def modules(self) -> Iterator[Module]:
        """Give this module and all beneath it."""
        return (module for _, module in self.named_modules())

    def get_submodule(self, target: str) -> Module:
        """Find a module by its dotted name."""
        found = self
        for name in target.split(".") if target else ():
            if (child := found._modules.get(name)) is None:
                raise AttributeError(f"{type(self).__name__} has no submodule {target!r}")
            found = child
        return found

    def _members(
        self, table: str, prefix: str, recurse: bool, distinct: bool
    ) -> Iterator[tuple[str, Tensor]]:
        members = (
            (_dotted(path, name), getattr(module, name))
            for path, module in (self._walk(prefix) if recurse else [(prefix, self)])
            for name, tensor in vars(module)[table].items()
            if tensor is not None
        )
        return _distinct(members) if distinct else members

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Give the parameters with their dotted names. A tied one comes once."""
        return self._members("_parameters", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Tensor]:
        """Give the parameters. A tied one comes once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Give the buffers with their dotted names."""
        return self._members("_buffers", prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Give the buffers."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def _tensors(self, *, transient: bool = False) -> dict[str, Tensor]:
        return {
            _dotted(path, name): tensor
            for path, module in self._walk("")
            for name, tensor in (module._parameters | module._buffers).items()
            if tensor is not None and (transient or name not in module._transient)
        }

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Tensor]:
        """Give the parameters and buffers by name: a snapshot, unless `keep_vars`."""
        return {prefix + k: x if keep_vars else x.detach() for k, x in self._tensors().items()}

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> IncompatibleKeys:
        """Copy values in, keeping each tensor's dtype and device. On an error, nothing changes."""
        if not hasattr(state_dict, "items"):
            raise TypeError(
                f"load_state_dict takes a dict, not a {type(state_dict).__name__}. Give "
                "nn.load(path), or another model's state_dict()."
            )
        own = self._tensors()
        optional = {_dotted(path, name) for path, m in self._walk("") for name in m._optional}
        renamed = {
            _dotted(path, old): key
            for path, module in self._walk("")
            for old, new in module._renamed.items()
            if (key := _dotted(path, new)) in own and key not in state_dict
        }
        state_dict = {renamed.get(name, name): x for name, x in state_dict.items()}
        keys = compare_keys(own, state_dict, optional)
        faults = [
            f"{kind} keys: {', '.join(map(repr, names))}"
            for kind, names in zip(("missing", "unexpected"), keys, strict=True)
            if strict and names
        ]
        values = {}
        for name in (name for name in own if name in state_dict):
            try:
                values[name] = converted(state_dict[name], name, own[name])
            except ValueError as error:
                faults.append(str(error))
        if faults:
            raise RuntimeError(f"cannot load into {type(self).__name__}: {'; '.join(faults)}")
        with uninterrupted(), pb.no_grad():
            for name, value in values.items():
                own[name][...] = value
        return keys

    @property
    def training(self) -> bool:
        return bool(self._training.get())

    @training.setter
    def training(self, mode: bool) -> None:
        self._training.set(int(mode))

    def train(self, mode: bool = True) -> Self:
        """Set the mode that dropout and batch norm follow, here and in all submodules."""
        if not isinstance(mode, bool):
            raise ValueError(f"train takes True or False, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """The same as `train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or thaw all the parameters."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Reset the parameters' gradients."""
        for parameter in self.parameters():
            clear_gradient(parameter, set_to_none)

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def to(self, device: Any = None, dtype: Any = None) -> Self:
        """Move to a device, or cast the floats, or both. Make the optimiser afterwards."""
        if device is not None and not isinstance(device, str):
            device, dtype = None, device
        if dtype is not None and np.dtype(dtype).kind != "f":
            raise TypeError(f"a module casts only to a floating dtype, not to {np.dtype(dtype)}")
        olds = {id(old): old for old in self._tensors(transient=True).values()}
        wide = None if dtype is None else np.promote_types(dtype, np.float32)
        statistics = {id(m._buffers.get(name)) for m in self.modules() for name in m._statistics}
        news = {
            key: _converted(old, device, wide if key in statistics else dtype)
            for key, old in olds.items()
        }
        with uninterrupted():
            for module in self.modules():
                for table in (module._parameters, module._buffers):
                    table.update({name: news[id(x)] for name, x in table.items() if x is not None})
            for key, old in olds.items():
                if news[key] is not old and isinstance(old, Parameter):
                    retire(old)
        return self

    def extra_repr(self) -> str:
        """Give the settings that `repr` shows."""
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown)

    def __repr__(self) -> str:
        inside = self.extra_repr()
        if self._modules:
            lines = [inside, *(f"({name}): {child!r}" for name, child in self._modules.items())]
            inside = "\n" + textwrap.indent("\n".join(filter(None, lines)), "  ") + "\n"
        return f"{type(self).__name__}({inside})"


def _converted(old: Tensor, device: str | None, dtype: Any) -> Tensor:
    values = old.detach()
    new = pb.asarray(values, dtype if old.dtype.kind == "f" else None, device=device)
    if new is values:
        return old
    if isinstance(old, Parameter):
        new = Parameter(new, old.requires_grad)
        if old.requires_grad and old.grad is not None:
            new.grad = old.grad.detach().to(new.device)
    return new


def _dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _distinct(pairs: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, member in pairs:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member
