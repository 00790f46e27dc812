"""A compiled AdamW training step of distilgpt2, against transformers' model in eager PyTorch.

    python benchmarks/distilgpt2_step.py [--batch 4] [--length 64] [--steps 5]

Both train with dropout. Each runs in its own process, whose peak resident memory is reported.
"""

import argparse
import json
import resource
import runpy
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

MODEL = "distilbert/distilgpt2"
WARM_UP = 3  # an optimiser makes its state in the first step, so the second may compile again


def pullback_step(tokens):
    import pullback as pb

    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "distilgpt2.py"))
    step = example["training_step"](example["load"](MODEL)[0].train())
    tokens = pb.tensor(tokens)
    return lambda: step(tokens).item()


def pytorch_step(tokens):
    import torch
    from transformers import GPT2LMHeadModel

    model = GPT2LMHeadModel.from_pretrained(MODEL).train()
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-4)
    tokens = torch.tensor(tokens)

    def step():
        logits = model(tokens[:, :-1], use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        del logits
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.item()

    return step


CONTENDERS = {"pytorch": pytorch_step, "pullback": pullback_step}


def measure(options):
    tokens = np.random.default_rng(0).integers(50257, size=(options.batch, options.length + 1))
    step = CONTENDERS[options.only](tokens)
    seconds, losses = [], []
    for _ in range(WARM_UP + options.steps):
        start = time.perf_counter()
        losses.append(step())
        seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "first step, s": seconds[0],
        "median step, s": statistics.median(seconds[WARM_UP:]),
        "peak memory, GB": peak * (1 if sys.platform == "darwin" else 1024) / 1e9,
        "last loss": losses[-1],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--length", type=int, default=64)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--only", choices=CONTENDERS, help="run one, here, and print JSON")
    options = parser.parse_args()
    if options.only:
        print(json.dumps(measure(options)))
        return
    theirs, ours = (
        json.loads(subprocess.check_output([sys.executable, *sys.argv, "--only", name]))
        for name in CONTENDERS
    )
    title = f"{options.batch} x {options.length} tokens"
    print(f"{title:18}{'pullback':>10}{'PyTorch':>10}{'ratio':>8}")
    for row, value in ours.items():
        print(f"{row:18}{value:10.2f}{theirs[row]:10.2f}{value / theirs[row]:8.2f}")


if __name__ == "__main__":
    main()
