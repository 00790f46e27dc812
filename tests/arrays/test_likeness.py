"""Layouts, views and scalars for the methods and arguments that the table of ops has no row for."""

import copy

import numpy as np
import pytest

import pullback as pb
from pullback.testing._likeness import check_likeness, promises_likeness
from pullback.testing._table import Row, booleans, integers, reals
from pullback.testing._trial import Trial

V, M, T, SQUARE = reals(4), reals(3, 4), reals(2, 3, 4), reals(3, 3)


def written(xp, x):
    """After a write, a small view of `x` is held as a compact copy."""
    x = xp.tile(x, 9)
    x[..., 0] = 1
    return x, x[..., 1]


def follows(view, base):
    return view, np.may_share_memory(view, base)


ORDERED = {
    "copy": lambda xp, x, order: (xp.copy(x, order), x[...].copy(order)),
    "astype": lambda xp, x, order: (x.astype(complex, order), x.astype(x.dtype, order, copy=False)),
    "array": lambda xp, x, order: (xp.array(x, order=order), xp.asanyarray(x, order=order)),
    "like": lambda xp, x, order: [xp.ones_like(x, order=order, shape=s) for s in (None, (2, 5))],
    "ravel": lambda xp, x, order: (x.ravel(order), x.flatten(order)),
    "reshape": lambda xp, x, order: [x.reshape(2, -1, order=order, copy=c) for c in (None, True)],
    "ufunc": lambda xp, x, order: xp.add(x, 1, order=order),
    "einsum": lambda xp, x, order: xp.einsum("...j,...j->...", x, x, order=order),
    "matmul": lambda xp, x, order: xp.matmul(x, x.mT, order=order),
}
ROWS = {
    **{f"{name}-{order}": Row(f, T, order) for name, f in ORDERED.items() for order in "KACF"},
    "T": Row(lambda xp, x: (x.T, x.mT, x.real, x.conj(), +x, copy.copy(x)), M),
    "imag of reals": Row("imag", M),
    "slices": Row(lambda xp, x: (x[1], x[..., 1], x[:, None], x[0, 0, 0], x[0, 0, 0, ...]), T),
    "fancy": Row(
        lambda xp, x, i: (x[i], x[:, i], x[..., i], x[x.argmax() % 2]), T, integers(3, high=2)
    ),
    "in place": Row(lambda xp, x, y: x.__iadd__(y.T), M, reals(4, 3)),
    "out": Row(lambda xp, x, y: xp.sin(y.T, out=x), M, reals(4, 3)),
    "sort in place": Row(lambda xp, x: x.sort(0) or x, M),
    "written": Row(lambda xp, x: follows(*(lambda b, v: (v.ravel(), b))(*written(xp, x))), M),
    "copy of written": Row(lambda xp, x: xp.ascontiguousarray(written(xp, x)[1]), M),
    "broadcast": Row(
        lambda xp, x: [
            f(xp.broadcast_to(x, (3, 4))) for f in (xp.copy, xp.ravel, xp.sin, xp.zeros_like)
        ],
        V,
    ),
    "require": Row(lambda xp, x: xp.require(xp.broadcast_to(x, x.shape), None, "W"), M),
    "reshape of a scalar": Row(
        lambda xp, x: (x[0].reshape(()), x[0].reshape(1), x[0].T, x[0][...]), V
    ),
    "delete": Row(lambda xp, x: [xp.delete(x, i, 1) for i in (1, slice(2), [0, 2], [1])], T),
    "insert": Row(lambda xp, x: [xp.insert(x, i, 0, 1) for i in (1, [0, 2])], T),
    "repeat": Row(lambda xp, x: (x.repeat(9, 1), x.repeat([1, 0, 2], 1), xp.tile(x, 1)), T),
    "meshgrid": Row(lambda xp, x: [*xp.meshgrid(x, x, copy=False, sparse=True)], V),
    "join": Row(
        lambda xp, x: [
            f([x, x]) for f in (xp.stack, xp.hstack, xp.dstack, xp.block, xp.column_stack)
        ],
        M,
    ),
    "roll": Row(lambda xp, x: (xp.roll(x, 1, 0), xp.roll(x, 0, 0), xp.roll(x, 1)), T),
    "diff": Row(lambda xp, x: (xp.diff(x), xp.diff(x, 0), xp.unwrap(x), xp.trapezoid(x)), T),
    "sorting": Row(
        lambda xp, x: (xp.sort(x, 1), xp.argsort(x, 1), xp.partition(x, 1, 1), x.argmax(1)), T
    ),
    "scans": Row(lambda xp, x: (x.cumsum(1), x.cumprod(0), xp.add.reduceat(x, [0, 1], 1)), T),
    "reductions": Row(
        lambda xp, x: (
            x.sum(1),
            x.max(1, initial=0),
            x.any(1),
            xp.ptp(x, 1),
            xp.median(x, 1),
            xp.count_nonzero(x, 1),
        ),
        T,
    ),
    "triangles": Row(lambda xp, x: (xp.tril(x), xp.triu(x), xp.diagflat(x[0])), T),
    "einsum": Row(
        lambda xp, x: [
            xp.einsum(s, x, x) for s in ("bij,bkj->bik", "bij,ckj->kcbi", "bij,bij->jb")
        ],
        T,
    ),
    "einsum of one": Row(
        lambda xp, x: [xp.einsum(s, x) for s in ("ii->i", "ij->ji", "ii", "ij->j")], SQUARE
    ),
    "matrix and stack": Row(
        lambda xp, a, x: (a @ x, x.mT @ a, xp.dot(x.mT, a), xp.inner(x, x), xp.kron(a, a)),
        SQUARE,
        T,
    ),
    "stacks": Row(
        lambda xp, x: (x @ x[0, 0].T, x[0, 0] @ x.mT, x @ x[0, 0, 0], xp.vecdot(x, x)),
        reals(2, 3, 2, 4),
    ),
    "where": Row(lambda xp, c, x: (xp.where(c, x, 0), x.clip(0, 1), x.round()), booleans(3, 4), M),
    "spaces": Row(
        lambda xp, x: [f(x * x + 1, 9, 3, axis=1) for f in (xp.linspace, xp.logspace)], M
    ),
    "interp": Row(
        lambda xp, x, v: (xp.interp(x, v, v), xp.searchsorted(v, x), xp.isin(x, v)), M, V
    ),
    "vander": Row(lambda xp, x: (xp.vander(x), xp.vander(x, 2, True), xp.polyder(x, 0)), V),
}


