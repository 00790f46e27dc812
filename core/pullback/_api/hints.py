"""What users of other frameworks try first, and its spelling here."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

FUNCTIONS = {
    "cat": "pb.concatenate",
    "clamp": "pb.clip",
    "elementwise_grad": "pb.grad(lambda x: f(x).sum())",
    "enable_grad": "pb.autograd.record",
    "from_numpy": "pb.tensor",
    "jacfwd": "pb.jacobian",
    "jacrev": "pb.jacobian",
    "manual_seed": "pb.random.seed",
    "nn": "`import pullback_nn as nn`",
    "optim": "`from pullback_nn import optim`",
    "sigmoid": "pb.special.expit",
    **{name: f"pb.random.{name}" for name in ("rand", "randint", "randn")},
    **{name: f"pb.special.{name}" for name in ("log_softmax", "logsumexp", "softmax")},
}
METHODS = {
    "add_": "`t += other`",
    "as_in_context": ".to(device)",
    "asnumpy": ".numpy()",
    "asscalar": ".item()",
    "at": "`u = t.copy()`, and then `u[index] = values`",
    "clamp": ".clip(low, high)",
    "clone": ".copy()",
    "contiguous": "pb.ascontiguousarray(t)",
    "copy_": "`t[...] = values`",
    "cpu": '.to("cpu")',
    "cuda": '.to("cuda")',
    "data": ".detach() to read, and `with pb.no_grad(): t[...] = values` to write",
    "dim": ".ndim",
    "double": ".astype(np.float64)",
    "expand": "pb.broadcast_to(t, shape)",
    "fill_": ".fill(value)",
    "float": ".astype(np.float32)",
    "gather": "pb.take_along_axis(t, indices, axis)",
    "long": ".astype(np.int64)",
    "masked_fill": "pb.where(mask, value, t)",
    "mul_": "`t *= other`",
    "norm": "pb.linalg.norm(t)",
    "numel": ".size",
    "permute": ".transpose(...)",
    "pow": "`t ** exponent`",
    "sigmoid": "pb.special.expit(t)",
    "softmax": "pb.special.softmax(t, axis)",
    "sub_": "`t -= other`",
    "t": ".T",
    "unsqueeze": "pb.expand_dims(t, axis)",
    "view": ".reshape(...)",
    "zero_": "`t[...] = 0`, or reset a gradient with `t.grad = None`",
    **{
        name: f"pb.{name}(t)"
        for name in ("abs", "cos", "exp", "log", "relu", "sin", "sqrt", "tanh")
    },
}


def no_function(name: str) -> AttributeError:
    in_numpy = not name.startswith("_") and name in vars(np)
    instead = FUNCTIONS.get(name, f"np.{name}" if in_numpy else None)
    advice = f". Use {instead}." if instead else ""
    return AttributeError(f"module 'pullback' has no attribute {name!r}{advice}")


class NoMethod:
    """An attribute of `Tensor` that is not there, and says what to use.

    A `__getattr__` would do, but its mere presence slows every attribute of a tensor.
    """

    def __init__(self, name: str) -> None:
        self.__doc__ = f"a tensor has no .{name}. Use {METHODS[name]}."

    def __get__(self, *args: Any) -> NoReturn:
        raise AttributeError(self.__doc__)

    __set__ = __get__
