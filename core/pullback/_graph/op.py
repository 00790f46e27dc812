"""An op: one declaration of a forward and its rules."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    Literal,
    Never,
    ParamSpec,
    Protocol,
    Self,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

import numpy as np

from pullback._graph import dispatch, kernels
from pullback._graph.guard import freeze_setting
from pullback._graph.node import Node
from pullback._graph.operands import convert, gather
from pullback._graph.rules import BackwardRule
from pullback._graph.tensor import Tensor, TensorLike
from pullback._registry import lookup
from pullback._registry.plugins import Remembered, plugins

if TYPE_CHECKING:
    import typing_extensions  # checkers ship it; Python has these defaults from 3.13 on

    P = typing_extensions.ParamSpec("P", default=...)
    Raw_co = typing_extensions.TypeVar("Raw_co", covariant=True, default=Any)
else:
    P, Raw_co = ParamSpec("P"), TypeVar("Raw_co", covariant=True)
F = TypeVar("F", bound=Callable[..., Any])
Kind: TypeAlias = Literal["elementwise", "rearrange", "linear", "bilinear"]
Settings: TypeAlias = dict[str, Any]
"""An op's keyword-only arguments."""
Pulled: TypeAlias = tuple[list[tuple[int, Tensor]], Mapping[int, Tensor | None]]
"""Gradients with the positions of their inputs, and the masks of those that have any."""
Pull: TypeAlias = Callable[
    [Node, Sequence[Tensor | None], Sequence[Tensor | None], Collection[int], Iterable[int]], Pulled
]
"""It takes a node, its outputs' gradients and their masks, the positions of the inputs that want a
gradient, and the positions of those that want its mask too."""
_Several: TypeAlias = tuple[Any, ...] | list[Any]

KINDS = (None, "elementwise", "rearrange", "linear", "bilinear")
SUPPLIED = ("xp", "backend", "overwrite")
"""Keyword-only arguments of a forward that the core supplies, so that they are no settings."""


class Traits(TypedDict, total=False):
    name: str
    kind: Kind | None
    pure: bool
    holomorphic: bool
    fixed_shape: bool
    scalar: str | None
    view: bool
    trusted: bool


if TYPE_CHECKING:

    class Apply(Protocol[Raw_co]):
        """`Op.apply`. What the forward returns tells one tensor from several."""

        @overload  # a forward that does not say
        def __call__(self: Apply[Never], /, *inputs: TensorLike, **settings: object) -> Any: ...
        @overload
        def __call__(  # type: ignore[overload-overlap]
            self: Apply[_Several], /, *inputs: TensorLike, **settings: object
        ) -> tuple[Tensor, ...]: ...
        @overload
        def __call__(self, /, *inputs: TensorLike, **settings: object) -> Tensor: ...


