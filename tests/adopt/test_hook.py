"""A third party's stand-ins, for a library whose functions no tensor can pass through."""

import contextlib

import numpy as np
import pytest

import pullback as pb
from pullback.errors import PluginWarning, TrackingError

LIBRARY = """
import numpy as np

def cube(x):
    return np.asarray(x) ** 3

def twice(f, x):
    return float(f(f(x)))

def fill(out):
    memoryview(out)[0] = 7.0

class Line:
    def __init__(self, slope):
        self.slope = slope
    def __call__(self, x):
        return self.slope * float(x)
"""
USER = """
import numpy as np
import library.core
from library.core import cube, Line

LINE = Line(2.0)

def filled():
    out = np.zeros(1)
    library.core.fill(out)
    return out[0]
"""


@contextlib.contextmanager
def standing_in(answer):
    class Plugin:
        @pb.hookimpl
        def pullback_stand_ins(self, module):
            return answer(module) if callable(answer) else answer.get(module)

    name = pb.register_plugin(Plugin())
    try:
        yield
    finally:
        pb.unregister_plugin(name)


@pytest.fixture
def user(written):
    written(name="library", core=LIBRARY)
    return written(USER)


def test_a_stand_in_takes_the_calls_that_meet_a_tensor(user):
    with standing_in({"library.core": {"cube": lambda x: x * x * x}}), pb.adopt(user):
        assert pb.grad(user.cube)(2.0) == pb.grad(user.library.core.cube)(2.0) == 12
        assert type(user.cube(pb.ones(2))) is np.ndarray
        assert user.filled() == 7
    with pb.adopt(user), pytest.raises(TrackingError):
        pb.grad(user.cube)(2.0)


def test_a_callback_that_closes_over_a_tensor(user):
    def f(x):
        return user.library.core.twice(lambda y: x * y, 1.0)

    with standing_in({"library.core": {"twice": lambda f, x: f(f(x))}}), pb.adopt(user):
        assert (pb.grad(f)(3.0), type(f(3.0))) == (6, float)


def test_a_stand_in_may_take_every_call_and_decline_some(user):
    def cube(x):
        return "ours" if x else NotImplemented

    cube.always = True
    with standing_in({"library.core": {"cube": cube}}), pb.adopt(user):
        assert (user.cube(1), user.cube(0)) == ("ours", 0)


def test_an_instance_is_converted_as_it_is_when_it_meets_a_tensor(user):
    table = {user.Line: lambda line: lambda x: line.slope * x}
    with standing_in({"library.core": table}), pb.adopt(user):
        user.LINE.slope = 5.0
        assert pb.grad(user.LINE)(1.0) == 5
        assert pb.grad(user.library.core.Line(3.0))(1.0) == 3
        assert isinstance(user.LINE, user.Line)


def test_a_plugin_goes_before_the_built_in_stand_ins(written):
    module = written("import math\nf = lambda x: math.exp(x) + math.sin(x)")
    with standing_in({"math": {"exp": lambda x: 5 * x}}), pb.adopt(module):
        assert pb.grad(module.f)(0.0) == 6


@pytest.mark.parametrize("answer", [lambda module: 1 / 0, lambda module: ["cube"]])
def test_a_broken_hook_costs_a_warning(answer, written):
    module = written("import math\nf = lambda x: math.exp(x)")
    with standing_in(answer), pytest.warns(PluginWarning, match="pullback_stand_ins") as warnings:
        assert pb.grad(pb.adopt(module.f))(0.0) == 1
    assert len(warnings) == 1
