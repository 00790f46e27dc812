"""Our form of a distribution that SciPy has frozen, for when adopted code hands it a tensor."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from pullback_scipy._common import scipy


def converters(ours: Mapping[str, Any]) -> dict[type, Callable[[Any], Any]]:
    """Give a converter for each of SciPy's frozen classes. `ours` has the distributions by name."""
    theirs = scipy("stats")

    def univariate(frozen: Any) -> Any:
        name = frozen.dist.name
        if name not in ours or type(frozen.dist) is not type(getattr(theirs, name, None)):
            return frozen  # one that we lack, or the user's own under a name of SciPy's
        return ours[name](*frozen.args, **frozen.kwds)

    def student(frozen: Any) -> Any:
        is_singular = bool(frozen.shape_info.rank < frozen.dim)
        return ours["multivariate_t"](frozen.loc, frozen.shape, frozen.df, is_singular)

    # SciPy does not export these classes, so each is found from an instance.
    examples = (
        (theirs.norm(), univariate),
        (theirs.poisson(1), univariate),
        (theirs.multivariate_normal(), lambda d: ours["multivariate_normal"](d.mean, d.cov_object)),
        (theirs.multivariate_t(), student),
        (theirs.dirichlet([1, 1]), lambda d: ours["dirichlet"](d.alpha)),
        (theirs.multinomial(1, [0.5, 0.5]), lambda d: ours["multinomial"](d.n, d.p)),
    )
    return {type(example): convert for example, convert in examples}
