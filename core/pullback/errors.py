"""The errors and warnings that are pullback's own."""

__all__ = [
    "AdoptionWarning",
    "DeviceError",
    "FallbackWarning",
    "GraphError",
    "LostGradientWarning",
    "LostMetadataWarning",
    "MissingKernelError",
    "MissingRuleError",
    "NotFusable",
    "PluginError",
    "PluginWarning",
    "RuleError",
    "TrackingError",
]


class GraphError(RuntimeError):
    """The graph cannot give what was asked: it has gone, or it never reached the variable."""


class RuleError(RuntimeError):
    """An op's forward or rule is missing or wrong, or cannot serve this derivative."""


class MissingRuleError(RuleError):
    """No rule gives this derivative: there is none, or it serves only first-order reverse mode."""


class MissingKernelError(RuleError, NotImplementedError):
    """The backend has no kernel for this op or dtype."""


class TrackingError(TypeError, RuntimeError):
    """The operation would silently drop a gradient, or take one example for a whole batch."""


class DeviceError(ValueError, RuntimeError):
    """A device is missing, or tensors on two devices met."""


class PluginError(RuntimeError):
    """Plugins disagree, or one broke its side of a hook."""


class PluginWarning(UserWarning):
    """A plugin failed, and pullback carries on without it."""


class LostGradientWarning(UserWarning):
    """A gradient that nobody had read was replaced."""


class LostMetadataWarning(UserWarning):
    """An operand lost its labels, units or own operators when it became a tensor."""


class AdoptionWarning(UserWarning):
    """Code under `pb.adopt` has done something that may have lost a gradient."""


class FallbackWarning(RuntimeWarning):
    """No trace can stand for a function under `jit(pure=True)`, so its Python runs each time."""


class NotFusable(Exception):
    """Raised by a shape or lowering rule, with the reason why this call must run on its kernel."""
