"""When no trace can stand for a function, `pure=True` stays right and says why, once."""

import contextlib
import dataclasses
import gc
import operator
import sys
import types
import warnings
import weakref

import numpy as np
import pytest

import pullback as pb
from pullback._jit.pure import cache
from pullback._program import growth
from pullback.errors import FallbackWarning

pure = pb.jit(pure=True)


def heard(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [call(n) for n in range(12)]
    return results, [x for x in caught if x.category is FallbackWarning]


def branching(x):
    return x * 2 if x.sum() > 3 else x


def boxing(x):
    return types.SimpleNamespace(y=x * 2)


@pytest.mark.parametrize(
    "f, reason",
    [
        (branching, "looks at a value"),
        (boxing, "returns a SimpleNamespace.*pb.tree.register"),
        (lambda x: x[x > 2], "shape|looks at a value"),
    ],
)
def test_it_warns_once_at_the_callers_line(f, reason):
    compiled = pure(f)
    results, (warning,) = heard(lambda n: compiled(pb.arange(4.0) * n))
    assert warning.filename == __file__
    with pytest.raises(FallbackWarning, match=f"{f.__name__}.*because.*({reason})"):
        raise warning.message
    for n, got in enumerate(results):
        want = f(pb.arange(4.0) * n)
        assert getattr(got, "y", got).tolist() == getattr(want, "y", want).tolist()


def test_a_function_that_sets_itself_up_on_its_first_call_does_not_warn():
    state = {}

    @pure
    def count(x):
        total = state.setdefault("total", pb.zeros(2))
        total += x

    assert not heard(lambda n: count(pb.ones(2)))[1]
    assert state["total"].tolist() == [12, 12]


def test_the_default_mode_does_not_warn():
    compiled = pb.jit(branching)
    assert not heard(lambda n: compiled(pb.arange(4.0) * n))[1]


class Slotted:
    __slots__ = ("k",)


class Plain:
    k = 2.0


@dataclasses.dataclass
class Unhashable:
    k: float = 2.0


@pytest.mark.parametrize("kind", [Slotted, Plain, Unhashable, types.SimpleNamespace])
@pytest.mark.parametrize(
    "value, read, change",
    [
        (2.0, lambda k: k, lambda box: setattr(box, "k", 5.0)),
        ([2.0], lambda k: k[0], lambda box: box.k.__setitem__(0, 5.0)),
        ({"a": 2.0}, lambda k: k["a"], lambda box: box.k.update(a=5.0)),
        (np.array([2.0]), lambda k: k[0], lambda box: box.k.fill(5)),
        (Plain(), lambda k: k.k, lambda box: setattr(box.k, "k", 5.0)),
    ],
)
def test_an_object_is_guarded_by_its_attributes(kind, value, read, change):
    box, traces = kind(), []
    box.k = (
        value.copy() if hasattr(value, "copy") else type(value)() if type(value) is Plain else value
    )
    f = pure(lambda x, box: (traces.append(1), x * read(box.k))[1])
    assert [f(pb.ones(()), box).item() for _ in range(3)] == [2, 2, 2]
    change(box)
    assert [f(pb.ones(()), box).item() for _ in range(3)] == [5, 5, 5]
    assert len(traces) == 2


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)


@dataclasses.dataclass(frozen=True)
class Frozen:
    inner: object


class Hashed:
    scale = 1.0

    def __hash__(self):
        return id(self)


def test_an_object_inside_a_frozen_dataclass_is_guarded():
    f, config = pure(lambda c, x: c.inner.scale * x), Frozen(Holder(scale=1.0))
    f(config, 1.0)
    config.inner.scale = 2.0
    assert f(config, 1.0) == 2


def test_an_object_with_a_hash_of_its_own_is_guarded():
    f, config = pure(lambda c, x: c.scale * x), Hashed()
    f(config, 1.0)
    config.scale = 2.0
    assert f(config, 1.0) == 2


def test_a_numpy_generator_in_an_attribute_draws_anew():
    f, model = pure(lambda m, x: x * m.rng.normal()), Holder(rng=np.random.default_rng(0))
    assert np.allclose(
        [float(f(model, 1.0)) for _ in range(3)], np.random.default_rng(0).normal(size=3)
    )


def test_an_attribute_that_no_code_names_is_not_kept_alive():
    f, model = pure(lambda m, x: m.w * x), Holder(w=pb.ones(2), data=np.ones(10**6))
    f(model, 1.0)
    data, model.data = weakref.ref(model.data), None
    f(model, 1.0)
    gc.collect()
    assert data() is None


@pytest.mark.parametrize("is_read, traces", [(False, 1), (True, 20)])
def test_an_attribute_that_changes_now_and_then_costs_a_trace_if_it_is_read(is_read, traces):
    functions = [lambda m, x: m.w * x, lambda m, x: m.w * x * m.epoch]
    runs, model = [], Holder(w=pb.ones(()), epoch=0)
    step = pure(lambda *args: (runs.append(1), functions[is_read](*args))[1])
    for model.epoch in range(20):
        assert {step(model, 1.0).item() for _ in range(20)} == {model.epoch if is_read else 1}
    assert len(runs) == traces or sys.gettrace()


