import gc
import re
import weakref
from functools import partial
from pathlib import Path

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
from pullback_bridges import from_torch, to_torch

torch = pytest.importorskip("torch")
func = torch.func
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script.*:DeprecationWarning")


@pytest.mark.parametrize("name", OUR_TRANSFORMS)
def test_their_function_under_our_transforms(name):
    transform = OUR_TRANSFORMS[name]
    close(transform(from_torch(partial(scalar, torch))), transform(partial(scalar, pb)))


def backward_twice(f):
    x = torch.tensor(X, requires_grad=True)
    y = f(x)
    y += 1
    (first,) = torch.autograd.grad(y, x, create_graph=True)
    (first**2).sum().backward()
    return first, x.grad


x, v, rows = map(torch.tensor, (X, V, ROWS))
THEIR_TRANSFORMS = {
    "backward": backward_twice,
    "jvp": lambda f: func.jvp(f, (x,), (v,)),
    "hessian": lambda f: func.hessian(f)(x),
    "third order": lambda f: func.jacrev(func.jacrev(func.grad(f)))(x),
    "vmap of grad": lambda f: func.vmap(func.grad(f), 1)(rows.T),
    "grad of vmap": lambda f: func.grad(lambda rows: func.vmap(f)(rows) @ rows[:, 0])(rows),
    "compile": lambda f: torch.compile(lambda x: 2 * f(x), backend="eager")(x),
}


@pytest.mark.parametrize("name", THEIR_TRANSFORMS)
def test_our_function_under_their_transforms(name):
    transform = THEIR_TRANSFORMS[name]
    close(transform(to_torch(partial(scalar, pb))), transform(partial(scalar, torch)))


def test_containers_cross_both_ways():
    args = layer_arguments()
    want = pb.grad(summed(partial(layer, pb)), (0, 1))(*args)
    close(pb.grad(summed(from_torch(partial(layer, torch))), (0, 1))(*args), want)
    theirs = pb.tree.map(torch.tensor, args)
    close(func.grad(summed(to_torch(partial(layer, pb))), (0, 1))(*theirs), want)


