"""The arguments and methods of ufuncs."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb

pytestmark = pytest.mark.usefixtures("device")

BINARY = """add subtract multiply divide maximum minimum fmax fmin hypot logaddexp logical_and
    logical_or logical_xor bitwise_and bitwise_xor gcd remainder"""


def random_call(rng, name):
    """Draw a method, an array, and the other arguments."""
    shape = tuple(rng.integers(0, 5, rng.integers(1, 4)))
    x = rng.uniform(1, 5, shape).astype(rng.choice(["f8", "f4", "i1", "i8", "?"]))
    axis = int(rng.integers(-len(shape), len(shape)))
    match rng.integers(3):
        case 0:
            options = {
                "axis": [axis, None, (0, -1)][rng.integers(3)],
                "keepdims": rng.random() < 0.5,
            }
            if rng.random() < 0.4:
                options["initial"] = x.dtype.type(2).item()
            if rng.random() < 0.4:
                options["where"] = rng.random(shape[-1]) < 0.6
            return "reduce", x, options
        case 1:
            return "accumulate", x, {"axis": axis}
    return "reduceat", x, {"indices": rng.integers(0, shape[axis] or 1, 3).tolist(), "axis": axis}


@pytest.mark.parametrize("name", BINARY.split())
def test_methods_agree_with_numpy_on_results_and_refusals(name):
    rng = np.random.default_rng(len(name))
    for _ in range(60):
        method, x, options = random_call(rng, name)
        with np.errstate(all="ignore"):
            try:
                expected = getattr(getattr(np, name), method)(x, **options)
            except (TypeError, ValueError, IndexError):
                with pytest.raises((TypeError, ValueError, IndexError)):
                    getattr(getattr(pb, name), method)(x, **options)
                continue
            found = getattr(getattr(pb, name), method)(x, **options).numpy()
        what = f"{method} of {x.dtype}{x.shape} with {options}"
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), what
        assert_allclose(found, expected, rtol=1e-2 if x.itemsize == 1 else 1e-5, err_msg=what)


def scatter_max(x):
    out = x[:1].copy()
    np.maximum.at(out, [0, 0, 0], x[1:])
    return out[0]


@pytest.mark.parametrize(
    "largest",
    [
        np.maximum.reduce,
        np.fmax.reduce,
        lambda x: np.maximum.accumulate(x)[-1],
        lambda x: np.maximum.reduceat(x, [0])[0],
        scatter_max,
    ],
)
@pytest.mark.parametrize("top", [3.0, np.inf])
def test_three_ties_get_a_third_each(largest, top):
    value, gradient = pb.value_and_grad(largest)(np.array([top, 1, top, top]))
    assert value == top
    assert_allclose(gradient.numpy(), [1 / 3, 0, 1 / 3, 1 / 3])


def test_fmax_skips_nan():
    x = np.array([np.nan, 1, np.nan, 2])
    assert_array_equal(pb.grad(np.fmax.reduce)(x).numpy(), [0, 0, 0, 1])
    assert_array_equal(pb.grad(lambda x: np.fmax.accumulate(x)[1:].sum())(x).numpy(), [0, 2, 0, 1])


def test_at_applies_once_for_each_repeat():
    x = pb.tensor([[1.0, 2.0], [3.0, 4.0]])
    np.negative.at(x, ([0, 0, 1], [1, 1, 0]))
    np.subtract.at(x[0], [0, 0], [10, 100])
    assert_array_equal(x.numpy(), [[-109, 2], [-3, 4]])


def test_out_is_written_where_asked_and_returned():
    x, out = pb.tensor([1.0, 0.0, 4.0]), pb.full(6, 7, np.float32)
    part = out[::2]
    assert np.divide(1, x, part, where=x != 0) is part
    assert_array_equal(out.numpy(), [1, 7, 7, 7, 0.25, 7])
    whole, rest = np.divmod(x, 3, out=(None, part))
    assert rest is part
    assert_array_equal([whole.numpy(), rest.numpy()], [[0, 0, 1], [1, 0, 1]])


def test_dtype_chooses_the_loop():
    small = pb.tensor([100], np.int8)
    assert np.add(small, small, dtype=np.int16).item() == 200
    assert np.sqrt(small, dtype=np.float32).dtype == np.float32
    assert np.add(small, 0.5, out=small, casting="unsafe").item() == 100


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: pb.add(x), TypeError, "takes 2 input"),
        (lambda x: pb.sin(x, axis=0), TypeError, "unexpected argument 'axis'"),
        (lambda x: pb.sin(x, out=[0.0]), TypeError, "out must be"),
        (lambda x: pb.sin(x, out=pb.zeros(2, int)), TypeError, "cannot cast"),
        (lambda x: pb.sin(x, out=pb.zeros(3)), ValueError, "shape"),
        (lambda x: pb.sin(x, out=x, where=x), TypeError, "booleans"),
        (lambda x: pb.add(x, x, dtype=int), TypeError, "[Cc]annot cast"),
        (lambda x: pb.sin.reduce(x), ValueError, "two inputs"),
        (lambda x: pb.where(x > 0, x), ValueError, "both"),
        (lambda x: pb.clip(x, 0, max=1), ValueError, "not both"),
    ],
)
def test_bad_arguments_are_refused_and_change_nothing(call, error, message):
    x = pb.tensor([1.0, 2.0])
    with pytest.raises(error, match=message):
        call(x)
    assert_array_equal(x.numpy(), [1, 2])


def test_ufuncs_pickle_by_name():
    for ufunc in (pb.tanh, pb.abs, pb.divmod, pb.special.expit, pb.special.log_expit):
        assert pickle.loads(pickle.dumps(ufunc)) is ufunc
