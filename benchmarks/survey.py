"""How much of PyPI differentiates unedited: three documented calls of each of ten packages.

python benchmarks/survey.py [--without] [--trace] [package or call ...]

`tox -e survey` installs the packages and runs it. A call is right if its value is the package's
own, and its gradient by `pb.grad` and by `backward` agrees with central differences. `--without`
leaves `pb.adopt` out. The packages and the calls were chosen before any was tried, so do not
exchange one that fails.
"""

import argparse
import contextlib
import importlib
import sys
import traceback
import warnings

import numpy as np

import pullback as pb

TARGET = 27
CALLS = {}


def call(package, *point, step=1e-6):
    """Register `f(package, *numbers)`, to be differentiated at `point`."""

    def register(f):
        CALLS[f.__name__] = package, f, np.array(point, float), step
        return f

    return register


# Solar energy


@call("pvlib", 30, 170, 800)
def plane_of_array_irradiance(pvlib, tilt, azimuth, dni):
    sky = {"ghi": 700.0, "dhi": 120.0, "dni_extra": 1367.0, "model": "perez", "airmass": 1.3}
    return pvlib.irradiance.get_total_irradiance(tilt, azimuth, 40.0, 150.0, dni, **sky)[
        "poa_global"
    ]


@call("pvlib", 5.5, 0.4, 1.9)
def maximum_power_point(pvlib, photocurrent, series_resistance, thermal_voltage):
    curve = pvlib.pvsystem.singlediode(
        photocurrent, 2e-9, series_resistance, 300.0, thermal_voltage, method="brentq"
    )
    return curve["p_mp"]


@call("pvlib", 0.1, 1.4)
def clear_sky(pvlib, aerosol_depth, water):
    elevation = np.array([10.0, 35.0, 60.0])
    return pvlib.clearsky.simplified_solis(elevation, aerosol_depth, water)["ghi"].sum()


# The thermodynamics of water


@call("iapws", 3, 700)
def steam_enthalpy(iapws, pressure, temperature):
    return iapws.IAPWS97(P=pressure, T=temperature).h


@call("iapws", 3, 500)
def temperature_from_enthalpy(iapws, pressure, enthalpy):
    return iapws.IAPWS97(P=pressure, h=enthalpy).T


@call("iapws", 300, 0.1, 0.035, step=1e-5)
def sea_water_density(iapws, temperature, pressure, salinity):
    return iapws.SeaWater(T=temperature, P=pressure, S=salinity).rho


# Finance


@call("numpy_financial", 0.006, 200_000)
def mortgage_payment(npf, rate, principal):
    return npf.pmt(rate, 12 * 15, principal)


@call("numpy_financial", 39, 59)
def internal_rate_of_return(npf, first, second):
    return npf.irr([-100, first, second, 55, 20])


@call("numpy_financial", 450, 3500)
def interest_rate(npf, payment, present):
    return npf.rate(10, -payment, present, 0)


# Robotics

SCREWS = np.array([[0, 0, 1, 4, 0, 0], [0, 0, 0, 0, 1, 0], [0, 0, -1, -6, 0, -0.1]]).T
HOME = np.array([[-1, 0, 0, 0], [0, 1, 0, 6], [0, 0, -1, 2], [0, 0, 0, 1]])


@call("modern_robotics", 1.5, 3, 2.9)
def forward_kinematics(mr, *angles):
    return mr.FKinSpace(HOME, SCREWS, list(angles))[:3, 3].sum()


@call("modern_robotics", 0.2, 1.1, 0.1)
def manipulability(mr, *angles):
    jacobian = mr.JacobianSpace(SCREWS, list(angles))
    return np.linalg.det(jacobian.T @ jacobian)


@call("modern_robotics", 0.1, 0.4, 0.7)
def inverse_dynamics(mr, *angles):
    links = [mr.RpToTrans(np.eye(3), [0.1 * i, 0.2, 0.3]) for i in range(4)]
    inertias = [np.diag([0.1, 0.2, 0.3, mass, mass, mass]) for mass in (3.7, 8.4, 2.3)]
    motion = list(angles), [0.1, 0.2, 0.3], [2, 1.5, 1]
    return mr.InverseDynamics(*motion, [0, 0, -9.8], np.ones(6), links, inertias, SCREWS).sum()


