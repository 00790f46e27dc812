import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback.errors import RuleError, TrackingError

X = np.array([0.3, -0.7, 1.1])
V = np.array([1.0, 2.0, -0.5])


def slope(f, x=X, v=V):
    return pb.jvp(f, (x,), (v,))[1]


def central_difference(f, x, v, h=1e-6):
    return (np.asarray(f(pb.tensor(x + h * v))) - np.asarray(f(pb.tensor(x - h * v)))) / (2 * h)


def cube_op(**traits):
    cube = pb.op(lambda x: x**3, name="cube", **traits)
    cube.backward(lambda g, x: g * 3 * x**2)
    return cube


def test_nested_containers_and_aux():
    def f(p, scale):
        return {"y": pb.sin(p["a"]) * p["b"][0] * scale, "n": 7.0}, "note"

    out, tangent, aux = pb.jvp(
        f, ({"a": X, "b": [2.0]}, 3.0), ({"b": [1.0], "a": V}, 0.0), has_aux=True
    )
    assert_allclose(out["y"], 6 * np.sin(X))
    assert_allclose(tangent["y"], 6 * np.cos(X) * V + 3 * np.sin(X))
    assert (tangent["n"], aux) == (0, "note")
    assert not out["y"].requires_grad
    assert not tangent["y"].requires_grad


def test_float32_stays_float32_beside_a_python_float():
    x = X.astype(np.float32)
    out, tangent = pb.jvp(lambda x, s: x * s, (x, 2.0), (V, 1.0))
    assert out.dtype == tangent.dtype == np.float32
    assert_allclose(tangent, 2 * V + X, rtol=1e-6)


@pytest.mark.parametrize("outer", ["forward", "reverse"])
@pytest.mark.parametrize("inner", ["forward", "reverse"])
def test_no_perturbation_confusion(outer, inner):
    d = {"forward": lambda f, x: slope(f, x, 1.0), "reverse": lambda f, x: pb.grad(f)(x)}
    assert d[outer](lambda x: x * d[inner](lambda y: x + y, x), 1.5) == 1
    assert d[outer](lambda x: d[inner](lambda y: x * y * y, x), 1.5) == 6


def test_backward_through_the_tangent_and_through_the_direction():
    w, v = pb.tensor(X, requires_grad=True), pb.tensor(V, requires_grad=True)
    slope(lambda x: pb.sin(x * w), np.ones(3), V).sum().backward()
    assert_allclose(w.grad, V * (np.cos(X) - X * np.sin(X)))
    slope(pb.sin, X, v).sum().backward()
    assert_allclose(v.grad, np.cos(X))


def test_under_no_grad_it_works_and_records_nothing():
    w = pb.tensor(X, requires_grad=True)
    with pb.no_grad():
        tangent = slope(lambda x: x * x * w, w, V)
    assert_allclose(tangent, 2 * X * X * V)
    assert not tangent.requires_grad


@pytest.mark.parametrize("traits", [{}, {"kind": "elementwise"}, {"pure": True}])
def test_a_backward_rule_alone_gives_every_order(traits):
    cube = cube_op(**traits)
    assert_allclose(slope(cube), 3 * X**2 * V)
    assert_allclose(slope(lambda x: slope(cube, x)), 6 * X * V**2)
    assert_allclose(pb.grad(lambda x: slope(cube, x).sum())(X), 6 * X * V)


def test_an_op_with_several_inputs_and_outputs():
    @pb.op
    def polar(r, angle):
        return r * np.cos(angle), r * np.sin(angle), np.argsort(angle)

    @polar.backward
    def _(g, out, r, angle):
        return g[0] * pb.cos(angle) + g[1] * pb.sin(angle), g[1] * out[0] - g[0] * out[1]

    _, (dx, dy, dn) = pb.jvp(polar, (2.0, X), (1.0, V))
    assert_allclose(dx, np.cos(X) - 2 * np.sin(X) * V)
    assert_allclose(dy, np.sin(X) + 2 * np.cos(X) * V)
    assert_allclose(dn, [0, 0, 0])


def test_a_tangent_rule_is_used_and_checked():
    cube = cube_op()
    cube.tangent(lambda tangents, out, x: tangents[0] * 5)
    assert_allclose(slope(cube), 5 * V)
    cube.tangent(lambda tangents, out, x: tangents[0][:2])
    with pytest.raises(RuleError, match=r"cube.*shape \(2,\)"):
        slope(cube)


