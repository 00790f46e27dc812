"""What all optimisers share: parameter groups, state, and saving and loading them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any, TypeAlias, TypeVar

import numpy as np

import pullback as pb
from pullback import Tensor
from pullback_nn._interrupts import uninterrupted
from pullback_nn._loading import plain_values
from pullback_nn._parameter import clear_gradient, is_retired
from pullback_nn._precision import HALF, widened, working_dtype
from pullback_nn._watched import Watched


class ParamGroup(MutableMapping[str, Any]):
    """Parameters and their settings. A compiled step sees every assignment.

    The learning rate is an input of the step, and reads as a scalar tensor. A change to another
    setting has the step traced again, unless it is a momentum that a schedule cycles.
    """

    _cycled: Tensor | None = None

    def __init__(self, entries: Mapping[str, Any], revision: Watched) -> None:
        self._entries, self._revision = dict(entries), revision
        device = entries["params"][0].device if entries["params"] else None
        self._entries["lr"] = pb.tensor(entries["lr"], np.float64, device).detach().copy()

    def __getitem__(self, name: str) -> Any:
        # A copy, so that a rate that was read stays as it was.
        if name == "lr":
            return +self._entries[name]
        if self._cycled is None or name != self._momentum_name():
            return self._entries[name]
        now = self._cycled.item()
        return (now, *self._entries[name][1:]) if name == "betas" else now

    def __setitem__(self, name: str, value: Any) -> None:
        if name == "lr":
            rate = self._entries[name]
            rate[...] = value.detach().to(rate.device) if isinstance(value, Tensor) else value
        else:
            self._entries[name] = value
            if self._cycled is not None and name == self._momentum_name():
                self._cycled[...] = value[0] if name == "betas" else value
            self._revision.bump()

    def __delitem__(self, name: str) -> None:
        del self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return repr({**self.settings(), "params": f"<{len(self['params'])} tensors>"})

    def settings(self) -> dict[str, Any]:
        """All but the parameters, as plain data."""
        plain = {**self, "lr": self["lr"].item()}
        del plain["params"]
        return plain

    def _momentum_name(self) -> str:
        return "betas" if "betas" in self._entries else "momentum"

    def _momentum(self) -> float | Tensor:
        """Give the momentum, or the first beta, without a look at one that is cycled."""
        if self._cycled is not None:
            return self._cycled
        name = self._momentum_name()
        return float(self._entries[name][0] if name == "betas" else self._entries[name])

    def _cycle_momentum(self, first: float) -> Tensor:
        """Make the momentum an input of the step, as the rate is, and give it for writing."""
        name = self._momentum_name()
        if self._cycled is None:
            self._cycled = self["lr"].copy()
        self[name] = (first, *self[name][1:]) if name == "betas" else first
        return self._cycled


class Optimizer:
    """The base of optimisers. A subclass defines `update`, and keeps its state in tensors."""

    def __init__(self, params: Iterable[Any], defaults: Mapping[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("params must be an iterable of tensors or dicts. Put it in a list.")
        self.defaults = dict(defaults)
        self.param_groups: list[ParamGroup] = []
        self.state: dict[Tensor, dict[str, Tensor]] = {}
        self._revision = Watched()
        given = list(params)
        if not given:
            raise ValueError("the optimiser got no parameters")
        for group in given if isinstance(given[0], Mapping) else [{"params": given}]:
            self.add_param_group(group)

    @functools.cached_property
    def _masters(self) -> dict[Tensor, Tensor]:
        """For each float16 parameter, its value before rounding. See `with_master_weights`."""
        return {}

    @functools.cached_property
    def _ever_given(self) -> set[Tensor]:
        """Spares each new group a search through all the others."""
        return set(self._parameters())

    def update(self, p: Tensor, g: Tensor, state: dict[str, Tensor], group: ParamGroup) -> None:
        """Write the new value of `p`. Write to the tensors of its `state` in place too.

        If `p` is float16, `g` and the state are float32.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define update()")

    def check_settings(self, settings: Mapping[str, Any]) -> None:
        """Raise if a group's settings are out of range."""
        for name in ("lr", "eps", "momentum", "weight_decay"):
            if name in settings and not settings[name] >= 0:
                raise ValueError(f"{name} must be at least 0, not {settings[name]}")

    def state_names(self, settings: Mapping[str, Any]) -> list[str]:
        """Name a parameter's state. Each entry starts as zeros like it, and "step" as a scalar."""
        return []

    def _state_of(self, p: Tensor, group: ParamGroup) -> dict[str, Tensor]:
        state = self.state.setdefault(p, {})
        for name in self.state_names(group._entries):
            if name not in state:
                state[name] = pb.zeros(*_layout(name, p), device=p.device)
        if p.dtype == HALF:
            state.update({name: widened(x) for name, x in state.items()})  # what `update` has added
            if p not in self._masters:
                self._masters[p] = widened(p.detach())
        return state

    def _prepare(self, groups: list[ParamGroup]) -> None:
        """Make the state ahead of the first step, so that one trace serves every step."""
        for group in groups:
            for p in group["params"]:
                if p.requires_grad:
                    self._state_of(p, group)
        self._revision.bump()

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Take on more `"params"`, with the settings in which they differ from the defaults."""
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError("a set's order changes from run to run. Give the parameters in a list.")
        params = [given] if isinstance(given, Tensor) else list(given)
        params = [p[1] if isinstance(p, tuple) else p for p in params]  # of named_parameters()
        if not all(isinstance(p, Tensor) for p in params):
            raise TypeError("an optimiser takes tensors, such as model.parameters()")
        everything = params if self._ever_given.isdisjoint(params) else self._parameters() + params
        if len(set(map(id, everything))) < len(everything):
            raise ValueError("a parameter is given to the optimiser twice")
        entries = {**self.defaults, **param_group, "params": params}
        self.check_settings(entries)
        self.param_groups.append(ParamGroup(entries, self._revision))
        self._ever_given.update(params)
        self._prepare(self.param_groups[-1:])

    def _parameters(self) -> list[Tensor]:
        return [p for group in self.param_groups for p in group["params"]]

    def _check_parameters(self) -> None:
        if any(map(is_retired, self._parameters())):
            raise RuntimeError(
                "Module.to() has replaced this optimiser's parameters. Make the optimiser after "
                "moving the model; load_state_dict carries its state over."
            )

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Reset the parameters' gradients."""
        for p in self._parameters():
            clear_gradient(p, set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. `closure` runs first, and gives the loss.

        Ctrl-C takes effect once every parameter is updated.
        """
        loss = None if closure is None else closure()
        self._revision.get()  # ties a trace to the present settings and state
        self._check_parameters()
        with uninterrupted(), pb.no_grad():
            for group in self.param_groups:
                for p in group["params"]:
                    if (g := p.grad) is not None:
                        self.update(p, widened(g), self._state_of(p, group), group)
        return loss

    def state_dict(self) -> dict[str, Any]:
        """A snapshot in PyTorch's layout, in which a parameter is named by its position."""
        number = {p: n for n, p in enumerate(self._parameters())}
        masters = {n: self._masters[p].detach() for p, n in number.items() if p in self._masters}
        return {
            "state": {
                n: {name: pb.tree.map(_snapshot, x) for name, x in self.state[p].items()}
                for p, n in number.items()
                if self.state.get(p)
            },
            "param_groups": [
                {**group.settings(), "params": [number[p] for p in group["params"]]}
                for group in self.param_groups
            ],
            **({"master_weights": masters} if masters else {}),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take over saved state and settings. On an error, nothing changes."""
        if missing := {"state", "param_groups"} - state_dict.keys():
            raise ValueError(f"an optimiser's state needs the keys {sorted(missing)}")
        saved = state_dict["param_groups"]
        ours, theirs = ([len(group["params"]) for group in x] for x in (self.param_groups, saved))
        if ours != theirs:
            raise ValueError(f"the saved groups have {theirs} parameters, and these have {ours}")
        owners = {}
        for group, settings in zip(self.param_groups, saved, strict=True):
            if missing := self.defaults.keys() - settings.keys():
                raise ValueError(f"the saved state lacks {type(self).__name__}'s {sorted(missing)}")
            self.check_settings(settings)
            for key, p in zip(settings["params"], group["params"], strict=True):
                owners[str(key)] = p, set(self.state_names(settings))
        saved_masters = state_dict.get("master_weights", {})
        for key in (*state_dict["state"], *saved_masters):
            if str(key) not in owners:
                raise ValueError(f"the saved state of parameter {key!r} belongs to no group")
        state, masters = {}, {}
        for key, x in saved_masters.items():
            if (p := owners[str(key)][0]).dtype == HALF:
                masters[p] = _restored(x, p, "master_weights", key)
        for key, entries in state_dict["state"].items():
            p, names = owners[str(key)]
            present = {name: x for name, x in entries.items() if x is not None}
            if present and not names <= present.keys():
                raise ValueError(f"parameter {key} lacks {sorted(names - present.keys())}")
            state[p] = self._restored_state(present, p, key)
        with uninterrupted():
            self.state, self._masters = state, masters
            for group, settings in zip(self.param_groups, saved, strict=True):
                group.update({name: x for name, x in settings.items() if name != "params"})
            self._prepare(self.param_groups)

    def _restored_state(self, saved: Mapping[str, Any], p: Tensor, key: object) -> dict[str, Any]:
        return {name: _restored(x, p, name, key) for name, x in saved.items()}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.param_groups})"


_Optimizer = TypeVar("_Optimizer", bound=Optimizer)
_Update: TypeAlias = Callable[[_Optimizer, Tensor, Tensor, dict[str, Tensor], ParamGroup], None]


def with_master_weights(update: _Update[_Optimizer]) -> _Update[_Optimizer]:
    """Have an optimiser's `update` work on a float32 copy of each float16 parameter.

    The parameter is that copy, rounded. Steps too small to change a float16 then still add up.
    """

    @functools.wraps(update)
    def on_master(
        self: _Optimizer, p: Tensor, g: Tensor, state: dict[str, Tensor], group: ParamGroup
    ) -> None:
        if p.dtype != HALF or (master := self._masters.get(p)) is None:
            return update(self, p, g, state, group)
        # An element that was written since the last step, by loading or pruning, starts anew.
        master[...] = pb.where(master.astype(HALF) == p, master, p)
        update(self, master, widened(g), state, group)
        p[...] = master

    return on_master


def _snapshot(x: object) -> object:
    return x.detach() if isinstance(x, Tensor) else x


def _layout(name: str, p: Tensor) -> tuple[tuple[int, ...], Any]:
    return ((), np.float64) if name == "step" else (p.shape, working_dtype(p.dtype))


def _restored(saved: Any, p: Tensor, name: str, key: object) -> Tensor:
    shape, dtype = _layout(name, p)
    value = pb.tensor(plain_values(saved), dtype, p.device)
    if value.shape != shape:
        raise ValueError(f"{name!r} of parameter {key} has shape {value.shape}, but needs {shape}")
    return value
