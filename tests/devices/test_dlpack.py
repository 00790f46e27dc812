import numpy as np
import pytest

import pullback as pb
from pullback.errors import TrackingError


def test_nothing_is_shared_unless_asked():
    array = np.ones(2)
    x = pb.from_dlpack(array)
    exported = np.from_dlpack(x)
    array[0] = 5
    x[1] = 7
    assert (x.tolist(), exported.tolist(), array.tolist()) == ([1, 7], [1, 1], [5, 1])


@pytest.fixture(params=["imported", "exported"])
def pair(request):
    if request.param == "imported":
        array = np.arange(4.0)
        return pb.from_dlpack(array, copy=False), array
    x = pb.arange(4.0)
    return x, np.from_dlpack(x, copy=False)


def test_shared_memory_shows_writes_both_ways(pair):
    x, array = pair
    tail, before = x[2:], x.copy()
    array[3] = 9
    tail[0] = 5
    x += 1
    assert x.tolist() == array.tolist() == [1, 2, 6, 10]
    assert (tail.tolist(), before.tolist()) == ([6, 10], [0, 1, 2, 3])


def test_a_recorded_value_outlasts_a_write_from_outside(pair):
    x, array = pair
    w = pb.tensor(1.0, requires_grad=True)
    loss = (w * x).sum()
    array[:] = 100
    loss.backward()
    assert w.grad.item() == 6


def test_a_shared_variable_follows_its_memory(pair):
    x, array = pair
    x.requires_grad_()
    (x * x).sum().backward()
    array[:] = 1
    (x * x).sum().backward()
    assert x.grad.tolist() == [2, 4, 6, 8]
    x -= x.grad
    assert array.tolist() == [-1, -3, -5, -7]
    assert x.requires_grad


@pytest.mark.parametrize("pure", [False, True])
def test_jit_reads_and_writes_shared_memory_on_each_call(pair, pure):
    x, array = pair
    total = pb.jit(lambda scale: (scale * x).sum(), pure=pure)
    double = pb.jit(lambda: x.__imul__(2).sum(), pure=pure)
    for value in (1, 2, 3):
        array[:] = value
        assert total(pb.tensor(2.0)).item() == 8 * value
        assert double().item() == array.sum() == 8 * value


def test_a_view_shares_its_part():
    x = pb.zeros((2, 3))
    np.from_dlpack(x.T[1], copy=False)[:] = 1
    assert x.tolist() == [[0, 1, 0], [0, 1, 0]]


def test_read_only_memory_can_be_read_but_not_written():
    x = pb.from_dlpack(np.broadcast_to(1.0, (2,)), copy=False)
    assert (x + 1).tolist() == [2, 2]
    with pytest.raises(ValueError, match="read-only"):
        x[0] = 3


class Lazy:
    """A producer that has no memory to share, and so copies unless it is told not to."""

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, *, copy=None, **options):
        if copy is False:
            raise BufferError("this array cannot be shared")
        return np.ones(2).__dlpack__(**options)


def test_a_producer_that_would_copy_is_not_taken_for_shared():
    assert pb.from_dlpack(Lazy()).tolist() == [1, 1]
    with pytest.raises(BufferError, match="cannot be shared"):
        pb.from_dlpack(Lazy(), copy=False)


def test_a_producer_of_the_first_protocol_shares():
    class Old(Lazy):
        def __dlpack__(self, stream=None):
            return array.__dlpack__()

    array = np.zeros(2)
    x = pb.from_dlpack(Old(), copy=False)
    array[0] = 1
    assert x.tolist() == [1, 0]


def test_bad_input():
    with pytest.raises(TrackingError, match="detach"):
        np.from_dlpack(pb.tensor([1.0], requires_grad=True))
    with pytest.raises(TypeError, match=r"pb\.tensor"):
        pb.from_dlpack([1.0])


def test_other_devices(gpu):
    x = pb.from_dlpack(np.ones(2), device=gpu)
    assert (x.device, x.__dlpack_device__()) == (gpu, (2, int(gpu[5:])))
    with pytest.raises(ValueError, match="cannot be shared"):
        pb.from_dlpack(np.ones(2), device=gpu, copy=False)


def test_cupys_arrays_share_memory(gpu):
    cupy = pb.devices()[1].backend.cupy
    array = cupy.zeros(2)
    x = pb.from_dlpack(array, copy=False)
    array[0], x[1] = 1, 2
    assert x.tolist() == array.tolist() == cupy.from_dlpack(x).tolist() == [1, 2]
