import numpy as np
import pytest

import pullback as pb
from pullback_cupy import CupyBackend
from support.running import python

DTYPES = ["?", "i1", "u1", "i4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]
INDICES = [
    ([0, 2, 0, -3],),
    (slice(None), [1, 1, 3]),
    ([[0], [0]], slice(1, 3), [4, 4, -1]),
    (..., [2, 2]),
    (1, None, [0, 0], slice(None, None, -2)),
    ([1, 1], ..., [0, 0], [2, 2]),
    (np.zeros(0, int),),
    (np.array([True, False, True]), [1, 1]),
    (slice(1, None), 2),
]


def numbers(shape, dtype):
    values = np.random.default_rng(0).integers(-100, 100, shape)
    return (values * (1 + 2j) if np.dtype(dtype).kind == "c" else values * (values > -50)).astype(
        dtype
    )


@pytest.mark.parametrize("index", INDICES, ids=str)
@pytest.mark.parametrize("order", "CF")
def test_reading_and_writing_give_numpys_answers(gpu, index, order):
    expected = np.array(numbers((3, 4, 5), "f8"), order=order)
    x = pb.tensor(expected, device=gpu)
    np.testing.assert_array_equal(x[index].numpy(), expected[index], strict=True)
    value = np.arange(expected[index].size).reshape(expected[index].shape)
    for written in (value, value[..., :1], 7):
        x[index] = expected[index] = written
        np.testing.assert_array_equal(x.numpy(), expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_adding_at_repeated_indices(gpu, dtype):
    from pullback._ops.indexing import add_at

    for index in INDICES:
        expected = numbers((3, 4, 5), dtype)
        x, value = pb.tensor(expected, device=gpu), numbers(expected[index].shape, dtype)
        add_at(x, index, value)
        np.add.at(expected, index, value)
        np.testing.assert_array_equal(x.numpy(), expected, strict=True)


@pytest.mark.parametrize("wrong", [4, -5])
def test_an_index_out_of_range_is_an_error_and_writes_nothing(gpu, wrong):
    x = pb.tensor(np.ones((9, 4)), device=gpu)
    on_device = pb.tensor([0, wrong], device=gpu) + 0
    x[on_device]  # it fits the first axis, and its bounds are now remembered
    for index in ([0, wrong], on_device, on_device[1:]):
        with pytest.raises(IndexError, match=f"index {wrong} .* axis 1 with size 4"):
            x[..., index]
        with pytest.raises(IndexError, match="out of bounds"):
            x[:, index] = 0.0
    assert (x.numpy() == 1).all()


def test_an_index_that_is_written_is_checked_again(gpu):
    x, index = pb.tensor([1.0, 2.0], device=gpu), pb.tensor([0, 1], device=gpu)
    x[index]
    index[0] = 2
    with pytest.raises(IndexError):
        x[index]


def test_the_last_write_gets_the_gradient(gpu):
    value = pb.tensor([1.0, 2.0, 3.0], device=gpu, requires_grad=True)
    x = pb.zeros(2, device=gpu)
    x[[0, 1, 0]] = value
    (x * x).sum().backward()
    assert value.grad.tolist() == [0, 4, 6]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: pb.linalg.inv(a), "Singular"),
        (lambda a: pb.linalg.solve(a, a), "Singular"),
        (lambda a: pb.linalg.cholesky(-a), "positive definite"),
    ],
)
def test_a_failed_factorisation_is_numpys_error(gpu, call, message):
    with pytest.raises(np.linalg.LinAlgError, match=message):
        call(pb.ones((2, 2), device=gpu))


def test_solve_broadcasts_its_stacks(gpu):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 1, 3, 3)), rng.normal(size=(4, 3, 2))
    found = pb.linalg.solve(pb.tensor(a, device=gpu), b)
    np.testing.assert_allclose(found.numpy(), np.linalg.solve(a, b))


