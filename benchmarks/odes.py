"""Race `odeint` against `jax.experimental.ode.odeint`, on the harness of `race.py`.

    python odes.py                       # everything
    python odes.py lotka_volterra        # the gradient of a fit to t = 50, by the default method
    python odes.py lotka_rk45            # the same by JAX's method, Dormand and Prince's 5(4)
    python odes.py lotka_short           # to t = 10, where the cost of a call shows
    python odes.py ensemble neural

Both libraries get the same tolerances. Results are checked against JAX's, to the accuracy that
those tolerances buy.
"""

import sys
from functools import partial

import numpy as np
from race import Race, check, main

RTOL, ATOL = 1e-8, 1e-10


def solver(xp, method="DOP853", rtol=RTOL, atol=ATOL):
    """Give the library's `solve(rate, y0, times, *args)`, for `rate(t, y, *args)`, and `vmap`."""
    if xp.name == "jax":
        from jax import vmap
        from jax.experimental.ode import odeint

        def solve(rate, y0, times, *args):
            return odeint(lambda y, t, *args: rate(t, y, *args), y0, times, *args, **tolerances)
    else:
        from pullback import vmap
        from pullback_scipy import odeint

        def solve(rate, y0, times, *args):
            return odeint(rate, y0, times, args, method, **tolerances)

    tolerances = {"rtol": rtol, "atol": atol}
    return solve, vmap


def growth(xp, t, populations, rates):
    prey, predators = populations
    birth, predation, death, feeding = rates
    return populations * xp.stack([birth - predation * predators, feeding * prey - death])


def lotka_volterra(xp, method="DOP853", end=50):
    """The gradient in the four rates and the start, from the states at 20 times."""
    solve, _ = solver(xp, method)

    def loss(params, times):
        return (solve(partial(growth, xp), params[1], times, params[0]) ** 2).sum()

    params = [np.array([1, 0.5, 0.8, 0.3]), np.array([4.0, 1])]
    return xp.value_and_grad(loss), params, [np.linspace(0, end, 20)]


def ensemble(xp, size=256):
    """Many such systems under `vmap`, each with its own rates, and so its own steps."""
    solve, vmap = solver(xp)

    def loss(params, start, times):
        states = vmap(lambda rates: solve(partial(growth, xp), start, times, rates))(params[0])
        return (states**2).sum()

    rates = np.array([1, 0.5, 0.8, 0.3]) * np.random.default_rng(0).uniform(0.7, 1.4, (size, 4))
    return xp.value_and_grad(loss), [rates], [np.array([4.0, 1]), np.linspace(0, 15, 20)]


def neural(xp, width=64, points=64):
    """A neural ODE, in which all points are one state and share their steps."""
    solve, _ = solver(xp, "RK45", rtol=1e-6, atol=1e-8)

    def rate(t, y, first, second):
        return xp.tanh(y @ first) @ second

    def loss(params, start, times):
        return (solve(rate, start, times, *params)[-1] ** 2).sum()

    rng = np.random.default_rng(0)
    params = [rng.normal(size=(8, width)) / 3, rng.normal(size=(width, 8)) / 8]
    return xp.value_and_grad(loss), params, [rng.normal(size=(points, 8)), np.array([0.0, 2])]


WORKLOADS = {
    "lotka_volterra": lotka_volterra,
    "lotka_rk45": partial(lotka_volterra, method="RK45"),
    "lotka_short": partial(lotka_volterra, end=10),
    "ensemble": ensemble,
    "neural": neural,
}
RACES = {
    name: Race(workload, ("jax", "pullback", "pullback-pure"), "jax", partial(check, float64=1e-4))
    for name, workload in WORKLOADS.items()
}


def summarise(table):
    print()
    for name, row in table.items():
        jax, pure = row.get("jax", {}), row.get("pullback-pure", {})
        if "step" in jax and "step" in pure:
            print(
                f"{name}: pure=True over JAX: step {pure['step'] / jax['step']:.2f}, "
                f"first call {pure['first'] / jax['first']:.2f}"
            )


if __name__ == "__main__":
    sys.exit(main(RACES, __doc__, summarise))
