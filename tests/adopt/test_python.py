"""`math`, `cmath` and the built-ins, however a module has come by them."""

import cmath
import collections.abc
import inspect
import math
import numbers
import pickle
from pathlib import Path

import numpy as np
import pytest

import pullback as pb
from adopt.checking import X, cases, check
from pullback._adopt.stand_ins.scalars import CMATH, MATH

ARGUMENTS = {
    "acosh": lambda a, b: (1 + a,),
    "dist": lambda a, b: ((a, b), (b, 2)),
    "fma": lambda a, b: (a, b, a),
    "fsum": lambda a, b: ((t * t for t in (a, b, 1e-3)),),
    "hypot": lambda a, b: (a, b, 2),
    "ldexp": lambda a, b: (a, 3),
    "log": lambda a, b: (a, b),
    "prod": lambda a, b: ([a, b, 3],),
    "sumprod": lambda a, b: ([a, b], [b, 2]),
}


def arguments(function, a, b):
    if function.__name__ in ARGUMENTS:
        return ARGUMENTS[function.__name__](a, b)
    parameters = inspect.signature(function).parameters.values()
    return (a, b)[: sum(parameter.default is parameter.empty for parameter in parameters)]


@pytest.mark.parametrize(
    ("module", "name"), [*(("math", name) for name in MATH), *(("cmath", name) for name in CMATH)]
)
def test_each_function(module, name):
    def f(x):
        a = complex(*x) if module == "cmath" and name != "rect" else x[0]
        function = getattr({"math": math, "cmath": cmath}[module], name)
        return np.array(function(*arguments(function, a, x[1]))) * x[1]

    check(f, order=1)
    mapped = pb.vmap(pb.adopt(f))(np.array([X, X / 2]))
    np.testing.assert_allclose(mapped, [f(X), f(X / 2)], 1e-12)


@pb.adopt
def guarded(x):
    try:
        return math.sqrt(x)
    except ValueError:
        return -3 * x


def test_math_raises_its_own_errors():
    assert pb.grad(guarded)(-1.0) == -3
    with pytest.raises(OverflowError):
        pb.grad(pb.adopt(lambda x: math.exp(x)))(1e4)
    with pytest.raises(TypeError, match="real number"):
        pb.grad(pb.adopt(lambda x: math.exp(x * 1j)))(1.0)


def test_fsum_is_exactly_rounded():
    assert pb.value_and_grad(pb.adopt(lambda x: math.fsum([1e20, x, -1e20])))(3.0) == (3, 1)


def test_a_float_is_as_weak_as_pythons():
    f = pb.adopt(lambda x: float(x[0]) * np.ones(2, np.float32))
    assert f(pb.tensor(X, requires_grad=True)).dtype == np.float32


QUESTIONS = """
import collections.abc, numbers
import numpy as np

def answers(x):
    classes = float, complex, int, np.ndarray, np.floating, np.generic, numbers.Real, float | list
    return (
        [isinstance(x, each) for each in (*classes, collections.abc.Iterable, (str, (float,)))],
        [hasattr(x, name) for name in ("__len__", "__iter__", "shape", "flags", "real")],
        [np.isscalar(x), np.iterable(x), np.ndim(x)],
        [type(x) is float, type(x) == np.ndarray, type(x) is np.float64, type(x).__name__],
    )
"""


@cases(
    array=lambda x: x,
    element=lambda x: x[0],
    no_axes=lambda x: np.asarray(x[0]),
    float=lambda x: float(x[0]),
    complex=lambda x: complex(x[0], 1),
)
def test_a_tensor_answers_as_what_it_stands_for(f, written):
    module = written(QUESTIONS)
    expected = module.answers(f(X))
    with pb.adopt(module):
        assert module.answers(pb.adopt(f)(pb.tensor(X, requires_grad=True))) == expected


