"""What NumPy gives as a scalar, and a Python float that a transform has wrapped, act as one."""

import collections
import copy
import functools
import math
import numbers
import pickle
from collections.abc import Iterable, Sized
from fractions import Fraction

import numpy as np
import pytest

import pullback as pb
from pullback.errors import TrackingError

TOWER = (numbers.Number, numbers.Complex, numbers.Real, numbers.Rational, numbers.Integral)
RUNNERS = {
    "eager": lambda f, x: f(pb.tensor(x)),
    "tracked": lambda f, x: f(pb.tensor(x, requires_grad=True)),
    "grad": lambda f, x: pb.grad(f)(x),
    "vmap": lambda f, x: pb.vmap(f)(np.stack([x, x])),
    "jit": lambda f, x: pb.jit(f)(x),
    "pure": lambda f, x: pb.jit(f, pure=True)(x),
}
WRAPPERS = {
    "grad": lambda f, s: pb.grad(lambda s: (s, f(s)), has_aux=True)(s)[1],
    "jit of grad": lambda f, s: pb.jit(pb.grad(lambda s: (s, f(s)), has_aux=True))(s)[1],
    "pure": lambda f, s: pb.jit(f, pure=True)(s),
}


def answers(x):
    return (
        np.isscalar(x),
        np.iterable(x),
        hasattr(x, "__len__"),
        [isinstance(x, kind) for kind in TOWER],
    )


@pytest.mark.parametrize("run", RUNNERS.values(), ids=RUNNERS)
def test_a_result_is_the_kind_of_number_that_numpys_is(run):
    def results(x):
        scalars = [x[0], x.sum(), x[0] * 1j, x.argmax(), x[0, ...] * 2, x.astype(np.uint8)[0]]
        return [*scalars, x, x[:1], x[0, ...], x[:1].reshape(()), np.zeros_like(x[0])]

    def f(x):
        assert list(map(answers, results(x))) == list(map(answers, results(np.ones(2))))
        assert np.isscalar(x[0] > 0) and not isinstance(x[0] > 0, numbers.Complex)
        assert all(isinstance(y, pb.Tensor) for y in results(x))
        return x.sum()

    run(f, np.ones(2))


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_wrapped_float_is_the_kind_of_number_that_pythons_is(wrap):
    def kinds(s):
        return [answers(y) for y in (s, s * 1j, s > 0, round(s), *divmod(s, 2))]

    def f(s):
        assert kinds(s) == kinds(2.5)
        return s

    wrap(f, 2.5)


def asked(scalar):
    assert not isinstance(scalar, Iterable | Sized)
    return scalar


def test_a_plain_scalar_serves_pytest_approx():
    assert pytest.approx(pb.tensor([1.0, 2.0]).sum()) == 3.0
    assert pytest.approx(pb.tensor([1.0, 2.0]).sum()) != 3.1


@pytest.mark.parametrize(
    "use",
    [
        lambda s: s * pb.ones(2),
        lambda s: np.stack([s, s]),
        lambda s: pb.grad(lambda t: t * t * s)(s),
        lambda s: pb.jvp(pb.sin, (s,), (s,))[1],
        lambda s: pb.vmap(lambda t: t * s)(np.ones(2)),
        lambda s: pb.jit(lambda t: t * s)(s),
        lambda s: pb.jit(lambda t: t * s, pure=True)(s),
        lambda s: pb.jit(lambda: s, pure=True)(),
        lambda s: pickle.loads(pickle.dumps(s)),
        lambda s: copy.deepcopy(s),
        lambda s: (s.requires_grad_(), (s * s).backward(), s.grad)[2],
    ],
)
def test_asking_what_a_scalar_is_changes_no_result(use):
    scalar = lambda: pb.tensor([1.0, 2.0]).sum()  # noqa: E731
    got, want = use(asked(scalar())), use(scalar())
    np.testing.assert_array_equal(got.numpy(), want.numpy(), strict=True)


def test_a_branch_on_isscalar_takes_numpys_way():
    def noise(q):
        return (np.eye(2) * q if np.isscalar(q) else q) + np.zeros((2, 2))

    assert pb.grad(lambda x: noise(x[0]).sum())(np.ones(1)).tolist() == [2]
    assert pb.grad(lambda q: noise(q).sum())(1.0) == 2
    assert pb.grad(lambda q: noise(q).sum())(np.float64(1)) == 2
    assert pb.grad(lambda q: noise(q).sum())(np.array(1.0)) == 4


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize(
    "f",
    [
        lambda t: 0.5 ** ((t > 30) + (t > 60)),
        lambda t: (t > 30) - (t > 90),
        lambda t: -(t > 30) * t,
        lambda t: sum(t > edge for edge in (10, 20, 90)),
        lambda t: True + (t > 30),
        lambda t: ((t > 30) & (t > 60)) + ((t > 30) | False),
        lambda t: (t > 30) << 7,
        lambda t: divmod(t, 8)[1],
        lambda t: round(t / 3),
    ],
)
def test_a_wrapped_floats_arithmetic_is_pythons(f, wrap):
    x = np.ones(2, np.float32)
    found = wrap(lambda t: f(t) * pb.asarray(x), 70.0)
    np.testing.assert_array_equal(found.numpy(), f(70.0) * x, strict=True)


def test_an_integer_scalar_repeats_a_list():
    n = (pb.ones(2) > 0).sum()
    assert ([0.5] * n, n * (1,), "ab" * n) == ([0.5, 0.5], (1, 1), "abab")
    assert (pb.tensor(2) * [1, 2]).tolist() == [2, 4]  # an array, though it has no axes


def test_scalars_are_keys_by_their_values():
    labels = pb.tensor([1, 0, 1])
    assert collections.Counter(labels) == {0: 1, 1: 2}
    assert labels[0] in {1} and (labels / 2)[0] in {0.5}
    nan = (labels * np.nan)[0]
    assert nan in {nan}


def test_a_cache_never_answers_for_a_tracked_scalar():
    square = functools.cache(lambda s: s * s)
    assert [pb.grad(lambda x: square(x[0]))(np.ones(1)).item() for _ in range(2)] == [2, 2]


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))]
)
def test_a_copy_is_a_scalar_if_the_original_is(clone):
    assert np.isscalar(clone(pb.ones(2)[0])) and not np.isscalar(clone(pb.ones(())))


def test_fractions():
    n = pb.arange(4)[3]
    assert Fraction(n, 6) == Fraction(1, 2) and n == Fraction(3) and math.trunc(n / 2) == 1
    assert pb.grad(lambda s: Fraction(1, 2) * s + s / Fraction(4))(1.0) == 0.75
    assert not hasattr(n / 2, "numerator")


@pytest.mark.parametrize("use", [math.exp, np.float64, lambda s: np.full(2, s)])
def test_being_a_number_drops_no_gradient(use):
    with pytest.raises(TrackingError, match="would drop the gradient"):
        pb.grad(lambda x: use(x[0]))(np.ones(1))


def test_a_sparse_matrix_takes_a_scalar():
    matrix = pytest.importorskip("scipy.sparse").eye(2)
    assert (pb.ones(3).sum() * matrix).sum() == (matrix * pb.ones(3).sum()).sum() == 6
    assert pb.grad(lambda s: (s * matrix + matrix * s + matrix / s).sum())(1.0) == 2


def test_a_rounded_python_float_stays_weak():
    assert pb.vjp(lambda s: round(s, 1) * np.ones(2, np.float32), 1.26)[0].dtype == np.float32
