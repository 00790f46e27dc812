"""The table of SciPy functions. Select as in `-k linalg.solve`.

Every row is held to SciPy's values and to two orders of finite differences, and a sample of them
to each other check. `pullback check scipy`, which `tox -e table` runs, leaves nothing out.
"""

import importlib
import inspect
import zlib
from pathlib import Path

import numpy as np
import pytest

import pullback as pb
from pullback.testing._checks import CHECKS, applies
from pullback.testing._gradients import ROUNDING, RTOL, STEP, products, random_like
from pullback.testing._planning import _labelled
from pullback.testing._trial import Trial, tensors
from pullback_scipy import _listing
from pullback_scipy._table import _row, cases_by_module
from pullback_scipy._unsupported import refuses

TRIALS = {
    label: Trial(case, min(case._order, 2))
    for module, cases in cases_by_module().items()
    if module != "solvers"  # which are slow, and have tests of their own
    for label, case in _labelled(cases).items()
}
if np.lib.NumpyVersion(pytest.importorskip("scipy").__version__) < "1.17.0":
    # Ours do as SciPy 1.17's, for inputs that older ones refused or got wrong.
    CHANGED = {"linalg.toeplitz-2", "sparse.linalg.spsolve_triangular-1", "special.comb-2"}
else:
    CHANGED = set()
TRIALS = {label: trial for label, trial in TRIALS.items() if label not in CHANGED}
ONE_IN = {"values": 1, "derivatives": 20, "dtypes": 6, "jit": 40, "transforms": 40, "vmap": 30}
MODULES = {module.__name__.removeprefix("pullback_"): module for module in _listing.modules()}


def is_sampled(label, check):
    """By a hash, so that a new row does not change which checks the others get."""
    return zlib.crc32(f"{label} {check}".encode()) % ONE_IN.get(check, 10) == 0


@pytest.mark.parametrize(
    ("label", "check"),
    [
        (label, check)
        for label, trial in TRIALS.items()
        for check in CHECKS
        if applies(check, trial, "cpu") and is_sampled(label, check)
    ],
)
def test_row(label, check):
    with pb.device("cpu"):
        CHECKS[check](TRIALS[label])


@pytest.mark.parametrize("label", [label for label, trial in TRIALS.items() if trial.varied])
def test_two_orders_along_a_line(label):
    """It takes three gradients, where the check "derivatives" takes some for each input."""
    trial, rng = TRIALS[label], np.random.default_rng(0)
    step, tolerance = STEP * trial.tolerance**0.5, RTOL * trial.tolerance

    def same(found, expected, size):
        allowed = tolerance * np.linalg.norm(expected) + ROUNDING / step * size * trial.tolerance
        assert abs(found.sum() - expected.sum()) <= allowed

    with pb.device("cpu"):
        function, points = trial.at(tensors(trial.draw()))
        line = [random_like(rng, x) for x in points]
        (ahead, pull_ahead), (behind, pull_behind) = (
            pb.vjp(function, *(x + t * u for x, u in zip(points, line, strict=True)))
            for t in (step, -step)
        )
        heads, across = ([random_like(rng, x) for x in xs] for xs in (ahead, points))
        gradients = pull_ahead(heads), pull_behind(heads)
        values = [products(heads, ys) for ys in (ahead, behind)]
        slope = sum(products(line, gs) for gs in gradients) / 2
        same(slope, (values[0] - values[1]) / (2 * step), abs(values[0]).sum())
        if trial.order > 1:
            _, pull = pb.vjp(lambda *xs: list(pb.vjp(function, *xs)[1](heads)), *points)
            slopes = [products(across, gs) for gs in gradients]
            curvature = products(line, pull(across))
            same(curvature, (slopes[0] - slopes[1]) / (2 * step), abs(slopes[0]).sum())


@pytest.mark.skipif(bool(CHANGED), reason="this SciPy cannot serve as every reference")
def test_every_exported_name_has_a_row(monkeypatch):
    called, member = set(), _row._member

    def noted(module, name):
        called.add(f"{module}.{name}")
        return member(module, name)

    monkeypatch.setattr(_row, "_member", noted)
    for trial in TRIALS.values():
        if trial.case._reference:
            trial.reference(*trial.draw())
    exported = {
        f"{name}.{member}"
        for name, module in MODULES.items()
        for member, value in _listing.exported(module).items()
        if callable(value) and not (inspect.isclass(value) and issubclass(value, Exception))
        if value is not getattr(pb.special, member, None)  # which the table of ops has
    }
    assert sorted(exported - called) == []


def positional_names(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]


@pytest.mark.parametrize("name", MODULES)
def test_names_and_the_order_of_arguments_are_scipys(name):
    scipys = importlib.import_module(name)
    for member, ours in _listing.exported(MODULES[name]).items():
        theirs = getattr(scipys, member)
        if not isinstance(theirs, np.ufunc) and not hasattr(ours, "nin"):  # nor is ours a ufunc
            pairs = zip(positional_names(ours), positional_names(theirs), strict=False)
            assert [(a, b) for a, b in pairs if a != b] == [], member


def test_the_manual_lists_what_the_modules_export():
    page = Path(__file__).parents[2] / "docs" / "scipy-functions.md"
    assert page.read_text().strip() == _listing.render(), (
        "run: python -m pullback_scipy._listing > docs/scipy-functions.md"
    )


def test_a_refused_argument_takes_only_its_default():
    @refuses("workers", mode="Pad the input first.")
    def blur(x, mode="same", *, workers=None):
        return x

    assert blur(1) == blur(1, "same", workers=None) == 1
    with pytest.raises(NotImplementedError, match=r"blur does not support mode='wrap'.*Pad the"):
        blur(1, "wrap")
    with pytest.raises(NotImplementedError, match=r"workers=\.\.\. for tensors. Leave it out"):
        blur(1, workers=np.ones(2))
