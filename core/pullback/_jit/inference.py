"""What an op gives for operands of given shapes and dtypes, worked out without running it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from pullback._compiler.terms.expressions import COMPOSITES
from pullback._compiler.terms.fusable import FUSABLE, STRUCTURAL, VIEW_OPS, refusal
from pullback._compiler.terms.parser import Tree, parse_expression
from pullback._compiler.terms.term import Term, fingerprint
from pullback._graph.guard import is_built_in
from pullback._graph.mode import switched
from pullback._graph.tensor import Tensor
from pullback._jit.checkpoints import barrier
from pullback._jit.layouts import dense, ghost, miniature, order_of, strides_of
from pullback._registry import lookup

if TYPE_CHECKING:
    from pullback._registry.backend import Device
    from pullback._registry.op import Op

MAX_SIGNATURES = 10_000
_PLAIN = (int, float, complex, str, slice, type(None), type(...), np.dtype, np.generic, Enum)
FLOAT = np.dtype(float)


class Signature:
    """An op with its settings, its constants, and the types of its other operands.

    `template` is the term that it makes, with a stand-in term for each of those operands.
    """

    __slots__ = ("is_view", "op", "refusal", "result", "size", "template")

    def __init__(self, op: Op | None, template: Term, refusal: str = "") -> None:
        self.op = op
        self.template = template
        self.refusal = refusal
        self.result: Signature = self if op is None or refusal else given(template, template.device)
        """The signature of an input that is like its result."""
        self.is_view = template.name in VIEW_OPS and op is not barrier and not refusal
        self.size = max(math.prod(term.shape) for term in (template, *template.operands()))


NUMBER = Signature(None, Term("number", (), FLOAT, None, weak=True))
"""A Python float that is given at run time."""


_inputs: dict[Any, Signature] = {}


def input_term(value: Any, device: Device) -> Term:
    return Term("input", value.shape, value.dtype, device, strides=strides_of(value))


def given(value: Any, device: Device) -> Signature:
    """The signature of an array that comes from outside."""
    key = (value.shape, value.dtype, strides_of(value), device)
    if len(_inputs) > MAX_SIGNATURES:
        _inputs.clear()
    return _inputs.get(key) or _inputs.setdefault(key, Signature(None, input_term(value, device)))


def signature_of(
    op: Op, operands: Sequence[Any], settings: dict[str, Any], device: Device
) -> Signature:
    """The signature in which every Python number is a constant."""
    types = (given(x._value, x._device) if type(x) is Tensor else fingerprint(x) for x in operands)
    return find((op, (device, fingerprint(settings)), *types), op, operands, settings, device)


def find(
    key: tuple[Any, ...], op: Op, operands: Sequence[Any], settings: dict[str, Any], device: Device
) -> Signature:
    """`key` is the op, a key for its settings, and each operand's signature or fingerprint."""
    known = op._signatures[None]
    try:
        signature = known.get(key)
    except TypeError:  # a setting that cannot be hashed
        return _infer(op, key[2:], operands, settings, device)
    if signature is None:
        signature = _infer(op, key[2:], operands, settings, device)
        if len(known) > MAX_SIGNATURES:
            known.clear()
        if _is_plain_data(tuple(settings.values())):  # or the op would keep a user's object alive
            signature = known.setdefault(key, signature)  # they are compared by identity
    return signature


def _is_plain_data(value: Any) -> bool:
    if type(value) in (tuple, list):
        return all(map(_is_plain_data, value))
    return isinstance(value, _PLAIN)


def _infer(
    op: Op, types: Sequence[Any], operands: Sequence[Any], settings: dict[str, Any], device: Device
) -> Signature:
    args = tuple(
        known.template if type(known) is Signature else x
        for known, x in zip(types, operands, strict=True)
    )
    name = op.name
    term = Term(name, (), None, device, op._kernels[device], args, settings, pure=op.pure)
    # With no forward, an op is the array namespace's function of its name, whoever declared it.
    is_builtin = op.pure and (op.forward is None or is_built_in(op.forward))
    if lookup.is_replaced(op, device.backend) or (is_builtin and op._declared_kernels):
        term.opaque = "its kernel has been replaced"
    elif is_builtin and name in COMPOSITES:
        term.expression = parse_expression(COMPOSITES[name], "ab")
    elif op.scalar or not is_builtin or name not in FUSABLE:
        term.expression, term.opaque = _custom_expression(op)
    elif name in ("getitem", "setitem", "add_at") and len(args) > 1 + (name != "getitem"):
        term.opaque = "its index is an array, which is checked against the bounds at run time"
        if op._overwrites:
            term.overwriting = op._overwriting[device]
    if not term.opaque:
        try:
            with np.errstate(all="ignore"), switched(tracer=None):
                term.shape, term.dtype, term.strides = _result(term)
        except Exception:  # the kernel will run on the real operands, and say what is wrong
            term.opaque = "its operands are not of a form that generated code takes"
    term.opaque = refusal(term)
    term.pure = term.pure or not term.opaque
    return Signature(op, term, term.opaque)


