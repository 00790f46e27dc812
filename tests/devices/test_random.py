import copy
import functools
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import pullback as pb

N = 20_000
CONTINUOUS = [
    ("random", (), stats.uniform()),
    ("uniform", (-1, 3), stats.uniform(-1, 4)),
    ("normal", (1, 2), stats.norm(1, 2)),
    ("lognormal", (0, 0.5), stats.lognorm(0.5)),
    ("exponential", (3,), stats.expon(0, 3)),
    ("laplace", (1, 2), stats.laplace(1, 2)),
    ("gumbel", (1, 2), stats.gumbel_r(1, 2)),
    ("logistic", (1, 2), stats.logistic(1, 2)),
    ("standard_cauchy", (), stats.cauchy()),
    ("gamma", (0.3, 2), stats.gamma(0.3, 0, 2)),
    ("gamma", (7,), stats.gamma(7)),
    ("chisquare", (3,), stats.chi2(3)),
    ("standard_t", (3,), stats.t(3)),
    ("beta", (0.5, 2), stats.beta(0.5, 2)),
]
DISCRETE = [
    ("integers", (-3, 4), stats.randint(-3, 4)),
    ("integers", (np.array([-3]), 4), stats.randint(-3, 4)),
    ("integers", (-(2**62), 2**63 - 1), stats.uniform(-(2.0**62), 3 * 2.0**62)),
    ("binomial", (1, 0.3), stats.binom(1, 0.3)),
    ("binomial", (10, 0.3), stats.binom(10, 0.3)),
    ("binomial", (1000, 0.01), stats.binom(1000, 0.01)),
    ("poisson", (0.5,), stats.poisson(0.5)),
    ("poisson", (300,), stats.poisson(300)),
]


@pytest.fixture
def rng():
    return pb.random.default_rng(0)


@pytest.mark.parametrize(("name", "args", "law"), CONTINUOUS + DISCRETE)
def test_distributions(rng, name, args, law):
    sample = getattr(rng, name)(*args, size=N).numpy()
    assert sample.dtype == getattr(np.random.default_rng(), name)(*args, size=1).dtype
    points = law.ppf(np.linspace(0.01, 0.99, 99))
    # By the Dvoretzky-Kiefer-Wolfowitz bound, a right law fails with a chance under 1 in 1,000.
    assert abs((sample[:, None] <= points).mean(0) - law.cdf(points)).max() < 2 / N**0.5


@pytest.mark.parametrize(("name", "args", "law"), CONTINUOUS + DISCRETE)
def test_a_gpu_draws_the_same_numbers(gpu, name, args, law):
    there, here = (
        getattr(pb.random.default_rng(1), name)(*args, size=5, device=d) for d in (gpu, "cpu")
    )
    assert there.device == gpu
    np.testing.assert_allclose(there.numpy(), here.numpy(), rtol=1e-9)


def test_blocks_on_the_host_do_not_change_the_numbers(gpu):
    there, here = (pb.random.default_rng(1).normal(size=N, device=d) for d in (gpu, "cpu"))
    np.testing.assert_allclose(there.numpy(), here.numpy(), atol=1e-12)


def test_a_checkpointed_loop_repeats_its_draws(rng):
    def step(i, x):
        return x + pb.sin(x * rng.normal(size=3))

    def run(loop):
        rng.seed(1)
        return *pb.grad(lambda x: loop(x).sum())(pb.ones(3)).tolist(), rng.random().item()

    plain = run(lambda x: functools.reduce(lambda x, i: step(i, x), range(20), x))
    assert run(lambda x: pb.checkpoint_loop(step, x, 20)) == pytest.approx(plain)


def test_neighbours_draws_and_seeds_are_uncorrelated(rng):
    first = rng.random(N + 1).numpy()
    rows = [first[1:], first[:-1], rng.random(N), pb.random.default_rng(1).random(N)]
    rows += [child.random(N) for child in rng.spawn(2)]
    assert abs(np.corrcoef([np.asarray(row) for row in rows]) - np.eye(6)).max() < 4 / N**0.5


