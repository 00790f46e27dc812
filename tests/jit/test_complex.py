"""Complex values fuse as pairs of real ones, and keep NumPy's results."""

import numpy as np
import pytest

import pullback as pb
from jit.modes import assert_same, compiling_everything, fused
from pullback import extend
from pullback._compiler.algebra.complex_functions import ARITHMETIC, DOMAINS, ROUTINES

FUNCTIONS = sorted({*ARITHMETIC, *ROUTINES})


def normal(*shape, seed=0, dtype="c16"):
    return (
        np.random.default_rng(seed).standard_normal((*shape, 2)).view("c16")[..., 0].astype(dtype)
    )


def grid(parts, dtype):
    return np.stack(np.meshgrid(parts, parts), -1).astype(np.finfo(dtype).dtype).view(dtype).ravel()


def assert_like_numpy(got, want, epsilons=8):
    """Finite values agree beside their modulus, and others part by part, as do exact zeros."""
    got = np.asarray(got)
    assert got.dtype == want.dtype
    if got.dtype == bool:
        return np.testing.assert_array_equal(got, want)
    limits = np.finfo(want.dtype)
    parts = [np.where(np.isfinite(x), abs(x), 0) for x in (want.real, want.imag)]
    slack = epsilons * (limits.eps * np.maximum(*parts) + limits.smallest_subnormal)
    for x, y in (got.real, want.real), (got.imag, want.imag):
        with np.errstate(invalid="ignore"):
            agree = (abs(x - y) <= slack) | (x == y) | (np.isnan(x) & np.isnan(y))
        assert agree.all(), (got[~agree], want[~agree])


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_ufuncs(interpreted, name, dtype):
    ufunc, limits = getattr(np, name), np.finfo(dtype)
    sizes = [0, 0.6, 0.8, 1, 3, np.inf]
    if name in ROUTINES and ufunc.nin == 1 and name not in ("expm1", "log1p"):  # NumPy's cancel
        sizes += [1e-9, 30, np.log(limits.max) + 0.2, limits.max, 3 * limits.smallest_subnormal]
    edges = grid([*sizes, *np.negative(sizes, dtype=float), np.nan], dtype)
    for z in normal(200, dtype=dtype), edges:
        args = [z, z[:, None]][: ufunc.nin]
        with np.errstate(all="ignore"):
            want = ufunc(*args)
        assert_like_numpy(fused(getattr(pb, name), *args), want, 40 if name == "power" else 8)


@pytest.mark.parametrize("name", ["sqrt", "log", "exp", "conjugate", "sin", "tanh"])
def test_a_signed_zero_chooses_the_side_of_a_cut(interpreted, name):
    z = grid([0.0, -0.0, 2, -2], "c16")
    with np.errstate(all="ignore"):
        got, want = fused(getattr(pb, name), z).numpy(), getattr(np, name)(z)
    np.testing.assert_array_equal(np.signbit(got.view(float)), np.signbit(want.view(float)))


@pytest.mark.parametrize("name", DOMAINS)
def test_ordinary_values_do_not_go_back_to_the_kernels(interpreted, name, monkeypatch):
    from pullback._compiler.piece import Piece

    monkeypatch.setattr(Piece, "_run_op_by_op", None)
    f, z = pb.jit(lambda *zs: getattr(pb, name)(*zs) * 2, pure=True), normal(50)
    for _ in range(2):
        got = f(*[z] * getattr(np, name).nin)
    assert_same(got, getattr(np, name)(*[z] * getattr(np, name).nin) * 2)


@pytest.mark.parametrize("n", [0, 1, 2, 3, 7, -1, -4, 0.5])
def test_whole_powers(interpreted, n):
    z = np.concatenate([normal(20), grid([0, 2, -1, np.inf, np.nan], "c16")])
    with np.errstate(all="ignore"):
        assert_like_numpy(fused(lambda z: pb.power(z, n), z), np.power(z, n))


def written(z, w):
    z = z.copy()
    z[1:, ::2] += w[:-1, 1::2] * 1j
    z[0] = 2.5
    z.imag[..., 1] = 7
    return z


