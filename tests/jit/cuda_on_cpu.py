"""A stand-in for the parts of CuPy and cuBLAS that fused programs use, on the CPU.

It runs the very CUDA source that a GPU would get, so it tests indexing, reductions, barriers and
the choice of graphs. It says nothing of a real driver, or of speed.
"""

import ctypes
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from devices import simulated_cuda
from devices.simulated_cuda import get_current_stream


class CompileException(Exception):
    pass


class Array:
    def __init__(self, host):
        self.host, self.data = host, SimpleNamespace(ptr=host.ctypes.data)


class Gpu:
    """Serves as the module `cupy`, and as the library cuBLAS."""

    def __init__(self):
        simulated_cuda.reset()
        self.launches = 0
        self.idle = {}
        compiler = SimpleNamespace(CompileException=CompileException)
        self.cuda = simulated_cuda.module(alloc=self.alloc, compiler=compiler)
        self.cublas = SimpleNamespace(
            cublasCreate_v2=lambda handle: 0,
            cublasSetStream_v2=lambda handle, stream: setattr(self, "blas_stream", stream),
            cublasSetWorkspace_v2=lambda handle, address, size: 0,
            cublasSgemmStridedBatched=lambda *args: self.gemm(np.dtype("f4"), *args),
            cublasDgemmStridedBatched=lambda *args: self.gemm(np.dtype("f8"), *args),
        )

    def alloc(self, size):
        return Memory(self.idle.setdefault(size, []), size)

    def empty(self, shape, dtype):
        memory = self.alloc(int(np.prod(shape)) * dtype.itemsize)
        array = Array(np.ndarray(shape, dtype, memory.block))
        array.data = memory
        return array

    def enqueue(self, work):
        if get_current_stream().captured is None:
            self.launches += 1
            simulated_cuda.launch()
            work()
        else:
            get_current_stream().captured.append(work)

    def RawModule(self, code, options):
        names = re.findall(r"__global__ void (?:\S+ )?(\w+)\(", code)
        entries = [f'extern "C" void run_{n}(void **a) {{ unpack({n}, a); }}' for n in names]
        header = Path(__file__).with_suffix(".h").read_text(encoding="utf-8")
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            flags = "-std=c++17 -O0 -U_FORTIFY_SOURCE -fcf-protection=none -fno-gnu-unique -w"
            command = ["g++", *flags.split(), "-fPIC", "-shared", "-xc++", "-", "-o", file.name]
            source = "\n".join([header, code, *entries])
            built = subprocess.run(command, input=source, text=True, capture_output=True)
            if built.returncode:
                Path(file.name).touch()
                raise CompileException(built.stderr)
            library = ctypes.CDLL(file.name)

        def get_function(name):
            def launch(grid, block, args):
                across, down = (*grid, 1)[:2]
                assert 0 < across < 2**31 and 0 < down < 2**16 and len(args) <= 512
                packed = b"".join(arg.tobytes() for arg in args)

                def work():
                    assert not library.launch(library[f"run_{name}"], packed, across, down, *block)

                self.enqueue(work)

            return launch

        return SimpleNamespace(get_function=get_function)

    def gemm(self, dtype, handle, transpose_a, transpose_b, m, n, k, alpha, *rest):
        a, b, beta, c, batch = rest[0:3], rest[3:6], rest[6], rest[7:10], rest[10]

        def matrices(address, leading, stride, rows, columns, transposed=False):
            if transposed:
                return matrices(address, leading, stride, columns, rows).mT
            assert leading >= rows and stride >= 0
            first = np.frombuffer((ctypes.c_char * dtype.itemsize).from_address(address), dtype)
            strides = [dtype.itemsize * step for step in (stride, 1, leading)]
            return np.lib.stride_tricks.as_strided(first, (batch, rows, columns), strides)

        def work():
            product = matrices(*a, m, k, transpose_a) @ matrices(*b, k, n, transpose_b)
            out = matrices(*c, m, n)
            out[...] = alpha._obj.value * product + (out if beta._obj.value else 0)

        assert self.blas_stream == get_current_stream().ptr
        self.enqueue(work)


class Memory:
    """Like CuPy's, it goes back to a pool. It starts full of NaNs, and has a guard at its end."""

    def __init__(self, idle, size):
        self.idle, self.size = idle, size
        self.block = idle.pop() if idle else np.empty(size + 64, "u1")
        self.block[:] = 255
        self.ptr = self.block.ctypes.data

    def __del__(self):
        assert (self.block[self.size :] == 255).all(), "a kernel wrote past the end"
        self.idle.append(self.block)
