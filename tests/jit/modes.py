"""What the tests of `pb.jit` share."""

import contextlib
import functools
import shutil

import numpy as np
import pytest

import pullback as pb
from jit.plan_interpreter import interpret
from pullback._jit.default import cache
from pullback.compiler import Gather, Scatter, Within

HAS_COMPILER = any(map(shutil.which, ("cc", "gcc", "clang")))
needs_compiler = pytest.mark.skipif(not HAS_COMPILER, reason="no C compiler")


class TakesEverything:
    @pb.hookimpl
    def pullback_instructions(self):
        return Gather, Scatter, Within


class Interpreter(TakesEverything):
    """Stands in for the C compiler, so that a test takes milliseconds and checks every plan."""

    def __init__(self):
        self.plans = []

    @pb.hookimpl
    def pullback_compile(self, plan, backend):
        self.plans.append(plan)
        return functools.partial(interpret, plan)

    @pb.hookimpl
    def pullback_compile_ahead(self, plans, backend):
        return plans


class Witness(TakesEverything):
    """Keeps the plans that the backend's own compiler has taken."""

    def __init__(self):
        self.plans = []

    @pb.hookimpl(wrapper=True)
    def pullback_compile(self, plan, backend):
        runner = yield
        if runner is not None:
            self.plans.append(plan)
        return runner


@contextlib.contextmanager
def compiling_everything(*, native):
    """Compile even small arrays, which the default mode would run eagerly. Give the plugin."""
    plugin = Witness() if native else Interpreter()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache, "MIN_ELEMENTS", 0)
        pb.register_plugin(plugin, "compiler")
        try:
            yield plugin
        finally:
            pb.unregister_plugin(plugin)


@pytest.fixture
def interpreted():
    with compiling_everything(native=False) as plugin:
        yield plugin


@pytest.fixture(scope="module")
def interpreter():
    """`interpreted`, for a whole module."""
    with compiling_everything(native=False) as plugin:
        yield plugin


@pytest.fixture(scope="module")
def compiler():
    """The real one. A module that makes hundreds of plans overrides this with `interpreter`."""
    if not HAS_COMPILER:
        pytest.skip("no C compiler")
    with compiling_everything(native=True) as plugin:
        yield plugin


@pytest.fixture(params=[False, True], ids=["default", "pure"])
def jit(request, compiler):
    return functools.partial(pb.jit, pure=request.param)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def assert_same(got, want, rtol=1e-11):
    if isinstance(want, dict):
        assert list(got) == list(want)
        got, want = list(got.values()), list(want.values())
    if isinstance(want, list | tuple):
        assert type(got) is type(want)
        for a, b in zip(got, want, strict=True):
            assert_same(a, b, rtol)
        return
    got, want = (x.numpy() if isinstance(x, pb.Tensor) else np.asarray(x) for x in (got, want))
    np.testing.assert_allclose(got, want, rtol=rtol, atol=rtol / 10, strict=True)


def fused(f, *args):
    """Call `f` compiled, and assert that all of it fuses."""
    compiled = pb.jit(lambda *args: f(*(x.copy() for x in args)), pure=True)
    assert "not fused" not in compiled.explain(*args)
    return compiled(*args)
