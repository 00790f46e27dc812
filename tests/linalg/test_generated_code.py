"""The plans of small linear algebra, as real C and as real CUDA."""

import pytest
from numpy.linalg import LinAlgError

import pullback as pb
from jit.modes import assert_same, compiler  # noqa: F401
from jit.test_cuda_programs import compile, emulated  # noqa: F401
from linalg.small_cases import FUNCTIONS, matrix_for, warmed, without_lapack


def total(a):
    b = a[..., :1] * 2
    return sum(y.sum() for f in FUNCTIONS.values() for y in pb.tree.flatten(f(a, b))[0])


all_of_them = pb.value_and_grad(total)


def check(shape):
    a = matrix_for("cholesky", *shape)
    compiled = warmed(all_of_them, a)
    a[..., 0, -1] = a[..., -1, 0] = 1.5  # above the first pivot, so that rows are exchanged
    a[..., 0, 0], a[..., -1, -1] = 1, 1000
    a[..., 1:-1, 0] = 0
    assert_same(without_lapack(compiled, a), all_of_them(a), 1e-9)
    a[..., 0, :] = 0
    with pytest.raises(LinAlgError):
        compiled(a)


@pytest.mark.parametrize("shape", [(9, 2), (5,)], ids=["unrolled", "swept"])
def test_in_c(compiler, shape):  # noqa: F811
    check(shape)


@pytest.mark.parametrize("shape", [(9, 2), (4,)], ids=["unrolled", "swept"])
def test_in_cuda(compile, shape):  # noqa: F811
    class Cuda:
        @pb.hookimpl
        def pullback_compile(self, plan, backend):
            plans.append(plan)
            return compile(plan)

    plans, plugin = [], Cuda()
    pb.register_plugin(plugin, "cuda-on-host-arrays")
    try:
        check(shape)
    finally:
        pb.unregister_plugin(plugin)
    assert plans


@pytest.mark.parametrize("n", [2, 4], ids=["unrolled", "swept"])
def test_in_a_native_loop(compiler, n):  # noqa: F811
    def energy(stack):
        return pb.scan(lambda so_far, a: (so_far + total(a), None), 0.0, stack)[0]

    stack = matrix_for("cholesky", 2000, n)
    compiled = warmed(pb.value_and_grad(energy), stack)
    assert compiled.explain(stack).count("one native loop") == 2
    assert_same(without_lapack(compiled, stack), all_of_them(stack), 1e-9)
    stack[3, 0] = 0
    with pytest.raises(LinAlgError):
        compiled(stack)
