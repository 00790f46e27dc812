"""Load the published distilgpt2, generate text, and fine-tune it for a few steps.

    python examples/distilgpt2.py [--prompt TEXT] [--steps 8] [--model NAME_OR_FOLDER]

It needs `pip install huggingface_hub tokenizers`, and the first run downloads 353 MB from Hugging
Face. Modules carry the names that they have in the weights' file, so it loads as it is.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tqdm import trange

import pullback as pb
import pullback_nn as nn
from pullback_nn import functional as F

MODEL = "distilbert/distilgpt2"
LESSON = (
    "A gradient is right, or it is a clear error. Backward walks down the graph, forward mode "
    "walks up it, and the compiler fuses what it finds on the way."
)


class Projection(nn.Module):
    """A linear layer whose weight is (inputs, outputs), as GPT-2 stores it."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.Parameter(pb.zeros((inputs, outputs), pb.float32))
        self.bias = nn.Parameter(pb.zeros(outputs, pb.float32))

    def forward(self, x):
        return x @ self.weight + self.bias


class Attention(nn.Module):
    def __init__(self, config):
        super().__init__()
        width = config["n_embd"]
        self.heads, self.dropout = config["n_head"], config["attn_pdrop"]
        self.c_attn = Projection(width, 3 * width)
        self.c_proj = Projection(width, width)

    def forward(self, x):
        batch, length, _ = x.shape
        query, key, value = (
            part.reshape(batch, length, self.heads, -1).transpose(0, 2, 1, 3)
            for part in pb.split(self.c_attn(x), 3, axis=-1)
        )
        mixed = F.scaled_dot_product_attention(
            query, key, value, dropout_p=self.dropout if self.training else 0.0, is_causal=True
        )
        return self.c_proj(mixed.transpose(0, 2, 1, 3).reshape(x.shape))


class FeedForward(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.c_fc = Projection(width, 4 * width)
        self.c_proj = Projection(4 * width, width)

    def forward(self, x):
        return self.c_proj(F.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.ln_1 = nn.LayerNorm(config["n_embd"], config["layer_norm_epsilon"])
        self.attn = Attention(config)
        self.ln_2 = nn.LayerNorm(config["n_embd"], config["layer_norm_epsilon"])
        self.mlp = FeedForward(config["n_embd"])
        self.drop = nn.Dropout(config["resid_pdrop"])

    def forward(self, x):
        x = x + self.drop(self.attn(self.ln_1(x)))
        return x + self.drop(self.mlp(self.ln_2(x)))


class GPT2(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.context = config["n_positions"]
        self.wte = nn.Embedding(config["vocab_size"], config["n_embd"])
        self.wpe = nn.Embedding(self.context, config["n_embd"])
        self.drop = nn.Dropout(config["embd_pdrop"])
        self.h = nn.Sequential(*(Block(config) for _ in range(config["n_layer"])))
        self.ln_f = nn.LayerNorm(config["n_embd"], config["layer_norm_epsilon"])

    def features(self, tokens):
        x = self.wte(tokens) + self.wpe.weight[: tokens.shape[1]]
        return self.ln_f(self.h(self.drop(x)))

    def logits(self, features):
        return F.linear(features, self.wte.weight)  # the output layer is the embedding again

    def forward(self, tokens):
        return self.logits(self.features(tokens))


def fetch(source, name):
    """Give the path of one of a model's files, from a folder or from Hugging Face."""
    return Path(source, name) if Path(source).is_dir() else Path(hf_hub_download(source, name))


def load(source=MODEL):
    """Give the model, in evaluation mode, and its tokenizer."""
    model = GPT2(json.loads(fetch(source, "config.json").read_text("utf-8")))
    weights = {
        name.removeprefix("transformer."): tensor
        for name, tensor in nn.load(fetch(source, "model.safetensors")).items()
        if not name.endswith(".attn.bias")  # a causal mask, and no weight
    }
    model.load_state_dict(weights)
    return model.eval(), Tokenizer.from_file(str(fetch(source, "tokenizer.json")))


def generate(model, tokens, count):
    """Add the likeliest next token, `count` times."""
    tokens = list(tokens)
    with pb.no_grad():
        for _ in trange(count, desc="generating", leave=False, disable=None):
            features = model.features(pb.tensor([tokens[-model.context :]]))
            tokens.append(pb.argmax(model.logits(features[:, -1])).item())
    return tokens


def next_token_loss(model, tokens):
    logits = model(tokens[:, :-1])
    return F.cross_entropy(logits.reshape(-1, logits.shape[-1]), tokens[:, 1:].reshape(-1))


def training_step(model, lr=1e-4):
    """Compile one step, update included."""
    optimiser = nn.optim.AdamW(model.parameters(), lr=lr)

    @pb.jit(pure=True)
    def step(tokens):
        loss = next_token_loss(model, tokens)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss

    return step


def fine_tune(model, tokens, steps):
    """Train on one batch, and give each step's loss."""
    step, losses = training_step(model), []
    model.train()
    for _ in (bar := trange(steps, desc="fine-tuning", disable=None)):
        losses.append(step(tokens).item())
        bar.set_postfix(loss=f"{losses[-1]:.3f}")
    model.eval()
    return losses


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--model", default=MODEL, help="a GPT-2's name on Hugging Face, or a folder"
    )
    parser.add_argument("--prompt", default="A gradient is")
    parser.add_argument("--tokens", type=int, default=20, help="how many tokens to generate")
    parser.add_argument("--steps", type=int, default=8, help="how many steps to fine-tune for")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    if not options.prompt:
        parser.error("the prompt must not be empty")

    pb.set_default_device(options.device)
    pb.random.seed(0)
    model, tokenizer = load(options.model)
    prompt = tokenizer.encode(options.prompt).ids
    print("Before:", repr(tokenizer.decode(generate(model, prompt, options.tokens))))
    if options.steps > 0:
        lesson = pb.tensor(np.array([tokenizer.encode(LESSON).ids]))
        losses = fine_tune(model, lesson, options.steps)
        print(f"The loss went from {losses[0]:.2f} to {losses[-1]:.2f}.")
        print("After: ", repr(tokenizer.decode(generate(model, prompt, options.tokens))))


if __name__ == "__main__":
    main()
