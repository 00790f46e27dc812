from jit.modes import interpreter, jit  # noqa: F401
