"""Two simulated GPUs: NumPy's arrays behind CuPy's interface and CuPy's bad habits.

Each name and keyword is checked against the real CuPy, which imports without a GPU, and each call
runs in the real CuPy as far as its first use of the driver. Ufuncs and kernels run from their CUDA
source (cupy_kernels.py), and other functions are NumPy's but for cupy_habits.py.
The arrays refuse to mix with NumPy's or with another device's, wrap an index that is out of range,
let the first of repeated writes win, and count each time that the host waits for them.
"""

import collections
import contextlib
import functools
import inspect
import math
import types
from types import SimpleNamespace

import cupy as real_cupy
import cupyx
import cupyx.scipy.special
import numpy as np
import scipy.linalg
import scipy.special

from devices import cupy_habits, cupy_kernels
from devices import simulated_cuda as cuda
from devices.simulated_cuda import Device, waits

SHAPED_BY_VALUES = {"argwhere", "bincount", "compress", "flatnonzero", "nonzero", "unique"}
TAKE_HOST_ARRAYS = {"array", "asarray", "result_type", "can_cast", "broadcast_shapes"}
SCATTER_DTYPES = {"add": "iefdIL", "maximum": "ifdIL", "minimum": "ifdIL"}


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
    made = ndarray(np.asarray(result))
    _launch(inputs, made)
    return made


def _launch(inputs, output):
    if any(array.device.id != cuda.current.device for array in (*inputs, output)):
        raise ValueError("an array is not on the current device")
    cuda.launch([array.data.mem for array in inputs], [output.data.mem])


def _wait(reason, array):
    waits.append(reason)
    device, cuda.current.device = cuda.current.device, array.device.id
    try:
        cuda.launch([array.data.mem])
        cuda.get_current_stream().synchronize()
    finally:
        Device(device).use()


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
        self.device = Device() if base is None else base.device
        self.data = SimpleNamespace(mem=cuda.Memory() if base is None else base.data.mem)

    def __getattr__(self, name):
        real, own = getattr(real_cupy.ndarray, name), getattr(self._values, name)
        if name.startswith("__"):
            raise AttributeError(name)
        if not callable(own):
            return _wrap(own, [self])

        def method(*args, **kwargs):
            _check_call(real, name, (self, *args), kwargs)
            waits.extend([name] * (name in {"item", "tolist", *SHAPED_BY_VALUES}))
            function = getattr(np.ndarray, name)
            if name != "sort":  # the method sorts in place
                function = cupy_habits.FUNCTIONS.get(name, function)
            return _run(function, (self, *args), kwargs)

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
        layouts = {"C": "C", "F": "F", "A": "CF"}[kwargs.get("order", "C")]
        if not any(self._values.flags[layout] for layout in layouts):
            with self.device, cuda.get_current_stream():  # core.pyx makes it contiguous so
                return self.copy(layouts[0]).get()
        _wait("get", self)
        return np.array(self._values, **kwargs)

    def copy(self, order="C"):
        """It lands on the current device. From another, it does not wait for that one's stream."""
        source = self
        if self.device.id != cuda.current.device and self.size:
            with self.device:
                source = self.astype(self.dtype, order=order, copy=False)
            if not source._values.flags.forc:
                raise NotImplementedError("CuPy cannot copy non-contiguous array between devices.")
        copy = ndarray(source._values.copy(order))
        cuda.launch([source.data.mem], [copy.data.mem])
        return copy

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """The consumer waits for the current device's stream, wherever the array is."""
        if dl_device == (1, 0):
            if copy is False:
                raise ValueError("GPU memory cannot be exported to CPU without copy.")
            return self.get(order="A").__dlpack__(max_version=max_version)
        if stream != -1:
            cuda.Stream.by_pointer[stream or 1].wait_event(cuda.get_current_stream().record())
        return Capsule(self._values, self.data.mem)

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index):
        return _wrap(self._values[_wrapped_index(self, index)], [self])

    def __setitem__(self, index, value):
        inputs = []
        index, value = _wrapped_index(self, index), _unwrap(value, inputs)
        _launch(inputs, self)
        if not any(isinstance(item, np.ndarray) for item in index):
            self._values[index] = value
            return
        places = np.arange(self.size).reshape(self.shape)[index]
        self._values.flat[places.ravel()[::-1]] = np.broadcast_to(value, places.shape).ravel()[::-1]


Capsule = collections.namedtuple("Capsule", "values memory")


def from_dlpack(producer, *, device=None, copy=None):
    """Like CuPy's, it takes any dtype."""
    capsule, device = producer, cuda.current.device
    if not isinstance(producer, Capsule):
        device = producer.__dlpack_device__()[1]
        with Device(device):
            stream = cuda.get_current_stream().ptr or 1
            capsule = producer.__dlpack__(stream=stream, max_version=(1, 0), copy=copy)
    array = ndarray(capsule.values)
    array.device = Device(device)
    array.data.mem = capsule.memory
    return array


