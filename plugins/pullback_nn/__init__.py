"""Neural networks on pullback, with PyTorch's names, arguments and parameter layouts.

- `_module` and `_parameter`: the tree of modules. Start here.
- `functional/`: the mathematics, composed of built-in ops so that `jit` fuses it.
- `_layers`, `_convolution`, `_recurrent` and the like: modules, which hold weights and settings.
- `_hooks`: what is attached to a module from outside.
- `init`, `optim/`, `utils/` and `_checkpoints`: training, and saving it.
- `_plugin`: the entry point, and the only ops.

Every pullback program imports this package for its entry point, so names load on first use.
"""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from pullback_nn import functional as functional
    from pullback_nn import init as init
    from pullback_nn import optim as optim
    from pullback_nn import utils as utils
    from pullback_nn._activations import *
    from pullback_nn._attention import *
    from pullback_nn._checkpoints import *
    from pullback_nn._containers import *
    from pullback_nn._convolution import *
    from pullback_nn._functional_call import *
    from pullback_nn._layers import *
    from pullback_nn._losses import *
    from pullback_nn._module import *
    from pullback_nn._normalisation import *
    from pullback_nn._parameter import *
    from pullback_nn._pooling import *
    from pullback_nn._recurrent import *
    from pullback_nn._resizing import *
    from pullback_nn._transformer import *

_SUBMODULES = ("functional", "init", "optim", "utils")
_FAMILIES = (
    "_activations", "_attention", "_checkpoints", "_containers", "_convolution",
    "_functional_call", "_layers", "_losses", "_module", "_normalisation", "_parameter", "_pooling",
    "_recurrent", "_resizing", "_transformer",
)  # fmt: skip


def _public_names() -> dict[str, _typing.Any]:
    modules = [_importlib.import_module(f"pullback_nn.{family}") for family in _FAMILIES]
    return {name: getattr(module, name) for module in modules for name in module.__all__}


def __getattr__(name: str) -> _typing.Any:
    if name == "__all__":
        return __dir__()
    if name in _SUBMODULES:
        return _importlib.import_module(f"pullback_nn.{name}")
    if not name.startswith("_"):
        globals().update(_public_names())
    if name not in globals():
        raise AttributeError(f"module 'pullback_nn' has no attribute {name!r}")
    return globals()[name]


def __dir__() -> list[str]:
    return sorted((*_SUBMODULES, *_public_names()))