@pb.adopt
def test_code_that_knows_tensors_can_still_tell():
    x = np.zeros(2)
    assert type(x) is pb.Tensor and isinstance(x, pb.Tensor) and isinstance(x, pb.Tensor | str)
    assert not isinstance(x.sum(), collections.abc.Iterable)


@pb.adopt
def test_float_is_still_a_class_and_a_dtype():
    class Length(float):
        pass

    assert isinstance(Length(2), float) and isinstance(float, type)
    assert issubclass(Length, float) and issubclass(float, numbers.Real)
    half = 0.5
    assert type(half) is float and {float: 1}[(1.0).__class__] and float.fromhex("0x1") == 1
    assert np.dtype(float) == np.arange(2).astype(float).dtype == float
    assert np.issubdtype(np.float64, np.floating) and np.finfo(float).bits == 64
    assert pickle.loads(pickle.dumps(float))("2") == 2 and isinstance(np.sin, np.ufunc)


def test_a_class_that_is_compared_by_identity_stays(written):
    module = written("""
        def kind(x, dtype):
            match x:
                case complex():
                    return "complex"
            return dtype is float

        def scaled(xs):
            return sum([float(x) * (2 if type(x) is float else 3) for x in xs])
    """)
    with pb.adopt(module):
        assert (module.kind(1j, int), module.kind(1, float)) == ("complex", True)
        assert pb.grad(module.scaled)([1.0, np.float64(1)]) == [2, 3]


def test_a_file_that_has_changed_since_its_import_is_not_compiled(written):
    module = written("def f(x): return float(x) if type(x) is float else 0")
    Path(module.__file__).write_text("def f(x): return -float(x) if type(x) is float else 0")
    with pb.adopt(module):
        assert module.f(1.0) == 1


def test_types_compare_where_there_is_no_source():
    namespace = {"__name__": "cell"}
    exec("def f(x): return 2 * float(x) if type(x) is float else x", namespace)
    assert pb.grad(pb.adopt(namespace["f"]))(1.0) == 2


SPELLINGS = {
    "star": "from math import *\ndef f(x): return exp(x)",
    "renamed": "from math import exp as e\nf = lambda x: e(x)",
    "inside": "def f(x):\n import math\n return math.exp(x)",
    "from_inside": "import math\ndef f(x):\n from math import exp\n return exp(x)",
    "nested": "def f(x):\n def g():\n  import numpy.linalg as la, cmath\n"
    "  return la.norm([cmath.exp(x)])\n return g()",
    "lazy_global": "e = None\ndef f(x):\n global e\n if not e:\n  from math import exp as e\n"
    " return e(x)",
    "default": "import math\ndef f(x, e=math.exp, *, m=math): return m.fabs(e(x))",
    "closure": "import math\nf = (lambda e: lambda x: e(x))(math.exp)",
    "decorated": "def d(g): return lambda x: g(x)\n@d\ndef f(x):\n from math import exp\n"
    " return exp(x)",
    "registry": "import math\nLINKS = {'log': math.exp}\ndef f(x): return LINKS['log'](x)",
    "attribute": "import math\nclass A:\n e = math.exp\ndef f(x): return A().e(x)",
    "method": "class A:\n @classmethod\n def e(cls, x):\n  import math\n  return math.exp(x)\n"
    "def f(x): return A.e(x)",
    "map": "import math\ndef f(x): return sum(map(math.exp, map(float, [x])))",
}


@pytest.mark.parametrize("source", SPELLINGS.values(), ids=SPELLINGS)
def test_however_it_was_imported(source, written):
    module = written(source)
    for _ in range(2):
        with pb.adopt(module):
            assert pb.grad(module.f)(1.0) == pytest.approx(math.e)
        assert not any("Proxy" in str(type(x).__mro__) for x in vars(module).values())
        with pytest.raises(pb.errors.TrackingError):
            pb.grad(module.f)(1.0)


def test_a_decorated_function_imports_for_itself():
    from math import sin

    @pb.adopt
    def f(x):
        from math import exp

        return exp(x) + sin(x)

    assert pb.grad(f)(0.0) == 2
