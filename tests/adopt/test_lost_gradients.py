"""Code that knows nothing of tensors could lose a gradient. It is kept, or the user is told."""

import math
import textwrap

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from adopt.checking import X
from pullback.errors import AdoptionWarning, TrackingError
from support.comparing import differences

HEAD = """
import array, copy, functools, math
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from scipy.linalg import blas

def in_thread(f):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(f).result()
"""


def sources(**texts):
    whole = [HEAD + textwrap.dedent(text) for text in texts.values()]
    return pytest.mark.parametrize("source", whole, ids=texts)


def by_backward(module):
    """A transform refuses `.item()` by itself, and `backward` does not."""
    x = pb.tensor(X, requires_grad=True)
    pb.adopt(module.f)(x).backward()
    return x.grad


@sources(
    item_in_a_thread="def f(x): return x[1] * in_thread(lambda: x[0].item() + x.tolist()[1])",
    copy_in_a_thread="def f(x): return x[1] * in_thread(lambda: copy.deepcopy(x)[0])",
    item_under_a_cache="""
        class Box:
            @functools.cache
            def number(self):
                return self.x[0].item()
        def f(x):
            box = Box()
            box.x = x
            return box.number() * x[1]
    """,
    import_in_a_cached_property="""
        class Box:
            @functools.cached_property
            def number(self):
                from math import exp
                return exp(self.x[0])
        def f(x):
            box = Box()
            box.x = x
            return box.number * x[1]
    """,
    fortran_writes_in_place="""
        def f(x):
            a = np.ones(2)
            blas.dscal(3.0, a)
            blas.get_blas_funcs("scal")(5.0, a)
            blas.get_blas_funcs(["scal"])[0](7.0, a)
            return a @ x
    """,
    cython_needs_an_array="""
        import sys, scipy.cluster.vq
        _vq = sys.modules.get("scipy.cluster._vq") or sys.modules["scipy.cluster.vq._vq"]
        def f(x): return _vq.vq(np.eye(2), np.ones((1, 2)))[1] @ x
    """,
    object_in_a_dict="""
        CURVES = {"a": np.polynomial.Polynomial([1, 2, 3])}
        def f(x): return CURVES["a"](x).sum()
    """,
    harmless_equalities="""
        def f(x):
            a = np.array([[x[0], 0], [x[1], 1]])
            assert a[0, 1] == 0 and a[1, 1] == 1 and np.array_equal(a, a.copy())
            assert x[0] == np.max(x) != 0.7
            return a.sum()
    """,
    rounding_to_integers="def f(x): return x[1] * round(x[0]) + np.round(np.ones(1) / 3, 2)[0]",
    rounding_to_compare="def f(x): return x[0] * x[1] if round(x[0], 8) > 0.1 else x[0]",
    callable_object="""
        from scipy.integrate import quad
        class Power:
            def __call__(self, t): return t ** self.x[0]
        def f(x):
            power = Power()
            power.x = x
            return quad(power, 1, 2)[0] * x[1]
    """,
    error_that_adopt_recovers_from="""
        def f(x): return np.vectorize(lambda t: t * x[0])(np.ones(2)).sum()
    """,
)
def test_the_gradient_is_kept(source, written):
    module = written(source)
    assert_allclose(by_backward(module), differences(module.f, X), 1e-7)


def test_item_in_a_module_that_was_left_out(written):
    written("def number(x): return x.item()", name="other")
    module = written("from other import number\ndef f(x): return number(x[0]) * x[1]")
    assert by_backward(module).tolist() == [0.5, 0.8]


@sources(
    caught="""
        def f(x):
            try:
                return array.array("d", x)[0] * x[1]
            except TypeError:
                return x[1]
    """,
    caught_as_numpys_error="""
        WORK = np.zeros(1)
        def f(x):
            try:
                WORK[0] = x[0]
            except ValueError:
                pass
            return WORK[0] * x[1]
    """,
)
def test_an_error_that_is_swallowed_costs_a_warning(source, written):
    with pytest.warns(AdoptionWarning, match=r"unedited\.f caught an error.*drop the gradient"):
        by_backward(written(source))


