"""How far each theory lies from simulation, on seeded random settings."""

import math

import numpy as np
from measure import print_table
from scipy.stats import ortho_group

import iclab

KERNELS = ["independent", "exponential:1", "exponential:3", "ar1:-0.6", "powerlaw:1", "powerlaw:2"]
SPECTRA = ["isotropic", "linear", "powerlaw:0.5", "powerlaw:0.9"]
HARD_CASES = [
    {},
    {"kernel": "exponential:15", "query": "correlated"},
    {"kernel": "exponential:60", "query": "correlated"},
    {"n_tasks": 8},
    {"n_tasks": 4},
    {"task_cov": "lowrank:8"},
    {"task_cov": "spike:1"},
    {"n_tasks": 32, "test_task_cov": "spike:1"},
    {"tau": 1.25},
    {"tau": 1.07},
    {"kernel": "exponential:20", "tau": 0.7},
    {"alpha": 100, "kappa": 0.5, "tau": 0.6},
]


def random_setting(index, dim):
    """An experiment and a ridge. The same index gives the same ratios at every dimension."""
    rng = np.random.default_rng([2026, index])

    def log_uniform(low, high):
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    ridge = log_uniform(0.01, 1) * (rng.random() < 0.5)
    experiment = iclab.Experiment(
        dim=dim,
        alpha=log_uniform(0.5, 8),
        kappa=log_uniform(0.25, 10),
        tau=log_uniform(0.125, 0.7) if rng.random() < 0.3 else log_uniform(1.5, 5),
        noise_var=log_uniform(0.01, 0.5),
        kernel=str(rng.choice(KERNELS)),
        query=str(rng.choice(["independent", "correlated"])),
        task_cov=str(rng.choice(SPECTRA)),
    )
    if index % 3 == 1:
        shift = {"test_alpha": log_uniform(0.5, 8), "test_kernel": str(rng.choice(KERNELS))}
        experiment = experiment.replace(**shift, test_task_cov=str(rng.choice(SPECTRA)))
    if index % 3 == 2:  # a test covariance that does not commute with the training one
        train, test = (
            str(rng.choice(SPECTRA[1:])),
            iclab.spectra.PowerLaw(rng.uniform(0.5, 1.5)).variances(dim),
        )
        basis = ortho_group.rvs(dim, random_state=rng)
        experiment = experiment.replace(task_cov=train, test_task_cov=(basis * test) @ basis.T)
    return experiment, ridge


def gaps(dim, count, precision):
    """For each setting: both relative gaps, the simulation's relative error, and whether it warned."""
    rows = []
    for index in range(count):
        experiment, ridge = random_setting(index, dim)
        pilot = iclab.simulate(experiment, ridge=ridge, repeats=6, seed=1)
        repeats = np.clip(6 * (pilot.icl_stderr / pilot.icl_error / precision) ** 2, 6, 2000)
        simulated = iclab.simulate(experiment, ridge=ridge, repeats=round(repeats))
        both = [iclab.theory(experiment, ridge=ridge, finite_size=finite) for finite in (False, True)]
        relative = [result.icl_error / simulated.icl_error - 1 for result in both]
        rows.append([*relative, simulated.icl_stderr / simulated.icl_error, bool(both[1].warnings)])
    return np.array(rows)


def hard_case(settings):
    experiment = iclab.Experiment(**settings)
    simulated = iclab.simulate(experiment, repeats=60)
    row = [", ".join(f"`{key}={value}`" for key, value in settings.items()) or "defaults"]
    row.append(f"{simulated.icl_error:.3f} ± {simulated.icl_stderr:.3f}")
    for finite_size in (False, True):
        result = iclab.theory(experiment, finite_size=finite_size)
        row.append(f"{result.icl_error / simulated.icl_error - 1:+.0%}" + ", warns" * bool(result.warnings))
    return row


def main():
    header = ["Setting", "Simulated", "Asymptotic", "Finite-size"]
    print_table("Hard cases at d = 32", header, map(hard_case, HARD_CASES))
    rows = []
    for dim in (16, 32, 64):
        found = np.abs(gaps(dim, count=30, precision=0.002))
        quiet = found[found[:, 3] == 0]
        columns = (found[:, 0], found[:, 1], found[2::3, 1], quiet[:, 1], found[:, 2])
        rows.append([dim, *(f"{100 * np.median(c):.1f} / {100 * c.max():.1f}" for c in columns), len(quiet)])
    header = ["d", "Asymptotic", "Finite-size", "… C′ not commuting", "… no warning", "Standard error"]
    print_table("Gap to simulation in %, median / worst of 30", [*header, "Settings with no warning"], rows)


if __name__ == "__main__":
    main()
