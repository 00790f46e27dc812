"""Whether the facts of a release still hold. Additions are allowed."""

import ast
from collections import defaultdict
from inspect import Parameter

from released.surface import Fact

LISTS = {"exports", "has", "derives", "sets", "passes", "accepts", "defaults"}
"""The verbs whose details are lists of words that may grow."""


def read(path):
    return [Fact(*line.split("\t")) for line in path.read_text("utf-8").splitlines()]


def breaks(released, present):
    """Give a sentence for each released fact that no longer holds."""
    details = defaultdict(list)
    for subject, verb, detail in present:
        details[subject, verb].append(detail)
    for subject, verb, old in released:
        if (subject, verb) not in details:
            yield f"{subject} has gone, or changed its kind. The release's {verb} {old}"
        elif fault := _fault(verb, old, " ".join(details[subject, verb])):
            yield f"{subject} {fault}"


def _fault(verb, old, new):
    if verb in LISTS:
        lost = sorted(set(old.split()) - set(new.split()))
        return lost and f"no longer {verb} {', '.join(lost)}"
    if verb == "demands":
        gained = sorted(set(new.split()) - set(old.split()))
        return gained and f"also demands {', '.join(gained)}"
    if verb == "takes":
        reason = old != new and next(_differences(_parameters(old), _parameters(new)), None)
        return reason and f"takes {new}, not {old}: {reason}"
    return old != new and f"{verb} {new}, not {old}"


def _parameters(source):
    """Parse a signature. Defaults stay as their source."""
    given = ast.parse(f"def _{source}: ...").body[0].args
    by_position = [(a, Parameter.POSITIONAL_ONLY) for a in given.posonlyargs]
    by_position += [(a, Parameter.POSITIONAL_OR_KEYWORD) for a in given.args]
    defaults = [None] * (len(by_position) - len(given.defaults)) + given.defaults
    rows = [(*pair, default) for pair, default in zip(by_position, defaults, strict=True)]
    rows.append((given.vararg, Parameter.VAR_POSITIONAL, None))
    rows += [
        (a, Parameter.KEYWORD_ONLY, default)
        for a, default in zip(given.kwonlyargs, given.kw_defaults, strict=True)
    ]
    rows.append((given.kwarg, Parameter.VAR_KEYWORD, None))
    return [
        Parameter(a.arg, kind, default=ast.unparse(default) if default else Parameter.empty)
        for a, kind, default in rows
        if a
    ]


def _differences(old, new):
    """Say why some call that `old` took would fail, or bind differently, with `new`."""
    keywords = {p.name: p for p in new if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    heirs = []
    for place, was in enumerate(old):
        there = new[place] if place < len(new) else None
        match was.kind:
            case was.POSITIONAL_ONLY:
                heir = there if there and there.kind <= was.POSITIONAL_OR_KEYWORD else None
            case was.POSITIONAL_OR_KEYWORD:
                heir = there if there and (there.name, there.kind) == (was.name, was.kind) else None
            case was.VAR_POSITIONAL:
                heir = there if there and there.kind is was.kind else None
            case was.KEYWORD_ONLY:
                heir = keywords.get(was.name)
            case was.VAR_KEYWORD:
                heir = next((p for p in new if p.kind is was.kind), None)
        heirs.append(heir)
        if heir is None:
            yield f"`{was.name}` has gone or moved"
        elif was.default is not was.empty and heir.default is was.empty:
            yield f"`{was.name}` has lost its default"
        elif was.default not in (was.empty, "...", heir.default):
            yield f"`{was.name}` has another default"
    for p in new:
        is_required = p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        if is_required and p not in heirs:
            yield f"`{p.name}` is new, and has no default"
