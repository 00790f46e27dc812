"""Code written for SciPy's sparse matrices: SciPy gives the values, and differences the slopes."""

import operator

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from numpy.testing import assert_allclose

import pullback as pb
import pullback_scipy as ps
from pullback.errors import LostMetadataWarning, TrackingError
from scipy_plugin.programs import X, check

DENSE = np.array([[4.0, 0, 1], [0.5, 3, 0], [0, -1, 5]])
CLASSES = [
    getattr(sp, f"{format}_{family}")
    for format in ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
    for family in ("array", "matrix")
]


@pytest.mark.parametrize("kind", CLASSES, ids=lambda kind: kind.__name__)
def test_a_constant_matrix_takes_tensors_with_no_adoption(kind):
    a = kind(DENSE)

    def program(x):
        s, m = x[0], np.outer(x, x + 1)
        products = (
            a @ x,
            x @ a,
            a @ m,
            m @ a,
            a.tocsr().dot(x),
            a * x,
            x * a,
            m * a,
            np.sin(a.T @ x),
        )
        return *products, a * s, s * a, a / s, a + m, m + a, a - m, m - a

    check(program, adopt=False)


def test_a_constant_matrix_under_transforms():
    a = sp.csr_array(DENSE)
    assert_allclose(pb.vmap(lambda x: a @ x)(DENSE), DENSE @ DENSE.T)
    assert_allclose(pb.vmap(lambda s: (a * s) @ X)(X), np.outer(X, DENSE @ X))
    assert_allclose(pb.grad(lambda s: (s * a).sum() + (a * s).sum())(2.0), 2 * DENSE.sum())
    assert_allclose(pb.jvp(lambda x: a @ x, (X,), (X + 1,))[1], DENSE @ (X + 1))
    assert_allclose(pb.fori_loop(0, 2, lambda _, x: a @ x, X), DENSE @ DENSE @ X)
    assert_allclose(pb.fori_loop(0, 2, lambda _, s: (a * s).sum(), 1.0), DENSE.sum() ** 2)
    compiled = pb.jit(lambda x: a @ x)
    for x in DENSE:
        a.data *= 2
        assert_allclose(compiled(x), a @ x)
    assert type(a @ pb.ones(3)) is np.ndarray  # with nothing to lose, SciPy does it


@pytest.mark.parametrize("adopt", [pb.adopt, lambda f: f])
@pytest.mark.parametrize("write", [operator.imul, lambda a, t: a.setdiag(t)])
def test_a_tensor_is_not_written_into_scipys_matrix(adopt, write):
    a = sp.csr_array(DENSE)
    with pytest.raises(TrackingError):
        pb.grad(adopt(lambda t: write(a, t).sum()))(2.0)
    assert_allclose(a.toarray(), DENSE)


def elements(x):
    """Linear elements on a bar, assembled one at a time, with one end held."""
    k, f = sp.lil_matrix((5, 5)), np.zeros(5)
    for e in range(4):
        ends = [e, e + 1]
        k[np.ix_(ends, ends)] += np.exp(x[e % 3]) * np.array([[1, -1], [-1, 1]])
        f[ends] += 0.5 + x[1]
    k[0, :], f[0] = 0, x[2]
    k[0, 0] = 1
    return spla.spsolve(k.tocsr(), f)


def triplets(x):
    """Entries at one place, and stored zeros."""
    rows, columns = [0, 1, 2, 0, 1, 0, 2], [0, 1, 2, 0, 2, 1, 2]
    k = sp.coo_matrix((np.r_[4, 3, 5, x, x[0] * x[2]], (rows, columns)), shape=(3, 3))
    c = k.tocsc()
    c.eliminate_zeros()
    free = np.array([1, 2])
    return spla.spsolve(c, X), k.power(2), abs(k + 1 * k.T - k.T).sum(0)[0, 0], c[free, :][:, free]


def constants_first(x):
    a = sp.diags([-1.0, 2.5, -1.0], [-1, 0, 1], shape=(3, 3))
    b = a.tocsr()
    alias = b
    alias *= 2
    filled = a.tolil()
    filled[0, 2] = x[1]
    filled.setdiag(x + 3)
    b += sp.diags(x)
    return (
        spla.splu(filled.tocsc()).solve(x),
        alias.multiply(x),
        abs(alias).maximum(sp.diags(x + 6)),
        (alias > 0) @ x,
        spla.spsolve(b, alias @ x),
        np.ones(3) @ alias + x,
        alias[:2] @ x,
        sp.csgraph.reverse_cuthill_mckee(alias) * x,
    )


def constant_factors(x):
    a = sp.csc_array(DENSE)
    lu, turned = spla.splu(a, diag_pivot_thresh=0.5), spla.splu(a + 1j * sp.eye_array(3).tocsc())
    return (
        lu.solve(x, "T") * lu.U.diagonal(),
        turned.solve(x, "H").imag,
        spla.factorized(a)(np.outer(x, x)),
        spla.aslinearoperator(a) @ x,
    )


def sharing(x):
    """Matrices that share their values, of which some are filled only later."""
    data = np.ones(3)
    a, b = sp.csr_matrix((data, [0, 1, 2], [0, 1, 2, 3])), sp.coo_array((np.ones(1), ([0], [2])))
    assert isinstance(a, sp.csr_matrix) and not isinstance(b, sp.csr_matrix)
    components = sp.csgraph.connected_components(a)[0]
    data[:], b.data[:] = x, x[0]
    c = sp.csr_matrix(a)
    c *= x[2]
    return a @ x * components, b @ x


