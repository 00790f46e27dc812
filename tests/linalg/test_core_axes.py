import numpy as np
import pytest

import pullback as pb


@pytest.mark.parametrize(
    ("name", "shapes", "axes"),
    [
        ("matvec", [(3, 5, 4), (3, 5)], [(2, 0), 0, 0]),
        ("vecmat", [(3, 5), (4, 3, 5)], [0, (1, 0), 0]),
        ("vecdot", [(3, 5), (5, 3)], [0, 1]),
    ],
)
def test_axes_mean_what_they_do_in_numpy(name, shapes, axes):
    arrays = [np.random.default_rng(0).normal(size=shape) for shape in shapes]
    want = getattr(np, name)(*arrays, axes=axes)
    np.testing.assert_allclose(getattr(pb, name)(*arrays, axes=axes), want, strict=True)
