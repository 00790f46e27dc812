"""Cases for `pullback.linalg`."""

from typing import Any

import numpy as np

from pullback.testing._table import Case, complexes, reals


def _adjoint(a: Any) -> Any:
    return a.conj().swapaxes(-1, -2)


def _dominant(a: Any) -> Any:
    """Well conditioned, with eigenvalues and singular values far apart."""
    return a / 4 + np.eye(*a.shape[-2:]) * np.arange(2, 2 + 2 * a.shape[-1], 2)


def _singular(a: Any) -> Any:
    return a[:, :1] * a[:1]


def _symmetric(name: str, **options: Any) -> Any:
    """Finite differences must stay among the Hermitian matrices."""
    return lambda xp, a: getattr(xp.linalg, name)((a + _adjoint(a)) / 2, **options)


def _spectral(function: Any) -> Any:
    def reference(a: Any, *args: Any) -> Any:
        w, v = np.linalg.eigh((a + _adjoint(a)) / 2)
        return (v * function(w, *args)[..., None, :]) @ _adjoint(v)

    return reference


def _real(*shape: int) -> Any:
    return reals(*shape, then=_dominant)


def _complex(*shape: int) -> Any:
    return complexes(*shape, then=_dominant)


def _projectors(xp: Any, a: Any) -> Any:
    u, s, vh = xp.linalg.svd(a, full_matrices=False)
    return s, u[:, :1] * vh[:1]


_SYMMETRIC: list[tuple[str, Any, dict[str, Any]]] = [
    ("cholesky", _real(2, 3, 3), {}),
    ("cholesky", _complex(3, 3), {"upper": True}),
    ("eigh", _real(2, 3, 3), {}),
    ("eigh", _complex(3, 3), {"UPLO": "U"}),
    ("eigvalsh", _complex(2, 3, 3), {}),
    ("svd", _real(3, 3), {"hermitian": True}),
    ("pinv", _real(3, 3), {"hermitian": True}),
]

CASES = [
    *(Case(_symmetric(n, **options), a).but(name=f"linalg.{n}") for n, a, options in _SYMMETRIC),
    Case("linalg.solve", _real(3, 3), complexes(2, 3, 4)),
    Case("linalg.solve", _complex(2, 3, 3), reals(3)),
    Case("linalg.inv", _complex(2, 3, 3)),
    Case("linalg.tensorinv", _real(4, 4), 1),
    Case("linalg.tensorsolve", _real(3, 3), reals(3), (0,)),
    Case("linalg.matrix_power", reals(2, 3, 3), 5),
    Case("linalg.matrix_power", _complex(2, 2), -2),
    Case("linalg.matrix_power", reals(2, 2), 0),
    Case("linalg.det", complexes(2, 3, 3)),
    Case("linalg.det", reals(4, 4, then=_singular)),
    Case("linalg.slogdet", _real(2, 3, 3)),
    Case("linalg.slogdet", _complex(3, 3)),
    Case("linalg.qr", _complex(2, 4, 3)),
    Case("linalg.qr", _real(2, 4)),
    Case("linalg.qr", _real(3, 2), "complete"),
    Case("linalg.qr", _real(3, 2), "r"),
    Case("linalg.qr", _real(3, 2), "raw").but(order=0),
    Case("linalg.eig", _complex(2, 3, 3)),
    Case("linalg.eigvals", _complex(3, 3)),
    Case("linalg.svd", _real(2, 3, 3)),
    Case("linalg.svd", _real(2, 3)),
    Case("linalg.svd", _complex(4, 2), False),
    Case(_projectors, _complex(2, 3)).but(name="linalg.svd"),
    Case("linalg.svdvals", _complex(2, 3, 4)),
    Case("linalg.pinv", _complex(2, 4, 3)),
    Case("linalg.pinv", _real(3, 4), 0.5),
    Case("linalg.lstsq", _complex(4, 2), reals(4, 3)).but(data_dependent=True),
    Case("linalg.lstsq", _real(2, 3), reals(2)),
    Case(lambda xp, a, b: xp.linalg.lstsq(a, b, 0.5)[0], _real(4, 3), reals(4)),
    Case("linalg.matrix_rank", reals(3, 3, then=_singular)),
    Case("linalg.norm", complexes(2, 3, 4)),
    *(Case("linalg.norm", reals(2, 3, low=0.5), p, 1) for p in (0, 1, 3, -1.5, np.inf, -np.inf)),
    *(Case("linalg.norm", _real(2, 3), p, (1, 0), True) for p in (1, 2, -2, -np.inf, "nuc")),
    Case("linalg.vector_norm", reals(2, 3, 4), axis=(0, 2)),
    Case("linalg.matrix_norm", complexes(2, 3, 4), ord=np.inf),
    Case("linalg.cond", _real(2, 3, 3)),
    Case("linalg.cond", _complex(3, 3), "fro"),
    Case("linalg.multi_dot", [reals(2), reals(2, 4), reals(4, 3), reals(3, 2)]),
    Case("linalg.matmul", reals(2, 3), reals(3)),
    Case("linalg.tensordot", reals(2, 3), reals(3), axes=1),
    Case("linalg.vecdot", reals(2, 3), reals(3)),
    Case("linalg.outer", reals(2), reals(3)),
    Case("linalg.cross", reals(2, 3), reals(3)),
    Case("linalg.diagonal", reals(2, 3, 4), offset=1),
    Case("linalg.trace", reals(2, 3, 4)),
    Case("linalg.matrix_transpose", reals(2, 3, 4)),
    Case("linalg.sqrtmh", _complex(2, 3, 3)).but(reference=_spectral(np.sqrt)),
    Case("linalg.logmh", _real(3, 3)).but(reference=_spectral(np.log)),
    Case("linalg.expmh", reals(3, 3)).but(reference=_spectral(np.exp)),
    Case("linalg.powmh", _real(3, 3), -0.5).but(reference=_spectral(np.power)),
]
