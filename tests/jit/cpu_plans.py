"""Hand-built plans, for testing the C generator apart from the optimiser."""

import dataclasses

import numpy as np

from pullback._compiler.algebra.instructions import EXPRESSIONS
from pullback.compiler import (
    Apply,
    Buffer,
    Constant,
    Load,
    Loop,
    Matmul,
    Plan,
    Reduce,
    RowReduce,
    Scalar,
    Store,
    View,
)
from pullback_numpy._blas import find_blas
from pullback_numpy._native._program import Program
from pullback_numpy._native._toolchain import find_toolchain

TARGETS = ("native", "portable")


def toolchain(target="native"):
    """This processor's, or one for narrow vectors that uses no x86 builtin and no FMA."""
    native = find_toolchain()
    if target == "native":
        return native
    command = tuple(word for word in native.command if word != "-march=native")
    return native._replace(command=command, vector_bytes=16)


class Builder:
    """Collects steps. A value is its position in the body of the loop that is being built."""

    def __init__(self):
        self.arrays, self.inputs, self.outputs, self.steps, self.numbers = [], [], [], [], []

    def input(self, array, shape):
        buffer = Buffer("input", len(self.inputs), array.dtype, array.shape)
        self.arrays.append(array)
        self.inputs.append(buffer)
        strides = np.broadcast_to(array, shape).strides if array.shape != shape else array.strides
        return View(buffer, 0, shape, tuple(s // array.itemsize for s in strides))

    def output(self, dtype, stored, shape):
        buffer = Buffer("output", len(self.outputs), np.dtype(dtype), stored)
        self.outputs.append(buffer)
        stored = (1,) * (len(shape) - len(stored)) + stored
        strides = [int(np.prod(stored[i + 1 :])) * (n == shape[i]) for i, n in enumerate(stored)]
        return View(buffer, 0, shape, tuple(strides))

    def begin(self, shape):
        self.shape, self.views, self.slots, self.body = shape, [], [], []
        return self

    def end(self):
        self.steps.append(Loop(self.shape, tuple(self.views), tuple(self.slots), tuple(self.body)))
        return self

    def add(self, instruction):
        self.body.append(instruction)
        return len(self.body) - 1

    def view(self, view):
        self.views.append(view)
        return len(self.views) - 1

    def load(self, array):
        return self.add(Load(self.view(self.input(array, self.shape)), array.dtype))

    def constant(self, number):
        return self.add(Constant(number.tobytes(), number.dtype))

    def scalar(self, number, dtype):
        self.slots.append(len(self.numbers))
        self.numbers.append(number)
        return self.add(Scalar(len(self.slots) - 1, np.dtype(dtype)))

    def apply(self, name, *args, dtype=None, expression=None):
        computes_in = self.body[args[-1]].dtype
        expression = expression or (
            "{0}" if name == "cast" else EXPRESSIONS[computes_in.kind][name]
        )
        return self.add(Apply(name, expression, args, np.dtype(dtype or computes_in)))

    def row_reduce(self, op, arg):
        return self.add(RowReduce(op, arg, self.body[arg].dtype))

    def store(self, arg, per_row=False):
        stored = (*self.shape[:-1], 1) if per_row else self.shape
        self.add(Store(self.view(self.output(self.body[arg].dtype, stored, self.shape)), arg))

    def reduce(self, op, arg, columns=False):
        view = self.output(self.body[arg].dtype, self.shape[-1:] if columns else (), self.shape)
        self.add(Reduce(op, self.view(view), arg, columns))

    def matrices(self, x, batch):
        """A view whose last two strides suit BLAS, even along an axis of length 1."""
        view = self.input(x, batch + x.shape[-2:])
        last = tuple(stride // x.itemsize for stride in x.strides[-2:])
        return dataclasses.replace(view, strides=view.strides[:-2] + last)

    def matmul(self, a, b, plus=None):
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        shape = (*batch, a.shape[-2], b.shape[-1])
        if plus is None:
            out = self.output(a.dtype, shape, shape)
        else:
            self.begin(shape).store(self.load(plus))
            out = self.end().views[-1]
        a, b = (self.matrices(x, batch) for x in (a, b))
        self.steps.append(Matmul(a, b, out, accumulate=plus is not None))
        return self

    def plan(self):
        inputs, outputs, steps = tuple(self.inputs), tuple(self.outputs), tuple(self.steps)
        return Plan("cpu", inputs, outputs, len(self.numbers), 0, steps)

    def compile(self, target="native", blas=None):
        return Program(self.plan(), toolchain(target), blas or find_blas())

    def run(self, target="native", blas=None):
        return self.compile(target, blas)(self.arrays, self.numbers)


def tanh_and_sum(x):
    """A plan with the outputs `tanh(x)` and its sum."""
    b = Builder().begin(x.shape)
    y = b.apply("tanh", b.load(x))
    b.store(y)
    b.reduce("sum", y)
    return b.end()
