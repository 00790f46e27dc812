"""NVRTC compiles every kind of generated kernel, which takes no GPU."""

from functools import partial

import numpy as np
import pytest

from jit.cpu_plans import Builder, tanh_and_sum
from jit.cuda_cases import CASES, check_composed_functions, is_for_the_host
from jit.modes import needs_compiler
from jit.plan_interpreter import interpret
from jit.random_programs import LARGE, SMALL, check_random_program
from pullback_cupy._fused._schedule import OPTIONS, Launch, Schedule

pytestmark = needs_compiler


@pytest.fixture(scope="module")
def nvrtc():
    nvrtc = pytest.importorskip("cupy.cuda").nvrtc
    try:
        nvrtc.getVersion()
    except RuntimeError:
        pytest.skip("NVRTC is not installed")
    return nvrtc


def compile_to_ptx(nvrtc, plan):
    schedule, ptx = Schedule(plan), []
    for source in schedule.sources:
        program = nvrtc.createProgram(source, "plan.cu", [], [])
        try:
            nvrtc.compileProgram(program, [*OPTIONS, "--gpu-architecture=sm_90"])
        except nvrtc.NVRTCError:
            pytest.fail(nvrtc.getProgramLog(program))
        assert nvrtc.getCUBIN(program)
        ptx.append(nvrtc.getPTX(program).decode())
        nvrtc.destroyProgram(program)
    for step in schedule.steps:
        assert not isinstance(step, Launch) or f".entry {step.name}(" in ptx[step.module]
    return "".join(ptx)


@pytest.mark.parametrize("case", CASES)
def test_every_kind_of_kernel(nvrtc, case, monkeypatch):
    def compile(builder, *args):
        compile_to_ptx(nvrtc, builder.plan())
        return for_the_cpu(builder, *args)

    for_the_cpu = Builder.compile
    monkeypatch.setattr(Builder, "compile", compile)
    CASES[case]()


@pytest.mark.parametrize("seed", range(5))
def test_random_programs(nvrtc, seed):
    def compile(plan, device):
        if not is_for_the_host(plan):
            compile_to_ptx(nvrtc, plan)

    check_random_program(seed, compile, LARGE if seed % 2 else SMALL)


def test_composed_functions(nvrtc):
    check_composed_functions(lambda plan: compile_to_ptx(nvrtc, plan) and partial(interpret, plan))


def test_a_huge_loop(nvrtc):
    b = tanh_and_sum(np.broadcast_to(np.ones(2, "f4"), (2**32 + 5, 2)))
    x = np.lib.stride_tricks.as_strided(np.ones(1, "f4"), (2**33,), (4,))  # never read
    b.begin(x.shape).reduce("max", b.load(x))
    compile_to_ptx(nvrtc, b.end().plan())


def test_float32_stays_float32_and_is_not_contracted(nvrtc):
    b = Builder().begin((100,))
    x = b.load(np.ones(100, "f4"))
    b.store(b.apply("add", b.apply("multiply", x, x), x))
    assert "fma" not in compile_to_ptx(nvrtc, b.end().plan()).replace("fmad", "")
    b.begin((100,)).store(b.apply("expit", b.apply("tanh", b.load(np.ones(100, "f4")))))
    assert ".f64" not in compile_to_ptx(nvrtc, b.end().plan())
