"""`pullback.extend`, used as a third party would: by public names alone."""

import numpy as np
import pytest

import pullback as pb
from pullback import extend
from pullback.errors import RuleError, TrackingError

pure = pb.jit(pure=True)


def names(f, *args):
    return [equation.op.name for equation in extend.trace(f, *args).program.equations]


def test_it_traces_containers_of_any_dtype():
    def f(batch, *, scale):
        return {"picked": batch["x"][batch["at"]] * scale, "flags": ~batch["flags"], "n": 3}

    def batch(shift):
        return {"x": np.arange(4.0) + shift, "at": np.array([3, shift]), "flags": np.eye(2) > shift}

    traced = extend.trace(f, batch(0), scale=2.0)
    assert [x.dtype.kind for x in traced.program.input_types] == [*"fibf"]
    got = traced(batch(1), scale=10.0)
    assert (got["picked"].tolist(), got["flags"].all(), got["n"]) == ([40, 20], True, 3)


def test_a_captured_tensor_is_an_input_and_gets_its_gradient():
    w = pb.tensor([1.0, 2.0], requires_grad=True)
    traced = extend.trace(lambda x: (w * x).sum(), np.ones(2))
    assert len(traced.program.inputs) == 2
    (y,) = extend.evaluate(traced.program, traced.inputs(np.array([3.0, 4.0])))
    y.backward()
    assert w.grad.tolist() == [3, 4]


def test_a_write_is_undone_by_the_trace_and_made_by_a_call():
    total = pb.zeros(2)

    def add(x):
        total[...] += x

    traced = extend.trace(add, np.ones(2))
    assert total.tolist() == [0, 0]
    traced(np.ones(2)), traced(np.ones(2))
    assert total.tolist() == [2, 2]


def test_programs_of_one_structure_are_equal():
    a, b, c = (extend.trace(f, np.ones(2)).program for f in (pb.sin, lambda x: pb.sin(x), pb.cos))
    assert (a == b, hash(a) == hash(b), a == c) == (True, True, False)


def test_a_program_can_be_evaluated_on_other_things_than_tensors():
    program = extend.trace(lambda x, y: pb.sin(x) * y + 1, np.ones(2), np.ones(2)).program
    text = extend.evaluate(program, "xy", lambda e, xs: [f"{e.op.name}({', '.join(map(str, xs))})"])
    assert text == ["add(multiply(sin(x), y), 1)"]


def test_what_no_program_can_stand_for_is_refused_with_the_reason():
    with pytest.raises(TrackingError, match="looks at a value"):
        extend.trace(lambda x: x if x.sum() > 0 else -x, np.ones(2))
    with pytest.raises(TrackingError, match="Trace it again"):
        extend.trace(pb.sin, np.ones(2))(np.ones(3))


def test_a_rewritten_function_nests_with_transforms(jit):
    def sinh_for_sin(equation, operands):
        return [pb.sinh(*operands)] if equation.op.name == "sin" else equation.apply(operands)

    f, x = extend.rewrite(lambda x: pb.sin(2 * x), sinh_for_sin), np.array([0.1, 0.7])
    np.testing.assert_allclose(jit(pb.vmap(pb.grad(pb.grad(f))))(x), 4 * np.sinh(2 * x))
    np.testing.assert_allclose(jit(lambda x: pb.jvp(f, (x,), (x,))[1])(x), 2 * x * np.cosh(2 * x))


def test_a_shape_rule_spares_the_run_of_an_unused_op():
    runs = []
    doubled = pb.op(lambda x: runs.append(1) or np.repeat(x, 2), name="doubled", pure=True)
    doubled.shape(lambda x: ((2 * x.size,), x.dtype))
    assert pb.jit(lambda x: x * len(doubled(x)), pure=True)(np.ones(3)).tolist() == [6, 6, 6]
    assert not runs


def centring():
    op = pb.op(lambda x, *, xp: x - xp.mean(x), name="centred", pure=True, trusted=True)
    op.backward(x=lambda g: op(g))
    op.shape(lambda x: (x.shape, x.dtype))
    return op


def test_a_lowering_rule_joins_the_loops_round_it():
    centred = centring()

    @centred.lower
    def _(build, out, x):
        total = build.reduce("sum", x, range(len(x.shape)))
        return build.formula("x - total / n", out.dtype, x=x, total=total, n=out.size)

    f = pb.jit(pb.grad(lambda x: (centred(x * x) ** 2).sum()), pure=True)
    x = np.arange(6.0).reshape(2, 3)
    assert "centred" not in f.explain(x)
    np.testing.assert_allclose(f(x), 4 * x * (x * x - np.mean(x * x)))


