"""`pullback.special`, against SciPy."""

from __future__ import annotations

import importlib.util
from typing import Any

import numpy as np

from pullback.testing._table import Row, complexes, reals

ANY, POSITIVE, UNIT = reals(2, 3), reals(2, 3, low=0.6, high=3), reals(2, 3, low=0.2, high=0.8)
OFF_ZERO = reals(2, 3, then=lambda x: x + np.copysign(0.3, x))


def _each(names: str, *args: Any, **kwargs: Any) -> list[Row]:
    return [Row(f"special.{name}", *args, **kwargs) for name in names.split()]


def _logarithm(name: str, *args: Any) -> Row:
    def reference(*arrays: Any) -> Any:
        return np.log(getattr(importlib.import_module("scipy.special"), name)(*arrays))

    return Row(f"special.log_{name}", *args).but(reference=reference, order=2).elementwise()


CASES = [
    *_each("expit log_expit softplus erf erfc erfi erfcx dawsn ndtr log_ndtr exprel exp10", ANY),
    *_each("i0 i1 j0 j1 rgamma", ANY),
    *_each("i0e i1e expi", OFF_ZERO),
    *_each("expit", reals(2, 3, low=5, high=7)),
    *_each("i0e k1e", reals(2, 3, low=20, high=40)),
    *_each("logit erfinv erfcinv ndtri ellipk ellipe", UNIT),
    *_each("gamma gammaln loggamma gammasgn psi entr y0 y1 k0 k1 k0e k1e exp1", POSITIVE),
    *_each("erf erfcx loggamma psi rgamma", complexes(2, 3, low=0.5)),
    *_each("beta betaln poch xlogy xlog1py rel_entr kl_div", POSITIVE, POSITIVE),
    *_each("huber pseudo_huber boxcox boxcox1p", POSITIVE, ANY),
    *_each("binom", reals(2, 3, low=4, high=6), POSITIVE),
    *_each("jv yv iv kv ive kve zeta", 2.5, POSITIVE),
    Row("special.zeta", reals(2, 3, low=1.5, high=4)).but(order=0),
    *_each("gammainc gammaincc", POSITIVE, POSITIVE),
    *(row.but(order=2) for row in _each("betainc betaincc", POSITIVE, POSITIVE, UNIT)),
    _logarithm("gammainc", POSITIVE, POSITIVE),
    _logarithm("gammaincc", POSITIVE, POSITIVE),
    _logarithm("betainc", POSITIVE, POSITIVE, UNIT),
    *_each("hyp1f1", 1.5, 2.5, UNIT),
    # SciPy widens single precision in these three.
    Row("special.hyp2f1", 0.5, 1.5, 2.5, UNIT).but(without=("single",)),
    Row("special.multigammaln", reals(2, 3, low=2, high=4), 3).but(without=("single",)),
    Row("special.polygamma", 2, POSITIVE).but(without=("single",)),
    *_each("softmax log_softmax logsumexp", ANY),
    *_each("softmax log_softmax logsumexp", reals(2, 3, 2), axis=(0, -1)),
    *_each("softmax log_softmax logsumexp", complexes(2, 3), axis=1),
    *_each("softmax log_softmax", reals(2, 3, then=lambda x: x + 9 * (x == x.max(initial=0))), 1),
    *_each("logsumexp", ANY, 1, reals(3, low=0.5), keepdims=True),
    Row("special.logsumexp", ANY, 0, reals(3, high=-0.5), False, True).but(without=("empty",)),
]
if importlib.util.find_spec("scipy") is None:
    CASES = []
