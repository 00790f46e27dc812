"""The CuPy backend on simulated GPUs.

`pytest -p devices.simulation` runs every test that takes `device` on them too.
"""

import contextlib

import pullback as pb
import pullback_cupy
from devices import simulated_cupy

pytest_plugins = ["devices.gaps"]


class SimulatedBackend(pullback_cupy.CupyBackend):
    def load(self, module):
        return simulated_cupy.MODULES[module]


class SimulatedPlugin:
    backend = SimulatedBackend()

    @pb.hookimpl
    def pullback_backends(self):
        return [self.backend]

    pullback_kernel = staticmethod(pullback_cupy.pullback_kernel)


@contextlib.contextmanager
def simulated_gpus():
    """Stand in for the installed CuPy plugin."""
    pb.unregister_plugin("cupy")
    pb.register_plugin(SimulatedPlugin(), "cupy")
    try:
        yield
    finally:
        pb.unregister_plugin("cupy")
        pb.register_plugin("cupy")


_whole_run = contextlib.ExitStack()


def pytest_load_initial_conftests():
    _whole_run.enter_context(simulated_gpus())


def pytest_unconfigure():
    _whole_run.close()