@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
def test_results_are_like_numpys(row):
    if not promises_likeness(Trial(row)):
        pytest.skip("the results follow those of NumPy 2.4")
    check_likeness(Trial(row))


@pytest.mark.parametrize(
    "make",
    [
        lambda x: np.take(x, [0, 2], axis=1),
        lambda x: np.pad(x.T, 1),
        lambda x: np.zeros_like(x[::2].T) + 1,
        lambda x: np.maximum.accumulate(x, 1),
        lambda x: np.einsum("ij,ik->kj", x, x),
        lambda x: np.copy(x[:, ::2]),
    ],
)
def test_a_write_through_reshape_lands_where_numpys_does(make, jit):
    def f(x):
        y = make(x)
        y.reshape(-1)[0] = 7
        return y

    x = np.arange(12.0).reshape(3, 4)
    found = jit(f)(pb.tensor(x))
    np.testing.assert_array_equal(found, f(x))
    assert found.numpy().strides == f(x).strides


def test_windows_follow_their_base_and_a_diagonal_of_einsum_takes_writes(device):
    def f(x):
        y = x * 1
        windows = np.lib.stride_tricks.sliding_window_view(y, 2, 0)
        np.einsum("ii->i", y)[1:] *= x[0, 1:]
        return windows * windows

    x = np.arange(9.0).reshape(3, 3)
    np.testing.assert_array_equal(f(pb.tensor(x)).numpy(), f(x))
    pb.testing.check_grads(f, (x,), order=2)


def test_plugins_are_not_held_to_it():
    if not promises_likeness(Trial(next(iter(ROWS.values())))):
        pytest.skip("the results follow those of NumPy 2.4")

    def names(plugin):
        return {check.name for check in pb.testing.checks(plugin, ops=["views"])}

    assert names("ops") - names("numpy") >= {"likeness", "likeness_in_transforms"}


def test_results_do_not_alias_an_operand_that_needed_no_reshaping():
    for call in (pb.block, lambda x: pb.roll(x, 0), lambda x: pb.tile(x, 1), pb.cumsum, pb.sort):
        x = pb.ones(2)
        call(x)[0] = 5
        assert x.tolist() == [1, 1]


@pytest.mark.parametrize("pure", [False, True])
@pytest.mark.parametrize("part", [np.real, np.imag])
def test_ravel_copies_a_part_of_complex_numbers_under_jit(part, pure):
    def f(x):
        z = x * 2
        part(z).ravel()[0] = 0
        return z

    x = np.full((2, 3), 1 + 2j)
    assert pb.jit(f, pure=pure)(pb.tensor(x)).tolist() == f(x).tolist()