def test_complex_gradients():
    z = normal(3, dtype="c16")
    pb.testing.check_grads(from_torch(partial(of_complex, torch)), (z,), order=2)
    ours, z = to_torch(partial(of_complex, pb)), torch.tensor(z, requires_grad=True)
    assert torch.autograd.gradcheck(ours, z, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(ours, z)


def network():
    torch.manual_seed(0)
    layers = torch.nn.Linear(3, 40), torch.nn.BatchNorm1d(40), torch.nn.Dropout()
    return torch.nn.Sequential(*layers).double()


def test_a_module_in_training_runs_once_for_a_gradient():
    module, twin = network().requires_grad_(False), network()
    torch.manual_seed(1)
    got = pb.grad(lambda x: (from_torch(module)(x) ** 3).sum())(ROWS)
    torch.manual_seed(1)
    given = rows.clone().requires_grad_()
    close(got, torch.autograd.grad((twin(given) ** 3).sum(), given))
    close(module[1].running_mean, twin[1].running_mean)


def test_a_function_that_changes_is_refused_where_it_must_run_again():
    noisy = from_torch(lambda x: torch.nn.functional.dropout(x.repeat(20) ** 3).sum())
    with pytest.raises(pb.errors.RuleError, match="gave another result"):
        pb.hessian(noisy)(X)
    ours = to_torch(lambda x: (x**3 * pb.random.normal(size=3)).sum())
    with pytest.raises(pb.errors.RuleError, match="gave another result"):
        func.hessian(ours)(x)


def test_parameters_get_their_gradients_or_an_error():
    module = network().eval()
    with pytest.raises(pb.errors.TrackingError, match="functional_call"):
        pb.grad(lambda x: from_torch(module)(x).sum())(ROWS)
    call = from_torch(partial(func.functional_call, module))
    params = {name: pb.from_dlpack(p.detach()) for name, p in module.named_parameters()}
    got = pb.grad(lambda params: (call(params, ROWS) ** 2).sum())(params)
    (module(rows) ** 2).sum().backward()
    close(got, {name: p.grad for name, p in module.named_parameters()})

    weight = pb.tensor(X, requires_grad=True)
    with pytest.raises(pb.errors.TrackingError, match="as an argument"):
        to_torch(lambda x: x * weight)(x.clone().requires_grad_())


@pytest.mark.parametrize(
    "use", [lambda w: w, pb.asarray, pb.from_dlpack, lambda w: torch.exp(w).numpy()]
)
@pytest.mark.parametrize("is_tracked", [False, True])
def test_a_parameter_in_our_closure_is_no_constant(use, is_tracked):
    weight = torch.nn.Parameter(v.clone())
    with pytest.raises(pb.errors.TrackingError, match=r"PyTorch tracks.*as an argument"):
        to_torch(lambda x: x * use(weight))(x.clone().requires_grad_(is_tracked))


def by_duals(f):
    with torch.autograd.forward_ad.dual_level():
        return f(torch.autograd.forward_ad.make_dual(x, v))


@pytest.mark.parametrize(
    "transform", [by_duals, *map(THEIR_TRANSFORMS.get, ["jvp", "vmap of grad"])]
)
def test_nor_is_what_a_transform_of_theirs_tracks(transform):
    with pytest.raises(pb.errors.TrackingError, match="PyTorch tracks"):
        transform(lambda w: to_torch(lambda x: pb.sum(x * w))(w))


def test_a_round_trip_has_second_derivatives():
    ours = partial(scalar, pb)
    close(pb.hessian(from_torch(to_torch(ours)))(X), pb.hessian(ours)(X))


def test_a_parameter_in_our_closure_serves_if_it_needs_no_gradient():
    weight = torch.nn.Parameter(v.clone())
    with torch.no_grad():
        close(to_torch(lambda x: x * weight)(x), X * V)
    close(func.grad(to_torch(lambda x: x @ weight.detach().numpy()))(x), V)


def test_a_sparse_gradient_crosses_dense():
    def looked_up(sparse):
        rows_of = from_torch(partial(torch.nn.functional.embedding, sparse=sparse))
        return pb.grad(lambda table: pb.sum(rows_of(np.array([1, 0, 1]), table) ** 2))(ROWS)

    close(looked_up(True), looked_up(False))


def detaching(backward):
    return lambda ctx, g: backward(ctx, g).detach()


@pytest.mark.parametrize("limited", [torch.autograd.function.once_differentiable, detaching])
def test_a_backward_of_first_order_gives_no_zeros(limited):
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        @limited
        def backward(ctx, g):
            return 3 * g * ctx.saved_tensors[0] ** 2

    cube = from_torch(lambda x: Cube.apply(x) + x * x)
    assert pb.grad(cube)(2.0) == 16
    for more in (pb.grad(pb.grad(cube)), lambda x: pb.jvp(cube, (x,), (1.0,))):
        with pytest.raises(pb.errors.RuleError, match="first derivatives in reverse mode only"):
            more(2.0)


def test_no_memory_is_shared():
    buffer, given = torch.zeros(3, dtype=torch.float64), pb.tensor(X, requires_grad=True)
    y = from_torch(lambda x: buffer)(given)
    from_torch(lambda x: x.mul_(2))(given).sum().backward()
    buffer += 1
    close((y.detach(), given.detach(), given.grad), (np.zeros(3), X, np.full(3, 2.0)))


def test_what_cannot_cross_is_named():
    with pytest.raises(TypeError, match="returned a float"):
        from_torch(lambda x: x.sum().item())(X)
    with pytest.raises(TypeError, match="bfloat16"):
        from_torch(lambda x: x.bfloat16())(X)
    with pytest.raises(TypeError, match="bfloat16"):
        to_torch(pb.sin)(x.bfloat16())
    with pytest.raises(TypeError, match=r"sparse_coo.*to_dense"):
        to_torch(pb.sin)(x.to_sparse())


def test_the_record_goes_with_the_result():
    kept = []

    def f(x):
        kept.append(weakref.ref(hidden := x.sin()))
        return hidden * hidden

    gc.disable()
    try:
        y = from_torch(f)(pb.tensor(X, requires_grad=True))
        assert kept[0]() is not None
        del y
        assert kept[0]() is None
    finally:
        gc.enable()


def test_the_manual_runs():
    page = (Path(__file__).parents[2] / "docs" / "bridges.md").read_text("utf-8")
    names = {}
    exec("\n".join(re.findall(r"^```py\n(.*?)^```", page, re.M | re.S)), names)
    assert names["gradients"].keys() == {"0.weight", "0.bias"}
