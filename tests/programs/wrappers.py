"""What may be put round a function: the transforms, `jit` and a thread."""

from collections.abc import Callable
from typing import NamedTuple

from programs.writer import Skip


class Wrapper(NamedTuple):
    template: str
    weight: float = 1
    features: tuple[str, ...] = ()
    refuses: tuple[str, ...] = ()
    """The features that the function may not have."""
    order: int = 0
    runs: Callable[[int], int] = lambda size: 1
    """How many times the twin runs the function, given the size of x."""
    is_transparent: bool = False
    """Whether the caller sees what the function writes to x and to its closure."""


def _reverse(template, weight=1, features=(), refuses=()):
    refuses = ("backward", *refuses)
    return Wrapper(template, weight, ("reverse", *features), refuses, 1, lambda n: 2 * n + 1)


def _forward(template, weight, order, runs):
    return Wrapper(template, weight, ("forward",), ("backward", "hook"), order, runs)


def _by(way, *features, refuses=()):
    return _reverse(f"gradient_with(slope_by_{way}, {{}})", 1, features, refuses)


def _vmap(template):
    refuses = ("backward", "state write", "look at a value", "draw")
    return Wrapper(template, 3, ("vmap",), refuses, runs=lambda n: 3)


WRAPPERS = (
    Wrapper("directional({})", 12, ("reverse",), ("backward",), 1, lambda n: 3),
    _reverse("gradient({})", 1.5),
    _reverse("pulled({})"),
    _reverse("jacobian({}, mode='reverse', chunk_size=5)", 0.7, ("vmap",)),
    _reverse("jacobian({})", 0.5, ("vmap",)),
    _by("autograd", "autograd.grad"),
    _by("backward", "backward"),
    _by("marking", "backward", "record"),
    _by("threads", "backward", "thread", "threads at once", refuses=("state write", "draw")),
    _forward("pushed({})", 3, 1, lambda n: 3),
    _forward("jacobian({}, mode='forward')", 0.7, 1, lambda n: 2 * n + 1),
    _forward("curvature({})", 1, 2, lambda n: 6 * n + 3),
    _forward("taylor({})", 1, 2, lambda n: 9),
    Wrapper("hessian({})", 0.5, ("reverse", "vmap"), ("backward",), 2, lambda n: (2 * n + 1) ** 2),
    _vmap("batched({}, 0)"),
    _vmap("batched({}, -1)"),
    _vmap("batched_both({})"),
    Wrapper("checkpointed({})", 2, ("checkpoint",), ("backward",)),
    Wrapper("looped({})", 1, ("checkpoint",), ("backward",), runs=lambda n: 3),
    Wrapper("in_thread({})", 1, ("thread",), is_transparent=True),
    Wrapper("pb.jit({})", 4, ("jit", "default"), is_transparent=True),
    Wrapper("pb.jit({}, pure=True)", 4, ("jit", "pure"), is_transparent=True),
)
BY_TEMPLATE = {wrapper.template: wrapper for wrapper in WRAPPERS}
COMPILERS = tuple(wrapper for wrapper in WRAPPERS if "jit" in wrapper.features)


class Stack:
    """Wrappers round one function, outermost first, within the limits of a block.

    Args:
        size: That of the function's first argument.
        holds: The function's features, if it is written already.
    """

    def __init__(self, block, size, holds=frozenset()):
        self._block, self._size, self._holds = block, size, holds
        self._templates = []
        self.features, self.refuses = set(), set()
        self.order, self.runs = 0, 1
        self.is_transparent = True

    def add(self, choices=WRAPPERS):
        """Add a wrapper that suits those outside it, and the function."""
        for template in self._block.dice.ranked({w.template: w.weight for w in choices}):
            wrapper = BY_TEMPLATE[template]
            order, runs = self.order + wrapper.order, self.runs * wrapper.runs(self._size)
            if self.refuses.intersection(wrapper.features) or self._holds & {*wrapper.refuses}:
                continue
            try:
                self._block.uses(*wrapper.features, within=self.features, order=order, runs=runs)
                self._block.uses(*self._holds, within=wrapper.features)
            except Skip:
                continue
            self._templates.append(template)
            self.features.update(wrapper.features)
            self.refuses.update(wrapper.refuses)
            self.order, self.runs = order, runs
            self.is_transparent &= wrapper.is_transparent
            return

    def add_some(self, count):
        for _ in self._block.optional(count):
            self.add()

    def round(self, function):
        for template in reversed(self._templates):
            function = template.format(function)
        return function
