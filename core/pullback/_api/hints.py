"""What users of other frameworks try first, and its spelling here."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

# PyTorch's methods that are functions of the same name here.
_UNARY = (
    "abs", "acos", "asin", "atan", "ceil", "cos", "cosh", "exp", "expm1", "floor", "isfinite",
    "isinf", "isnan", "log", "log10", "log1p", "log2", "logical_not", "reciprocal", "relu", "sign",
    "sin", "sinh", "sqrt", "square", "tan", "tanh",
)  # fmt: skip
_WITH_ARGUMENTS = (
    "allclose", "broadcast_to", "diag", "diff", "flip", "maximum", "minimum", "moveaxis",
    "nan_to_num", "outer", "quantile", "roll", "tile", "tril", "triu", "unique",
)  # fmt: skip
_EITHER = {
    "addmm": "`t + a @ b`",
    "baddbmm": "`t + a @ b`",
    "bernoulli": "`pb.random.random(t.shape) < t`",
    "bmm": "`t @ other`",
    "chunk": "pb.split(t, count, axis), or pb.array_split for unequal parts",
    "clamp": "t.clip(low, high)",
    "clamp_": "`t[...] = t.clip(low, high)`",
    "clamp_max": "pb.minimum(t, high)",
    "clamp_min": "pb.maximum(t, low)",
    "clone": "t.copy()",
    "div": "`t / other`",
    "eq": "`t == other`",
    "erf": "pb.special.erf(t)",
    "gather": "pb.take_along_axis(t, indices, axis)",
    "ge": "`t >= other`",
    "gt": "`t > other`",
    "index_select": "t.take(indices, axis)",
    "inverse": "pb.linalg.inv(t)",
    "is_floating_point": '`t.dtype.kind == "f"`',
    "le": "`t <= other`",
    "lerp": "`t + weight * (end - t)`",
    "lt": "`t < other`",
    "masked_fill": "pb.where(mask, value, t)",
    "masked_select": "`t[mask]`",
    "mm": "`t @ other`",
    "movedim": "pb.moveaxis(t, source, destination)",
    "mul": "`t * other`",
    "multinomial": "pb.random.choice(len(t), size, p=t)",
    "narrow": "a slice, as in `t[:, start : start + length]`",
    "ne": "`t != other`",
    "neg": "`-t`",
    "norm": "pb.linalg.norm(t)",
    "numel": "t.size",
    "permute": "t.transpose(...)",
    "repeat_interleave": "t.repeat(count, axis)",
    "rsqrt": "`1 / pb.sqrt(t)`",
    "scatter": "pb.put_along_axis(t, indices, values, axis), which writes in place",
    "scatter_add": "np.add.at(t, index, values), which adds in place",
    "sigmoid": "pb.special.expit(t)",
    "sub": "`t - other`",
    "topk": "pb.top_k(t, k, axis=axis)",
    "unbind": "pb.unstack(t, axis=axis)",
    "unflatten": "t.reshape(...)",
    "unsqueeze": "pb.expand_dims(t, axis)",
    **{name: f"pb.special.{name}(t, axis)" for name in ("log_softmax", "logsumexp", "softmax")},
}
"""What PyTorch has both as a function and as a method."""
FUNCTIONS = _EITHER | {
    "as_tensor": "pb.asarray",
    "cat": "pb.concatenate",
    "compile": "pb.jit",
    "cuda": 'the device "auto", which is "cuda" where there is one',
    "elementwise_grad": "pb.grad(lambda x: f(x).sum())",
    "enable_grad": "pb.autograd.record",
    "flatten": "t.reshape(len(t), -1), or t.flatten() for a vector",
    "from_numpy": "pb.tensor",
    "inference_mode": "pb.no_grad",
    "is_tensor": "isinstance(x, pb.Tensor)",
    "jacfwd": "pb.jacobian",
    "jacrev": "pb.jacobian",
    "load": "pullback_nn.load for a checkpoint, or np.load",
    "manual_seed": "pb.random.seed",
    "nn": "`import pullback_nn as nn`",
    "optim": "`from pullback_nn import optim`",
    "rand_like": "pb.random.random(t.shape, t.dtype, device=t.device)",
    "randn_like": "pb.random.standard_normal(t.shape, t.dtype, device=t.device)",
    "randperm": "pb.random.permutation",
    "save": "pullback_nn.save for a checkpoint, or np.save",
    "FloatTensor": "pb.tensor(data, pb.float32)",
    "LongTensor": "pb.tensor(data, pb.int64)",
    **{name: f"pb.random.{name}" for name in ("normal", "rand", "randint", "randn")},
}
METHODS = _EITHER | {
    "add": "`t + other`",
    "add_": "`t += other`",
    "amax": ".max(axis)",
    "amin": ".min(axis)",
    "as_in_context": ".to(device)",
    "asnumpy": ".numpy()",
    "asscalar": ".item()",
    "at": "`u = t.copy()`, and then `u[index] = values`",
    "bool": ".astype(bool)",
    "contiguous": "pb.ascontiguousarray(t)",
    "copy_": "`t[...] = values`",
    "cpu": '.to("cpu")',
    "cuda": '.to("cuda")',
    "data": ".detach() to read, and `with pb.no_grad(): t[...] = values` to write",
    "dim": ".ndim",
    "div_": "`t /= other`",
    "double": ".astype(np.float64)",
    "expand": "pb.broadcast_to(t, shape)",
    "expand_as": "pb.broadcast_to(t, other.shape)",
    "fill_": ".fill(value)",
    "float": ".astype(np.float32)",
    "half": ".astype(np.float16)",
    "int": ".astype(np.int32)",
    "is_cuda": '`t.device.startswith("cuda")`',
    "long": ".astype(np.int64)",
    "masked_fill_": "`t[...] = pb.where(mask, value, t)`",
    "matmul": "`t @ other`",
    "mul_": "`t *= other`",
    "new_tensor": "pb.tensor(data, t.dtype, t.device)",
    "pow": "`t ** exponent`",
    "reshape_as": ".reshape(other.shape)",
    "scatter_": "pb.put_along_axis(t, indices, values, axis)",
    "split": "pb.split(t, count, axis), which takes the number of parts and not their size",
    "sub_": "`t -= other`",
    "t": ".T",
    "type": ".astype(dtype)",
    "type_as": ".astype(other.dtype)",
    "unfold": "np.lib.stride_tricks.sliding_window_view(t, size, axis)",
    "view": ".reshape(...)",
    "view_as": ".reshape(other.shape)",
    "zero_": "`t[...] = 0`, or reset a gradient with `t.grad = None`",
    **{f"{name}_": f"pullback_nn.init.{name}_(t, ...)" for name in ("normal", "uniform")},
    **{
        f"new_{name}": f"pb.{name}_like(t, ..., shape=shape)"
        for name in ("empty", "full", "ones", "zeros")
    },
    **{name: f"pb.{name}(t)" for name in _UNARY},
    **{name: f"pb.{name}(t, ...)" for name in _WITH_ARGUMENTS},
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
