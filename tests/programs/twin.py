"""pullback's names on plain NumPy. Derivatives are finite differences, and `vmap` is a loop."""

import contextlib
import types

import numpy as np


class Unrolled:
    """Loops of known length as Python's own, on arrays or on tensors."""

    def _own(self, carry):
        """A carry is handed on by value, in C order."""
        return tuple(x.copy() if np.ndim(x) else x for x in carry)

    def scan(self, f, init, xs, reverse=False):
        carry, ys, way = self._own(init), [], -1 if reverse else 1
        for x in xs[::way]:
            carry, y = f(carry, x.copy())
            carry = self._own(carry)
            ys.append(y.copy())
        return carry, np.stack(ys[::way])

    def fori_loop(self, lower, upper, body, init, checkpoint=False):
        carry = self._own(init)
        for i in range(lower, upper):
            carry = self._own(body(i, carry))
        return carry


class Twin(Unrolled):
    """Stands for the module `pb` during one run of a program.

    Args:
        step: That of the differences. With None every derivative is zero, which is enough to
            learn shapes and dtypes.
    """

    no_grad = staticmethod(contextlib.nullcontext)
    autograd = types.SimpleNamespace(record=contextlib.nullcontext)

    def __init__(self, step=None):
        self._step = step
        self._tensors = []
        self._constants, self._position = [], 0

    def __getattr__(self, name):
        return getattr(np, name)

    def replacements(self, library):
        """Give what stands for the functions of `library` that NumPy cannot run, or runs slowly."""

        def directional(f):
            def call(x, *rest):
                along = library["ramp"](x.shape)
                return self.jvp(lambda x: library["mix"](f(x, *rest)), (x,), (along,))[1]

            return call

        def write_untracked(target, index, value):
            target[index] = self._constant(value)

        def hooked(x, factor):
            constant = self._constant(x)
            return np.add(constant, factor * (x - constant), out=x if x.ndim else None)

        slopes = ("autograd", "backward", "marking", "threads")
        return {
            "detach": self._constant,
            "untracked": lambda f: self._constant(f()),
            "write_untracked": write_untracked,
            "hooked": hooked,
            "directional": directional,
            **{f"slope_by_{way}": lambda loss, x: self.grad(loss)(x) for way in slopes},
        }

    def _constant(self, x):
        """Give `x` as it was at this point of the run in which no input was moved."""
        if self._position == len(self._constants):
            self._constants.append(_copy(x))
        self._position += 1
        return _copy(self._constants[self._position - 1])

    def _slopes(self, f, x, directions):
        """Give `f(x)`, and its slope along each direction. The writes of `f` happen once."""
        start, before = self._position, [t.copy() for t in self._tensors]
        x = _copy(x)  # it may be one of the tensors that `f` writes
        value = f(_copy(x))
        if self._step is None:
            return value, [value * 0] * len(directions)
        end, after = self._position, [t.copy() for t in self._tensors]

        def go_back(position, contents):
            self._position = position
            for tensor, old in zip(self._tensors, contents, strict=True):
                tensor[...] = old

        def moved(change):
            point = _copy(x, change)
            go_back(start, before)
            return f(point)

        h = self._step
        slopes = [(moved(h * v) - moved(-h * v)) / (2 * h) for v in directions]
        go_back(end, after)
        return value, slopes

    def tensor(self, data, requires_grad=False):
        self._tensors.append(np.array(data))
        return self._tensors[-1]

    def op(self, forward=None, **traits):
        if forward is None:
            return self.op
        forward.backward = lambda rule: rule
        return forward

    def jit(self, f=None, pure=False):
        return f or self.jit

    def checkpoint(self, f):
        return f

    def checkpoint_loop(self, step, state, steps, every):
        for i in range(steps):
            state = step(i, state)
        return state

    def while_loop(self, cond, body, init):
        carry = self._own(init)
        while cond(carry):
            carry = self._own(body(carry))
        return carry

    def cond(self, pred, if_true, if_false, *operands):
        return (if_true if pred else if_false)(*operands)

    def vmap(self, f, in_axes=0, out_axes=0):
        def batched(*args):
            examples = zip(*(np.moveaxis(x, in_axes, 0) for x in args), strict=True)
            # An example is an array of its own, whatever the axis that it lay along.
            results = [f(*(x.copy() for x in example)) for example in examples]
            if isinstance(results[0], tuple):
                return tuple(np.stack(column, out_axes) for column in zip(*results, strict=True))
            return np.stack(results, out_axes)

        return batched

    def jvp(self, f, primals, tangents):
        value, (slope,) = self._slopes(f, *primals, tangents)
        return value, slope

    def _value_and_jacobian(self, f, x):
        value, slopes = self._slopes(f, x, np.eye(x.size).reshape(x.size, *x.shape))
        return value, np.stack(slopes, -1).reshape(*value.shape, *x.shape)

    def vjp(self, f, x):
        value, matrix = self._value_and_jacobian(f, x)
        return value, lambda g: (np.tensordot(g, matrix, g.ndim).astype(x.dtype),)

    def jacobian(self, f, **options):
        return lambda x: self._value_and_jacobian(f, x)[1]

    def grad(self, f):
        return lambda x: self.jacobian(f)(x).astype(x.dtype)

    def hessian(self, f):
        return self.jacobian(self.grad(f))

    def hvp(self, f, primals, tangents):
        return self.jvp(self.grad(f), primals, tangents)[1]

    def derivatives(self, f, x, order):
        """The last derivative comes with the lower ones, so that `f` has its effects once."""
        if order == 0:
            return np.stack([f(x)])
        lower, (slope,) = self._slopes(
            lambda x: self.derivatives(f, x, order - 1), x, [np.ones(x.shape)]
        )
        return np.append(lower, slope[-1])


def _copy(x, change=None):
    """Copy an array with its very strides, since they decide whether a reshape is a view."""
    if not isinstance(x, np.ndarray):
        return x if change is None else x + change
    if 0 in x.strides or not x.size:
        new = x.copy()
    else:
        reach = [(n - 1) * stride for n, stride in zip(x.shape, x.strides, strict=True)]
        memory = np.empty(sum(map(abs, reach)) + x.itemsize, np.uint8)
        new = np.ndarray(x.shape, x.dtype, memory, -sum(r for r in reach if r < 0), x.strides)
    new[...] = x if change is None else x + change
    return new
