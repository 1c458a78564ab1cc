"""The tokens and operations that a run reports."""

from functools import partial

import jax
import jax.numpy as jnp
import pytest

import iclab
from iclab import Experiment
from iclab._training import costs
from iclab._training.planning import plan_run
from iclab._training.stepping import loss_and_gradient


def step_flops(plan):
    length = plan.experiment.train.context_length
    return costs.step_flops(
        plan.architecture, plan.loss, 64, length, plan.queries(length)
    )


def test_a_product_and_a_loop_are_counted_by_hand():
    def five_layers(rows, matrix):
        def layer(rows, _):
            return jnp.tanh(rows @ matrix), None

        return jax.lax.scan(layer, rows, length=5)[0].sum()

    program = jax.make_jaxpr(five_layers)(jnp.ones((3, 7)), jnp.ones((7, 7)))
    assert costs.program_flops(program.jaxpr) == 5 * (2 * 3 * 7 * 7 + 21) + 21


@pytest.mark.parametrize("model", ["softmax", "gpt"])
def test_the_count_agrees_with_the_compilers(model):
    """XLA counts a loop only once, so these models have none."""
    plan = plan_run(Experiment(dim=8), model, {"layers": 2, "width": 32})
    arguments = costs.step_arguments(plan.architecture, 64, 32, plan.queries(32))
    step = jax.jit(partial(loss_and_gradient, plan.architecture, plan.loss))
    analysis = step.lower(*arguments).cost_analysis()
    assert step_flops(plan) == pytest.approx(analysis["flops"], rel=0.03)


def test_a_wide_transformer_takes_six_operations_for_each_weight_and_row():
    """It has a row for each token and each query. Its last layer skips some work."""
    plan = plan_run(Experiment(dim=4), "gpt", {"layers": 12, "width": 512})
    rows = 64 * (16 + 17)
    assert step_flops(plan) == pytest.approx(6 * plan.architecture.size * rows, rel=0.1)


def test_a_curriculum_counts_the_lengths_of_its_stages():
    options = {"steps": 48, "curriculum": True, "layers": 1, "width": 8}
    plan = plan_run(Experiment(dim=4), "gpt", options)
    lengths = [plan.stage_after(done).length for done in range(48)]
    found = costs.run_costs(plan)
    assert found.tokens_seen[-1] == sum(64 * (length + 1) for length in lengths)
    assert 24 * step_flops(plan) < found.flops[-1] < 48 * step_flops(plan)


def test_a_run_reports_the_costs_of_one_seed():
    experiment = Experiment(dim=2, context_length=4, n_prompts=32)
    run = iclab.train(experiment, "linear", steps=10, seeds=2, test_prompts=50)
    result = run.to_dict()
    assert result["tokens_seen"] == 10 * 64 * 5
    assert result["flops"] == 10 * step_flops(plan_run(experiment, "linear", {}))
