"""Design an anti-reflection coating, by optimising through the unedited `tmm` package.

Run `python examples/coating.py [plot.png]`. It needs tmm, SciPy and matplotlib.
"""

import sys

import numpy as np
import tmm
from matplotlib.figure import Figure
from scipy.optimize import minimize

import pullback as pb

AIR, FLUORIDE, TANTALA, GLASS = 1.0, 1.38, 2.1, 1.52
INDICES = [AIR, FLUORIDE, TANTALA, FLUORIDE, TANTALA, GLASS]
BAND = (420, 680)
"""In nanometres, as every length is."""


def spectrum(depths, wavelengths, indices=INDICES):
    """The reflectance at normal incidence. Nothing here or in `tmm` knows of pullback."""
    layers = [np.inf, *depths, np.inf]
    return np.array([tmm.coh_tmm("s", indices, layers, 0, each)["R"] for each in wavelengths])


def main(path="coating.png", samples=9, iterations=60):
    @pb.adopt(tmm)
    def loss(depths):
        return np.log(np.mean(spectrum(100 * depths, np.linspace(*BAND, samples))))

    start = np.array([100.0, 100, 30, 20])
    fit = minimize(
        pb.value_and_grad(loss),
        start / 100,
        jac=True,
        bounds=[(0.05, 3)] * len(start),
        options={"maxiter": iterations},
    )
    depths = 100 * fit.x

    wavelengths = np.linspace(380, 760, 96)
    in_band = (BAND[0] <= wavelengths) & (wavelengths <= BAND[1])
    curves = {
        "bare glass": spectrum([], wavelengths, [AIR, GLASS]),
        "one quarter-wave layer": spectrum(
            [550 / 4 / FLUORIDE], wavelengths, [AIR, FLUORIDE, GLASS]
        ),
        "first guess": spectrum(start, wavelengths),
        "optimised": spectrum(depths, wavelengths),
    }
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.axvspan(*BAND, color="0.93")
    for label, curve in curves.items():
        axes.plot(wavelengths, 100 * curve, label=label)
        print(f"Mean reflectance in the band, {label}: {100 * curve[in_band].mean():.2f}%")
    axes.set(title="Four layers on glass", xlabel="wavelength (nm)", ylabel="reflectance (%)")
    axes.set_ylim(0, 6)
    axes.legend()
    figure.savefig(path)
    print(f"Depths after {fit.nit} iterations: {depths.round(1)} nm. Saved {path}.")
    return curves["optimised"][in_band].mean()


if __name__ == "__main__":
    main(*sys.argv[1:2])
