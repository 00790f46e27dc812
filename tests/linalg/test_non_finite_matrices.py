"""A matrix with a NaN or an infinity gives NaN or an error, and spares the rest of its stack."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback import linalg

on_each_device = pytest.mark.usefixtures("device")


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(
    "function", [linalg.eigvalsh, lambda a: linalg.eigh(a)[0], linalg.expmh], ids=range(3)
)
@on_each_device
def test_a_hermitian_matrix_that_is_not_finite_gives_nan_and_spares_its_stack(function, bad):
    sound = np.diag([1.0, 2])
    with np.errstate(invalid="ignore"):
        found, vjp = pb.vjp(function, np.stack([np.diag([bad, 1]), sound]))
        (gradient,) = vjp(pb.ones_like(found))
    assert np.isnan(found.numpy()[0]).all() and np.isnan(gradient.numpy()[0]).all()
    assert_allclose(found.numpy()[1], function(sound).numpy())
    assert np.isfinite(gradient.numpy()[1]).all()


@on_each_device
def test_the_triangle_that_eigh_does_not_read_may_hold_anything():
    a = np.array([[1.0, np.nan], [2, 1]])
    assert_allclose(linalg.eigvalsh(a).numpy(), [-1, 3])
    assert_allclose(linalg.eigh(a.T, "U")[0].numpy(), [-1, 3])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["svd", "svdvals", "pinv", "matrix_rank", "eig", "lstsq"])
@on_each_device
def test_any_other_spectrum_of_such_a_matrix_is_an_error(name, bad):
    a = np.array([[bad, 1, 0], [1, 2, 0], [0, 0, 1]])  # LAPACK's SVD never returns from this inf
    with pytest.raises(np.linalg.LinAlgError, match="NaN"):
        getattr(linalg, name)(a, *[np.ones(3)] * (name == "lstsq"))
