"""Sample a hierarchical model, written with `scipy.stats`, by Hamiltonian Monte Carlo.

Eight schools each measured the effect of coaching on test scores (Rubin, 1981). The model draws
their true effects from one normal distribution, and so pulls each estimate towards the others.
`log_density` is plain NumPy and SciPy, and `pb.adopt` gives its gradient. The effects can also be
integrated out exactly, which checks the chains.

Run `python examples/hierarchical_model.py [plot.png]`. It needs SciPy and matplotlib.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import pullback as pb

MEASURED = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
MEAN_PRIOR, SPREAD_PRIOR = stats.norm(0, 5), stats.halfcauchy(scale=5)
SCALES = np.array([3.0, *[1.0] * 9])  # roughly the posterior's, as the sampler's mass matrix


def effects(point):
    """A point holds the mean, the logarithm of the spread, and each school's standard score."""
    return point[..., :1] + np.exp(point[..., 1:2]) * point[..., 2:]


def log_density(point):
    mean, log_spread, scores = point[0], point[1], point[2:]
    prior = MEAN_PRIOR.logpdf(mean) + SPREAD_PRIOR.logpdf(np.exp(log_spread)) + log_spread
    fit = stats.norm.logpdf(MEASURED, loc=effects(point), scale=ERRORS)
    return prior + np.sum(stats.norm.logpdf(scores)) + np.sum(fit)


def sample(log_density, starts, draws, rng, step=0.25, leaps=10):
    """Run a chain from each start, all in one compiled loop. Also give the share of moves taken."""
    evaluate = pb.vmap(pb.value_and_grad(log_density))

    def transition(state, _):
        steps = step * SCALES * rng.uniform(0.5, 1.2, (len(starts), 1))

        def leapfrog(_, moving):
            momentum, point, _, slope = moving
            momentum = momentum + steps / 2 * slope
            point = point + steps * momentum
            height, slope = evaluate(point)
            return momentum + steps / 2 * slope, point, height, slope

        first = rng.normal(size=starts.shape)
        last, *proposal = pb.fori_loop(0, leaps, leapfrog, (first, *state))
        gain = proposal[1] - state[1] + np.sum(first**2 - last**2, axis=1) / 2
        moves = np.log(rng.random(len(starts))) < gain
        state = tuple(
            np.where(moves, new.T, old.T).T for new, old in zip(proposal, state, strict=True)
        )
        return state, (state[0], moves)

    _, (points, moves) = pb.scan(transition, (starts, *evaluate(starts)), length=draws)
    return points.numpy(), moves.numpy().mean()


def exact_posterior():
    """Give a grid of spreads, their density, and the means of the effects, by quadrature."""
    spread, mean = np.linspace(0.025, 60, 1200)[:, None, None], np.linspace(-15, 25, 81)[:, None]
    fit = stats.norm.pdf(MEASURED, mean, np.hypot(ERRORS, spread)).prod(-1, keepdims=True)
    weights = fit * MEAN_PRIOR.pdf(mean) * SPREAD_PRIOR.pdf(spread)
    weights /= weights.sum()
    pulled = mean + (MEASURED - mean) * spread**2 / (spread**2 + ERRORS**2)
    density = weights.sum((1, 2)) / (spread[1] - spread[0]).item()
    return spread.ravel(), density, (weights * pulled).sum((0, 1))


def main(path="hierarchical_model.png", chains=16, draws=2500):
    adopted, rng = pb.adopt(log_density), pb.random.default_rng(0)
    starts = rng.normal(size=(chains, len(SCALES)))
    assert np.isclose(adopted(starts[0]), log_density(starts[0].numpy()))
    pb.testing.check_grads(adopted, (starts[0],), order=1)
    print("The log-density is SciPy's, and its gradient agrees with finite differences.")

    points, accepted = sample(adopted, starts, draws, rng)
    points = points[draws // 5 :].reshape(-1, len(SCALES))
    found, (spreads, density, exact) = effects(points), exact_posterior()
    worst = np.max(abs(found.mean(0) - exact) / found.std(0))
    print(f"{len(points):,} draws, of which {accepted:.0%} moved.")
    print(f"Mean effects: {found.mean(0).round(1)}\nExact:        {exact.round(1)}")

    figure = Figure(figsize=(9, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    schools = np.arange(1, len(MEASURED) + 1)
    left.errorbar(schools - 0.12, MEASURED, ERRORS, fmt="o", label="measured")
    left.errorbar(schools + 0.12, found.mean(0), found.std(0), fmt="o", label="posterior")
    left.set(title="Effects, with one standard deviation", xlabel="school", ylabel="points")
    left.legend()
    right.hist(np.exp(points[:, 1]), np.arange(0, 60, 0.5), density=True, alpha=0.6, label="draws")
    right.plot(spreads, density, label="exact")
    right.set(title="Spread of the true effects", xlabel="points", ylabel="density", xlim=(0, 20))
    right.legend()
    figure.savefig(path)
    print(f"The means are within {worst:.3f} standard deviations of the exact ones. Saved {path}.")
    return worst


if __name__ == "__main__":
    main(*sys.argv[1:2])
