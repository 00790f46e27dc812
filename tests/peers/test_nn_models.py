"""Whole models, each written once for both libraries: value, gradient and three training steps."""

from types import SimpleNamespace

import numpy as np
import pytest

import pullback as pb
import pullback_nn

torch = pytest.importorskip("torch")

OURS = SimpleNamespace(xp=pb, nn=pullback_nn, optim=pullback_nn.optim)
THEIRS = SimpleNamespace(xp=torch, nn=torch.nn, optim=torch.optim)


class Job:
    """A subclass has `build`, `loss` and `prepare`, and `step` if the usual one will not do."""

    def __init__(self, library, state=None):
        self.xp, self.nn, self.optim = library.xp, library.nn, library.optim
        self.F, self.rng = library.nn.functional, np.random.default_rng(0)
        self.model = self.build(self.nn, self.F).to(self.xp.float64)
        if state is not None:
            assert list(self.model.state_dict()) == list(state)
            self.model.load_state_dict(state)
        self.prepare()

    def real(self, *shape):
        return self.xp.tensor(self.rng.normal(size=shape))

    def step(self):
        self.optimiser.zero_grad()
        loss = self.loss()
        loss.backward()
        self.optimiser.step()
        self.schedule.step()
        return loss.detach()


class UNet(Job):
    """It predicts a displacement field, and warps one image onto another by that."""

    def build(self, nn, F):
        xp = self.xp

        def block(inputs, outputs):
            return nn.Sequential(
                nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
                nn.InstanceNorm2d(outputs, affine=True),
                nn.SiLU(inplace=True),
            )

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.top, self.pool, self.bottom = block(2, 3), nn.MaxPool2d(2), block(3, 4)
                self.attention = nn.MultiheadAttention(4, 2, batch_first=True)
                self.gate = nn.Sequential(nn.Conv2d(4, 1, 1), nn.Sigmoid())
                self.up, self.head = nn.ConvTranspose2d(4, 3, 2, 2), nn.Conv2d(6, 2, 1)

            def forward(self, x):
                skip = self.top(x)
                low = self.bottom(self.pool(skip))
                tokens = F.normalize(low.reshape(len(x), 4, -1).mT, dim=-1)
                low = low + self.attention(tokens, tokens, tokens)[0].mT.reshape(low.shape)
                gate = F.interpolate(self.gate(low), skip.shape[2:], mode="bilinear")
                up = F.pad(self.up(low), (0, 0, 0, 1), mode="reflect")  # the height is odd
                return self.head(xp.concatenate([gate * skip, up], 1))

        return Net()

    def prepare(self):
        self.images = self.real(2, 2, 7, 6)
        identity = self.xp.tensor(np.tile(np.eye(2, 3), (2, 1, 1)))
        self.grid = self.F.affine_grid(identity, (2, 1, 7, 6), align_corners=False)
        self.optimiser = self.optim.AdamW(self.model.parameters(), eps=1e-4)
        self.schedule = self.optim.lr_scheduler.OneCycleLR(self.optimiser, 0.05, 6, pct_start=0.4)

    def loss(self):
        grid = self.grid + self.xp.moveaxis(self.model(self.images), 1, -1)
        warped = self.F.grid_sample(self.images[:, :1], grid, align_corners=False)
        return self.F.mse_loss(warped, self.images[:, 1:])


class Translator(Job):
    def build(self, nn, F):
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.embedding = nn.Embedding(7, 4)
                self.transformer = nn.Transformer(4, 2, 2, 1, 6, dropout=0.0, batch_first=True)
                self.head = nn.Linear(4, 7)
                self.head.weight = self.embedding.weight

            def forward(self, source, target):
                causal = nn.Transformer.generate_square_subsequent_mask(
                    target.shape[1], dtype=self.head.weight.dtype
                )
                hidden = self.transformer(
                    self.embedding(source),
                    self.embedding(target),
                    tgt_mask=causal,
                    src_key_padding_mask=source == 0,
                    memory_key_padding_mask=source == 0,
                )
                return self.head(hidden)

        return Net()

    def prepare(self):
        self.source = self.xp.tensor([[3, 1, 4, 1, 5], [2, 6, 5, 0, 0]])
        self.target = self.xp.tensor([[1, 5, 2, 6], [1, 3, 4, 0]])
        self.optimiser = self.optim.SGD(self.model.parameters(), 0.1, momentum=0.9)
        self.schedule = self.optim.lr_scheduler.OneCycleLR(self.optimiser, 0.1, 8)

    def loss(self):
        logits = self.model(self.source, self.target[:, :-1])
        return self.F.cross_entropy(logits.mT, self.target[:, 1:], ignore_index=0)


