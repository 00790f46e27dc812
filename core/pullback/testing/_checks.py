"""What every case must do. The oracles are its reference, finite differences, a loop and the CPU.

Each check runs on the default device, and raises `AssertionError`.
"""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback._graph.tensor import Tensor
from pullback._program.calls import ShapeChanged
from pullback.errors import FallbackWarning, TrackingError
from pullback.testing._case import Sample
from pullback.testing._comparing import assert_same, is_floating, on_host
from pullback.testing._declarations import check_declarations
from pullback.testing._gradients import (
    ATOL,
    RTOL,
    STEP,
    Differences,
    Flat,
    of_some,
    products,
    random_like,
)
from pullback.testing._trial import EXAMPLES, Trial, tensors

HOST = "cpu"
SINGLE = {np.dtype(np.float64): np.float32, np.dtype(np.complex128): np.complex64}
VALUE, GRADIENT = "value (order 0)", "gradient (order 1)"


def check_values(trial: Trial) -> None:
    """Match the reference. With none, be finite, so that no other check compares NaN with NaN."""
    arrays = trial.draw()
    found = trial.call(*tensors(arrays))
    if trial.case._reference:
        assert_same(found, trial.reference(*arrays), trial.tolerance, f"{VALUE}, by its reference")
    elif not all(np.isfinite(y).all() for y in on_host(found)):
        raise AssertionError(f"{VALUE} is not finite. Keep the samples within its domain.")


def check_agreement(trial: Trial) -> None:
    """Give the value and the gradient that the CPU gives."""
    with pb.device(HOST):
        value, gradient = trial.value_and_gradient(*tensors(trial.draw()))
    inputs = tensors(trial.draw())
    assert_same(trial.call(*inputs), value, trial.tolerance, f"{VALUE}, against the CPU")
    assert_same(trial.gradient(*inputs), gradient, trial.tolerance, f"{GRADIENT}, against the CPU")


def check_linearity(trial: Trial) -> None:
    """Be linear in `g`, on which forward mode and every higher order rest."""
    function, points = trial.at(tensors(trial.draw()))
    outputs, pullback = pb.vjp(function, *points)
    rng = np.random.default_rng(0)
    g, h = (on_host([random_like(rng, y) for y in outputs]) for _ in range(2))

    def pulled(a: float, b: float) -> list[Any]:
        return on_host(pullback(tensors([a * x + b * y for x, y in zip(g, h, strict=True)])))

    of_g, of_h = pulled(1, 0), pulled(0, 1)
    # The far scales find a rule that clips `g`, or one that rounds a small `g` to zero.
    for a, b in ((1, 1), (-1, 0), (2.0**20, 0), (2.0**-30, 0)):
        for i, found, x, y in zip(trial.varied, pulled(a, b), of_g, of_h, strict=True):
            what = f"{GRADIENT} by {trial.names[i]} is not linear in g, at {a:g} g + {b:g} h"
            assert_same(found / abs(a), (a * x + b * y) / abs(a), trial.tolerance, what)


def check_derivatives(trial: Trial) -> None:
    """Match finite differences at every order, in reverse and forward mode."""
    _differentiate(trial, tensors(trial.draw()), trial.order, "derivative")


def _differentiate(
    trial: Trial, inputs: Sequence[Tensor], order: int, what: str, f: Any = None
) -> None:
    if not trial.varied:
        return
    function, points = trial.at(inputs, f)
    Differences(
        None if trial.limited else ("rev", "fwd"),
        STEP * trial.tolerance**0.5,
        RTOL * trial.tolerance,
        ATOL * trial.tolerance * _scale(function, points),
    ).check(function, points, [trial.names[i] for i in trial.varied], order, what)


def _scale(function: Flat, points: list[Tensor]) -> float:
    """Give the size of the values, up to 1. Without it, any rule would do where all are tiny."""

    def size(inputs: list[Tensor]) -> float:
        return max((float(abs(y).max(initial=0)) for y in on_host(function(*inputs))), default=0)

    rng = np.random.default_rng(0)
    moved = [x * (1 + STEP * rng.uniform(-1, 1, x.shape)) for x in on_host(points)]
    here = size(points)
    # Values that a step changes so much are the rounding of a zero, and no measure of anything.
    return here if 0 < here < 1 and abs(size(tensors(moved)) - here) < here / 1000 else 1


def check_shapes(trial: Trial) -> None:
    """Take inputs that are strided and, where the call allows it, empty, 0-d or broadcast."""
    for variant, arrays in _other_shapes(trial):
        shapes = [x.shape for x in arrays]
        try:
            if (expected := _expected_for(trial, arrays)) is not None:
                inputs, what = tensors(arrays), f"with {variant} inputs"
                assert_same(trial.call(*inputs), expected, trial.tolerance, f"{what}, {VALUE}")
                _differentiate(trial, inputs, 1, f"{what}, derivative")
        except Exception as error:
            error.add_note(f"The shapes were {shapes}. To leave them out: without=[{variant!r}].")
            raise
    if "strided" not in trial.case._without:
        arrays = trial.draw()
        expected = trial.reference(*arrays) if trial.case._reference else _value(trial, arrays)
        _check_like_plain(trial, [_strided(x) for x in arrays], expected, "with strided inputs")