def _custom_expression(op: Op) -> tuple[Tree, str]:
    """Give the op's expression, or else the reason why it has none."""
    if not op.scalar:
        return (), "it has no scalar expression"
    try:
        return parse_expression(op.scalar, op.inputs), ""
    except ValueError as error:
        raise ValueError(f"{op.name}: cannot use scalar={op.scalar!r}: {error}") from None


def _result(term: Term) -> tuple[tuple[int, ...], Any, tuple[int, ...]]:
    """Give the shape, dtype and strides of a fusable op's result, or raise if it has none."""
    name, settings, backend = term.name, term.settings, term.device.backend
    if name == "barrier":
        return term.args[0].shape, term.args[0].dtype, term.args[0].strides
    if name in VIEW_OPS and not term.expression:
        return _view(term)
    if name in ("setitem", "add_at") and not term.expression:
        x, value = term.args
        part = ghost(x)[_basic(settings["index"])].shape
        np.broadcast_to(np.broadcast_to(False, getattr(value, "shape", ())), part)
        shape, sample = x.shape, backend.copy(_sample(x))
    else:
        # The kernel itself is asked, so that its rules of promotion are not restated here.
        assert term.kernel is not None
        shape = _shape(term)
        small = {**settings, "shape": ()} if name == "full" else settings
        sample = term.kernel(*map(_sample, term.args), **small)
    order = order_of(strides_of(sample) or ()) if backend.on_host else ()
    return shape, sample.dtype, dense(shape, sample.dtype.itemsize, order)


def _sample(arg: Any) -> Any:
    if type(arg) is not Term or arg.weak:
        return 1.0 if type(arg) is Term else arg
    ones, backend = miniature(arg), arg.device.backend
    return ones if backend.is_array(ones) else backend.from_host(np.array(ones), arg.device)


def _basic(index: tuple[Any, ...]) -> tuple[Any, ...]:
    return index if Ellipsis in index else (*index, ...)  # so that NumPy reads no element


def _view(term: Term) -> tuple[tuple[int, ...], Any, tuple[int, ...]]:
    x, (setting,) = ghost(term.args[0]), term.settings.values()
    if term.name == "getitem":
        x = x[_basic(setting)]
    elif term.name != "reshape":
        x = getattr(np, term.name)(x, setting)
    else:
        try:
            x = x.reshape(setting, copy=False)
        except ValueError:
            shape = np.broadcast_to(False, x.shape).reshape(setting).shape
            return shape, x.dtype, dense(shape, x.itemsize)
    return x.shape, x.dtype, x.strides


def _shape(term: Term) -> tuple[int, ...]:
    name, settings = term.name, term.settings
    shapes: list[Any] = [getattr(arg, "shape", ()) for arg in term.args]
    if term.expression or name not in STRUCTURAL or name == "astype":
        return np.broadcast_shapes(*shapes)
    if name == "full":
        return np.broadcast_to(False, settings["shape"]).shape
    if name == "matmul":
        (*left, m, k), (*right, inner, n) = shapes
        if k != inner:
            raise ValueError("the inner lengths differ")
        return (*np.broadcast_shapes(tuple(left), tuple(right)), m, n)
    axes = normalize_axis_tuple(settings["axis"], len(shapes[0]))
    if name == "concatenate":
        (axis,) = axes
        ((before, after),) = {(shape[:axis], shape[axis + 1 :]) for shape in shapes}
        return (*before, sum(shape[axis] for shape in shapes), *after)
    kept = [axis for axis in range(len(shapes[0])) if settings["keepdims"] or axis not in axes]
    return tuple(1 if axis in axes else shapes[0][axis] for axis in kept)
