import json
import os
import pickle
import signal
import struct
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pullback as pb
import pullback_nn as nn
from support.running import python

safetensors_numpy = pytest.importorskip("safetensors.numpy")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX limits and links")

# Written once from VERSION_1. Users have such files, so it must load for ever: never rewrite it.
STORED = Path(__file__).with_name("checkpoint_v1.safetensors")
VERSION_1 = {
    "model": {"0.weight": np.arange(6, dtype="f4").reshape(2, 3), "0.bias": np.float32([-1, 0.5])},
    "optimiser": {"state": {0: {"step": np.array(7)}}, "groups": [{"betas": (0.9, 0.999)}]},
    "random": {"start": [2**64 - 1, 3], "devices": {}},
    "best": float("inf"),
    "notes": ["héllo", None, True],
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def assert_same(got, expected):
    if isinstance(expected, np.ndarray | pb.Tensor):
        assert_array_equal(got.numpy(), pb.asarray(expected).numpy(), strict=True)
        return
    assert type(got) is type(expected)
    if isinstance(expected, dict):
        got, expected = list(got.items()), list(expected.items())
    if isinstance(expected, list | tuple):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    else:
        assert got == expected


class Quantity(np.ndarray):
    def __array_finalize__(self, source):
        self.unit = "m"


def metres(x):
    return x.view(Quantity)


def write_by_hand(path, dtype, shape, data):
    entry = {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}
    header = json.dumps({"w": entry}).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + data)


def test_a_stored_file_of_version_1_loads():
    assert_same(nn.load(STORED), VERSION_1)


def test_nested_state_comes_back_as_it_was(path, device):
    nn.save(VERSION_1, path)
    state = nn.load(path)
    assert_same(state, VERSION_1)
    assert state["model"]["0.bias"].device == pb.zeros(1).device


@pytest.mark.parametrize(
    "dtype", ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8"]
)
def test_every_dtype_and_memory_layout(path, dtype):
    x = pb.tensor(np.arange(24).reshape(4, 6).astype(dtype))
    state = {"x": x, "tied": x, "T": x.T, "strided": x[::-2, 1::2], "0-d": x[1, 1], "empty": x[:0]}
    nn.save(state, path)
    assert_same(nn.load(path), state)
    assert_array_equal(safetensors_numpy.load_file(path)["T"], x.numpy().T)


def test_arrays_that_mean_only_their_numbers(path):
    mapped = np.memmap(path.with_name("mapped"), "f8", "w+", shape=2)
    nn.save({"mapped": mapped, "unmasked": np.ma.array(mapped, mask=False)}, path)
    assert_same(nn.load(path), {"mapped": np.zeros(2), "unmasked": np.zeros(2)})


def test_bfloat16_widens_exactly(path):
    write_by_hand(path, "BF16", [2, 2], struct.pack("<4H", 0x3F80, 0xC049, 0x7F80, 0x0001))
    assert_same(nn.load(path), {"w": np.float32([[1, -3.140625], [np.inf, 2.0**-133]])})


def test_float8_is_refused_by_name(path):
    write_by_hand(path, "F8_E4M3", [1], b"\0")
    with pytest.raises(ValueError, match="'w' is F8_E4M3"):
        nn.load(path)


def test_a_file_cut_off_anywhere_is_named(path):
    whole = STORED.read_bytes()
    for length in (*range(0, len(whole), 37), len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"run\.safetensors is cut off"):
            nn.load(path)


def test_a_pickle_is_refused(path):
    path.write_bytes(pickle.dumps({"weight": [1.0] * 100}))
    with pytest.raises(ValueError, match="Nothing is unpickled"):
        nn.load(path)


