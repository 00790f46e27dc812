"""The CPU generator's cases, for any backend that stands in for `Builder.compile`."""

from functools import partial

import numpy as np

import pullback as pb
from jit import test_cpu_loops as loops
from jit.cpu_plans import Builder
from jit.modes import TakesEverything, assert_same
from pullback.compiler import Scatter


def several_rows_and_columns_at_once():
    """Layer norm's backward pass: rows reduced twice, with a column sum and a total beside them."""
    x = np.random.default_rng(0).integers(-3, 4, (700, 1030)).astype("f4")
    b = Builder().begin(x.shape)
    value = b.load(x)
    shifted = b.apply("subtract", value, b.row_reduce("min", value))
    y = b.apply("add", shifted, b.row_reduce("sum", shifted))
    b.reduce("sum", y, columns=True)
    b.reduce("max", y)
    columns, largest = b.end().run()
    shifted = x - x.min(axis=1, keepdims=True)
    y = shifted + shifted.sum(axis=1, keepdims=True)
    np.testing.assert_array_equal(columns, y.sum(axis=0))
    assert largest == y.max()


def more_scalars_than_a_kernel_takes():
    b = Builder()
    for first in (0, 300):
        total = b.begin((2,)).constant(np.float64(0))
        for n in range(first, first + 300):
            total = b.apply("add", total, b.scalar(n, "f8"))
        b.store(total)
        b.end()
    assert [y[1] for y in b.run()] == [sum(range(300)), sum(range(300, 600))]


CASES = {
    **{
        f"ops-{dtype}": partial(loops.test_every_op_at_every_pair_of_corners, dtype, "native")
        for dtype in loops.ALL_DTYPES
    },
    **{
        f"layouts-{n}": partial(loops.test_random_layouts_and_reductions, n, "native")
        for n in (0, 1)
    },
    **{f"softmax-{n}": partial(loops.test_softmax_in_three_passes, n) for n in (3, 128, 1001)},
    "casts": loops.test_every_cast,
    "constants": loops.test_constants_and_scalars_are_exact,
    "rounding": loops.test_a_product_is_rounded_before_it_is_added,
    "extremes": loops.test_extremes_propagate_nan_and_sums_start_from_plus_zero,
    "in-place": loops.test_a_loop_may_write_over_what_it_reads,
    "both-ways": several_rows_and_columns_at_once,
    "scalars": more_scalars_than_a_kernel_takes,
}


def is_for_the_host(plan):
    """Whether it assigns by index, which no plan for a GPU does: the last write must win."""
    instructions = (x for step in plan.steps for x in getattr(step, "body", ()))
    return any(isinstance(x, Scatter) and not x.accumulate for x in instructions)


def check_composed_functions(compile):
    """Complex values, special functions and work along an axis reach a backend as plain loops."""

    def loss(x):
        waves = pb.fft.fft(pb.exp(1j * x) / (2 + 1j * x))
        special = pb.special.gammaln(x) + pb.special.i0e(x) + pb.special.erfinv(x / 4)
        return pb.sum(abs(waves) * pb.cumsum(special, 1) * pb.sort(x))

    class Compiler(TakesEverything):
        @pb.hookimpl
        def pullback_compile(self, plan, backend):
            runners.append(compile(plan))
            return runners[-1]

    x, runners = np.random.default_rng(0).uniform(0.1, 3, (3, 5)), []
    step, plugin = pb.value_and_grad(loss), Compiler()
    pb.register_plugin(plugin, "compiler")
    try:
        assert_same(pb.jit(step, pure=True)(x), step(x))
    finally:
        pb.unregister_plugin(plugin)
    assert len(runners) == 1 and runners[0]