def heat(x):
    """Crank and Nicolson's steps on a square."""
    d = sp.diags([1.0, -2, 1], [-1, 0, 1], shape=(3, 3))
    laplacian = x[0] * sp.kron(sp.eye(3), d) + sp.kron(d, sp.diags(1 + x))
    step = spla.factorized((sp.identity(9) - 0.1 * laplacian).tocsc())
    u = np.linspace(0, 1, 9)
    for _ in range(2):
        u = step(u + 0.1 * laplacian * u)
    return u


def helmholtz(x):
    a = sp.csc_array(DENSE) + sp.diags_array(1j * x - x[0])
    u = spla.spsolve(a, x + 1j)
    return u.real, (a.conj().T @ u).imag, spla.gmres(a, u, rtol=1e-13)[0].imag


def iterations(x):
    a = sp.csr_array(DENSE @ DENSE.T) + sp.diags_array(x)
    jacobi = spla.LinearOperator((3, 3), lambda v: v / a.diagonal())
    u, info = spla.cg(a, x + 1, rtol=1e-13, M=jacobi)
    assert info == 0
    return u


def modes(x):
    k = sp.diags([-1 - x[:2], 3 + x, -1 - x[:2]], [-1, 0, 1], format="csc")
    w, v = spla.eigsh(k, 2, sp.diags(1 + x**2, format="csc"), sigma=0)
    return w, v**2


def dense_matrices(x):
    """The older classes give an `np.matrix`, whose `*` is the matrix product."""
    a = sp.csr_matrix(DENSE) + sp.diags(x)
    m, sums = a.todense(), a.sum(axis=1)
    return (
        m * m, (x[0] * m).T * sums, (float(x[2]) * m) * m, np.linalg.inv(m) * sums, m**2, m.I * m,
        np.exp(m / 9) * m, (np.outer(x, x) + m) * m, np.outer(x, x) * m, (a * m) * m,
        m[:, 1] * m[0],
        np.asarray(m) * np.array(m), sums.A1 * x, np.multiply(m, m), np.sum(m, 0) * m, a / sums,
        sp.diags(np.array(sums).flatten()), scipy.linalg.solve(m, sums) * x, spla.spsolve(a, sums),
        m * sp.csr_array(DENSE), sp.csr_array(DENSE) * m, (m * a) * m, (sp.eye(3) * m) * m,
    )  # fmt: skip


PROGRAMS = [
    elements, triplets, constants_first, constant_factors, sharing, heat, helmholtz, iterations,
    modes, dense_matrices,
]  # fmt: skip


@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda f: f.__name__)
def test_adopted_program(program):
    check(program)


TRANSFORMS = {
    "vjp": lambda f, m: pb.vjp(f, m)[0],
    "jit": lambda f, m: pb.jit(f, pure=True)(m),
    "loop": lambda f, m: pb.fori_loop(0, 1, lambda _, m: f(m), m),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_a_dense_matrix_that_becomes_an_array_costs_a_warning(transform):
    matrix = pb.extend.as_matrix(DENSE)
    with pytest.warns(LostMetadataWarning, match=r"\* is elementwise.*x\.A"):
        transform(lambda m: m * m, matrix)
    with pytest.warns(LostMetadataWarning):
        transform(pb.extend.as_matrix, matrix.A)
    assert_allclose(transform(lambda a: (matrix * a).A, matrix.A), DENSE @ DENSE)


def test_an_iteration_that_stops_short_has_a_value_and_no_gradient():
    a = sp.csr_array(DENSE @ DENSE.T)
    (u, info), pull = pb.vjp(pb.adopt(lambda b: spla.cg(a, b, maxiter=1)), X)
    assert info == 1
    assert_allclose(u, spla.cg(a, X, maxiter=1)[0])
    with pytest.raises(ps.ConvergenceError, match="cg did not converge"):
        pull((np.ones(3), None))


def test_a_repeated_eigenvalue_has_no_vector_to_differentiate():
    def vectors(d):
        return spla.eigsh(sp.diags(d), 2)[1].sum()

    with pytest.raises(np.linalg.LinAlgError, match="repeated"):
        pb.grad(pb.adopt(vectors))(np.array([1.0, 2, 3, 7, 7]))


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda x: np.exp(sp.csr_array(np.diag(x)).data), "zeros that SciPy's does not"),
        (lambda x: spla.eigs(sp.diags(x), 1)[0], "scipy.sparse.linalg.eigs has no version"),
        (lambda x: sp.bsr_array(np.diag(x)) @ x, "scipy.sparse.bsr_array has no version"),
    ],
)
def test_what_would_differ_from_scipy_is_an_error(program, message):
    with pytest.raises(TrackingError, match=message):
        pb.vjp(pb.adopt(program), X)


def test_a_mapped_operator_may_close_over_what_was_written_in_place():
    def total(p):
        diagonal = pb.zeros(2)
        diagonal[0], diagonal[1] = p, 2 * p
        operator = ps.sparse.linalg.LinearOperator((2, 2), lambda x: diagonal * x, dtype=float)
        return ps.sparse.linalg.cg(operator, pb.ones(2), rtol=1e-12)[0].sum()

    p = np.array([1.0, 2.0])
    assert_allclose(pb.vmap(pb.grad(total))(p).numpy(), -1.5 / p**2)
