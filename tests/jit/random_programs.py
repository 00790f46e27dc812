"""Seeded programs for the optimiser, each beside what its kernels give one at a time."""

import math
import random

import numpy as np

import pullback as pb
from pullback._compiler.executable import Executable
from pullback._primitives.index_templates import ARRAY, fill_in
from pullback._program.calls import find_call
from pullback._program.program import Builder
from pullback._registry.types import type_of

CPU = pb.zeros(()).device
SMALL = [(4, 6), (2, 3, 4), (6, 6), (12,), (2, 2, 3, 2)]
LARGE = [(17, 19), (70, 3), (3, 90), (65, 2, 3), (301,), (4, 5, 17), (70, 9), (1500, 2)]
"""These have axes to unroll, and rows with whole vectors between their edges."""


def setitem(x, value, *arrays, index):
    x = np.array(x)
    x[fill_in(index, arrays)] = value
    return x


def add_at(x, value, *arrays, index):
    x = np.array(x)
    np.add.at(x, fill_in(index, arrays), np.broadcast_to(value, x[fill_in(index, arrays)].shape))
    return x


KERNELS = {
    "reshape": lambda x, *, shape: np.reshape(x, shape),
    "transpose": lambda x, *, axes: np.transpose(x, axes),
    "astype": lambda x, *, dtype: x.astype(dtype),
    "concatenate": lambda *xs, axis: np.concatenate(xs, axis),
    "full": lambda *, shape, fill, dtype, device: np.full(shape, fill, dtype),
    "getitem": lambda x, *arrays, index: x[fill_in(index, arrays)],
    "setitem": setitem,
    "add_at": add_at,
}


class Term:
    def __init__(self, number, value):
        self.number, self.shape, self.dtype = number, value.shape, value.dtype