# Geodesy


@call("pymap3d", 42.002, -81.997, 1100)
def look_angles(pm, latitude, longitude, height):
    azimuth, elevation, distance = pm.geodetic2aer(latitude, longitude, height, 42, -82, 200)
    return azimuth + elevation + distance / 100


@call("pymap3d", 660_675, -4_700_948, 4_245_738)
def geodetic_coordinates(pm, x, y, z):
    latitude, longitude, height = pm.ecef2geodetic(x, y, z)
    return latitude + longitude + height / 1e5


@call("pymap3d.vincenty", 40, -75)
def geodesic_distance(vincenty, latitude, longitude):
    return vincenty.vdist(latitude, longitude, 51.5, -0.1)[0]


# Control theory


@call("control", 0.4, 2)
def step_response(ct, damping, stiffness):
    system = ct.ss([[0, 1], [-stiffness, -damping]], [[0], [1]], [[1, 0]], 0)
    return ct.step_response(system, np.linspace(0, 5, 20)).outputs.sum()


@call("control", 3, 0.5)
def closed_loop_gain(ct, gain, lag):
    return abs(ct.feedback(ct.tf([gain], [lag, 1, 0]), 1)(2j))


@call("control", 2, 0.5)
def optimal_regulator(ct, state_cost, input_cost):
    gain, _, _ = ct.lqr([[0, 1], [0, -0.2]], [[0], [1]], np.diag([state_cost, 1]), input_cost)
    return gain.sum()


# Colour science


@call("colour", 0.45, 0.3, 0.2)
def colour_difference(colour, *rgb):
    lab = colour.XYZ_to_Lab(colour.sRGB_to_XYZ(list(rgb)))
    return colour.delta_E(lab, [50, 10, 25], method="CIE 2000")


@call("colour", 19.01, 20, 31.78)
def colour_appearance(colour, *xyz):
    seen = colour.XYZ_to_CIECAM02(list(xyz), [95.05, 100, 108.88], 318.31, 20)
    return seen.J + seen.C


@call("colour", 5000)
def blackbody_chromaticity(colour, temperature):
    return colour.XYZ_to_xy(colour.sd_to_XYZ(colour.sd_blackbody(temperature)))[0]


# Cosmology


def universe(cosmology, matter, hubble):
    settings = {"Ob0": 0.049, "sigma8": 0.81, "ns": 0.96, "persistence": "", "interpolation": False}
    return cosmology.setCosmology("own", flat=True, H0=hubble, Om0=matter, **settings)


@call("colossus.cosmology.cosmology", 0.31, 67.7)
def luminosity_distance(cosmology, matter, hubble):
    return universe(cosmology, matter, hubble).luminosityDistance(1.0)


@call("colossus.cosmology.cosmology", 0.31, 67.7)
def transfer_function(cosmology, matter, hubble):
    k = np.array([0.01, 0.1, 1.0])
    return cosmology.power_spectrum.modelEisenstein98(k, hubble / 100, matter, 0.049, 2.7255).sum()


@call("colossus.halo.profile_nfw", 1e12, 10)
def halo_surface_density(nfw, mass, concentration):
    universe(importlib.import_module("colossus.cosmology.cosmology"), 0.31, 67.7)
    profile = nfw.NFWProfile(M=mass, c=concentration, z=0.0, mdef="vir")
    return profile.surfaceDensity(np.array([5.0, 100.0])).sum()


# Neuroscience

TIMES = np.arange(400) / 200
SIGNAL = np.sin(2 * np.pi * 10 * TIMES) + 0.3 * np.cos(2 * np.pi * 31 * TIMES)


def recording(drift, harmonic):
    return SIGNAL * (1 + drift * TIMES) + harmonic * np.sin(2 * np.pi * 12 * TIMES)


@call("neurodsp.filt", 0.2, 0.5)
def band_pass(filt, *shape):
    return np.nansum(filt.filter_signal(recording(*shape), 200, "bandpass", (8, 14)) ** 2)