@pytest.mark.parametrize(
    "read",
    [
        lambda m: getattr(m, "".join("scale")),
        lambda m: sum(vars(m).values()),
        lambda m: dataclasses.astuple(m)[0],
        lambda m: operator.attrgetter("scale")(m),
    ],
)
def test_an_attribute_that_is_read_by_no_name_in_the_code_is_guarded(read):
    settings = dataclasses.make_dataclass("Settings", ["scale"])(2.0)
    f = pure(lambda m, x: x * read(m))
    assert f(settings, pb.ones(())) == 2
    settings.scale = 3.0
    assert f(settings, pb.ones(())) == 3


@pytest.fixture
def short_limit(monkeypatch):
    monkeypatch.setattr(cache, "MAX_OPS", growth.INTERVAL)
    return growth.INTERVAL


@pytest.mark.parametrize("catches", [ArithmeticError, Exception, BaseException])
def test_a_trace_that_is_too_long_stops_and_points_to_scan(short_limit, catches):
    total, steps = pb.zeros(2), []

    @pure
    def f(x):
        total[...] += 1
        steps.append(0)
        for _ in range(short_limit + 100):
            with contextlib.suppress(catches):
                x = x + 1
            steps[-1] += 1
        return x

    with pytest.warns(FallbackWarning, match=r"more than 5,000 ops \(pb.scan"):
        assert f(pb.zeros(2)).tolist() == [short_limit + 100] * 2
    assert steps[0] <= short_limit or catches is BaseException
    assert f(pb.ones(2)).tolist() == [short_limit + 101] * 2
    assert len(steps) == 3  # it is not traced again
    assert total.tolist() == [2, 2]
    assert gc.isenabled()


def test_a_trace_that_is_too_long_repeats_no_effect(short_limit):
    runs = []
    noted = pb.op(lambda x: runs.append(1) or x + 0)

    @pure
    def f(x):
        x = noted(x)
        for _ in range(short_limit):
            x = x + 1
        return x

    with pytest.warns(FallbackWarning, match="pb.scan"):
        assert f(pb.zeros(2)).tolist() == [short_limit] * 2
    assert runs == [1]


@pytest.mark.parametrize("enabled", [True, False])
def test_a_long_trace_that_fails_leaves_the_collector_as_it_was(enabled):
    seen = []

    def f(x):
        for _ in range(growth.INTERVAL + 1):
            x = x + 1
        seen.append(gc.isenabled())
        raise KeyboardInterrupt

    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(KeyboardInterrupt):
            pure(f)(pb.zeros(2))
        assert (seen, gc.isenabled()) == ([False], enabled)
    finally:
        gc.enable()


def mean_square_of_totals(weights, bins):
    return np.mean(np.bincount(bins, weights, 3) ** 2)


def slope_of_that(weights, bins):
    totals = np.bincount(bins, weights, 3)
    return 2 * totals[bins] / len(totals)


@pytest.mark.parametrize("is_pure", [True, False])
def test_bincount_is_traced_until_an_index_passes_its_minlength(is_pure):
    effects, runs, weights = [], [], np.array([1.0, 2, 3])
    noted = pb.op(lambda x: effects.append(1) or x + 0, name="noted", pure=is_pure)

    @pure
    def slope(weights, bins):
        runs.append(1)
        return pb.grad(mean_square_of_totals)(noted(weights), bins)

    bins = np.array([[0, 1, 1], [2, 0, 1], [1, 1, 1], [0, 5, 1]] * 3)
    results, said = heard(lambda n: (slope(weights, bins[n]).numpy(), len(runs)))
    for (found, _), each in zip(results, bins, strict=True):
        np.testing.assert_allclose(found, slope_of_that(weights, each))
    assert len(said) == 1
    assert results[2][1] == 1 if is_pure else len(effects) == len(bins)
    with pytest.raises(ValueError, match="not negative"):
        slope(weights, np.array([0, -1, 0]))


def test_bincount_with_a_minlength_maps_and_scans():
    weights, bins = pb.tensor([1.0, 2, 3]), np.array([[0, 1, 1], [2, 0, 1]])
    slope = pb.grad(mean_square_of_totals)
    expected = [slope_of_that(weights.numpy(), each) for each in bins]
    np.testing.assert_allclose(pb.vmap(slope, (None, 0))(weights, bins).numpy(), expected)
    scanned = pb.scan(lambda _, each: (0.0, slope(weights, each)), 0.0, bins)[1]
    np.testing.assert_allclose(scanned.numpy(), expected)
    with pytest.raises(ValueError, match="a shape depends on values"):
        pb.scan(lambda _, each: (0.0, slope(weights, each)), 0.0, bins * [[1], [2]])
