"""The speed of the theory and of the design questions."""

import numpy as np
from measure import best_seconds, print_table, run_command

import iclab
from iclab import asymptotics, design
from iclab._description.correlation import _moments

BASE = iclab.Experiment(kernel="exponential:5", query="correlated", task_cov="powerlaw:0.9")


def point(experiment, **options):
    def cold():
        _moments.cache_clear()
        iclab.theory(experiment, **options)

    return best_seconds(cold, 10)


def main():
    taus = np.geomspace(0.1, 10, 10_000)
    single = point(BASE, ridge=0.1)
    curve = best_seconds(lambda: asymptotics.curve(BASE, tau=taus, ridge=0.1))
    wide = [point(BASE.replace(dim=dim), finite_size=True) for dim in (10**4, 10**5)]
    wanted = iclab.Experiment(dim=1000, alpha=1, kappa=0.2, task_cov="powerlaw:0.9")
    rows = [
        ["One point, d = 32", f"{1e3 * single:.2f} ms", ""],
        ["A curve of 10,000 points", f"{curve:.2f} s", f"{len(taus) * single / curve:.0f}× single points"],
        ["ℓ = 10⁶, exponential kernel", f"{1e3 * point(BASE.replace(context_length=10**6)):.1f} ms", ""],
        [
            "ℓ = 10⁶, power-law kernel",
            f"{point(BASE.replace(context_length=10**6, kernel='powerlaw:1')):.2f} s",
            "",
        ],
        ["Finite-size, d = 32", f"{1e3 * point(BASE, finite_size=True):.1f} ms", ""],
        ["Finite-size, d = 10⁵", f"{wide[1]:.2f} s", f"{wide[1] / wide[0]:.0f}× the time of d = 10⁴"],
        [
            "`iclab theory --json`, with start-up",
            f"{best_seconds(lambda: run_command('theory --json')):.2f} s",
            "",
        ],
        ["`design.spectrum`, d = 1,000", f"{best_seconds(lambda: design.spectrum(wanted), 2):.2f} s", ""],
    ]
    print_table("Theory", ["Case", "Time", "Ratio"], rows)


if __name__ == "__main__":
    main()
