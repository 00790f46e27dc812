"""Right ops pass, and what could not be checked never reads as passed."""

import numpy as np
import pytest

import pullback as pb
from conformance.kit import plugin_of, run
from pullback.errors import PluginError
from pullback.testing import Case, booleans, complexes, integers, reals
from pullback.testing._checks import CHECKS

EVERY_CHECK = set(CHECKS) - {"agreement"}


@pb.op(pure=True, scalar="{x} > 0 ? {x} + log1p(exp(-{x})) : log1p(exp({x}))")
def smooth_ramp(x, *, xp):
    return xp.log1p(xp.exp(x))


smooth_ramp.backward(x=lambda g, out: -g * pb.expm1(-out))


@pb.op(kind="bilinear", pure=True, holomorphic=True)
def scaled_rows(m, v, *, scale=1.0):
    return scale * m * v[..., None]


scaled_rows.backward(
    m=lambda g, v, scale: scale * g * v[..., None], v=lambda g, m, scale: scale * (g * m).sum(-1)
)
scaled_rows.tangent(
    lambda ts, out, m, v, scale: (
        (0 if ts[0] is None else scaled_rows(ts[0], v, scale=scale))
        + (0 if ts[1] is None else scaled_rows(m, ts[1], scale=scale))
    )
)
scaled_rows.batch(lambda mapped, m, v, scale: scaled_rows(m, v, scale=scale))
scaled_rows.shape(lambda m, v, scale: (m.shape, np.result_type(m.dtype, v.dtype)))


@pb.op(fixed_shape=True)
def sine_and_cosine(x):
    return np.sin(x), np.cos(x)


sine_and_cosine.backward(lambda g, out: g[0] * out[1] - g[1] * out[0])
sine_and_cosine.shape(lambda x: [(x.shape, x.dtype)] * 2)


class Sound:
    @pb.hookimpl
    def pullback_ops(self):
        return [smooth_ramp, scaled_rows, sine_and_cosine]

    @pb.hookimpl
    def pullback_cases(self):
        return [
            Case(smooth_ramp, reals(4)).but(reference=lambda x: np.logaddexp(x, 0)),
            Case(scaled_rows, reals(2, 3), complexes(2), scale=0.5),
            Case(sine_and_cosine, reals(3)),
        ]


@pytest.mark.parametrize("check", pb.testing.checks(Sound(), devices=["cpu"]), ids=str)
def test_a_sound_plugin_passes(check):
    try:
        check()
    except Exception as error:  # a skip is no pass
        pytest.fail(repr(error))


def logarithm(rule=lambda g, x: g / x, **traits):
    return pb.op(lambda x: np.log(x), name="ln", **traits).backward(x=rule)


def test_default_samples_find_the_domain():
    outcome = run(plugin_of(logarithm(holomorphic=True)))
    assert set(outcome.passed) == {*EVERY_CHECK, "complex"}
    assert not outcome.failed and not outcome.skipped


def test_default_samples_find_the_shape():
    op = pb.op(lambda a: a @ a, name="squared").backward(a=lambda g, a: g @ a.T + a.T @ g)
    assert run(plugin_of(op), only=["derivatives"]).passed == ["derivatives"]


def test_a_rule_for_reals_alone_is_pointed_out():
    outcome = run(plugin_of(logarithm()), quick=True)
    assert not outcome.failed
    assert "complex inputs too, and its rule is wrong at some" in outcome.skipped["complex"]


def test_the_manuals_first_op_passes_with_notes():
    special = pytest.importorskip("scipy.special")
    op = pb.op(lambda x: special.lambertw(x).real, name="lambertw")
    op.backward(lambda g, out, x: g / (x + pb.exp(out)))
    outcome = run(plugin_of(op))
    assert set(outcome.passed) == EVERY_CHECK - {"dtypes"} and not outcome.failed
    assert "float64 for float32" in outcome.skipped["widening"]
    assert "negative inputs too" in outcome.skipped["negative"]


