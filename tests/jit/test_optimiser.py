"""The optimiser alone: random programs, run as plans and op by op."""

import random

import numpy as np
import pytest

import pullback as pb
from jit.plan_interpreter import interpret
from pullback._compiler.executable import Executable
from pullback._compiler.loops import recompute
from pullback._program.calls import find_call
from pullback._program.program import Builder
from pullback._registry.types import type_of

CPU = pb.zeros(()).device


def setitem(x, value, *, index):
    x = np.array(x)
    x[index] = value
    return x


def add_at(x, value, *, index):
    x = np.array(x)
    x[index] += value
    return x


KERNELS = {
    "reshape": lambda x, *, shape: np.reshape(x, shape),
    "transpose": lambda x, *, axes: np.transpose(x, axes),
    "astype": lambda x, *, dtype: x.astype(dtype),
    "concatenate": lambda *xs, axis: np.concatenate(xs, axis),
    "full": lambda *, shape, fill, dtype, device: np.full(shape, fill, dtype),
    "getitem": lambda x, *, index: x[index],
    "setitem": setitem,
    "add_at": add_at,
}


class Term:
    def __init__(self, number, value):
        self.number, self.shape, self.dtype = number, value.shape, value.dtype


class RandomProgram:
    """Small integers keep the arithmetic exact, so that any order of summation must agree."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rng = np.random.default_rng(seed)
        self.values, self.inputs, self.builder = {}, [], Builder()
        self.input(self.random.choice([(4, 6), (2, 3, 4), (6, 6), (12,), (2, 2, 3, 2)]))

    def input(self, shape):
        value = self.rng.integers(-2, 3, shape).astype(float)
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
            if fits(term) and value.size < 600 and term.dtype == float and abs(value).max() < 1e4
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

    def step(self):
        choose, call, x = self.random.choice, self.call, self.pick()
        shape, axes = x.shape, range(len(x.shape))
        match self.random.randrange(16):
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


@pytest.mark.parametrize("batch", range(8))
def test_plans_agree_with_kernels_on_random_programs(batch, monkeypatch):
    monkeypatch.setattr(recompute, "TINY", 0)  # it would leave arrays this small alone
    for seed in range(40 * batch, 40 * batch + 40):
        check_random_program(seed, lambda plan, device: lambda *given: interpret(plan, *given))


def test_op_by_op_fallback_agrees_on_random_programs():
    for seed in range(40):
        check_random_program(seed, lambda plan, device: None)


def check_random_program(seed, compile):
    program = RandomProgram(seed)
    for _ in range(program.random.choice([5, 15, 40])):
        program.step()
    terms = list(program.values)
    outputs = [terms[-1], *program.random.choices(terms, k=program.random.choice([0, 2, 6]))]
    executable = Executable(program.builder.program(x.number for x in outputs), compile)
    results = executable.run([program.values[term] for term in program.inputs])
    for term, result in zip(outputs, results, strict=True):
        np.testing.assert_array_equal(result, program.values[term], f"seed {seed}", strict=True)