def test_a_raw_rule_is_an_error_and_never_zero():
    raw = pb.op(lambda x: x**3, name="raw_cube")
    raw.backward(lambda g, x: g.numpy() * 3 * x.numpy() ** 2)
    assert_allclose(pb.grad(lambda x: raw(x).sum())(X), 3 * X**2)
    with pytest.raises(RuleError, match="raw_cube"):
        slope(raw)
    with pytest.raises(RuleError, match="raw_cube"):
        pb.hvp(lambda x: raw(x).sum(), (X,), (V,))


@pytest.mark.parametrize("kind", [None, "elementwise", "linear"])
def test_a_missing_rule_is_an_error(kind):
    with pytest.raises(RuleError, match="bare has no backward rule"):
        slope(pb.op(lambda x: 2 * x, name="bare", kind=kind))


def test_a_plugins_backward_rule_decides_forward_mode_too():
    class Plugin:
        @pb.hookimpl
        def pullback_rule(self, op, kind):
            if (op.name, kind) == ("sum", "backward"):
                return lambda g, x: 2 * g * pb.ones_like(x)

    pb.register_plugin(plugin := Plugin())
    try:
        assert_allclose(slope(pb.sum), 2 * V.sum())
    finally:
        pb.unregister_plugin(plugin)


def test_writes_and_constant_parts():
    def f(x):
        rows = pb.ones((3, 3))
        for i in range(2):
            rows[i] = rows[i - 1] * x
        rows[0, 0] = 5
        x[1] = 4
        return pb.concatenate([rows.ravel(), x, np.arange(2)])

    x, v = X.copy(), V.copy()
    assert_allclose(slope(f, x, v), central_difference(f, X, V), atol=1e-8)
    assert_allclose([x, v], [X, V])


def test_an_unused_nan_passes_nothing_on():
    with np.errstate(invalid="ignore"):
        tangent = slope(lambda x: pb.where(x > 0, pb.sqrt(x), 0.0))
    assert_allclose(tangent, np.where(X > 0, 0.5 * V / np.sqrt(abs(X)), 0))


def with_a_zero_written(x):
    x = x * x
    x[1] = 0
    return x


@pytest.mark.parametrize(
    "with_zeros",
    [
        lambda x: pb.where(x > 0, x, 0.0),
        lambda x: (2 * pb.where(x > 0, x, 0.0) + pb.where(x > 1, x, 0.0))[::-1],
        lambda x: pb.concatenate([x * x, np.zeros(2)]).reshape(5, 1).sum(1),
        with_a_zero_written,
    ],
)
def test_a_constant_at_a_singularity_does_not_make_the_modes_differ(with_zeros):
    def f(x):
        return pb.sqrt(with_zeros(x)).sum()

    assert_allclose(slope(f), central_difference(f, X, V), rtol=1e-6)
    assert_allclose(pb.jacobian(f, mode="forward")(X), pb.grad(f)(X), equal_nan=False)
    curvature = central_difference(pb.grad(f), X, V)
    assert_allclose(pb.hvp(f, (X,), (V,)), curvature, atol=1e-6)
    assert_allclose(pb.grad(lambda x: slope(f, x))(X), curvature, atol=1e-6)


def test_a_real_singularity_still_shows():
    assert np.isnan(slope(lambda x: pb.sqrt(x) ** 2, 0.0, 1.0).item())


@pytest.mark.parametrize(
    "f",
    [pb.exp, pb.abs, pb.conj, pb.real, lambda z: z * pb.conj(z) + z, lambda z: z.real * 2j * z],
)
def test_complex(f):
    z, v = X + 1j * V, V - 2j * X
    assert_allclose(slope(f, z, v), central_difference(f, z, v), atol=1e-7)


@pytest.mark.parametrize(
    ("primals", "tangents", "error", "message"),
    [
        ((X,), (V[:2],), ValueError, r"\(3,\).*\(2,\)"),
        ((X,), (1.0,), ValueError, r"\(3,\).*\(\)"),
        ((X,), (V, V), ValueError, "structure"),
        (({"a": X},), ({"b": V},), ValueError, "structure"),
        (X, V, TypeError, "tuples"),
        ((X,), (None,), TypeError, "None"),
        ((X,), (V * 1j,), TypeError, "complex"),
        ((np.arange(3),), (V,), TypeError, "int64"),
    ],
)
def test_bad_tangents(primals, tangents, error, message):
    with pytest.raises(error, match=message):
        pb.jvp(pb.sin, primals, tangents)


def test_escapes_are_errors():
    with pytest.raises(TrackingError, match="jvp is differentiating"):
        slope(lambda x: x * x[0].item())
    leaked = []
    slope(lambda x: leaked.append(x * 2) or x)
    with pytest.raises(TrackingError, match="escaped"):
        leaked[0].sum().backward()