def test_a_rule_that_writes_through_a_mask_is_legal():
    def rule(g, x):
        g[x < 0] *= 0.1
        return g

    op = pb.op(lambda x: np.where(x > 0, x, 0.1 * x), name="leaky").backward(x=rule)
    outcome = run(plugin_of(op), only=["derivatives", "vmap"])
    assert outcome.passed == ["derivatives"] and not outcome.failed
    assert "under vmap it has first order only" in outcome.skipped["vmap"]


def test_a_raw_rule_is_legal_and_first_order_only():
    op = logarithm(lambda g, x: g.numpy() / x.numpy())
    outcome = run(plugin_of(op, cases=[Case(op, reals(3, low=0.5))]))
    assert set(outcome.passed) == EVERY_CHECK and not outcome.failed
    assert outcome.skipped["orders"].startswith("ln: first order only")


def test_a_rule_that_ends_at_second_order_says_so():
    inverse = pb.op(lambda x: 1 / x).backward(x=lambda g, x: -g.numpy() / x.numpy() ** 2)
    op = logarithm(lambda g, x: g * inverse(x))
    outcome = run(
        plugin_of(op, cases=[Case(op, reals(3, low=0.5))]), only=["orders", "derivatives"]
    )
    assert outcome.passed == ["derivatives"]
    assert "order 2 only" in outcome.skipped["orders"]


@pytest.mark.parametrize("order", [0, 2])
def test_a_lowered_order_is_reported(order):
    op = logarithm()
    case = Case(op, reals(3, low=0.5)).but(order=order)
    outcome = run(plugin_of(op, cases=[case]), only=["orders", "derivatives"])
    assert f"checked to order {order}" in outcome.skipped["orders"]
    assert outcome.passed == ["derivatives"] * bool(order)


def test_an_op_within_a_rule_is_checked_through_it():
    inverse = pb.op(lambda x: 1 / x, name="inverse").backward(x=lambda g, out: -g * out * out)
    op = logarithm(lambda g, x: g * inverse(x))
    outcome = run(plugin_of(op, inverse, cases=[Case(op, reals(3, low=0.5))]), only=["orders"])
    assert outcome.skipped["orders"].startswith("inverse: its rule is checked to order 2")


def test_an_op_with_no_rule_is_reported():
    outcome = run(plugin_of(pb.op(lambda x: x * x, name="ruleless")), quick=True)
    assert "no backward rule for x" in outcome.skipped["rule"]
    assert "values" in outcome.passed and "derivatives" not in outcome.passed


def test_integer_and_boolean_inputs_pass_through():
    op = pb.op(lambda x, n, on: x * n.astype(x.dtype) * on, name="times")
    op.backward(x=lambda g, n, on: g * n * on)
    outcome = run(plugin_of(op, cases=[Case(op, reals(4), integers(4), booleans(4))]), quick=True)
    assert "derivatives" in outcome.passed and not outcome.failed and not outcome.skipped


def refuses(x):
    raise NotImplementedError("it has only a kernel")


@pytest.mark.parametrize(
    ("forward", "words"),
    [
        (lambda x, *, k: x * k, "setting 'k' has no default"),
        (lambda x: np.sqrt(x - 10), "RuntimeWarning"),
        (lambda x: x.reshape(7), "cannot reshape"),
        (lambda x: np.negative(x, out=x), "may not change its inputs"),
        (refuses, "only a kernel"),
    ],
)
def test_an_op_with_no_usable_samples_fails(forward, words):
    outcome = run(plugin_of(pb.op(forward, name="hard")))
    assert not outcome.passed
    assert outcome.failed["samples"].startswith("hard: not checked")
    assert words in outcome.failed["samples"] and "pullback_cases" in outcome.failed["samples"]


def test_an_op_that_runs_on_no_device_fails_though_it_has_a_case():
    op = pb.op(refuses)
    outcome = run(plugin_of(op, cases=[Case(op, reals(3))]))
    assert not outcome.passed and "not checked" in outcome.failed["samples"]


