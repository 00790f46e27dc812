"""The functions that programs call. A program's text includes those that it uses.

They also run with `pb` standing for the NumPy twin, which replaces the few that it cannot run.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import pullback as pb


def values(shape, seed):
    return np.random.default_rng(seed).uniform(-1, 1, shape)


def ramp(shape, start=0):
    return np.cos(start + 1.7 * np.arange(np.prod(shape, dtype=int))).reshape(shape)


def leaves(results):
    return results if isinstance(results, tuple) else (results,)


def mix(results):
    """One number that depends on every element, each in its own way."""
    return sum(pb.sum(r * ramp(r.shape, n)) for n, r in enumerate(leaves(results)))


def merged(results):
    first, *others = leaves(results)
    return (first * ramp(first.shape, 0.5) + mix(tuple(others)) / 4).copy()


def summed(array, number):
    return (array * 0.9 + np.float64(0.25) * number).copy()


def poke(results):
    """Write to each result, to show what shares memory with it."""
    for n, r in enumerate(leaves(results)):
        try:
            r[:] = 2 + ramp(r.shape, n)
        except (IndexError, TypeError, ValueError):  # a scalar, or a read-only view
            continue


class Options:
    scale = 0.7


# What NumPy has no word for.


def detach(x):
    return x.detach()


def untracked(f):
    with pb.no_grad():
        return f()


def write_untracked(target, index, value):
    with pb.no_grad():
        target[index] = value


def hooked(x, factor):
    if x.requires_grad:
        x.register_hook(lambda g: g * factor)
    return x


def backward(results):
    if (loss := mix(results)).requires_grad:
        loss.backward()


def slope_at(results, x):
    if not ((loss := mix(results)).requires_grad and x.requires_grad):
        return pb.zeros_like(x)
    (slope,) = pb.autograd.grad(loss, x, allow_unused=True)
    return pb.zeros_like(x) if slope is None else slope


def descend(w):
    if w.grad is not None:
        with pb.no_grad():
            w -= 0.1 * pb.tanh(w.grad)


@pb.op
def running_product(a, b):
    """An op with two outputs, that is not declared pure and has nothing but a backward rule."""
    return (a * b).cumsum(-1), a * a


@running_product.backward
def _(g, a, b):
    later = pb.cumsum(g[0][..., ::-1], axis=-1)[..., ::-1]
    return later * b + 2 * g[1] * a, later * a


@pb.op
def noisy(x):
    """An op that gives another answer each time that it runs."""
    return np.e ** (x / 8) * np.random.uniform(0.5, 1)


@noisy.backward
def _(g, out):
    return g * out / 8


@pb.op(scalar="{x} / (1 + {x} * {x})", pure=True)
def bump(x):
    return x / (1 + x * x)


@bump.backward
def _(g, x):
    return g * (1 - x * x) / (1 + x * x) ** 2


def slope_by_autograd(loss, x):
    x = pb.tensor(x, requires_grad=not x.requires_grad)
    return pb.autograd.grad(loss(x), x, create_graph=True)[0]


def slope_by_backward(loss, x):
    """The second pass works out again the values that the first one freed."""
    x = pb.tensor(x.detach(), requires_grad=True)
    value = loss(x)
    value.backward()
    value.backward(3.0)
    return x.grad / 4


def slope_by_marking(loss, x):
    leaf = x.detach()
    leaf.attach_grad()
    with pb.autograd.record():
        middle = leaf * 1
        middle.retain_grad()
        value = loss(middle)
    value.backward()
    return (leaf.grad + middle.grad) / 2


def slope_by_threads(loss, x):
    x = pb.tensor(x.detach(), requires_grad=True)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: loss(x).backward(), range(6)))
    return x.grad / 6


# Wrappers. Each takes a function of (x, y, ...), and gives another. A derivative is with respect
# to x. Its memory order is unspecified, so it is copied.


def in_stretches(f):
    """`f` of one tensor, as a step of a loop whose other steps change nothing."""
    return lambda x: pb.checkpoint_loop(lambda i, v: f(v) if i == 1 else v * 1, x, 4, every=2)


def in_thread(f):
    def call(*args):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(f, *args).result()

    return call


def gradient(f):
    return lambda x, *rest: pb.grad(lambda x: mix(f(x, *rest)))(x).copy()


def directional(f):
    """One number made of the gradient, which the twin has from two runs of `f`."""
    return lambda x, *rest: mix(pb.grad(lambda x: mix(f(x, *rest)))(x))


def gradient_with(slope, f):
    return lambda x, *rest: slope(lambda x: mix(f(x.copy(), *rest)) + mix(x), x).copy()


def pulled(f):
    def call(x, *rest):
        value, pullback = pb.vjp(lambda x: merged(f(x, *rest)), x)
        return pullback(pb.cos(value / 4))[0].copy()

    return call


def pushed(f):
    return lambda x, *rest: merged(pb.jvp(lambda x: merged(f(x, *rest)), (x,), (pb.cos(x),)))


def jacobian(f, **options):
    def call(x, *rest):
        rows = pb.jacobian(lambda x: merged(f(x, *rest)), **options)(x).reshape(-1, x.size)
        return ramp((2, len(rows))) @ rows

    return call


def curvature(f):
    return lambda x, *rest: pb.hvp(lambda x: mix(f(x, *rest)), (x,), (pb.cos(x),)).copy()


def hessian(f):
    return lambda x, *rest: merged(pb.hessian(lambda x: mix(f(x, *rest)))(x))


def taylor(f):
    return lambda x, *rest: merged(tuple(pb.derivatives(lambda x: mix(f(x, *rest)), x, 2))[::-1])


def batched(f, axis):
    def call(x, y, *rest):
        xs = pb.stack([x, 0.3 - 0.7 * x], axis).copy()
        return merged(pb.vmap(lambda x: f(x, y, *rest), axis, axis)(xs))

    return call


def batched_both(f):
    def call(x, y, *rest):
        xs, ys = pb.stack([x, 0.3 - 0.7 * x, x * x]), pb.stack([y, y, y[::-1]])
        return merged(pb.vmap(lambda x, y: f(x, y, *rest))(xs.copy(), ys.copy()))

    return call


def checkpointed(f):
    return lambda x, *rest: merged(pb.checkpoint(lambda x: f(x.copy(), *rest))(x))


def looped(f):
    def call(x, *rest):
        def step(i, x):
            return pb.sin(0.9 * x + mix(f(x.copy(), *rest)) / (20 + i)).astype(x.dtype)

        return pb.checkpoint_loop(step, x, 3, every=2).copy()

    return call
