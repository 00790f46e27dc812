"""Whose code a frame of the call stack is running."""

from __future__ import annotations

from types import FrameType


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def package_of(frame: FrameType) -> str:
    return module_of(frame).partition(".")[0]
