"""Writes the reference as Markdown, from the installed package's signatures and docstrings."""

from __future__ import annotations

import ast
import functools
import importlib
import inspect
import itertools
import pkgutil
import re
import textwrap
from collections.abc import Iterator, Set
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

WIDTH = 80
SECTION = re.compile(
    r"^(Args|Attributes|Returns|Yields|Raises):\n((?:    .*\n?|\n(?=    ))+)", re.M
)


class Page(NamedTuple):
    path: str
    title: str
    summary: str
    text: str


def pages() -> Iterator[Page]:
    """Give a page for each public module, and one more for the top level's NumPy functions."""
    homes: dict[int, tuple[Any, str, str]] = {}  # each object, and where it is described
    for module in public_modules():
        name, names = module.__name__, public_names(module)
        about = inspect.getdoc(module) or ""
        if hasattr(module, "__path__"):  # the rest of a package's docstring is a map of its source
            about = about.partition("\n\n")[0]
        if name != "pullback":
            yield _page(f"{name}.md", name, about, module, names, homes)
            continue
        as_in_numpy = [n for n in names if _is_numpys(n)]
        own = [n for n in names if not _is_numpys(n)]
        yield _page("pullback.md", name, about, module, own, homes)
        about = "The functions, dtypes and constants of the top level that have NumPy's names."
        title = "pullback: NumPy's names"
        yield _page("numpy-names.md", title, about, module, as_in_numpy, homes)


def public_modules() -> Iterator[ModuleType]:
    """Give the distribution's packages, and their modules with no underscore in front."""
    for name in sorted(metadata.distribution("pullback").read_text("top_level.txt").split()):
        yield from _walk(name)


def _walk(name: str) -> Iterator[ModuleType]:
    yield (module := importlib.import_module(name))
    for child in _children(module):
        yield from _walk(f"{name}.{child.name}")


def _children(module: ModuleType) -> list[pkgutil.ModuleInfo]:
    children = pkgutil.iter_modules(getattr(module, "__path__", ()))
    return [child for child in children if not child.name.startswith("_")]


def public_names(module: ModuleType) -> list[str]:
    """Give what the module exports, functions first, but not the submodules, which have pages."""
    names = set(module.__all__) - {child.name for child in _children(module)}
    return sorted(names, key=lambda name: (name[0].isupper(), name.lower(), name))


def _is_numpys(name: str) -> bool:
    return not name.startswith("_") and (hasattr(np, name) or hasattr(np.lib.stride_tricks, name))


def _page(
    path: str,
    title: str,
    about: str,
    module: ModuleType,
    names: list[str],
    homes: dict[int, tuple[Any, str, str]],
) -> Page:
    parts, repeats = [f"# {title}", _prose(about)], []
    # An alias such as `acos` waits for the name that the object itself has.
    by_right = sorted(names, key=lambda n: getattr(getattr(module, n), "__name__", n) != n)
    for name in by_right:
        value = getattr(module, name)
        homes.setdefault(id(value), (value, path, f"{module.__name__}.{name}"))
    for name in names:
        value, full_name = getattr(module, name), f"{module.__name__}.{name}"
        _, page, home = homes[id(value)] if callable(value) else (value, path, full_name)
        if home == full_name:
            parts += _entry(module, name)
        else:
            repeats.append(f"| `{name}`{{#{full_name}}} | [`{home}`]({page}#{home}) |")
    if repeats:
        parts += ["## Other names", "\n".join(["| Name | The same as |", "|---|---|", *repeats])]
    summary = " ".join(about.partition("\n\n")[0].split())
    return Page(path, title, summary, "\n\n".join(filter(None, parts)) + "\n")


def _entry(module: ModuleType, name: str) -> Iterator[str]:
    value, full_name = getattr(module, name), f"{module.__name__}.{name}"
    yield f"## `{name}` {{#{full_name}}}"
    origin = (getattr(value, "__module__", None) or "").partition(".")[0]
    if any(getattr(numpys, name, ...) is value for numpys in (np, np.linalg)):
        yield f"NumPy's own `{name}`."
    elif inspect.ismodule(value):
        yield f"The module [`{value.__name__}`]({value.__name__}.md)."
    elif inspect.isclass(value) and origin.startswith("pullback"):
        yield from _class(value, full_name)
    elif callable(value) and origin.startswith("pullback"):
        yield from (_code(_signature(name, value)), _prose(inspect.getdoc(value)))
    else:
        source, doc = _constant(module, name) or (f"{name} = {value!r}", "")
        yield from (_code(source), _prose(doc))


def _class(cls: type, full_name: str) -> Iterator[str]:
    # What a private base gives has no entry of its own, so it is shown with each heir.
    owners = [cls, *itertools.takewhile(_is_private, cls.__mro__[1:])]
    bases = [base for base in cls.__mro__[len(owners) : -1] if base.__module__ != "abc"]
    if issubclass(cls, BaseException):
        yield _code(f"class {cls.__name__}({', '.join(b.__name__ for b in cls.__bases__)})")
    else:
        yield _code(_signature(f"class {cls.__name__}", cls))
        if bases and bases[0].__module__.startswith("pullback"):
            yield f"Inherits from `{bases[0].__name__}`."
    yield _prose(inspect.getdoc(cls))
    fields = {k: v for owner in owners[::-1] for k, v in _assignments(_parse(owner)).items()}
    yield "\n".join(
        f"- `{source}`{{#{full_name}.{name}}}{doc and ': '}{' '.join(doc.split())}"
        for name, (source, doc) in fields.items()
        if not name.startswith("_")
    )
    yield from _members(cls, owners, fields.keys(), full_name)


