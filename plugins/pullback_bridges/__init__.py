"""Calls between pullback and PyTorch or JAX, with derivatives of every order.

The *host* is the library that records a call, and the *guest* is the one whose function runs.
Arrays cross by DLPack, as copies. Neither library is imported until its bridge is asked for.

- `_calls`: a guest's call and its derivatives, each as a function of a flat list of arrays.
- `_pullback`, `_torch`, `_jax`: each library as a guest, and as a host.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import pullback as pb
from pullback_bridges import _pullback

__all__ = ["from_jax", "from_torch", "to_jax", "to_torch"]

pb.require_interface("1.1")


def _bridge(library: str) -> Any:
    return import_module(f"{__name__}._{library}")


def from_torch(f: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function on tensors, which is one op of ours, of a PyTorch function or module.

    Gradients go to every floating array among the arguments, which may be nested containers.
    What `f` closes over is constant, and may not require a gradient.
    """
    return _pullback.host(f, _bridge("torch").Torch())


def from_jax(f: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function on tensors, which is one op of ours, of a JAX function.

    Gradients go to every floating array among the arguments, which may be nested containers.
    A call with a float64 or complex128 argument runs with JAX's 64-bit types on.
    """
    return _pullback.host(f, _bridge("jax").Jax())


def to_torch(f: Callable[..., Any]) -> Callable[..., Any]:
    """Make a PyTorch function of one of ours. It serves `backward` and all of `torch.func`."""
    bridged: Callable[..., Any] = _bridge("torch").host(f, _pullback.Pullback())
    return bridged


def to_jax(f: Callable[..., Any], *, like: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Make a JAX function of one of ours. It serves `grad`, `jvp`, `vmap` and `jit`.

    Args:
        like: A JAX function of the same arguments, whose result has the structure, shapes and
            dtypes of `f`'s. Without it, `jax.jit` learns those by running `f` on made-up values.
    """
    bridged: Callable[..., Any] = _bridge("jax").host(f, _pullback.Pullback(), like)
    return bridged
