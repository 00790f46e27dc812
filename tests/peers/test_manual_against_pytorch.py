"""What docs/from-pytorch.md and our errors say about PyTorch, held to the real one."""

import numpy as np
import pytest

import pullback as pb
import pullback_nn as nn

torch = pytest.importorskip("torch")

MATRIX = np.array([[3.0, 1.0, 8.0], [4.0, 0.0, 7.0]])
VECTOR = MATRIX.ravel()
ROWS = {  # the input, the call that differs, and the page's way to get PyTorch's answer
    "transpose": (MATRIX, lambda xp, x: x.transpose(0, 1), lambda x: x.swapaxes(0, 1)),
    "last two axes": (MATRIX, lambda xp, x: x.transpose(-2, -1), lambda x: x.mT),
    "std": (MATRIX, lambda xp, x: x.std(), lambda x: x.std(ddof=1)),
    "var": (MATRIX, lambda xp, x: x.var(), lambda x: x.var(ddof=1)),
    "max": (MATRIX, lambda xp, x: x.max(1), lambda x: (x.max(1), x.argmax(1))),
    "sort": (VECTOR, lambda xp, x: xp.sort(x), lambda x: (pb.sort(x), x.argsort())),
    "repeat": (MATRIX, lambda xp, x: x.repeat(2, 1), lambda x: pb.tile(x, (2, 1))),
    "split": (VECTOR, lambda xp, x: xp.split(x, 2), lambda x: pb.split(x, range(2, len(x), 2))),
    "median": (VECTOR, lambda xp, x: xp.median(x), lambda x: pb.quantile(x, 0.5, method="lower")),
    "nonzero": (MATRIX, lambda xp, x: xp.nonzero(x), pb.argwhere),
    "equal": (VECTOR, lambda xp, x: xp.equal(x, x), lambda x: pb.array_equal(x, x)),
}


def plain(result):
    if isinstance(result, tuple | list):
        return [plain(part) for part in result]
    return np.round(np.asarray(result, float), 9).tolist()


@pytest.mark.parametrize("row", ROWS)
def test_the_call_differs_and_the_remedy_agrees(row):
    values, call, remedy = ROWS[row]
    theirs = plain(call(torch, torch.tensor(values)))
    assert plain(call(pb, pb.tensor(values))) != theirs
    assert plain(remedy(pb.tensor(values))) == theirs


def test_batches_and_weights_go_straight_in():
    theirs, ours, batch = torch.nn.Linear(3, 2), nn.Linear(3, 2), torch.ones(4, 3)
    ours.load_state_dict(theirs.state_dict())
    assert np.allclose(ours(batch).numpy(), theirs(batch).detach().numpy(), atol=1e-6)


def test_a_layer_leaves_its_input_and_the_function_writes_to_it():
    theirs, ours = torch.tensor(MATRIX - 2), pb.tensor(MATRIX - 2)
    torch.nn.ReLU(inplace=True)(theirs), nn.ReLU(inplace=True)(ours)
    assert plain(ours) == plain(MATRIX - 2) != plain(theirs)
    nn.functional.relu(ours, inplace=True)
    assert plain(ours) == plain(theirs)


SPELLINGS = {  # of the hints that are one expression, with PyTorch's arguments for each
    "addmm": "a, b", "bmm": "other", "clamp": "low, high", "clamp_max": "high", "clamp_min": "low",
    "div": "other", "erf": "", "expand_as": "other", "gather": "axis, indices", "ge": "other",
    "inverse": "", "is_floating_point": "", "lerp": "end, weight", "log_softmax": "axis",
    "logsumexp": "axis", "masked_fill": "mask, value", "masked_select": "mask", "norm": "",
    "repeat_interleave": "count, axis", "rsqrt": "", "sigmoid": "", "unbind": "axis",
    "unfold": "axis, size, 1", "unsqueeze": "axis",
}  # fmt: skip


@pytest.mark.parametrize("name", SPELLINGS)
def test_the_spelling_in_an_error_gives_pytorchs_answer(name):
    rng, shape = np.random.default_rng(0), (2, 2) if name == "addmm" else (2, 2, 2)
    arrays = {key: rng.uniform(0.1, 1, shape) for key in ("t", "a", "b", "other", "end")}
    arrays |= {"mask": arrays["a"] > 0.5, "indices": rng.integers(2, size=shape)}
    numbers = {"axis": 1, "count": 2, "size": 2, "low": 0.3, "high": 0.6, "value": 7, "weight": 0.2}
    ours, theirs = (numbers | {k: xp.tensor(x) for k, x in arrays.items()} for xp in (pb, torch))
    with pytest.raises(AttributeError) as caught:
        getattr(ours["t"], name)
    spelling = str(caught.value).partition("Use ")[2].strip(".`")
    expected = eval(f"t.{name}({SPELLINGS[name]})", theirs)
    assert plain(eval(spelling, ours | {"pb": pb, "np": np})) == plain(expected)
