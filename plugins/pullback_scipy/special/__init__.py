"""`scipy.special`: the functions of `pullback.special`, and more that are built on them."""

from pullback.special import (  # isort: skip
    beta, betainc, betaincc, betaln, binom, boxcox, boxcox1p, cbrt, dawsn, digamma, ellipe, ellipk,
    entr, erf, erfc, erfcinv, erfcx, erfi, erfinv, exp1, exp2, exp10, expi, expit, expm1, exprel,
    gamma, gammainc, gammaincc, gammaln, gammasgn, huber, hyp1f1, hyp2f1, i0, i0e, i1, i1e, iv, ive,
    j0, j1, jn, jv, k0, k0e, k1, k1e, kl_div, kv, kve, log1p, log_expit, log_ndtr, log_softmax,
    loggamma, logit, logsumexp, ndtr, ndtri, poch, polygamma, pseudo_huber, psi, rel_entr, rgamma,
    sinc, softmax, softplus, xlog1py, xlogy, y0, y1, yv, zeta,
)  # fmt: skip
from pullback_scipy.special._bessel import (
    ivp,
    jvp,
    kvp,
    spherical_in,
    spherical_jn,
    spherical_kn,
    spherical_yn,
    yvp,
)
from pullback_scipy.special._counting import comb, diric, factorial, multigammaln, perm
from pullback_scipy.special._lambert import lambertw
from pullback_scipy.special._polynomials import (
    eval_chebyt,
    eval_chebyu,
    eval_gegenbauer,
    eval_genlaguerre,
    eval_hermite,
    eval_hermitenorm,
    eval_laguerre,
    eval_legendre,
)

__all__ = [
    "beta", "betainc", "betaincc", "betaln", "binom", "boxcox", "boxcox1p", "cbrt", "comb", "dawsn",
    "digamma", "diric", "ellipe", "ellipk", "entr", "erf", "erfc", "erfcinv", "erfcx", "erfi",
    "erfinv", "eval_chebyt", "eval_chebyu", "eval_gegenbauer", "eval_genlaguerre", "eval_hermite",
    "eval_hermitenorm", "eval_laguerre", "eval_legendre", "exp1", "exp2", "exp10", "expi", "expit",
    "expm1", "exprel", "factorial", "gamma", "gammainc", "gammaincc", "gammaln", "gammasgn",
    "huber", "hyp1f1", "hyp2f1", "i0", "i0e", "i1", "i1e", "iv", "ive", "ivp", "j0", "j1", "jn",
    "jv", "jvp", "k0", "k0e", "k1", "k1e", "kl_div", "kv", "kve", "kvp", "lambertw", "log1p",
    "log_expit", "log_ndtr", "log_softmax", "loggamma", "logit", "logsumexp", "multigammaln",
    "ndtr", "ndtri", "perm", "poch", "polygamma", "pseudo_huber", "psi", "rel_entr", "rgamma",
    "sinc", "softmax", "softplus", "spherical_in", "spherical_jn", "spherical_kn", "spherical_yn",
    "xlog1py", "xlogy", "y0", "y1", "yv", "yvp", "zeta",
]  # fmt: skip