def test_python_scalars_stay_weak(gpu):
    x = pb.tensor(np.float32([1, -2]), device=gpu)
    results = [2 - x, x**2, 2.0**x, pb.where(True, x, 0), pb.where(x > 0, 1.0, x), pb.maximum(0, x)]
    assert {(y.dtype.name, y.device) for y in results} == {("float32", gpu)}


def test_a_training_step_never_waits(waits):
    w = pb.tensor(np.ones((3, 4)), device="cuda:1", requires_grad=True)
    for _ in range(2):
        x = pb.random.normal(size=(5, 3), device="cuda:1")
        logits = pb.tanh(x @ w) * pb.random.binomial(1, 0.5, (5, 4), device="cuda:1")
        logits[logits > 2] = 0
        (logits.max(axis=1) - logits[np.arange(5), [0, 1, 2, 3, 0]]).mean().backward()
        w -= 0.1 * w.grad
        w.grad = None
    assert waits == []
    w.detach().sum().item()
    assert waits == ["get"]


def test_an_index_made_on_the_device_waits_once(waits):
    x = pb.tensor([1.0, 2.0], device="cuda", requires_grad=True)
    x[pb.argsort(x)].sum().backward()
    assert len(waits) == 1


def test_no_array_of_the_user_is_shared(gpu):
    x = pb.tensor([1.0, 2.0], device=gpu)
    native = x.native()
    y = pb.asarray(native)
    with native.device:
        native[0] = 9
    assert (x.tolist(), y.tolist(), y.device) == ([1, 2], [1, 2], gpu)


def test_a_custom_op_gets_its_own_kernel_or_the_namespace(gpu):
    @pb.op
    def square(x):
        return np.square(x)

    square.backward(x=lambda g, x: 2 * g * x)
    square.kernel("cupy")(lambda x, *, xp: xp.square(x))
    third = pb.grad(pb.grad(lambda x: square(x) * x))(pb.tensor(2.0, device=gpu))
    assert (third.item(), third.device) == (12, gpu)


def test_long_doubles_are_refused(gpu):
    with pytest.raises(TypeError, match="astype"):
        pb.tensor(np.ones(1, np.longdouble), device=gpu)


def test_ownership_on_cupys_real_arrays():
    cupy = pytest.importorskip("cupy")

    class Memory(cupy.cuda.memory.BaseMemory):
        """Never read, so it needs no device."""

    memory = Memory()
    memory.ptr, memory.size, memory.device_id = 4096, 64, 0
    array, owns = cupy.ndarray((8,), "d", cupy.cuda.MemoryPointer(memory, 0)), CupyBackend().owns
    del memory
    assert owns(array)
    assert not owns(array[2:])
    alias = cupy.ndarray((4,), "d", array.data + 8)
    assert not owns(array)
    del alias
    assert owns(array)


def test_the_simulation_refuses_what_cupy_would(waits):
    x = pb.tensor([1.0, 2.0], device="cuda:0").native()
    xp = pb.devices()[1].backend.namespace
    far = pb.tensor([1.0, 2.0], device="cuda:1").native()
    for call in (
        lambda: x + np.ones(2),
        lambda: np.asarray(x),
        lambda: x + far,
        lambda: xp.sum(x, initial=0),
        lambda: x.sum(where=True),
        lambda: xp.add(x, x, where=True),
        lambda: xp.floor(x * 1j),
        lambda: xp.geomspace(1, 2),
    ):
        with pytest.raises((TypeError, AttributeError, ValueError)):
            call()
    if not pytest.importorskip("cupy").cuda.runtime.driverGetVersion():
        with pytest.raises(NotImplementedError):  # CuPy's own check, on hollow arrays
            xp.searchsorted(x, [1.0])


def test_cupy_is_not_imported_by_work_on_the_cpu():
    script = """
import sys, array, pullback as pb, pullback_cupy
pb.register_plugin(pullback_cupy)
pb.grad(lambda x: (x * pb.random.rand(1) * array.array("d", [1])).sum())(1.0)
assert "cupy" not in sys.modules
"""
    python("-c", script)
