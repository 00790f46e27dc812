"""Every ufunc and special function gives the CPU's answer on a GPU, at the edges too."""

import numpy as np
import pytest
import scipy.special

import pullback as pb
from devices.gaps import MISSING

inf, nan = np.inf, np.nan

REALS = [
    -inf, -1e30, -745.0, -50.5, -3.0, -2.5, -1.0, -0.3, -1e-10, -0.0, 0.0, 1e-30, 1e-10, 0.1, 0.3,
    0.999, 1.0, 1.0001, 2.0, 6.0, 39.5, 50.5, 95.0, 200.0, 720.0, 1e5, 1e17, 1e30, inf, nan,
]  # fmt: skip
COMPLEX = [
    0j,
    1e-3 + 1e-3j,
    -2 + 0j,
    complex(-2, -0.0),
    1 + 0j,
    2j,
    -2j,
    0.3 - 0.4j,
    -3 + 4j,
    3 + 0j,
]
INTEGERS = [-(2**63) + 1, -(2**32), -100, -8, -1, 0, 1, 2, 7, 8, 33, 64, 70, 2**32 + 1, 2**53 + 1]
TOLERANCES = {np.float16: 3e-3, np.float32: 1e-4, np.float64: 1e-10}

UFUNCS = sorted(
    {
        twin.__name__
        for twin in (getattr(np, name, None) for name in dir(pb))
        if isinstance(twin, np.ufunc) and not twin.signature
    }
)
SPECIAL = [
    name
    for name in pb.special.__all__
    if isinstance(getattr(scipy.special, name, None), np.ufunc)
    and getattr(scipy.special, name).__name__ == name
    and name not in MISSING.split()
]

ALONE = ["f8", "f4", "c16", "i8"]
PAIRS = [(dtype, dtype) for dtype in ALONE]
MORE_ALONE = ["f2", "c8", "u8", "i4", "i1", "u1", "?"]
MORE_PAIRS = [
    *((dtype, dtype) for dtype in MORE_ALONE),
    *[("i8", "u8"), ("u8", "i1"), ("i1", "u1"), ("f4", "i8"), ("f2", "i1"), ("f4", "i4")],
    *[("c8", "f8"), ("?", "i1"), ("f4", 0.1), (2, "f4"), ("u1", 300), ("u1", -1), ("i1", 2.5)],
    *[("?", 2), ("f4", 1j), ("c16", 2), ("c16", -1), ("i8", -1), ("f2", 3)],
]

UNSETTLED = {
    "lcm": lambda a, b: abs(a * 1.0) * abs(b * 1.0) > np.iinfo(np.result_type(a, b)).max,
    "reciprocal": lambda a: (a == 0) & (a.dtype.kind in "biu"),
    "spacing": lambda a: (a <= 0) & (a.itemsize < 8),
    "sinc": lambda a: (abs(a - np.rint(a.real)) < 0.01) & (abs(a) > 0.5),
    "binom": lambda n, k: k > 1e8,
    "poch": lambda z, m: m == -inf,
    **dict.fromkeys(("j0", "j1", "y0", "y1"), lambda x: abs(x) > 1e3),
}
"""Where the CPU's answer is an overflow, rounding or a quirk, and so is no standard."""


def edge_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array(
            [n for n in (*INTEGERS, limits.max) if limits.min < n <= limits.max or not n], dtype
        )
    return np.array({"b": [False, True], "f": REALS, "c": COMPLEX}[dtype.kind]).astype(dtype)


def differences(function, name, operands, gpu):
    """Compare on every combination of the arrays' elements. Other operands are Python numbers."""
    grids = iter(np.meshgrid(*(x for x in operands if isinstance(x, np.ndarray))))
    operands = [next(grids).ravel() if isinstance(x, np.ndarray) else x for x in operands]

    def on(device):
        given = [pb.tensor(x, device=device) if isinstance(x, np.ndarray) else x for x in operands]
        found = function(*given)
        return [y.numpy() for y in (found if isinstance(found, tuple) else [found])]

    try:
        expected = on("cpu")
    except (TypeError, OverflowError):
        return
    except ValueError:
        with pytest.raises(ValueError, match="negative"):
            on(gpu)
        return
    for found, wanted in zip(on(gpu), expected, strict=True):
        assert found.dtype == wanted.dtype, [getattr(x, "dtype", x) for x in operands]
        if wanted.dtype.kind in "fc":  # a GPU flushes subnormal numbers of float32 to zero
            limits = np.finfo(wanted.dtype)
            slack = limits.eps * 8 if wanted.dtype.kind == "c" else limits.tiny
            wrong = ~np.isclose(found, wanted, TOLERANCES[limits.dtype.type], slack, True)
            if wanted.dtype.kind == "c":  # there are many ways to write a complex infinity
                wrong &= np.isfinite(found) | np.isfinite(wanted)
        else:
            wrong = found != wanted
        if name in UNSETTLED:
            wrong &= ~UNSETTLED[name](*operands)
        for i in np.flatnonzero(wrong)[:3]:
            at = [x[i] if isinstance(x, np.ndarray) else x for x in operands]
            yield f"{name}{tuple(at)} is {found[i]}, not {wanted[i]}"


