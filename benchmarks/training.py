"""Race a compiled training step against PyTorch eager, in time and in peak memory.

    python benchmarks/training.py [lstm] [convnet] [resnet18] ... [--rounds 7] [--explain]

Both libraries run one model definition from the same weights. Their first gradients and losses
must agree. Each has a process of its own, and the two take turns, so that a busy machine slows both
alike. Memory is the peak resident size (Linux), of the whole process and of what training adds to
its imports.
"""

import argparse
import multiprocessing
import statistics
import time
from pathlib import Path

import numpy as np

ROUND_SECONDS = 0.2
WARM_UP_STEPS = 4


def lstm(nn, rng):
    """Two layers of 256, over 32 sequences of 32 tokens."""

    class LanguageModel(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(128, 128)
            self.lstm = nn.LSTM(128, 256, num_layers=2)
            self.read_out = nn.Linear(256, 128)

        def forward(self, tokens):
            return self.read_out(self.lstm(self.embed(tokens))[0]).reshape(-1, 128)

    return LanguageModel(), rng.integers(128, size=(32, 32)), rng.integers(128, size=32 * 32)


def convnet(nn, rng):
    """Three blocks with batch norm, over 64 colour images of 32 x 32."""
    layers = []
    for inputs, outputs in ((3, 32), (32, 64), (64, 128)):
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        layers += convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(128 * 4 * 4, 10))
    return model, rng.standard_normal((64, 3, 32, 32), np.float32), rng.integers(10, size=64)


def digits(nn, rng):
    """The network of examples/convnet_digits.py, less its dropout, over 64 images of 8 x 8."""
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * 4 * 4, 10)),
    )
    return model, rng.standard_normal((64, 1, 8, 8), np.float32), rng.integers(10, size=64)


def residual(nn, body, shortcut=(), after=()):
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.shortcut, self.after = (
                nn.Sequential(*layers) for layers in (body, shortcut, after)
            )

        def forward(self, x):
            return self.after(self.body(x) + self.shortcut(x))

    return Residual()


def normalised(nn, inputs, outputs, size, stride=1, groups=1):
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return convolution, nn.BatchNorm2d(outputs)


def classifier(nn, channels, classes):
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)


def resnet18(nn, rng):
    """He et al.'s network for ImageNet, over 8 images of 224 x 224."""
    layers, inputs = [*normalised(nn, 3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for outputs in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = outputs // inputs
        body = *normalised(nn, inputs, outputs, 3, stride), nn.ReLU()
        shortcut = normalised(nn, inputs, outputs, 1, stride) if stride > 1 else ()
        layers += [
            residual(nn, [*body, *normalised(nn, outputs, outputs, 3)], shortcut, [nn.ReLU()])
        ]
        inputs = outputs
    model = nn.Sequential(*layers, *classifier(nn, 512, 1000))
    return model, rng.standard_normal((8, 3, 224, 224), np.float32), rng.integers(1000, size=8)


def depthwise(nn, rng):
    """MobileNetV2's inverted residual block, over 16 maps of 32 x 28 x 28."""
    body = (
        *(*normalised(nn, 32, 192, 1), nn.ReLU6()),
        *(*normalised(nn, 192, 192, 3, groups=192), nn.ReLU6()),
        *normalised(nn, 192, 32, 1),
    )
    model = nn.Sequential(residual(nn, body), *classifier(nn, 32, 10))
    return model, rng.standard_normal((16, 32, 28, 28), np.float32), rng.integers(10, size=16)


MODELS = {model.__name__: model for model in (lstm, convnet, digits, resnet18, depthwise)}


def peak_megabytes():
    for line in Path("/proc/self/status").read_text().splitlines():
        if line.startswith("VmHWM"):
            return int(line.split()[1]) / 1024


def training_step(library, nn, optim, name):
    rng = np.random.default_rng(0)
    model, inputs, targets = MODELS[name](nn, rng)
    weights = {
        key: library.tensor(rng.standard_normal(tuple(x.shape), np.float32) / 16)
        for key, x in model.named_parameters()
    }
    model.load_state_dict(weights, strict=False)
    optimiser = optim.Adam(model.parameters(), lr=1e-4)

    def step(inputs, targets):
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), targets)
        loss.backward()
        optimiser.step()
        return loss.detach()

    return model, step, (library.tensor(inputs), library.tensor(targets))


