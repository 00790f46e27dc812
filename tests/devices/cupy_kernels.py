"""CuPy's elementwise kernels, compiled from their CUDA source for the CPU.

So a simulated GPU computes with CuPy's formulas and CuPy's choice of loop, and not with NumPy's.
Only CUDA's math library is stood in for, by C's.
"""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

import cupy
import cupyx.scipy.special
import numpy as np
import scipy.special

import pullback as pb
from pullback_cupy import _corrections

_HEADERS = Path(cupy.__file__).parent / "_core" / "include"
INCLUDES = [
    f"-I{folder}"
    for folder in (_HEADERS, *(_HEADERS / "cupy" / "_cccl" / x for x in ("thrust", "libcudacxx")))
]
C_TYPES = {
    "b1": "bool", "i1": "signed char", "i2": "short", "i4": "int", "i8": "long long",
    "u1": "unsigned char", "u2": "unsigned short", "u4": "unsigned", "u8": "unsigned long long",
    "f2": "float16", "f4": "float", "f8": "double",
    "c8": "complex<float>", "c16": "complex<double>",
}  # fmt: skip

_FROM_SCIPY = {
    name: ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(getattr(scipy.special, name))
    for name in ("i0", "i1", "erfcx", "erfinv", "ndtri")
}


def c_type(dtype):
    return C_TYPES[np.dtype(dtype).str[1:]]


@functools.cache
def _build(code):
    source = Path(__file__).with_suffix(".h").read_text(encoding="utf-8") + code
    key = hashlib.sha256((cupy.__version__ + source).encode()).hexdigest()
    folder = Path(os.environ["PULLBACK_CACHE_DIR"], "cupy-on-cpu")
    folder.mkdir(parents=True, exist_ok=True)
    if not (library := folder / f"{key}.so").exists():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            flags = "-std=c++17 -O0 -fwrapv -ffp-contract=off -fno-gnu-unique -w -fPIC -shared"
            command = ["g++", *flags.split(), *INCLUDES, "-xc++", "-", "-o", "built.so"]
            built = subprocess.run(command, input=source.encode(), cwd=scratch, capture_output=True)
            assert not built.returncode, built.stderr.decode()
            Path(scratch, "built.so").replace(library)
    loaded = ctypes.CDLL(str(library))
    for name, function in _FROM_SCIPY.items():
        ctypes.c_void_p.in_dll(loaded, f"scipy_{name}").value = ctypes.cast(
            function, ctypes.c_void_p
        ).value
    return loaded


def _loop(name, typedefs, inputs, outputs, body):
    """Define `name(n, arrays)`. The inputs and outputs are pairs of a C type and a name."""
    lines = [f"typedef {c_type(dtype)} {alias};" for alias, dtype in typedefs.items()]
    for position, (kind, variable) in enumerate([*inputs, *outputs]):
        constant = "const" if position < len(inputs) else ""
        lines.append(f"{constant} {kind} &{variable} = (({kind} *)_arrays[{position}])[_i];")
    return (
        f'extern "C" void {name}(long _n, void **_arrays) {{\n'
        f"for (long _i = 0; _i < _n; _i++) {{ {' '.join(lines)}\n{body}; }} }}\n"
    )


def _launch(function, inputs, output_dtypes):
    shape = np.broadcast_shapes(*(x.shape for x in inputs))
    arrays = [np.array(np.broadcast_to(x, shape), order="C") for x in inputs]
    arrays += [np.empty(shape, dtype) for dtype in output_dtypes]
    addresses = (ctypes.c_void_p * len(arrays))(*(x.ctypes.data for x in arrays))
    function(ctypes.c_long(arrays[0].size), addresses)
    return arrays[len(inputs) :]


# CuPy's ufuncs


def _is_compiled(ufunc, loop):
    """CuPy has some loops that do not compile and that NumPy lacks, and shares xsf with SciPy."""
    dtypes = [np.dtype(dtype) for dtype in loop.in_types]
    real_only = ufunc.name[5:] in ("arctan2", "copysign", "hypot", "i0", "nextafter")
    return (
        loop.routine is not None
        and all(dtype.str[1:] in C_TYPES for dtype in dtypes)
        and not (real_only and dtypes[0].kind == "c")
        and "xsf" not in ufunc._preamble
    )


