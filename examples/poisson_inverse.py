"""Recover the conductivity k in -div(k grad u) = 1 from noisy values of u, on 100,489 cells.

Run `python examples/poisson_inverse.py [plot.png]`. It needs SciPy and matplotlib.
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import pullback as pb
import pullback_scipy as ps


def diffusion_matrix(conductivity):
    """Build the five-point operator on the unit square, with u = 0 on its edge."""
    side = len(conductivity)
    cells = np.arange(side * side).reshape(side, side)
    here = np.concatenate([cells[:-1].ravel(), cells[:, :-1].ravel()])
    there = np.concatenate([cells[1:].ravel(), cells[:, 1:].ravel()])
    edge = np.concatenate([cells[0], cells[-1], cells[:, 0], cells[:, -1]])
    k = conductivity.ravel() * side**2
    face = (k[here] + k[there]) / 2
    return ps.SparseMatrix(
        pb.concatenate([face, face, -face, -face, 2 * k[edge]]),
        np.concatenate([here, there, here, there, edge]),
        np.concatenate([here, there, there, here, edge]),
        (cells.size, cells.size),
    )


def potential(log_conductivity):
    matrix = diffusion_matrix(pb.exp(log_conductivity))
    return ps.spsolve(matrix, np.ones(log_conductivity.size)).reshape(log_conductivity.shape)


def main(path="poisson_inverse.png", side=317, iterations=15):
    y, x = (np.indices((side, side)) + 0.5) / side
    truth = np.exp(-((x - 0.3) ** 2 + (y - 0.35) ** 2) / 0.02)
    truth -= np.exp(-((x - 0.7) ** 2 + (y - 0.7) ** 2) / 0.02)
    measured = potential(truth).numpy() + np.random.default_rng(0).normal(0, 2e-4, x.shape)

    # Smoothing the unknowns keeps the count of iterations from growing with the grid. This matrix
    # is factorised once, for all of them.
    stiffness = diffusion_matrix(np.full(x.shape, 0.005)).to_scipy()
    stiffness.setdiag(stiffness.diagonal() + 1)
    smoother = ps.SparseMatrix.from_scipy(stiffness)

    def smoothed(unknowns):
        return side * ps.spsolve(smoother, unknowns).reshape(x.shape)

    def misfit(unknowns):
        error = potential(smoothed(unknowns)) - measured
        return 1e4 * pb.mean(error**2) + 1e-3 * pb.sum(unknowns**2)

    start = np.zeros(x.size)
    # Raises if the gradient and finite differences disagree.
    pb.testing.check_grads(misfit, (start,), order=1, modes=["rev"])
    try:
        fit = ps.minimize(misfit, start, options={"maxiter": iterations})
    except ps.ConvergenceError as error:  # a picture needs no more than these iterations
        fit = error.result
    recovered = smoothed(fit.x).numpy()
    miss = np.linalg.norm(recovered - truth) / np.linalg.norm(truth)

    figure = Figure(figsize=(11, 3.2), layout="constrained")
    panels = {"Measured u": measured, "True log k": truth, "Recovered log k": recovered}
    for axes, (title, field) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        figure.colorbar(axes.imshow(field, origin="lower", extent=(0, 1, 0, 1)))
        axes.set(title=title)
    figure.savefig(path)
    print(f"{x.size:,} unknowns, {fit.nit} iterations, relative error {miss:.1%}. Saved {path}.")
    return miss


if __name__ == "__main__":
    main(*sys.argv[1:2])
