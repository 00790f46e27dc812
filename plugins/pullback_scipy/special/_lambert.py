"""Lambert's W."""

from __future__ import annotations

from typing import Any

import numpy as np

import pullback as pb
from pullback import Tensor


@pb.op(name="scipy.lambertw", kind="elementwise", pure=True, holomorphic=True)
def lambert(z: Any, k: Any, *, tol: float, backend: pb.Backend) -> Any:
    return backend.special.lambertw(z, k, tol).astype(z.dtype, copy=False)


lambert.backward(z=lambda g, out, z: g / (z + pb.exp(out)), k=None)


def lambertw(z: Any, k: Any = 0, tol: float = 1e-8) -> Tensor:
    """The complex `w` on branch `k` for which `w * exp(w)` is `z`."""
    z = pb.asarray(z)
    z = z.astype(np.promote_types(pb.result_type(z, 1.0), np.complex64))
    return lambert(z, pb.asarray(k, np.int64, device=z.device), tol=tol)  # type: ignore[no-any-return]
