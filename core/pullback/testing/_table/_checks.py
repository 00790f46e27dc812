"""What every case must do. The oracles are NumPy, finite differences, a loop, and eager mode."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import pullback as pb
from pullback._graph.tensor import Tensor
from pullback._transforms.trees import flatten, tree_map, unflatten
from pullback.errors import TrackingError
from pullback.testing._gradients import check_grads, flattened, is_floating, random_like
from pullback.testing._table._case import Case, Sample

SINGLE = {np.dtype(np.float64): np.float32, np.dtype(np.complex128): np.complex64}


def _each(kind: type, change: Callable[[Any], Any], tree: Any) -> Any:
    return tree_map(lambda leaf: change(leaf) if isinstance(leaf, kind) else leaf, tree)


def _draw(args: Any, seed: int = 0) -> Any:
    rng = np.random.default_rng(seed)
    return _each(Sample, lambda sample: sample.draw(rng), args)


def _tensors(args: Any) -> Any:
    return _each(np.ndarray, pb.tensor, args)


def assert_same(found: Any, expected: Any, tolerance: float, what: str) -> None:
    """Compare two trees in their values, shapes and dtypes."""
    found, expected = flatten(found)[0], flatten(expected)[0]
    assert len(found) == len(expected), f"{what}: {len(found)} results, not {len(expected)}"
    for pair in zip(found, expected, strict=True):
        a, b = (x.detach().numpy() if isinstance(x, Tensor) else np.asarray(x) for x in pair)
        assert (a.shape, a.dtype) == (b.shape, b.dtype), (
            f"{what}: got {a.dtype}{a.shape}, expected {b.dtype}{b.shape}"
        )
        close = tolerance * float(np.finfo(b.dtype).eps) ** 0.6 if is_floating(b) else 0
        if not np.allclose(a, b, close, close, equal_nan=True):
            np.testing.assert_allclose(a, b, close, close, err_msg=what)


def _check(case: Case, arrays: Any, tensors: Any, order: int, what: str) -> None:
    expected = case.expect(*_each(np.ndarray, np.copy, arrays))
    assert_same(case.call(*_each(Tensor, pb.tensor, tensors)), expected, case.tolerance, what)
    if order and flattened(case.call, tensors)[1]:
        _check_derivatives(case, case.call, tensors, order, what)


def _check_derivatives(case: Case, f: Any, tensors: Any, order: int, what: str) -> None:
    # Python floats among a case's arguments are settings, so only the tensors are varied.
    function, points = _of_tensors(f, tensors)
    if any(map(is_floating, points)):
        function.__name__ = f"{case.name} ({what})"
        check_grads(function, points, order, rtol=1e-5 * case.tolerance, atol=1e-8 * case.tolerance)


def _of_tensors(f: Any, args: Any) -> tuple[Any, list[Tensor]]:
    """Give `f` as a function of copies of the tensors among `args`, which it may write to."""
    leaves, structure = flatten(args)

    def function(*tensors: Tensor) -> Any:
        rest = map(pb.tensor, tensors)
        return f(
            *unflatten(structure, [next(rest) if isinstance(x, Tensor) else x for x in leaves])
        )

    return function, [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def check_values_and_derivatives(case: Case) -> None:
    arrays = _draw(case.args)
    _check(case, arrays, _tensors(arrays), case.order, "as given")


def _other_shapes(case: Case) -> Iterator[tuple[str, Any]]:
    samples = [leaf for leaf in flatten(case.args)[0] if isinstance(leaf, Sample)]

    def shaped(shape_of: Callable[[Sample], tuple[int, ...]]) -> Any:
        return _each(Sample, lambda s: dataclasses.replace(s, shape=shape_of(s)), case.args)

    if samples and samples[0].shape and "empty" not in case.without:
        first = samples[0].shape[0]
        yield "empty", shaped(lambda s: tuple(0 if n == first else n for n in s.shape))
    if samples and case.elementwise:
        yield "0-d", shaped(lambda s: ())
        if len(samples) > 1:
            shapes = iter([(2, 1), (3,), (), (1, 1, 3)] * len(samples))
            yield "broadcast", shaped(lambda s: next(shapes))


def _strided(array: Any) -> Tensor:
    """Give the same values with their axes reversed in memory, and gaps between them."""
    if not array.ndim:
        return pb.tensor(array)
    return pb.tensor(np.repeat(array.T[::-1], 2, axis=0).copy())[::-2].T


def check_variants(case: Case) -> None:
    """Other shapes wherever NumPy takes them, other strides, and single precision."""
    for what, args in _other_shapes(case):
        try:
            with warnings.catch_warnings(action="error"):
                arrays = _draw(args)
                case.expect(*_each(np.ndarray, np.copy, arrays))
        except Exception:
            continue
        _check(case, arrays, _tensors(arrays), min(case.order, 1), what)
    arrays = _draw(case.args)
    if "strided" not in case.without:
        _check_like_plain(case, arrays, _each(np.ndarray, _strided, arrays), "strided")
    if "single" not in case.without:
        single = _each(np.ndarray, lambda a: a.astype(SINGLE.get(a.dtype, a.dtype)), arrays)
        _check_like_plain(case, single, _tensors(single), "single precision")


def _check_like_plain(case: Case, arrays: Any, tensors: Any, what: str) -> None:
    _check(case, arrays, tensors, 0, what)
    if case.order:
        function, points = _of_tensors(case.call, tensors)
        plain = _of_tensors(case.call, _tensors(_draw(case.args)))[1]
        found, expected = (_gradient_of(function)(*xs) for xs in (points, plain))
        expected = [b.astype(a.dtype) for a, b in zip(found, expected, strict=True)]
        assert_same(found, expected, 10 * case.tolerance, f"gradient, {what}")


def _gradient_of(f: Any) -> Any:
    """Give a function for the gradients of `f` by its floating arguments, at fixed heads."""

    def gradient(*args: Any) -> Any:
        function, points = flattened(f, args)
        outputs, pullback = pb.vjp(function, *points)
        rng = np.random.default_rng(1)
        return pullback([random_like(rng, y) for y in outputs])

    return gradient


def _tangent_of(f: Any) -> Any:
    def tangent(*args: Any) -> Any:
        function, points = flattened(f, args)
        rng = np.random.default_rng(2)
        return pb.jvp(function, tuple(points), tuple(random_like(rng, x) for x in points))[1]

    return tangent


def _examples(case: Case) -> tuple[Any, list[list[Tensor]], bool]:
    """Give the case's function, three sets of arguments, and whether it has derivatives."""
    drawn = [_of_tensors(case.call, _tensors(_draw(case.args, seed))) for seed in range(3)]
    function, first = drawn[0]
    return function, [xs for _, xs in drawn], bool(case.order) and any(map(is_floating, first))


