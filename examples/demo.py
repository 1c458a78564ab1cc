"""Show what correlated examples cost, in a picture and a few lines: `make demo`."""

import warnings
from pathlib import Path

import iclab

PICTURE = Path("out/demo.png")
LONGEST = 10

# The formulas warn where they are rough. Here the simulation shows how rough.
warnings.simplefilter("ignore", iclab.SweepWarning)

# The method `finite-size` is the formula alone, which never leans on simulation.
experiment = iclab.Experiment(dim=32, context_length=128, kernel="exponential:0")
table = iclab.sweep(
    experiment,
    vary={"kernel.length": range(LONGEST + 1), "query": ["independent", "correlated"]},
    methods=["asymptotic", "finite-size", "simulate"],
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
independent = simulated[0, "independent"]
correlated = simulated[LONGEST, "independent"]
continued = simulated[LONGEST, "correlated"]
gap = (errors["finite-size"] / simulated - 1).abs().max()
most_correlated = experiment.replace(kernel=f"exponential:{LONGEST}")
worth = iclab.theory(most_correlated, formula_only=True).effective_length

print(f"""\
A tiny transformer (linear attention) reads 128 examples of a linear function
that it has never seen, and predicts its value at one more point, the query.
Guessing 0 has a mean squared error of about 1. The model's error is:

  {independent:.2f}  when the examples are independent.
  {correlated:.2f}  when each resembles the {LONGEST} or so before it.
        The 128 examples then teach as much as {worth:.0f} independent ones.
  {continued:.2f}  when the query also continues that series, and so resembles the
        last few examples.

{PICTURE} draws the error as the examples grow more alike. Points are
simulations. Solid lines are the formula, which is within {gap:.1%} of every point.
Dashed lines are the formula's limit for infinitely many dimensions.
Next: docs/tutorial/first-curve.nb.md""")
