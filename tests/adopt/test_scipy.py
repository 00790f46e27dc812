"""Programs that pass from one of SciPy's modules to another."""

import numpy as np
import scipy.integrate
import scipy.interpolate
import scipy.linalg
import scipy.ndimage
import scipy.optimize
import scipy.signal
import scipy.sparse
import scipy.sparse.linalg
import scipy.stats

import pullback as pb
from adopt.checking import cases, check

GRID = np.linspace(0, 1, 7)


def signals(x):
    y = scipy.signal.lfilter([1.0], [1.0, -x[0]], np.sin(GRID * x[1]))
    y = scipy.ndimage.gaussian_filter(y, 1.0)
    return scipy.interpolate.CubicSpline(GRID, y)(x[1] * 0.9) + scipy.integrate.simpson(
        y**2, x=GRID
    )


def matrices(x):
    a = scipy.linalg.toeplitz([2 + x[0], x[1], 0.1])
    y = scipy.linalg.cho_solve(scipy.linalg.cho_factor(a), np.ones(3))
    return y @ scipy.linalg.eigh(a, np.diag([1.0, 2, 3]), eigvals_only=True)


def assembly(x):
    k = np.exp(x[0] * GRID)
    a = scipy.sparse.diags([-k[1:], 2 * k + x[1], -k[1:]], [-1, 0, 1]).tocsr()
    free = np.arange(1, 6)
    return scipy.sparse.linalg.spsolve(a[free][:, free], np.ones(5)).sum()


def solvers(x):
    root = scipy.optimize.brentq(lambda t: t**3 + x[0] * t - 1, 0, 2)
    area = scipy.integrate.quad(lambda t: np.exp(-x[1] * t * t), 0, root)[0]
    path = scipy.integrate.solve_ivp(
        lambda t, y: -area * y**2, (0, 1), [1.0], rtol=1e-11, atol=1e-12
    )
    return path.y[0, -1]


@cases(signals=signals, matrices=matrices, assembly=assembly, solvers=solvers)
def test_value_gradient_and_hessian(f):
    check(f)


def test_scipys_objects_as_arguments():
    prior, curve = scipy.stats.norm(1, 2), scipy.interpolate.CubicSpline(GRID, GRID**3)
    f = pb.adopt(lambda x, prior, *, curve: prior.logpdf(x) + curve(x))
    assert np.isclose(pb.grad(f)(0.4, prior, curve=curve), (1 - 0.4) / 4 + 3 * 0.4**2)


@pb.adopt
def test_a_callback_with_derivatives_of_its_own_is_left_to_scipy():
    slope = pb.grad(lambda t: t * t - t if t > 0 else -t)
    root = scipy.optimize.brentq(lambda t: slope(t), 0.1, 2)
    assert type(root) is float and np.isclose(root, 0.5)


@pb.adopt
def is_itself(generator):
    return type(generator) is np.random.Generator and np.random.default_rng(generator).random()


def test_an_object_behind_a_proxy_keeps_its_class():
    assert is_itself(np.random.default_rng(0)) == np.random.default_rng(0).random()
