"""Race thirteen problems as the field defines them, on the harness of `race.py`.

    python field.py                          # all problems, all installed contenders
    python field.py gp lj jax pullback-pure  # any mix of problem and contender names
    python field.py --gpu                    # on the first GPU, with 16 times the data

Results are checked against torch's. `pullback-scan` runs the problems' loops by `pb.scan`.
"""

import argparse
import sys
from functools import partial

import numpy as np
from race import Race, check, main
from scipy.spatial import KDTree


def gmm(xp, scale=1):
    """ADBench's Gaussian mixture with a Wishart prior: 1,000 points, 20 dimensions, 50 parts."""
    rng = np.random.default_rng(0)
    n, d, k = 1000 * scale, 20, 50
    layout = np.diag(1 + np.arange(d))  # where each entry of a factor is in [0, diagonal, lower]
    layout[np.tril_indices(d, -1)] = 1 + d + np.arange(d * (d - 1) // 2)

    def loss(params, x, layout):
        alpha, means, log_diagonal, lower = params
        entries = [xp.zeros_like(alpha)[:, None], xp.exp(log_diagonal), lower]
        factors = xp.concatenate(entries, axis=1)[:, layout]
        z = (x - means[:, None]) @ factors.mT
        logp = (alpha + log_diagonal.sum(1))[:, None] - 0.5 * (z * z).sum(2)
        prior = 0.5 * (factors * factors).sum() - log_diagonal.sum()
        return xp.logsumexp(logp, 0).sum() - n * xp.logsumexp(alpha, 0) + prior

    params = [0.3 * rng.normal(size=s) for s in (k, (k, d), (k, d), (k, d * (d - 1) // 2))]
    return xp.value_and_grad(loss), params, [rng.normal(size=(n, d)), layout]


def ba(xp, scale=1):
    """ADBench's first bundle adjustment. The gradient of the squared error, not the Jacobian."""
    rng = np.random.default_rng(0)
    n, m, p = 49, 7776 * scale, 31843 * scale

    def loss(params, which_camera, which_point, seen):
        cameras, points, weights = params
        c = cameras[which_camera]
        x = points[which_point] - c[:, 3:6]
        angle = xp.sqrt((c[:, :3] ** 2).sum(1))[:, None]
        axis, cos = c[:, :3] / angle, xp.cos(angle)
        along = (axis * x).sum(1)[:, None] * (1 - cos)
        x = x * cos + xp.cross(axis, x) * xp.sin(angle) + axis * along  # Rodrigues
        flat = x[:, :2] / x[:, 2:]
        r2 = (flat * flat).sum(1)[:, None]
        pixel = flat * (1 + c[:, 9:10] * r2 + c[:, 10:] * r2 * r2) * c[:, 6:7] + c[:, 7:9]
        return ((weights[:, None] * (pixel - seen)) ** 2).sum() + ((1 - weights**2) ** 2).sum()

    cameras = 0.1 * rng.normal(size=(n, 11)) + np.eye(11)[6]
    params = [cameras, rng.normal(size=(m, 3)) + np.array([0, 0, 10]), rng.uniform(size=p)]
    data = [rng.integers(n, size=p), np.sort(rng.integers(m, size=p)), rng.normal(size=(p, 2))]
    return xp.value_and_grad(loss), params, data


def kmeans(xp, scale=1):
    """GradBench's Newton step for k-means: 10,000 points, 32 dimensions, 100 centres."""
    rng = np.random.default_rng(0)
    points = rng.normal(size=(10_000 * scale, 32))

    def step(params, x):
        def cost(c):
            return xp.amin((x * x).sum(1)[:, None] - 2 * (x @ c.T) + (c * c).sum(1), 1).sum()

        value, gradient, diagonal = xp.second_order(cost, params[0], xp.ones_like(params[0]))
        return value, [gradient / diagonal]

    return step, [0.5 * points[:100]], [points]


def ode(xp, steps=1000):
    """GradBench's y[0]' = x[0], y[i]' = x[i] y[i - 1]: 1,000 steps of RK4 on 10 unknowns."""
    rng = np.random.default_rng(0)
    h = 2 / steps

    def loss(params):
        (x,) = params

        def rate(y):
            return xp.concatenate([x[:1], x[1:] * y[:-1]])

        def advance(y, _):
            k1 = rate(y)
            k2 = rate(y + h / 2 * k1)
            k3 = rate(y + h / 2 * k2)
            k4 = rate(y + h * k3)
            return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

        return xp.loop(advance, xp.zeros_like(x), range(steps))[-1]

    return xp.value_and_grad(loss), [rng.uniform(1, 2, size=10)], []


def heat(xp, scale=1, steps=100):
    """A five-point stencil that updates in place, as NPBench's do: 100 steps on 200 x 200."""
    rng = np.random.default_rng(0)
    n = round(200 * scale**0.5)

    def loss(params, target):
        start, conductivity = params

        def advance(u, _):
            around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
            return xp.add_to(u, np.s_[1:-1, 1:-1], conductivity * (around - 4 * u[1:-1, 1:-1]))

        return ((xp.loop(advance, xp.copy(start), range(steps)) - target) ** 2).sum()

    params = [rng.normal(size=(n, n)), rng.uniform(0.1, 0.2, size=(n - 2, n - 2))]
    return xp.value_and_grad(loss), params, [rng.normal(size=(n, n))]


def hmm(xp, steps=2000):
    """The scaled forward algorithm: 2,000 Gaussian observations of 16 hidden states."""
    rng = np.random.default_rng(0)

    def loss(params, y):
        logits, means, log_sd = params
        moves = xp.exp(logits - xp.logsumexp(logits, 1)[:, None])
        likelihoods = xp.exp(-0.5 * ((y[:, None] - means) * xp.exp(-log_sd)) ** 2 - log_sd)

        def advance(state, likelihood):
            belief, logp = state
            joint = (belief @ moves) * likelihood
            total = joint.sum()
            return joint / total, logp + xp.log(total)

        return xp.loop(advance, (xp.ones_like(means) / 16, xp.zeros_like(y[0])), likelihoods)[1]

    params = [rng.normal(size=(16, 16)), rng.normal(size=16), 0.1 * rng.normal(size=16)]
    return xp.value_and_grad(loss), params, [rng.normal(size=steps)]


def lj(xp, scale=1):
    """Lennard-Jones energy and forces of 4,000 periodic atoms, from a list of 156,000 pairs."""
    rng = np.random.default_rng(0)
    cells = 2 * round(10 * scale ** (1 / 3))
    box, sites = 0.84 * cells, np.indices((cells,) * 3).reshape(3, -1).T
    sites = 0.84 * sites[sites.sum(1) % 2 == 0]  # face-centred cubic
    pairs = KDTree(sites, boxsize=box).query_pairs(2.8, output_type="ndarray")

    def loss(params, i, j):
        d = params[0][i] - params[0][j]
        d = d - box * xp.round(d / box)
        r2 = (d * d).sum(1)
        s6 = 1 / (r2 * r2 * r2)
        return xp.where(r2 < 2.5**2, 4 * s6 * (s6 - 1), 0.0).sum()

    positions = sites + 0.03 * rng.normal(size=sites.shape)
    return xp.value_and_grad(loss), [positions], list(np.unique(pairs, axis=0).T.copy())


def nbody(xp, scale=1):
    """The softened gravitational energy and forces of all pairs of 1,000 bodies."""
    rng = np.random.default_rng(0)
    n = round(1000 * scale**0.5)

    def loss(params, mass):
        r2 = sum((x[:, None] - x) ** 2 for x in params[0].T)  # jax: 4 times (n, n, 3)'s speed
        return -0.5 * (mass[:, None] * mass * xp.rsqrt(r2 + 0.01)).sum()

    return xp.value_and_grad(loss), [rng.normal(size=(n, 3))], [rng.uniform(size=n)]


def gp(xp, scale=1):
    """A Gaussian process's marginal likelihood by Cholesky: 512 points, 8 length scales."""
    rng = np.random.default_rng(0)
    n = round(512 * scale**0.5)

    def loss(params, x, y, identity):
        log_lengths, log_signal, log_noise = params
        z = x * xp.exp(-log_lengths)
        half = 0.5 * (z * z).sum(1)
        kernel = xp.exp(log_signal + z @ z.T - half[:, None] - half)
        factor = xp.cholesky(kernel + xp.exp(log_noise) * identity)
        return 0.5 * (xp.solve_lower(factor, y) ** 2).sum() + xp.log(xp.diagonal(factor)).sum()

    data = [rng.normal(size=(n, 8)), rng.normal(size=(n, 1)), np.eye(n)]
    return xp.value_and_grad(loss), [np.full(8, 0.5), np.array(0.1), np.array(-2.0)], data


def optics(xp, scale=1):
    """Phase retrieval: split-step propagation through 8 screens of 256 x 256, in complex64."""
    rng = np.random.default_rng(0)
    n = round(256 * scale**0.5)
    f2 = np.fft.fftfreq(n) ** 2
    fresnel = np.exp(-20j * (f2[:, None] + f2)).astype(np.complex64)

    def loss(params, fresnel, target):
        def advance(field, phase):
            return xp.fft.ifft2(fresnel * xp.fft.fft2(field * xp.exp(1j * phase)))

        field = xp.loop(advance, xp.ones_like(fresnel), params[0])
        return ((field.real**2 + field.imag**2 - target) ** 2).mean()

    phases, target = rng.random((8, n, n), np.float32), rng.random((n, n), np.float32)
    return xp.value_and_grad(loss), [phases], [fresnel, target]


def glmm(xp, scale=1):
    """A hierarchical negative binomial log density: 50,000 counts in 500 x 50 crossed groups."""
    rng = np.random.default_rng(0)
    n = 50_000 * scale

    def loss(params, x, site, year, y):
        beta, by_site, by_year, log_sd, log_shape = params
        sd, shape = xp.exp(log_sd), xp.exp(log_shape)[year]
        eta = x @ beta + (sd[0] * by_site)[site] + (sd[1] * by_year)[year]
        logp = xp.gammaln(y + shape) - xp.gammaln(shape) + shape * xp.log(shape) + y * eta
        logp = logp - (y + shape) * xp.log(shape + xp.exp(eta))
        return logp.sum() - 0.5 * sum((p * p).sum() for p in params)

    groups = [rng.integers(500, size=n), rng.integers(50, size=n)]
    data = [rng.normal(size=(n, 5)), *groups, rng.poisson(3, size=n).astype(float)]
    return xp.value_and_grad(loss), [0.3 * rng.normal(size=s) for s in (5, 500, 50, 2, 50)], data


def resnet(xp, scale=1):
    """ResNet's basic block with batch norm, on 8 x 32 x 32 x 64 (channels last), in float32."""
    rng = np.random.default_rng(0)

    def loss(params):
        x, w1, w2, gain1, bias1, gain2, bias2 = params
        h = xp.relu(xp.conv_norm(x, w1, gain1, bias1))
        return (xp.relu(x + xp.conv_norm(h, w2, gain2, bias2)) ** 2).mean()

    shapes = [(8 * scale, 32, 32, 64), *[(64, 64, 3, 3)] * 2, *[64] * 4]
    return xp.value_and_grad(loss), [rng.standard_normal(s, np.float32) for s in shapes], []


def embed(xp, scale=1):
    """Predict 512 words of 8,192 from the mean of 8 embeddings of width 64 each, in float32."""
    rng = np.random.default_rng(0)
    n, words = 512 * scale, 8192

    def loss(params, context, target):
        return xp.cross_entropy(xp.embedding(context, params[0]).mean(1) @ params[1], target)

    params = [0.3 * rng.standard_normal(s, np.float32) for s in ((words, 64), (64, words))]
    return xp.value_and_grad(loss), params, [rng.integers(words, size=s) for s in ((n, 8), n)]


PROBLEMS = gmm, ba, kmeans, ode, heat, hmm, lj, nbody, gp, optics, glmm, resnet, embed
LOOPS = ode, heat, hmm, optics
FIXED_SIZE = ode, hmm


def races(args):
    scale = args.scale or (16 if args.gpu else 1)
    usual = "torch", "jax", "pullback", "pullback-jit", "pullback-pure"
    # By the 2-norm, as rounding flips a few float32 ReLUs.
    agree = partial(check, float32=5e-3, float64=1e-9, order=2)
    return {
        f.__name__: Race(
            f if f in FIXED_SIZE else partial(f, scale=scale),
            (*usual, "pullback-scan") if f in LOOPS else usual,
            check=agree,
        )
        for f in PROBLEMS
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--scale", type=int, help="times the data (1; 16 on a GPU). Not ode, hmm")
    sys.exit(main(races, __doc__, parser=parser))