class RandomProgram:
    """Small integers keep the arithmetic exact, so that any order of summation must agree."""

    def __init__(self, seed, shapes):
        self.limit = 25 * math.prod(shapes[0])
        self.random = random.Random(seed)
        self.rng = np.random.default_rng(seed)
        self.values, self.inputs, self.builder = {}, [], Builder()
        self.input(self.random.choice(shapes))

    def input(self, shape, low=-2, high=3, dtype=float):
        value = self.rng.integers(low, high, shape).astype(dtype)
        if len(shape) and self.random.random() < 0.3:
            value = self.random.choice([np.asfortranarray(value), value[::-1]])
        value = np.asarray(value)
        term = Term(self.builder.input(type_of(value, CPU)), value)
        self.values[term] = value
        self.inputs.append(term)
        return term

    def call(self, name, *args, **settings):
        kernel = KERNELS.get(name) or getattr(np, name)
        value = np.asarray(kernel(*(self.values.get(x, x) for x in args), **settings))
        types = [self.builder.types[x.number] if type(x) is Term else x for x in args]
        call = find_call(pb.get_op(name), types, settings, CPU)
        numbers = [x.number for x in args if type(x) is Term]
        (number,) = self.builder.add(call if call.results else call.giving(value), numbers, False)
        term = Term(number, value)
        self.values[term] = value
        return term

    def pick(self, fits=lambda term: True):
        terms = [
            term
            for term, value in self.values.items()
            if fits(term)
            and value.size < self.limit
            and term.dtype == float
            and abs(value).max() < 1e4
        ]
        return self.random.choice(terms[-self.random.choice([1, 3, 30]) :]) if terms else None

    def partner(self, shape):
        def fits(term):
            pairs = zip(term.shape[::-1], shape[::-1], strict=False)
            return len(term.shape) <= len(shape) and all(m in (1, n) for m, n in pairs)

        return self.pick(fits) or self.input(shape)

    def like(self, shape):
        return self.pick(lambda term: term.shape == shape) or self.input(shape)

    def index(self, shape):
        def entry(n):
            start = self.random.randrange(n)
            band = slice(start, self.random.randint(start + 1, n))
            steps = slice(start, None, self.random.choice([-1, 2]))
            return self.random.choice([slice(None), slice(None), band, band, steps, start - n])

        return tuple(map(entry, shape[: self.random.randint(0, len(shape))]))

    def nearly_all(self, shape):
        starts = [self.random.randint(0, 2) for _ in shape]
        pairs = zip(starts, shape, strict=True)
        return tuple(slice(i, i + n - 2) if n > 4 else slice(None) for i, n in pairs)

    def with_arrays(self, shape):
        """Give an index that has integer arrays, and those."""
        choose, index = self.random.choice, [*self.index(shape)] or [0]
        own = choose([(), (5,), (3, 2), (self.limit // 100,), (self.limit // 100, 2)])
        axes = sorted({self.random.randrange(len(index)) for _ in range(choose([1, 1, 2]))})
        arrays = [self.input(own, -shape[a], shape[a], choose(["i8", "i4"])) for a in axes]
        return tuple(ARRAY if a in axes else entry for a, entry in enumerate(index)), arrays

    def step(self):
        choose, call, x = self.random.choice, self.call, self.pick()
        shape, axes = x.shape, range(len(x.shape))
        match self.random.randrange(21):
            case 0 | 1 | 2:
                name = choose(["add", "add", "subtract", "multiply", "maximum"])
                call(name, x, choose([self.partner(shape), self.partner(shape), 1, 0.0, 2.0]))
            case 3:
                call(choose(["negative", "absolute", "copy", "square"]), x)
            case 4:
                call("where", call("greater", x, self.partner(shape)), self.partner(shape), x)
            case 5 | 6:
                axis = choose([tuple(a for a in axes if choose([0, 1])), tuple(axes[-1:])])
                y = call(choose(["sum", "max"]), x, axis=axis, keepdims=choose([True, False]))
                if len(y.shape) == len(shape):
                    call("subtract", x, choose([y, call("add", y, 1.0)]))
            case 7:
                size = self.values[x].size
                n = choose([n for n in range(1, size + 1) if size % n == 0])
                call("reshape", x, shape=choose([(size,), (n, size // n), (n, 1, size // n)]))
            case 8:
                call("transpose", x, axes=tuple(self.random.sample(axes, len(axes))))
            case 9:
                call("getitem", x, index=(*self.index(shape), *choose([(), (None,)])))
            case 10 if shape:
                call("concatenate", x, self.like(shape), axis=choose(axes))
            case 11:
                index = self.index(shape)
                value = self.partner(self.values[x][index].shape)
                call(choose(["setitem", "add_at"]), x, value, index=index)
            case 12:
                zeros = call("full", shape=shape, fill=0, dtype=x.dtype, device=CPU)
                total = choose([x, zeros])
                for index in [self.index(shape) for _ in range(3)]:
                    value = self.partner(self.values[x][index].shape)
                    total = call("add", total, call("add_at", zeros, value, index=index))
            case 13 if len(shape) >= 2:
                n = choose([1, 2, 6])
                right = choose([(shape[-1], n), (*shape[:-2], shape[-1], n)])
                y = call("matmul", x, self.like(right))
                if choose([True, False]):
                    call("add", y, call("matmul", self.like(shape), self.like(right)))
            case 14:
                call("broadcast_to", x, shape=(2, *(3 if n == 1 else n for n in shape)))
            case 15 if shape and choose([True, False]):
                call("cumsum", x, axis=0)
            case 16 | 17 if shape and self.values[x].size < self.limit // 10:
                index, arrays = self.with_arrays(shape)
                part = call("getitem", x, *arrays, index=index)
                total = choose([x, call("full", shape=shape, fill=0, dtype=x.dtype, device=CPU)])
                for name in self.random.choices(["add_at", "add_at", "setitem"], k=choose([0, 2])):
                    value = call("multiply", part, self.partner(part.shape))
                    total = call(name, total, value, *arrays, index=index)
            case 18 | 19:
                parts = [call("getitem", x, index=self.nearly_all(shape)) for _ in range(2)]
                value = call("multiply", call("subtract", *parts), self.partner(parts[0].shape))
                for _ in range(choose([1, 3])):
                    x = call(choose(["setitem", "add_at"]), x, value, index=self.nearly_all(shape))
            case 20 if shape and shape[axis := choose(axes)] > 1:
                ends = slice(shift := choose([1, -1]), None), slice(shift)
                parts = [call("getitem", x, index=(*[slice(None)] * axis, end)) for end in ends]
                call("add", x, call("concatenate", *parts, axis=axis))


def check_random_program(seed, compile, shapes=SMALL):
    program = RandomProgram(seed, shapes)
    for _ in range(program.random.choice([5, 15, 40])):
        program.step()
    terms = list(program.values)
    outputs = [terms[-1], *program.random.choices(terms, k=program.random.choice([0, 2, 6]))]
    executable = Executable(program.builder.program(x.number for x in outputs), compile)
    results = executable.run([program.values[term] for term in program.inputs])
    for term, result in zip(outputs, results, strict=True):
        np.testing.assert_array_equal(result, program.values[term], f"seed {seed}", strict=True)
