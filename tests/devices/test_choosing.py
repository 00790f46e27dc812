import pickle
import sys
import threading

import numpy as np
import pytest

import pullback as pb
from pullback._cli import info, main
from pullback.errors import DeviceError
from pullback_cupy import CupyBackend
from support.running import python


@pytest.fixture
def default_restored():
    yield
    pb.set_default_device(None)


def test_names(waits):
    assert pb.devices() == ["cpu", "cuda:0", "cuda:1"]
    chosen = [pb.zeros(1, device=name).device for name in (None, "cpu", "cuda", "cuda:1", "auto")]
    assert chosen == ["cpu", "cpu", "cuda:0", "cuda:1", "cuda:0"]


def test_the_nearest_choice_wins(waits, monkeypatch, default_restored):
    def made():
        (device,) = {x.device for x in (pb.tensor(1.0), pb.ones(2), pb.random.rand(), pb.sin(1.0))}
        return device

    monkeypatch.setenv("PULLBACK_DEVICE", "cuda:1")
    assert made() == "cuda:1"
    pb.set_default_device("cuda:0")
    assert made() == "cuda:0"
    with pb.device("cpu"):
        assert made() == "cpu"
        assert pb.ones(2, device="cuda:1").device == "cuda:1"
        elsewhere = []
        thread = threading.Thread(target=lambda: elsewhere.append(made()))
        thread.start()
        thread.join()
    assert elsewhere == [made()] == ["cuda:0"]


def test_gradients_cross_devices_at_every_order(gpu):
    def f(x):
        return ((x.to(gpu) ** 2).to("cuda:0") ** 2).to("cpu")

    third = pb.grad(pb.grad(pb.grad(f)))(pb.tensor(2.0))
    assert (third.item(), third.device) == (48, "cpu")
    x = pb.tensor(np.float32([1, 2]), device=gpu, requires_grad=True)
    f(x).sum().backward()
    assert (x.grad.tolist(), x.grad.device, x.grad.dtype) == ([4, 32], gpu, np.float32)


def test_forward_mode_and_batches_cross_devices(gpu):
    def f(x):
        return x.to(gpu) ** 2

    assert pb.jvp(f, (pb.tensor(3.0),), (1.0,))[1].item() == 6
    assert pb.vmap(pb.grad(f))(pb.tensor([1.0, 2.0])).tolist() == [2, 4]


def test_host_data_follows_the_tensor_beside_it(gpu):
    x = pb.tensor([1.0, 2.0], device=gpu)
    results = [np.ones(2) + x, x * [1, 2], x - np.float64(1), np.sin(x), pb.stack([x, np.ones(2)])]
    assert {y.device for y in results} == {gpu}
    assert pickle.loads(pickle.dumps(x)).device == gpu
    assert repr(x) == f"tensor([1., 2.], device='{gpu}')"


def test_two_devices_never_mix_in_silence(gpu):
    x, y = pb.ones(2, device=gpu), pb.ones(2)
    for call in (lambda: x + y, lambda: pb.stack([x, y]), lambda: x.__setitem__(..., y)):
        with pytest.raises(DeviceError, match=f"{gpu} and cpu"):
            call()
    with pytest.raises(TypeError, match=r"\.numpy\(\)"):
        np.asarray(x)


def test_a_missing_device_names_those_there_are(waits):
    with pytest.raises(DeviceError, match=r"'cuda:2' .* cuda:0, cuda:1"):
        pb.ones(1, device="cuda:2")
    with pytest.raises(DeviceError, match="No registered backend"):
        pb.set_default_device("tpu")
    assert pb.default_device() == "cpu"


def test_without_cupy_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match=r"not installed: pip install 'pullback\[cuda12\]'"):
        CupyBackend().devices()


def test_without_a_driver_the_error_says_so():
    pytest.importorskip("cupy")
    if "cuda:0" in pb.devices():
        pytest.skip("there is a GPU")
    with pytest.raises(DeviceError, match=r"no usable GPU .*nvidia-smi"):
        pb.ones(1, device="cuda")
    assert pb.ones(1, device="auto").device == "cpu"
    assert "no device: CuPy" in info()


def test_info_lists_plugins_and_devices(waits, capsys, monkeypatch):
    monkeypatch.setenv("PULLBACK_DEVICE", "tpu")
    assert main(["info"]) == 0
    report = capsys.readouterr().out
    for fact in (np.__version__, "pullback_numpy, entry point of pullback", "Simulated (1 GiB)"):
        assert fact in report
    assert "none: device 'tpu' is not available" in report


def test_the_command_reports_a_blocked_plugin(monkeypatch):
    monkeypatch.setenv("PULLBACK_BLOCK_PLUGINS", "numpy,cupy")
    report = python("-m", "pullback", "info").stdout
    assert "numpy      blocked" in report
    assert "device 'cpu' is not available" in report
