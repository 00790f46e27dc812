"""JAX's arrays as a backend of pullback: `pb.ones(3, device="jax")`."""

import importlib
import sys
from typing import Any

import pullback as pb

pb.require_interface("1.0")


class JaxBackend(pb.ArrayAPIBackend):
    """Every pullback program loads this class, so it imports JAX only on first use."""

    name = "jax"

    @property
    def library(self) -> Any:
        return importlib.import_module("jax.numpy")

    @property
    def array_type(self) -> Any:
        return getattr(sys.modules.get("jax"), "Array", ())

    def scatter_add(self, array: Any, positions: Any, values: Any) -> Any:
        return array.at[positions].add(values)

    # Those four are enough in a program that sets JAX_ENABLE_X64=1. The rest are for comfort.

    host_fallback = True  # SciPy gives the special functions

    def library_context(self) -> Any:
        """Allow 64 bits in pullback's calls alone, so that the program's own JAX keeps its dtypes."""
        return importlib.import_module("jax").enable_x64()

    def device_of(self, array: Any) -> str:  # every array from outside is asked this first
        if isinstance(array, importlib.import_module("jax.core").Tracer):
            raise pb.errors.TrackingError(
                "a transform of JAX is tracing this array: call pullback outside it"
            )
        return super().device_of(array)


_backend = JaxBackend()


@pb.hookimpl
def pullback_backends() -> list[pb.Backend]:
    return [_backend]
