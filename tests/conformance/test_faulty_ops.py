"""Ops with one deliberate fault each. The kit must find it, and say where it is."""

import itertools
import re

import numpy as np
import pytest

import pullback as pb
from conformance.kit import plugin_of, run
from pullback.testing import Case, complexes, reals


def cube(rule=lambda g, x: 3 * g * x * x, forward=lambda x: x**3, **traits):
    return pb.op(forward, name="faulty", **traits).backward(x=rule)


def unary(forward, rule):
    return pb.op(forward).backward(x=rule)


def declaring(op, declare, rule):
    getattr(op, declare)(rule)
    return op


def wrong_at_second_order():
    slope = unary(lambda x: 3 * x * x, lambda g, x: 5 * g * x)
    return cube(lambda g, x: g * slope(x))


def wrong_at_third_order():
    curvature = unary(lambda x: 6 * x, lambda g: 6.01 * g)
    slope = unary(lambda x: 3 * x * x, lambda g, x: g * curvature(x))
    return cube(lambda g, x: g * slope(x))


def product(**traits):
    op = pb.op(lambda a, b: a * b, name="faulty", **traits)
    return op.backward(a=lambda g, b: g * b, b=lambda g, a: g * a)


def tangent_forgets_none():
    def rule(tangents, out, a, b):
        da, db = (pb.ones_like(a) if t is None else t for t in tangents)
        return da * b + a * db

    return declaring(product(), "tangent", rule)


def counts_its_calls():
    calls = itertools.count()
    return cube(forward=lambda x: x**3 + 1e-6 * next(calls), pure=True)


def writes_to_its_input():
    def forward(x, *, xp):
        return xp.multiply(x, 2, out=x).copy()

    return cube(lambda g: 2 * g, forward, pure=True)


def reuses_its_output():
    buffers = {}

    def forward(x, *, xp):
        return xp.power(x, 3, out=buffers.setdefault((x.shape, x.dtype), xp.empty_like(x)))

    return cube(forward=forward, pure=True)


def keeps_its_result():
    known = {}

    def forward(x, *, xp):
        return known.setdefault((x.shape, x.dtype, x.tobytes()), x**3)

    return cube(forward=forward, pure=True, trusted=True)


def kernel_differs():
    op = cube(lambda g, x: 3.003 * g * x * x)
    op.kernel("numpy")(lambda x: 1.001 * x**3)
    return op


def kernel_widens():
    op = cube()
    op.kernel("numpy")(lambda x: x.astype(float) ** 3)
    return op


def assumes_c_order(x):
    return (x.ravel("K") ** 3).reshape(x.shape)


def flip(g):
    return pb.flip(g, -1)


