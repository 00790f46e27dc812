"""`scipy.stats` as people call it: unedited under `pb.adopt`, frozen or not, and at its edges."""

import numpy as np
import pytest
import scipy.special
from scipy import stats

import pullback as pb
from pullback_scipy import stats as ours
from support.comparing import differences

X = np.array([0.8, 0.5])
GRID = np.linspace(0, 1, 7)
COVARIANCE = np.array([[2.0, 0.3], [0.3, 1.0]])
PRIOR, COUNTS = stats.gamma(2.5, scale=3), stats.poisson(4)
UNIVARIATE = [name for name in ours.__all__ if hasattr(getattr(stats, name), "shapes")]
BELL = stats.multivariate_normal([0.1, 0.2], COVARIANCE)


def densities(x):
    prior = stats.gamma.logpdf(x[0], 2 + x[1]) + stats.t(3 * x[0], scale=x[1]).logpdf(0.3)
    fit = stats.norm.logpdf(GRID, x[0], x[1]).sum()
    return prior + fit + stats.nbinom.logpmf(3, 4 * x[0], x[1])


def frozen_by_scipy(x):
    inside = stats.beta(2, b=3).logsf(x[1]) + stats.dirichlet([2, 3, 4]).logpdf(x / 2)
    heavy = stats.multivariate_t([0, 1], COVARIANCE, df=3).logpdf([x[1], x[0]])
    counts = COUNTS.pmf(np.floor(4 * x[0])) + stats.multinomial(1, X / X.sum()).pmf(
        np.floor(x + 0.3)
    )
    return PRIOR.logcdf(x[0]) + BELL.pdf(x) + inside + heavy + counts


def with_lists(x):
    cov = [[1 + x[0], x[1]], [x[1], 2]]
    fit = stats.multivariate_normal.logpdf(COVARIANCE, mean=[x[0], 0], cov=cov).sum()
    shares = stats.multinomial.logpmf([1, 2], n=3, p=[x[0], 1 - x[0]])
    return fit + shares + stats.dirichlet([x[0], 2]).logpdf([0.3, 0.7])


def one_triangle(x):
    cov = [[1 + x[0], 0], [x[1], 2]]
    normal = stats.multivariate_normal(cov=cov, allow_singular=True).logpdf(X)
    return normal + stats.multivariate_normal.pdf(X, cov=cov) + stats.multivariate_t.pdf(X, X, cov)


def special_functions(x):
    mixture = scipy.special.logsumexp([x[0], x[1] ** 2], b=[0.3, 0.7])
    tails = scipy.special.gammainc(x[0], 0.7) * scipy.special.betainc(x[0], x[1], 0.4)
    return mixture + tails + scipy.special.softmax(x)[0] + scipy.special.comb(5 * x[0], x[1])


@pytest.mark.parametrize(
    "f", [densities, frozen_by_scipy, with_lists, one_triangle, special_functions]
)
def test_unedited_code_to_second_order(f):
    adopted = pb.adopt(f)
    value, gradient = pb.value_and_grad(adopted)(X)
    np.testing.assert_allclose(value, f(X), 1e-12)
    np.testing.assert_allclose(gradient, differences(f, X), 1e-7)
    np.testing.assert_allclose(pb.hessian(adopted)(X), differences(pb.grad(adopted), X), 1e-6, 1e-8)


def test_a_distribution_that_we_lack_is_an_error_only_for_tensors():
    class Ramp(stats.rv_continuous):
        def _pdf(self, x):
            return 2 * x

    for frozen in stats.levy(), Ramp(a=0, b=1, name="norm")():
        density = pb.adopt(lambda x, frozen=frozen: frozen.pdf(x))
        assert density(0.5) == frozen.pdf(0.5)
        with pytest.raises(pb.errors.TrackingError, match="pdf"):
            pb.grad(density)(0.5)


def test_an_error_says_that_adoption_would_serve():
    with pytest.raises(pb.errors.TrackingError, match=r"eval_legendre.*pb.adopt\(.*would serve"):
        pb.grad(lambda x: scipy.special.eval_legendre(3, x))(0.5)


@pytest.mark.parametrize("name", ["gamma", "beta", "t", "norm", "truncnorm", "vonmises"])
def test_draws_are_scipys_and_move_as_their_quantiles_do(name):
    distribution = getattr(stats, name)
    point = np.array([*[0.7, 2.5][: distribution.numargs], 0.0, 0.9])
    expected = distribution.rvs(*point, 3, random_state=5)
    shares = distribution.cdf(expected, *point)

    @pb.adopt
    def draws(parameters):
        return getattr(stats, name)(*parameters).rvs(3, np.random.RandomState(5))

    def quantiles(parameters):
        return distribution.ppf(shares, *parameters)

    slopes = pb.jacobian(draws)
    np.testing.assert_allclose(pb.vjp(draws, point)[0], expected, 1e-12)
    np.testing.assert_allclose(slopes(point).T, differences(quantiles, point), 1e-5, 1e-8)
    if name == "gamma":
        curvatures = differences(lambda p: differences(quantiles, p, 1e-4), point, 1e-4)
        np.testing.assert_allclose(pb.jacobian(slopes)(point).T, curvatures, 1e-4, 1e-6)


def test_a_draw_that_underflows_has_a_finite_gradient():
    draws, pull = pb.vjp(lambda a: ours.gamma.rvs(a, random_state=0), np.full(20, 1e-3))
    assert (draws == 0).any()
    assert np.isfinite(pull(np.ones(20))[0]).all()


def test_compiled_and_mapped_draws_are_fresh():
    slope = pb.grad(lambda scale: ours.norm.rvs(0, scale))
    compiled = pb.jit(slope, pure=True)
    found = [compiled(1.0).item() for _ in range(3)] + pb.vmap(slope)(np.ones(3)).tolist()
    assert len(set(found)) == 6


def test_a_seeded_distribution_draws_as_scipys_does():
    mine, theirs = (library.multivariate_normal(X, seed=3) for library in (ours, stats))
    np.testing.assert_array_equal([mine.rvs(), mine.rvs()], [theirs.rvs(), theirs.rvs()])


@pytest.mark.parametrize("name", UNIVARIATE)
def test_ends_of_the_support_and_invalid_parameters_are_as_in_scipy(name):
    mine, theirs = getattr(ours, name), getattr(stats, name)
    good = {"p": 0.4, "n": 3.0, "a": 1.0, "b": 2.0, "c": 0.5}
    shapes = [[good.get(s, 2.0), -1.0, np.nan] for s in (theirs.shapes or "").split(", ") if s]
    x = np.array([-np.inf, -1, 0, 0.5, 1, 2, 3, np.inf, np.nan])[:, None]
    if name == "vonmises":  # which is periodic
        x = x[1:-2]
    density = "pmf" if isinstance(theirs, stats.rv_discrete) else "pdf"
    for method in density, f"log{density}", "cdf", "logcdf", "sf", "logsf":
        with np.errstate(all="ignore"):
            expected = getattr(theirs, method)(x, *shapes)
            # SciPy's discrete `logcdf` can be 0 for invalid parameters.
            expected = np.where(np.isnan(theirs.support(*shapes)[0]), np.nan, expected)
        # SciPy's formulas give NaN for some densities at infinity, whose limit is 0.
        is_compared = ~(np.isinf(x) & np.isnan(expected))
        found = getattr(mine, method)(x, *shapes).numpy()
        np.testing.assert_allclose(found[is_compared], expected[is_compared], 1e-9, err_msg=method)
