"""A small float16 model with three optimisers, whose data is the same on every machine."""

import numpy as np

import pullback as pb
import pullback_nn as nn


class HalfRun:
    def __init__(self, dtype=np.float16, wrap=lambda f: f):
        model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Linear(3, 1)).to(dtype)
        for p in model.parameters():
            nn.init.constant_(p, np.float16(np.cos(np.arange(p.size))).reshape(p.shape))
        optimisers = {
            "damped": nn.optim.SGD(model[0].parameters(), 0.01, 0.9, dampening=0.1),
            "sgd": nn.optim.SGD(model[1].parameters(), 0.01, 0.9),
            "adam": nn.optim.AdamW(model[2].parameters(), 0.01, eps=1e-3, amsgrad=True),
        }
        self.parts = {"model": model, **optimisers}
        x = pb.tensor(np.float16(np.sin(np.arange(16.0) ** 2)).reshape(8, 2), dtype)

        def step():
            model.zero_grad()
            nn.functional.mse_loss(model(x), x[:, :1]).backward()
            for optimiser in optimisers.values():
                optimiser.step()

        self.step = wrap(step)

    def train(self, steps):
        for _ in range(steps):
            self.step()
        return {name: part.state_dict() for name, part in self.parts.items()}

    def load(self, state):
        for name, part in self.parts.items():
            part.load_state_dict(state[name])
        return self
