import pytest

from support.examples import number_after


def test_a_gpu_learns_as_the_cpu_does(run_example, gpu):
    there, here = (run_example("digits", "--epochs", 1, "--device", name) for name in (gpu, "cpu"))
    assert f"on {gpu}" in there
    assert number_after("loss", there) == pytest.approx(number_after("loss", here), rel=1e-2)
