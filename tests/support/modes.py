"""The three ways to run a function, which must all give one answer."""

import pullback as pb

MODES = {"eager": lambda f: f, "jit": pb.jit, "pure": pb.jit(pure=True)}
