import re
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pullback as pb
import pytest


class FourPrimitives(pb.ArrayAPIBackend):
    name = "bare"
    library = jnp
    array_type = jax.Array

    def scatter_add(self, array, positions, values):
        return array.at[positions].add(values)

    @pb.hookimpl
    def pullback_backends(self):
        return [self]


@pytest.fixture
def bare():
    name = pb.register_plugin(backend := FourPrimitives())
    yield backend
    pb.unregister_plugin(name)


@pytest.mark.parametrize("device", ["jax:0", "bare:0"])
def test_a_custom_op_written_in_jax_has_a_third_derivative(device, request):
    if device == "bare:0":
        request.getfixturevalue("bare")

    @pb.op
    def tanh(x):
        assert isinstance(x, jax.Array)
        return jnp.tanh(x)

    tanh.backward(x=lambda g, out: g * (1 - out * out))
    with jax.enable_x64(device == "bare:0"):
        third = pb.grad(pb.grad(pb.grad(tanh)))(pb.tensor(0.5, device=device))
        assert (third.device, third.dtype) == (device, np.float64)
        y = np.tanh(0.5)
        assert third.item() == pytest.approx(2 * (1 - y * y) * (3 * y * y - 1), 1e-12)


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
def test_narrowing_to_32_bits_is_an_error(bare):
    with pytest.raises(pb.errors.DeviceError, match=r"gave float32 .* float64.*library_context"):
        pb.tensor([0.1], device="bare")
    (check,) = [x for x in pb.testing.checks(bare) if x.name == "library_context"]
    with pytest.raises(AssertionError, match="narrows float64"):
        check()


def test_a_gradient_is_jaxs_own():
    w = jnp.linspace(-1, 2, 6).reshape(2, 3)
    found = pb.grad(lambda w: pb.special.erf(pb.tanh(w) @ w.T).sum())(w)
    expected = jax.grad(lambda w: jax.scipy.special.erf(jnp.tanh(w) @ w.T).sum())(w)
    assert found.device == "jax:0" and isinstance(found.native(), jax.Array)
    np.testing.assert_allclose(found.native(), expected, 1e-4, strict=True)


def test_the_programs_own_jax_keeps_its_dtypes():
    assert (pb.ones(2, device="jax") / 3).tolist() == [1 / 3] * 2
    assert jnp.ones(2).dtype == np.float32


def test_an_array_that_jax_traces_is_refused():
    with pytest.raises(pb.errors.TrackingError, match="tracing"):
        jax.grad(lambda x: pb.tensor(x).native())(1.0)


@pytest.mark.parametrize("function", [pb.linalg.inv, pb.linalg.cholesky])
def test_a_failed_factorisation_is_an_error_and_not_nan(function):
    with pytest.raises(np.linalg.LinAlgError):
        function(pb.zeros((2, 2), device="jax"))


def test_a_program_that_stays_on_numpy_does_not_import_jax():
    code = "import sys, pullback as pb; pb.ones(2, device='auto').sum(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "pullback_jax" in modules and "jax" not in modules


def test_the_digits_example_trains_to_the_cpus_losses(capsys):
    train = runpy.run_path(str(Path(__file__).parents[2] / "digits.py"))["train"]

    def figures(device):
        with pb.device(device):
            train(epochs=3, seed=0)
        text = capsys.readouterr().out
        assert f"on {device}" in text
        losses = [float(x) for x in re.findall(r"loss (\S+)", text)]
        return losses, float(re.search(r"accuracy: (.+)%", text)[1])

    (losses, accuracy), (on_cpu, accuracy_on_cpu) = figures("jax:0"), figures("cpu")
    assert len(losses) == 3 and losses == pytest.approx(on_cpu, abs=2e-4)  # of four decimals
    assert accuracy == accuracy_on_cpu > 90


def test_the_four_primitives_give_indexing_writes_and_views(bare):
    with jax.enable_x64():
        checks = pb.testing.checks(bare)
        chosen = [x for x in checks if x.label.startswith("core-") and x.name == "agreement"]
        assert len(chosen) >= 20
        for check in chosen:
            check()


def test_the_preflight_finds_nothing_lacking():
    """`pullback check jax --quick` goes on to every op, each of which JAX has to compile."""
    (preflight,) = [x for x in pb.testing.checks("jax", strict=True) if x.subject == "preflight"]
    preflight()