def sweep(function, name, combinations, gpu):
    with np.errstate(all="ignore"):
        return [
            line
            for kinds in combinations
            for line in differences(
                function, name, [edge_values(k) if isinstance(k, str) else k for k in kinds], gpu
            )
        ]


@pytest.mark.parametrize("name", [*UFUNCS, "sinc", "isclose"])
def test_ufuncs(gpu, name, request):
    """A real GPU takes a second to compile each loop, so it is given the common dtypes."""
    is_simulated = "waits" in request.fixturenames
    if name == "isclose" or getattr(getattr(np, name), "nin", 1) == 2:
        combinations = PAIRS + MORE_PAIRS * is_simulated
    else:
        combinations = [(dtype,) for dtype in ALONE + MORE_ALONE * is_simulated]
    assert not sweep(getattr(pb, name), name, combinations, gpu)


@pytest.mark.parametrize("name", [*SPECIAL, "zeta"])
def test_special_functions(gpu, name):
    count = getattr(getattr(scipy.special, name), "nin", 2)
    few = [-1.0, 0.0, 1e-10, 0.3, 1.0, 2.0, 50.5, inf, nan]
    for dtype in ("f8", "f4"):
        values = np.array(few if count == 3 else REALS, dtype)
        assert not sweep(getattr(pb.special, name), name, [[values] * count], gpu)


CASES = {
    "1 // 0.1": lambda t: t([1.0]) // 0.1,
    "the gradient of 1 % b": lambda t: pb.grad(lambda b: t(1.0) % b)(t(0.1)),
    "the compiled gradient": lambda t: pb.jit(pb.grad(lambda b: (t(1.0) % b) * 2))(t(0.1)),
    "numbers alone": lambda t: t(0.0) + pb.floor_divide(1.0, 0.1),
    "small exponents": lambda t: t([2, -3]) ** t([5, 2]),
    "an exact square": lambda t: (t([-2 + 0j, 1j, 0j]) ** t(2.0)).imag == 0,
    "the gradient of z ** 3 at 0": lambda t: pb.grad(lambda z: (z**3).real.sum())(t([0j, 1j])),
    "a quotient of large values": lambda t: t([1e308 + 1e307j]) / t([1e308 + 1e307j]),
    "over infinity": lambda t: pb.stack([2 / t([inf + 1j]), pb.reciprocal(t([inf + 1j]))]),
    "the sign of infinity": lambda t: pb.sign(t([complex(-inf, 1), complex(1, inf)])),
    "complex expm1": lambda t: pb.expm1(t([1e-12 + 1e-12j])),
    "complex xlog1py": lambda t: pb.special.xlog1py(t([2j]), t([1e-12 + 2e-12j])),
    "rel_entr": lambda t: pb.special.rel_entr(t([1e300, 0.7]), t([1e-300, 0.7 + 1e-12])),
    "the slope of i0e": lambda t: pb.grad(lambda x: pb.special.i0e(x).sum())(t([30.0, 800.0])),
    "float to bool": lambda t: t([nan, 0.0, 1e-300]).astype(bool),
    "round": lambda t: pb.round(t([0.5, 2.675, 1e300, -1.5]), 2),
    "round an integer": lambda t: pb.round(t([25_000_001, -35_000_000, 7]), -7),
    "isclose to a number": lambda t: pb.isclose(t([0.1], "f4"), 0.1, rtol=0, atol=0),
    "isclose of integers": lambda t: pb.isclose(t([1, 2], "u1"), t([2, 1], "u1"), atol=1),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_cases(as_on_the_cpu, name):
    as_on_the_cpu(CASES[name])


def test_a_remainder_has_the_sign_of_the_divisor(gpu):
    assert (pb.arange(1.0, 1000, device=gpu) % 0.1).min().item() >= 0


def test_what_cupy_cannot_do_is_an_error(gpu):
    x = pb.tensor([2.0], device=gpu)
    with pytest.raises(pb.errors.MissingKernelError, match="q=1"):
        pb.special.zeta(x)
    with pytest.raises(OverflowError):
        pb.where(x > 0, x, 2**70)


def test_a_custom_op_may_pass_out_and_dtype(gpu):
    @pb.op(pure=True)
    def tenths(x, *, xp):
        out = xp.empty((3, *x.shape))
        xp.floor_divide(x, 0.1, out[0])
        xp.floor_divide(x, 0.1, out=out[1], dtype="f4")
        out[2] = xp.divmod(x, 0.1)[0]
        return out

    assert tenths(pb.tensor([1.0], device=gpu)).tolist() == [[9]] * 3
