"""The commonly used part of `scipy.special`, for tensors.

The logistic family, from `expit` to `logsumexp`, needs NumPy alone. The rest take their values from
SciPy on the CPU and from `cupyx.scipy.special` on a GPU.
"""

from pullback._ops.special.bessel import (
    i0,
    i0e,
    i1,
    i1e,
    iv,
    ive,
    j0,
    j1,
    jn,
    jv,
    k0,
    k0e,
    k1,
    k1e,
    kv,
    kve,
    y0,
    y1,
    yv,
)
from pullback._ops.special.digamma import digamma, psi
from pullback._ops.special.error_functions import (
    dawsn,
    erf,
    erfc,
    erfcinv,
    erfcx,
    erfi,
    erfinv,
    log_ndtr,
    ndtr,
    ndtri,
)
from pullback._ops.special.gamma_functions import (
    gammaln,
    gammasgn,
    loggamma,
    multigammaln,
    polygamma,
    zeta,
)
from pullback._ops.special.gamma_ratios import beta, betaln, binom, gamma, poch, rgamma
from pullback._ops.special.incomplete_beta import betainc, betaincc, log_betainc
from pullback._ops.special.incomplete_gamma import gammainc, gammaincc, log_gammainc, log_gammaincc
from pullback._ops.special.information import (
    boxcox,
    boxcox1p,
    entr,
    exp10,
    exprel,
    huber,
    kl_div,
    pseudo_huber,
    rel_entr,
    xlog1py,
    xlogy,
)
from pullback._ops.special.integrals import ellipe, ellipk, exp1, expi, hyp1f1, hyp2f1
from pullback._ops.special.logistic import (
    expit,
    log_expit,
    logit,
    softplus,
)
from pullback._ops.special.softmax import log_softmax, logsumexp, softmax
from pullback._ops.ufuncs.exponential import exp2, expm1, log1p
from pullback._ops.ufuncs.functions import sinc
from pullback._ops.ufuncs.uncommon import cbrt

__all__ = [
    "beta", "betainc", "betaincc", "betaln", "binom", "boxcox", "boxcox1p", "cbrt", "dawsn",
    "digamma", "ellipe", "ellipk", "entr", "erf", "erfc", "erfcinv", "erfcx", "erfi", "erfinv",
    "exp1", "exp2", "exp10", "expi", "expit", "expm1", "exprel", "gamma", "gammainc", "gammaincc",
    "gammaln", "gammasgn", "huber", "hyp1f1", "hyp2f1", "i0", "i0e", "i1", "i1e", "iv", "ive", "j0",
    "j1", "jn", "jv", "k0", "k0e", "k1", "k1e", "kl_div", "kv", "kve", "log1p", "log_betainc",
    "log_expit", "log_gammainc", "log_gammaincc", "log_ndtr", "log_softmax", "loggamma", "logit",
    "logsumexp", "multigammaln", "ndtr", "ndtri", "poch", "polygamma", "pseudo_huber", "psi",
    "rel_entr", "rgamma", "sinc", "softmax", "softplus", "xlog1py", "xlogy", "y0", "y1", "yv",
    "zeta",
]  # fmt: skip
