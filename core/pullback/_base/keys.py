"""Keys for caches, which tell apart all that a program could tell apart."""

from __future__ import annotations

import dataclasses
from enum import Enum

import numpy as np

IMMUTABLE = (
    type(None), type(...), int, float, complex, str, bytes, range, slice, Enum, np.generic,
    np.dtype,
)  # fmt: skip

_INTEGERS = frozenset({int})


def fingerprint(value: object) -> object:
    """A key that tells apart what `==` does not: 1, 1.0 and True, or 0.0 and -0.0.

    It is unhashable if the value is, so that nothing mutable is ever taken for a constant.
    """
    kind = type(value)
    if kind is int or kind is str or value is None:
        return value
    if type(value) is tuple and _INTEGERS.issuperset(map(type, value)):  # a shape, as often as not
        return value
    if kind is float or kind is complex:
        return (kind, repr(value))
    if type(value) is tuple or type(value) is list:
        return (kind, *map(fingerprint, value))
    if type(value) is slice:
        return (kind, fingerprint(value.start), fingerprint(value.stop), fingerprint(value.step))
    if type(value) is dict:
        return (kind, *map(fingerprint, value), *map(fingerprint, value.values()))
    if kind is bool or isinstance(value, np.dtype):
        return (kind, value)
    if isinstance(value, np.generic):
        return (kind, value.tobytes())
    if isinstance(value, tuple):
        return (kind, value, *map(fingerprint, value))
    if type(value) is frozenset:
        return (kind, frozenset(map(fingerprint, value)))
    if dataclasses.is_dataclass(kind) and kind.__hash__ is not object.__hash__:
        fields = [getattr(value, field.name, None) for field in dataclasses.fields(kind)]
        return (kind, value, *map(fingerprint, fields))
    return (kind, value)


def is_plain_data(value: object) -> bool:
    """Whether a cache may hold it without keeping an object of the user's alive."""
    if type(value) is tuple or type(value) is list:
        return all(map(is_plain_data, value))
    return isinstance(value, IMMUTABLE)
