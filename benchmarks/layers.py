"""Race single layers, forward and backward, on the harness of `race.py`.

    python layers.py                  # all layers, eager and compiled, against PyTorch eager
    python layers.py depthwise gelu   # any mix of layer and contender names

Each gives the gradients of its input and of its parameters, which are checked against PyTorch's.
"""

import sys
from functools import partial
from importlib import import_module

import numpy as np
from race import Race, check, main, print_means

LAYERS = {
    "dense": (lambda nn: nn.Conv2d(64, 64, 3, padding=1), (8, 64, 56, 56)),
    "stem": (lambda nn: nn.Conv2d(3, 64, 7, 2, 3), (8, 3, 224, 224)),
    "depthwise": (lambda nn: nn.Conv2d(128, 128, 3, padding=1, groups=128), (16, 128, 28, 28)),
    "grouped": (lambda nn: nn.Conv2d(128, 128, 3, padding=1, groups=32), (8, 128, 28, 28)),
    "long": (lambda nn: nn.Conv1d(1, 64, 400, 160), (16, 1, 16000)),
    "volume": (lambda nn: nn.Conv3d(16, 32, 3, padding=1), (2, 16, 24, 24, 24)),
    "transposed": (lambda nn: nn.ConvTranspose2d(128, 64, 4, 2, 1), (16, 128, 16, 16)),
    "maxpool": (lambda nn: nn.MaxPool2d(3, 2, 1), (8, 64, 56, 56)),
    "batchnorm": (lambda nn: nn.BatchNorm2d(64, track_running_stats=False), (16, 64, 32, 32)),
    "groupnorm": (lambda nn: nn.GroupNorm(8, 64), (16, 64, 32, 32)),
    "gelu": (lambda nn: nn.GELU(), (1024, 1024)),
    "lstm": (lambda nn: nn.LSTM(128, 256), (32, 32, 128)),
}


def layer(xp, name):
    is_torch = xp.name.startswith("torch")
    build, shape = LAYERS[name]
    module = build(import_module("torch.nn" if is_torch else "pullback_nn"))
    call = import_module("torch.func" if is_torch else "pullback_nn").functional_call
    shapes = {key: tuple(x.shape) for key, x in module.named_parameters()}

    def loss(params):
        y = call(module, dict(zip(shapes, params[1:], strict=True)), (params[0],))
        y = y[0] if isinstance(y, tuple) else y
        return (y * y * y).mean()  # the mean square of a normalised layer would be constant

    rng = np.random.default_rng(0)
    weights = [rng.standard_normal(s, np.float32) / 16 for s in shapes.values()]
    return xp.value_and_grad(loss), [rng.standard_normal(shape, np.float32), *weights], []


if __name__ == "__main__":
    usual = "torch", "pullback", "pullback-pure"
    agree = partial(check, float32=2e-3, order=2)
    races = {name: Race(partial(layer, name=name), usual, check=agree) for name in LAYERS}
    pairs = [(ours, "torch") for ours in usual[1:]]
    sys.exit(main(races, __doc__, partial(print_means, pairs=pairs)))
