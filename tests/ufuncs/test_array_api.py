"""The array API namespace. The standard's own suite runs from outside: see docs/numpy.md."""

import numpy as np
import pytest

import pullback as pb
from support.running import python

xp = pb.zeros(1).__array_namespace__()


def test_every_name_resolves():
    assert xp is pb.array_api
    assert [name for name in xp.__all__ if not hasattr(xp, name)] == []


def test_an_unknown_version_is_refused():
    assert pb.zeros(1).__array_namespace__(api_version="2023.12") is xp
    with pytest.raises(ValueError, match=r"2024\.12"):
        pb.zeros(1).__array_namespace__(api_version="1999.01")


def test_a_descending_sort_is_stable(device):
    x = pb.tensor([1.0, 2.0, 1.0, 2.0])
    assert xp.argsort(x, descending=True).tolist() == [1, 3, 0, 2]
    gradient = pb.grad(lambda x: xp.sort(x, descending=True) @ pb.arange(4.0))(x)
    assert gradient.tolist() == [2, 0, 3, 1]


def test_clip_keeps_the_dtype(device):
    assert xp.clip(pb.ones(2, np.float32), max=pb.zeros(2)).dtype == np.float32


def test_inspection(device):
    info = xp.__array_namespace_info__()
    assert info.default_device() == pb.zeros(1).device
    assert list(info.dtypes(kind="real floating")) == ["float32", "float64"]
    assert type(xp.finfo(pb.ones(1, np.float32)).eps) is float


LIBRARIES = """
import numpy as np, scipy.special, scipy.stats, sklearn
from sklearn.metrics.pairwise import cosine_similarity, rbf_kernel
import pullback as pb

sklearn.set_config(array_api_dispatch=True)
x = np.random.default_rng(0).normal(size=(5, 3))
for f in (scipy.stats.skew, scipy.stats.zscore, scipy.special.logsumexp, scipy.special.erf,
          rbf_kernel, cosine_similarity):
    np.testing.assert_allclose(f(pb.tensor(x)), f(x))
    pb.testing.check_grads(f, (x,), order=2)
writers = [scipy.stats.pearsonr]  # these write to a result with no axes
if np.lib.NumpyVersion(scipy.__version__) >= "1.17.0":  # before that, it took only NumPy's arrays
    writers += [scipy.stats.f_oneway]
for f in writers:
    np.testing.assert_allclose(f(*pb.tensor(x[:2])), f(*x[:2]))
pb.testing.check_grads(lambda x: scipy.stats.pearsonr(x[0], x[1]).statistic, (x.T,), order=2)
"""


@pytest.mark.slow
def test_scipy_and_scikit_learn_differentiate():
    pytest.importorskip("sklearn")
    # SciPy reads its switch once, when it is imported.
    python("-c", LIBRARIES, SCIPY_ARRAY_API="1")
