"""Rule 6: writes never corrupt."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback.errors import TrackingError
from support.comparing import assert_close


def test_a_recorded_value_stays_as_it_was():
    x, factor = pb.tensor([1.0, 2.0], requires_grad=True), pb.tensor([3.0, 4.0])
    middle, index = x * 1, np.array([0, 1])
    y = (middle * middle * factor)[index]
    middle[0] = 100
    factor[:] = 0
    index[:] = 0
    y.backward()
    assert x.grad.tolist() == [6, 16]


def test_out_differentiates():
    x, out = pb.tensor([1.0, 2.0], requires_grad=True), pb.zeros(3)
    np.multiply(x, x, out=out[1:])
    out.backward()
    assert (out.tolist(), x.grad.tolist()) == ([0, 1, 4], [2, 4])


def test_an_untracked_write_to_a_leaf_is_an_update():
    w = pb.tensor([1.0, 2.0], requires_grad=True)
    view = w[1:]
    (w * w).backward()
    w -= 0.25 * w.grad
    view += 2
    with pb.no_grad():
        w[0] = w[1] * 2
    w.grad = None
    (w * view).backward()
    assert (w.tolist(), w.grad.tolist()) == ([6, 3], [3, 12])


@pytest.mark.parametrize(
    "write",
    [
        lambda w: w.__iadd__(w * 2),
        lambda w: w.__setitem__(0, w[1]),
        lambda w: w[:1].__imul__(w[1]),
        lambda w: pb.add(w, w, out=w),
    ],
)
def test_a_tracked_write_to_a_leaf_names_no_grad(write):
    w = pb.tensor([1.0, 2.0], requires_grad=True)
    with pytest.raises(TrackingError, match="no_grad"):
        write(w)
    assert w.tolist() == [1, 2]


def test_a_write_to_a_marked_intermediate_differentiates():
    x = pb.tensor([2.0], requires_grad=True)
    middle = x * 3
    middle.attach_grad()
    middle *= x
    (middle * 5).backward()
    assert (x.grad.item(), middle.grad.item()) == (60, 5)


@pytest.mark.parametrize(
    ("index", "value"),
    [(5, 1.0), ([0, 5], 1.0), (slice(None), np.ones(4)), (0, 1j), (0.5, 1.0), ([True], 1.0)],
)
def test_a_write_that_fails_changes_nothing(index, value):
    x = pb.tensor([3.0, 4.0, 5.0])
    with pytest.raises((IndexError, ValueError, TypeError)):
        x[index] = value
    assert x.tolist() == [3, 4, 5]


def test_a_broadcast_view_is_read_only():
    x = pb.ones(2)
    for shape in [(2,), (2, 2)]:
        with pytest.raises(ValueError, match="read-only"):
            pb.broadcast_to(x, shape)[0] = 3
    assert x.tolist() == [1, 1]


def basic_index(rng, shape):
    def item(n):
        start = int(rng.integers(n))
        choices = [slice(None), slice(start, None), slice(None, None, -1), slice(start, None, 2)]
        return [*choices, start][rng.integers(5)]

    return (*[item(n) for n in shape[: rng.integers(len(shape) + 1)]], ...)


def fitted(source, shape):
    """Give `source` itself if it fits, so that overlapping writes occur."""
    return source if source.shape == shape else source.sum() / source.size


def run_program(xp, seed, x, constant):
    """Make random views, copies and writes. Give every array and every intermediate product."""
    rng = np.random.default_rng(seed)
    arrays, products = [x * 1, constant, (x * 0.5).T], []
    for _ in range(20):
        a, b = (arrays[i] for i in rng.integers(len(arrays), size=2))
        index = basic_index(rng, a.shape)
        match rng.integers(12):
            case 0 | 1:
                arrays.append(a[index])
            case 2:
                arrays.append(a.transpose(rng.permutation(a.ndim).tolist()))
            case 3:
                arrays.append(a.reshape([(-1,), (1, -1), a.shape[::-1]][rng.integers(3)]))
            case 4:
                arrays.append(a.copy())
            case 5:
                a[index] = fitted(b, a[index].shape)
            case 6:
                a *= fitted(b, a.shape)
            case 7:
                a[index] += fitted(b, a[index].shape)
            case 8 if a.ndim:
                a[rng.integers(len(a), size=3)] = fitted(b, a.shape[1:]) * 0.9
            case 9:
                a[rng.random(a.shape) < 0.5] = 0.75
            case 10:
                xp.subtract(1, fitted(b, a.shape), out=a)
            case _:
                products.append(a * a)
    return arrays + products


@pytest.mark.parametrize("seed", range(150))
def test_random_views_and_writes_match_numpy(seed, device):
    rng = np.random.default_rng(seed)
    start, constant, direction = rng.uniform(0.5, 1, (3, 3, 4))
    expected = run_program(np, seed, start, constant.copy())
    untracked = run_program(pb, seed, *(pb.tensor(a, device=device) for a in (start, constant)))
    x = pb.tensor(start, device=device, requires_grad=True)
    tracked = run_program(pb, seed, x, pb.tensor(constant, device=device))
    for a, b, wanted in zip(untracked, tracked, expected, strict=True):
        assert_allclose(a.numpy(), wanted, rtol=1e-9, strict=True)
        assert_allclose(b.numpy(), wanted, rtol=1e-9, strict=True)

    # A complex step gives NumPy's directional derivative to rounding.
    weights = [rng.normal(size=a.shape) for a in expected]
    stepped = run_program(np, seed, start + 1e-30j * direction, constant.astype(complex))
    slope = sum((a.imag * w).sum() for a, w in zip(stepped, weights, strict=True)) * 1e30
    loss = sum((a * w).sum() for a, w in zip(tracked, weights, strict=True))
    del tracked
    first, again = (pb.autograd.grad(loss, x)[0].numpy() for _ in range(2))
    assert_allclose((first * direction).sum(), slope, rtol=1e-8, atol=1e-10)
    assert_array_equal(first, again)


def test_an_index_that_acts_as_a_scalar_gives_a_view():
    def f(xp, x):
        row = x[xp.argmax(x[:, 0])]
        row[1] = row[0] * row[0]
        x[xp.argmin(x[:, 0]), ::-1].reshape(1, -1)[0, 0] = 7
        return x * row

    data = np.array([[[1.0, 2.0], [3.0, 4.0]], [[6.0, 2.0], [5.0, 4.0]]])
    expected = [f(np, x.copy()) for x in data]
    assert_array_equal(f(pb, pb.tensor(data[0])), expected[0])
    assert_array_equal(pb.vmap(lambda x: f(pb, x * 1))(data), expected)
    pb.testing.check_grads(lambda x: f(pb, x), (data[0],))


def test_indexing_a_scalar_gives_a_copy():
    total = pb.ones(2).sum()
    row = total[None]
    row += 1
    assert (total.item(), row.tolist()) == (2, [3])


def test_views_of_a_view_follow_it_when_it_becomes_a_variable():
    w = pb.ones((2, 2))[0]
    first = w[:1]
    w.attach_grad()
    w -= 3
    first.backward()
    assert (first.tolist(), w.grad.tolist()) == ([-2], [1, 0])


def test_parts_and_diagonals_reshape_as_in_numpy():
    def f(z):
        z[0] = 1j
        z.imag.T[0].reshape(1, -1)[0, 1] = 5
        return z.diagonal().reshape(-1, 1) + z

    assert_array_equal(f(pb.ones((2, 2), complex)), f(np.ones((2, 2), complex)))


TRANSFORMS = {
    "checkpoint": lambda f: pb.checkpoint(f),
    "jit": lambda f: pb.jit(f),
    "pure jit": lambda f: pb.jit(f, pure=True),
    "vmap": lambda f: lambda x: pb.vmap(f)(pb.stack([x * 0.9, x]))[1],
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("seed", range(6))
def test_random_views_and_writes_under_transforms(seed, transform):
    start, constant = np.random.default_rng(seed).uniform(0.5, 1, (2, 3, 4))

    def f(xp, x):
        arrays = run_program(xp, seed, x, xp.zeros_like(x) + constant)
        return sum(xp.sin(a).sum() for a in arrays)

    transformed = TRANSFORMS[transform](lambda x: f(pb, x))
    slope = f(np, start + 1e-30j * constant).imag * 1e30
    value, gradient = pb.value_and_grad(transformed)(start)
    assert_allclose(value, f(np, start), rtol=1e-9)
    assert_allclose((gradient * constant).sum(), slope, rtol=1e-7)
    assert_allclose(pb.jvp(transformed, (start,), (constant,))[1], slope, rtol=1e-7)


def test_a_view_taken_under_no_grad_cannot_cut_its_base_in_silence():
    x = pb.tensor([1.0, 2.0, 3.0], requires_grad=True)
    middle = x * 2
    with pb.no_grad():
        head = middle[:2]
    with pytest.raises(TrackingError, match="taken under no_grad"):
        head += 1
    middle.backward()
    assert middle.tolist() == [2, 4, 6] and x.grad.tolist() == [2, 2, 2]


def test_a_view_of_a_constant_taken_under_no_grad_follows_what_is_written_to_it():
    x = pb.tensor([1.0, 2.0], requires_grad=True)
    with pb.no_grad():
        head = pb.zeros(4)[:2]
    head[:] = 2 * x
    (head * head + x).backward()
    assert x.grad.tolist() == [9, 17]


@pytest.mark.parametrize("part", [lambda t: t, lambda t: t[:]], ids=["whole", "view"])
def test_after_a_write_grad_is_the_new_values_and_hooks_are_the_old_values(part):
    x = pb.tensor([1.0, 2.0], requires_grad=True)
    middle = part(x * 1)
    middle.retain_grad()
    middle.register_hook(lambda g: -g)
    before = middle * 10
    middle *= 3
    (before + middle).backward()
    assert middle.grad.tolist() == [1, 1]
    assert x.grad.tolist() == [-13, -13]


def test_a_list_that_does_not_fit_the_dtype_is_refused_as_in_numpy():
    small = pb.zeros(2, np.uint8)
    with pytest.raises(OverflowError):
        small[:] = [1, 300]
    assert small.tolist() == [0, 0]


def test_assignment_to_a_repeated_index_credits_only_the_last_write():
    weights = np.array([1.0, 10.0, 100.0, 1000.0])

    def loss(base, values):
        out = base * 1.0
        out[np.array([2, 0, 2, 2])] = values
        return pb.sum(out * weights)

    args = np.ones(4), np.array([5.0, 6.0, 7.0, 8.0])
    value, (d_base, d_values) = pb.value_and_grad(loss, argnums=(0, 1))(*args)
    assert_close(value, 6 + 10 + 800 + 1000)
    assert_close(d_base, [0, 10, 0, 1000])
    assert_close(d_values, [0, 1, 0, 100])


def test_in_place_update_of_a_view_reaches_the_base_and_its_gradient():
    x = pb.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
    factor = pb.tensor([10.0, 100.0], requires_grad=True)
    base = x + 1.0
    column = base[:, 1]
    column *= factor
    assert_close(base.detach().numpy(), [[2, 30], [4, 500]])

    pb.sum(base).backward()
    assert_close(x.grad, [[1, 10], [1, 100]])
    assert_close(factor.grad, [3, 5])


def test_refilling_a_numpy_buffer_does_not_change_what_was_recorded():
    batches = np.array([[1.0, 2.0], [30.0, 40.0], [500.0, 600.0]])

    def loss(w):
        buffer, total = np.empty(2), 0.0
        for batch in batches:
            buffer[:] = batch
            total = total + pb.sum(w * buffer)
        return total

    assert_close(pb.grad(loss)(np.array([0.5, -1.0])), [531, 642])