def _other_shapes(trial: Trial) -> Iterator[tuple[str, list[Any]]]:
    shapes = [sample.shape for sample in trial.samples if isinstance(sample, Sample)]
    variants: dict[str, list[tuple[int, ...]]] = {}
    if shapes and shapes[0]:
        variants["empty"] = [tuple(0 if n == shapes[0][0] else n for n in s) for s in shapes]
    if shapes and trial.case._is_elementwise():
        variants["0-d"] = [()] * len(shapes)
        if len(shapes) > 1:
            variants["broadcast"] = [(2, 1), (3,), (), (1, 1, 3)] * len(shapes)
    for variant, others in variants.items():
        if variant not in trial.case._without:
            rest = iter(others)
            samples = [
                dataclasses.replace(sample, shape=next(rest))
                if isinstance(sample, Sample)
                else sample
                for sample in trial.samples
            ]
            if (arrays := _if_possible(trial.draw, 0, samples)) is not None:
                yield variant, arrays


def _if_possible(f: Callable[..., Any], *args: Any) -> Any:
    try:
        with warnings.catch_warnings(action="error"), np.errstate(all="warn", under="ignore"):
            return f(*args)
    except Exception:
        return None


def _expected_for(trial: Trial, arrays: list[Any]) -> Any:
    """Give the right value for inputs of other shapes, or None if it may refuse them."""
    if trial.case._reference:
        return _if_possible(trial.reference, *arrays)
    if not trial.case._is_elementwise() or not (full := _if_possible(np.broadcast_arrays, *arrays)):
        return None
    return [y.reshape(full[0].shape) for y in _value(trial, [x.ravel() for x in full])]


def _value(trial: Trial, arrays: list[Any]) -> list[Any]:
    return on_host(trial.call(*tensors(arrays)))


def _strided(array: Any) -> Tensor:
    """Give the same values with their axes reversed in memory, and gaps between them."""
    if not array.ndim:
        return pb.tensor(array)
    return pb.tensor(np.repeat(array.T[::-1], 2, axis=0).copy())[::-2].T


def check_dtypes(trial: Trial) -> None:
    """Keep single precision single, and right."""
    arrays = trial.draw()
    if trial.case._reference_sets_dtypes:
        expected = trial.reference(*_single(arrays))
    else:
        expected = _value(trial, arrays)
        expected = _single(expected) if any(map(is_floating, arrays)) else expected
    _check_like_plain(trial, tensors(_single(arrays)), expected, "in single precision")


def _single(arrays: list[Any]) -> list[Any]:
    return [x.astype(SINGLE.get(x.dtype, x.dtype)) for x in arrays]


def _check_like_plain(trial: Trial, inputs: list[Tensor], value: object, what: str) -> None:
    assert_same(trial.call(*inputs), value, trial.tolerance, f"{what}, {VALUE}")
    found, plain = trial.gradient(*inputs), on_host(trial.gradient(*tensors(trial.draw())))
    for i, a, b in zip(trial.varied, found, plain, strict=True):
        expected = b.astype(inputs[i].dtype)
        assert_same(a, expected, 10 * trial.tolerance, f"{what}, {GRADIENT} by {trial.names[i]}")


def check_transforms(trial: Trial) -> None:
    """Give the derivatives of `vjp` through every other transform too."""
    function, points = trial.at(tensors(trial.draw()))
    outputs, pullback = pb.vjp(function, *points)
    if not outputs:
        return
    rng = np.random.default_rng(3)
    heads = [random_like(rng, y) for y in outputs]
    us, vs = ([random_like(rng, x) for x in points] for _ in range(2))
    gradients = pullback(heads)
    slope = np.array([products(gradients, directions).sum() for directions in (us, vs)])

    # On a plane through the inputs, Jacobians are real and small whatever the case is.
    def terms(t: Tensor) -> Tensor:
        ys = function(*[x + t[0] * u + t[1] * v for x, u, v in zip(points, us, vs, strict=True)])
        return pb.concatenate([(y * h.conj()).real.ravel() for y, h in zip(ys, heads, strict=True)])

    def total(t: Tensor) -> Tensor:
        return terms(t).astype(float).sum()

    def same(found: object, expected: Any, what: str) -> None:
        assert_same(found, expected, 100 * trial.tolerance, what)

    origin = pb.zeros(2)
    same(pb.grad(total)(origin), slope, "grad (order 1)")
    same(pb.grad(pb.checkpoint(total))(origin), slope, "grad of checkpoint (order 1)")
    for mode in ("reverse",) if trial.limited else ("reverse", "forward"):
        jacobian = pb.jacobian(terms, mode=mode)(origin)  # type: ignore[arg-type]
        same(jacobian.sum(axis=0), slope, f"jacobian in {mode} mode (order 1)")
    variable = pb.tensor(origin, requires_grad=True)
    result = total(variable)
    if result.requires_grad:
        result.backward()
        result.backward()  # which works out again what the first has freed
        same(variable.grad, 2 * slope, "backward, run twice (order 1)")
    if trial.limited:
        return

    for n, i in enumerate(trial.varied):  # the others' tangents are None to a tangent rule
        alone = of_some(function, points, [n])
        found = products(heads, pb.jvp(alone, (points[n],), (us[n],))[1]).sum()
        same(found, products(gradients[n], us[n]).sum(), f"jvp by {trial.names[i]} alone (order 1)")

    series = pb.derivatives(total, origin, trial.order)
    along: Any = lambda s: total(origin + s)  # noqa: E731
    for order in range(1, trial.order + 1):
        along = pb.grad(along)
        expected = along(pb.zeros(()))
        same(series[order], expected, f"Taylor mode (order {order})")
        if order == 2:
            same(pb.hessian(total)(origin).sum(), expected, "hessian (order 2)")


