"""Seeded random experiments over wide ranges, and their simulated errors."""

import hashlib
import json
import math

import numpy as np
from scipy.stats import ortho_group

import iclab

FAMILIES = (
    "plain",
    "link",
    "memory",
    "features",
    "link and memory",
    "noise",
    "shift",
    "link",
)
DIMS = (8, 12, 16, 16, 24, 24, 32, 32)
KERNELS = [
    "exponential:1",
    "exponential:3",
    "exponential:8",
    "ar1:-0.6",
    "powerlaw:1",
    "powerlaw:2",
]
SPECTRA = ["isotropic", "linear", "powerlaw:0.5", "powerlaw:0.9"]
LINKS = {"relu": "relu", "sign": "sign", "tanh": iclab.tasks.SingleIndex(np.tanh)}


def family_of(index):
    return FAMILIES[index % len(FAMILIES)]


def random_setting(draw, index):
    """The settings of an experiment, and a ridge."""
    rng, family = np.random.default_rng([draw, index]), family_of(index)
    dim = int(rng.choice(DIMS))

    def log_uniform(low, high):
        return float(f"{math.exp(rng.uniform(math.log(low), math.log(high))):.3g}")

    def pick(choices):
        return str(rng.choice(choices))

    def long_memory():
        ranges = {
            "constant": (0.02, 0.5),
            "powerlaw": (0.2, 0.8),
            "exponential": (5, 50),
        }
        return f"{(kind := pick([*ranges]))}:{log_uniform(*ranges[kind])}"

    def rotated(low, high):
        basis = ortho_group.rvs(
            dim, random_state=np.random.default_rng(rng.integers(1 << 32))
        )
        return (
            basis * iclab.spectra.PowerLaw(rng.uniform(low, high)).variances(dim)
        ) @ basis.T

    kernel = pick(KERNELS) if family == "noise" or rng.random() < 0.5 else "independent"
    kernel = long_memory() if "memory" in family else kernel
    settings = {
        "dim": dim,
        "alpha": log_uniform(
            0.5, 200 if kernel == "independent" and "link" not in family else 16
        ),
        "tau": log_uniform(0.25, 8),
        "kappa": math.inf if rng.random() < 0.1 else log_uniform(0.4, 16),
        "noise_var": 0.0 if rng.random() < 0.1 else log_uniform(0.003, 1),
        "kernel": kernel,
        "query": pick(["independent", "correlated"]),
        "task_cov": pick(["isotropic", *SPECTRA]),
    }
    ridge = log_uniform(0.001, 1) * (rng.random() < 0.4)
    if family == "shift" or (shift := rng.random()) < 0.15:
        settings["test_alpha"] = settings["alpha"] * log_uniform(0.25, 4)
        settings["test_task_cov"] = f"{pick(SPECTRA)}@{log_uniform(0.2, 10)}"
    elif shift < 0.25:
        settings["test_task_cov"] = rotated(0.5, 1.5)
    if family == "shift":
        settings["test_noise_var"] = log_uniform(0.01, 2)
        settings["test_kernel"] = pick(["independent", *KERNELS, long_memory()])
    if family == "noise":
        settings["noise_kernel"] = pick([*KERNELS, long_memory(), long_memory()])
        settings["noise_var"] = log_uniform(0.05, 2)
    if "link" in family:
        settings["task"] = pick(["relu", "relu", "sign", "sign", "tanh"])
    if family == "features":
        kinds = [
            "linear",
            "powerlaw:0.5",
            "powerlaw:1",
            f"lowrank:{3 * dim // 4}",
            rotated(0.3, 1),
        ]
        settings["feature_cov"] = kinds[rng.integers(len(kinds))]
        if rng.random() < 0.4:
            settings["test_feature_cov"] = pick(SPECTRA[:3])
    return settings, ridge


def stressed_setting(draw, index):
    """A random setting and a ridge, pushed to where the estimate of the gap is tested.

    Even indices have a link that saturates, with unequal features and a small pool.
    Odd ones have a context of a few tokens.
    """
    rng = np.random.default_rng([draw, index, 1])
    settings, ridge = random_setting(draw, len(FAMILIES) * index)
    settings.pop("test_alpha", None)
    if index % 2 == 1:
        settings.pop("test_task_cov", None)  # It may be a matrix of another size.
        settings["dim"] = int(rng.choice([16, 24, 32, 48]))
        settings["alpha"] = int(rng.integers(3, 13)) / settings["dim"]
        return settings, ridge
    settings["task"] = str(rng.choice(["sign", "sign", "tanh"]))
    settings["alpha"] = round(math.exp(rng.uniform(0, math.log(16))), 2)
    settings["kappa"] = round(math.exp(rng.uniform(-0.7, 1.4)), 2)
    settings["feature_cov"] = f"powerlaw:{rng.uniform(0.3, 2):.2f}"
    if rng.random() < 0.3:
        settings["test_feature_cov"] = f"powerlaw:{rng.uniform(0, 2):.2f}"
    return settings, ridge


def experiment_of(settings):
    return iclab.Experiment(
        **settings | ({"task": LINKS[settings["task"]]} if "task" in settings else {})
    )


def simulated(settings, ridge, precision, cache=None):
    """The ICL error, its standard error, and the same for the IDG error.

    A pilot sets the repeats that reach the relative `precision`, within a budget.
    """
    text = json.dumps(
        [settings, ridge, precision], default=lambda array: array.round(9).tolist()
    )
    path = cache and cache / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.json"
    if path and path.exists():
        return json.loads(path.read_text())
    experiment = experiment_of(settings)
    tau, scored = experiment.tau, 8 * ("task" in settings)  # sampled prompts, over d²
    one_by_one = scored or settings.get("kernel", "independent") != "independent"
    labels = (tau + scored) * experiment.alpha / 10 if one_by_one else 0
    work = (1 + 0.8 * tau + 5 * (0.6 < tau < 1.8) + 1.5 * scored + labels) * (
        experiment.dim / 32
    ) ** 3
    pilot = iclab.simulate(experiment, ridge=ridge, repeats=5, seed=1)
    wanted = 5 * (pilot.icl_stderr / pilot.icl_error / precision) ** 2
    repeats = round(max(16, min(wanted, 1.5 / precision / work, 1000)))
    found = iclab.simulate(experiment, ridge=ridge, repeats=repeats)
    values = [found.icl_error, found.icl_stderr, found.idg_error, found.idg_stderr]
    if path:
        path.write_text(json.dumps(values))
    return values
