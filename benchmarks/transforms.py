"""Time the transforms beside `torch.func` and JAX, in one run.

    python benchmarks/transforms.py [jvp] [per_sample] [hessian] [loop]

Every contender's answer is checked against pullback's. A peer that is not installed is left out.
"pullback jit" is `pb.jit(f, pure=True)`.
"""

import argparse
import contextlib
import functools
import gc
import time
import tracemalloc
from types import SimpleNamespace

import numpy as np

import pullback as pb

RNG = np.random.default_rng(0)


def contenders():
    """Each library's namespace, transforms and array constructor, under one set of names."""

    def entry(xp, transforms, array, jit=None, finish=lambda f: f):
        return SimpleNamespace(xp=xp, t=transforms, array=array, jit=jit, finish=finish)

    found = {"pullback": entry(pb, pb, pb.tensor, functools.partial(pb.jit, pure=True))}
    with contextlib.suppress(ImportError):
        import torch

        found["torch.func"] = entry(torch, torch.func, torch.tensor)
    with contextlib.suppress(ImportError):
        import jax

        def waited(f):
            return lambda *args: jax.block_until_ready(f(*args))

        jax.config.update("jax_enable_x64", True)
        found["jax"] = entry(jax.numpy, jax, jax.numpy.asarray, jax.jit, waited)
    return found


def best_times(calls, rounds=4, seconds=0.25):
    """Take turns, so that a busy spell of the machine does not fall on one contender."""
    best = dict.fromkeys(calls, np.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            until = time.perf_counter() + seconds
            while (start := time.perf_counter()) < until:
                call()
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def race(title, prepare):
    calls = {}
    for name, library in contenders().items():
        function, arguments = prepare(library)
        calls[name] = library.finish(functools.partial(function, *arguments))
        if library.jit:
            calls[f"{name} jit"] = library.finish(
                functools.partial(library.jit(function), *arguments)
            )
    times = best_times(calls)
    expected = calls["pullback"]()
    for call in calls.values():  # after the timing, so that it is the compiled code that is checked
        for got, ours in zip(call(), expected, strict=True):
            np.testing.assert_allclose(np.asarray(got), np.asarray(ours), rtol=1e-3, atol=1e-4)
    print(title)
    for name, seconds in times.items():
        ratio = f"{seconds / times['torch.func']:6.2f}x torch.func" if "torch.func" in times else ""
        print(f"  {name:<13}{seconds * 1e3:8.2f} ms {ratio}")


def weights(*sizes):
    shapes = zip(sizes, sizes[1:], strict=False)  # noqa: RUF007
    return [(RNG.normal(size=shape) / shape[0] ** 0.5).astype(np.float32) for shape in shapes]


def jvp():
    layers, x = weights(*[256] * 9), RNG.normal(size=(256, 256)).astype(np.float32)

    def prepare(library):
        ws, point = list(map(library.array, layers)), library.array(x)

        def network(h, ws):
            for w in ws:
                h = library.xp.tanh(h @ w)
            return h

        return {
            "function": lambda: network(point, ws),
            "input": lambda: library.t.jvp(lambda h: network(h, ws), (point,), (point,)),
            "weights": lambda: library.t.jvp(lambda ws: network(point, ws), (ws,), (ws,)),
        }

    print("jvp of 8 tanh layers of width 256, in multiples of the function's time")
    for name, library in contenders().items():
        times = best_times({k: library.finish(call) for k, call in prepare(library).items()})
        plain = times.pop("function")
        ratios = "   ".join(f"along the {k} {t / plain:.2f}x" for k, t in times.items())
        print(f"  {name:<11}{plain * 1e3:8.2f} ms   {ratios}")


def per_sample():
    for batch, sizes in ((64, (784, 128, 128, 10)), (256, (32, 64, 64, 10))):
        parameters = [a for w in weights(*sizes) for a in (w, w[0])]
        data = [RNG.normal(size=(batch, n)).astype(np.float32) for n in (sizes[0], sizes[-1])]

        def prepare(library, parameters=parameters, data=data):
            def loss(parameters, h, target):
                for w, b in zip(parameters[::2], parameters[1::2], strict=True):
                    h = library.xp.tanh(h @ w + b)
                return ((h - target) ** 2).sum()

            gradients = library.t.vmap(library.t.grad(loss), (None, 0, 0))
            arguments = list(map(library.array, parameters)), *map(library.array, data)
            return gradients, arguments

        race(f"per-sample gradients of an MLP {sizes}, batch {batch}", prepare)


def hessian():
    x, matrix = RNG.normal(size=1000), RNG.normal(size=(200, 1000)) / 30

    def rosenbrock(library):
        def f(x):
            return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

        point = library.array(x)
        return lambda x: [library.t.hessian(f)(x)], [point]

    def logistic(library):
        xp, data, point = library.xp, library.array(matrix), library.array(x)

        def f(x):
            return xp.log(1 + xp.exp(data @ x)).sum() + (x * x).sum()

        return lambda x: [library.t.hessian(f)(x)], [point]

    race("Hessian of Rosenbrock's function of 1,000 variables", rosenbrock)
    race("Hessian of a logistic loss of 1,000 variables", logistic)


def loop(steps=10_000, size=1000):
    """A row of pendulums. The peak counts the graph as well as the arrays."""

    def step(i, state):
        angle, speed = state
        speed = speed - 0.01 * pb.sin(angle)
        return angle + 0.01 * speed, speed

    def unchecked(step, state, steps):
        for i in range(steps):
            state = step(i, state)
        return state

    start = RNG.uniform(-1, 1, size), np.zeros(size)
    results = {}
    for run in (unchecked, pb.checkpoint_loop):
        gradient = pb.grad(lambda state, run=run: (run(step, state, steps)[0] ** 2).sum())
        seconds = best_times({run: lambda gradient=gradient: gradient(start)}, rounds=2)[run]
        gc.collect()
        tracemalloc.start()
        answer = gradient(start)[0]
        results[run] = np.array([seconds, tracemalloc.get_traced_memory()[1] / 1e6]), answer
        tracemalloc.stop()
    (full, expected), (small, got) = results.values()
    np.testing.assert_allclose(got, expected, rtol=1e-10)
    print(f"gradient of {steps:,} steps of {size:,} pendulums")
    print(f"  unchecked       {full[0]:6.2f} s {full[1]:7.1f} MB")
    print(f"  checkpoint_loop {small[0]:6.2f} s {small[1]:7.1f} MB", end="   ")
    print(f"{small[0] / full[0]:.2f}x the time, {small[1] / full[1]:.1%} of the memory")


if __name__ == "__main__":
    benchmarks = {f.__name__: f for f in (jvp, per_sample, hessian, loop)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(benchmarks))
    names = parser.parse_args().names or list(benchmarks)
    if unknown := set(names) - set(benchmarks):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")
    for name in names:
        benchmarks[name]()
