"""The libraries in a race, each as one namespace `xp`, so that a workload is written once.

Beside functions with NumPy's names, a namespace has:

    name                   its key in CONTENDERS, for a workload that must spell something apart
    grad, value_and_grad   as in JAX
    second_order(f, x, v)  the value, the gradient and the Hessian's product with v
    loop(f, state, items)  `for item in items: state = f(state, item)`, as the library would have it
    add_to(x, index, y)    `x[index] += y`, in place where the library allows
    histogram(i, w, n)     the sums of the weights `w` in each of `n` bins
    to_index(x)            cast to int64
    asarray, to_host       from and to NumPy
    prepare(step)          compile a step, and have it return only once the work is done
"""

from functools import partial
from importlib import import_module
from types import SimpleNamespace

import numpy as np

SHARED_NAMES = """
    amin concatenate cos diagonal exp fft floor log logaddexp matmul max mean ones_like reshape
    round sin sqrt stack sum swapaxes tanh where zeros_like
""".split()  # noqa: SIM905


def namespace(module, **own):
    linalg = {
        name: getattr(module.linalg, name) for name in ("cholesky", "cross", "slogdet", "solve")
    }
    return SimpleNamespace(**{name: getattr(module, name) for name in SHARED_NAMES} | linalg | own)


def imperative(module, F):
    """What torch and pullback spell alike: Python loops, writes in place and `nn.functional`."""

    def loop(advance, state, items):
        for item in items:
            state = advance(state, item)
        return state

    def add_to(array, index, change):
        array[index] += change
        return array

    def conv_norm(x, w, gain, bias):
        y = F.conv2d(module.moveaxis(x, 3, 1), w, padding=1)
        return module.moveaxis(F.batch_norm(y, None, None, gain, bias, training=True), 1, 3)

    layers = {name: getattr(F, name) for name in ("relu", "embedding", "cross_entropy")}
    return {"loop": loop, "add_to": add_to, "conv_norm": conv_norm, **layers}


def scanned(scan, advance, state, items, **options):
    xs = None if isinstance(items, range) else items
    return scan(lambda state, x: (advance(state, x), None), state, xs, len(items), **options)[0]


def forward_over_reverse(library, f, x, v):
    (value, gradient), (_, product) = library.jvp(library.value_and_grad(f), (x,), (v,))
    return value, gradient, product


def waiting(step, wait):
    return lambda *args: (step(*args), wait())[0]


def use_torch(gpu, compiled=False):
    import torch

    torch.backends.cudnn.allow_tf32 = False  # as the others have it

    def grad(f):  # plain torch.autograd: less overhead than torch.func
        def df(x):
            x = x if x.requires_grad else x.detach().requires_grad_()
            return torch.autograd.grad(f(x), x, create_graph=True)[0]

        return df

    def value_and_grad(loss):
        loss = torch.compile(loss, fullgraph=True) if compiled else loss

        def step(params, *data):
            value = loss([p.requires_grad_() for p in params], *data)
            return value.detach(), torch.autograd.grad(value, params, materialize_grads=True)

        return step

    def second_order(f, x, v):
        value = f(x.requires_grad_())
        (gradient,) = torch.autograd.grad(value, x, create_graph=True)
        return value.detach(), gradient.detach(), torch.autograd.grad(gradient, x, v)[0]

    return namespace(
        torch, **imperative(torch, torch.nn.functional), max=torch.amax,
        amin=lambda x, axis: x.min(axis).values, copy=torch.clone, logsumexp=torch.logsumexp,
        gammaln=torch.lgamma, rsqrt=torch.rsqrt, to_index=torch.Tensor.long,
        histogram=lambda i, w, n: w.new_zeros(n).index_add(0, i, w),
        solve_lower=partial(torch.linalg.solve_triangular, upper=False),
        grad=torch.func.grad if compiled else grad, value_and_grad=value_and_grad,
        second_order=second_order, hessian=torch.func.hessian,
        asarray=partial(torch.tensor, device="cuda" if gpu else "cpu"),
        to_host=lambda x: x.detach().cpu().numpy(),
        prepare=lambda step: waiting(step, torch.cuda.synchronize) if gpu else step,
    )  # fmt: skip


