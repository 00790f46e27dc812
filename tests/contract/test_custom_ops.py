"""The contract's "Custom ops": `pb.op` and `check_grads`."""

import weakref

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import pullback as pb
from pullback.errors import RuleError
from pullback.testing import check_grads

POINT = np.array([0.5, 1.5])


def make_square(rule):
    square = pb.op(lambda x: x * x, name="my_square")
    square.backward(rule)
    return square


def test_a_forward_and_one_rule_give_every_order():
    @pb.op
    def lambertw(x):
        return scipy.special.lambertw(x).real

    @lambertw.backward
    def _(g, out, x):
        return g / (x + pb.exp(out))

    assert pb.grad(pb.grad(pb.grad(lambertw)))(0.0).item() == pytest.approx(9)
    check_grads(lambertw, (POINT,), order=3)


def test_only_the_wanted_rules_run_and_only_what_they_name_is_saved():
    ran, outputs = [], []

    @pb.op(pure=True)
    def source(x, *, xp):
        outputs.append(weakref.ref(result := x + 0))
        return result

    source.backward(x=lambda g: g)
    divide = pb.op(lambda a, b: a / b)
    divide.backward(a=lambda g, b: ran.append("a") or g / b, b=lambda g, a, b: ran.append("b"))
    a = pb.tensor(POINT, requires_grad=True)
    y = divide(source(a), pb.tensor(4.0))
    assert outputs[0]() is None
    y.backward()
    assert (ran, a.grad.tolist()) == (["a"], [0.25, 0.25])


def test_settings_reach_the_rule_as_they_were_at_the_call():
    @pb.op
    def scale(x, *, by=(2.0,)):
        return x * by[0]

    @scale.backward
    def _(g, out, x, *, by):
        return g * by[0]

    x, by = pb.tensor(1.0, requires_grad=True), [5.0]
    y = scale(x, by=by) + scale(x)
    by[0] = 0
    y.backward()
    assert x.grad.item() == 7


def test_several_inputs_and_outputs_with_broadcasting_and_casts():
    @pb.op
    def both(a, b, n):
        return a * b, a + b * n

    @both.backward
    def _(g, out, a, b, n):
        return g[0] * b + g[1], g[0] * a + g[1] * n, None

    check_grads(lambda a, b: both(a, b, 3), (POINT, np.ones((3, 1))), order=2)
    g = pb.grad(lambda a: both(a, np.ones((3, 1)), 3)[1].sum())(POINT.astype(np.float32))
    assert (g.tolist(), g.dtype) == ([3, 3], np.float32)


def test_a_backend_can_have_its_own_forward():
    double = pb.op(lambda x: x * 2)
    assert double(1.0).item() == 2
    double.kernel("numpy")(lambda x: x * 20)
    assert double(1.0).item() == 20