def contestant(is_ours, name, explain, pipe):
    if is_ours:
        import pullback as library
        import pullback_nn as nn
        from pullback_nn import optim
    else:
        import torch as library
        from torch import nn, optim
    optim.Adam([library.tensor([0.0], requires_grad=True)])  # which loads more modules
    imported = peak_megabytes()
    model, step, batch = training_step(library, nn, optim, name)
    step = library.jit(step, pure=True) if is_ours else step
    losses, warm_up = [], 0
    for turn in range(WARM_UP_STEPS):
        started = time.perf_counter()
        losses.append(step(*batch).item())
        warm_up += time.perf_counter() - started
        if not turn:  # one at a time, so that the peak does not rise
            for key, x in model.named_parameters():
                pipe.send((key, x.grad.numpy()))
            pipe.send(None)
    if is_ours and explain:
        print(step.explain(*batch))
    pipe.send((losses, warm_up))
    while pipe.recv():
        times = []
        while len(times) < 3 or sum(times) < ROUND_SECONDS:
            started = time.perf_counter()
            step(*batch).item()
            times.append(time.perf_counter() - started)
        time.sleep(0.05)  # let the worker threads stop spinning
        pipe.send(statistics.median(times))
    pipe.send((peak_megabytes(), peak_megabytes() - imported))


def check_gradients(ours, theirs):
    """By the 2-norm, as rounding flips a few ReLUs. One that should be 0 is only rounding."""
    noise = 1e-5 * max(map(np.linalg.norm, theirs.values()))
    for key, want in theirs.items():
        error, size = np.linalg.norm(ours[key] - want), np.linalg.norm(want)
        if not error <= 0.01 * size + noise:
            raise ValueError(f"the gradient of {key} is off by {error:.1e} in {size:.1e}")


def race(name, rounds, explain):
    context, pipes, gradients, starts = multiprocessing.get_context("spawn"), [], [], []
    for is_ours in (True, False):
        pipe, far_end = context.Pipe()
        arguments = is_ours, name, explain, far_end
        context.Process(target=contestant, args=arguments, daemon=True).start()
        far_end.close()
        pipes.append(pipe)
        gradients.append(dict(iter(pipe.recv, None)))
        starts.append(pipe.recv())
    check_gradients(*gradients)
    losses, warm_ups = zip(*starts, strict=True)
    np.testing.assert_allclose(*losses, rtol=1e-3, err_msg="the two libraries' losses differ")

    def ask(go_on):
        return [pipe.send(go_on) or pipe.recv() for pipe in pipes]

    times = 1e3 * np.median([ask(True) for _ in range(rounds)], axis=0)
    peaks, growths = zip(*ask(False), strict=True)
    rows = {
        "step, ms": times,
        "peak, MB": peaks,
        "peak over imports, MB": growths,
        f"first {WARM_UP_STEPS} steps, s": warm_ups,
    }
    for measure, (ours, theirs) in rows.items():
        print(f"{name:9} {measure:22} {ours:9.2f} {theirs:9.2f} {ours / theirs:7.2f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", help=", ".join(MODELS))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--explain", action="store_true", help="print the compiled plan")
    options = parser.parse_args()
    if set(options.models) - MODELS.keys() or options.rounds < 1:
        parser.error(f"choose models from {', '.join(MODELS)}, and at least 1 round")
    print(f"{'':32} {'pullback':>9} {'PyTorch':>9} {'ratio':>7}")
    for name in options.models or MODELS:
        race(name, options.rounds, options.explain)


if __name__ == "__main__":
    main()