def use_jax(gpu):
    import jax
    from jax import lax
    from jax import numpy as jnp
    from jax import scipy as jsp

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")  # as the others have it
    jax.config.update("jax_platforms", "cuda" if gpu else "cpu")

    def conv_norm(x, w, gain, bias):
        y = lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, ("NHWC", "OIHW", "NHWC"))
        return jax.nn.standardize(y, (0, 1, 2), epsilon=1e-5) * gain + bias

    def cross_entropy(logits, target):
        chosen = jnp.take_along_axis(logits, target[:, None], 1)[:, 0]
        return (jax.nn.logsumexp(logits, 1) - chosen).mean()

    def prepare(step):
        step = jax.jit(step)
        return lambda *args: jax.block_until_ready(step(*args))

    return namespace(
        jnp, loop=partial(scanned, lax.scan),
        add_to=lambda array, index, change: array.at[index].add(change),
        conv_norm=conv_norm, relu=jax.nn.relu, embedding=lambda index, table: table[index],
        cross_entropy=cross_entropy, copy=lambda x: x, logsumexp=jax.nn.logsumexp,
        gammaln=jsp.special.gammaln, solve_lower=partial(jsp.linalg.solve_triangular, lower=True),
        cholesky=partial(jnp.linalg.cholesky, symmetrize_input=False), rsqrt=lax.rsqrt,
        to_index=lambda x: x.astype(int), histogram=lambda i, w, n: jnp.bincount(i, w, length=n),
        grad=jax.grad, value_and_grad=jax.value_and_grad, hessian=jax.hessian,
        second_order=partial(forward_over_reverse, jax),
        asarray=jnp.asarray, to_host=np.asarray, prepare=prepare,
    )  # fmt: skip


def use_autograd(gpu):
    """HIPS autograd has only what `workloads.py` needs."""
    import autograd.numpy

    return SimpleNamespace(
        **{name: getattr(autograd.numpy, name) for name in SHARED_NAMES},
        grad=autograd.grad, value_and_grad=autograd.value_and_grad,
        asarray=np.asarray, to_host=np.asarray, prepare=lambda step: step,
    )  # fmt: skip


def use_ctypes(gpu):
    """The workload brings its own gradient, written by hand."""
    return SimpleNamespace(
        value_and_grad=lambda loss: None, asarray=np.asarray, to_host=np.asarray,
        prepare=lambda step: step,
    )  # fmt: skip


def use_pullback(gpu, jit=None, scan=None):
    """`jit` and `scan` hold the options of `pb.jit` and `pb.scan`, if those are to be used."""
    import pullback as pb
    from pullback_nn import functional
    from pullback_scipy import solve_triangular  # which runs on the CPU only

    pb.set_default_device("cuda" if gpu else "cpu")

    def prepare(step):
        step = step if jit is None else pb.jit(step, **jit)
        return waiting(step, import_module("cupy").cuda.Device().synchronize) if gpu else step

    spellings = imperative(pb, functional)
    if scan is not None:
        spellings["loop"] = partial(scanned, pb.scan, **scan)
    return namespace(
        pb, **spellings, rsqrt=lambda x: 1 / pb.sqrt(x),
        to_index=lambda x: x.astype(int), histogram=pb.bincount,
        copy=pb.copy, logsumexp=pb.special.logsumexp, gammaln=pb.special.gammaln,
        solve_lower=partial(pb.linalg.solve_triangular if gpu else solve_triangular, lower=True),
        grad=pb.grad, value_and_grad=pb.value_and_grad, hessian=pb.hessian,
        second_order=partial(forward_over_reverse, pb),
        asarray=pb.asarray, to_host=pb.Tensor.numpy, prepare=prepare,
    )  # fmt: skip


CONTENDERS = {  # the part before any "-" is the module it needs
    "torch": use_torch,
    "torch-compile": partial(use_torch, compiled=True),
    "jax": use_jax,
    "autograd": use_autograd,
    "ctypes": use_ctypes,
    "pullback": use_pullback,
    "pullback-jit": partial(use_pullback, jit={}),
    "pullback-pure": partial(use_pullback, jit={"pure": True}),
    "pullback-scan": partial(use_pullback, jit={"pure": True}, scan={}),
    "pullback-scan-nojit": partial(use_pullback, scan={}),
    "pullback-checkpoint": partial(use_pullback, jit={"pure": True}, scan={"checkpoint": True}),
}


def use(name, gpu=False):
    xp = CONTENDERS[name](gpu)
    xp.name = name
    return xp
