"""Function transforms. Each is a walk over the one graph.

Read `differentiating` (entering a function and leaving it) and `reverse_mode` (`grad`) first.

    linearisation            one run of a function, for any number of vectors in either direction
    forward_mode             `jvp`, over the walk in `tangents` and the masks in `varying`
    linearity                whether a user's backward rule can serve forward mode
    jacobians                `jacobian` and `hessian`
    mapping                  `vmap`, over the walk in `batching`
    mapped_rules, attached   keeping the user's rules and hooks under `vmap`
    checkpointing            `checkpoint`, and loops that `stretches` folds
    listing                  `pb.graph.trace`
    arguments, signatures    what they share: options and types
"""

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
