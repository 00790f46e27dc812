"""`pb.ArrayAPIBackend`: a few primitives, and the rest of pullback by composition."""

import math
import re
from pathlib import Path

import numpy as np
import pytest

import pullback as pb
import pullback_nn as nn
from pullback.errors import DeviceError, RuleError
from pullback.testing._library import CALLS
from support.running import python

X = np.array([[0.5, -1.0, 2.0], [1.5, 0.25, -0.75]])


def loss(x):
    y = x.copy()
    y.T[::-2] *= pb.tanh(x[0, :2])
    y[[0, 0], [1, 1]] = x[1, 1:]
    return pb.linalg.det(y @ y.T) + pb.sort(y, axis=None)[1:].std()


@pytest.mark.parametrize(
    "transform",
    [
        pb.grad,
        pb.hessian,
        lambda f: lambda x: pb.jvp(f, (x,), (x,))[1],
        lambda f: lambda x: pb.vmap(pb.grad(f))(pb.stack([x, -2 * x])),
        lambda f: pb.grad(pb.checkpoint(f)),
        lambda f: pb.jit(pb.grad(f)),
        lambda f: pb.jit(pb.grad(f), pure=True),
    ],
    ids=["grad", "hessian", "jvp", "vmap", "checkpoint", "jit", "pure jit"],
)
def test_transforms_of_writes_and_views_give_the_cpus_answer(standard, transform):
    function = transform(loss)
    for x in (X, X + 1):
        found = function(pb.tensor(x))
        assert found.device == standard
        with pb.device("cpu"):
            np.testing.assert_allclose(found.numpy(), function(pb.tensor(x)), 1e-10, 1e-12)


def test_a_seed_gives_the_cpus_draws(standard):
    def draws():
        rng = pb.random.default_rng(3)
        return [
            rng.random(4), rng.normal(size=4), rng.integers(-5, 2**62, 4), rng.permutation(6),
            rng.gamma(0.7, size=3), rng.poisson(30.0, 3), rng.choice(4, 3, p=[0.1, 0.2, 0.3, 0.4]),
        ]  # fmt: skip

    found = draws()
    with pb.device("cpu"):
        for a, b in zip(found, draws(), strict=True):
            assert a.device == standard
            np.testing.assert_allclose(a.numpy(), b.numpy(), 1e-12, strict=True)


def test_a_network_trains_as_on_the_cpu(standard):
    def train(device):
        with pb.device("cpu"):
            pb.random.seed(0)
            layers = nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
            model = nn.Sequential(*layers, nn.Linear(8, 3)).to(device)
            images = pb.random.normal(size=(4, 1, 5, 5)).astype(np.float32).to(device)
        optimiser, losses = nn.optim.Adam(model.parameters(), lr=0.05), []
        for _ in range(3):
            optimiser.zero_grad()
            value = nn.functional.cross_entropy(model(images), np.array([0, 1, 2, 0]))
            value.backward()
            optimiser.step()
            losses.append(value.item())
        return losses

    found = train(standard)
    np.testing.assert_allclose(found, train("cpu"), 1e-4)
    assert found[-1] < found[0]


def test_gradients_flow_back_across_backends(standard):
    x = pb.tensor(X, device="cpu", requires_grad=True)
    ((x.to(standard) ** 2).to("cpu") * x).sum().backward()
    np.testing.assert_allclose(x.grad, 3 * X**2)
    with pytest.raises(DeviceError, match=f"cpu and {standard}"):
        x + x.to(standard)


def test_its_devices_stay_apart(strict):
    x = pb.tensor(X, device="strict")
    assert (x.device, x.to("strict:1").device) == ("strict:0", "strict:1")
    assert x.to("strict:1").native().device == strict.library_devices()[1]
    with pytest.raises(DeviceError, match="strict:0 and strict:1"):
        x + x.to("strict:1")
    with pytest.raises(ValueError, match="does not use the device"):
        pb.tensor(strict.library.ones(2))


def test_the_librarys_own_arrays_go_in_and_out_as_copies(standard):
    t = pb.zeros(2)
    own = t.native()
    assert isinstance(own, standard.backend.array_type)
    with pb.device("cpu"):
        back = pb.tensor(own)
    own[0] = 1
    assert back.device == standard and back.tolist() == t.tolist() == [0, 0]
    with pytest.raises(BufferError):
        np.from_dlpack(t, copy=False)
    t[1] = 2
    assert (t + 1).tolist() == [1, 3]


