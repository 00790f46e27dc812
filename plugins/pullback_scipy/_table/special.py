"""`pullback_scipy.special`, against SciPy. What it takes from the core has its rows there."""

from __future__ import annotations

from typing import Any

from pullback_scipy._table import Case, complexes, integers, reals, row

ANY, POSITIVE = reals(2, 3), reals(2, 3, low=0.6, high=3)


def _each(names: str, *args: Any, **kwargs: Any) -> list[Case]:
    return [row(f"special.{name}", *args, **kwargs) for name in names.split()]


def _of_degrees(name: str, *args: Any) -> Case:
    def call(sp: Any, *args: Any) -> Any:
        return getattr(sp.special, name)([[[0]], [[1]], [[4]]], *args)

    return row(call, *args).but(name=f"special.{name}")


CASES = [
    *_each("comb perm", reals(2, 3, low=2, high=6), POSITIVE),
    *_each("comb", POSITIVE, POSITIVE, repetition=True),
    *_each("factorial", reals(2, 3, low=-1, high=4)),
    *_each("factorial", complexes(2, 3, low=0.2), extend="complex"),
    *_each("multigammaln", reals(2, 3, low=2, high=4), 3),
    *_each("diric", reals(2, 3, low=-9, high=9), 4),
    *_each("jvp yvp ivp kvp", 2.5, POSITIVE, 3),
    *_each("spherical_jn spherical_in", integers(3), ANY),
    *_each("spherical_yn spherical_kn", integers(3), POSITIVE, derivative=True),
    *_each("spherical_jn", 2, complexes(2, 3)),
    *_each("lambertw", POSITIVE),
    *_each("lambertw", complexes(2, 3), -1),
    *(
        _of_degrees(f"eval_{name}", ANY)
        for name in ("legendre", "chebyt", "chebyu", "hermite", "hermitenorm", "laguerre")
    ),
    *(_of_degrees(f"eval_{name}", POSITIVE, ANY) for name in ("genlaguerre", "gegenbauer")),
]
