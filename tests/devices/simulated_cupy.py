"""Two simulated GPUs: NumPy's arithmetic behind CuPy's interface and CuPy's bad habits.

Each name, keyword and ufunc dtype is checked against the real CuPy, which imports without a GPU,
and each call runs in the real CuPy as far as its first use of the driver.
The arrays refuse to mix with NumPy's or with another device's, wrap an index that is out of range,
let the first of repeated writes win, and count each time that the host waits for them.
"""

import contextlib
import functools
import inspect
import math
import threading
from types import SimpleNamespace

import cupy as real_cupy
import cupyx
import cupyx.scipy.special
import numpy as np
import scipy.special

waits = []
"""What the host has waited for. Tests clear it."""

SHAPED_BY_VALUES = {"argwhere", "bincount", "compress", "flatnonzero", "nonzero", "unique"}
TAKE_HOST_ARRAYS = {"array", "asarray", "result_type", "can_cast", "broadcast_shapes"}
SCATTER_DTYPES = {"add": "iefdIL", "maximum": "ifdIL", "minimum": "ifdIL"}


class _Current(threading.local):
    stack = (0,)


_current = _Current()


class Device:
    def __init__(self, number):
        self.id = number

    def __enter__(self):
        _current.stack += (self.id,)

    def __exit__(self, *exception):
        _current.stack = _current.stack[:-1]


@functools.cache
def _signature(function):
    """Compiled methods give theirs as the first line of the docstring."""
    with contextlib.suppress(TypeError, ValueError):
        return inspect.signature(function)
    head = (function.__doc__ or "").partition("\n")[0].partition(" -> ")[0]
    if "(" not in head:
        return None
    parameters = []
    for parameter in head[head.index("(") + 1 : head.rindex(")")].split(", "):
        name, default, _ = parameter.partition("=")
        parameters.append(name.partition(":")[0].rpartition(" ")[2] + (default and "=None"))
    return inspect.signature(eval(f"lambda {', '.join(parameters)}: None"))


@functools.cache
def _has_driver():
    return real_cupy.cuda.runtime.driverGetVersion() > 0


class _NoMemory(real_cupy.cuda.memory.BaseMemory):
    def __init__(self):
        self.ptr, self.size, self.device_id = 4096, 1 << 40, 0


def _hollow(thing):
    if type(thing) in (list, tuple):
        return type(thing)(map(_hollow, thing))
    if not isinstance(thing, ndarray):
        return thing
    return real_cupy.ndarray(thing.shape, thing.dtype, real_cupy.cuda.MemoryPointer(_NoMemory(), 0))


_needs_cuda_library = set()


def _rehearse(real, args, kwargs):
    """Run CuPy's own code on arrays with no memory: its checks come before it needs the driver."""
    if real in _needs_cuda_library:
        return
    try:
        real(*_hollow(args), **{key: _hollow(value) for key, value in kwargs.items()})
    except real_cupy.cuda.runtime.CUDARuntimeError:
        pass
    except ImportError:  # the search for cuBLAS and its kin is slow, so it is not made again
        _needs_cuda_library.add(real)


def _check_call(real, name, args, kwargs):
    if isinstance(real, real_cupy.ufunc):
        if unknown := kwargs.keys() - {"out", "dtype", "casting"}:
            raise TypeError(f"CuPy's {name} takes no {unknown}")
        inputs = args[: real.nin]
        if not all(isinstance(x, ndarray | int | float | complex | np.generic) for x in inputs):
            raise TypeError(f"CuPy's {name} takes only arrays and scalars")
        kinds = [x.dtype if hasattr(x, "dtype") else np.min_scalar_type(type(x)()) for x in inputs]
        loops = [loop[: real.nin] for loop in real.types if "E" not in loop]  # E is bfloat16
        if not any(all(map(np.can_cast, kinds, loop)) for loop in loops):
            raise TypeError(f"CuPy's {name} has no loop for {kinds}")
    elif (signature := _signature(real)) is not None:
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"CuPy's {name}{signature}: {error}") from None
    if not isinstance(real, real_cupy.ufunc) and not _has_driver():
        _rehearse(real, args, kwargs)


