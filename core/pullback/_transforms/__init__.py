"""Function transforms. Each runs a function once, and then works on the nodes that it made.

Read `differentiating` (entering a function and leaving it) and `reverse_mode` (`grad`) first.

    linearisation            one run of a function, for any number of vectors in either direction
    forward_mode             `jvp` and `hvp`
    jacobians                `jacobian` and `hessian`
    mapping, batching        `vmap`, and its walk
    mapped_rules             keeping the user's rules and hooks under `vmap`
    custom_rules, attached   `custom_vjp` and `custom_jvp`, and the op that carries their rules
    function                 `autograd.Function`
    checkpointing            `checkpoint` and `checkpoint_loop`
    tracing, listing         `extend.trace` and `pb.graph.trace`
    arguments, signatures, transformed
                             what they share: options, types, and the function that they return
"""

from pullback._transforms.checkpointing import checkpoint, checkpoint_loop
from pullback._transforms.custom_rules import custom_jvp, custom_vjp
from pullback._transforms.forward_mode import hvp, jvp
from pullback._transforms.jacobians import hessian, jacobian
from pullback._transforms.mapping import vmap
from pullback._transforms.reverse_mode import grad, value_and_grad, vjp

__all__ = [
    "checkpoint",
    "checkpoint_loop",
    "custom_jvp",
    "custom_vjp",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "value_and_grad",
    "vjp",
    "vmap",
]
