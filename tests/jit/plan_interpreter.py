"""Runs any `Plan` on NumPy, and checks every promise that plans make to code generators."""

import math
import operator

import numpy as np
import scipy.special
from numpy.lib.stride_tricks import as_strided

from pullback.compiler import (
    MAX_KEPT_ROW,
    Apply,
    Constant,
    Gather,
    Load,
    Matmul,
    Reduce,
    RowReduce,
    Scalar,
    Scatter,
    Store,
    Within,
)

UFUNCS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def interpret(plan, inputs, scalars=()):
    assert len(scalars) == plan.scalar_count
    arena = np.full(plan.arena_bytes, 0xFF, np.uint8)  # NaN wherever nothing was written
    outputs = [np.empty(buffer.shape, buffer.dtype) for buffer in plan.outputs]
    for output in outputs:
        output.reshape(-1).view(np.uint8)[:] = 0xFF

    def memory(buffer):
        """Give the buffer's first element, and how far the others lie before and after it."""
        size = buffer.dtype.itemsize
        if buffer.kind == "input":
            base = np.asarray(inputs[buffer.place])
            assert (base.shape, base.dtype) == (buffer.shape, buffer.dtype)
            extent = [(n - 1) * s // size for n, s in zip(base.shape, base.strides, strict=True)]
        else:
            extent = [math.prod(buffer.shape) - 1]
            if buffer.kind == "output":
                base = outputs[buffer.place]
            else:
                assert buffer.place % 64 == 0
                base = arena[buffer.place :][: (extent[0] + 1) * size].view(buffer.dtype)
                assert base.size == extent[0] + 1
        return base, sum(e for e in extent if e < 0), sum(e for e in extent if e > 0)

    def array(view, *, whole=False):
        """Give a view, or all its buffer's memory and the position of the first element in that."""
        (base, low, high), size = memory(view.buffer), view.buffer.dtype.itemsize
        offset, shape, strides = (
            (low, (high + 1 - low,), (1,)) if whole else (view.offset, view.shape, view.strides)
        )
        reach = [(n - 1) * stride for n, stride in zip(shape, strides, strict=True)]
        assert offset + sum(r for r in reach if r < 0) >= low
        assert offset + sum(r for r in reach if r > 0) <= high
        start = as_strided(base, (2,), (offset * size,))[1:]
        seen = as_strided(start, shape, [stride * size for stride in strides])
        return (seen, -low) if whole else seen

    with np.errstate(all="ignore"):
        for step in plan.steps:
            if isinstance(step, Matmul):
                run_matmul(step, array)
            else:
                run_loop(step, array, scalars)
    return outputs


def run_matmul(step, array):
    for view in (step.a, step.b, step.out):
        (rows, columns), (down, across) = view.shape[-2:], view.strides[-2:]
        assert view.shape[:-2] == step.out.shape[:-2]
        assert (across == 1 and down >= columns) or (
            view is not step.out and down == 1 and across >= rows
        )
    a, b, out = array(step.a), array(step.b), array(step.out)
    assert step.out.buffer.kind != "input"
    assert not np.shares_memory(out, a) and not np.shares_memory(out, b)
    out[...] = out + a @ b if step.accumulate else a @ b


def positions(shape, strides):
    return np.tensordot(strides, np.indices(shape), 1)


def run_loop(loop, array, scalars):
    indexed = {step.view for step in loop.body if isinstance(step, Gather | Scatter)}
    arrays = [None if n in indexed else array(view) for n, view in enumerate(loop.views)]
    check_loop(loop, arrays)
    values = {}
    touched = []  # by gathers and scatters: the instruction, and the addresses

    def addresses(step, live):
        view = loop.views[step.view]
        memory, first = array(view, whole=True)
        at = first + view.offset + positions(view.shape, view.strides)
        at = (at + sum(values[x.arg].astype(int) * x.stride for x in step.subscripts))[live]
        assert ((at >= 0) & (at < memory.size)).all()
        touched.append((step, memory.ctypes.data + at * memory.itemsize))
        return memory, at

    for i in (i for stage in loop.passes for i in stage.once + stage.each):
        match step := loop.body[i]:
            case Load():
                value = arrays[step.view].copy()
            case Within():
                assert step.strides[-1] in (0, 1) and min(step.strides) >= 0
                at = positions(loop.shape, step.strides)
                value = (step.start <= at) & (at < step.stop)
            case Gather():
                live = np.all([np.ones(loop.shape, bool), *(values[m] for m in step.masks)], 0)
                (memory, at), value = addresses(step, live), np.zeros(loop.shape, step.dtype)
                value[live] = memory[at]
            case Scatter():
                memory, at = addresses(step, np.ones(loop.shape, bool))
                assert values[step.arg].dtype == memory.dtype
                write = np.add.at if step.accumulate else operator.setitem
                write(memory, at, values[step.arg].ravel())
                continue
            case Constant():
                value = step.dtype.type(step.value)
            case Scalar():
                value = step.dtype.type(scalars[loop.scalars[step.slot]])
            case Apply():
                value = apply(step, [values[arg] for arg in step.args])
            case RowReduce():
                value = UFUNCS[step.op].reduce(values[step.arg], -1, step.dtype, keepdims=True)
            case Store():
                assert values[step.arg].dtype == arrays[step.view].dtype
                arrays[step.view][...] = values[step.arg]
                continue
            case Reduce():
                assert values[step.arg].dtype == arrays[step.view].dtype
                axes = tuple(range(len(loop.shape) - step.columns))
                assert not any(loop.views[step.view].strides[: len(axes)])
                terms = values[step.arg]
                arrays[step.view][...] = UFUNCS[step.op].reduce(terms, axes, terms.dtype)
                continue
        assert value.dtype == step.dtype
        values[i] = np.broadcast_to(value, loop.shape)
    check_indexing(loop, arrays, touched)


def check_indexing(loop, arrays, touched):
    direct = [
        (x, arrays[x.view].ctypes.data + positions(loop.shape, arrays[x.view].strides))
        for x in loop.body
        if touched and isinstance(x, Load | Store | Reduce)
    ]
    for n, (step, own) in enumerate(touched):
        for other, theirs in touched[:n] + direct:
            only_read = isinstance(step, Gather) and isinstance(other, Gather | Load)
            only_add = all(isinstance(x, Scatter) and x.accumulate for x in (step, other))
            assert only_read or only_add or not np.isin(own, theirs).any()


def apply(step, args):
    if step.name == "cast":
        return args[0].astype(step.dtype)
    assert len({arg.dtype for arg in args[step.name == "where" :]}) == 1
    return (getattr(np, step.name, None) or getattr(scipy.special, step.name))(*args)


def check_loop(loop, arrays):
    assert loop.shape and 0 not in loop.shape
    assert all(view.shape == loop.shape for view in loop.views)
    assert loop.shape[-1] <= MAX_KEPT_ROW or sum(bool(stage.each) for stage in loop.passes) <= 1
    has_rows = any(isinstance(step, RowReduce) for step in loop.body)
    memory = [step for step in loop.body if isinstance(step, Load | Store | Reduce)]
    for n, write in enumerate(memory):
        if isinstance(write, Load):
            continue
        target = arrays[write.view]
        assert loop.views[write.view].buffer.kind != "input"
        for m, other in enumerate(memory):
            seen = arrays[other.view]
            if m != n and np.shares_memory(target, seen):
                assert isinstance(other, Load) and isinstance(write, Store)
                assert m < n and not has_rows
                assert (seen.ctypes.data, seen.strides) == (target.ctypes.data, target.strides)