def _entry(ufunc, loop):
    dtypes = (np.dtype(dtype).name for dtype in (*loop.in_types, *loop.out_types))
    return "_".join(["run", ufunc.name, *dtypes])


@functools.cache
def _ufuncs():
    """All at once, since most of a build goes to reading the headers."""
    twins = [(cupy, dir(pb)), (cupyx.scipy.special, dir(pb.special))]
    found = [getattr(module, name, None) for module, names in twins for name in names]
    found += [cupy._sorting.search._where_ufunc, cupy._core.core._round_ufunc]
    found += [cupy._core.core._round_ufunc_neg_uint, cupy._logic.comparison._is_close]
    found += [cupy._logic.comparison._is_close_complex]
    ufuncs = {x.name: x for x in found if isinstance(x, cupy.ufunc)}
    parts = []
    for name, ufunc in ufuncs.items():
        loops = {_entry(ufunc, x): x for x in ufunc._ops.ops[::-1] if _is_compiled(ufunc, x)}
        preamble = re.sub(r"#include .*", "", ufunc._preamble)
        parts.append(f"namespace {name} {{ {preamble}\n")
        for entry, loop in loops.items():
            typedefs = {f"in{i}_type": dtype for i, dtype in enumerate(loop.in_types)}
            typedefs |= {f"out{i}_type": dtype for i, dtype in enumerate(loop.out_types)}
            variables = [(alias, alias.removesuffix("_type")) for alias in typedefs]
            inputs, outputs = variables[: ufunc.nin], variables[ufunc.nin :]
            parts.append(_loop(entry, typedefs, inputs, outputs, loop.routine))
        parts.append("}\n")
        parts += [f"#undef {macro}\n" for macro in re.findall(r"#define (\w+)", preamble)]
    return _build("".join(parts).replace("#undef NAN\n", ""))


def _rank(kind):
    return {"b": 0, "i": 1, "u": 1}.get(np.dtype(kind).kind, 2)


def _choose(ufunc, inputs):
    """Describe the inputs as CuPy's `guess_routine` does, and let CuPy choose."""
    described = [cupy._core._scalar.numpy_dtype_from_pyscalar(x) for x in inputs]
    dtypes = tuple(own or x.dtype for (own, _), x in zip(described, inputs, strict=True))
    weaks = tuple(weak for _, weak in described)
    strong = [_rank(dtype) for dtype, weak in zip(dtypes, weaks, strict=True) if not weak]
    if not (any(weaks) and strong and max(strong) >= max(map(_rank, filter(None, weaks)))):
        weaks = (False,) * len(inputs)
    for x, dtype in zip(inputs, dtypes, strict=True):
        np.asarray(x, dtype)  # an int of more than 64 bits is an OverflowError
    return ufunc._ops._guess_routine_from_in_types(dtypes, weaks)


def run_ufunc(ufunc, otherwise, *inputs, dtype=None):
    """Apply one of CuPy's ufuncs to NumPy arrays and scalars."""
    if dtype is None:
        loop = _choose(ufunc, inputs)
    else:
        loop = (ufunc._out_ops or ufunc._ops)._guess_routine_from_dtype(np.dtype(dtype))
    if loop is None:
        raise TypeError(f"Wrong type of arguments for {ufunc.name}")
    if loop.error_func:
        loop.error_func()
    inputs = [np.asarray(x, kind) for x, kind in zip(inputs, loop.in_types, strict=True)]
    function = getattr(_ufuncs(), _entry(ufunc, loop), None)
    if function is None:
        return np.asarray(otherwise(*inputs), loop.out_types[0])
    results = _launch(function, inputs, loop.out_types)
    return results[0] if ufunc.nout == 1 else tuple(results)


# Kernels that the backend writes


def bind_types(kernel, inputs):
    """Give the dtypes of a kernel's inputs and outputs, and of its placeholders such as T."""
    placeholders = {}
    for parameter, x in zip(kernel.in_params, inputs, strict=True):
        if isinstance(x, np.ndarray):
            wanted = parameter.dtype or placeholders.setdefault(parameter.ctype, x.dtype)
            if x.dtype != wanted:
                raise TypeError(f"Type is mismatched. {parameter.name} {x.dtype} {wanted}")
    parameters = (*kernel.in_params, *kernel.out_params)
    return [p.dtype or placeholders[p.ctype] for p in parameters], placeholders


