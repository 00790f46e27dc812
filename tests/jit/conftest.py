from jit.modes import compiler, interpreter, jit  # noqa: F401