class GAN(Job):
    """Of volumes. The critic's penalty on its own gradient takes every layer to second order."""

    def build(self, nn, F):
        generator = nn.Sequential(
            nn.utils.parametrizations.weight_norm(nn.Linear(3, 16)),
            nn.Unflatten(1, (2, 2, 2, 2)),
            nn.BatchNorm3d(2),
            nn.ReLU(True),
            nn.ConvTranspose3d(2, 1, 2, (1, 2, 2)),
            nn.Tanh(),
        )
        critic = nn.Sequential(
            nn.utils.spectral_norm(nn.Conv3d(1, 2, 2, (1, 2, 2))),
            nn.LeakyReLU(0.2, inplace=True),
            nn.Flatten(),
            nn.utils.parametrizations.spectral_norm(nn.Linear(16, 3)),
            nn.Softplus(),
            nn.utils.spectral_norm(nn.Linear(3, 1)),
        )
        return nn.ModuleDict({"generator": generator, "critic": critic})

    def prepare(self):
        self.noise, self.data = self.real(3, 3), self.real(3, 1, 3, 4, 4)
        self.optimisers = [
            self.optim.RMSprop(self.model[name].parameters(), 0.01, eps=1e-4, momentum=0.5)
            for name in ("critic", "generator")
        ]

    def loss(self):
        critic, real = self.model["critic"], self.data.detach().requires_grad_()
        score = critic(real)
        (slope,) = self.xp.autograd.grad(score.sum(), real, create_graph=True)
        fake = critic(self.model["generator"](self.noise))
        return (self.F.softplus(-score) + self.F.softplus(fake)).mean() + (slope**2).sum()

    def generator_loss(self):
        return self.F.softplus(-self.model["critic"](self.model["generator"](self.noise))).mean()

    def step(self):
        for optimiser, loss in zip(self.optimisers, (self.loss, self.generator_loss), strict=True):
            optimiser.zero_grad()
            value = loss()
            value.backward()
            optimiser.step()
        return value.detach()


class Burgers(Job):
    """A physics-informed network for u_t + u u_x = 0.1 u_xx, from u = -sin x."""

    def build(self, nn, F):
        return nn.Sequential(
            nn.Linear(2, 6), nn.Tanh(), nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 1)
        )

    def prepare(self):
        self.x, self.t = self.real(12, 1), abs(self.real(12, 1))
        self.optimiser = self.optim.LBFGS(
            self.model.parameters(), max_iter=4, history_size=5, line_search_fn="strong_wolfe"
        )
        self.schedule = self.optim.lr_scheduler.ReduceLROnPlateau(
            self.optimiser, factor=0.5, patience=0, threshold=0.9
        )

    def loss(self):
        xp, x, t = self.xp, self.x.detach().requires_grad_(), self.t.detach().requires_grad_()
        u = self.model(xp.concatenate([x, t], 1))
        u_x, u_t = xp.autograd.grad(u, (x, t), xp.ones_like(u), create_graph=True)
        (u_xx,) = xp.autograd.grad(u_x, x, xp.ones_like(u), create_graph=True)
        start = self.model(xp.concatenate([self.x, 0 * self.t], 1))
        return ((u_t + u * u_x - 0.1 * u_xx) ** 2).mean() + self.F.mse_loss(start, -xp.sin(self.x))

    def closure(self):
        self.optimiser.zero_grad()
        loss = self.loss()
        loss.backward()
        return loss.detach()

    def step(self):
        loss = self.optimiser.step(self.closure)
        self.schedule.step(loss)
        return loss


def course(job):
    loss = job.loss()
    names, parameters = zip(*job.model.named_parameters(), strict=True)
    gradients = job.xp.autograd.grad(loss, parameters)
    seen = {"loss": loss, **{f"{name}.grad": g for name, g in zip(names, gradients, strict=True)}}
    seen |= {f"step {n}": job.step() for n in range(3)}
    return {name: x.detach().numpy() for name, x in (seen | job.model.state_dict()).items()}


@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "jit"])
@pytest.mark.parametrize("kind", [UNet, Translator, GAN, Burgers])
def test_a_model_matches(kind, is_compiled):
    torch.manual_seed(0)
    theirs = kind(THEIRS)
    ours = kind(OURS, theirs.model.state_dict())
    if is_compiled:  # to fall back would warn, which is an error here
        name = "closure" if kind is Burgers else "step"
        setattr(ours, name, pb.jit(getattr(ours, name), pure=True))
    got, expected = course(ours), course(theirs)
    assert got.keys() == expected.keys()
    assert expected["step 2"] != pytest.approx(expected["step 0"], rel=1e-3)
    for name in expected:
        np.testing.assert_allclose(got[name], expected[name], 1e-8, 1e-9, err_msg=name)