def _operator(name, side=""):
    def method(self, *others):
        if not all(
            isinstance(x, ndarray | np.ndarray | np.generic | int | float | complex) for x in others
        ):
            return NotImplemented
        if name == "power" and side != "r" and type(others[0]) in (int, float) and others[0] == 2:
            result = cupy.square(self.astype(np.result_type(self.dtype, *others), copy=False))
        else:
            result = getattr(cupy, name)(*((*others, self) if side == "r" else (self, *others)))
        return _deliver(result, self) if side == "i" else result

    return method


def _deliver(result, out):
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(f"Cannot cast output from {result.dtype} to {out.dtype}")
    out[...] = result
    return out


def _conversion(kind):
    def method(self):
        _wait(kind.__name__, self)
        return kind(self._values.item())

    return method


_ARITHMETIC = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power",
    "floordiv": "floor_divide", "mod": "remainder", "and": "bitwise_and", "or": "bitwise_or",
    "xor": "bitwise_xor", "lshift": "left_shift", "rshift": "right_shift", "matmul": "matmul",
}  # fmt: skip
_OTHER = {
    "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal",
    "ne": "not_equal", "neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert",
}  # fmt: skip
for _name, _ufunc in (_ARITHMETIC | _OTHER).items():
    for _side in ("", "r", "i") if _name in _ARITHMETIC else ("",):
        setattr(ndarray, f"__{_side}{_name}__", _operator(_ufunc, _side))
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
        if isinstance(self._real, real_cupy.ufunc):
            args, (out, *_) = args[: self.nin], (*args[self.nin :], kwargs.pop("out", None))
            kwargs.pop("casting", None)
            ufunc = functools.partial(cupy_kernels.run_ufunc, self._real, self._own)
            result = _run(ufunc, args, kwargs)
            return result if out is None else _deliver(result, out)
        own = np.array if name == "asarray" and isinstance(args[0], np.ndarray) else self._own
        return _run(own, args, kwargs, name in TAKE_HOST_ARRAYS)

    def __getattr__(self, name):
        found = getattr(self._real, name)
        return Function(found, getattr(self._own, name), name) if callable(found) else found

    def at(self, array, index, value):
        if array.dtype.char not in SCATTER_DTYPES[self.__name__]:
            raise TypeError(f"cupy.{self.__name__}.at does not support {array.dtype}")
        inputs = []
        self._own.at(array._values, _wrapped_index(array, index), _unwrap(value, inputs))
        _launch(inputs, array)


class Solver(Function):
    def __call__(self, *args, **kwargs):
        checked = cupyx._ufunc_config.get_config_linalg() == "raise"
        waits.extend([self.__name__] * checked)
        try:
            return super().__call__(*args, **kwargs)
        except np.linalg.LinAlgError as error:
            if "square" in str(error) or "dimensional" in str(error):
                raise
            if checked:
                raise np.linalg.LinAlgError("Error reported by a routine in cuSOLVER.") from None
            return args[-1] * math.nan


def _kernel(real_class, run):
    def make(*args, **kwargs):
        real = real_class(*args, **kwargs)
        return lambda *inputs, **options: _run(functools.partial(run, real), inputs, options)

    return make


def _raw_kernel(*args, **kwargs):
    real = real_cupy.RawKernel(*args, **kwargs)

    def launch(grid, block, arguments):
        """By our custom, the last of the arrays is the one that it writes."""
        arrays = []
        cupy_kernels.run_raw(real, grid, block, _unwrap(arguments, arrays))
        _launch(arrays[:-1], arrays[-1])

    return launch


class Module:
    def __init__(self, real, own, habits=(), wrapper=Function, **members):
        self.__dict__.update(members, _real=real, _own=own, _habits=dict(habits), _wrapper=wrapper)

    def __getattr__(self, name):
        real = getattr(self._real, name)
        if inspect.ismodule(real):
            return Module(real, getattr(self._own, name))
        if isinstance(real, type) or not callable(real):
            return real
        return self._wrapper(real, self._habits.get(name) or getattr(self._own, name), name)


cupy = Module(
    real_cupy,
    np,
    cupy_habits.FUNCTIONS,
    ndarray=ndarray,
    cuda=cuda.module(),
    linalg=Module(real_cupy.linalg, np.linalg, cupy_habits.LINALG, Solver),
    from_dlpack=from_dlpack,
    ElementwiseKernel=_kernel(real_cupy.ElementwiseKernel, cupy_kernels.run_elementwise),
    RawKernel=_raw_kernel,
    ReductionKernel=_kernel(real_cupy.ReductionKernel, cupy_kernels.run_reduction),
)
cupy.cuda.runtime.CUDARuntimeError = real_cupy.cuda.runtime.CUDARuntimeError
_dense = types.ModuleType("cupyx.scipy.linalg")  # the real one needs cuBLAS, to be imported
_dense.lu_factor = lambda a, overwrite_a=False, check_finite=True: None
MODULES = {
    "cupy": cupy,
    "cupyx": cupyx,
    "cupyx.scipy.linalg": Module(_dense, scipy.linalg),
    "cupyx.scipy.special": Module(cupyx.scipy.special, scipy.special),
}
