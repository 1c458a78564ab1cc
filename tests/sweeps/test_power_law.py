"""The fit of a power law with an offset, on curves whose law is known."""

import json
import math

import numpy as np
import pytest
from scipy.optimize import curve_fit

from iclab import (
    Experiment,
    InputError,
    SweepWarning,
    fit_power_laws,
    plot_sweep,
    sweep,
)
from iclab._sweeps.power_law import fit_power_law

X = np.geomspace(1, 300, 10)
POWER = 0.1 + 2 * X**-0.7
BENT = {
    "exponential": 0.1 + 2 * np.exp(-X / 20),
    "peak": POWER + 0.5 * np.exp(-2 * np.log(X / 20) ** 2),
}
NOISES = ["unknown", "stated", "by seed"]


def noisy_fit(rng, truth, noise):
    """Fit points that are each about 2% off."""
    if noise == "unknown":
        return fit_power_law(X, truth * (1 + 0.02 * rng.standard_normal(len(X))))
    errors = 0.04 * rng.standard_normal((len(X), 4))
    if noise == "by seed":  # Each seed's curve wanders as a whole.
        errors = errors.cumsum(axis=0) / 3 + 0.04 * rng.standard_normal(4)
    seeds = truth[:, None] * (1 + errors)
    stderrs = seeds.std(axis=1, ddof=1) / 2
    by_seed = seeds if noise == "by seed" else None
    return fit_power_law(X, seeds.mean(axis=1), stderrs, by_seed)


@pytest.mark.parametrize("exponent", [-1.3, 0.02, 0.7, 3])
def test_an_exact_law_is_recovered(exponent):
    law = fit_power_law(X, 0.1 + 2 * X**-exponent, np.zeros(len(X)))
    assert (law.exponent, law.scale, law.offset) == pytest.approx(
        (exponent, 2, 0.1), rel=1e-3
    )
    assert not law.bends


def test_the_fit_is_that_of_a_general_least_squares_solver():
    y = POWER * (1 + 0.02 * np.random.default_rng(0).standard_normal(len(X)))
    wanted, _ = curve_fit(lambda x, b, a, c: c + a * x**-b, X, y, (1, 1, 0), sigma=y)
    law = fit_power_law(X, y)
    assert (law.exponent, law.scale, law.offset) == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize("noise", NOISES)
def test_the_interval_covers_the_exponent_and_a_true_law_rarely_bends(noise):
    rng = np.random.default_rng(0)
    laws = [noisy_fit(rng, POWER, noise) for _ in range(200)]
    covered = np.mean([law.exponent_low <= 0.7 <= law.exponent_high for law in laws])
    assert covered > 0.95 - 3 * math.sqrt(0.95 * 0.05 / len(laws))
    bent = np.mean([law.bends for law in laws])
    assert bent < 0.01 + 3 * math.sqrt(0.01 * 0.99 / len(laws))
    # An interval that is merely wide would cover it too.
    width = np.median([law.exponent_high - law.exponent_low for law in laws])
    assert width < 2 * 4 * np.std([law.exponent for law in laws])


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("shape", BENT)
def test_a_curve_that_is_no_power_law_bends(shape, noise):
    rng = np.random.default_rng(0)
    assert all(noisy_fit(rng, BENT[shape], noise).bends for _ in range(10))


def test_a_part_of_a_bent_curve_can_be_fitted():
    """With unlimited data, the excess of linear attention falls as 1/α."""
    experiment = Experiment(kappa="inf", tau="inf")
    table = sweep(experiment, {"alpha": "log:0.01:10000:19"}, "asymptotic")
    with pytest.warns(SweepWarning, match="bends too much"):
        assert fit_power_laws(table)["bends"].item()
    tail = fit_power_laws(table, xlim=(100, None)).iloc[0]
    assert (tail["bends"], tail["points"]) == (False, 7)
    assert tail["exponent"] == pytest.approx(1, abs=0.01)
    assert tail["offset"] == pytest.approx(experiment.train.noise_var, rel=0.01)
    (note,) = plot_sweep(table, fit="power", xlim=(100, None)).axes[0].texts
    assert note.get_text().startswith(f"{tail['exponent']:.2f} (")


def test_collect_fits_each_curve_and_says_which_are_too_short(cli, tmp_path):
    experiment = Experiment(kappa="inf", tau="inf")
    sweep(experiment, {"alpha": "log:100:10000:6"}, "asymptotic", out=tmp_path)
    short = experiment.replace(noise_var=1)
    sweep(short, {"alpha": [1, 2]}, "asymptotic", out=tmp_path)
    outcome = cli("collect --fit power --json", tmp_path)
    fits = {fit["noise_var"]: fit for fit in json.loads(outcome.out)}
    assert fits[0.01]["exponent"] == pytest.approx(1, abs=0.01)
    assert (fits[1]["exponent"], fits[1]["points"]) == (None, 2)
    assert "needs 5 points" in outcome.err
    assert "exponent_low" in cli("collect --fit power", tmp_path).out


def test_a_fit_needs_numbers_along_the_bottom():
    table = sweep(Experiment(), {"task": "linear,relu"}, "asymptotic")
    with pytest.raises(InputError, match="needs numbers"):
        fit_power_laws(table)
