"""Reading weights as other tools leave them: a safetensors file, shards, or a model's folder."""

from __future__ import annotations

import json
import re
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

DTYPES = {
    "BOOL": "?", "U8": "u1", "I8": "i1", "U16": "<u2", "I16": "<i2", "U32": "<u4", "I32": "<i4",
    "U64": "<u8", "I64": "<i8", "F16": "<f2", "F32": "<f4", "F64": "<f8", "C64": "<c8",
}  # fmt: skip
_USUAL_NAMES = ("model.safetensors", "model.safetensors.index.json")
_CONVERT = (
    "Nothing is unpickled, so write PyTorch's weights with safetensors.torch.save_file, "
    "not torch.save."
)

Arrays = dict[str, NDArray[Any]]


class Weights(NamedTuple):
    arrays: Arrays
    metadata: dict[str, str]


def safetensors_library() -> Any:
    try:
        import safetensors.numpy
    except ImportError as error:
        raise ImportError("checkpoints need safetensors: pip install 'pullback[nn]'") from error
    return safetensors


def read(path: Path) -> Weights:
    path = _weights_in(path) if path.is_dir() else path
    return _read_shards(path) if _is_json(path) else _read_file(path)


def _is_json(path: Path) -> bool:
    """A checkpoint may have any name. It starts with a length in 8 bytes, and then a brace."""
    with path.open("rb") as file:
        return path.suffix.lower() == ".json" and file.read(9)[5:] != b"\0\0\0{"


def _weights_in(folder: Path) -> Path:
    files = sorted(x for x in folder.iterdir() if not x.name.startswith("."))
    indices = [x for x in files if x.match("*.safetensors.index*.json")]
    shards = {name for index in indices for name in _shard_of_each(index).values()}
    found = indices + [x for x in files if x.suffix == ".safetensors" and x.name not in shards]
    found = [x for x in found if x.name in _USUAL_NAMES] or found
    if not found:
        raise FileNotFoundError(f"the folder {folder} has no .safetensors file. {_CONVERT}")
    if found[1:]:
        raise ValueError(
            f"the folder {folder} has several sets of weights, or shards with no index: "
            f"{', '.join(x.name for x in found)}. Give the path of one."
        )
    if (shard := re.search(r"-\d+-of-0*(\d+)\.", found[0].name)) and shard[1] != "1":
        raise FileNotFoundError(
            f"{found[0]} is one of {shard[1]} shards, and its folder has no index of them. "
            "Fetch the rest, or give this path to load that shard alone."
        )
    return found[0]


def _shard_of_each(index: Path) -> dict[str, str]:
    try:
        content = json.loads(index.read_bytes())
    except (RecursionError, ValueError) as error:
        raise ValueError(f"{index} is cut off, or is not JSON ({error})") from error
    shards = content.get("weight_map") if isinstance(content, dict) else None
    if not (isinstance(shards, dict) and all(isinstance(x, str) for x in shards.values())):
        raise ValueError(
            f'{index} is no index of shards, which has a "weight_map" from tensors to files. '
            "Give the model's folder, or a .safetensors file."
        )
    for name in shards.values():
        if PurePath(name).anchor or ".." in PurePath(name).parts:
            raise ValueError(f"{index} names the shard {name!r}, which is outside its folder")
    return shards


def _read_shards(index: Path) -> Weights:
    shard_of = _shard_of_each(index)
    shards = dict.fromkeys(shard_of.values())
    if absent := [name for name in shards if not (index.parent / name).is_file()]:
        raise FileNotFoundError(f"{index} names shards that are not beside it: {', '.join(absent)}")
    arrays: Arrays = {}
    ties: dict[str, str] = {}
    for shard in shards:
        found, metadata = _read_file(index.parent / shard)
        arrays |= {name: x for name, x in found.items() if shard_of.get(name, shard) == shard}
        ties |= metadata
    ties = {alias: name for alias, name in ties.items() if name in arrays}
    for name, shard in shard_of.items():
        if name not in arrays and name not in ties:
            raise ValueError(f"{index} puts {name!r} in {shard}, which does not have it")
    return Weights(arrays, ties)


def _read_file(path: Path) -> Weights:
    library = safetensors_library()
    with path.open("rb") as raw:  # Python's error names the file and the cause
        if raw.read(23) == b"version https://git-lfs":
            raise ValueError(f"{path} is only a pointer to the weights: run `git lfs pull` there")
    try:
        with library.safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            dtypes = {name: file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118
            for name, dtype in dtypes.items():
                if dtype not in DTYPES and dtype != "BF16":
                    raise ValueError(f"{path}: {name!r} is {dtype}, which NumPy cannot hold")
            if "BF16" not in dtypes.values():
                return Weights({name: file.get_tensor(name) for name in dtypes}, metadata)
        entries = dict(library.deserialize(path.read_bytes()))
    except library.SafetensorError as error:
        raise ValueError(
            f"{path} is cut off, or is no safetensors file ({error}). {_CONVERT}"
        ) from error
    return Weights({name: _decode(**entries.pop(name)) for name in dtypes}, metadata)


def _decode(dtype: str, shape: list[int], data: bytes) -> NDArray[Any]:
    if dtype == "BF16":  # the upper half of a float32
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
    return np.frombuffer(data, DTYPES[dtype]).reshape(shape)
