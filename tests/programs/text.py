"""A program's whole text: its imports, the part of the library that it uses, and its body."""

import ast
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from programs.twin import Twin


def _read_library():
    source = Path(__file__).with_name("library.py").read_text("utf-8")
    lines, parts = source.splitlines(), {}
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            first = min(part.lineno for part in (node, *node.decorator_list))
            text = "\n".join(lines[first - 1 : node.end_lineno])
            if node.name == "_":  # the rule of the op above
                parts[next(reversed(parts))] += "\n" + text
            else:
                parts[node.name] = text
    return parts


LIBRARY = _read_library()
_COMPILED = compile("\n".join(LIBRARY.values()), "<library>", "exec")


def _used_by(body):
    used, unread = set(), [body]
    while unread:
        new = (set(re.findall(r"(?<![.\w])\w+", unread.pop())) & LIBRARY.keys()) - used
        used |= new
        unread += [LIBRARY[name] for name in new]
    return [name for name in LIBRARY if name in used]


def runnable(body):
    parts = [*(LIBRARY[name] for name in _used_by(body)), body]
    imports = ["import numpy as np", "import pullback as pb"]
    if any("ThreadPoolExecutor" in part for part in parts):
        imports.insert(0, "from concurrent.futures import ThreadPoolExecutor")
    return "\n\n".join(["\n".join(imports), *parts]) + "\n"


def namespace(pb):
    """Give the globals in which a body runs, with `pb` for pullback."""
    names = {"pb": pb, "np": np, "ThreadPoolExecutor": ThreadPoolExecutor}
    exec(_COMPILED, names)
    if isinstance(pb, Twin):
        names.update(pb.replacements(names))
    return names
