"""Custom ops, replaced kernels, `explain` and the warning about recompiling."""

import numpy as np
import pytest

import pullback as pb
from jit.modes import assert_same, normal
from pullback._base.formulas import parse_expression


def softsign(**traits):
    calls = []

    @pb.op(**traits)
    def softsign(x):
        calls.append(x.shape)
        return x / (1 + np.abs(x))

    softsign.backward(lambda g, x: g / (1 + pb.abs(x)) ** 2)
    return softsign, calls


def test_a_custom_op_is_called_once_on_every_call(jit):
    op, calls = softsign()
    f = jit(pb.value_and_grad(lambda x: pb.sum(op(x * 2 + 1) * 3)))
    for seed in range(3):
        y = normal(4, seed=seed) * 2 + 1
        want = np.sum(y / (1 + abs(y)) * 3), 6 / (1 + abs(y)) ** 2
        assert_same(f(normal(4, seed=seed)), want)
    assert len(calls) == 3
    assert "call softsign: not fused, because it has no scalar expression" in f.explain(normal(4))


def test_a_scalar_expression_fuses(jit):
    op, calls = softsign(scalar="{x} / (1 + fabs({x}))")
    f, x = jit(lambda x: op(x * 2) + 1), normal(5).astype(np.float32)
    assert_same(f(x), 2 * x / (1 + abs(2 * x)) + 1, rtol=1e-6)
    assert (5,) not in calls
    assert "not fused" not in f.explain(x)


@pytest.mark.parametrize(
    ("text", "forward"),
    [
        ("1 - a - b * 2 / 4 / a", lambda a, b: 1 - a - b / 2 / a),
        ("-a * -b + .5e1f", lambda a, b: a * b + 5),
        (
            "a < 0 ? b : b > 0 && !(a > 1) ? 1 : 2",
            lambda a, b: np.where(a < 0, b, 2 - (b > 0) * (a <= 1)),
        ),
        (
            "(a > b) * fmax(a, sqrt(b)) + atan2(a, b)",
            lambda a, b: (a > b) * np.fmax(a, np.sqrt(b)) + np.arctan2(a, b),
        ),
    ],
)
def test_a_scalar_expression_means_what_it_does_in_c(jit, text, forward):
    op, a, b = pb.op(forward, scalar=text), normal(50), normal(50, seed=1)
    with np.errstate(invalid="ignore"):
        assert_same(jit(lambda a, b: op(a, b) + 1)(a, b), forward(a, b) + 1)


@pytest.mark.parametrize(
    "text", ["x; y", "system(x)", "x +", "(x", "x)", "y", "pow(x)", "x /* */", "1e999", "", "x[0]"]
)
def test_only_arithmetic_is_a_scalar_expression(text):
    with pytest.raises(ValueError, match=r"in place of|is not an input"):
        parse_expression(text, ("x",))


def test_an_op_that_shares_a_built_in_name_keeps_its_own_meaning(jit):
    impostor = pb.op(lambda x: x + 1, name="tanh", pure=True, kind="elementwise")
    assert_same(jit(lambda x: impostor(x * 2) * 3)(np.ones(2)), np.full(2, 9.0))


def test_an_op_with_several_outputs(jit):
    @pb.op
    def halves(x):
        return x[:2] * 2, x[2:] * 3

    halves.backward(lambda g, out: pb.concatenate([g[0] * 2, g[1] * 3 + 0 * out[1]]))
    f = jit(pb.grad(lambda x: pb.sum(halves(x + 1)[0] ** 2)))
    for seed in range(3):
        x = normal(5, seed=seed)
        assert_same(f(x), 8 * (x + 1) * [1, 1, 0, 0, 0])


def test_a_rule_on_raw_arrays_runs_anew(jit):
    @pb.op
    def sine(x):
        return np.sin(x)

    sine.backward(lambda g, x: np.asarray(g) * np.cos(np.asarray(x)))
    f = jit(pb.grad(lambda x: pb.sum(sine(x * 2))))
    for seed in range(3):
        assert_same(f(normal(3, seed=seed)), 2 * np.cos(2 * normal(3, seed=seed)))


