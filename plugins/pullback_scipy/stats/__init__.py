"""The distributions of `scipy.stats`, differentiable in the point and in every parameter.

`_univariate` has SciPy's interface, and a distribution is a few formulas, built of `_formulas`.
They are sorted by the function that gives their tails. `_frozen` takes over from SciPy's objects.
"""

from pullback_scipy.stats import (
    _beta,
    _elementary,
    _frozen,
    _gamma,
    _hazards,
    _multivariate,
    _normal,
)

__all__ = [
    "bernoulli", "beta", "betabinom", "betaprime", "binom", "cauchy", "chi", "chi2", "dirichlet",
    "expon", "f", "fisk", "gamma", "genextreme", "gennorm", "genpareto", "geom", "gumbel_l",
    "gumbel_r", "halfcauchy", "halfnorm", "invgamma", "invgauss", "laplace", "logistic", "lognorm",
    "loguniform", "lomax", "maxwell", "multinomial", "multivariate_normal", "multivariate_t",
    "nakagami", "nbinom", "norm", "pareto", "poisson", "rayleigh", "skewnorm", "t", "triang",
    "truncnorm", "uniform", "vonmises", "weibull_min",
]  # fmt: skip

norm = _normal.Normal("norm")
lognorm = _normal.LogNormal("lognorm")
halfnorm = _normal.HalfNormal("halfnorm")
truncnorm = _normal.TruncatedNormal("truncnorm")
skewnorm = _normal.SkewNormal("skewnorm")
invgauss = _normal.InverseGaussian("invgauss")
vonmises = _normal.VonMises("vonmises")

gamma = _gamma.Gamma("gamma")
invgamma = _gamma.InverseGamma("invgamma")
chi2 = _gamma.ChiSquare("chi2")
chi = _gamma.Chi("chi")
maxwell = _gamma.Maxwell("maxwell")
nakagami = _gamma.Nakagami("nakagami")
gennorm = _gamma.GeneralisedNormal("gennorm")
poisson = _gamma.Poisson("poisson")

beta = _beta.Beta("beta")
betaprime = _beta.BetaPrime("betaprime")
f = _beta.FisherSnedecor("f")
t = _beta.Student("t")
bernoulli = _beta.Bernoulli("bernoulli")
binom = _beta.Binomial("binom")
nbinom = _beta.NegativeBinomial("nbinom")
geom = _beta.Geometric("geom")
betabinom = _beta.BetaBinomial("betabinom")

expon = _hazards.Exponential("expon")
weibull_min = _hazards.Weibull("weibull_min")
rayleigh = _hazards.Rayleigh("rayleigh")
pareto = _hazards.Pareto("pareto")
lomax = _hazards.Lomax("lomax")
genpareto = _hazards.GeneralisedPareto("genpareto")
gumbel_l = _hazards.GumbelOfMinima("gumbel_l")
gumbel_r = _hazards.GumbelOfMaxima("gumbel_r")
genextreme = _hazards.GeneralisedExtreme("genextreme")

uniform = _elementary.Uniform("uniform")
loguniform = _elementary.LogUniform("loguniform")
triang = _elementary.Triangular("triang")
cauchy = _elementary.Cauchy("cauchy")
halfcauchy = _elementary.HalfCauchy("halfcauchy")
laplace = _elementary.Laplace("laplace")
logistic = _elementary.Logistic("logistic")
fisk = _elementary.LogLogistic("fisk")

multivariate_normal = _multivariate.Multivariate(_multivariate.MultivariateNormal)
multivariate_t = _multivariate.Multivariate(_multivariate.MultivariateStudent)
dirichlet = _multivariate.Multivariate(_multivariate.Dirichlet)
multinomial = _multivariate.Multivariate(_multivariate.Multinomial)


def __getattr__(name: str) -> object:
    if name == "_CONVERTERS":  # which import `scipy.stats`, and that takes a second
        return _frozen.converters({each: globals()[each] for each in __all__})
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
