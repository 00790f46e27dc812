from functools import partial

import numpy as np
import pytest

import pullback as pb
from bridges.problems import (
    OUR_TRANSFORMS,
    ROWS,
    V,
    X,
    close,
    layer,
    layer_arguments,
    normal,
    of_complex,
    scalar,
    summed,
)
from pullback_bridges import from_jax, to_jax

jax = pytest.importorskip("jax")
jnp = jax.numpy


@pytest.fixture
def doubles():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.mark.parametrize("name", OUR_TRANSFORMS)
def test_their_function_under_our_transforms(name):
    transform = OUR_TRANSFORMS[name]
    close(transform(from_jax(partial(scalar, jnp))), transform(partial(scalar, pb)))


def transposed_twice(f):
    pull = jax.vjp(f, X)[1]
    return jax.linear_transpose(pull, f(X))((V,))


def scanned(f):
    return lambda x: jax.lax.scan(lambda x, _: (x * f(x), None), x, length=3)[0].sum()


THEIR_TRANSFORMS = {
    "grad": lambda f: jax.value_and_grad(f)(X),
    "jvp": lambda f: jax.jvp(f, (X,), (V,)),
    "hessian": lambda f: jax.hessian(f)(X),
    "compiled hessian": lambda f: jax.jit(jax.hessian(f))(X),
    "third order": lambda f: jax.jit(jax.jacrev(jax.jacfwd(jax.grad(f))))(X),
    "vmap of grad": lambda f: jax.jit(jax.vmap(jax.grad(f), 1))(ROWS.T),
    "grad of vmap": lambda f: jax.jit(jax.grad(lambda x: jax.vmap(f)(x) @ x[:, 0]))(ROWS),
    "transpose of vjp": transposed_twice,
    "scan": lambda f: jax.grad(scanned(jax.checkpoint(f)))(X),
}


@pytest.mark.usefixtures("doubles")
@pytest.mark.parametrize("name", THEIR_TRANSFORMS)
def test_our_function_under_their_transforms(name):
    transform = THEIR_TRANSFORMS[name]
    close(transform(to_jax(partial(scalar, pb))), transform(partial(scalar, jnp)))


@pytest.mark.usefixtures("doubles")
def test_containers_cross_both_ways():
    args = jax.tree.map(np.asarray, layer_arguments())  # which sorts the keys
    want = pb.grad(summed(partial(layer, pb)), (0, 1))(*args)
    close(pb.grad(summed(from_jax(partial(layer, jnp))), (0, 1))(*args), want)
    close(jax.jit(jax.grad(summed(to_jax(partial(layer, pb))), (0, 1)))(*args), want)


@pytest.mark.usefixtures("doubles")
def test_each_side_keeps_its_convention_for_complex_gradients():
    z, theirs, ours = normal(3, dtype="c16"), partial(of_complex, jnp), partial(of_complex, pb)
    pb.testing.check_grads(from_jax(jax.jit(theirs)), (z,), order=2)

    def second(f):
        return jax.jit(jax.value_and_grad(lambda z: (jax.grad(f)(z) @ z).real))(z)

    close(second(to_jax(ours)), second(theirs))


def test_single_precision_stays_single():
    x = X.astype("f4")
    assert pb.grad(from_jax(partial(scalar, jnp)))(x).dtype == np.float32
    widens = to_jax(lambda x: (x * np.arange(3.0)).sum())
    close(jax.jit(jax.grad(widens))(x), np.arange(3, dtype="f4"))


def test_a_function_that_cannot_run_on_made_up_values_needs_like():
    def factor(a):
        return pb.linalg.cholesky(a - pb.eye(2, dtype=a.dtype))

    a = np.diag([5, 10]).astype("f4")
    close(to_jax(factor)(a), np.diag([2, 3]).astype("f4"))
    with pytest.raises(np.linalg.LinAlgError, match="like="):
        jax.jit(to_jax(factor))(a)
    trace = jax.jit(jax.grad(lambda a: to_jax(factor, like=lambda a: a)(a).trace()))
    close(trace(a), np.diag([1 / 4, 1 / 6]).astype("f4"), 1e-6)
    with pytest.raises(TypeError, match="Correct `like`"):
        to_jax(factor, like=lambda a: a[0])(a)


def test_a_rule_of_first_order_serves_jax_grad():
    @pb.op
    def clip_gradient(x):
        return x

    clip_gradient.backward(lambda g: pb.clip(g, -1, 1))
    assert jax.grad(lambda x: 10 * to_jax(clip_gradient)(x))(2.0) == 1


def test_a_function_that_changes_is_refused():
    noisy = to_jax(lambda x: (x * pb.random.normal(size=3)).sum())
    with pytest.raises(pb.errors.RuleError, match="gave another result"):
        jax.grad(noisy)(X)
    scale = [2.0]
    x = pb.tensor(X, requires_grad=True)
    y = from_jax(lambda x: scale[0] * x @ x)(x)
    scale[0] = 3.0
    (first,) = pb.autograd.grad(y, x, create_graph=True)
    close(first.detach(), 4 * X)
    with pytest.raises(pb.errors.RuleError, match="gave another result"):
        first.sum().backward()


def test_a_tracer_in_our_closure_is_named():
    with pytest.raises(pb.errors.TrackingError, match=r"JAX tracks.*as an argument"):
        jax.grad(lambda w: to_jax(lambda x: pb.sum(x * w))(jnp.ones(2)))(jnp.ones(2))


def test_bfloat16_is_named():
    with pytest.raises(TypeError, match="bfloat16"):
        from_jax(lambda x: x.astype(jnp.bfloat16))(X)
    with pytest.raises(TypeError, match="bfloat16"):
        to_jax(pb.sin)(jnp.ones(3, jnp.bfloat16))
