"""Pickles from release 0.1.0 name these ops here."""

from pullback._primitives import *  # noqa: F403