def test_vector_distributions(rng):
    cov = np.array([[2, 1], [1, 3.0]])
    sample = rng.multivariate_normal([1, -1], cov, N).numpy()
    np.testing.assert_allclose([sample.mean(0), *np.cov(sample.T)], [[1, -1], *cov], atol=0.1)
    np.testing.assert_allclose(rng.dirichlet([1, 3], N).mean(0), [0.25, 0.75], atol=0.01)


def test_permutations_and_choices(rng, device):
    orders = pb.vmap(lambda _: rng.permutation(3))(pb.zeros(6000)).numpy()
    assert (
        stats.chisquare(np.unique(orders, axis=0, return_counts=True)[1], [1000] * 6).pvalue > 1e-3
    )
    p = [0.7, 0, 0.1, 0.2]
    np.testing.assert_allclose(np.bincount(rng.choice(4, N, p=p).numpy()) / N, p, atol=0.01)
    assert sorted(rng.choice([5, 6, 7, 8], 3, replace=False, p=p).tolist()) == [5, 7, 8]
    assert sorted(rng.choice(5, 5, replace=False).tolist()) == [0, 1, 2, 3, 4]
    for items in (list(range(20)), np.arange(20), pb.arange(20)):
        rng.shuffle(items)
        assert sorted(map(int, items)) == list(range(20)) != list(map(int, items))


def test_shapes_and_dtypes(rng):
    assert rng.normal().shape == pb.random.rand().shape == rng.integers(3).shape == ()
    assert rng.gamma(2.0).shape == rng.choice(3, replace=False).shape == ()
    assert rng.normal([[0], [1]], [1, 2, 3]).shape == pb.random.randn(2, 3).shape == (2, 3)
    assert rng.random((0, 2)).shape == (0, 2)
    assert rng.normal(pb.zeros(2, "f4")).dtype == rng.random(2, "f4").dtype == np.float32
    assert set(rng.integers(254, 255, 50, "u1", endpoint=True).tolist()) == {254, 255}
    assert rng.binomial([0, 5, 5], [0.5, 0, 1]).tolist() == [0, 0, 5]


def test_the_state_can_be_saved(rng, device):
    rng.random()
    state, twin = json.loads(json.dumps(rng.get_state())), copy.deepcopy(rng)
    expected = rng.random(3).tolist()
    pb.random.set_state(state)
    assert (
        pb.random.rand(3).tolist() == twin.random(3).tolist() == expected != rng.random(3).tolist()
    )


def test_threads_never_share_a_draw(rng):
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: rng.random().item(), range(400)))) == 400


def test_parameters_get_gradients(rng):
    loc, scale = (pb.tensor(v, requires_grad=True) for v in (1.0, 2.0))
    sample = rng.normal(loc, scale, 5)
    sample.sum().backward()
    assert loc.grad.item() == 5
    assert scale.grad.item() == pytest.approx((sample.numpy().sum() - 5) / 2)


def test_a_gamma_draw_keeps_its_quantile(rng):
    shape, h = np.array([0.05, 0.7, 3.0, 400.0]), 1e-4
    draw, slope, curvature = (x.numpy() for x in pb.derivatives(_gamma_along(rng, shape), 0.0, 2))
    quantile = stats.gamma.cdf(draw, shape)
    below, above = (stats.gamma.ppf(quantile, shape * (1 + step)) for step in (-h, h))
    np.testing.assert_allclose(slope, (above - below) / (2 * h), 1e-4)
    np.testing.assert_allclose(curvature, (above - 2 * draw + below) / h**2, 1e-3, 1e-3)


def _gamma_along(rng, shape):
    return lambda step: rng.gamma(shape * (1 + step))