def test_an_input_that_no_case_varies_fails():
    op = pb.op(lambda a, b: a * b, name="times").backward(a=lambda g, b: g * b, b=lambda g: g)
    outcome = run(plugin_of(op, cases=[Case(op, reals(3), 2.0)]), only=["samples"])
    assert "no case differentiates b" in outcome.failed["samples"]


@pytest.mark.parametrize(("rest", "is_gap"), [((2.0, 3.0), True), ((2.0, reals(3)), False)])
def test_the_last_inputs_of_a_variadic_op_count_as_one(rest, is_gap):
    op = pb.op(lambda a, *rest: a + sum(rest), name="total")
    op.backward(lambda g, rest: (g,) * (1 + len(rest)))
    outcome = run(plugin_of(op, cases=[Case(op, reals(3), *rest)]), only=["samples"])
    assert ("no case differentiates rest[0]" in outcome.failed.get("samples", "")) == is_gap


def no_slope(g):
    raise pb.errors.RuleError("it is not smooth in b")


@pytest.mark.parametrize(("rule", "is_refusal"), [(no_slope, True), (lambda g: None, False)])
def test_an_input_whose_rule_refuses_needs_no_case(rule, is_refusal):
    op = pb.op(lambda a, b: a * b, name="times").backward(a=lambda g, b: g * b, b=rule)
    case = Case(lambda a: op(a, pb.ones(3)), reals(3))
    outcome = run(plugin_of(op, cases=[case]), only=["samples", "refusal"])
    assert ("samples" in outcome.failed) != is_refusal
    assert ("refuses a gradient for b" in outcome.skipped.get("refusal", "")) == is_refusal


def test_a_case_of_numbers_alone_checks_no_rule():
    op = logarithm()
    outcome = run(plugin_of(op, cases=[Case(op, 2.0)]), only=["samples"])
    assert "no case differentiates x" in outcome.failed["samples"]


def test_a_rule_that_is_not_written_yet_fails():
    assert "NotImplementedError" in run(plugin_of(logarithm(refuses))).failed["derivatives"]


def test_a_kernel_that_cannot_run_here_is_reported():
    op = logarithm()
    op.kernel("absent")(np.log)
    outcome = run(plugin_of(op), only=["kernel"])
    assert "for 'absent' is not checked: it is not installed" in outcome.skipped["kernel"]


def test_nothing_to_check_is_an_error():
    with pytest.raises(PluginError, match=r"nothing to check.*pullback_ops"):
        pb.testing.checks(plugin_of())
    with pytest.raises(PluginError, match="no op or case named 'tanh'"):
        pb.testing.checks(Sound(), ops=["tanh"])
    with pytest.raises(PluginError, match="pullback_cases gave 3, and not a Case"):
        pb.testing.checks(plugin_of(logarithm(), cases=[3]))
    with pytest.raises(PluginError, match=r"failed in .*ZeroDivisionError"):
        pb.testing.checks(plugin_of(cases=(1 / 0 for _ in range(1))))


def test_choosing_ops_and_a_quick_run():
    chosen = pb.testing.checks(Sound(), ops=["smooth_ramp"], devices=["cpu"], quick=True)
    names = ("values", "declarations", "linearity", "derivatives", "dtypes")
    assert list(map(str, chosen)) == [f"smooth_ramp-1-{name}-cpu" for name in names]


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: reals((2, 3)), TypeError, "one by one"),
        (lambda: reals(3, low=5), ValueError, "low < high"),
        (lambda: Case("tanh", reals(3)), TypeError, "an op or a function"),
        (lambda: Case(smooth_ramp, x=reals(3)), TypeError, "positional"),
        (lambda: Case(smooth_ramp).but(order=4), ValueError, "0 to 3"),
        (lambda: Case(smooth_ramp).but(tolerance=np.inf), ValueError, "finite"),
        (lambda: Case(smooth_ramp).but(without=["double"]), ValueError, "single"),
    ],
)
def test_a_malformed_case_is_refused(make, error, words):
    with pytest.raises(error, match=words):
        make()
