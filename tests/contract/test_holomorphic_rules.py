"""`holomorphic=True` has the engine add the conjugates, whatever the op's outputs and the mode."""

import numpy as np
import pytest

import pullback as pb

Z = np.array([0.3 + 0.7j, -0.4 + 0.2j])
V = np.array([1 - 2j, 0.5 + 1j])


def forward(z, w, *, xp):
    return z * z * w, xp.exp(z), z.real > 0


def declared(**rules):
    op = pb.op(forward, name="pair", holomorphic=True, pure=True, kind=rules.pop("kind", None))
    op.backward(rules["joint"]) if "joint" in rules else op.backward(**rules)
    return op


def for_z(g, z, w):
    return g[0] * 2 * z * w + g[1] * pb.exp(z)


def for_w(g, z):
    return g[0] * z * z


OPS = {
    "joint": declared(joint=lambda g, z, w: (for_z(g, z, w), for_w(g, z))),
    "by input": declared(z=for_z, w=for_w),
    "elementwise": declared(z=for_z, w=for_w, kind="elementwise"),
    "raw": declared(z=lambda g, z, w: for_z(g, z, w).numpy(), w=lambda g, z: for_w(g, z).numpy()),
}
MODES = {
    "grad": lambda f, z: pb.grad(f)(z),
    "vmap": lambda f, z: pb.vmap(pb.grad(f))(pb.stack([z, 2 * z])),
    "jit": lambda f, z: pb.jit(pb.grad(f))(z),
    "jvp": lambda f, z: pb.jvp(f, (z,), (V if z.dtype.kind == "c" else V.real,))[1],
    "second": lambda f, z: pb.grad(lambda z: (pb.grad(f)(z) * V).real.sum())(z),
}


def loss(pair, used):
    return lambda z: sum((pair(z, z * (1 + 1j))[i] * V).imag.sum() for i in used)


@pytest.mark.parametrize("z", [Z, Z.real], ids=["complex", "real"])
@pytest.mark.parametrize(
    ("name", "mode"),
    [(n, m) for n in OPS for m in MODES if n != "raw" or m not in ("jvp", "second")],
)
def test_an_op_of_several_outputs_matches_the_same_arithmetic_written_out(name, mode, z):
    for used in [(0, 1), (1,)]:
        got = MODES[mode](loss(OPS[name], used), pb.tensor(z))
        want = MODES[mode](loss(lambda z, w: forward(z, w, xp=pb), used), pb.tensor(z))
        np.testing.assert_allclose(got, want, 1e-12)


def test_the_gradient_is_the_conjugate_of_the_derivative():
    gradient = pb.grad(lambda z: OPS["joint"](z, V)[0].real.sum())(Z)
    np.testing.assert_allclose(gradient, np.conj(2 * Z * V))
