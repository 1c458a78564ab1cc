"""The speed of the theory and of the design questions."""

import numpy as np
from measure import best_seconds, print_table, run_command
from scipy.stats import ortho_group

import iclab
from iclab import asymptotics, design
from iclab._experiment.correlation import _moments
from iclab._theory import floor
from iclab._theory.contexts import remembered_context_of
from iclab._theory.geometry import geometry_of
from iclab._theory.regression.modes import eigenbasis_of

BASE = iclab.Experiment(
    kernel="exponential:5", query="correlated", task_cov="powerlaw:0.9"
)
COMMUTING = BASE.replace(feature_cov="powerlaw:1")


def point(experiment, runs=20, **options):
    """Time one point of the formula, with nothing remembered from the call before."""

    def cold():
        for cached in (_moments, geometry_of, eigenbasis_of, remembered_context_of):
            cached.cache_clear()
        floor._floors.clear()
        iclab.theory(experiment, formula_only=True, **options)

    return best_seconds(cold, runs)


def dense(dim):
    basis = ortho_group.rvs(dim, random_state=0)
    return BASE.replace(
        dim=dim, feature_cov=(basis * np.geomspace(0.1, 3, dim)) @ basis.T
    )


def finite_curve(experiment, axis):
    values = np.geomspace(0.25, 16, 200)
    experiments = [experiment.replace(**{axis: value}) for value in values]
    together = best_seconds(
        lambda: asymptotics.curve(experiment, ridge=0.1, **{axis: values})
    )
    apart = best_seconds(
        lambda: [
            iclab.theory(each, ridge=0.1, formula_only=True) for each in experiments
        ],
        1,
    )
    return [f"{1e3 * together:.0f} ms", f"{apart / together:.0f}× point by point"]


def main():
    taus = np.geomspace(0.1, 10, 10_000)
    limit = {"ridge": 0.1, "finite_size": False}
    single, commuting = point(BASE, 200, **limit), point(COMMUTING, 200, **limit)
    curve = best_seconds(lambda: asymptotics.curve(BASE, tau=taus, **limit))
    wide = [point(BASE.replace(dim=dim), 2) for dim in (10**4, 10**5)]
    diagonal = [point(COMMUTING.replace(dim=dim), 2, **limit) for dim in (10**3, 10**4)]
    full = [point(dense(dim), 2, **limit) for dim in (128, 256)]
    long = [
        point(BASE.replace(context_length=10**6, kernel=kernel), 3)
        for kernel in (BASE.kernel, "powerlaw:1")
    ]
    wanted = iclab.Experiment(dim=1000, alpha=1, kappa=0.2, task_cov="powerlaw:0.9")
    shaped = wanted.replace(dim=100, feature_cov="linear")
    rows = [
        [
            "The default point, d = 32",
            f"{1e3 * point(iclab.Experiment(), 200):.1f} ms",
            "",
        ],
        ["… with a kernel and a spectrum", f"{1e3 * point(BASE):.1f} ms", ""],
        ["The limit, with a ridge", f"{1e3 * single:.2f} ms", ""],
        [
            "… with a commuting Σ",
            f"{1e3 * commuting:.2f} ms",
            f"{commuting / single:.1f}× that",
        ],
        [
            "… at d = 10⁴",
            f"{diagonal[1]:.2f} s",
            f"{diagonal[1] / diagonal[0]:.0f}× the time of d = 10³",
        ],
        [
            "Σ and C that do not commute, d = 256",
            f"{full[1]:.2f} s",
            f"{full[1] / full[0]:.0f}× d = 128",
        ],
        [
            "`bayes-ridge`, ℓ = 128",
            f"{1e3 * point(BASE, predictor='bayes-ridge'):.1f} ms",
            "",
        ],
        [
            "A curve of 10,000 limits",
            f"{curve:.2f} s",
            f"{len(taus) * single / curve:.0f}× single points",
        ],
        ["ℓ = 10⁶, exponential kernel", f"{1e3 * long[0]:.1f} ms", ""],
        ["ℓ = 10⁶, power-law kernel", f"{long[1]:.2f} s", ""],
        [
            "The stated d = 10⁵",
            f"{wide[1]:.2f} s",
            f"{wide[1] / wide[0]:.0f}× the time of d = 10⁴",
        ],
        ["The stated d, 200 values of τ", *finite_curve(BASE, "tau")],
        ["The stated d, 200 values of κ", *finite_curve(BASE, "kappa")],
        ["… with a commuting Σ", *finite_curve(COMMUTING, "kappa")],
        [
            "`iclab theory --json`, with start-up",
            f"{best_seconds(lambda: run_command('theory --json')):.2f} s",
            "",
        ],
        [
            "`design.spectrum`, d = 1,000",
            f"{best_seconds(lambda: design.spectrum(wanted), 2):.2f} s",
            "",
        ],
        [
            "… d = 100, with a Σ and a ridge",
            f"{best_seconds(lambda: design.spectrum(shaped, ridge=0.1), 1):.2f} s",
            "",
        ],
    ]
    print_table("Theory", ["Case", "Time", "Ratio"], rows)


if __name__ == "__main__":
    main()
