"""Race compiled loops against JAX's `lax.scan`, on the harness of `race.py`.

    python loops.py                        # everything
    python loops.py ode heat hmm           # `pb.scan`: the step and the first call
    python loops.py ode_x10 ode_x100 ode   # the first call against the length
    python loops.py ode_python             # the same as a Python loop, under `pure=True`
    python loops.py kalman kalman_hessian
    python loops.py pendulums              # 100,000 steps, with `checkpoint=True` and without

Results are checked against JAX's.
"""

import sys
from functools import partial

import numpy as np
from field import heat, hmm, ode
from race import Race, check, main, print_means


def kalman_filter(xp, steps):
    """The likelihood of a damped oscillator that is seen through two noisy, mixed sensors."""

    def loss(theta, y, mixing, identity):
        moves = xp.reshape(theta[:4], (2, 2))
        process_noise, sensor_noise = identity * xp.exp(theta[4:6]), identity * xp.exp(theta[6:])

        def advance(state, seen):
            mean, covariance, total = state
            mean, covariance = moves @ mean, moves @ covariance @ moves.T + process_noise
            surprise, spread = seen - mixing @ mean, mixing @ covariance @ mixing.T + sensor_noise
            gain = xp.solve(spread, mixing @ covariance).T
            total = total + 0.5 * (surprise @ xp.solve(spread, surprise) + xp.slogdet(spread)[1])
            return mean + gain @ surprise, covariance - gain @ spread @ gain.T, total

        return xp.loop(advance, (xp.zeros_like(y[0]), identity, xp.zeros_like(y[0, 0])), y)[2]

    theta = np.array([0.9, 0.2, -0.2, 0.9, -1.0, -1.5, -0.5, -0.7])
    y = np.random.default_rng(0).normal(size=(steps, 2))
    return loss, [theta], [y, np.array([[1.0, 0.5], [-0.3, 1.0]]), np.eye(2)]


def kalman(xp, steps=10_000):
    """The gradient in the filter's 8 parameters."""
    loss, params, data = kalman_filter(xp, steps)
    return xp.value_and_grad(lambda params, *data: loss(params[0], *data)), params, data


def kalman_hessian(xp, steps=10_000):
    """The 8 x 8 Hessian, and its trace as the value."""
    loss, params, data = kalman_filter(xp, steps)

    def step(params, *data):
        hessian = xp.hessian(loss)(params[0], *data)
        return xp.diagonal(hessian).sum(), [hessian]

    return step, params, data


def pendulums(xp, steps=100_000):
    """A ring of 500 coupled, damped pendulums, by the semi-implicit Euler method."""
    h, rng = 1e-3, np.random.default_rng(0)

    def loss(params):
        start, stiffness = params

        def advance(state, _):
            angle, speed = state
            ring = xp.concatenate([angle[-1:], angle, angle[:1]])
            torque = stiffness * (ring[2:] + ring[:-2] - 2 * angle) - xp.sin(angle) - 0.02 * speed
            speed = speed + h * torque
            return angle + h * speed, speed

        return (xp.loop(advance, (start, xp.zeros_like(start)), range(steps))[0] ** 2).sum()

    return xp.value_and_grad(loss), [0.2 * rng.normal(size=500), rng.uniform(1, 2, size=500)], []


def beside_jax(workload, *contenders):
    return Race(workload, ("jax", *contenders), "jax", partial(check, float64=1e-9))


STEPS = {ode: 1000, heat: 100, hmm: 2000}
RACES = {f.__name__: beside_jax(f, "pullback-scan") for f in (*STEPS, kalman, kalman_hessian)}
RACES |= {
    f"{f.__name__}_x{times}": beside_jax(partial(f, steps=steps * times), "pullback-scan")
    for f, steps in STEPS.items()
    for times in ((10,) if f is heat else (10, 100))  # heat stores 320 kB a step
}
RACES |= {f"{f.__name__}_python": beside_jax(f, "pullback", "pullback-pure") for f in STEPS}
RACES["pendulums"] = beside_jax(pendulums, "pullback-scan", "pullback-checkpoint")


def summarise(table):
    """Print ratios. A first call is also given less one step, which grows with the length."""
    print()
    for name, row in table.items():
        ran = {contender: figures for contender, figures in row.items() if "step" in figures}
        jax, scan, eager, pure, checkpoint = map(
            ran.get, ("jax", "pullback-scan", "pullback", "pullback-pure", "pullback-checkpoint")
        )
        if jax and scan:
            print(
                f"{name}: pb.scan over JAX: step {scan['step'] / jax['step']:.2g}, "
                f"first call {scan['first'] / jax['first']:.2f} "
                f"({(scan['first'] - scan['step']) * 1e3:.0f} ms more than a step)"
            )
        if jax and eager and pure:
            share = pure["first"] / (3 * eager["step"] + jax["first"])
            print(f"{name}: first call over 3 eager steps and JAX's first call: {share:.2f}")
        if scan and checkpoint and scan["growth"]:
            print(
                f"{name}: checkpoint=True takes {checkpoint['growth'] / scan['growth']:.1%} "
                f"of the memory, and {checkpoint['step'] / scan['step']:.2f} times the time"
            )
    if (trio := {f.__name__ for f in STEPS}) <= table.keys():
        print(f"{', '.join(sorted(trio))}: ", end="")
        print_means({name: table[name] for name in trio}, [("pullback-scan", "jax")])


if __name__ == "__main__":
    sys.exit(main(RACES, __doc__, summarise))
