"""Packages from PyPI, which nobody has edited."""

from concurrent.futures import ThreadPoolExecutor

import fluids
import numpy as np
import tmm
from filterpy import kalman

import pullback as pb
from adopt.checking import check


def test_a_thin_film():
    def reflectance(x):
        depths = [np.inf, 100 * x[0], 300 * x[1], np.inf]
        return tmm.coh_tmm("s", [1, 2.2, 3.3 + 0.3j, 1], depths, 0.2, 700)["R"]

    check(reflectance, tmm)


def test_a_kalman_filter():
    def misfit(x):
        k, total = kalman.KalmanFilter(2, 1), 0
        k.F, k.H = np.array([[1.0, 1], [0, 1]]), np.array([[1.0, 0]])
        for z in np.sin(np.linspace(0, 5, 7)):
            k.predict(Q=x[0])
            k.update(z, R=x[1])
            total += (k.y**2 / k.S + np.log(k.S)).sum()
        return total

    check(misfit, kalman)


def test_friction_in_a_pipe():
    check(lambda x: fluids.friction.friction_factor(1e5 * x[0], 1e-4 * x[1]), fluids)


def test_other_threads_and_later_code_see_numpy():
    zeros = np.zeros

    def made():
        return type(tmm.make_2x2_array(1.0, 2.0, 3.0, 4.0))

    with pb.adopt(tmm), ThreadPoolExecutor(1) as pool:
        assert pool.submit(made).result() is np.ndarray
        assert np.zeros is zeros
    assert made() is np.ndarray
