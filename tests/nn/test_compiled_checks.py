"""A loss's checks of its input fuse with it, and still raise."""

import re

import numpy as np
import pytest

import pullback as pb
from jit.modes import assert_same, compiling_everything
from pullback_nn import functional as F


@pytest.mark.parametrize(
    ("loss", "good", "bad"),
    [
        (lambda y: F.cross_entropy(pb.eye(3), y), [2, -100, 0], [2, 3, 0]),
        (lambda y: F.cross_entropy(pb.eye(3), y), [2, 1, 0], [2, -1, 0]),
        (lambda p: F.binary_cross_entropy(p, pb.ones(2)), [0.5, 1.0], [0.5, 1.5]),
    ],
)
def test_bad_input_is_the_eager_error(loss, good, bad):
    good, bad, compiled = np.array(good), np.array(bad), pb.jit(loss, pure=True)
    with pytest.raises((IndexError, ValueError)) as eager:
        loss(pb.tensor(bad))
    with compiling_everything(native=False):
        assert "nn.checked" not in compiled.explain(good)
        assert_same(compiled(good), loss(pb.tensor(good)))
        with pytest.raises(eager.type, match=re.escape(str(eager.value))):
            compiled(bad)
