"""Functions that are written once, for `xp` as NumPy's names in any of the three libraries."""

import numpy as np

import pullback as pb


def normal(*shape, seed=0, dtype="f8"):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=shape) + (1j * rng.normal(size=shape) if "c" in dtype else 0)
    return values.astype(dtype)


def layer(xp, params, x, *, power=2):
    """Containers both ways, a setting, an unused argument and an integer result."""
    y = xp.tanh(x @ params["w"] + params["b"])
    return {"y": y**power, "more": (xp.sin(x).sum(), xp.argmax(y))}


def layer_arguments():
    return {"w": normal(3, 2), "b": normal(2, seed=1), "unused": normal(2)}, normal(4, 3, seed=2)


def scalar(xp, x):
    return (xp.sin(x) * x[[1, 2, 0],]).sum() * xp.exp(0.3 * x[0])


def of_complex(xp, z):
    return (abs(xp.exp(z) * xp.conj(z) + z) ** 2).sum()


def close(got, want, tolerance=1e-10):
    got, want = (pb.tree.flatten(x)[0] for x in (got, want))
    for a, b in zip(got, want, strict=True):
        a, b = (
            np.asarray(x.detach().resolve_conj() if hasattr(x, "resolve_conj") else x)
            for x in (a, b)
        )
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def summed(f):
    def loss(*args):
        result = f(*args, power=3)
        return result["y"].sum() * result["more"][0]

    return loss


X, V, ROWS = normal(3), normal(3, seed=1), normal(4, 3, seed=2)
OUR_TRANSFORMS = {
    "value": lambda f: f(pb.tensor(X)),
    "grad": lambda f: pb.grad(f)(X),
    "jvp": lambda f: pb.jvp(f, (X,), (V,)),
    "hessian": lambda f: pb.hessian(f)(X),
    "third order": lambda f: pb.grad(lambda x: pb.hvp(f, (x,), (V,)) @ V)(X),
    "jvp of jvp": lambda f: pb.jvp(lambda x: pb.jvp(f, (x,), (V,))[1], (X,), (V,)),
    "vmap of grad": lambda f: pb.vmap(pb.grad(f))(ROWS),
    "grad of vmap": lambda f: pb.grad(lambda rows: pb.vmap(f)(rows) @ rows[:, 0])(ROWS),
    "checkpoint": lambda f: pb.grad(pb.checkpoint(f))(X),
    "jit": lambda f: [*map(pb.jit(pb.grad(f)), ROWS)],
    "pure": lambda f: [*map(pb.jit(pb.grad(f), pure=True), ROWS)],
    "grad of pure": lambda f: [*map(pb.grad(pb.jit(f, pure=True)), ROWS)],
    "scan": lambda f: pb.grad(lambda x: pb.fori_loop(0, 3, lambda _, x: x * f(x), x).sum())(X),
}
