"""Race `root` and `fixed_point`, with their derivatives, on the harness of `race.py`.

    python solvers.py kepler                  # 1,000 equations under vmap, beside JAX
    python solvers.py layer layer_unrolled    # a fixed-point layer, beside its own iterations
    python solvers.py layer_rows              # the same layer, as a vmap over its rows

Results are checked against JAX's, which for the layers come from the unrolled iterations.
"""

import sys
from functools import partial

import numpy as np
from race import Race, check, main

TOL = 1e-8  # the solvers' default


def jax_root(f, start):
    """Newton's method for one unknown, differentiated by the implicit function theorem."""
    import jax
    from jax import lax

    def newton(f, x):
        def step(state):
            value, slope = jax.value_and_grad(f)(state[0])
            return state[0] - value / slope, abs(value / slope)

        return lax.while_loop(lambda s: s[1] > TOL * abs(s[0]), step, (x, np.inf))[0]

    return lax.custom_root(f, start, newton, lambda product, b: b / product(1.0))


def kepler(xp, count=1000):
    """The eccentric anomalies of many orbits, and each one's derivatives in both its elements."""
    if xp.name == "jax":
        from jax import vmap

        root = jax_root
    else:
        from pullback import vmap
        from pullback_scipy import root

    def anomaly(mean, eccentricity):
        return root(lambda x: x - eccentricity * xp.sin(x) - mean, mean)

    def step(params):
        anomalies, slopes = vmap(xp.value_and_grad(anomaly, (0, 1)))(*params)
        return anomalies.sum(), [anomalies, *slopes]

    rng = np.random.default_rng(0)
    return step, [rng.uniform(0, 2 * np.pi, count), rng.uniform(0, 0.9, count)], []


def layer_problem(size=128):
    """Give the weights and the inputs, and how many iterations it takes them to settle."""
    rng = np.random.default_rng(0)
    w, x = rng.normal(size=(size, size)) * 0.9 / size**0.5, rng.normal(size=(size, size))
    z, change, count = np.zeros_like(x), np.inf, 0
    while change > TOL * abs(z).max():
        new = np.tanh(z @ w + x)
        z, change, count = new, abs(new - z).max(), count + 1
    return [w, x], count


def layer_unrolled(xp):
    params, count = layer_problem()

    def loss(params):
        w, x = params
        z = xp.zeros_like(x)
        for _ in range(count):
            z = xp.tanh(z @ w + x)
        return xp.sum(z * z)

    return xp.value_and_grad(loss), params, []


def layer(xp, by_rows=False):
    if xp.name == "jax":
        return layer_unrolled(xp)
    from pullback import vmap
    from pullback_scipy import fixed_point

    def settled(w, x):
        return fixed_point(lambda z: xp.tanh(z @ w + x), xp.zeros_like(x))

    def loss(params):
        z = (vmap(settled, (None, 0)) if by_rows else settled)(*params)
        return xp.sum(z * z)

    return xp.value_and_grad(loss), layer_problem()[0], []


OURS = ("pullback", "pullback-pure")
race = partial(Race, peer="jax", check=partial(check, float64=1e-6))
RACES = {
    "kepler": race(kepler, ("jax", *OURS)),
    "layer": race(layer, OURS),
    "layer_rows": race(partial(layer, by_rows=True), OURS),
    "layer_unrolled": race(layer_unrolled, ("jax", *OURS)),
}


def summarise(table):
    steps = {
        (name, contender): figures["step"]
        for name, row in table.items()
        for contender, figures in row.items()
        if "step" in figures
    }
    print()
    for (name, contender), step in steps.items():
        peer = ("kepler", "jax") if name == "kepler" else ("layer_unrolled", contender)
        if peer in steps and peer != (name, contender):
            print(f"{name}, {contender}: {step / steps[peer]:.2f} of {', '.join(peer)}")


if __name__ == "__main__":
    sys.exit(main(RACES, __doc__, summarise))
