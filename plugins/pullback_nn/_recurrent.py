"""Recurrent layers and their cells."""

from __future__ import annotations

import math
from typing import Any, ClassVar, TypeAlias

import pullback as pb
from pullback import Tensor
from pullback_nn import functional as F
from pullback_nn import init
from pullback_nn._arguments import check_choice, check_probability, on_device_of
from pullback_nn._module import Module
from pullback_nn._parameter import zero_parameter
from pullback_nn._precision import widened, widening

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNCell"]

State: TypeAlias = tuple[Tensor, ...]
"""The hidden state, followed in an LSTM by the cell state."""

SCANNED_FROM = 16
"""Under `jit`, fewer steps compile quickly one by one, and then run faster than a loop."""


class _Recurrence(Module):
    """The weights and the step that a cell and its layer have in common."""

    _gates: ClassVar[int]
    _states: ClassVar[int] = 1
    _biases_add_up: ClassVar[bool] = True
    hidden_size: int
    bias: bool

    def _step(self, from_input: Tensor, from_hidden: Tensor, state: State) -> State:
        raise NotImplementedError

    def _add_weights(self, suffix: str, inputs: int, device: str | None, dtype: Any) -> None:
        if self.hidden_size < 1:
            raise ValueError(f"hidden_size must be at least 1, not {self.hidden_size}")
        rows = self._gates * self.hidden_size
        shapes: dict[str, tuple[int, ...]] = {
            "weight_ih": (rows, inputs),
            "weight_hh": (rows, self.hidden_size),
            **dict.fromkeys(("bias_ih", "bias_hh") if self.bias else (), (rows,)),
        }
        for name, shape in shapes.items():
            self.register_parameter(
                name + suffix, zero_parameter(*shape, device=device, dtype=dtype)
            )

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _initial(self, hx: Any, shape: tuple[int, ...], x: Tensor) -> State:
        if hx is None:
            return (pb.zeros(shape, x.dtype, device=x.device),) * self._states
        if self._states == 2 and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise TypeError("an LSTM's state is a pair, (hidden, cell)")
        state = tuple(on_device_of(part, x) for part in (hx if self._states == 2 else [hx]))
        for part in state:
            if part.shape != shape:
                raise ValueError(f"the state must have shape {shape}, not {part.shape}")
        return state

    def _scan(self, suffix: str, x: Tensor, state: State, reverse: bool) -> tuple[State, Tensor]:
        """Give the last state, and the hidden state beside each input."""
        # Widened once for all the steps, so that their gradients add up in float32.
        weight_ih, weight_hh, bias_ih, bias_hh = (
            widened(getattr(self, name + suffix, None))
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        if self.bias and self._biases_add_up:
            bias_ih, bias_hh = bias_ih + bias_hh, None
        from_inputs = F.linear(x, weight_ih, bias_ih)  # one large product for all the steps
        recurrent = weight_hh.T

        def step(state: State, from_input: Tensor) -> tuple[State, Tensor]:
            from_hidden = state[0] @ recurrent
            from_hidden = from_hidden if bias_hh is None else from_hidden + bias_hh
            state = self._step(from_input, from_hidden, state)
            return state, state[0]

        # Eager steps stay eager: they need no compiler, and round alike in every call.
        if len(x) >= SCANNED_FROM and pb.is_compiling():
            return pb.scan(step, state, from_inputs, reverse=reverse)
        hidden, way = [], -1 if reverse else 1
        for n in range(len(x))[::way]:
            state, output = step(state, from_inputs[n])
            hidden.append(output)
        return state, pb.stack(hidden[::way]) if len(x) > 1 else output[None]

    def _split(self, gates: Tensor) -> list[Tensor]:
        size = self.hidden_size
        return [gates[..., n * size : (n + 1) * size] for n in range(self._gates)]


class _RNNStep(_Recurrence):
    _gates = 1
    nonlinearity: str

    def _step(self, from_input: Tensor, from_hidden: Tensor, state: State) -> State:
        return ((F.tanh if self.nonlinearity == "tanh" else F.relu)(from_input + from_hidden),)


class _GRUStep(_Recurrence):
    _gates = 3
    _biases_add_up = False  # the reset gate scales one of them

    def _step(self, from_input: Tensor, from_hidden: Tensor, state: State) -> State:
        (xr, xz, xn), (hr, hz, hn) = self._split(from_input), self._split(from_hidden)
        candidate = F.tanh(xn + F.sigmoid(xr + hr) * hn)
        return (candidate + F.sigmoid(xz + hz) * (state[0] - candidate),)


class _LSTMStep(_Recurrence):
    _gates, _states = 4, 2

    def _step(self, from_input: Tensor, from_hidden: Tensor, state: State) -> State:
        admit, keep, candidate, emit = self._split(from_input + from_hidden)
        cell = F.sigmoid(keep) * state[1] + F.sigmoid(admit) * F.tanh(candidate)
        return F.sigmoid(emit) * F.tanh(cell), cell


class _Cell(_Recurrence):
    _shown = ("input_size", "hidden_size", "bias")

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self._add_weights("", input_size, device, dtype)
        self.reset_parameters()

    @widening()
    def forward(self, input: Any, hx: Any = None) -> Any:
        x = on_device_of(input, self.weight_ih)
        if x.ndim not in (1, 2):
            raise ValueError(f"a cell takes ([batch,] features), not shape {x.shape}")
        start = self._initial(hx, (*x.shape[:-1], self.hidden_size), x)
        state, _ = self._scan("", x[None], start, reverse=False)
        return state if self._states == 2 else state[0]


class _RecurrentStack(_Recurrence):
    _shown = (
        "input_size", "hidden_size", "num_layers", "bias", "batch_first", "dropout",
        "bidirectional",
    )  # fmt: skip

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        check_probability("dropout", dropout)
        if num_layers < 1:
            raise ValueError(f"num_layers must be at least 1, not {num_layers}")
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.bias, self.batch_first = bias, batch_first
        self.dropout, self.bidirectional = dropout, bidirectional
        self._directions = ("", "_reverse") if bidirectional else ("",)
        for layer in range(num_layers):
            inputs = hidden_size * len(self._directions) if layer else input_size
            for direction in self._directions:
                self._add_weights(f"_l{layer}{direction}", inputs, device, dtype)
        self.reset_parameters()

    @widening()
    def forward(self, input: Any, hx: Any = None) -> tuple[Tensor, Any]:
        """Give the last layer's output at every step, and each layer's final state."""
        x = on_device_of(input, self.weight_ih_l0)
        is_swapped = self.batch_first and x.ndim == 3
        if x.ndim not in (2, 3) or not x.shape[is_swapped]:
            raise ValueError(f"the input needs 2 or 3 axes and one step or more, not {x.shape}")
        x = x.swapaxes(0, 1) if is_swapped else x
        runs = self.num_layers * len(self._directions)
        start = self._initial(hx, (runs, *x.shape[1:-1], self.hidden_size), x)
        finals: list[State] = []
        for layer in range(self.num_layers):
            if layer and self.dropout:
                x = F.dropout(x, self.dropout, self.training)
            outputs = []
            for direction in self._directions:
                state = tuple(part[len(finals)] for part in start)
                state, output = self._scan(f"_l{layer}{direction}", x, state, bool(direction))
                finals.append(state)
                outputs.append(output)
            x = pb.concatenate(outputs, axis=-1) if self.bidirectional else outputs[0]
        final = tuple(pb.stack(parts) for parts in zip(*finals, strict=True))
        return x.swapaxes(0, 1) if is_swapped else x, final if self._states == 2 else final[0]


class RNN(_RNNStep, _RecurrentStack):
    """Stacked layers of `h = tanh(W x + U h + b)`, or of relu."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        check_choice("nonlinearity", nonlinearity, ("tanh", "relu"))
        self.nonlinearity = nonlinearity
        super().__init__(input_size, hidden_size, num_layers, *args, **kwargs)


class GRU(_GRUStep, _RecurrentStack):
    """Stacked gated recurrent units. The gates lie in the order reset, update, new."""


class LSTM(_LSTMStep, _RecurrentStack):
    """Stacked long short-term memory. The gates lie in the order input, forget, cell, output."""


class RNNCell(_RNNStep, _Cell):
    """One step of an `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        check_choice("nonlinearity", nonlinearity, ("tanh", "relu"))
        self.nonlinearity = nonlinearity
        super().__init__(input_size, hidden_size, bias, device, dtype)


class GRUCell(_GRUStep, _Cell):
    """One step of a `GRU`."""


class LSTMCell(_LSTMStep, _Cell):
    """One step of an `LSTM`."""
