"""Where a block holds, and that a module is as it was everywhere else."""

import asyncio
import builtins
import functools
import math
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pullback as pb

SOURCE = """
import numpy as np
from math import exp

def made():
    return np.zeros(2).__class__

def f(x):
    out = np.zeros(1)
    out[0] = exp(x)
    return out.sum() if type(1.0) is float else None
"""


@pytest.fixture
def module(written):
    return written(SOURCE)


def test_a_module_gets_back_every_reference(module):
    def state():
        namespaces = (module, np, np.linalg, math, builtins)
        return [{key: id(x) for key, x in vars(each).items()} for each in namespaces]

    pb.grad(pb.adopt(module.f))(0.0)  # whatever loads late has loaded
    before, finders = state(), list(sys.meta_path)
    with pytest.raises(ZeroDivisionError), pb.adopt(module):
        assert module.made() is pb.Tensor
        assert state()[1:] == before[1:]
        1 / 0  # noqa: B018
    assert (state(), sys.meta_path) == (before, finders)


def test_what_the_block_assigns_stays(module):
    with pb.adopt(module):
        module.exp = abs
    assert module.exp is abs
    with pb.adopt(module):
        assert module.f(-2) == 2


def test_blocks_nest(module, written):
    other = written(SOURCE, name="other")
    with pb.adopt(module):
        with pb.adopt("other", module):
            assert module.made() is other.made() is pb.Tensor
        assert (module.made(), other.made()) == (pb.Tensor, np.ndarray)


def test_another_thread_has_only_what_it_adopts(module, written):
    other = written(SOURCE, name="other")
    with pb.adopt(module), ThreadPoolExecutor(1) as pool:
        assert pool.submit(module.made).result() is np.ndarray
        assert pool.submit(module.f, 0.0).result() == 1
        both = pb.adopt(other)(lambda: (module.made(), other.made()))
        assert pool.submit(both).result() == (np.ndarray, pb.Tensor)


def test_threads_enter_and_leave_at_will(module):
    start = threading.Barrier(4)

    def work(adopts):
        start.wait()
        run = pb.grad(pb.adopt(module.f)) if adopts else module.f
        return {type(y := run(0.0)).__name__ + str(float(y)) for _ in range(100)}

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(work, [True, False] * 2))
    finally:
        sys.setswitchinterval(interval)
    assert found == [{"Tensor1.0"}, {"float641.0"}] * 2
    assert module.np is np


def test_tasks_keep_their_own_blocks(module):
    async def look():
        await asyncio.sleep(0)
        return module.made()

    async def main():
        return await asyncio.gather(pb.adopt(module)(look)(), look())

    assert asyncio.run(main()) == [pb.Tensor, np.ndarray]


def test_a_generators_block_holds_only_while_it_runs(module):
    def steps():
        with pb.adopt(module):
            yield module.made()
            yield module.made()

    assert [(made, module.made()) for made in steps()] == [(pb.Tensor, np.ndarray)] * 2
    assert module.np is np


def test_a_submodule_that_is_imported_within_the_block(written):
    late = "from unedited import exp\nimport numpy as np\nSCALE = np.ones(1)\n"
    late += "def g(x): return exp(x) * np.array([x, 1.0])[1] * SCALE[0]"
    module = written(SOURCE + "def g(x):\n from .late import g\n return g(x)", late=late)
    with pb.adopt(module):
        assert pb.grad(module.g)(0.0) == 1
    assert module.late.exp is math.exp and type(module.late.SCALE) is np.ndarray
    assert type(module.late.__loader__) is type(module.__loader__)


CACHES = """
import functools
import numpy as np

TABLES, LAST = {}, None

@functools.cache
def nodes(n):
    return np.linspace(0, 1, n)

class Rule:
    weights = None
    def __init__(self):
        self.seen = []

RULE = Rule()

def f(x):
    global LAST
    LAST = Rule.weights = np.ones(3)
    RULE.seen.append(np.zeros(1))
    TABLES.setdefault(3, (np.eye(3) * 2, "identity"))
    return np.sum(TABLES[3][0] @ nodes(3) * x)

def kept():
    return [nodes(3), LAST, Rule.weights, RULE.seen[0], TABLES[3][0]]
"""


@pytest.mark.parametrize("wrap", [lambda f: f, pb.jit], ids=["eager", "jit"])
def test_no_tensor_is_left_in_a_cache(wrap, written):
    module = written(CACHES)
    assert wrap(pb.grad(pb.adopt(module.f)))(1.0) == 3
    assert {type(each) for each in module.kept()} == {np.ndarray}
    assert module.LAST is module.Rule.weights


def test_a_cache_never_answers_for_a_tensor(written):
    module = written("import functools, math\n@functools.cache\ndef f(x): return math.exp(x)")
    module.f(0.0)
    with pb.adopt(module):
        assert pb.grad(module.f)(0.0) == 1
    assert module.f.cache_info().currsize == 1


def exponential(x, scale=1.0):
    """Its docstring."""
    return math.exp(scale * x)


class Model:
    def __call__(self, x):
        return exponential(x)

    @pb.adopt
    def method(self, x):
        return exponential(x)


@pytest.mark.parametrize(
    "f", [exponential, functools.partial(exponential), Model(), Model().__call__, pb.jit(Model())]
)
def test_any_callable_brings_its_module(f):
    assert pb.grad(pb.adopt(f))(0.0) == 1


def test_a_decorated_function_keeps_its_name_binds_and_pickles(module):
    adopted = pb.adopt(module)(module.f)
    assert pb.grad(pickle.loads(pickle.dumps(adopted)))(0.0) == pb.grad(Model().method)(0.0) == 1
    assert (adopted.__name__, pb.adopt(exponential).__doc__) == ("f", "Its docstring.")


def test_code_that_is_in_no_module():
    namespace = {"__name__": "cell"}
    source = "import math, pullback as pb\nwith pb.adopt(__name__):\n g = pb.grad(math.exp)(0.0)"
    exec(source, namespace)
    assert namespace["g"] == 1 and namespace["math"] is math


@pytest.mark.parametrize(
    ("modules", "error", "message"),
    [
        ([np], ValueError, "numpy itself cannot be adopted"),
        (["pullback.linalg"], ValueError, "Adopt the module that calls it"),
        (["no_such_module"], ModuleNotFoundError, "no_such_module"),
        ([3], TypeError, "modules or their names, not a int"),
        (["json", exponential], TypeError, r"pb.adopt\(module\)\(function\)"),
    ],
)
def test_bad_arguments(modules, error, message):
    with pytest.raises(error, match=message):
        pb.adopt(*modules)