@pytest.mark.parametrize(
    "is_same", ["x[0] == LAST[0]", "not LAST[0] != x[0]", "np.array_equal(LAST, x)"]
)
@pytest.mark.parametrize("fill", [lambda module: module.f(X), by_backward], ids=["plain", "graph"])
def test_a_cache_that_goes_by_value_costs_a_warning(is_same, fill, written):
    module = written(f"""
        import numpy as np
        LAST = VALUE = None
        def f(x):
            global LAST, VALUE
            if LAST is None or not ({is_same}):
                LAST, VALUE = x.copy(), np.exp(x[0])
            return VALUE * x[1]
    """)
    fill(module)
    with pytest.warns(AdoptionWarning, match=r"unedited\.f found a tracked tensor exactly equal"):
        by_backward(module)
    module.LAST = None
    assert_allclose(by_backward(module), np.array([0.5, 1]) * math.exp(0.8))


@pytest.mark.parametrize("rounded", ["round(x[0], 12)", "np.around(x, 12)[0]", "x.round(12)[0]"])
@pytest.mark.parametrize(
    "gradient", [pb.grad, pb.jacobian, lambda f: pb.jit(pb.grad(f), pure=True)]
)
def test_rounding_to_decimals_costs_a_warning(rounded, gradient, written):
    module = written(f"import numpy as np\ndef f(x): return {rounded} * x[1]")
    with pytest.warns(AdoptionWarning, match=r"unedited\.f rounds a value to 12"):
        assert gradient(pb.adopt(module.f))(X).tolist() == [0, 0.8]


@pytest.mark.parametrize(
    "switch",
    ["lambda t: float(t < x[0])", "lambda t: np.where(t < x[0], t, 0)", "lambda t: int(t / x[0])",
     "Gate(x[0])"],
)  # fmt: skip
@pytest.mark.parametrize(
    "solve", ["quad(g, 0, 1)[0]", "odeint(lambda y, t: g(t), 0, [0, 1])[1, 0]"]
)
def test_an_integral_across_a_switch_that_moves_is_an_error(switch, solve, written):
    module = written(f"""
        import numpy as np
        from scipy.integrate import odeint, quad
        class Gate:
            def __init__(self, end): self.end = end
            def __call__(self, t): return 1.0 if t < self.end else 0.0
        def f(x):
            g = {switch}
            return np.sum({solve}) * x[1]
    """)
    with pytest.raises(pb.errors.RuleError, match="jumps"):
        by_backward(module)


def test_a_generator_that_outlives_the_block_costs_a_warning(written):
    module = written("def f(x): return (t.item() * t for t in x)")
    squares = pb.adopt(module.f)(pb.tensor(X, requires_grad=True))
    with pytest.warns(AdoptionWarning, match="unedited takes a tracked tensor's value"):
        next(squares)


@pytest.mark.parametrize(
    "solve", ["brentq(g, 0, 2)", "newton(g, 1)", "newton(g, [1, 2])", "fsolve(g, 1)", "root(g, 1)",
              "fixed_point(lambda t: t - g(t) / 2, 1.0)"]
)  # fmt: skip
def test_what_a_solvers_function_leaves_behind_has_a_gradient(solve, written):
    module = written(f"""
        import numpy as np
        from scipy import optimize
        def f(x):
            state = dict()
            def g(t):
                state["root"] = t
                return t * t - x[0]
            optimize.{solve}
            return np.mean(state["root"])
    """)
    assert_allclose(by_backward(module), [0.5 / math.sqrt(0.8), 0], 1e-6)


@pytest.mark.parametrize("cost", ["lambda t: (t - x[0]) ** 2", "Cost(x[0])"])
def test_a_search_by_comparisons_is_an_error(cost, written):
    module = written(f"""
        from scipy.optimize import golden
        class Cost:
            def __init__(self, best): self.best = best
            def __call__(self, t): return (t - self.best) ** 2
        def f(x): return golden({cost}) * x[1]
    """)
    with pytest.raises(TrackingError, match="scipy's golden was given a function of a tracked"):
        by_backward(module)


@pb.adopt
def test_code_that_knows_tensors_is_not_suspected():
    x = pb.tensor(0.8, requires_grad=True)
    assert x == 0.8
    with pytest.raises(TrackingError):
        np.zeros(1).numpy().dot(x[None])
