import threading

import numpy as np
import pytest

import pullback as pb


def variable(*values):
    return pb.tensor(values, dtype=float, requires_grad=True)


@pytest.mark.parametrize(("value", "what"), [(-1, "NaN"), (0, "infinity")])
def test_the_forward_pass_stops_at_the_op_and_line(device, value, what):
    with pytest.raises(FloatingPointError, match=f"log made {what}") as caught, pb.detect_anomaly():
        (pb.log(variable(1, value)) * 2).sum()
    assert __file__ in str(caught.value)
    assert "(pb.log(variable(1, value)) * 2).sum()" in str(caught.value)


def root(x):
    return pb.sqrt(x).sum()


@pytest.mark.parametrize(
    "differentiate",
    [
        lambda x: root(x).backward(),
        pb.grad(root),
        pb.jit(pb.grad(root)),
        pb.jit(pb.grad(root), pure=True),
        pb.grad(pb.checkpoint(root)),
        pb.jacobian(root),
    ],
)
def test_the_backward_pass_names_the_forward_line(device, differentiate):
    x = variable(1, 0)
    with (
        pytest.raises(FloatingPointError, match=r"sqrt .* infinity") as caught,
        pb.detect_anomaly(),
    ):
        differentiate(x)
    assert "return pb.sqrt(x).sum()" in str(caught.value)
    assert x.grad is None


@pytest.mark.parametrize(
    "transform",
    [pb.vmap(pb.grad(root)), lambda x: pb.jvp(root, (x,), (x + 1,))],
)
def test_other_transforms_stop_too(transform):
    with pytest.raises(FloatingPointError, match="infinity"), pb.detect_anomaly():
        transform(pb.tensor([1.0, 0.0]))


def test_a_graph_from_before_the_block_still_names_the_op():
    y = root(variable(0))
    with pytest.raises(FloatingPointError, match=r"sqrt .* in this block too"), pb.detect_anomaly():
        y.backward()


@pytest.mark.parametrize("pure", [False, True])
def test_a_block_inside_jit_checks_every_call(pure):
    @pb.detect_anomaly()
    def f(x):
        return pb.log(x)

    compiled = pb.jit(f, pure=pure)
    assert compiled(pb.ones(2)).tolist() == compiled(pb.ones(2)).tolist() == [0, 0]
    with pytest.raises(FloatingPointError, match="log"):
        compiled(-pb.ones(2))


def test_masks_and_unused_positions_are_no_anomaly(device):
    x = variable(0, 4)
    with pb.detect_anomaly():
        scores = pb.where(x > 0, pb.sqrt(x), -np.inf)
        (pb.special.logsumexp(scores) + abs(x).sum()).backward()
    assert x.grad.tolist() == [0, 1.25]


def test_a_nan_in_the_data_is_told_from_one_that_was_made():
    with pytest.raises(FloatingPointError, match="multiply was given a NaN"), pb.detect_anomaly():
        variable(1) * np.array([np.nan])
    with pytest.raises(FloatingPointError, match="multiply made NaN"), pb.detect_anomaly():
        variable(0) * np.inf


def test_a_custom_op_with_several_outputs():
    @pb.op
    def both(x):
        return x + 1, x + 2

    both.backward(lambda g, x: g[0] / x)
    with pytest.raises(FloatingPointError, match=r"(?s)both .*line"), pb.detect_anomaly():
        both(variable(0))[0].backward()


def test_it_ends_with_the_block_and_belongs_to_the_thread():
    results = []

    def overflow():
        with np.errstate(all="ignore"):
            results.append((pb.ones(()) / 0).item())

    with pb.detect_anomaly():
        thread = threading.Thread(target=overflow)
        thread.start()
        thread.join()
        with pb.detect_anomaly(stop=False):
            overflow()
    overflow()
    assert results == [np.inf] * 3
