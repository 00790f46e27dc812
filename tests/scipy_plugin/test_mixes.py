"""Solvers under stacks of transforms: a seeded sample, and the stacks that are hardest on rules."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
import pullback_scipy as ps
from scipy_plugin.mixes import PROBLEMS, TRANSFORMS, check_mix


def sample(problem):
    """The ODEs are too slow to sample."""
    rng, depths = random.Random(problem), [] if "odeint" in problem else [2, 3]
    return [(problem, *rng.choices(list(TRANSFORMS), k=depth)) for depth in depths]


HARD = [
    ("root", "vmap a", "grad b"),
    ("fixed_point", "vmap b", "grad a"),
    ("argmin", "vmap a", "jvp b"),
    ("complex root", "pure jit", "jvp a"),
    ("root of a sparse system", "grad a", "grad b"),
    ("odeint between times", "vmap a", "jvp b"),
    ("sparse_jacobian of a given pattern", "vmap both", "grad a"),
    ("sparse_jacobian of a given pattern", "jit", "jacobian a", "checkpoint"),
]


@pytest.mark.parametrize("mix", HARD + [m for p in PROBLEMS for m in sample(p)], ids=", ".join)
def test_a_solver_has_the_derivatives_of_its_closed_form(mix):
    check_mix(*mix)


def test_per_example_gradients_of_a_root_in_a_shared_parameter():
    def anomaly(mean, e):
        return ps.root(lambda x, mean, e: x - e * np.sin(x) - mean, 1.0, args=(mean, e))

    means = np.array([1.0, 2.0])
    x = pb.vmap(anomaly, (0, None))(means, 0.5).numpy()
    slopes = pb.vmap(pb.grad(anomaly, 1), (0, None))(means, 0.5)
    assert_allclose(slopes, np.sin(x) / (1 - 0.5 * np.cos(x)))


@pytest.mark.parametrize("transform", [pb.vmap, lambda f: pb.jit(pb.vmap(f), pure=True)])
def test_the_gradient_in_the_end_time_of_a_rate_that_branches(transform):
    def end(time):
        return ps.odeint(lambda t, y: y if t < 5 else -y, 1.0, pb.stack([0.0, time]))[-1]

    times = np.array([0.2, 0.4])
    assert_allclose(transform(pb.grad(end))(times), np.exp(times))


@pytest.mark.parametrize("options", [{}, {"pure": True}])
def test_a_given_pattern_is_checked_for_each_example_and_call(options):
    def diagonal(x):
        return ps.sparse_jacobian(lambda x: x * x[0], x, np.eye(2)).values

    good, bad = np.array([1.0, 0]), np.array([4.0, 3])
    compiled = pb.jit(diagonal, **options)
    assert compiled(good).tolist() == [2, 1]
    for call in (lambda: compiled(bad), lambda: pb.vmap(diagonal)(np.stack([good, bad]))):
        with pytest.raises(ValueError, match="misses an entry in row 1"):
            call()
