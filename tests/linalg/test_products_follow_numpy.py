"""Random calls give NumPy's answers, and bad calls give clear errors."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback.linalg import LinAlgError


def assert_like_numpy(ours, numpys):
    assert (ours.shape, ours.dtype) == (numpys.shape, numpys.dtype)
    assert_allclose(ours.numpy(), numpys, atol=1e-10)


def test_random_einsums():
    rng = np.random.default_rng(0)
    for _ in range(300):
        sizes = dict(zip("abcdE", rng.integers(0 if rng.random() < 0.1 else 1, 4, 5), strict=True))
        dtype = rng.choice(["f8", "c16", "i1", "?"])
        terms, arrays = [], []
        for _ in range(rng.integers(1, 5)):
            letters, extra = rng.choice(list(sizes), rng.integers(4)), rng.integers(3)
            own = {c: 1 if rng.random() < 0.15 else n for c, n in sizes.items()}
            shape = [*(2, 3)[2 - extra :], *(own[c] for c in letters)]
            terms.append("..." + "".join(letters))
            arrays.append(rng.integers(-3, 4, shape).astype(dtype))
        used = [c for c in sizes if c in "".join(terms) and rng.random() < 0.5]
        output = f"->{''.join(rng.permutation(used))}..." if rng.random() < 0.7 else ""
        subscripts = ",".join(terms) + output
        assert_like_numpy(pb.einsum(subscripts, *arrays), np.einsum(subscripts, *arrays))


def test_einsum_takes_an_order_that_fits_in_memory():
    v = np.ones(200_000)  # left to right would start with 320 GB
    assert pb.einsum("i,j,j->i", v, v, v)[0].item() == len(v)


def test_einsum_follows_a_given_path():
    arrays = [np.arange(4.0).reshape(2, 2) + i for i in range(3)]
    for path in (pb.einsum_path("ab,bc,cd", *arrays)[0], ["einsum_path", (0, 1, 2)]):
        assert_like_numpy(
            pb.einsum("ab,bc,cd", *arrays, optimize=path), np.linalg.multi_dot(arrays)
        )


@pytest.mark.parametrize("name", ["convolve", "correlate"])
def test_every_alignment_of_two_sequences(name):
    rng = np.random.default_rng(0)
    for m, n, mode in itertools.product(range(1, 6), range(1, 6), ["full", "same", "valid"]):
        a, v = rng.normal(size=m), rng.normal(size=n) + 1j * rng.normal(size=n)
        assert_like_numpy(getattr(pb, name)(a, v, mode), getattr(np, name)(a, v, mode))


@pytest.mark.parametrize("name", ["matmul", "dot", "inner", "kron"])
def test_every_pair_of_shapes(name):
    shapes = [(), (1,), (2,), (0,), (2, 1), (1, 2), (2, 2), (0, 2), (3, 2, 2), (3, 1, 1), (1, 2, 0)]
    rng = np.random.default_rng(0)
    for pair in itertools.product(shapes, shapes):
        a, b = (rng.normal(size=shape) for shape in pair)
        try:
            expected = np.asarray(getattr(np, name)(a, b))
        except ValueError:
            with pytest.raises(ValueError, match=r"shape|axes"):
                getattr(pb, name)(a, b)
        else:
            assert_like_numpy(getattr(pb, name)(a, b), expected)


def test_cross_of_vectors_in_the_plane():
    assert pb.cross([1.0, 2], [3.0, 5]).item() == -1
    assert_allclose(pb.cross([1.0, 2], [3.0, 5, 7]).numpy(), np.cross([1, 2, 0], [3, 5, 7]))


def test_out_is_written_and_differentiated():
    def loss(a):
        out = pb.zeros((2, 2))
        np.matmul(a, a, out=out)
        return out[0, 1]

    assert_allclose(pb.grad(loss)(np.array([[1.0, 2], [3, 4]])).numpy(), [[2, 5], [0, 2]])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: pb.einsum("ij,jk", np.ones((2, 3)), np.ones((2, 3))), ValueError, "sizes for j"),
        (lambda: pb.einsum("i->j", np.ones(2)), ValueError, "from an operand"),
        (lambda: pb.einsum("ij", np.ones(2)), ValueError, "one letter for each axis"),
        (lambda: pb.einsum("i$", np.ones((2, 2))), ValueError, "must be letters"),
        (lambda: pb.convolve([], [1]), ValueError, "some elements"),
        (lambda: pb.linalg.inv(np.ones((2, 3))), LinAlgError, "square"),
        (lambda: pb.linalg.inv(np.ones((2, 2))), LinAlgError, "Singular"),
        (lambda: pb.linalg.cholesky(-np.eye(2)), LinAlgError, "positive definite"),
        (lambda: pb.linalg.solve(np.eye(2), np.ones((3, 2))), ValueError, "stack of vectors"),
        (lambda: pb.linalg.norm(np.ones(2), "nuc"), ValueError, "not an order"),
        (lambda: pb.fft.rfft([1j, 2]), TypeError, "real values"),
        (lambda: pb.fft.fft([1, 2], norm="unit"), ValueError, "ortho"),
        (lambda: pb.fft.irfft([1]), ValueError, "at least one point"),
    ],
)
def test_bad_calls_say_what_is_wrong(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("steps", [1, 3, 70])  # 70 outgrow their sum, and are added in two goes
def test_the_gradient_of_a_weight_that_many_steps_share(steps):
    rng = np.random.default_rng(0)
    w, xs, heads = (
        rng.normal(size=(128, 130)),
        rng.normal(size=(steps, 2, 128)),
        rng.normal(size=130),
    )

    def loss(w):
        return sum(pb.sum((x @ w) ** 2 * heads) for x in xs) + pb.sum(w)

    rows = xs.reshape(-1, 128)
    np.testing.assert_allclose(pb.grad(loss)(w), 2 * rows.T @ (rows @ w * heads) + 1, atol=1e-9)
    second = pb.grad(lambda w: pb.sum(pb.grad(loss)(w)))(w)
    np.testing.assert_allclose(second, 2 * rows.T @ (rows @ np.ones_like(w) * heads), atol=1e-9)
