"""Limited-memory BFGS. Its state has PyTorch's layout, and belongs to the first parameter."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pullback as pb
from pullback import Tensor
from pullback.extend import impure
from pullback_nn._arguments import check_choice
from pullback_nn._interrupts import uninterrupted
from pullback_nn._loading import plain_values
from pullback_nn._precision import widened, working_dtype
from pullback_nn.optim._line_search import Point, strong_wolfe
from pullback_nn.optim._optimizer import Optimizer

LEAST_CURVATURE = 1e-10
"""A step that shows less is left out of the history, which must stay positive definite."""


class _Objective:
    """The closure as a function of one vector."""

    def __init__(self, params: list[Tensor], closure: Callable[[], Any]) -> None:
        self._params, self._closure, self.calls = params, closure, 0
        self._ends = list(itertools.accumulate(p.size for p in params))

    def _joined(self, tensors: Iterable[Tensor]) -> Tensor:
        device = self._params[0].device
        return pb.concatenate([widened(x.detach()).to(device).ravel() for x in tensors])

    def position(self) -> Tensor:
        return self._joined(self._params)

    def move_to(self, x: Tensor) -> None:
        with uninterrupted(), pb.no_grad():
            for p, part in zip(self._params, pb.split(x, self._ends[:-1]), strict=True):
                p[...] = part.reshape(p.shape).to(p.device)

    def evaluate(self) -> tuple[Any, float, Tensor]:
        """Give what the closure returns, that as a number, and the gradient."""
        self.calls += 1
        with pb.autograd.record():
            result = self._closure()
        if result is None:
            raise TypeError("the closure must return the loss")
        gradients = [p.grad for p in self._params]
        if all(g is None for g in gradients):
            raise RuntimeError("the closure left no gradient. It must call loss.backward().")
        pairs = zip(self._params, gradients, strict=True)
        gradient = self._joined(pb.zeros_like(p.detach()) if g is None else g for p, g in pairs)
        return result, result.item() if isinstance(result, Tensor) else float(result), gradient

    def search(
        self, x: Tensor, direction: Tensor, start: Point, t: float, trials: int, tolerance: float
    ) -> Point:
        def along(t: float) -> Point:
            self.move_to(x + t * direction)
            _, loss, gradient = self.evaluate()
            return Point(t, loss, (gradient @ direction).item(), gradient)

        try:
            return strong_wolfe(along, start, t, trials, tolerance / _largest(direction))
        except BaseException:
            self.move_to(x)  # a trial may be far worse than the start
            raise


def _largest(x: Tensor) -> float:
    return float(abs(x).max(initial=0))


def _remembering(state: dict[str, Any], gradient: Tensor, size: int) -> dict[str, Any]:
    """Give the history, with the last step and the change in the gradient that it brought."""
    if not state["n_iter"]:
        return {"old_dirs": [], "old_stps": [], "ro": [], "H_diag": 1.0}
    history = {name: state[name] for name in ("old_dirs", "old_stps", "ro", "H_diag")}
    change, step = gradient - state["prev_flat_grad"], state["t"] * state["d"]
    if (curvature := (change @ step).item()) > LEAST_CURVATURE:
        for name, item in (("old_dirs", change), ("old_stps", step), ("ro", 1 / curvature)):
            history[name] = [*history[name], item][-size:]
        history["H_diag"] = curvature / (change @ change).item()
    return history


def _direction(history: dict[str, Any], gradient: Tensor) -> Tensor:
    """The two-loop recursion, which applies the estimate of the inverse Hessian."""
    pairs: list[tuple[Tensor, Tensor, float]]
    pairs = list(zip(history["old_dirs"], history["old_stps"], history["ro"], strict=True))
    direction, shares = -gradient, []
    for change, step, inverse in reversed(pairs):
        shares.append(inverse * (step @ direction))
        direction = direction - shares[-1] * change
    direction = float(history["H_diag"]) * direction
    for change, step, inverse in pairs:
        direction = direction + (shares.pop() - inverse * (change @ direction)) * step
    return direction


class LBFGS(Optimizer):
    """A quasi-Newton method for a loss with no noise. Each `step` takes up to `max_iter` steps."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr, "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change,
            "history_size": history_size, "line_search_fn": line_search_fn,
        }  # fmt: skip
        super().__init__(params, defaults)
        if any(p.dtype.kind == "c" for p in self._parameters()):
            raise TypeError("LBFGS takes real parameters. Keep the two parts as two of them.")

    def check_settings(self, settings: Mapping[str, Any]) -> None:
        super().check_settings(settings)
        check_choice("line_search_fn", settings["line_search_fn"], (None, "strong_wolfe"))
        if settings["history_size"] < 1:
            raise ValueError(f"history_size must be at least 1, not {settings['history_size']}")

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        if self.param_groups:
            raise ValueError("LBFGS moves all its parameters as one vector, so it takes one group")
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Iterate, and give the loss from before. Compile the closure, and not this call.

        `closure` resets the gradients, runs `backward` and returns the loss.
        """
        if closure is None:
            raise TypeError("LBFGS evaluates the loss many times a step, so step needs a closure")
        impure("LBFGS decides in Python how far to go. Compile its closure instead")
        self._check_parameters()
        params = self._parameters()
        state: dict[str, Any] = self.state.setdefault(params[0], {})
        state.update({name: state.get(name, 0) for name in ("func_evals", "n_iter")})
        objective = _Objective(params, closure)
        try:
            first, loss, gradient = objective.evaluate()
            self._descend(objective, state, loss, gradient)
        finally:
            state["func_evals"] += objective.calls
        return first

    def _descend(
        self, objective: _Objective, state: dict[str, Any], loss: float, gradient: Tensor
    ) -> None:
        settings, x = self.param_groups[0].settings(), objective.position()
        tolerance = settings["tolerance_change"]
        for left in reversed(range(settings["max_iter"])):
            if _largest(gradient) <= settings["tolerance_grad"]:
                return
            history = _remembering(state, gradient, settings["history_size"])
            direction, t = _direction(history, gradient), settings["lr"]
            if not state["n_iter"]:  # with no curvature known, keep the step short
                t /= max(1, abs(gradient).sum().item())
            start = Point(0.0, loss, (gradient @ direction).item(), gradient)
            if not math.isfinite(start.slope):
                raise FloatingPointError(
                    f"LBFGS has met a gradient that is not finite, at a loss of {loss}. If it has "
                    'diverged, lower lr or pass line_search_fn="strong_wolfe".'
                )
            descends = start.slope <= -tolerance
            if descends and settings["line_search_fn"]:
                trials = settings["max_eval"] - objective.calls
                t, loss, _, gradient = objective.search(x, direction, start, t, trials, tolerance)
            with uninterrupted():
                state.update(history, n_iter=state["n_iter"] + 1, d=direction, t=t)
                state.update(prev_flat_grad=start.gradient, prev_loss=start.loss)
                if descends:
                    objective.move_to(x := x + t * direction)
            if not (descends and left):
                return
            if not settings["line_search_fn"]:
                _, loss, gradient = objective.evaluate()
            has_stalled = t * _largest(direction) <= tolerance or abs(loss - start.loss) < tolerance
            if has_stalled or objective.calls >= settings["max_eval"]:
                return

    def _restored_state(self, saved: Mapping[str, Any], p: Tensor, key: object) -> dict[str, Any]:
        params = self._parameters()
        size = sum(each.size for each in params)
        dtype = working_dtype(pb.result_type(*(each.dtype for each in params)))

        def vector(x: Any) -> Tensor:
            if (value := pb.tensor(plain_values(x), dtype, p.device)).shape != (size,):
                raise ValueError(f"the saved history has shape {value.shape}, but needs {(size,)}")
            return value

        readers: dict[str, Callable[[Any], Any]] = {"func_evals": int, "n_iter": int}
        if saved.get("n_iter"):
            readers |= dict.fromkeys(("t", "H_diag", "prev_loss"), float)
            readers |= dict.fromkeys(("d", "prev_flat_grad"), vector)
            readers |= dict.fromkeys(("old_dirs", "old_stps"), lambda xs: list(map(vector, xs)))
            readers["ro"] = lambda xs: list(map(float, xs))
        if saved and (missing := readers.keys() - saved.keys()):
            raise ValueError(f"parameter {key} lacks {sorted(missing)}")
        return {name: read(saved[name]) for name, read in readers.items() if saved}
