"""Teach an LSTM encoder and decoder to reverse digits, with the backward run in two pieces.

    python examples/lstm_pieces.py [--device auto] [--steps 400]

The decoder starts from a detached copy of the encoder's state, so its backward stops there. The
gradients that arrive at that cut then start the encoder's backward. The two halves could live on
two devices or in two processes, and the gradients equal those of one whole backward.
"""

import argparse
import sys

from tqdm import trange

import pullback as pb
import pullback_nn as nn

DIGITS, START = 10, 10
LENGTH, BATCH, WIDTH = 5, 64, 64


class Reverser(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(DIGITS + 1, 16)  # both pieces add to its gradient
        self.encoder = nn.LSTM(16, WIDTH)
        self.decoder = nn.LSTM(16, WIDTH)
        self.read_out = nn.Linear(WIDTH, DIGITS)

    def encode(self, source):
        return self.encoder(self.embed(source))[1]

    def decode(self, previous, state):
        outputs, state = self.decoder(self.embed(previous), state)
        return self.read_out(outputs), state

    def loss(self, state, target):
        previous = pb.concatenate([pb.full_like(target[:1], START), target[:-1]])
        logits, _ = self.decode(previous, state)
        return nn.functional.cross_entropy(logits.reshape(-1, DIGITS), target.reshape(-1))

    def generate(self, source):
        state, tokens = self.encode(source), [pb.full_like(source[:1], START)]
        for _ in source:
            logits, state = self.decode(tokens[-1], state)
            tokens.append(logits.argmax(axis=-1))
        return pb.concatenate(tokens[1:])


def backward_in_pieces(model, source):
    state = model.encode(source)
    cut = [part.detach().requires_grad_() for part in state]
    loss = model.loss(cut, source[::-1])
    loss.backward()
    pb.autograd.backward(state, [part.grad for part in cut])
    return loss.detach()


def gap_to_one_backward(model, source):
    parameters = list(model.parameters())
    whole = pb.autograd.grad(model.loss(model.encode(source), source[::-1]), parameters)
    model.zero_grad()
    backward_in_pieces(model, source)
    return max(abs(p.grad - g).max().item() for p, g in zip(parameters, whole, strict=True))


def sample(count):
    return pb.random.integers(DIGITS, size=(LENGTH, count))


def train(steps, seed):
    pb.random.seed(seed)
    model = Reverser()
    optimiser = nn.optim.Adam(model.parameters(), lr=1e-2)
    print(f"two pieces differ from one backward by {gap_to_one_backward(model, sample(BATCH)):.1e}")

    @pb.jit(pure=True)
    def step():
        optimiser.zero_grad()
        loss = backward_in_pieces(model, sample(BATCH))
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        return loss

    for _ in (progress := trange(steps, unit="step")):
        progress.set_postfix(loss=f"{step():.4f}", refresh=False)
    source = sample(1000)
    with pb.no_grad():
        answer = model.generate(source)
    print(f"{source[:, 0].tolist()} -> {answer[:, 0].tolist()}")
    print(f"reversed exactly: {(answer == source[::-1]).all(axis=0).mean().item():.1%} of 1000")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="cpu, cuda, cuda:1 or auto")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.steps < 1 or options.seed < 0:
        parser.error("--steps must be at least 1, and --seed at least 0")
    try:
        pb.set_default_device(options.device or pb.default_device())
    except pb.errors.DeviceError as error:
        sys.exit(f"error: {error}")
    train(options.steps, options.seed)


if __name__ == "__main__":
    main()
