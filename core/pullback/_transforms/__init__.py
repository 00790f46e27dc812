"""Function transforms. Each is a walk over the one graph."""

from pullback._transforms.checkpointing import checkpoint, checkpoint_loop
from pullback._transforms.forward_mode import hvp, jvp
from pullback._transforms.jacobians import hessian, jacobian
from pullback._transforms.mapping import vmap
from pullback._transforms.reverse_mode import grad, value_and_grad, vjp

__all__ = [
    "checkpoint",
    "checkpoint_loop",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "value_and_grad",
    "vjp",
    "vmap",
]