@pytest.mark.parametrize("pure", [False, True])
def test_a_kernel_gets_the_librarys_arrays_unless_it_takes_xp(standard, pure):
    backend = standard.backend

    def native(x):
        assert isinstance(x, backend.array_type)
        return backend.library.exp(x)

    def portable(x, *, xp):
        return xp.exp(x.astype(x.dtype.name))

    class Replacing:
        @pb.hookimpl
        def pullback_kernel(self, op):
            return native if op.name == "replaced" else None

    name = pb.register_plugin(Replacing())
    ops = [pb.op(f, pure=pure) for f in (native, portable)]
    try:
        for op in [*ops, pb.op(lambda x: x, name="replaced", pure=pure)]:
            op.backward(x=lambda g, out: g * out)
            assert pb.grad(pb.grad(op))(pb.tensor(1.0)).item() == pytest.approx(math.e)
            with pb.profile() as profile:
                op(pb.ones(4))
            assert profile.ops[op.name].bytes == 32
    finally:
        pb.unregister_plugin(name)


def test_what_cannot_be_composed_is_an_error_until_the_backend_gives_it(strict, monkeypatch):
    x = pb.tensor([0.5], device="strict")
    with pytest.raises(RuleError, match=r"no kernel for special\.erf"):
        pb.special.erf(x)
    with pytest.raises(RuleError, match=r"no kernel for interp.*extras.*host_fallback"):
        strict.namespace.interp  # noqa: B018
    with pytest.raises(RuleError, match="no kernel for float16"):
        x.astype(np.float16)

    monkeypatch.setattr(type(strict), "extras", {"special.erfc": strict.library.negative})
    strict.host_fallback = True
    assert pb.special.erf(x).item() == pytest.approx(math.erf(0.5))
    assert pb.special.erfc(x).item() == -0.5
    assert pb.special.erfc(x + 0j).item() == pytest.approx(math.erfc(0.5))


def test_a_long_chain_of_slices_needs_no_recursion(strict):
    x = pb.arange(1200.0, device="strict")
    getitem = pb.get_op("getitem")
    for _ in range(1199):
        x = getitem(x, index=(slice(1, None),))
    assert x.tolist() == [1199]


class Recorder:
    """A namespace that notes which of its functions are called."""

    def __init__(self, module, called, prefix=""):
        self._module, self._called, self._prefix = module, called, prefix

    def __getattr__(self, name):
        found = getattr(self._module, name)
        if name in ("fft", "linalg") and not self._prefix:
            return Recorder(found, self._called, f"{name}.")
        if callable(found):
            self._called.add(self._prefix + name)
        return found


def test_the_whole_table_needs_only_the_documented_primitives(strict, monkeypatch):
    """array-api-strict refuses what the standard leaves open. Writes are refused here as well."""
    called, on_host = set(), set()
    strict.library = Recorder(strict.library, called)
    strict.host_fallback = True
    for name in ("__setitem__", "__add__", "__iadd__", "__mul__", "__eq__"):
        monkeypatch.delattr(strict.array_type, name)
    outside = (place := strict._places["strict:1"]).outside
    place.outside = lambda name, **options: on_host.add(name) or outside(name, **options)

    checks = pb.testing.checks(strict, devices=["strict:1"])
    agreements = [check for check in checks if "agreement" in str(check)]
    assert len(agreements) > 600
    for check in agreements:
        check()

    page = (Path(__file__).parents[2] / "docs" / "backends.md").read_text("utf-8")
    table = page.partition("## The functions that are called")[2].partition("\n## ")[0]
    assert called - set(re.findall(r"`([\w.]+)`", table)) == set()
    assert called - {"asarray"} == set(CALLS)  # so the preflight has tried them all
    assert on_host and all(name.startswith("special.") for name in on_host)


def test_the_layer_loads_on_first_use():
    code = (
        "import sys, pullback as pb; pb.ones(1); print('pullback._standard.array' in sys.modules)"
    )
    assert python("-c", code, PULLBACK_BLOCK_PLUGINS="jax,torch").stdout == "False\n"