def test_a_replaced_kernel_is_never_fused_away(jit):
    class Plugin:
        @pb.hookimpl
        def pullback_kernel(self, op, backend):
            return (lambda x: x * 0 + 7) if op.name == "tanh" else None

    f, plugin = jit(lambda x: pb.tanh(x * 2) + 1), Plugin()
    assert_same(f(np.zeros(2)), np.ones(2))
    pb.register_plugin(plugin)
    try:
        assert_same(f(np.zeros(2)), np.full(2, 8.0))
        assert "tanh: not fused, because its kernel has been replaced" in f.explain(np.zeros(2))
    finally:
        pb.unregister_plugin(plugin)
    assert_same(f(np.zeros(2)), np.ones(2))


def test_softmax_is_one_loop(jit):
    def softmax(x):
        e = pb.exp(x - pb.max(x, axis=1, keepdims=True))
        return e / pb.sum(e, axis=1, keepdims=True)

    _, loop = jit(softmax).explain(normal(4, 5)).splitlines()
    assert loop == "  loop [4, 5], 1 in, 1 out: row max, subtract, exp, row sum, divide"


def test_a_long_program_reuses_a_few_kernels(jit, compiler):
    def kernels(length):
        def chain(x):
            for _ in range(length):
                x = x * 0.9 + pb.sin(x)
            return pb.sum(x)

        jit(pb.grad(chain))(normal(4))
        return len({loop.signature for loop in compiler.plans[-1].steps})

    assert kernels(500) <= kernels(100) + 3 < 16


def test_checkpoint_saves_memory_inside(jit, compiler):
    w, x = pb.tensor(normal(8, 8) / 3), normal(64, 8)

    def block(h):
        for _ in range(6):
            h = pb.tanh(h @ w)
        return h

    def run(block):
        def loss(h):
            for _ in range(6):
                h = block(h)
            return pb.sum(h)

        return jit(pb.grad(loss))(x), compiler.plans[-1].arena_bytes

    (want, everything), (got, few) = run(block), run(pb.checkpoint(block))
    assert_same(got, want)
    assert few < 0.4 * everything


def test_a_value_that_escapes_a_checkpoint_is_still_there(compiler):
    kept = []
    block = pb.checkpoint(lambda x: kept.append(pb.exp(x)) or pb.sum(pb.sin(kept[0])))
    pb.jit(pb.grad(block))(np.zeros(2))
    assert_same(kept[0].detach(), np.ones(2))


def test_a_changing_number_compiles_nothing_new(compiler):
    rate = 0.5
    f = pb.jit(lambda x: x * rate + x / (rate + 7))
    before = len(compiler.plans)
    for rate in (0.5, 0.25, 3, 4.5):
        assert_same(f(np.ones(2)), np.full(2, rate + 1 / (rate + 7)))
    assert len(compiler.plans) == before + 1


def test_recompiling_earns_one_warning_that_names_the_cause(jit):
    f = jit(lambda x: x * 2 + 1)
    with pytest.warns(RuntimeWarning, match=r"again and again.*float64\[7\].*float64\[8\]") as seen:
        for n in range(1, 20):
            assert_same(f(np.ones(n)), np.full(n, 3.0))
    assert len(seen) == 1


def test_pure_says_why_its_python_runs_again(compiler):
    f = pb.jit(lambda x: x + 1 if x.sum() > 0 else x, pure=True)
    f(np.ones(2))
    assert "looks at a value that depends on its arguments" in f.explain(np.ones(2))


@pytest.mark.parametrize("has_rule", [False, True])
def test_a_shape_rule_lets_a_dead_call_go(compiler, has_rule):
    calls = []
    double = pb.op(lambda x: calls.append(1) or np.tile(x, 2), pure=True)
    if has_rule:
        double.shape(lambda x: ((2 * x.size,), x.dtype))
    f = pb.jit(lambda x: x * pb.sin(double(x)).size, pure=True)
    f(np.ones(2))
    calls.clear()
    assert_same(f(np.ones(2)), np.full(2, 4.0))
    assert len(calls) == (0 if has_rule else 1)