class Op(lookup.Registrable, Generic[P, Raw_co]):
    """A function on arrays that the graph can record. `pb.op` makes one.

    Args:
        forward: A function on raw arrays. Its keyword-only arguments are the op's settings.
            If it names `xp` or `backend` among them, it gets the array namespace or the backend.
            If it names `overwrite`, that is True when it may reuse the memory of its first input.
            With no forward, the kernel is the function of the op's name in the array namespace.
        inputs: The names of the inputs, for an op with no forward.
        kind: "elementwise" (the inputs broadcast), "linear" (in its floating inputs together),
            "rearrange" (linear, and only moves, copies or adds up elements) or "bilinear"
            (linear in each input alone).
        pure: The same inputs always give the same outputs, so these need not be kept.
        holomorphic: The backward rule is the real one, with no conjugates. The engine adds them.
        fixed_shape: The outputs' shapes and dtypes do not depend on the inputs' values. An op with
            a kind has this anyway.
        scalar: A C expression over `{input}` names, which lets `jit` fuse an elementwise op.
        view: Its results may share memory with its inputs, and cost nothing to compute.
        trusted: Leave out the guards, as the built-in ops do. It promises that the forward and the
            rules change no argument and use no other tensor, that the forward returns the
            backend's arrays and keeps none, and that the rules stay in the graph and are its true
            derivatives. `pullback check` verifies that.

    Attributes:
        name: What errors, hooks and `pb.get_op` call it.
        inputs: The names of its inputs. If `variadic`, the last stands for any number of them.
        settings: Each setting's default, or `inspect.Parameter.empty`.
        apply: The op without the checks of a call, for use in rules: every input by position,
            and every setting given.

    `forward` and the declarations read as they were given. None of these may be assigned to.
    """

    _identity: ClassVar[Op]
    _pick: ClassVar[Op]
    """These two are ops, so `markers` sets them for the modules that this one imports."""
    _passes_on = False
    """It returns its first input, or a tuple of the first `count`, so it matters only to rules."""
    _holds_program = False
    """Its setting `body` is a program, which the walks treat as one op."""
    _pull: Pull
    """The backward rule of such an op."""

    def __init__(
        self,
        forward: Callable[P, Raw_co] | None = None,
        *,
        name: str | None = None,
        inputs: Sequence[str] = (),
        kind: Kind | None = None,
        pure: bool = False,
        holomorphic: bool = False,
        fixed_shape: bool = False,
        scalar: str | None = None,
        view: bool = False,
        trusted: bool = False,
    ) -> None:
        self.name: str = name or getattr(forward, "__name__", "")
        if not self.name or not (forward is None or callable(forward)):
            raise TypeError(f"an op needs a forward function and a name, not {forward!r}")
        if kind not in KINDS:
            raise ValueError(f"{self.name}: kind must be one of {KINDS}, not {kind!r}")
        self.forward: Callable[..., Any] | None = forward
        self.kind = kind or ("elementwise" if scalar else None)
        self.pure = pure
        self.holomorphic = holomorphic
        self.fixed_shape = fixed_shape or self.kind is not None
        self.scalar = scalar
        self.view = view
        self.trusted = trusted
        self.inputs = tuple(inputs)
        self.settings: dict[str, Any] = {}
        self.variadic = self._overwrites = False
        self._signature: inspect.Signature | None = None
        if not inputs and isinstance(count := getattr(forward, "nin", None), int):  # a ufunc
            inputs = self.inputs = (
                ("x",) if count == 1 else tuple(f"x{i + 1}" for i in range(count))
            )
        if forward is not None:
            functools.update_wrapper(self, forward, updated=())
            if not inputs:
                self._read_signature(forward)
        self._positions: dict[str, int | slice] = {n: i for i, n in enumerate(self.inputs)}
        if self.variadic:
            self._positions[self.inputs[-1]] = slice(len(self.inputs) - 1, None)

        self._declared: dict[str, Any] = {}
        """The rules given here, by kind. A plugin may replace them."""
        self._vouched_for: dict[object, object] = {}
        """The first function given for each rule and input. `trusted` covers no later one."""
        self._declared_kernels: dict[str, Callable[..., Any]] = {}
        self._kernels = Remembered(functools.partial(kernels.find_kernel, self))
        self._overwriting = Remembered(functools.partial(kernels.find_overwriting, self))
        self._calls: Remembered[str, dict[Any, Any]] = Remembered(lambda _: {})
        """What tracing has inferred about it. Kept here, it goes when the op does."""
        self._rules = Remembered(functools.partial(kernels.find_rule, self))
        self._saves: Remembered[tuple[bool, ...], tuple[bool, ...]] = Remembered(
            lambda tracked: self._rules["backward"].saves(tracked)
        )
        self.apply: Apply[Raw_co] = dispatch.applying(self)

    def _read_signature(self, forward: Callable[..., Any]) -> None:
        try:
            signature = inspect.signature(forward)
        except ValueError:
            raise TypeError(
                f"{self.name}: its signature cannot be read. Wrap it in a function of your own."
            ) from None
        own = [p for p in signature.parameters.values() if not _is_supplied(p)]
        self._signature = self.__signature__ = signature.replace(parameters=own)
        self.inputs = tuple(p.name for p in own if p.kind < p.KEYWORD_ONLY)
        self.settings = {p.name: p.default for p in own if p.kind is p.KEYWORD_ONLY}
        self.variadic = any(p.kind is p.VAR_POSITIONAL for p in own)
        self._overwrites = any(
            _is_supplied(p) and p.name == "overwrite" for p in signature.parameters.values()
        )

    # The forward's parameters are a hint, since its arrays are tensors here. What it returns
    # tells one tensor from several, and the first form is for a forward that does not say.
    @overload
    def __call__(self: Op[P, Never], *inputs: P.args, **settings: P.kwargs) -> Any: ...
    @overload
    def __call__(self: Op[..., Never], *inputs: Any, **settings: Any) -> Any: ...
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self: Op[..., _Several], *inputs: Any, **settings: Any
    ) -> tuple[Tensor, ...]: ...
    @overload
    def __call__(self, *inputs: P.args, **settings: P.kwargs) -> Tensor: ...
    @overload
    def __call__(self, *inputs: Any, **settings: Any) -> Tensor: ...
    def __call__(self, *inputs: Any, **settings: Any) -> Any:
        if self._signature and (settings or self.settings or len(inputs) != len(self.inputs)):
            try:
                bound = self._signature.bind(*inputs, **settings)
            except TypeError as error:
                raise TypeError(
                    f"{self.name}: {error}. Its inputs are ({', '.join(self.inputs)}); "
                    "settings are keyword-only."
                ) from None
            bound.apply_defaults()
            inputs = bound.args
            settings = {k: freeze_setting(self, k, v) for k, v in bound.kwargs.items()}
        elif settings or (not self._signature and len(inputs) != len(self.inputs)):
            raise TypeError(f"{self.name} takes ({', '.join(self.inputs)}), by position")
        for x in inputs:
            if type(x) is not Tensor and not isinstance(x, Tensor):
                return self.apply(*self._as_arrays(inputs), **settings)
        return self.apply(*inputs, **settings)

    def _as_arrays(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """A float becomes an array of its neighbours' dtype, as it would if differentiated."""
        for x in inputs:
            if x is None or isinstance(x, str | dict) or callable(x):
                raise TypeError(
                    f"{self.name}: an input must be an array or a number, not {x!r}. Make that "
                    "argument a setting, by putting it after a * in the forward's signature."
                )
        operands, device = gather(inputs, self.name)
        strong = [x.dtype for x in operands if isinstance(x, Tensor)]
        return tuple(
            convert(x, device, np.result_type(*strong, x)) if type(x) in (float, complex) else x
            for x in operands
        )

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "<none>")
        return (lookup.get_op, (self.name,)) if "<" in name else name

    @overload
    def backward(self, rule: F, /) -> F: ...
    @overload
    def backward(self, /, **rules: Callable[..., Any] | None) -> Self: ...
    def backward(self, rule: Any = None, /, **rules: Any) -> Any:
        """Give the backward rule: one function, or one for each input by its name.

        A rule takes `g`, and then names what it reads: `out`, inputs, settings, an input's
        `<name>_shape` or `<name>_dtype`, or `live`, the mask of the output's used positions.
        For no gradient, put None in the tuple that one function returns, or in place of an
        input's function. A function that returns a bare None is an error.
        """
        if (rule is None) == (not rules):
            raise TypeError(f"{self.name}.backward takes one rule, or one for each input by name")
        earlier = self._declared.get("backward")
        source: Any = rule or {**(earlier if isinstance(earlier, dict) else {}), **rules}
        for slot, function in (rules or {"": rule}).items():
            self._vouched_for.setdefault(("backward", slot), function)
        if not self.pure:  # say it now, at the faulty line; others wait, to keep imports quick
            BackwardRule(self, source)
        self._declare("backward", source)
        return rule or self

    def tangent(self, rule: F) -> F:
        """Give a forward-mode rule: `rule(tangents, out, *inputs, **settings)`.

        An input that does not vary has the tangent None.
        """
        return self._declare("tangent", rule)

    def batch(self, rule: F) -> F:
        """Give a batching rule: `rule(mapped, *inputs, **settings)`.

        Input `i` has a leading batch axis if `mapped[i]`. Every output must have one.
        """
        return self._declare("batch", rule)

    def shape(self, rule: F) -> F:
        """Give a shape rule, so that a trace need not run a pure op: `rule(*inputs, **settings)`.

        Each input is an `ArrayType`, or a Python number. The rule returns `(shape, dtype)` or an
        `ArrayType`, a list or tuple of these for several outputs, or None if it cannot tell.
        With None for the dtype, the forward is run on at most two elements along each axis.
        """
        return self._declare("shape", rule)

    def lower(self, rule: F) -> F:
        """Give a lowering rule, so that `jit` fuses it: `rule(build, out, *inputs, **settings)`.

        `build` is an `extend.Lowering`, and `out` the result's `ArrayType`. The op needs a shape
        rule too, unless it is elementwise.
        """
        return self._declare("lower", rule)

    def kernel(self, backend: str, *, trusted: bool = False) -> Callable[[F], F]:
        """Give one backend, by name, a forward of its own. `trusted` is as for the op's forward."""
        if not isinstance(backend, str):
            raise TypeError(f'name the backend: @{self.name}.kernel("cupy")')

        def declare(kernel: F) -> F:
            self._declared_kernels[backend] = kernel
            self._vouched_for["kernel", backend] = kernel if trusted else None
            self._forget()
            return kernel

        return declare

    def _declare(self, kind: str, rule: F) -> F:
        self._declared[kind] = rule
        self._vouched_for.setdefault(kind, rule)
        self._forget()
        return rule

    def _trusts(self, function: object) -> bool:
        """Whether `trusted` covers this forward, kernel or rule."""
        own = (self.forward, *self._vouched_for.values())
        return self.trusted and any(function is each for each in own)

    def _forget(self) -> None:
        if self._kernels or self._rules:  # it has been used, perhaps in a compiled function
            plugins.forget()


def _is_supplied(parameter: inspect.Parameter) -> bool:
    return parameter.kind is parameter.KEYWORD_ONLY and parameter.name in SUPPLIED


@overload
def op(forward: Callable[P, Raw_co], /, **traits: Unpack[Traits]) -> Op[P, Raw_co]: ...
@overload
def op(**traits: Unpack[Traits]) -> Callable[[Callable[P, Raw_co]], Op[P, Raw_co]]: ...
def op(forward: Callable[..., Any] | None = None, /, **traits: Unpack[Traits]) -> Any:
    """Make an op of a function on raw arrays: `@pb.op`, or `@pb.op(pure=True)`. See `Op`."""
    if forward is None:
        return lambda forward: Op(forward, **traits)
    return Op(forward, **traits)