def _members(cls: type, owners: list[type], fields: Set[str], full_name: str) -> Iterator[str]:
    """List the methods and properties with no docstring together, then give each other an entry."""
    names = {name for owner in owners for name in vars(owner) if not name.startswith("_")}
    bare, entries = [], []
    for name in sorted(names - fields, key=str.lower):
        member = getattr(cls, name, None)  # None if it only raises a hint, as `Tensor.cuda` does
        if callable(member):
            takes_self = inspect.isfunction(inspect.getattr_static(cls, name))
            call = _signature(name, functools.partial(member, None) if takes_self else member)
        elif isinstance(member, property | functools.cached_property):
            call = ""
        else:
            continue
        if member.__doc__:
            heading = f"### `{cls.__name__}.{name}` {{#{full_name}.{name}}}"
            entries += [heading, _code(call), _prose(inspect.getdoc(member))]
        else:
            bare.append("." + (call or name))
    yield from (_code("\n".join(bare)), *entries)


def _is_private(cls: type) -> bool:
    package = importlib.import_module(cls.__module__.partition("._")[0])
    is_ours = cls.__module__.startswith("pullback")
    return is_ours and cls.__name__ not in getattr(package, "__all__", ())


def _signature(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    kinds = [parameter.kind for parameter in parameters]
    parts = [_parameter(parameter) for parameter in parameters]
    if inspect.Parameter.KEYWORD_ONLY in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds:
        parts.insert(kinds.index(inspect.Parameter.KEYWORD_ONLY), "*")
    if count := kinds.count(inspect.Parameter.POSITIONAL_ONLY):
        parts.insert(count, "/")
    result = "" if inspect.isclass(function) else _annotation(" -> ", signature.return_annotation)
    line = f"{name}({', '.join(parts)}){result}"
    if len(line) <= WIDTH:
        return line
    unbreakable = " ".join(part.replace(" ", "\0") + "," for part in parts)
    rows = textwrap.wrap(unbreakable, WIDTH - 4, break_long_words=False, break_on_hyphens=False)
    body = "".join(f"    {row}\n" for row in rows).replace("\0", " ")
    return f"{name}(\n{body}){result}"


def _parameter(parameter: inspect.Parameter) -> str:
    stars = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}.get(parameter.kind.name, "")
    annotation = _annotation(": ", parameter.annotation)
    if (default := parameter.default) is parameter.empty:
        return f"{stars}{parameter.name}{annotation}"
    shown = getattr(default, "__name__", None) or repr(default)
    shown = "..." if shown.startswith("<") else shown
    return f"{parameter.name}{annotation}{' = ' if annotation else '='}{shown}"


def _annotation(prefix: str, annotation: Any) -> str:
    if annotation in (inspect.Parameter.empty, "Any", Any):
        return ""
    text = getattr(annotation, "__forward_arg__", annotation)
    return prefix + (text if isinstance(text, str) else inspect.formatannotation(text))


def _code(source: str) -> str:
    return source and f"```python\n{source}\n```"


def _prose(docstring: str | None) -> str:
    """Turn the sections of a Google-style docstring into lists. The rest is Markdown already."""

    def section(match: re.Match[str]) -> str:
        title, body = match[1], textwrap.dedent(match[2])
        if title in ("Returns", "Yields"):
            return f"\n**{title}:** {' '.join(body.split())}\n"
        items = (" ".join(item.split()) for item in re.split(r"\n(?=\S)", body))
        rows = (re.sub(r"^([\w*., ]+):", r"`\1`:", item) for item in items)
        return f"\n**{title}:**\n\n" + "".join(f"- {row}\n" for row in rows)

    return SECTION.sub(section, docstring or "").strip()


def _parse(cls: type) -> list[ast.stmt]:
    tree = ast.walk(_parse_file(Path(inspect.getfile(cls))))
    classes = (node for node in tree if isinstance(node, ast.ClassDef))
    return next((node.body for node in classes if node.name == cls.__name__), [])


@functools.cache
def _parse_file(path: Path) -> ast.Module:
    return ast.parse(path.read_text("utf-8"))


def _constant(module: ModuleType, name: str) -> tuple[str, str] | None:
    """A constant keeps no docstring at run time, so read it from the module or its package."""
    path = Path(inspect.getfile(module))
    for file in (path, *sorted(path.parent.rglob("*.py"))):
        is_named = f"\n{name}" in file.read_text("utf-8")
        if is_named and (found := _assignments(_parse_file(file).body).get(name)):
            return found
    return None


def _assignments(body: list[ast.stmt]) -> dict[str, tuple[str, str]]:
    """Give the source of each assigned name, and the string that follows it."""
    found = {}
    for statement, following in itertools.zip_longest(body, body[1:]):
        match statement:
            case ast.AnnAssign(target=ast.Name(id=name)) | ast.Assign(targets=[ast.Name(id=name)]):
                match following:
                    case ast.Expr(value=ast.Constant(value=str(doc))):
                        found[name] = ast.unparse(statement), inspect.cleandoc(doc)
                    case _:
                        found[name] = ast.unparse(statement), ""
    return found