def _unwrap(thing, found, allow_host=False):
    if isinstance(thing, ndarray):
        found.append(thing)
        return thing._values
    if isinstance(thing, np.ndarray) and not allow_host:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if type(thing) in (list, tuple):
        return type(thing)(_unwrap(item, found, allow_host) for item in thing)
    if type(thing) is dict:
        return {key: _unwrap(item, found, allow_host) for key, item in thing.items()}
    return thing


def _wrap(result, inputs):
    if isinstance(result, list | tuple):
        return (list if type(result) is list else tuple)(_wrap(item, inputs) for item in result)
    if not isinstance(result, np.ndarray | np.generic):
        return result
    for given in inputs:
        if result is given._values:
            return given
        is_empty_broadcast = result.shape and not result.size and not result.flags.writeable
        if is_empty_broadcast or np.may_share_memory(result, given._values):
            return ndarray(result, given if given.base is None else given.base)
    if any(given.device.id != _current.stack[-1] for given in inputs):
        raise ValueError("an array is not on the current device")
    return ndarray(np.asarray(result))


def _run(function, args, kwargs, allow_host=False):
    inputs = []
    args, kwargs = _unwrap((args, kwargs), inputs, allow_host)
    with np.errstate(all="ignore"):
        return _wrap(function(*args, **kwargs), inputs)


def _wrapped_index(array, index):
    items = list(_unwrap(index if type(index) is tuple else (index,), []))
    masks = [getattr(item, "dtype", None) == np.dtype(bool) for item in items]
    widths = [
        i.ndim if m else i is not None and i is not ... for i, m in zip(items, masks, strict=True)
    ]
    waits.extend(["a boolean index"] * any(masks))
    axis = 0
    for position, item in enumerate(items):
        if isinstance(item, np.ndarray) and not masks[position] and array.shape[axis]:
            items[position] = np.asarray(item.astype(np.intp) % array.shape[axis])
        axis += array.ndim - sum(widths) if item is ... else widths[position]
    return tuple(items) if any(item is ... for item in items) else (*items, ...)


class ndarray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, values, base=None):
        self._values, self.base = values, base
        self.device = Device(_current.stack[-1]) if base is None else base.device
        self.data = SimpleNamespace(mem=object() if base is None else base.data.mem)

    def __getattr__(self, name):
        real, own = getattr(real_cupy.ndarray, name), getattr(self._values, name)
        if name.startswith("__"):
            raise AttributeError(name)
        if not callable(own):
            return _wrap(own, [self])

        def method(*args, **kwargs):
            _check_call(real, name, (self, *args), kwargs)
            waits.extend([name] * (name in {"item", "tolist", *SHAPED_BY_VALUES}))
            return _run(getattr(np.ndarray, name), (self, *args), kwargs)

        return method

    def __setattr__(self, name, value):
        if name in ("real", "imag"):
            getattr(self, name)[...] = value
        else:
            super().__setattr__(name, value)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def get(self, **kwargs):
        _check_call(real_cupy.ndarray.get, "get", (self,), kwargs)
        waits.append("get")
        return np.array(self._values, **kwargs)

    def copy(self, order="C"):
        return ndarray(self._values.copy(order))  # on the current device, wherever it was

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index):
        return _wrap(self._values[_wrapped_index(self, index)], [self])

    def __setitem__(self, index, value):
        if self.device.id != _current.stack[-1]:
            raise ValueError("an array is not on the current device")
        index, value = _wrapped_index(self, index), _unwrap(value, [])
        if not any(isinstance(item, np.ndarray) for item in index):
            self._values[index] = value
            return
        places = np.arange(self.size).reshape(self.shape)[index]
        self._values.flat[places.ravel()[::-1]] = np.broadcast_to(value, places.shape).ravel()[::-1]