def check_vmap(case: Case) -> None:
    """Map all the arguments and then each alone, inside and outside of derivatives."""
    f, examples, differentiable = _examples(case)
    count = len(examples[0])
    choices = [[True] * count] if count else []
    if count > 1:
        choices += [[i == j for j in range(count)] for i in range(count)]
    for mapped in choices:
        axes = tuple(0 if has else None for has in mapped)
        rows = [[row[i] if mapped[i] else examples[0][i] for i in range(count)] for row in examples]
        batch = [
            pb.asarray(list(column)) if has else column[0]
            for column, has in zip(zip(*rows, strict=True), mapped, strict=True)
        ]
        functions = {"f": f}
        if differentiable:
            functions |= {"vjp": _gradient_of(f)} | ({"jvp": _tangent_of(f)} if all(mapped) else {})
        try:
            for name, function in functions.items():
                found = pb.vmap(function, axes)(*batch)
                looped = zip(*(flatten(function(*row))[0] for row in rows), strict=True)
                expected = [pb.asarray(list(results)) for results in looped]
                assert_same(found, expected, case.tolerance, f"vmap of {name}, in_axes={axes}")
        except (TrackingError, ValueError):
            if case.data_dependent:
                continue
            raise
        if differentiable and all(mapped):
            _check_derivatives(case, pb.vmap(f), batch, 1, "under vmap")


def check_jit(case: Case) -> None:
    """Call again with other values, so that nothing can have been frozen."""
    f, examples, differentiable = _examples(case)

    def both(*args: Any) -> Any:
        return f(*args), _gradient_of(f)(*args) if differentiable else ()

    expected = [both(*args) for args in examples]
    for pure in (False, True):
        compiled = pb.jit(both, pure=pure)
        try:
            for args, wanted in zip(examples, expected, strict=True):
                assert_same(compiled(*args), wanted, case.tolerance, f"jit, pure={pure}")
        except TrackingError:
            if not (pure and case.data_dependent):
                raise
    if differentiable:
        found = _gradient_of(pb.jit(f))(*examples[0])
        assert_same(found, expected[0][1], case.tolerance, "vjp of jit")
