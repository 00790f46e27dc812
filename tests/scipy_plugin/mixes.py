"""Solvers beside their closed forms, and transforms that stack. Each is a function of two pairs."""

import numpy as np
from numpy.testing import assert_allclose

import pullback as pb
import pullback_scipy as ps

A, B, ALONG = np.array([1.2, 0.7]), np.array([0.4, 0.9]), np.array([0.6, -0.3])


def _matrix(a):
    return pb.stack([a + np.array([2.0, 0]), a[::-1] * np.array([-0.5, 3])])


def _sparse(a):
    return ps.SparseMatrix(_matrix(a).ravel(), [0, 0, 1, 1], [0, 1, 0, 1], (2, 2))


def _coupled(x):
    return x**3 * x[::-1]


def _coupled_jacobian(x):
    return pb.diag(3 * x**2 * x[::-1]) + pb.diag(x**3)[:, ::-1]


def _times(b):
    return pb.stack([b[0] / 4, b[0] / 4 + b[1] / 2])


def _rotation(angle):
    return pb.stack([pb.cos(angle), -pb.sin(angle), pb.sin(angle), pb.cos(angle)]).reshape(2, 2)


PROBLEMS = {
    "root": (
        lambda a, b: ps.root(lambda x, a, b: b * x**3 - a, np.ones(2), (a, b)),
        lambda a, b: pb.cbrt(a / b),
    ),
    "root from a start": (
        lambda a, b: ps.root(lambda x, b: x**2 - b, a, (b,)),
        lambda a, b: pb.sqrt(b) + 0 * a,
    ),
    "root of a sparse system": (
        lambda a, b: ps.root(lambda x, m, b: m @ x - b, np.ones(2), (_sparse(a), b)),
        lambda a, b: pb.linalg.solve(_matrix(a), b),
    ),
    "complex root": (
        lambda a, b: ps.root(lambda z, a, c: z**2 - a - c, np.ones(2) + 0j, (a, 1j * b)).imag,
        lambda a, b: pb.sqrt(a + 1j * b).imag,
    ),
    "fixed_point": (
        lambda a, b: ps.fixed_point(lambda x, a, b: (x + a / b / x) / 2, np.ones(2), (a, b)),
        lambda a, b: pb.sqrt(a / b),
    ),
    "argmin": (
        lambda a, b: ps.argmin(lambda x, a, b: (b * pb.exp(x) - a * x).sum(), np.ones(2), (a, b)),
        lambda a, b: pb.log(a / b),
    ),
    "odeint": (
        lambda a, b: ps.odeint(lambda t, y, a, b: -a * b * y, np.ones(2), [0, 0.3], (a, b))[-1],
        lambda a, b: pb.exp(-0.3 * a * b),
    ),
    "odeint from a start": (
        lambda a, b: ps.odeint(lambda t, y, b: -b * y, a, [0, 0.3], (b,))[-1],
        lambda a, b: a * pb.exp(-0.3 * b),
    ),
    "odeint between times": (
        lambda a, b: ps.odeint(lambda t, y, a: -2 * a * t * y, np.ones(2), _times(b), (a,))[-1],
        lambda a, b: pb.exp(-a * pb.diff(_times(b) ** 2)),
    ),
    "spsolve": (
        lambda a, b: ps.spsolve(_sparse(a).T, b),
        lambda a, b: pb.linalg.solve(_matrix(a).T, b),
    ),
    "solve_triangular": (
        lambda a, b: ps.solve_triangular(_matrix(a), b, "T"),
        lambda a, b: pb.linalg.solve(pb.triu(_matrix(a)).T, b),
    ),
    "cho_solve": (
        lambda a, b: ps.cho_solve((_matrix(a), True), b),
        lambda a, b: pb.linalg.solve(pb.tril(_matrix(a)) @ pb.tril(_matrix(a)).T, b),
    ),
    "expm": (
        lambda a, b: ps.expm(a[0] * np.eye(2) + b[1] * np.array([[0, -1], [1, 0]])) @ b,
        lambda a, b: pb.exp(a[0]) * _rotation(b[1]) @ b,
    ),
    "sparse_jacobian": (
        lambda a, b: ps.sparse_jacobian(lambda x: b * _coupled(x), a) @ b,
        lambda a, b: b * (_coupled_jacobian(a) @ b),
    ),
    "sparse_jacobian of a given pattern": (
        lambda a, b: ps.sparse_jacobian(lambda x: b * _coupled(x), a, np.ones((2, 2))) @ b,
        lambda a, b: b * (_coupled_jacobian(a) @ b),
    ),
    "sparse_hessian": (
        lambda a, b: ps.spsolve(ps.sparse_hessian(lambda x: pb.exp(b * x).sum(), a), b),
        lambda a, b: pb.exp(-a * b) / b,
    ),
}


def _scalar(f):
    return lambda a, b: pb.sin(f(a, b)).sum()


def _mapped(*axes):
    def batch(x, axis):
        return x if axis is None else pb.stack([x, x * 1.1])

    return lambda f: lambda *args: pb.vmap(f, axes)(*map(batch, args, axes))


def _later_call(**options):
    def transform(f):
        compiled = pb.jit(f, **options)
        return lambda a, b: compiled(a * 0.9, b * 1.2) / 3 + compiled(a, b)

    return transform


TRANSFORMS = {
    "grad a": lambda f: pb.grad(_scalar(f), 0),
    "grad b": lambda f: pb.grad(_scalar(f), 1),
    "jvp a": lambda f: lambda a, b: pb.jvp(lambda a: f(a, b), (a,), (ALONG,))[1],
    "jvp b": lambda f: lambda a, b: pb.jvp(lambda b: f(a, b), (b,), (ALONG,))[1],
    "vmap a": _mapped(0, None),
    "vmap b": _mapped(None, 0),
    "vmap both": _mapped(0, 0),
    "jacobian a": lambda f: pb.jacobian(f, 0, mode="reverse"),
    "jacobian b": lambda f: pb.jacobian(f, 1, mode="forward"),
    "hessian b": lambda f: pb.hessian(_scalar(f), 1),
    "checkpoint": pb.checkpoint,
    "jit": _later_call(),
    "pure jit": _later_call(pure=True),
}


def check_mix(problem, *transforms):
    """The first transform is the outermost."""
    results = []
    for f in PROBLEMS[problem]:
        for name in reversed(transforms):
            f = TRANSFORMS[name](f)
        results.append(f(pb.tensor(A), pb.tensor(B)).numpy())
    assert_allclose(*results, 1e-6, 1e-7, equal_nan=False)
