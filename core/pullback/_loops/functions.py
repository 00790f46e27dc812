"""`scan`, `fori_loop`, `while_loop` and `cond`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from pullback import _primitives as prim
from pullback._base.trees import flatten, tree_map, unflatten
from pullback._graph.operands import common_device, convert, device_of
from pullback._graph.tensor import Tensor, as_array, handle, is_tracked, own_handle
from pullback._graph.tracer import is_compiling
from pullback._graph.views import links_of
from pullback._loops import bodies, branches, scans, whiles
from pullback._loops.bodies import CallSite, Captures, Carry, TracedBody
from pullback._loops.closures import with_arrays_as_tensors
from pullback._loops.tracer import BodyTracer
from pullback._loops.values import ValueType, in_outline, leaves_like, tensors_of
from pullback._program.flow import Choice, Loop
from pullback._program.program import Program
from pullback._registry.types import ArrayType, dense_type
from pullback._transforms.arguments import check_callable
from pullback.errors import TrackingError

if TYPE_CHECKING:
    from pullback._registry.backend import Device

T = TypeVar("T")
_INDEX = ValueType((), np.dtype(np.int64), is_weak=True, is_scalar=True)


def _place(caller: str, tree: Any) -> tuple[Device, bool]:
    """Give the device of the tensors in a tree, and whether there are any to say."""
    leaves = [x for x in flatten(tree)[0] if hasattr(x, "dtype")]
    return common_device(leaves, caller), any(map(device_of, leaves))


def _numbers(tracer: BodyTracer, results: Sequence[Tensor]) -> list[int]:
    tracer.check_unmarked(results)
    return [*map(tracer.number_of, results)]


def _loop_of(
    traced: TracedBody, outputs: list[int], carried: int, sliced: int = 0, *, until: bool = False
) -> Loop:
    step = traced.tracer.builder.program(outputs).pruned()
    return Loop(step, traced.tracer.device, carried, sliced, until=until).shared()


def _length(rows: Iterable[Tensor], length: int | None) -> int:
    lengths = [] if length is None else [operator.index(length)]
    for x in rows:
        if not x.shape:
            raise ValueError(
                "scan: each array in xs needs a leading axis to scan. Close over the others. "
                "A list counts as a container of arrays: make one array of a list of steps."
            )
        lengths.append(len(x))
    if len(set(lengths)) != 1 or lengths[0] < 0:
        raise ValueError(
            f"scan: xs and length must agree on one length of 0 or more, but give {lengths}."
            if lengths
            else "scan: give xs, or a length."
        )
    return lengths[0]


def _scan(
    f: Callable[[Any, Any], Any],
    init: Any,
    xs: Any,
    length: int | None,
    *,
    reverse: bool = False,
    checkpoint: bool = False,
    site: CallSite,
) -> tuple[Any, Any]:
    caller = site.caller
    device, is_placed = _place(caller, (init, xs))
    leaves, structure = flatten(xs)
    carry, arrays = Carry(site, init, device), tensors_of(caller, "xs", leaves, device)
    bases = {id(links_of(x)[1]) for x in arrays}
    arrays, count = [*map(handle, arrays)], _length(arrays, length)

    def row_of(x: Tensor, tracer: BodyTracer) -> Tensor:
        like = dense_type(ArrayType(x.shape[1:], x.dtype), tracer.device)
        first = (lambda place=tracer.device: x[-reverse].to(place)) if count else None
        return tracer.input(like, first, tracked=is_tracked(x))

    def attempt(tracer: BodyTracer, captures: Captures) -> Any:
        carried, _ = carry.inputs(tracer), captures.inputs(tracer)
        rows = [row_of(x, tracer) for x in arrays]
        result = f(carry.tree(carried), unflatten(structure, rows))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(
                f"scan: f must return a pair (carry, y), not {in_outline(result)}. "
                "Give None for no y."
            )
        ys, shape = flatten(result[1])
        outputs = [*carry.next(result[0], tracer.device), *captures.next(tracer.device)]
        outputs += [convert(y, tracer.device) for y in tensors_of(caller, "y", ys, tracer.device)]
        return _numbers(tracer, outputs), shape

    with bodies.traced(site, device, is_placed, attempt) as traced:
        (outputs, shape), captures, device = traced.found, traced.captures, traced.tracer.device
        if not bases.isdisjoint(map(id, captures.tensors)):
            raise TrackingError(
                "scan: the body writes to a tensor that it also scans. Scan a .copy() of it."
            )
        start = carry.start(device)
        end = len(start) + len(captures.tensors)
        inputs = [
            *start,
            *captures.start(),
            *(convert(x, device) for x in arrays),
            *traced.tracer.captured.values(),
        ]
        run = scans.checkpointed if checkpoint else scans.scan
        found = run(_loop_of(traced, outputs, end, len(arrays)), inputs, count, bool(reverse))
        captures.write(found[len(start) : end])
    return carry.tree(found[: len(start)]), unflatten(
        shape, [as_array(own_handle(y)) for y in found[end:]]
    )


def scan(
    f: Callable[[Any, Any], tuple[T, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    *,
    checkpoint: bool = False,
) -> tuple[T, Any]:
    """Run `carry, y = f(carry, x)` for each row `x` of `xs`. Give the last carry, and all `y`.

    `f` is traced, and the loop is compiled once, whatever its length. `init`, `xs` and `y` may be
    containers, and `xs` and `y` may be None.

    Args:
        length: The number of steps, which is needed only if there is no `xs`.
        reverse: Start from the last row. Each `y` still stands where its `x` does.
        checkpoint: Keep about 2√length steps for the backward, for one more forward pass.
    """
    check_callable("scan", f)

    def run(body: Callable[[Any, Any], Any]) -> tuple[T, Any]:
        site = CallSite("scan", body)
        return _scan(body, init, xs, length, reverse=reverse, checkpoint=checkpoint, site=site)

    return with_arrays_as_tensors(run, lambda: _place("scan", (init, xs))[0], f)


def _is_known(x: Any) -> bool:
    """Whether Python can read it, with no loss to a trace or a batch."""
    if not isinstance(x, Tensor):
        return True
    return not is_compiling() and not (x._node and x._node.levels)


def fori_loop(
    lower: int | Tensor,
    upper: int | Tensor,
    body: Callable[[Tensor, Any], T],
    init: Any,
    *,
    checkpoint: bool = False,
) -> T:
    """Run `carry = body(i, carry)` for `i` in `range(lower, upper)`, and give the last carry.

    `i` is an integer tensor. The bounds may be tensors too, also under `jit` and `vmap`.

    Args:
        checkpoint: As for `scan`. It needs bounds that Python can read.
    """
    check_callable("fori_loop", body)
    for bound in lower, upper:
        if np.ndim(bound) or np.result_type(getattr(bound, "dtype", bound)).kind not in "iu":
            raise TypeError(f"fori_loop: its bounds must be integers, not {in_outline(bound)}")
    run = functools.partial(_fori, lower, upper, init=init, checkpoint=checkpoint)
    last: T = with_arrays_as_tensors(run, lambda: _place("fori_loop", init)[0], body)
    return last


def _fori(
    lower: Any, upper: Any, body: Callable[[Tensor, Any], Any], init: Any, checkpoint: bool
) -> Any:
    site = CallSite("fori_loop", body, has_index=True)

    def step(state: tuple[Tensor, Any]) -> tuple[Tensor, Any]:
        return state[0] + 1, body(*state)

    if not (checkpoint or (_is_known(lower) and _is_known(upper))):
        device = _place("fori_loop", (lower, upper, init))[0]
        first = _INDEX.imitate(convert(lower, device, _INDEX.dtype))
        return _while(lambda state: state[0] < upper, step, (first, init), site)[1]
    steps = range(operator.index(lower), operator.index(upper))
    start, length = (steps.start, init), len(steps)
    (_, last), _ = _scan(
        lambda s, _: (step(s), None), start, None, length, checkpoint=checkpoint, site=site
    )
    return last


def _flag(caller: str, what: str, x: Any, device: Device) -> Tensor:
    if isinstance(x, tuple | list) or (flag := tensors_of(caller, what, [x], device)[0]).size != 1:
        raise TypeError(
            f"{caller}: {what} must be one truth value, not {in_outline(x)}. Use .any() or .all()."
        )
    flag = handle(convert(flag, device, bool))
    return prim.reshape.apply(flag, shape=()) if flag.shape else flag


def _while(
    cond: Callable[[Any], Any], body: Callable[[Any], Any], init: Any, site: CallSite
) -> Any:
    caller = site.caller
    device, is_placed = _place(caller, init)
    carry = Carry(site, init, device)
    result = cond(carry.tree(carry.start(device)))

    def attempt(tracer: BodyTracer, captures: Captures) -> Any:
        types = [dense_type(ArrayType((), dtype), tracer.device) for dtype in (bool, np.int64)]
        _, count = (tracer.input(like, None, tracked=False) for like in types)
        carried, _ = carry.inputs(tracer), captures.inputs(tracer)
        new = carry.next(body(carry.tree(carried)), tracer.device)
        flag = _flag(caller, "the condition", cond(carry.tree(new)), tracer.device)
        return _numbers(tracer, [flag, count + 1, *new, *captures.next(tracer.device)])

    with bodies.traced(site, device, is_placed, attempt) as traced:
        captures, device = traced.captures, traced.tracer.device
        start = [
            _flag(caller, "the condition", result, device),
            prim.filled((), 0, np.int64, device),
            *carry.start(device),
        ]
        loop = _loop_of(traced, traced.found, len(traced.found), until=True)
        found = whiles.repeat(loop, [*start, *captures.start(), *traced.tracer.captured.values()])
        captures.write(found[len(start) :])
    return carry.tree(found[2 : len(start)])


def while_loop(cond: Callable[[Any], Any], body: Callable[[Any], T], init: Any) -> T:
    """Run `carry = body(carry)` while `cond(carry)` holds, and give the last carry.

    It has every order of derivative in both modes, with no bound on its steps. Under `vmap`, each
    example stops when it is done.
    """
    check_callable("while_loop", cond)
    check_callable("while_loop", body)

    def run(cond: Callable[[Any], Any], body: Callable[[Any], T]) -> Any:
        return _while(cond, body, init, CallSite("while_loop", body))

    last: T = with_arrays_as_tensors(run, lambda: _place("while_loop", init)[0], cond, body)
    return last


def cond(pred: Any, if_true: Callable[..., T], if_false: Callable[..., T], /, *operands: Any) -> T:
    """Give `if_true(*operands)` if `pred` holds, and `if_false(*operands)` if not.

    Unlike `if`, it serves under `vmap`, under `jit(pure=True)` and in the body of a loop. Both
    results must have one structure and the same shapes. The branch not taken passes nothing back.
    """
    check_callable("cond", if_true)
    check_callable("cond", if_false)
    device, is_placed = _place("cond", pred)
    flag = _flag("cond", "pred", pred, device)
    operands = tuple(
        tree_map(lambda x: as_array(convert(x, device)), x) if type(x) is np.ndarray else x
        for x in operands
    )
    if _is_known(pred):
        return (if_true if pred else if_false)(*operands)
    run = functools.partial(_cond, flag, operands, is_placed)
    result: T = with_arrays_as_tensors(run, lambda: device, if_true, if_false)
    return result


def _cond(flag: Tensor, operands: Sequence[Any], is_placed: bool, *both: Callable[..., Any]) -> Any:
    def attempt(tracer: BodyTracer, captures: Captures) -> Any:
        tracer.input(dense_type(flag, tracer.device), None, tracked=False)
        before, results, written, ends = captures.inputs(tracer), [], [], []
        for branch in both:
            captures.point_at(before, tracer)
            results.append(branch(*operands))
            written.append(captures.next(tracer.device))
            leaves, structure = flatten(results[-1])
            own = tensors_of("cond", "a result", leaves, tracer.device)
            results[-1] = unflatten(structure, [ValueType.of(y).imitate(y) for y in own])
            ends.append(len(tracer.builder.equations))
        first, structure = flatten(results[0])
        second = leaves_like(structure, results[1])
        kinds: list[Any] = [
            ValueType.of(a).joined(ValueType.of(b))
            for a, b in zip(first, second or (), strict=False)
        ]
        if second is None or None in kinds:
            raise TypeError(
                "cond: both branches must give one structure and the same shapes, but give "
                f"{in_outline(results[0])} and {in_outline(results[1])}."
            )
        outputs = [
            _numbers(
                tracer,
                [*(kind.fit(y, tracer.device) for kind, y in zip(kinds, ys, strict=True)), *more],
            )
            for ys, more in zip((first, second), written, strict=True)
        ]
        return outputs, ends, structure, kinds

    with bodies.traced(CallSite("cond", both[0]), flag.device, is_placed, attempt) as traced:
        (outputs, ends, structure, kinds), tracer = traced.found, traced.tracer
        spans = range(ends[0]), range(*ends)
        choice = Choice(
            [_branch(tracer, *pair) for pair in zip(outputs, spans, strict=True)], tracer.device
        )
        inputs = [flag.to(tracer.device), *traced.captures.start(), *tracer.captured.values()]
        found = branches.choose(choice.shared(), inputs)
        traced.captures.write(found[len(kinds) :])
    return unflatten(structure, map(ValueType.imitate, kinds, found))


def _branch(tracer: BodyTracer, outputs: list[int], own: range) -> Program:
    """Both branches are in one trace. Of the other's ops, even those that are not pure must go."""
    whole = tracer.builder.program(outputs)
    equations = [x for n, x in enumerate(whole.equations) if x.call.pure or n in own]
    return Program(whole.inputs, whole.input_types, equations, outputs).pruned()
