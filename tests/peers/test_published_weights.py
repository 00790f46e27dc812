"""Weights that PyTorch, transformers and timm wrote."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
import pullback_nn as nn

torch = pytest.importorskip("torch")
safetensors_torch = pytest.importorskip("safetensors.torch")


def tied_model(nn):
    model = nn.Sequential(nn.Embedding(5, 3), nn.BatchNorm1d(3), nn.Linear(3, 5))
    model[2].weight = model[0].weight
    return model


def assert_same_state(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, want in theirs.items():
        assert_array_equal(ours[name].numpy(), want.detach().double().numpy())


@pytest.mark.parametrize("keep_vars", [False, True])
def test_a_live_bfloat16_state_dict(keep_vars, tmp_path):
    theirs, ours = tied_model(torch.nn).bfloat16().state_dict(keep_vars=keep_vars), tied_model(nn)
    ours.load_state_dict(theirs)
    assert_same_state(ours.state_dict(), theirs)
    nn.save(theirs, tmp_path / "copy")
    assert_same_state(nn.load(tmp_path / "copy"), theirs)


def test_a_live_bfloat16_array_of_jax():
    layer, jnp = nn.Linear(1, 2, bias=False), pytest.importorskip("jax.numpy")
    layer.load_state_dict({"weight": jnp.array([[1.5], [-3]], jnp.bfloat16)})
    assert layer.weight.tolist() == [[1.5], [-3]]


def test_save_model_with_tied_weights(tmp_path):
    theirs = tied_model(torch.nn)
    safetensors_torch.save_model(theirs, tmp_path / "model.safetensors")
    assert_same_state(nn.load(tmp_path), theirs.state_dict())


def test_the_shards_that_transformers_writes(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.BertConfig(
        vocab_size=40, hidden_size=8, num_hidden_layers=2, num_attention_heads=2
    )
    theirs = transformers.BertModel(config).bfloat16()
    theirs.save_pretrained(tmp_path, max_shard_size="2KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    assert_same_state(nn.load(tmp_path), theirs.state_dict())


def resnet18(state, x):
    F = torch.nn.functional

    def normalised(x, conv, norm, stride=1):
        weight = state[f"{conv}.weight"]
        names = "running_mean", "running_var", "weight", "bias"
        y = F.conv2d(x, weight, None, stride, weight.shape[-1] // 2)
        return F.batch_norm(y, *(state[f"{norm}.{name}"] for name in names))

    x = F.max_pool2d(normalised(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for at in (f"layer{n // 2 + 1}.{n % 2}." for n in range(8)):
        halves = f"{at}downsample.0.weight" in state
        y = normalised(x, f"{at}conv1", f"{at}bn1", 1 + halves).relu()
        x = normalised(x, f"{at}downsample.0", f"{at}downsample.1", 2) if halves else x
        x = (x + normalised(y, f"{at}conv2", f"{at}bn2")).relu()
    return F.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"])


def test_resnet18_from_its_published_folder():
    pytest.importorskip("huggingface_hub")
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "resnet18.py"))
    try:
        folder = example["fetch"]()
    except Exception as error:  # the hub's client raises those of its HTTP library too
        pytest.skip(f"ResNet-18 cannot be downloaded: {error}")
    model, image = example["load"](folder), example["photograph"]()
    got, pull = pb.vjp(lambda image: example["logits"](model, image), image)

    given = torch.tensor(image, requires_grad=True)
    mean, deviation = (torch.tensor(example[name]) for name in ("MEAN", "DEVIATION"))
    state = safetensors_torch.load_file(Path(folder, "model.safetensors"))
    (want,) = resnet18(state, ((given - mean) / deviation).permute(2, 0, 1)[None])
    want.max().backward()
    assert_allclose(got.numpy(), want.detach(), atol=1e-4)
    gradient = pull((got == got.max()).astype("f4"))[0].numpy()
    # By the 2-norm, as rounding flips a few ReLUs.
    assert np.linalg.norm(gradient - given.grad.numpy()) < 1e-2 * given.grad.norm()
