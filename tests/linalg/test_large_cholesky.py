"""A side that is a power of two takes another way to LAPACK."""

import numpy as np
import pytest

import pullback as pb


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_it_reads_the_lower_triangle_alone(dtype):
    x, y = np.random.default_rng(0).normal(size=(2, 256, 256))
    z = x + 1j * y if dtype == "c16" else x
    a = (z @ z.conj().T + 256 * np.eye(256)).astype(dtype)
    a[np.triu_indices(256, 1)] = np.nan
    got, slack = pb.linalg.cholesky(a).numpy(), 100 * np.finfo(dtype).eps
    np.testing.assert_allclose(got, np.linalg.cholesky(a), atol=slack, strict=True)


def test_an_indefinite_matrix_is_numpys_error():
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        pb.linalg.cholesky(-np.eye(256))
