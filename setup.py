"""The C extension, for which pyproject.toml has only an experimental table."""

from glob import glob

from setuptools import Extension, setup

twins = Extension(
    "pullback._speedups._twins",
    sources=sorted(glob("core/pullback/_speedups/*.c")),
    depends=["core/pullback/_speedups/speedups.h"],
    optional=True,  # where it cannot be built, pullback installs and runs without it
)
setup(ext_modules=[twins])