def _variables(parameters):
    return [(parameter.ctype, parameter.name) for parameter in parameters]


def corrections():
    """Every elementwise kernel that the backend can make."""
    found = {}
    tables = [(cupy, _corrections.UFUNCS), (cupyx.scipy.special, _corrections.SPECIAL)]
    for module, table in tables:
        for name, correction in table.items():
            corrected = _corrections.Corrected(cupy, getattr(module, name), name, correction)
            for code in correction.dtypes:
                for other in "il" if name == "ldexp" else code:
                    types = [np.dtype(code), np.dtype(other)][: corrected.nin]
                    kernel = corrected.kernel(corrected.loop(types))
                    found[kernel.name] = kernel
    return list(found.values())


def _elementwise(kernel, placeholders):
    variables = _variables(kernel.in_params), _variables(kernel.out_params)
    return _loop(kernel.name, placeholders, *variables, kernel.operation)


@functools.cache
def _all_corrections():
    return _build(_corrections.preamble() + "".join(_elementwise(k, {}) for k in corrections()))


def run_elementwise(kernel, *inputs):
    dtypes, placeholders = bind_types(kernel, inputs)
    if kernel.preamble == _corrections.preamble():
        library = _all_corrections()
    else:
        library = _build(kernel.preamble + _elementwise(kernel, placeholders))
    if not any(isinstance(x, np.ndarray) for x in inputs):
        raise ValueError("Loop size is undecided.")
    inputs = [np.asarray(x, dtype) for x, dtype in zip(inputs, dtypes, strict=False)]
    (result,) = _launch(library[kernel.name], inputs, dtypes[kernel.nin :])
    return result


def run_reduction(kernel, *inputs, axis):
    """Reduce the last axis, one element after another."""
    assert axis == -1
    dtypes, placeholders = bind_types(kernel, inputs)
    inputs = np.broadcast_arrays(*inputs)
    *shape, length = inputs[0].shape
    ((kind, name),) = _variables(kernel.out_params)
    body = f"""
        static {kernel.reduce_type} a;
        const long _length = *(long *)_arrays[{kernel.nin + 1}];
        if (_i % _length == 0) a = {kernel.reduce_type}({kernel.identity});
        {kernel.reduce_type} b = {kernel.map_expr};
        a = {kernel.reduce_expr};
        {kind} &{name} = (({kind} *)_arrays[{kernel.nin}])[_i / _length];
        {kernel.post_map_expr}"""
    code = kernel.preamble + _loop("run", placeholders, _variables(kernel.in_params), [], body)
    arrays = [*map(np.ascontiguousarray, inputs), np.empty(shape, dtypes[-1]), np.array(length)]
    addresses = (ctypes.c_void_p * len(arrays))(*(x.ctypes.data for x in arrays))
    _build(code).run(ctypes.c_long(arrays[0].size), addresses)
    return arrays[-2]


def run_raw(kernel, grid, block, arguments):
    """Run a kernel that has no barriers, one thread after another. Arrays pass their addresses."""
    kinds = [f"{c_type(x.dtype)} {'*' * isinstance(x, np.ndarray)}" for x in arguments]
    values = ", ".join(f"*({kind} *)_arguments[{i}]" for i, kind in enumerate(kinds))
    library = _build(f"""
        #define __global__
        static struct {{ unsigned x; }} blockIdx, blockDim, threadIdx;
        {kernel.code}
        extern "C" void run(unsigned blocks, unsigned threads, void **_arguments) {{
            for (blockIdx.x = 0, blockDim.x = threads; blockIdx.x < blocks; blockIdx.x++)
                for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) {kernel.name}({values});
        }}""")
    held = [np.array(x.ctypes.data if isinstance(x, np.ndarray) else x) for x in arguments]
    library.run(*grid, *block, (ctypes.c_void_p * len(held))(*(x.ctypes.data for x in held)))