@pytest.mark.parametrize(
    ("statistic", "slope"),
    [
        (lambda rng, a: rng.gamma(a) ** 2, 2 * 6 + 1),
        (lambda rng, a: rng.gamma(a / 6000), 1 / 6000),  # most of which underflow
        (lambda rng, a: rng.beta(a, 2.0), 2 / 8**2),
        (lambda rng, a: rng.chisquare(a), 1),
        (lambda rng, a: rng.standard_t(a) ** 2, -2 / 4**2),
        (lambda rng, a: rng.dirichlet(pb.stack([a, a / 6]).T + np.array([0, 1]))[:, 0], 1 / 64),
    ],
)
def test_gradients_in_shapes_are_unbiased(rng, statistic, slope):
    found = pb.grad(lambda a: statistic(rng, a).sum())(pb.full(5000, 6.0)).numpy()
    assert abs(found.mean() - slope) < 4 * stats.sem(found)


def test_replay_and_checkpoint_repeat_the_draw(rng):
    def noisy(x):
        return pb.exp(x * rng.normal(size=3))

    for f in (noisy, pb.checkpoint(noisy)):
        x = pb.tensor(np.ones(3), requires_grad=True)
        y = f(x)
        state = rng.get_state()
        y.backward()
        y.backward()
        np.testing.assert_allclose(x.grad, 2 * y.numpy() * np.log(y.numpy()))
        assert rng.get_state() == state


@pytest.mark.parametrize("pure", [False, True])
def test_jit_draws_what_eager_code_would(rng, pure, device):
    def f(x):
        return x * rng.normal(size=2) + rng.random(2)

    compiled = pb.jit(f, pure=pure)
    runs = []
    for function in (compiled, f, compiled):
        rng.seed(3)
        runs.append([function(pb.ones(2)).tolist() for _ in range(4)])
    np.testing.assert_allclose(runs, [runs[1]] * 3)
    assert len(np.unique(runs[0])) == 8


def test_each_example_of_a_batch_has_its_own_draw(rng, device):
    def f(x):
        return x * rng.normal(size=2) + rng.gamma(x.detach())

    sample = pb.vmap(pb.vmap(f))(pb.ones((3, 3))).numpy()
    assert np.unique(sample).size == sample.size == 18
    value, gradient = pb.vmap(pb.value_and_grad(lambda x: x * rng.normal()))(pb.ones(4))
    assert value.tolist() == gradient.tolist()
    assert len(set(value.tolist())) == 4


def test_a_jacobian_is_that_of_one_draw(rng):
    rng.seed(0)
    jacobian = pb.jacobian(lambda x: x.sum() * rng.normal(size=3))(pb.ones(3)).numpy()
    rng.seed(0)
    np.testing.assert_allclose(jacobian.T, [rng.normal(size=3).numpy()] * 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.normal(0, -1), "scale"),
        (lambda r: r.normal([0, 0], size=()), "do not fit"),
        (lambda r: r.random(-1), "negative"),
        (lambda r: r.integers(3, 3), "empty"),
        (lambda r: r.integers([0, 5], 3), "less than"),
        (lambda r: r.integers(300, dtype="u1"), "does not fit"),
        (lambda r: r.integers([0, 0], [256, 257], dtype="u1"), "does not fit"),
        (lambda r: r.beta([-0.5, 1], 1), "negative"),
        (lambda r: r.normal(0, [[1, -1]]), "negative"),
        (lambda r: r.gamma(np.nan), "finite"),
        (lambda r: r.binomial(2, 1.5), "from 0 to 1"),
        (lambda r: r.poisson(np.inf), "lam"),
        (lambda r: r.choice(2, 3, replace=False), "without replacement"),
        (lambda r: r.choice(2, p=[0.5, 0.6]), "sum to 1"),
        (lambda r: r.choice(2, 2, replace=False, p=[1, 0]), "non-zero"),
        (lambda r: r.set_state({"start": 1}), "get_state"),
        (lambda r: r.seed(-1), "negative"),
    ],
)
def test_bad_input(rng, call, message):
    with pytest.raises(ValueError, match=message):
        call(rng)
