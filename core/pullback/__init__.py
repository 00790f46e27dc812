"""Automatic differentiation for NumPy and CuPy. A gradient is right, or it is a clear error."""

import typing as _typing

from pullback._graph.op import Op as Op, op as op  # isort: skip  (the graph loads in this order)

from pullback import _speedups
from pullback import autograd as autograd
from pullback import errors as errors
from pullback import tree as tree
from pullback._api import methods as _tensor_methods
from pullback._api import namespace as _namespace
from pullback._base.blocks import no_grad as no_grad
from pullback._graph.ledger import set_graph_budget as set_graph_budget
from pullback._graph.tensor import Tensor as Tensor
from pullback._graph.tracer import is_compiling as is_compiling
from pullback._ops.arrays.creation import *
from pullback._ops.arrays.joining import *
from pullback._ops.arrays.moments import *
from pullback._ops.arrays.reductions import *
from pullback._ops.arrays.shapes import *
from pullback._ops.converting import *
from pullback._ops.products.matrix import *
from pullback._ops.ufuncs.arithmetic import *
from pullback._ops.ufuncs.exponential import *
from pullback._ops.ufuncs.logic import *
from pullback._ops.ufuncs.selection import *
from pullback._ops.viewing import *
from pullback._registry.backend import Backend as Backend
from pullback._registry.devices import default_device as default_device
from pullback._registry.devices import device as device
from pullback._registry.devices import devices as devices
from pullback._registry.devices import set_default_device as set_default_device
from pullback._registry.hooks import hookimpl as hookimpl
from pullback._registry.hooks import require_interface as require_interface
from pullback._registry.lookup import get_op as get_op
from pullback._registry.plugins import register_plugin as register_plugin
from pullback._registry.plugins import unregister_plugin as unregister_plugin
from pullback._transforms import *

# These load on first use, from the table in `_api.namespace`. tests/typing keeps the two alike.
if _typing.TYPE_CHECKING:
    from pullback import array_api as array_api
    from pullback import compiler as compiler
    from pullback import extend as extend
    from pullback import fft as fft
    from pullback import graph as graph
    from pullback import linalg as linalg
    from pullback import random as random
    from pullback import special as special
    from pullback import testing as testing
    from pullback._adopt import *
    from pullback._debug import *
    from pullback._graph.dlpack import from_dlpack as from_dlpack
    from pullback._jit import *
    from pullback._loops import *
    from pullback._numpy.constants import *
    from pullback._numpy.memory import *
    from pullback._ops.arrays.applying import *
    from pullback._ops.arrays.counting import *
    from pullback._ops.arrays.diagonals import *
    from pullback._ops.arrays.gathering import *
    from pullback._ops.arrays.nans import *
    from pullback._ops.arrays.padding import *
    from pullback._ops.arrays.positions import *
    from pullback._ops.arrays.quantiles import *
    from pullback._ops.arrays.repeating import *
    from pullback._ops.arrays.sampled import *
    from pullback._ops.arrays.scans import *
    from pullback._ops.arrays.sets import *
    from pullback._ops.arrays.sorting import *
    from pullback._ops.arrays.writing import *
    from pullback._ops.products.contractions import *
    from pullback._ops.products.conv import *
    from pullback._ops.products.convolution import *
    from pullback._ops.products.covariance import *
    from pullback._ops.products.polynomials import *
    from pullback._ops.products.subscripts import *
    from pullback._ops.ufuncs.dtypes import *
    from pullback._ops.ufuncs.functions import *
    from pullback._ops.ufuncs.uncommon import *
    from pullback._standard.backend import ArrayAPIBackend as ArrayAPIBackend
    from pullback._taylor import *
else:  # a type checker that saw `__getattr__` would accept any misspelt name
    __all__ = _namespace.public_names(globals())
    __getattr__ = _namespace.load

    def __dir__() -> list[str]:
        return __all__


__version__ = "0.1.0"

_tensor_methods.attach(globals())
_speedups.start()
