"""NVRTC compiles the backend's eager kernels, in the source that CuPy makes of them."""

import numpy as np
import pytest

from pullback_cupy import CupyBackend, _convolution, _corrections

cupy = pytest.importorskip("cupy")

from cupy._core import _carray, _kernel, _reduction, core  # noqa: E402

from devices.cupy_kernels import corrections  # noqa: E402

ARRAY, INDEXER, SCALAR = 1, 2, 3  # CuPy's kinds of argument


def array_of(dtype):
    return _kernel._ArgInfo(ARRAY, cupy.ndarray, np.dtype(dtype), 2, False, True)


def compile_for_a_gpu(sources, options):
    nvrtc = cupy.cuda.nvrtc
    try:
        nvrtc.getVersion()
    except RuntimeError:
        pytest.skip("NVRTC is not installed")
    headers = [f"#include <{name}>" for name in core._cupy_header_list]
    include = core._get_header_dir_path()
    folders = [include, *(f"{include}/cupy/_cccl/{x}" for x in ("thrust", "libcudacxx"))]
    options = [*options, "-ftz=true", "-arch=sm_90", *(f"-I{folder}" for folder in folders)]
    program = nvrtc.createProgram("\n".join([*headers, *sources]), "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, options)
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    assert nvrtc.getCUBIN(program) and not nvrtc.getProgramLog(program).strip()
    return nvrtc.getPTX(program).decode()


def test_the_corrections():
    kernels, sources = corrections(), [_corrections.preamble()]
    indexer = _kernel._ArgInfo(INDEXER, _carray.Indexer, None, 2, True, True)
    for kernel in kernels:
        arguments = (*(array_of(p.dtype) for p in kernel.params[:-1]), indexer)
        sources.append(
            _kernel._get_elementwise_kernel_code(
                arguments, _kernel._TypeMap(()), kernel.params, kernel.operation, kernel.name, ""
            )
        )
    ptx = compile_for_a_gpu(sources, _corrections.OPTIONS)
    assert all(f".entry {kernel.name}(" in ptx for kernel in kernels)


@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_the_dot_product_of_convolve(dtype):
    dot = CupyBackend().namespace._dot
    indexer = _kernel._ArgInfo(INDEXER, _carray.Indexer, None, 2, True, True)
    stride = _kernel._ArgInfo(SCALAR, cupy._core._scalar.CScalar, np.dtype("i4"), 0, True, True)
    source = _reduction._ReductionKernel_get_cached_function_code(
        *(dot.nin, dot.nout, dot._params, (*[array_of(dtype)] * 3, indexer, indexer, stride)),
        _kernel._TypeMap((("T", np.dtype(dtype)), ("IndexT", np.dtype("i4")))),
        *(dot.name, 512, dot.reduce_type, dot.identity),
        *(dot.map_expr, dot.reduce_expr, dot.post_map_expr, dot.preamble, dot.options),
    )
    assert f".entry {dot.name}(" in compile_for_a_gpu([source], dot.options)


@pytest.mark.parametrize("variant", [(2, "float32", "int"), (3, "complex128", "long long")])
def test_convolution(variant):
    ptx = compile_for_a_gpu([_convolution.source(*variant)], _convolution.OPTIONS)
    assert ".entry pullback_conv(" in ptx and ".local" not in ptx  # its arrays are registers
