from jit.modes import compiler, interpreted, interpreter, jit  # noqa: F401