BROKEN = {
    "shape": lambda g, out, x: pb.ones(5),
    "too few axes": lambda g, out, x: g.sum(),
    "count": lambda g, out, x: (g, g),
    "type": lambda g, out, x: "gradient",
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_rule_names_the_op_and_changes_no_grad(fault):
    x, other = (pb.tensor(POINT, requires_grad=True) for _ in range(2))
    with pytest.raises(RuleError, match="my_square"):
        (make_square(BROKEN[fault])(x) * other).backward()
    assert x.grad is other.grad is None


def without_recording(g, x):
    with pb.no_grad():
        return 2 * g * x


RAW = {
    "numpy": lambda g, x: 2 * g.numpy() * x.numpy(),
    "asarray": lambda g, x: 2 * g * np.asarray(x),
    "native": lambda g, x: 2 * g * x.native(),
    "detach": lambda g, x: 2 * g * x.detach(),
    "no_grad": without_recording,
}


@pytest.mark.parametrize("how", RAW)
def test_a_rule_that_leaves_the_graph_serves_first_order_only(how):
    def f(x):
        return make_square(RAW[how])(x).sum()

    assert pb.grad(f)(POINT).tolist() == [1, 3]
    assert pb.vmap(pb.grad(f))(POINT).tolist() == [1, 3]
    compiled = pb.jit(pb.grad(f), pure=True)
    assert [compiled(POINT * k).tolist() for k in (1, 2)] == [[1, 3], [2, 6]]
    with pytest.raises(RuleError, match="my_square"):
        pb.grad(pb.grad(f))(1.0)
    with pytest.raises(RuleError, match="my_square"):
        pb.jvp(f, (1.0,), (1.0,))


def test_a_forward_may_not_hide_a_tracked_tensor():
    w = pb.tensor(2.0, requires_grad=True)
    for forward in (lambda x: x * w, lambda x: x * w.numpy(), lambda x: x * float(w)):
        with pytest.raises(RuleError, match=r"hiding.*closure"):
            pb.op(forward, name="hiding")(1.0)
    assert pb.op(lambda x: x * w.detach())(3.0).item() == 6
    with pytest.raises(RuleError, match="closure"):
        pb.op(lambda x, *, xp: x * w.numpy(), pure=True)(1.0)
    with pytest.raises(RuleError, match="setting 'by'"):
        pb.op(lambda x, *, by: x * by)(1.0, by=w)


def test_a_forward_may_differentiate_on_its_own():
    slope = pb.op(lambda x: pb.grad(lambda y: (y * y * y).sum())(x))
    assert_allclose(slope(POINT), 3 * POINT**2)


def test_a_forward_can_change_neither_its_input_nor_an_earlier_output():
    buffer, x = np.zeros(2), pb.tensor(POINT)
    refill = pb.op(lambda x: np.multiply(x, 2, out=buffer))
    first = refill(x)
    refill(x * 0)
    with pytest.raises(ValueError, match="read-only"):
        pb.op(lambda x: np.negative(x, out=x))(x)
    assert (first.tolist(), x.tolist()) == ([1, 3], [0.5, 1.5])


def test_an_unused_nan_does_not_come_back_through_a_custom_op():
    square = make_square(lambda g, x: 2 * g * x)
    assert pb.grad(lambda x: square(x)[1])(np.array([np.nan, 2.0])).tolist() == [0, 4]


WRONG = {
    "a little off": (lambda g, x: 2.001 * g * x, 1),
    "ignores g": (lambda g, x: 2 * x, 1),
    "not linear in g": (lambda g, x: 2 * abs(g) * x, 1),
    "nan": (lambda g, x: g * np.nan, 1),
    "none": (lambda g, x: None, 1),
    "shape": (BROKEN["shape"], 1),
    "raw": (RAW["numpy"], 2),
    "wrong slope": (lambda g, x: g * pb.op(lambda x: 2 * x).backward(x=lambda g: g)(x), 2),
}


@pytest.mark.parametrize("fault", WRONG)
def test_check_grads_finds_a_wrong_rule_at_its_order(fault):
    rule, order = WRONG[fault]
    args = (np.linspace(1, 2, 8),)
    if order > 1:
        check_grads(make_square(rule), args, order - 1, modes=["rev"])
    with pytest.raises(AssertionError, match=f"order {order}"):
        check_grads(make_square(rule), args, order, modes=["rev"])


def test_check_grads_finds_a_wrong_tangent_rule():
    square = make_square(lambda g, x: 2 * g * x)
    square.tangent(lambda tangents, out, x: 3 * tangents[0] * x)
    with pytest.raises(AssertionError, match="forward mode"):
        check_grads(square, (POINT,), order=1)


def test_check_grads_finds_a_missing_conjugate():
    check_grads(make_square(lambda g, x: 2 * g * x.conj()), (POINT + 1j,))
    with pytest.raises(AssertionError, match="order 1"):
        check_grads(make_square(lambda g, x: 2 * g * x), (POINT + 1j,))


def test_check_grads_takes_trees_and_refuses_to_check_nothing():
    tree = {"w": POINT.astype(np.float32), "b": [2.0], "n": 3}
    check_grads(lambda t: (t["w"] ** t["n"] * t["b"][0], t["w"] > 0), (tree,), order=3)
    with pytest.raises(ValueError, match="no floating"):
        check_grads(lambda n: n, (3,))


def test_a_rule_may_write_to_its_arguments():
    def rule(g, x):
        x *= 2
        g *= x
        return g

    x = pb.tensor(POINT, requires_grad=True)
    (x * 1 + make_square(rule)(x)).backward(create_graph=True)
    assert (x.tolist(), x.grad.tolist()) == ([0.5, 1.5], [2, 4])
    assert pb.autograd.grad(x.grad, x)[0].tolist() == [2, 2]


def test_a_float_arrives_as_an_array_and_promotes_nothing():
    scale = pb.op(lambda x, by: x * by.sum()).backward(x=lambda g, by: g * by.sum())
    value, g = pb.value_and_grad(lambda x: scale(x, 2.0))(np.float32(3))
    assert (value.dtype, g.item()) == (np.float32, 2)


def test_a_ufunc_serves_as_a_forward():
    erf = pb.op(scipy.special.erf).backward(x=lambda g, x: g * 2 / np.pi**0.5 * pb.exp(-x * x))
    check_grads(erf, (POINT,))


def test_an_input_that_is_no_array_points_to_settings():
    with pytest.raises(TypeError, match="setting"):
        pb.op(lambda x, mode: x)(1.0, "fast")


def test_a_reduction_with_a_gradient_of_too_many_axes_is_an_error():
    row_sums = pb.op(lambda x: x.sum(axis=1), name="row_sums")
    row_sums.backward(lambda g: g * pb.ones((3, 3, 3)))
    with pytest.raises(pb.errors.RuleError, match=r"row_sums.*\(3, 3, 3\)"):
        pb.grad(lambda x: row_sums(x).sum())(np.ones((3, 3)))
