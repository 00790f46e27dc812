"""Race five problems that were written after the tuning, on the harness of `race.py`.

    python held_out.py [problem and contender names]

They tell what a new program can expect, so do not tune for them. `mesh` has been profiled, and
needs a successor before the next such figure is taken.
"""

import itertools
import sys
from functools import partial

import numpy as np
from race import Race, check, main


def ctc(xp):
    """The CTC loss of speech recognition: 32 utterances of 200 frames and 40 labels, in float32."""
    rng = np.random.default_rng(0)
    batch, frames, length, letters = 32, 200, 40, 29
    labels = np.zeros((batch, 2 * length + 1), int)  # a blank on either side of each
    labels[:, 1::2] = rng.integers(1, letters, size=(batch, length))
    may_skip = labels != np.pad(labels, ((0, 0), (2, 0)))[:, :-2]
    start = np.full(labels.shape, -1e4, np.float32)
    start[:, 0] = 0

    def loss(params, rows, labels, may_skip, start):
        logp = params[0] - xp.logsumexp(params[0], 2)[..., None]

        def advance(alpha, frame):
            padded = xp.concatenate([start[:, 1:3], alpha], axis=1)
            skipped = xp.where(may_skip, padded[:, :-2], -1e4)
            return xp.logaddexp(xp.logaddexp(alpha, padded[:, 1:-1]), skipped) + frame[rows, labels]

        return -xp.logsumexp(xp.loop(advance, start, logp)[:, -2:], 1).mean()

    logits = rng.standard_normal((frames, batch, letters), np.float32)
    return xp.value_and_grad(loss), [logits], [np.arange(batch)[:, None], labels, may_skip, start]


def raymarch(xp):
    """Inverse rendering: 128 x 128 rays take 24 steps towards a smooth union of 12 spheres."""
    rng = np.random.default_rng(0)
    x, y = np.meshgrid(*[np.linspace(-0.5, 0.5, 128)] * 2)
    rays = np.stack([x, y, np.ones_like(x)], -1).reshape(-1, 3)
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)

    def loss(params, rays, target):
        centres, radii = params

        def advance(depth, _):
            offsets = (depth[:, None] * rays)[:, None] - centres
            distances = xp.sqrt((offsets * offsets).sum(2)) - radii
            return depth + xp.tanh(-xp.logsumexp(-8 * distances, 1) / 8)

        return ((xp.loop(advance, xp.zeros_like(target), range(24)) - target) ** 2).mean()

    params = [0.7 * rng.normal(size=(12, 3)) + np.array([0, 0, 4]), rng.uniform(0.3, 0.6, 12)]
    return xp.value_and_grad(loss), params, [rays, rng.uniform(3, 5, len(rays))]


def circuit(xp):
    """A variational quantum circuit: 4 layers of rotations and Ising phases on 14 qubits."""
    rng = np.random.default_rng(0)
    qubits = 14
    spins = 1.0 - 2 * (np.arange(2**qubits)[:, None] >> np.arange(qubits) & 1)
    energies = (spins * np.roll(spins, 1, 1)) @ rng.normal(size=qubits)

    def loss(params, state, energies):
        for angles, phase in zip(*params, strict=True):
            state = state * xp.exp(-1j * phase * energies)
            for qubit in range(qubits):
                pairs = state.reshape(2**qubit, 2, -1)
                a, b = pairs[:, 0], pairs[:, 1]
                c, s = xp.cos(angles[qubit]), -1j * xp.sin(angles[qubit])
                state = xp.stack([c * a + s * b, s * a + c * b], 1).reshape(-1)
        return ((state.real**2 + state.imag**2) * energies).sum()

    uniform = np.full(2**qubits, 2 ** (-qubits / 2), complex)
    params = [rng.normal(size=(4, qubits)), 0.3 * rng.normal(size=4)]
    return xp.value_and_grad(loss), params, [uniform, energies]


def arm(xp):
    """Inverse kinematics of a robot arm with 7 joints, for 8,192 targets, by 4 x 4 transforms."""
    rng = np.random.default_rng(0)
    links = np.tile(np.eye(4), (7, 1, 1))
    links[:, :3, :3], links[:, :3, 3] = (
        np.linalg.qr(rng.normal(size=(7, 3, 3))).Q,
        rng.random((7, 3)),
    )

    def loss(params, links, targets):
        (angles,), pose = params, None
        for joint in range(7):
            c, s = xp.cos(angles[:, joint]), xp.sin(angles[:, joint])
            o, i = xp.zeros_like(c), xp.ones_like(c)
            turn = xp.stack([c, -s, o, o, s, c, o, o, o, o, i, o, o, o, o, i], 1).reshape(-1, 4, 4)
            pose = turn @ links[joint] if pose is None else pose @ turn @ links[joint]
        return ((pose[:, :3, 3] - targets) ** 2).sum() + 0.01 * (angles**2).sum()

    return (
        xp.value_and_grad(loss),
        [rng.normal(size=(8192, 7))],
        [links, rng.normal(size=(8192, 3))],
    )


def mesh(xp):
    """Particle-mesh gravity: 32,768 particles take 4 steps, by cloud in cell on a grid of 32³."""
    rng = np.random.default_rng(0)
    n = 32
    k = np.stack(np.meshgrid(*[np.fft.fftfreq(n)] * 2, np.fft.rfftfreq(n), indexing="ij"))
    green = 0.02j * k / np.maximum((k * k).sum(0), 1e-9)
    green[:, n // 2] = green[:, :, n // 2] = green[..., -1] = 0  # so that the forces are real

    def corners(x):
        cell = xp.floor(x)
        index, shares = xp.to_index(cell), (1 - (x - cell), x - cell)
        for a, b, c in itertools.product((0, 1), repeat=3):
            place = ((index[:, 0] + a) % n * n + (index[:, 1] + b) % n) * n + (index[:, 2] + c) % n
            yield place, shares[a][:, 0] * shares[b][:, 1] * shares[c][:, 2]

    def density(x):
        return sum(xp.histogram(place, share, n**3) for place, share in corners(x))

    def loss(params, green, target):
        def advance(state, _):
            x, v = state
            spectrum = xp.fft.rfftn(density(x).reshape(n, n, n))
            field = xp.stack([xp.fft.irfftn(g * spectrum).reshape(-1) for g in green], 1)
            v = v + sum(field[place] * share[:, None] for place, share in corners(x))
            return x + v, v

        return ((density(xp.loop(advance, tuple(params), range(4))[0]) - target) ** 2).mean()

    lattice = np.indices((n, n, n)).reshape(3, -1).T + 0.3 * rng.normal(size=(n**3, 3))
    params = [np.ascontiguousarray(lattice), 0.1 * rng.normal(size=(n**3, 3))]
    return xp.value_and_grad(loss), params, [green, rng.uniform(0, 2, n**3)]


if __name__ == "__main__":
    usual = "torch", "jax", "pullback", "pullback-jit", "pullback-pure"
    agree = partial(check, float32=5e-3, float64=1e-9, order=2)
    problems = ctc, raymarch, circuit, arm, mesh
    sys.exit(main({f.__name__: Race(f, usual, check=agree) for f in problems}, __doc__))