@pytest.mark.parametrize(
    ("version", "layout", "message"),
    [
        ("2", "{}", "layout 2.*reads layout 1"),
        ("1", '{"dict":[["a",{"tensor":"gone"}]]}', "'gone' is missing"),
        ("1", '{"dict":[]}', r"no place for \['w'\]"),
        ("1", '{"set":[]}', "unknown entry"),
        ("1", '{"dict":', "damaged"),
    ],
)
def test_a_layout_that_does_not_fit(path, version, layout, message):
    metadata = {"pullback.version": version, "pullback.layout": layout}
    safetensors_numpy.save_file({"w": np.ones(1)}, path, metadata)
    with pytest.raises(ValueError, match=message):
        nn.load(path)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"a": [object()]}, "'a.0', a object"),
        ({"z": np.ones(1, complex)}, "'z'.*complex128"),
        ({"a.b": np.ones(1), "a": {"b": np.ones(1)}}, "'a.b'.*taken"),
        ({"m": np.ma.array([1.0, 2], mask=[0, 1])}, "'m': its mask"),
        ({"m": [np.ma.masked]}, "'m.0': its mask"),
        ({"x": metres(np.ones(1))}, "'x': the attributes of a Quantity"),
        ({"x": np.ma.array(metres(np.ones(1)))}, "'x': the attributes"),
        ({"t": np.datetime64(5, "ns")}, "'t', a datetime64"),
        ({"t": np.timedelta64("NaT", "s")}, "'t', a timedelta64"),
        ({(1, 2): 0}, "keys are strings or integers"),
        ("weights.safetensors", "a str first"),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(path, state, message):
    nn.save(VERSION_1, path)
    with pytest.raises((TypeError, ValueError), match=message):
        nn.save(state, path)
    assert_same(nn.load(path), VERSION_1)


@posix_only
@pytest.mark.parametrize("killed", [False, True], ids=["out of room", "killed"])
def test_a_save_that_stops_halfway_leaves_the_old_file(path, killed):
    """A limit on file size fails the write halfway, or kills the writer there."""
    nn.save(VERSION_1, path)
    program = (
        "import resource, signal, sys, numpy, pullback_nn as nn\n"
        "sys.dont_write_bytecode = True\n"
        f"signal.signal(signal.SIGXFSZ, signal.{'SIG_DFL' if killed else 'SIG_IGN'})\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))\n"
        "nn.save({'w': numpy.ones(10_000)}, sys.argv[1])"
    )
    result = python("-c", program, path, check=False)
    if killed:
        assert result.returncode == -signal.SIGXFSZ
    else:
        assert "OSError: could not save" in result.stderr
        assert list(path.parent.iterdir()) == [path]
    assert_same(nn.load(path), VERSION_1)


@posix_only
def test_a_save_keeps_links_and_permissions(path):
    nn.save({}, path)
    path.chmod(0o640)
    link = path.with_name("latest")
    link.symlink_to(path)
    nn.save(VERSION_1, link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640
    assert_same(nn.load(path), VERSION_1)


def test_paths_that_lead_nowhere(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        nn.load(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match="no folder"):
        nn.save({}, tmp_path / "absent" / "run")
    with pytest.raises(OSError, match="not a regular file"):
        nn.save({}, tmp_path)


@pytest.mark.parametrize(
    ("change", "key"),
    [({"bias": None}, "bias"), ({"gain": np.ones(1)}, "gain"), ({"bias": np.ones(3)}, "bias")],
    ids=["missing", "extra", "misshapen"],
)
def test_a_wrong_key_is_named_and_loads_nothing(path, change, key):
    state = dict(nn.Linear(3, 2).state_dict()) | change
    nn.save({name: value for name, value in state.items() if value is not None}, path)
    model = nn.Linear(3, 2)
    before = model.weight.numpy().copy()
    with pytest.raises((KeyError, RuntimeError, ValueError), match=key):
        model.load_state_dict(nn.load(path))
    assert_array_equal(model.weight.numpy(), before)


class Run:
    def __init__(self, seed, wrap):
        pb.random.seed(seed)
        model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 1))
        optimiser = nn.optim.AdamW(model.parameters(), lr=0.01)
        schedule = nn.optim.lr_scheduler.StepLR(optimiser, 2, 0.5)
        self.parts = {"model": model, "optimiser": optimiser, "schedule": schedule}

        def step():
            optimiser.zero_grad()
            pb.mean(model(pb.random.randn(16, 3, dtype=pb.float32)) ** 2).backward()
            optimiser.step()

        self.step = wrap(step)

    def train(self, steps):
        for _ in range(steps):
            self.step()
            self.parts["schedule"].step()
        return {name: part.state_dict() for name, part in self.parts.items()}


@pytest.mark.parametrize(
    "wrap", [lambda f: f, lambda f: pb.jit(f, pure=True)], ids=["eager", "jit"]
)
def test_a_resumed_run_equals_an_unbroken_one(path, wrap):
    unbroken = Run(0, wrap).train(7)
    nn.save(Run(0, wrap).train(3) | {"random": pb.random.get_state()}, path)

    resumed = Run(1, wrap)
    resumed.train(2)  # a compiled step must see the loaded state too
    state = nn.load(path)
    for name, part in resumed.parts.items():
        part.load_state_dict(state[name])
    pb.random.set_state(state["random"])
    assert_same(dict(resumed.train(4)["model"]), dict(unbroken["model"]))
