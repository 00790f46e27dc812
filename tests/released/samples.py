"""Objects that programs hold, each as the expression that makes it.

The expressions are stored with the release, so that a failure names one that can be pasted.
"""

import copy

import numpy as np

import pullback as pb
import pullback_nn as nn
import pullback_scipy


def values(*shape):
    """Numbers between 0 and 1, the same on every machine."""
    count = int(np.prod(shape))
    return ((np.arange(count) * 7 % 11 + 1) / 13).reshape(shape).astype(np.float32)


def variable(*shape):
    return pb.tensor(values(*shape), requires_grad=True)


def attached(request):
    x = pb.tensor(values(3))
    x.attach_grad(request)
    return x


def entered(block):
    with block as value:
        pb.sin(variable(2))
    return value


def context():
    """Give the `ctx` that a `Function` is handed."""
    handed = []

    class Copy(pb.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            handed.append(copy.copy(ctx))  # it loses attributes when this returns
            return x * 1

    Copy.apply(variable(2))
    return handed[0]


def gradients(x):
    """Give `.grad` after two backward passes, which tells "add" from "write"."""
    if not x.requires_grad:
        return x
    for _ in range(2):
        (x * x).sum().backward()
        gradient = x.grad.numpy()
    return x, gradient


def forward(module, *inputs):
    """Give a module's result, with the gradients of its parameters and its state afterwards."""
    pb.random.seed(0)
    result = module(*inputs)
    first = pb.asarray(pb.tree.flatten(result)[0][0])
    if first.requires_grad:
        pb.sin(first).sum().backward()
    assert all(isinstance(p, nn.Parameter) for p in module.parameters())
    return result, [p.grad for p in module.parameters()], dict(module.state_dict())


def trained(optimiser, schedule=None):
    """Take two steps, and give the optimiser back."""
    for _ in range(2):
        optimiser.zero_grad()
        sum(pb.sin(p).sum() for g in optimiser.param_groups for p in g["params"]).backward()
        optimiser.step()
        if schedule:
            schedule.step()
    return schedule or optimiser


def resumed(optimiser, schedule=None):
    """Give the parameters and rates after two more steps."""
    trained(optimiser, schedule)
    return [(group["params"], group["lr"]) for group in optimiser.param_groups]


def scheduled(make, *settings):
    optimiser = nn.optim.SGD([variable(3)], lr=0.5)
    return trained(optimiser, make(optimiser, *settings))


def two_schedules(optimiser):
    parts = [schedules.ConstantLR(optimiser, 0.5, 3), schedules.ExponentialLR(optimiser, 0.5)]
    return schedules.SequentialLR(optimiser, parts, [3])


schedules = nn.optim.lr_scheduler
_ON_ROWS = """ELU(0.5) GELU('tanh') GLU() Hardtanh(0.2,0.6) Identity() LeakyReLU(0.1) LogSigmoid()
    LogSoftmax(1) Mish() ReLU() ReLU6() SiLU() Sigmoid() Softmax(0) Softplus(2.0) Tanh()
    Dropout(0.3) Linear(4,2) LayerNorm(4) RMSNorm(4) BatchNorm1d(4) GroupNorm(2,4)
    Unflatten(1,(2,2)) RNNCell(4,2) GRUCell(4,2) LSTMCell(4,2)
    Sequential(nn.Linear(4,2),nn.Tanh())"""
_ON_SEQUENCES = """AdaptiveAvgPool1d(2) AvgPool1d(2) MaxPool1d(2) Conv1d(3,2,2) Flatten() RNN(4,2)
    GRU(4,2,2) LSTM(4,2,bidirectional=True)"""
_ON_IMAGES = """AdaptiveAvgPool2d(2) AvgPool2d(2) MaxPool2d(2) Conv2d(2,3,2,padding=1)
    BatchNorm2d(2) Dropout2d(0.3)"""
_LOSSES = """BCELoss() BCEWithLogitsLoss() HuberLoss() KLDivLoss(reduction='sum') L1Loss()
    MSELoss() SmoothL1Loss()"""


def _modules(calls, use):
    return {f"nn.{call}": f"forward(it, {use})" for call in calls.split()}


STORED = {
    **{
        f"pb.tensor(values(2, 3) * 4, np.{dtype})": "gradients(it)"
        for dtype in ("bool_", "uint8", "int64", "float16", "float32", "float64", "complex128")
    },
    "pb.tensor(2.5)": "gradients(it)",
    "pb.tensor(values(2, 3)).T[1:]": "gradients(it)",
    "pb.zeros((0, 2))": "gradients(it)",
    "variable(2, 3)": "gradients(it)",
    "attached('write')": "gradients(it)",
    "attached('add')": "gradients(it)",
    "nn.Parameter(values(3))": "gradients(it)",
    "pb.random.Generator(5)": "it.normal(size=3), it.integers(100, size=3)",
    "pb.jit(pb.tanh)": "it(values(3))",
    "pb.jit(pb.tanh, pure=True)": "it(values(3))",
    "pb.linalg.slogdet(values(2, 2))": "it.sign, it.logabsdet",
    "pb.linalg.qr(values(2, 2))": "it.Q, it.R",
    "pb.linalg.eigh(values(2, 2))": "it.eigenvalues, it.eigenvectors",
    "pb.linalg.eig(values(2, 2))": "it.eigenvalues, it.eigenvectors",
    "pb.linalg.svd(values(2, 2))": "it.U, it.S, it.Vh",
    "pb.unique_all(values(4))": "tuple(it)",
    "pb.unique_counts(values(4))": "tuple(it)",
    "pb.unique_inverse(values(4))": "tuple(it)",
    "pb.errors.RuleError('why')": "it.args, isinstance(it, pb.errors.RuleError)",
    "pullback_scipy.ConvergenceError('why', 3)": "it.args, it.result",
    "pullback_scipy.SparseMatrix(values(2), [0, 1], [1, 0], (2, 2))": "it @ values(2)",
    **_modules(_ON_ROWS, "values(3, 4)"),
    **_modules(_ON_SEQUENCES, "values(2, 3, 4)"),
    **_modules(_ON_IMAGES, "values(2, 2, 4, 4)"),
    **_modules(_LOSSES, "values(3, 4), values(4, 3).T"),
    **_modules("NLLLoss() CrossEntropyLoss(values(4))", "values(3, 4), np.array([0, 3, 1])"),
    **_modules("Embedding(5,2,0) BatchNorm1d(2).eval()", "np.array([[0, 4], [1, 4]])"),
    **_modules("MultiheadAttention(4,2)", "*[values(3, 2, 4)] * 3"),
    "nn.ModuleList([nn.Linear(4, 2)])": "forward(it[0], values(3, 4)), len(it)",
    "nn.ModuleDict({'a': nn.Linear(4, 2)})": "forward(it['a'], values(3, 4)), list(it)",
    "nn.ParameterList([values(2)])": "gradients(it[0]), len(it)",
    "nn.ParameterDict({'a': values(2)})": "gradients(it['a']), list(it)",
    "trained(nn.optim.SGD([variable(3)], 0.1, momentum=0.9))": "resumed(it)",
    "trained(nn.optim.Adam([variable(3)], 0.1, amsgrad=True))": "resumed(it)",
    "trained(nn.optim.AdamW([{'params': [variable(3)], 'lr': 0.2}]))": "resumed(it)",
    **{
        f"scheduled({settings})": "resumed(it.optimizer, it), it.last_epoch"
        for settings in (
            "schedules.ConstantLR, 0.5, 3", "schedules.CosineAnnealingLR, 6",
            "schedules.ExponentialLR, 0.9", "schedules.LambdaLR, pb.cos", "schedules.LinearLR",
            "schedules.MultiStepLR, [1, 3]", "schedules.StepLR, 3", "two_schedules",
        )
    },
}  # fmt: skip
"""What is pickled, each with a use of `it` whose outcome must stay as it was."""

RETURNED = (
    "pb.add",
    "pb.get_op('sum')",
    "pb.tensor([1.0]).flat",
    "pb.tensor([1.0]).device",
    "variable(2).register_hook(print)",
    "context()",
    "pb.no_grad()",
    "pb.autograd.record()",
    "pb.draw(variable(2) * 2)",
    "entered(pb.profile())",
    "entered(pb.profile()).ops['sin']",
    "pb.array_api.__array_namespace_info__()",
    "pb.testing.reals(2)",
    "pb.testing.Case(pb.sin, pb.testing.reals(2))",
    "pb.testing.checks('ops', ops=['sin'])[0]",
    "nn.Identity().load_state_dict({})",
    "nn.optim.SGD([variable(3)], 0.1).param_groups[0]",
)
"""Other objects whose members are public, though most of their classes have no public name."""


def evaluate(source, **names):
    return eval(source, {**globals(), "pullback_scipy": pullback_scipy, **names})


def outcome(use, it):
    """Give the leaves of what a use returns, as arrays that need no pullback to be unpickled."""
    leaves = pb.tree.flatten(evaluate(use, it=it))[0]
    return [np.array(x.numpy() if isinstance(x, pb.Tensor) else x) for x in leaves]
