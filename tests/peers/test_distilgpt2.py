"""The published distilgpt2 against transformers' own, and checkpoints against PyTorch's."""

import copy
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pullback as pb
import pullback_nn as nn

torch = pytest.importorskip("torch")
safetensors_torch = pytest.importorskip("safetensors.torch")

EXAMPLE = Path(__file__).parents[2] / "examples" / "distilgpt2.py"


@pytest.fixture(scope="module")
def example():
    for package in ("huggingface_hub", "tokenizers", "tqdm", "transformers"):
        pytest.importorskip(package)
    return runpy.run_path(str(EXAMPLE))


@pytest.fixture(scope="module")
def folder(example):
    try:
        for name in ("config.json", "tokenizer.json", "model.safetensors"):
            path = example["fetch"](example["MODEL"], name)
    except Exception as error:  # the hub's client raises those of its HTTP library too
        pytest.skip(f"distilgpt2 cannot be downloaded: {error}")
    return path.parent


@pytest.fixture(scope="module")
def models(example, folder):
    from transformers import GPT2LMHeadModel

    ours, tokenizer = example["load"](folder)
    tokens = np.array(tokenizer.encode(example["LESSON"]).ids[:32]).reshape(2, 16)
    return ours, GPT2LMHeadModel.from_pretrained(folder).eval(), tokens


def error(got, expected):
    """The largest difference, relative to the largest value."""
    expected = expected.detach().numpy()
    return np.abs(got.numpy() - expected).max() / np.abs(expected).max()


@pytest.mark.slow
def test_logits(models):
    ours, theirs, tokens = models
    logits = ours(pb.tensor(tokens))
    assert logits.dtype == np.float32
    assert error(logits, theirs(torch.tensor(tokens)).logits) < 1e-5


@pytest.fixture(scope="module")
def exact(models):
    """PyTorch's gradients in double precision, since its float32 ones are off by more than ours."""
    model, batch = copy.deepcopy(models[1]).double(), torch.tensor(models[2])
    logits = model(batch[:, :-1]).logits
    torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten()).backward()
    return {name: p.grad for name, p in model.transformer.named_parameters()}


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrap", [lambda f: f, lambda f: pb.jit(f, pure=True)], ids=["eager", "jit"]
)
def test_gradients(example, models, exact, wrap):
    ours, _, tokens = models
    ours.zero_grad()
    wrap(lambda tokens: example["next_token_loss"](ours, tokens).backward())(pb.tensor(tokens))
    errors = {name: error(p.grad, exact[name]) for name, p in ours.named_parameters()}
    assert errors.keys() == exact.keys()
    assert all(value < 1e-4 for value in errors.values()), errors


@pytest.mark.slow
def test_greedy_text(example, models):
    ours, theirs, tokens = models
    prompt = torch.tensor(tokens[:1, :6])
    expected = theirs.generate(prompt, max_new_tokens=16, do_sample=False, pad_token_id=50256)
    assert example["generate"](ours, prompt[0].tolist(), 16) == expected[0].tolist()


@pytest.mark.slow
def test_fine_tuning_lowers_the_loss(example, folder, models):
    pb.random.seed(0)
    losses = example["fine_tune"](example["load"](folder)[0], pb.tensor(models[2]), 4)
    assert losses[-1] < 0.7 * losses[0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_checkpoints_go_both_ways(tmp_path, dtype):
    def network(layers):
        return layers.Sequential(layers.Linear(3, 4), layers.BatchNorm1d(4), layers.Linear(4, 2))

    theirs, ours, back = network(torch.nn).to(dtype), network(nn), network(torch.nn)
    safetensors_torch.save_file(theirs.state_dict(), tmp_path / "theirs")
    ours.load_state_dict(nn.load(tmp_path / "theirs"))
    nn.save(ours.state_dict(), tmp_path / "ours")
    back.load_state_dict(safetensors_torch.load_file(tmp_path / "ours"))
    for name, value in theirs.float().state_dict().items():
        assert_array_equal(ours.state_dict()[name].numpy(), value.numpy(), strict=True)
        assert torch.equal(back.state_dict()[name], value)