def test_a_rule_may_decline_and_a_faulty_one_is_named():
    centred = centring()

    @centred.lower
    def _(build, out, x):
        if len(x.shape) > 1:
            raise extend.NotFusable("it takes vectors")
        return build.reshape(x, (7,))

    f = pb.jit(lambda x: centred(x + 1), pure=True)
    assert "centred: not fused, because it takes vectors" in f.explain(np.ones((2, 2)))
    with pytest.raises(RuleError, match="centred: its lowering rule failed"):
        pb.jit(lambda x: centred(x + 1), pure=True).explain(np.ones(2))


def test_a_failed_requirement_leaves_the_error_to_the_kernel():
    @pb.op(pure=True, fixed_shape=True)
    def checked_root(x):
        if (x < 0).any():
            raise ArithmeticError("negative")
        return np.sqrt(x)

    @checked_root.lower
    def _(build, out, x):
        build.require(build.ufunc("greater_equal", x, 0))
        return build.ufunc("sqrt", x)

    f = pb.jit(lambda x: checked_root(x + 1) * 2, pure=True)
    assert f(np.array([3.0, 8.0])).tolist() == [4, 6]
    with pytest.raises(ArithmeticError, match="negative"):
        f(np.array([3.0, -8.0]))


def test_a_partial_gradient_keeps_an_unused_nan_out():
    @pb.op(pure=True, trusted=True, fixed_shape=True)
    def head(x, *, xp):
        return x[:1].copy()

    head.backward(x=lambda g: extend.Selected(g, (slice(1),), ()))
    with np.errstate(invalid="ignore"):
        assert pb.grad(lambda x: head(pb.sqrt(x)).sum())(np.array([4.0, -1])).tolist() == [0.25, 0]
    assert names(head, np.ones(2)) == ["head"]


def lowered(forward, rule):
    op = pb.op(forward, name="mine", pure=True, fixed_shape=True)
    op.lower(rule)
    return pure(lambda x: op(x.copy()))


def test_a_write_to_a_numpy_argument_is_copied_back():
    def f(x):
        x[0] = 5
        return x.sum()

    extend.rewrite(f, extend.Equation.apply)(array := np.zeros(1))
    assert array[0] == 5  # as with jit


def test_a_sum_of_booleans_counts_them():
    f = lowered(
        lambda x: (x > 0).sum(), lambda b, out, x: b.reduce("sum", b.ufunc("greater", x, 0), [0])
    )
    assert f(np.ones(3)) == 3


def test_a_sum_of_small_integers_widens():
    f = lowered(lambda x: x.sum(), lambda b, out, x: b.reduce("sum", x, [0]))
    assert f(np.full(3, 100, np.int8)) == 300


def test_a_rule_may_use_numpys_scalars():
    f = lowered(lambda x: x * np.sqrt(2), lambda b, out, x: b.ufunc("multiply", x, np.sqrt(2)))
    assert "not fused" not in f.explain(np.ones(3))


def test_a_shape_rule_does_not_hide_the_order_in_memory():
    op = pb.op(lambda x: np.array(x, order="F"), name="fortran", pure=True, fixed_shape=True)
    op.shape(lambda x: (x.shape, x.dtype))
    f = pure(lambda x: op(x).ravel(order="K"))
    assert f(pb.arange(4.0).reshape(2, 2)).tolist() == [0, 2, 1, 3]


def test_a_bare_tensor_from_apply_is_refused():
    f = extend.rewrite(lambda x: 2 * x, lambda equation, operands: equation.apply(operands)[0])
    with pytest.raises((TypeError, ValueError), match="sequence"):
        f(np.ones((1, 2)))


@pytest.mark.parametrize(
    "rule",
    [
        lambda b, out, x: x * x,
        lambda b, out, x: b.take(x, [0]),
        lambda b, out, x: b.ufunc("sine", x),
        lambda *_: None,
    ],
)
def test_a_faulty_rule_is_named_even_with_no_shape_rule(rule):
    with pytest.raises(RuleError, match="mine: its lowering rule failed"):
        lowered(lambda x: x * x, rule)(np.ones(3))


def test_evaluate_refuses_inputs_that_the_program_does_not_serve():
    program = extend.trace(pb.mean, np.ones(2)).program
    with pytest.raises(ValueError, match=r"float64\[2\], not float64\[4\]"):
        extend.evaluate(program, [pb.ones(4)])
    with pytest.raises(TrackingError, match="not tracked in the trace"):
        pb.grad(lambda x: extend.evaluate(program, [x])[0])(np.ones(2))
    positive = pb.op(lambda x: x[x > 0], name="positive", pure=True)
    with pytest.raises(ValueError, match="depends on values"):
        extend.trace(lambda x: pb.mean(positive(x)), np.array([1.0, -1, 4]))(np.ones(3))
