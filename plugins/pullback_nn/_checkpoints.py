"""Checkpoints as safetensors files. docs/checkpoints.md specifies the layout."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import pullback as pb
from pullback_nn._loading import plain_values
from pullback_nn._weight_files import DTYPES, Arrays, read, safetensors_library

__all__ = ["load", "save"]

VERSION = "1"
VERSION_KEY, LAYOUT_KEY = "pullback.version", "pullback.layout"


def save(state: Mapping[Any, Any], path: str | os.PathLike[str]) -> None:
    """Write a state dict, or a dict that nests several, to a safetensors file.

    It may hold tensors, arrays, numbers, strings and None, in dicts, lists and tuples. The file at
    `path` is replaced only once the new one is whole and on disk.
    """
    library = safetensors_library()
    if not isinstance(state, Mapping):
        raise TypeError(
            f"save takes a dict, such as model.state_dict(), and then a path; "
            f"it got a {type(state).__name__} first"
        )
    arrays: Arrays = {}
    layout = json.dumps(_describe(state, (), arrays), separators=(",", ":"))
    # The transformers library reads "format" to learn how weights are laid out.
    metadata = {"format": "pt", VERSION_KEY: VERSION, LAYOUT_KEY: layout}
    try:
        with _replacing(Path(os.path.realpath(path))) as draft:
            library.numpy.save_file(arrays, draft, metadata)
    except library.SafetensorError as error:
        raise OSError(f"could not save {path}, which is unchanged: {error}") from error


def load(path: str | os.PathLike[str], device: str | None = None) -> dict[Any, Any]:
    """Read what `save` wrote, or any safetensors file, onto `device` or the default one.

    `path` may also be the JSON index of a model's shards, or its folder.
    NumPy has no bfloat16, so such tensors widen to float32, which is exact.
    """
    arrays, metadata = read(Path(path))
    version = metadata.get(VERSION_KEY)
    if version not in (None, VERSION):
        raise ValueError(
            f"{path} has checkpoint layout {version}, and this pullback reads layout {VERSION}. "
            "Upgrade pullback."
        )
    tensors = {name: pb.tensor(arrays.pop(name), device=device) for name in list(arrays)}
    if version is None:
        # safetensors.torch.save_model stores a tied weight once, and notes its other names.
        tied = {alias: tensors[name] for alias, name in metadata.items() if name in tensors}
        return tensors | {k: x for k, x in tied.items() if k not in tensors and k != "format"}
    try:
        state = dict(_rebuild(json.loads(metadata[LAYOUT_KEY]), tensors))
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    if tensors:
        raise ValueError(f"{path} is damaged: its layout has no place for {sorted(tensors)}")
    return state


def _describe(value: Any, keys: tuple[Any, ...], arrays: Arrays) -> Any:
    """Give the layout of `value` as JSON data, and move its tensors to `arrays`."""
    name, value = ".".join(map(str, keys)), plain_values(value)
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":  # a time may become an int
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str | int):
                raise TypeError(f"cannot save the key {key!r}: keys are strings or integers")
        return {"dict": [[k, _describe(v, (*keys, k), arrays)] for k, v in value.items()]}
    if isinstance(value, list | tuple):
        items = [_describe(item, (*keys, i), arrays) for i, item in enumerate(value)]
        return {"list" if isinstance(value, list) else "tuple": items}
    if not isinstance(value, pb.Tensor | np.ndarray):
        raise TypeError(
            f"cannot save {name!r}, a {type(value).__name__}: nothing is pickled. Give its "
            "state_dict(), or tensors, numbers and strings in dicts, lists and tuples."
        )
    if name in arrays or name == "__metadata__":
        raise ValueError(f"cannot save {name!r}: that name is taken in the file. Rename a key.")
    array = value.numpy() if isinstance(value, pb.Tensor) else value
    _check_plain(array, name)
    stored = array.dtype.newbyteorder("<")
    if stored not in map(np.dtype, DTYPES.values()):
        raise TypeError(f"cannot save {name!r}: safetensors has no {array.dtype}")
    arrays[name] = np.asarray(array, stored, order="C")  # the library ignores strides
    return {"tensor": name}


def _check_plain(array: NDArray[Any], name: str) -> None:
    """Refuse an array that means more than its numbers, which are all that is stored."""
    if isinstance(array, np.ma.MaskedArray):
        if np.ma.is_masked(array):
            raise TypeError(
                f"cannot save {name!r}: its mask would be lost. Save its .data and its .mask "
                "under two keys, or its .filled()."
            )
        array = array.data
    if getattr(array, "__dict__", None) and not isinstance(array, np.matrix | np.memmap):
        raise TypeError(
            f"cannot save {name!r}: the attributes of a {type(array).__name__}, such as a unit, "
            "would be lost. Save np.asarray() of it, and what else you need under other keys."
        )


def _rebuild(layout: Any, tensors: dict[str, pb.Tensor]) -> Any:
    """Undo `_describe`, taking what it uses out of `tensors`."""
    match layout:
        case {"tensor": name}:
            if name not in tensors:
                raise ValueError(f"the tensor {name!r} is missing")
            return tensors.pop(name)
        case {"dict": pairs}:
            return {key: _rebuild(item, tensors) for key, item in pairs}
        case {"list": items}:
            return [_rebuild(item, tensors) for item in items]
        case {"tuple": items}:
            return tuple(_rebuild(item, tensors) for item in items)
        case dict() | list():
            raise ValueError(f"its layout has the unknown entry {str(layout)[:60]}")
    return layout


@contextlib.contextmanager
def _replacing(target: Path) -> Iterator[Path]:
    """Give a path to write to, which takes the place of `target` if all goes well."""
    if target.exists() and not target.is_file():
        raise OSError(f"cannot save to {target}: it is not a regular file")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save {target.name}: there is no folder {target.parent}")
    draft = target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex[:8]}.partial")
    draft.touch(exist_ok=False)
    try:
        if target.exists():
            shutil.copymode(target, draft)
        mode = draft.stat().st_mode
        draft.chmod(0o600)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