# fmt: off
FAULTS = {
    "wrong sign": (lambda: cube(lambda g, x: -3 * g * x * x), "derivatives", "order 1 by x"),
    "0.1% off": (lambda: cube(lambda g, x: 3.003 * g * x * x), "derivatives", r"0\.001 relative"),
    "wrong below zero": (lambda: cube(lambda g, x: 3 * g * x * abs(x)), "derivatives", "order 1"),
    "wrong and tiny": (
        lambda: cube(lambda g, x: -3e-12 * g * x * x, lambda x: 1e-12 * x**3),
        "derivatives", "order 1",
    ),
    "no gradient": (lambda: cube(None), "derivatives", "order 1 by x"),
    "NaN": (lambda: cube(lambda g: g * np.nan), "derivatives", "order 1 by x.*nan"),
    "second input": (lambda: product().backward(b=lambda g, b: g * b), "derivatives", "1 by b"),
    "second order": (wrong_at_second_order, "derivatives", "order 2 by x"),
    "third order": (wrong_at_third_order, "derivatives", "order 3 by x"),
    "raw and wrong": (
        lambda: cube(lambda g, x: 2 * g.numpy() * x.numpy() ** 2), "derivatives", "order 1 by x",
    ),
    "abs of g": (lambda: cube(lambda g, x: 3 * abs(g) * x * x), "linearity", "not linear in g"),
    "ignores g": (lambda: cube(lambda g, x: 3 * x * x), "linearity", "not linear in g"),
    "clips g": (
        lambda: cube(lambda g, x: 3 * pb.clip(g, -100, 100) * x * x), "linearity", "not linear",
    ),
    "conjugates twice": (
        lambda: cube(lambda g, x: 3 * g * (x * x).conj(), holomorphic=True),
        "complex", "holomorphic=True.*order 1 by x",
    ),
    "tangent": (
        lambda: declaring(cube(), "tangent", lambda t, out, x: 3.003 * t[0] * x * x),
        "derivatives", "order 1 in forward mode",
    ),
    "tangent's shape": (
        lambda: declaring(cube(), "tangent", lambda t, out, x: t[0].ravel()),
        "derivatives", "order 1.*tangent rule returned shape",
    ),
    "tangent of one input": (tangent_forgets_none, "transforms", "jvp by a alone"),
    "batch": (
        lambda: declaring(cube(), "batch", lambda mapped, x: x**2 * x[0]), "vmap", "vmap of x",
    ),
    "batch of one input": (
        lambda: declaring(product(), "batch", lambda mapped, a, b: a * (b if mapped[1] else b[0])),
        "vmap", "vmap of a,",
    ),
    "shape rule": (
        lambda: declaring(cube(), "shape", lambda x: (x.shape[::-1], x.dtype)),
        "declarations", r"shape rule.*\(3, 2\).*\(2, 3\)",
    ),
    "fusion": (lambda: cube(scalar="{x} * {x} * fabs({x})"), "declarations", "scalar=.*error of"),
    "lowering rule": (
        lambda: declaring(cube(pure=True), "lower", lambda build, out, x: build.ufunc("square", x)),
        "declarations", "lowering rule.*error of",
    ),
    "trusted, and keeps its result": (keeps_its_result, "declarations", "trusted=True.*keeps"),
    "fusion's syntax": (lambda: cube(scalar="{x} ** 3"), "declarations", "scalar="),
    "not elementwise": (
        lambda: cube(flip, lambda x: x[..., ::-1], kind="elementwise"),
        "declarations", "kind='elementwise'",
    ),
    "affine": (lambda: cube(lambda g: g, lambda x: x + 1, kind="linear"), "declarations", "linear"),
    "bilinear as linear": (lambda: product(kind="linear"), "declarations", "kind='linear'"),
    "not bilinear": (lambda: cube(kind="bilinear"), "declarations", "kind='bilinear'"),
    "no rearrangement": (
        lambda: cube(lambda g: g / 2, lambda x: x / 2, kind="rearrange"),
        "declarations", "kind='rearrange'",
    ),
    "shape not fixed": (
        lambda: pb.op(lambda x: x[x > 0], name="faulty", fixed_shape=True),
        "declarations", "fixed_shape=True",
    ),
    "impure": (counts_its_calls, "declarations", "pure=True.*another value"),
    "reuses its output": (reuses_its_output, "declarations", "pure=True.*wrote to an earlier"),
    "writes to its input": (writes_to_its_input, "declarations", "wrote to x"),
    "kernel differs": (kernel_differs, "declarations", "kernel for 'numpy'.*0.001 relative"),
    "kernel widens": (kernel_widens, "dtypes", "got float64.*float32"),
    "assumes C order": (lambda: cube(forward=assumes_c_order), "shapes", "strided"),
    "fails on empty": (
        lambda: cube(forward=lambda x: x**3 + 0 * x.max(), kind="elementwise"),
        "shapes", r"zero-size.*\n.*without=\['empty'\]",
    ),
}
# fmt: on


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_found(fault):
    make, check, words = FAULTS[fault]
    message = run(plugin_of(make()), only=[check], devices=["cpu"]).failed[check]
    assert message.startswith("faulty")
    assert re.search(words, message), message


def test_a_failure_names_the_op_the_order_the_input_and_the_error():
    case = Case(op := wrong_at_second_order(), np.array([0.5, 1.25]))
    message = run(plugin_of(op, cases=[case]), only=["derivatives"]).failed["derivatives"]
    assert message.startswith("faulty fails 'derivatives' on cpu: derivative of order 2 by x is")
    assert "(0.17 relative)" in message  # 5 in place of 6
    assert "x = float64(2,) [0.5 1.25]" in message


def test_a_missing_conjugate_is_found_by_a_complex_sample():
    op = cube()
    outcome = run(plugin_of(op, cases=[Case(op, complexes(3))]), only=["derivatives"])
    assert "order 1 by x" in outcome.failed["derivatives"]


def test_a_forward_that_widens_fails_its_case():
    op = cube(forward=lambda x: x.astype(float) ** 3)
    outcome = run(plugin_of(op, cases=[Case(op, reals(3))]), only=["dtypes"])
    assert "got float64(3,), expected float32(3,)" in outcome.failed["dtypes"]


def test_a_wrong_value_is_found_by_a_reference():
    op = cube()
    case = Case(op, reals(3)).but(reference=lambda x: x**3 + 1e-6)
    assert "error of 1e-06" in run(plugin_of(op, cases=[case]), only=["values"]).failed["values"]


def test_a_fixed_array_still_tells_examples_apart():
    op = declaring(cube(), "batch", lambda mapped, x: x**2 * x[0])
    case = Case(op, np.array([0.5, 1.25]))
    assert "vmap" in run(plugin_of(op, cases=[case]), only=["vmap"]).failed


def test_a_fault_behind_a_function_names_the_op():
    op = cube(lambda g, x: g * x * x)
    case = Case(lambda m: op(m @ m.T), reals(2, 2)).but(name="outer")
    outcome = run(plugin_of(op, cases=[case]), only=["derivatives"])
    assert re.match(r"outer \(faulty\) .* order 1 by m", outcome.failed["derivatives"])


def test_samples_outside_the_domain_do_not_pass():
    op = cube(lambda g, x: g * 0, lambda x: np.where(x > 5, x, np.nan))
    outcome = run(plugin_of(op, cases=[Case(op, reals(3))]), only=["values", "derivatives"])
    assert "not finite" in outcome.failed["values"]
    assert "not finite" in outcome.failed["derivatives"]
