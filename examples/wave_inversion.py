"""Recover the speed of sound in layered ground from a few geophones, through 2,000 time steps.

Run `python examples/wave_inversion.py [plot.png]`. It needs SciPy and matplotlib.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import pullback as pb

DURATION = 2.0  # seconds. Depths are in kilometres.
SLOWEST, FASTEST = 1.0, 3.0


def ricker(frequency, steps):
    phase = (np.pi * (frequency * np.linspace(0, DURATION, steps) - 1.2)) ** 2
    return frequency * (1 - 2 * phase) * np.exp(-phase)


def simulate(speed, source):
    """Shake the surface, and give the motion of six geophones down a borehole at every step."""
    cells = len(speed)
    courant = speed * cells * DURATION / len(source)

    def step(state, push):
        before, now = state
        after = 2 * now - before
        after[1:-1] += courant[1:-1] ** 2 * (now[2:] - 2 * now[1:-1] + now[:-2])
        after[0] = after[1] + push / cells
        after[-1] = now[-1] - courant[-1] * (now[-1] - now[-2])  # waves leave at the bottom
        return (now, after), after[:: (cells - 1) // 5]

    _, traces = pb.scan(step, (np.zeros(cells), np.zeros(cells)), source)
    return traces


@pb.jit(pure=True)
@pb.value_and_grad
def misfit(speed, source, measured):
    error = simulate(speed, source) - measured
    variation = np.sum(np.sqrt(np.diff(speed) ** 2 + 1e-4))  # it favours sharp layers
    return np.sum(error**2) / np.sum(measured**2) + 1e-3 * variation


def objective(speed, source, measured):
    value, gradient = misfit(speed, source, measured)
    return value.item(), gradient.numpy()


def main(path="wave_inversion.png", cells=201, steps=2000, frequencies=(2, 5, 10), iterations=100):
    depth = np.linspace(0, 1, cells)
    truth = np.array([1.5, 2.1, 1.7, 2.5])[np.digitize(depth, [0.25, 0.5, 0.7])]
    speed = guess = np.full(cells, 1.8)
    rng = np.random.default_rng(0)
    # Low frequencies go first: a wave that is half a period late would pull the wrong way.
    for frequency in frequencies:
        source = ricker(frequency, steps)
        measured = simulate(truth, source).numpy()
        measured = measured + rng.normal(scale=0.2 * measured.std(), size=measured.shape)
        speed = minimize(
            objective,
            speed,
            (source, measured),
            jac=True,
            bounds=[(SLOWEST, FASTEST)] * cells,
            options={"maxiter": iterations},
        ).x
        error = np.mean(abs(speed / truth - 1))
        print(f"After {frequency:2} Hz the speed is out by {error:.1%} on average.")

    figure = Figure(figsize=(9, 4), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=(2, 1))
    times, geophones = np.linspace(0, DURATION, steps), depth[:: (cells - 1) // 5]
    gain = 0.1 / abs(measured).max()
    left.plot(times, geophones + gain * measured, color="0.75")
    left.plot(times, geophones + gain * simulate(speed, source).numpy(), color="C1", linewidth=1)
    left.set(title="Measured and fitted motion", xlabel="time (s)", ylabel="depth (km)")
    left.invert_yaxis()
    right.plot(truth, depth, label="true")
    right.plot(speed, depth, label="recovered")
    right.plot(guess, depth, ":", label="first guess")
    right.set(title="Speed of sound", xlabel="km/s")
    right.legend()
    figure.savefig(path)
    print(f"Saved {path}.")
    return error


if __name__ == "__main__":
    main(*sys.argv[1:2])
