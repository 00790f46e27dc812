"""Gathers, scatters and short axes in compiled code."""

import numpy as np
import pytest

import pullback as pb
from jit.modes import assert_same, normal
from pullback.compiler import Gather, Load, Loop, Scatter, Store, Within
from support.running import python

RNG = np.random.default_rng(0)
FIRST, SECOND = RNG.integers(-50, 50, (2, 6000))


def springs(x, i, j):
    d = x[i] - x[j]
    return np.sum((np.sqrt((d * d).sum(1) + 1) - 2) ** 2)


def forces(x, i, j):
    d = x[i] - x[j]
    length = np.sqrt((d * d).sum(1, keepdims=True) + 1)
    total = np.zeros_like(x)
    np.add.at(total, i, 2 * (length - 2) * d / length)
    np.subtract.at(total, j, 2 * (length - 2) * d / length)
    return total


def loops_of(plan, size):
    return [x for x in plan.steps if isinstance(x, Loop) and np.prod(x.shape) >= size]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_pair_potential_and_its_forces_are_one_loop(compiler, dtype):
    x = normal(50, 3).astype(dtype)
    _, got = pb.jit(pb.value_and_grad(springs), pure=True)(x, FIRST, SECOND)
    want = forces(x.astype(float), FIRST, SECOND)
    np.testing.assert_allclose(got.numpy(), want, atol=1e-3 if dtype == "f4" else 1e-11)
    (loop,) = loops_of(compiler.plans[-1], 6000)
    assert loop.shape == (6000,)
    assert not any(isinstance(x, Store) for x in loop.body)


def test_forces_by_hand_take_any_indices(compiler):
    x, compiled = normal(50, 3), pb.jit(forces, pure=True)
    pairs = np.array([[FIRST, SECOND], [SECOND[::-1], FIRST]])
    want = [forces(x, *pair) for pair in pairs]
    np.testing.assert_allclose([compiled(x, *pair) for pair in pairs], want, atol=1e-11)
    assert "not fused" not in compiled.explain(x, *pairs[0])
    mapped = pb.vmap(lambda pair: forces(pb.tensor(x), *pair))(pairs)
    np.testing.assert_allclose(mapped, want, atol=1e-11)


@pytest.mark.parametrize("wrong", [50, -51, 2**40, -(2**63)])
@pytest.mark.parametrize("write", [False, True])
def test_an_index_out_of_range_is_an_index_error_on_any_call(compiler, wrong, write):
    def f(x, i):
        y = x * 2
        if write:
            y[i] = 1.5
        return y + 1 if write else y[i] + 1

    compiled, x, index = pb.jit(f, pure=True), normal(50).astype("f4"), FIRST[:21].copy()
    assert_same(compiled(x, index), f(x, index))
    assert any(isinstance(y, Gather | Scatter) for s in compiler.plans[-1].steps for y in s.body)
    index[20] = wrong
    with pytest.raises(IndexError, match="out of bounds for axis 0 with size 50"):
        compiled(x, index)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "u4", "u8"])
def test_indices_of_any_integer_dtype(compiler, dtype):
    x, index = normal(300, 2).astype("f4"), np.array([0, 5, -1, -128, 127, 5]).astype(dtype)
    index = index % 300 if index.dtype.kind == "u" and index.itemsize > 1 else index
    assert_same(pb.jit(lambda x, i: x[i] * 2, pure=True)(x, index), x[index] * 2)


def test_the_last_write_to_an_element_stays(compiler):
    def f(x, i, values):
        y = x * 1.5
        y[i] = values * 2
        return y

    args = normal(50, 3), FIRST, normal(6000, 3)
    assert_same(pb.jit(f, pure=True)(*args), f(*args), rtol=0)


def test_sums_do_not_depend_on_the_number_of_threads(compiler):
    program = """
import hashlib, numpy as np, pullback as pb
rng = np.random.default_rng(0)
f = pb.jit(pb.grad(lambda x, i, w: (np.sin(x[i]) * w).sum()), pure=True)
args = rng.normal(size=(40, 3)), rng.integers(40, size=60_000), rng.normal(size=(60_000, 3))
print(hashlib.md5(f(*args).numpy().tobytes()).hexdigest(), "scatter" in f.explain(*args))
"""
    printed = {
        python("-c", program, PULLBACK_NUM_THREADS=n, OPENBLAS_NUM_THREADS=n).stdout for n in "13"
    }
    assert [x.split()[1] for x in printed] == ["True"]


def test_interpolation_stays_in_one_plan(compiler):
    def f(table, at):
        cell = np.floor(at).astype(int)
        return (table[cell] * (cell + 1 - at) + table[cell + 1] * (at - cell)).sum()

    both, args = pb.grad(f, (0, 1)), (normal(20), RNG.uniform(0, 19, 500))
    compiled = pb.jit(both, pure=True)
    assert_same(compiled(*args), both(*args))
    assert "not fused" not in compiled.explain(*args)


def test_rigid_bodies_fuse_across_slices_stacks_and_small_products(compiler):
    def f(rotations, points):
        moved = (rotations @ points[:, :, None])[:, :, 0] + np.cross(points, rotations[:, 0])
        flat = np.stack([moved[:, 0], moved[:, 1]], 1) / (4 + moved[:, 2:] ** 2)
        return (flat * flat).sum()

    both, args = pb.grad(f, (0, 1)), (normal(5000, 3, 3), normal(5000, 3))
    assert_same(pb.jit(both, pure=True)(*args), both(*args))
    assert [x.shape for x in compiler.plans[-1].steps] == [(5000,)]


def test_a_small_write_between_opaque_calls_copies_nothing(compiler):
    def f(x):
        y = x * 2
        for i in range(1, 4):
            y[i] = np.sort(y[i - 1] + 1)
        return y

    compiled, x = pb.jit(f, pure=True), normal(200, 200)
    assert_same(compiled(x), f(x))
    assert compiled.explain(x).count("its kernel writes in place") == 3


def test_a_compiler_that_lists_no_instructions_gets_none_of_them(compiler):
    class Released:
        @pb.hookimpl
        def pullback_compile(self, plan, backend):
            kinds.update(type(x) for step in plan.steps for x in step.body)

    def f(x, i):
        y = np.roll(x, 1, 0) * 2
        y[1:-1] += y[2:]
        return y[i] + 1

    kinds, args = set(), (normal(50, 20), FIRST)
    pb.register_plugin(plugin := Released(), "released")
    try:
        assert_same(pb.jit(f, pure=True)(*args), f(*args))
    finally:
        pb.unregister_plugin(plugin)
    assert Load in kinds
    assert kinds.isdisjoint({Gather, Scatter, Within})
