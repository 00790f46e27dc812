"""What a loop carries, slices and stacks, and their types."""

import numpy as np
import pytest

import pullback as pb
from loops.unrolled import XS, X, assert_as_unrolled, assert_derivatives
from support.comparing import assert_close


def test_scan_differentiates_in_its_carry_its_inputs_and_its_closure(jit):
    def scanned(a, start, xs):
        last, ys = pb.scan(lambda h, x: (np.tanh(a * h + x), h * x), start, xs)
        return last.sum() + ys.sum()

    def plain(a, h, xs):
        total = 0
        for x in xs:
            h, total = np.tanh(a * h + x), total + (h * x).sum()
        return h.sum() + total

    args = 0.7, np.array([0.1, -0.2]), np.linspace(-1, 1, 12).reshape(6, 2)
    wanted = pb.grad(plain, (0, 1, 2))(*args)
    for got, want in zip(jit(pb.grad(scanned, (0, 1, 2)))(*args), wanted, strict=True):
        assert_close(got, want)
    assert_close(jit(pb.grad(pb.hessian(scanned)))(*args), pb.grad(pb.hessian(plain))(*args))


def test_a_carry_that_changes_shape_is_named():
    with pytest.raises((TypeError, ValueError), match=r"(?s)\(1,\).*\(2,\)|\(2,\).*\(1,\)"):
        pb.fori_loop(0, 3, lambda i, x: pb.concatenate([x, x]), pb.ones(1))


@pytest.mark.parametrize(
    "program",
    [
        lambda loops: X.astype("f") * loops.fori_loop(0, 3, lambda i, c: c * 2, 1.0),
        lambda loops: loops.fori_loop(0, 3, lambda i, c: c + i * 0.1 * c, X.astype("f")),
        lambda loops: loops.scan(lambda c, x: (c + x, None), 0, XS.astype("f")),
        lambda loops: loops.fori_loop(0, 3, lambda i, c: c + 100, np.array([3], np.uint8)),
        lambda loops: loops.fori_loop(0, 3, lambda i, c: np.exp(1j * c), X),
        lambda loops: loops.scan(lambda c, x: (None, {"y": x["a"] * 2}), None, {"a": XS}),
    ],
    ids=["a float", "the index", "a sum from 0", "uint8", "widened", "containers"],
)
def test_types_are_those_of_the_python_loop(program):
    assert_as_unrolled(program, rtol=1e-6)


def test_complex_values():
    def f(loops, x):
        return abs(loops.fori_loop(0, 3, lambda i, c: np.exp(1j * c) * x + c.conj(), x + 0j)).sum()

    assert_derivatives(f)


def test_a_loop_of_no_steps_gives_its_start_and_empty_stacks(jit):
    def f(x):
        last, ys = pb.scan(lambda c, row: (np.sqrt(c - 9) * row, c * x), x, XS[:0])
        assert ys.shape == (0, 3)
        return (pb.while_loop(lambda c: c[0] > 5, lambda c: np.sqrt(c - 9), last) ** 3).sum()

    assert_close(jit(pb.hessian(f))(X), np.diag(6 * X))


def test_bounds_may_change_under_jit(jit):
    slope = jit(pb.grad(lambda x, n: pb.fori_loop(0, n, lambda i, c: c * x, 1.0)))
    assert_close([slope(2.0, np.array(n)) for n in (2, 3, 0, 5)], [4, 12, 0, 80])


def test_an_error_shows_the_carry_without_the_index():
    with pytest.raises(TypeError, match=r"takes \[float64 \(3,\)\] and returns float64"):
        pb.fori_loop(0, 3, lambda i, c: c[0], [X])


def test_a_list_of_steps_is_told_to_be_an_array():
    with pytest.raises(ValueError, match="make one array"):
        pb.scan(lambda c, x: (c + x, c), 0.0, [1.0, 2.0])


def test_views_serve_as_starts_rows_and_flags(jit):
    def f(loops, x):
        table = (x * XS).T
        last, ys = loops.scan(lambda c, row: (c * row,) * 2, table[0], table)
        return loops.cond((x > 0.2)[0, ...], np.sin, np.cos, last).sum() + ys.sum()

    assert_derivatives(f, jit=jit)


@pytest.mark.parametrize("compiled", [False, True])
def test_the_index_meets_a_narrow_array_as_a_python_integer_does(compiled):
    image = pb.tensor(np.array([0, 3, 200], np.uint8))

    def total(f, steps):
        def run(start):
            return pb.fori_loop(1, steps, lambda i, total: total + f(i).sum(), start)

        return (pb.jit(run, pure=True) if compiled else run)(pb.zeros(()))

    def mixed(i):
        return (image > i - 5) + 2.0 * (image == i) + image / i

    def written(i):
        row = image.copy()
        row[0] = 100 * i
        return row

    for f, steps in (mixed, 301), (written, 3):
        assert_close(total(f, steps), sum(f(i).sum() for i in range(1, steps)))
    for f in lambda i: image * (100 * i), written:
        with pytest.raises(OverflowError, match="300 out of bounds for uint8"):
            total(f, 4)


def test_a_start_that_the_bodys_type_cannot_hold_is_an_error():
    with pytest.raises(OverflowError, match="uint8"):
        pb.scan(lambda c, x: (x, c != x), -1, np.array([255, 3], np.uint8))