PROGRAMS = {
    "views": lambda z, w: z.T.reshape(2, -1)[::-1, 1:4] * w[1, None, ..., 1:],
    "writes": written,
    "joins": lambda z, w: pb.concatenate([z * w, abs(w), pb.roll(z, 1, 1)], -1),
    "sums": lambda z, w: z.sum(0) * w.mean() + pb.cumsum(z, 1) + pb.trace(w),
    "parts": lambda z, w: pb.angle(z) * w.real + 1j * pb.conj(z).imag,
    "where": lambda z, w: pb.where(abs(z) > 1, pb.log(z), w.real) / (z - w),
    "casts": lambda z, w: z.astype("c8").astype("c16") * w.astype(bool) + pb.round(w, 2),
    "products": lambda z, w: (z @ w.conj().T) @ z.real + z @ w[0, :, None],
    "norms": lambda z, w: pb.linalg.norm(z, axis=1, keepdims=True) * pb.tanh(w),
}


def value_and_gradient(f):
    return pb.value_and_grad(lambda zs: (abs(f(*zs) - 0.3j) ** 2).sum())


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_and_their_gradients(interpreted, name):
    z, w = normal(4, 3).T, normal(3, 8, seed=1)[::-1, ::2]
    both = value_and_gradient(PROGRAMS[name])
    assert_same(pb.jit(both, pure=True)((z, w)), both((z, w)), 1e-6 if name == "casts" else 1e-11)
    got, want = fused(PROGRAMS[name], z, w), PROGRAMS[name](pb.tensor(z), pb.tensor(w)).numpy()
    assert_same(got, want)


def test_a_result_keeps_its_order_in_memory(interpreted):
    z = normal(4, 3, 5).transpose(2, 0, 1)
    assert pb.jit(lambda z: z * z + 1, pure=True)(z).numpy().strides == (z * z + 1).strides


def test_one_number(interpreted):
    assert pb.jit(lambda z: z * z + 1j, pure=True)(np.complex64(2j)).item() == -4 + 1j


def test_a_large_product_stays_with_blas(interpreted):
    z = normal(64, 64)
    assert "BLAS does better" in pb.jit(lambda z: z @ z * 2, pure=True).explain(z)


def test_a_rule_for_real_values_is_not_given_complex_ones(interpreted):
    @pb.op(pure=True, trusted=True, kind="elementwise")
    def power(z, *, xp):
        return z * xp.conj(z)

    z, f = normal(5), lambda z: power(z + 1)
    power.lower(lambda build, out, x: build.ufunc("multiply", x, x))
    assert "only for real values" in pb.jit(f, pure=True).explain(z)
    assert_same(pb.jit(f, pure=True)(z), abs(z + 1) ** 2 + 0j)

    @power.lower
    @extend.takes_complex
    def _(build, out, z):
        return build.ufunc("add", *(build.ufunc("square", x) for x in build.parts(z)))

    assert_same(fused(f, z), abs(z + 1) ** 2 + 0j)


@pytest.mark.parametrize(
    ("scalar", "holomorphic", "fuses"),
    [
        ("{z} * {z}", True, True),
        ("{z} * {z}", False, False),
        ("fabs({z} * {z})", True, False),
    ],
)
def test_a_scalar_expression_serves_if_it_is_holomorphic(interpreted, scalar, holomorphic, fuses):
    square = pb.op(lambda z: z * z, name="squared", scalar=scalar, holomorphic=holomorphic)
    z, f = normal(5), pb.jit(lambda z: square(z + 1), pure=True)
    assert ("not fused" not in f.explain(z)) == fuses
    assert_same(f(z), (z + 1) ** 2)


def test_a_loop_with_complex_values_is_native():
    def evolve(state, phases):
        def step(carry, phase):
            z, n = carry
            z = pb.cond(n % 2 == 0, lambda: z * pb.exp(1j * phase), lambda: z[::-1] / (1 + phase))
            z[n] += pb.asarray(np.array([1j, 2, 3 - 1j]))[n]
            return (z, n + 1), z.sum()

        (z, _), sums = pb.scan(step, (state, pb.tensor(0)), phases)
        return z + sums.sum()

    args, both = (normal(9), normal(3, 9, seed=1)), value_and_gradient(evolve)
    with compiling_everything(native=True):
        compiled = pb.jit(both, pure=True)
        assert_same(compiled(args), both(args))
        assert compiled.explain(args).count("one native loop") == 2
