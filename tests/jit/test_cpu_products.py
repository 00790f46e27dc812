"""Matrix products, by BLAS and by our own kernels."""

import itertools
import platform

import numpy as np
import pytest

from jit.cpu_plans import TARGETS, Builder, toolchain
from jit.modes import needs_compiler
from pullback_numpy._blas import Blas, find_blas
from pullback_numpy._native import _products
from pullback_numpy._native._products import plan_product

pytestmark = needs_compiler

SIDES = (1, 2, 3, 5, 8, 10, 16, 17, 33, 70, 200, 301)
BATCHES = [((), ())] * 4 + [((3,), (3,)), ((2, 1), (3,)), ((), (2, 2))]


def matrix(rng, shape, dtype):
    """Small whole numbers, whose products are exact, in a layout picked at random amid NaNs."""
    transposed, padding = rng.integers(2), rng.choice([0, 3, 100])
    *batch, rows, columns = shape
    rows, columns = (columns, rows) if transposed else (rows, columns)
    view = np.full((*batch, rows, columns + padding), np.nan, dtype)[..., :columns]
    view[...] = rng.integers(-4, 5, view.shape)
    return view.mT if transposed else view


def check(cases, dtype, target="native", blas=None):
    rng, builder, expected = np.random.default_rng(0), Builder(), []
    for (m, n, k), (batch_a, batch_b) in cases:
        a, b = matrix(rng, (*batch_a, m, k), dtype), matrix(rng, (*batch_b, k, n), dtype)
        builder.matmul(a, b)
        expected.append(a @ b)
        if rng.integers(2):  # again, on top of the first
            step = builder.steps[-1]
            builder.steps.append(type(step)(step.a, step.b, step.out, accumulate=True))
            expected[-1] *= 2
    for case, got, want in zip(cases, builder.run(target, blas), expected, strict=True):
        np.testing.assert_array_equal(got, want, err_msg=str(case), strict=True)
    blas, width = blas or find_blas(), toolchain(target).vector_bytes
    return {plan_product(step, blas, width, 1).function for step in builder.steps}


@pytest.fixture(params=[*TARGETS, "without AVX-512"])
def target(request, monkeypatch):
    if request.param in TARGETS:
        return request.param
    if platform.machine() != "x86_64":
        pytest.skip("only x86 has it")
    monkeypatch.setenv("PULLBACK_CC", f"{toolchain().command[0]} -mno-avx512f")
    return "native"


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_small_and_thin_products(target, dtype):
    rng = np.random.default_rng(1)
    shapes = [rng.choice(SIDES, 3).tolist() for _ in range(400)]
    shapes += [*itertools.permutations((1, 4, 9000)), *itertools.permutations((8, 600, 1200))] * 2
    cases = [(shape, BATCHES[rng.integers(len(BATCHES))]) for shape in shapes]
    assert check(cases, dtype, target) >= {"outer", "dots"}


LARGE = [((300, 410, 290), ((), ()))] * 6 + [((260, 330, 400), ((2, 1), (2,)))]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_large_products_can_go_to_numpys_blas(dtype):
    if not np.show_config("dicts")["Build Dependencies"]["blas"]["found"]:
        pytest.skip("this NumPy has no BLAS")
    assert check(LARGE, dtype, blas=find_blas()._replace(thread_count=0)) == {"blas"}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_large_products_need_no_blas(dtype, target, monkeypatch):
    """With every remainder of rows, columns and depth that a panel can leave."""
    monkeypatch.setattr(_products, "_MIN_LARGE_VOLUME", 0)
    monkeypatch.setenv("PULLBACK_NUM_THREADS", "3")
    shapes = [(48 + i, 48 + 3 * i, 48 + 7 * i) for i in range(33)] * 3 + [(50, 1100, 530)] * 4
    cases = [(shape, BATCHES[i % len(BATCHES)]) for i, shape in enumerate(shapes)]
    assert check(cases, dtype, target, Blas()) == {"blocked"}


@pytest.mark.parametrize("m, k, n", [(7, 40, 11), (211, 203, 205)])
def test_nan_and_infinity_reach_only_their_own_rows_and_columns(m, k, n):
    a, b = np.ones((m, k)), np.ones((k, n))
    a[-1, 3], b[-1, 0], a[2, -1] = np.nan, np.inf, 0
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None] * b).sum(axis=1)
    for got in Builder().matmul(a, b).matmul(a, np.asfortranarray(b)).run():
        np.testing.assert_array_equal(got, expected)


def test_a_product_adds_to_what_a_loop_wrote():
    a, b, c = np.random.default_rng(0).normal(size=(3, 9, 9))
    (got,) = Builder().matmul(a, b, plus=c).run()
    np.testing.assert_allclose(got, a @ b + c, atol=1e-13)
