"""The vector functions keep the accuracy that the manual states."""

import math
import re
from functools import cache
from pathlib import Path

import mpmath
import numpy as np
import pytest

from jit.cpu_plans import TARGETS, Builder
from jit.modes import needs_compiler
from pullback_numpy._native._vectors import FUNCTIONS

pytestmark = needs_compiler

EXACT = ("rint", "floor", "ceil", "trunc", "sign", "sqrt", "absolute")
OF_TWO = ("power", "hypot", "arctan2", "fmod", "remainder", "floor_divide")
NAMES = sorted({*FUNCTIONS, *EXACT}.difference(OF_TWO))


@cache
def stated_ulps():
    manual = (Path(__file__).parents[2] / "docs" / "jit-cpu.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`.*`) \| ([\d.]+) \|$", manual, re.MULTILINE)
    return {name: float(ulps) for names, ulps in rows for name in re.findall(r"`(\w+)`", names)}


def arguments(dtype, count=20_000):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    special = [0, np.inf, np.nan, 0.5, 1, 1.5, 2.5, info.max, info.tiny, info.smallest_subnormal]
    edges = np.log([info.max, info.tiny, info.smallest_subnormal], dtype="f8")
    edges = np.concatenate([edges, edges / np.log(2)])
    parts = [
        special,
        2.0 ** np.arange(-60, 61),
        2.0**info.nmant + np.arange(-4, 4, 0.5),
        *(rng.uniform(0, limit, count) for limit in (1, 4, 100, 1e4, 2e6)),
        1 + rng.normal(0, 1e-3, count // 10),
        (edges[:, None] + rng.uniform(-2, 2, count // 50)).ravel(),
        np.pi / 2 * rng.integers(1, 5000, count // 4),  # where reducing the argument cancels
        np.pi / 2 * rng.integers(1, 600_000, count // 4),
    ]
    any_bits = np.frombuffer(rng.bytes(count * info.bits // 8), dtype)
    x = np.concatenate([*(np.asarray(p, dtype) for p in parts), any_bits])
    return np.concatenate([x, -x])


def evaluate(x, target):
    b = Builder()
    for name in NAMES:
        b.begin(x.shape).store(b.apply(name, b.load(x)))
        b.end()
    return dict(zip(NAMES, b.run(target), strict=True))


@cache
def results(dtype, target):
    x = arguments(dtype)
    return x, evaluate(x, target)


def reference(name, x):
    if name in ("erf", "erfc"):  # the C library's, sharpened on a sample by mpmath
        exact = np.array([getattr(math, name)(v) for v in x.tolist()], x.dtype)
        if x.dtype == np.longdouble:
            with mpmath.workdps(25):
                for i in np.flatnonzero(abs(x) < 6)[::40]:
                    sharp = getattr(mpmath, name)(float(x[i]))
                    exact[i] = np.longdouble(str(sharp)) if x[i] else exact[i]
        return exact
    return 1 / (1 + np.exp(-x)) if name == "expit" else getattr(np, name)(x)


def worst_ulps(name, x, got, *others):
    with np.errstate(all="ignore"):
        wide = x.astype(np.float64 if x.dtype == np.float32 else np.longdouble)
        exact = getattr(np, name)(wide, *others) if others else reference(name, wide)
        rounded = exact.astype(x.dtype)
        special = ~np.isfinite(rounded)
        np.testing.assert_array_equal(got[special], rounded[special])
        number = ~np.isnan(rounded)
        np.testing.assert_array_equal(np.signbit(got[number]), np.signbit(rounded[number]))
        ulp = np.spacing(np.minimum(abs(rounded), np.finfo(x.dtype).max * 0.75))
        return float((abs(got - exact) / ulp)[~special].max())


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("target", TARGETS)
def test_accuracy_and_special_values(target, dtype, name):
    if dtype == "f8" and np.finfo(np.longdouble).nmant == 52:
        pytest.skip("the reference needs a long double that is wider than a double")
    x, outputs = results(dtype, target)
    got = outputs[name]
    assert worst_ulps(name, x, got) <= (0.5 if name in EXACT else stated_ulps()[name])
    with np.errstate(all="ignore"):
        at_zero = reference(name, x[x == 0])
    np.testing.assert_array_equal(got[x == 0], at_zero)


def pairs(dtype, count=10_000):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    edges = [0, np.inf, np.nan, 0.1, 0.5, 1, 2, 3, 2.0**60, info.max, info.smallest_subnormal]
    edges = np.array([*edges, *np.negative(edges)], dtype)
    bases = np.exp(rng.normal(size=count) * rng.choice([1e-3, 0.3, 9], count))
    parts = [
        [x.ravel() for x in np.meshgrid(edges, edges)],
        rng.normal(size=(2, count)) * [[30], [1]],
        rng.integers(-99, 99, (2, count)) * 0.1,
        (bases, rng.uniform(-1.2, 1, count) * np.log(info.max) / np.log(bases)),
        np.frombuffer(rng.bytes(count * info.bits // 4), dtype).reshape(2, -1),
    ]
    return np.concatenate([np.asarray(part, dtype) for part in parts], axis=1)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("target", TARGETS)
def test_functions_of_two(target, dtype):
    if dtype == "f8" and np.finfo(np.longdouble).nmant == 52:
        pytest.skip("the reference needs a long double that is wider than a double")
    (x, y), b = pairs(dtype), Builder()
    for name in OF_TWO:
        b.begin(x.shape).store(b.apply(name, b.load(x), b.load(y)))
        b.end()
    for name, got in zip(OF_TWO, b.run(target), strict=True):
        if name in stated_ulps():
            assert worst_ulps(name, x, got, y) <= stated_ulps()[name], name
            continue
        with np.errstate(all="ignore"):
            want = getattr(np, name)(x, y)
        np.testing.assert_array_equal(got, want, err_msg=name)
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("target", TARGETS)
def test_whole_powers_roots_and_logarithms_are_exact(target, dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    powers = [(m, n, m**n) for m in range(-250, 250) for n in range(54) if abs(m**n) <= limit]
    m, n, whole = np.array(powers, dtype).T.copy()
    b = Builder().begin(m.shape)
    b.store(b.apply("power", b.load(m), b.load(n)))
    for name in "cbrt", "log10":
        b.store(b.apply(name, b.load(whole)))
    power, root, digits = b.end().run(target)
    np.testing.assert_array_equal(power, whole)
    np.testing.assert_array_equal(root[n == 3], m[n == 3])
    np.testing.assert_array_equal(digits[m == 10], n[m == 10])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_result_does_not_depend_on_its_neighbours(dtype):
    x, outputs = results(dtype, "native")
    order = np.random.default_rng(1).permutation(x.size)
    for name, shuffled in evaluate(x[order], "native").items():
        np.testing.assert_array_equal(shuffled, outputs[name][order], err_msg=name)
