"""Weights as other tools leave them. tests/peers has the same, written by those tools."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pullback_nn as nn

save_file = pytest.importorskip("safetensors.numpy").save_file

WEIGHTS = {"a": np.arange(3.0), "b.0": np.ones((2, 2), "f2"), "ç d": np.array(7)}
INDEX = "model.safetensors.index.json"


def write_shards(folder, index=INDEX, **changes):
    shards = {name: f"model-{n:05}-of-00003.safetensors" for n, name in enumerate(WEIGHTS, 1)}
    for name, shard in shards.items():
        save_file({name: WEIGHTS[name]}, folder / shard, {"format": "pt"})
    (folder / index).write_text(json.dumps({"metadata": {}, "weight_map": shards | changes}))
    return folder / index


def assert_whole(state):
    assert state.keys() == WEIGHTS.keys()
    for name, want in WEIGHTS.items():
        assert_array_equal(state[name].numpy(), want, strict=True)


@pytest.mark.parametrize("index", [INDEX, "unet.safetensors.index.fp16.json"])
def test_shards_load_by_their_index_or_their_folder(tmp_path, index):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "._model.safetensors").write_text("what macOS leaves in an archive")
    assert_whole(nn.load(write_shards(tmp_path, index)))
    assert_whole(nn.load(tmp_path))


def test_a_folder_gives_its_one_set_of_weights_or_its_model(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no \.safetensors file"):
        nn.load(tmp_path)
    save_file(WEIGHTS, tmp_path / "unet.safetensors")
    assert_whole(nn.load(tmp_path))
    save_file({"other": np.ones(1)}, tmp_path / "optimiser.safetensors")
    with pytest.raises(ValueError, match=r"optimiser\.safetensors, unet\.safetensors"):
        nn.load(tmp_path)
    (tmp_path / "unet.safetensors").rename(tmp_path / "model.safetensors")
    assert_whole(nn.load(tmp_path))
    write_shards(tmp_path)  # one of the two is stale
    with pytest.raises(ValueError, match="several sets of weights"):
        nn.load(tmp_path)


def test_the_first_shard_of_a_download_is_no_model(tmp_path):
    save_file(WEIGHTS, tmp_path / "model-00001-of-00001.safetensors")
    assert_whole(nn.load(tmp_path))
    shard = next(tmp_path.iterdir()).rename(tmp_path / "model-00001-of-00010.safetensors")
    with pytest.raises(FileNotFoundError, match="one of 10 shards"):
        nn.load(tmp_path)
    assert_whole(nn.load(shard))


def test_a_checkpoint_with_the_name_of_an_index_loads(tmp_path):
    nn.save(WEIGHTS, tmp_path / "run.json")
    assert_whole(nn.load(tmp_path / "run.json"))


def test_a_path_is_no_state_dict():
    with pytest.raises(TypeError, match=r"not a str\. Give nn\.load"):
        nn.Linear(1, 1).load_state_dict("model.safetensors")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"a": "lost.safetensors"}, "not beside it: lost"),
        ({"e": "model-00001-of-00003.safetensors"}, "puts 'e' in model-00001"),
        ({"a": "../model.safetensors"}, "outside its folder"),
        ({"a": 3}, "no index of shards"),
    ],
)
def test_a_faulty_index_is_named(tmp_path, changes, message):
    with pytest.raises((ValueError, FileNotFoundError), match=f"{INDEX}.*{message}"):
        nn.load(write_shards(tmp_path, **changes))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("config.json", '{"layers": 2}', "no index of shards"),
        (INDEX, '{"weight_map": {', "cut off"),
        ("model.safetensors", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_file_of_another_kind_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        nn.load(tmp_path / name)


def layers(count, *, tied):
    model = nn.Sequential(*(nn.Linear(2, 2, bias=False) for _ in range(count)))
    for layer in model if tied else ():
        layer.weight = model[0].weight
    return model


@pytest.mark.parametrize(
    ("count", "tied", "noted"),
    [(2, True, True), (2, True, False), (2, False, True), (1, False, True)],
)
def test_a_tied_weight_that_was_saved_once(tmp_path, count, tied, noted):
    weight, path = np.float32([[1, 2], [3, 4]]), tmp_path / "model.safetensors"
    save_file({"0.weight": weight}, path, {"1.weight": "0.weight"} if noted else None)
    model = layers(count, tied=tied)
    assert model.load_state_dict(nn.load(path)) == ([], [])
    for layer in model:
        assert_array_equal(layer.weight.numpy(), weight)


def test_only_the_count_of_batches_may_be_missing():
    model = nn.Sequential(nn.BatchNorm1d(2))
    state = {name: x + 1 for name, x in model.state_dict().items() if "tracked" not in name}
    assert model.load_state_dict(state) == ([], [])
    assert model[0].running_var.tolist() == [2, 2]
    del state["0.running_var"]
    with pytest.raises(RuntimeError, match=r"missing keys: '0\.running_var'$"):
        model.load_state_dict(state)
