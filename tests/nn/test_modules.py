"""The tree of modules, and the errors that layers give."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pullback as pb
import pullback_nn as nn
from pullback_nn import functional as F
from support.running import python


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(2, 2, bias=False), nn.Linear(2, 2)
        self.second.weight = self.first.weight
        self.register_buffer("calls", 0)
        self.register_buffer("scale", np.ones(2, np.float32), persistent=False)
        self.unregistered = pb.ones(2)

    def forward(self, x):
        self.calls += 1
        return self.second(self.first(x * self.scale))


def names(pairs):
    return [name for name, _ in pairs]


def test_members_are_found_once_and_saved_under_every_name():
    model = Tied()
    assert names(model.named_parameters()) == ["first.weight", "second.bias"]
    assert names(model.named_buffers()) == ["calls", "scale"]
    assert list(model.state_dict()) == ["calls", "first.weight", "second.weight", "second.bias"]
    assert "(first): Linear(in_features=2, out_features=2, bias=False)" in repr(model)


def test_a_state_dict_is_a_snapshot():
    model = Tied()
    before = model.state_dict()
    model(pb.ones(2))
    assert (before["calls"].item(), model.calls.item()) == (0, 1)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda s: s.pop("bias"), "missing keys: 'bias'"),
        (lambda s: s.update(gain=1.0), "unexpected keys: 'gain'"),
        (lambda s: s.update(bias=np.ones(1)), r"'bias' has shape \(1,\), but needs \(2,\)"),
        (lambda s: s.update(bias=np.ones(2, complex)), "'bias' has dtype complex128"),
        (lambda s: s.update(bias="two"), "'bias' is no array"),
    ],
)
def test_a_bad_state_loads_nothing(spoil, message):
    layer, state = nn.Linear(2, 2), nn.Linear(2, 2).state_dict()
    before = layer.weight.tolist()
    spoil(state)
    with pytest.raises(RuntimeError, match=message):
        layer.load_state_dict(state)
    assert layer.weight.tolist() == before


def test_a_lenient_load_reports_the_keys():
    layer = nn.Linear(1, 1)
    assert layer.load_state_dict({"bias": [2.0], "x": 1}, strict=False) == (["weight"], ["x"])
    assert layer.bias.tolist() == [2] and layer.bias.dtype == np.float32


@pytest.mark.parametrize(
    "convert", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), lambda m: m.to(np.float64)]
)
def test_copies_and_casts_keep_ties_modes_and_kinds(convert):
    model = Tied().eval()
    model.second.bias.requires_grad = False
    model = convert(model)
    assert model.first.weight is model.second.weight and model.calls.dtype == np.int64
    assert [p.requires_grad for p in model.parameters()] == [True, False]
    assert all(isinstance(p, nn.Parameter) for p in model.parameters())
    assert not model.second.training


def test_a_module_moves_with_its_gradients(device):
    with pb.device("cpu"):
        model = Tied()
        model(pb.ones(2, np.float32)).sum().backward()
    model.to(device)
    assert {x.device for x in (*model.parameters(), *model.buffers())} == {pb.ones(1).device}
    assert model.second.bias.grad.tolist() == [1, 1]


def test_functional_call_keeps_ties_and_leaves_the_module_alone():
    model = Tied()
    g = pb.grad(lambda w: nn.functional_call(model, {"first.weight": w}, np.ones(2)).sum())
    assert g(3 * np.eye(2)).tolist() == [[6, 6], [6, 6]]
    assert model.first.weight.grad is None
    with pytest.raises(KeyError, match=r"third\.weight"):
        nn.functional_call(model, {"third.weight": np.eye(2)}, np.ones(2))
    with pytest.raises(ValueError, match="one tensor"):
        nn.functional_call(model, {"first.weight": np.eye(2), "second.weight": np.eye(2)})


def test_functional_call_is_private_to_its_thread():
    class Peek(nn.Linear):
        def forward(self):
            with ThreadPoolExecutor(1) as pool:
                return self.bias, pool.submit(lambda: self.bias).result()

    layer, other = Peek(1, 1), pb.ones(1)
    here, there = nn.functional_call(layer, {"bias": other})
    assert here is other and there is layer.bias


def test_containers():
    a, b, c = nn.Linear(1, 1), nn.ReLU(), nn.Linear(1, 1, bias=False)
    chain = nn.Sequential(a, b).append(c)
    assert list(chain[1:].state_dict()) == ["2.weight"] and chain[-1] is c
    del chain[0]
    chain.insert(1, a)
    assert list(chain) == [b, a, c] and names(chain.named_children()) == ["0", "1", "2"]
    model = nn.ModuleDict({"list": nn.ModuleList([c]), "named": nn.Sequential({"act": b})})
    model["val"] = nn.ParameterList([[1.0], [2.0]])
    model["table"] = nn.ParameterDict({"w": [3.0]})
    assert list(model.state_dict()) == ["list.0.weight", "val.0", "val.1", "table.w"]
    assert model.get_submodule("named.act") is b


def ones(*shape):
    return pb.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.Linear(3, 2)(ones(4, 2)), ValueError, "3 features"),
        (lambda: setattr(nn.Linear(1, 1), "weight", ones(1, 1)), TypeError, "parameters"),
        (lambda: nn.Module()(1), AttributeError, "forward"),
        (lambda: nn.Sequential([nn.ReLU()]), TypeError, "holds modules"),
        (lambda: nn.Embedding(3, 2)(ones(2)), TypeError, "integer"),
        (lambda: nn.Dropout(1.5), ValueError, "from 0 to 1"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), ValueError, "2 groups"),
        (lambda: nn.Conv2d(3, 4, 3, 2, "same"), ValueError, "stride of 1"),
        (lambda: nn.Conv2d(3, 4, 3)(ones(1, 2, 5, 5)), ValueError, "3 channels"),
        (lambda: nn.Conv1d(1, 1, 4)(ones(1, 1, 3)), ValueError, "spans 4"),
        (lambda: nn.MaxPool2d(2, padding=2)(ones(1, 4, 4)), ValueError, "half"),
        (lambda: nn.BatchNorm1d(3)(ones(1, 3)), ValueError, "more than one value"),
        (lambda: nn.BatchNorm2d(1)(ones(2, 3, 2, 2)), ValueError, "1 channels"),
        (lambda: nn.LayerNorm(3)(ones(3, 1)), ValueError, "end in"),
        (lambda: nn.GRU(2, 3)(ones(4, 5, 2), ones(1, 1, 3)), ValueError, r"\(1, 5, 3\)"),
        (lambda: nn.LSTM(2, 3)(ones(4, 2), ones(2, 1, 3)), TypeError, "pair"),
        (lambda: nn.MultiheadAttention(5, 2), ValueError, "2 heads"),
        (lambda: F.mse_loss(ones(3, 1), ones(3)), ValueError, r"\(3, 1\)"),
        (lambda: F.l1_loss(ones(3), ones(3), reduction="max"), ValueError, "'mean'"),
        (lambda: F.cross_entropy(ones(3, 2), [[0], [1], [0]]), ValueError, r"shape \(3,\)"),
        (lambda: F.binary_cross_entropy([1.5], [1.0]), ValueError, "from 0 to 1"),
        (lambda: nn.optim.SGD([], 0.1), ValueError, "no parameters"),
        (lambda: nn.optim.SGD([nn.Parameter([1.0])] * 2), ValueError, "twice"),
        (lambda: nn.optim.Adam([nn.Parameter([1.0])], -1), ValueError, "lr"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_empty_batch_passes_through():
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(2, 3))
    assert model(ones(0, 1, 4, 4)).shape == (0, 3)


def test_nan_is_not_hidden():
    x = pb.tensor([[[1.0, np.nan, np.nan, 2.0]]])
    assert np.isnan(F.max_pool1d(F.relu(x), 2).numpy()).all()


def test_a_program_without_layers_does_not_load_them():
    code = (
        "import sys, pullback as pb; pb.get_op('nn.checked_indices');"
        "print([name for name in sys.modules if name.startswith('pullback_nn.')])"
    )
    assert python("-c", code).stdout.strip() == "['pullback_nn._plugin']"


def test_a_shorthand_of_pytorch_names_what_to_write():
    with pytest.raises(AttributeError, match=r"\.to\(pb.float64\)"):
        nn.Linear(2, 2).double()


class Streaming(nn.Module):
    def __init__(self):
        self.gain = nn.Parameter(1.0)

    def forward(self, x):
        try:
            x = yield self.gain * x
            yield self.gain * x
        except KeyError:
            return self.gain


def test_a_forward_that_yields_sees_the_given_tensors_and_its_caller_does_not():
    model = Streaming()

    def total(gain):
        stream = nn.functional_call(model, {"gain": gain}, 2.0)
        first = next(stream)
        assert model.gain.item() == 1
        second = stream.send(3.0)
        with pytest.raises(StopIteration) as stop:
            stream.throw(KeyError())
        return first + second + stop.value.value

    assert pb.value_and_grad(total)(10.0) == (60, 6)


def test_an_async_forward_is_refused():
    class Later(nn.Module):
        async def forward(self):
            pass

    with pytest.raises(TypeError, match="async forward"):
        nn.functional_call(Later(), {})


def test_a_submodule_by_its_dotted_name():
    model = nn.Sequential({"a": nn.ModuleList([None, Tied()])})
    assert all(model.get_submodule(name) is x for name, x in model.named_modules())
    for name in ("a.0", "a.1.first.weight", "a.", "b"):
        with pytest.raises(AttributeError, match="no submodule"):
            model.get_submodule(name)