@call("neurodsp.spectral", 0.2, 0.5)
def power_spectrum(spectral, *shape):
    return spectral.compute_spectrum(recording(*shape), 200, method="welch")[1][8:14].sum()


@call("neurodsp.timefrequency", 0.2, 0.5)
def amplitude_envelope(timefrequency, *shape):
    return np.nanmean(timefrequency.amp_by_time(recording(*shape), 200))


# Structural engineering


def portal_frame(pynite, width=240.0, inertia=150.0, load=-0.02):
    frame = pynite.FEModel3D()
    for name, x, y in [("A", 0, 0), ("B", 0, 144), ("C", width, 144), ("D", width, 0)]:
        frame.add_node(name, x, y, 0)
    frame.add_material("steel", 29_000, 11_200, 0.3, 2.8e-4)
    frame.add_section("section", 20, 100, inertia, 250)
    for ends in ("AB", "BC", "DC"):
        frame.add_member(ends, *ends, "steel", "section")
    for foot in "AD":
        frame.def_support(foot, *[True] * 6)
    frame.add_node_load("B", "FX", 5)
    frame.add_member_dist_load("BC", "Fy", load, load)
    return frame


@call("Pynite", 240, 150)
def frame_sway(pynite, width, inertia):
    frame = portal_frame(pynite, width, inertia)
    frame.analyze_linear(sparse=False)
    return frame.nodes["B"].DX["Combo 1"]


@call("Pynite", 150, -0.02)
def support_reaction(pynite, inertia, load):
    frame = portal_frame(pynite, inertia=inertia, load=load)
    frame.analyze()
    return frame.nodes["A"].RxnMZ["Combo 1"]


@call("Pynite", 240, -0.02)
def bending_moment(pynite, width, load):
    frame = portal_frame(pynite, width, load=load)
    frame.analyze_linear(sparse=False)
    return frame.members["BC"].moment("Mz", 100)


def by_backward(f, point):
    x = pb.tensor(point, requires_grad=True)
    value = f(x)
    value.backward()
    return value.detach(), x.grad


def judge(name, adopting, trace):
    """Give "right", "error" or "WRONG", and the reason."""
    package, function, point, step = CALLS[name]
    module = importlib.import_module(package)
    block = pb.adopt(package.partition(".")[0], __name__) if adopting else contextlib.nullcontext()

    def f(x):
        return function(module, *x)

    def central(d):
        return (f(point + d) - f(point - d)) / (2 * d.sum())

    value = f(point)
    slopes = np.ravel([(4 * central(d) - central(2 * d)) / 3 for d in np.diag(step * abs(point))])
    try:
        with block:
            answers = pb.value_and_grad(f)(point), by_backward(f, point)
    except Exception as error:
        if trace:
            traceback.print_exc()
        return "error", f"{type(error).__name__}: {error}"
    noise = 1e-8 * abs(slopes * point).max() / abs(point)
    for got, gradient in answers:
        if not np.allclose(got, value, rtol=1e-7, atol=0):
            return "WRONG", f"the value is {got}, and not {value}"
        if not np.allclose(gradient, slopes, rtol=1e-4, atol=noise):
            return "WRONG", f"the gradient is {gradient}, and not {slopes}"
    return "right", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("only", nargs="*", help="packages or calls")
    parser.add_argument("--without", action="store_true", help="do not adopt")
    parser.add_argument("--trace", action="store_true", help="show each error's traceback")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    warnings.simplefilter("default", pb.errors.AdoptionWarning)
    verdicts = []
    for name, (package, *_) in CALLS.items():
        package = package.partition(".")[0]
        if not options.only or {name, package} & {*options.only}:
            verdict, reason = judge(name, not options.without, options.trace)
            verdicts.append(verdict)
            print(f"{verdict:6}{package:17}{name:27}{reason[:300]}".rstrip(), flush=True)
    right, errors, wrong = map(verdicts.count, ("right", "error", "WRONG"))
    print(f"{right} of {len(verdicts)} right, {errors} errors, {wrong} silently wrong")
    return int(not options.without and (wrong > 0 or errors > len(CALLS) - TARGET))


if __name__ == "__main__":
    sys.exit(main())