def check_vmap(trial: Trial) -> None:
    """Match a loop, with all the inputs mapped and then each alone, and around derivatives."""
    every = range(len(trial.samples))
    for mapped in dict.fromkeys([tuple(every), *((i,) for i in every)]):
        with _if_it_reads_values(trial):
            _check_mapped(trial, trial.call, mapped, VALUE)
            if trial.varied:
                _check_mapped(trial, trial.gradient, mapped, GRADIENT)
    if trial.varied:
        with _if_it_reads_values(trial):
            batch = _batch(_rows(trial, every), every)
            _differentiate(trial, batch, 1, "under vmap, derivative", pb.vmap(trial.call))
            if not trial.limited:
                _check_mapped(trial, trial.tangent, every, "tangent (order 1)")


def _if_it_reads_values(trial: Trial) -> contextlib.suppress:
    """Let `vmap` refuse a case that is data dependent."""
    return contextlib.suppress(*(TrackingError, ValueError) if trial.case._data_dependent else ())


def _rows(trial: Trial, mapped: Sequence[int]) -> list[list[Any]]:
    """Draw examples that differ in the mapped inputs alone."""
    first = trial.draw()
    drawn = (trial.draw(seed) for seed in range(EXAMPLES))
    return [[x if i in mapped else first[i] for i, x in enumerate(row)] for row in drawn]


def _batch(rows: list[list[Any]], mapped: Sequence[int]) -> list[Tensor]:
    columns = enumerate(zip(*rows, strict=True))
    return tensors([np.stack(xs) if i in mapped else xs[0] for i, xs in columns])


def _check_mapped(trial: Trial, f: Callable[..., Any], mapped: Sequence[int], what: str) -> None:
    rows = _rows(trial, mapped)
    axes = tuple(0 if i in mapped else None for i in range(len(trial.samples)))
    found = pb.vmap(f, axes)(*_batch(rows, mapped))
    looped = zip(*(on_host(f(*tensors(row))) for row in rows), strict=True)
    what = f"under vmap of {', '.join(trial.names[i] for i in mapped)}, {what}"
    assert_same(found, [np.stack(results) for results in looped], trial.tolerance, what)


def check_jit(trial: Trial) -> None:
    """Match eager mode, and again with other values, so that nothing can have been frozen."""
    examples = [tensors(trial.draw(seed)) for seed in range(EXAMPLES)]
    expected = [trial.value_and_gradient(*inputs) for inputs in examples]
    for pure in (False, True):
        compiled = pb.jit(trial.value_and_gradient, pure=pure)
        try:
            for inputs, wanted in zip(examples, expected, strict=True):
                with warnings.catch_warnings(action="ignore", category=FallbackWarning):
                    results = compiled(*inputs)
                for name, a, b in zip((VALUE, GRADIENT), results, wanted, strict=True):
                    assert_same(a, b, trial.tolerance, f"under jit(pure={pure}), {name}")
        except (TrackingError, ShapeChanged):
            if not (pure and trial.case._data_dependent):
                raise
    found = trial.gradient(*examples[0], f=pb.jit(trial.call))
    assert_same(found, expected[0][1], trial.tolerance, f"{GRADIENT} through jit")


CHECKS: dict[str, Callable[[Trial], None]] = {
    "values": check_values,
    "agreement": check_agreement,
    "declarations": check_declarations,
    "linearity": check_linearity,
    "derivatives": check_derivatives,
    "dtypes": check_dtypes,
    "shapes": check_shapes,
    "transforms": check_transforms,
    "vmap": check_vmap,
    "jit": check_jit,
}
"""A fault shows in many of them, and the first names its cause best."""

SLOW = ("shapes", "transforms", "vmap", "jit")


def applies(name: str, trial: Trial, device: str) -> bool:
    """Whether the check has anything to do. One that has not must not count as passed."""
    without = trial.case._without
    if name in ("linearity", "derivatives", "transforms"):
        return bool(trial.varied)
    return {
        "agreement": device != HOST,
        "dtypes": "single" not in without,
        "vmap": bool(trial.samples),
    }.get(name, True)