def _operator(name):
    def method(self, *others):
        if not all(
            isinstance(x, ndarray | np.ndarray | np.generic | int | float | complex) for x in others
        ):
            return NotImplemented
        return _run(getattr(np.ndarray, name), (self, *others), {})

    return method


def _conversion(kind):
    def method(self):
        waits.append(kind.__name__)
        return kind(self._values.item())

    return method


_BINARY = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
]
_OTHER = ["lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert", "matmul", "rmatmul"]
for _name in _OTHER + [side + name for name in _BINARY for side in ("", "r", "i")]:
    setattr(ndarray, f"__{_name}__", _operator(f"__{_name}__"))
for _kind in (bool, int, float, complex):
    setattr(ndarray, f"__{_kind.__name__}__", _conversion(_kind))


class Function:
    def __init__(self, real, own, name):
        self._real, self._own, self.__name__ = real, own, name

    def __call__(self, *args, **kwargs):
        name = self.__name__
        _check_call(self._real, name, args, kwargs)
        waits.extend([name] * (name in SHAPED_BY_VALUES))
        if name == "where" and not isinstance(args[0], ndarray):
            raise AttributeError("the condition has no attribute 'astype'")
        if name in ("sort", "argsort"):
            kwargs = {**kwargs, "kind": "stable"}
        if name == "take":
            kwargs = {**kwargs, "mode": "wrap"}
        own = np.array if name == "asarray" and isinstance(args[0], np.ndarray) else self._own
        return _run(own, args, kwargs, name in TAKE_HOST_ARRAYS)

    def __getattr__(self, name):
        found = getattr(self._real, name)
        return Function(found, getattr(self._own, name), name) if callable(found) else found

    def at(self, array, index, value):
        if array.dtype.char not in SCATTER_DTYPES[self.__name__]:
            raise TypeError(f"cupy.{self.__name__}.at does not support {array.dtype}")
        self._own.at(array._values, _wrapped_index(array, index), _unwrap(value, []))


class Solver(Function):
    def __call__(self, *args, **kwargs):
        checked = cupyx._ufunc_config.get_config_linalg() == "raise"
        waits.extend([self.__name__] * checked)
        if (
            self.__name__ == "solve"
            and args[1].ndim > 1
            and args[0].shape[:-1] != args[1].shape[:-1]
        ):
            raise ValueError("CuPy's solve does not broadcast stacks")
        try:
            return super().__call__(*args, **kwargs)
        except np.linalg.LinAlgError as error:
            if "square" in str(error) or "dimensional" in str(error):
                raise
            if checked:
                raise np.linalg.LinAlgError("Error reported by a routine in cuSOLVER.") from None
            return args[-1] * math.nan


class Module:
    def __init__(self, real, own, wrapper=Function, **members):
        self.__dict__.update(members, _real=real, _own=own, _wrapper=wrapper)

    def __getattr__(self, name):
        real = getattr(self._real, name)
        if inspect.ismodule(real):
            return Module(real, getattr(self._own, name), Solver if name == "linalg" else Function)
        if isinstance(real, type) or not callable(real):
            return real
        return self._wrapper(real, getattr(self._own, name), name)


_runtime = SimpleNamespace(
    CUDARuntimeError=real_cupy.cuda.runtime.CUDARuntimeError,
    deviceSynchronize=lambda: waits.append("synchronize"),
    getDeviceCount=lambda: 2,
    getDeviceProperties=lambda number: {"name": b"Simulated", "totalGlobalMem": 1 << 30},
)
MODULES = {
    "cupy": Module(
        real_cupy, np, ndarray=ndarray, cuda=SimpleNamespace(Device=Device, runtime=_runtime)
    ),
    "cupyx": cupyx,
    "cupyx.scipy.special": Module(cupyx.scipy.special, scipy.special),
}
