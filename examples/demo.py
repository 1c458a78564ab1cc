"""What `make demo` runs: the cost of correlated examples, as a picture and a few lines."""

import warnings
from pathlib import Path

import iclab

PICTURE = Path("out/demo.png")
LONGEST = 10

warnings.simplefilter(
    "ignore", iclab.SweepWarning
)  # of the theory, which the simulation checks here
experiment = iclab.Experiment(dim=32, context_length=128, kernel="exponential:0")
table = iclab.sweep(
    experiment,
    vary={"kernel.length": range(LONGEST + 1), "query": ["independent", "correlated"]},
    methods=["asymptotic", "theory", "simulate"],
    repeats=8,
    progress=True,
)
iclab.plot_sweep(
    table,
    PICTURE,
    title="Correlated examples are worth less",
    xlabel="correlation length, in examples",
    ylabel="squared error of the prediction",
)

errors = table.pivot(
    index=["kernel.length", "query"], columns="method", values="icl_error"
)
simulated = errors["simulate"]
plain, correlated, continued = simulated[
    [(0, "independent"), (LONGEST, "independent"), (LONGEST, "correlated")]
]
gap = (errors["theory"] / simulated - 1).abs().max()
worth = iclab.theory(
    experiment.replace(kernel=f"exponential:{LONGEST}")
).effective_length
print(f"""\
A linear attention model reads 128 examples of a linear function that it has never seen, and
predicts the function's value at one more point, the query. Guessing 0 has an error of about 1.

  {plain:.2f}  is its error when the examples are independent.
  {correlated:.2f}  when each resembles the {LONGEST} or so before it: the 128 are then worth {worth:.0f}.
  {continued:.2f}  when the query continues that series, which wins some back.

{PICTURE} draws this against the correlation's length. Points are simulations. Solid lines are
the theory, here within {gap:.1%} of every point, and dashed ones its limit of infinite dimension.
Next: docs/tutorial/first-curve.nb.md""")
