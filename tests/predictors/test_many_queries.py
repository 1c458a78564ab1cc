"""A predictor that shares a context among queries is asked many of them."""

import numpy as np
import pytest

import iclab
from iclab import Experiment
from iclab._predictors.base import FittedModel, Rule

EXPERIMENT = Experiment(dim=6, context_length=16, noise_var=0.1)


class OneStep(FittedModel):
    """This model is asked as a table is, and records the shapes of its calls."""

    def __init__(self):
        self.calls = []

    def __call__(self, x, y, x_query):
        return self.many_queries(x, y, x_query[:, None])[:, 0]

    def many_queries(self, x, y, x_queries):
        self.calls.append((*y.shape, x_queries.shape[1]))
        return np.vecdot(x_queries, y[:, None] @ x) / 4

    def _rule(self, longest):
        return Rule(predict=self, many_queries=self.many_queries)


def test_fewer_prompts_reach_the_usual_standard_error():
    many = iclab.evaluate(EXPERIMENT, OneStep())
    single = iclab.evaluate(EXPERIMENT, OneStep(), test_queries=1)
    assert (many.test_queries, single.test_queries) == (8, None)
    assert many.test_prompts < single.test_prompts / 2
    assert many.icl_stderr == pytest.approx(single.icl_stderr, rel=0.15)
    assert many.icl_error == pytest.approx(single.icl_error, abs=4 * many.icl_stderr)
    in_chunks = iclab.evaluate(EXPERIMENT, OneStep(), chunk_size=100)
    assert in_chunks.icl_error == pytest.approx(many.icl_error, rel=1e-12)


def test_the_standard_error_is_that_among_contexts():
    result = iclab.evaluate(
        EXPERIMENT, OneStep(), test_queries=5, keep_predictions=True, test_prompts=200
    )
    table = result.to_frame("predictions")
    errors = ((table.truth - table.prediction) ** 2).groupby(table.prompt).mean()
    assert len(table) == 1000
    assert result.icl_error == pytest.approx(errors.mean())
    assert result.icl_stderr == pytest.approx(errors.sem())


@pytest.mark.parametrize("settings", [{}, {"task": "relu", "noise": "outliers:0.1"}])
def test_the_fast_path_of_gaussian_process_is_one_call_for_each_query(settings):
    experiment = EXPERIMENT.replace(**{"task": "gp", "n_tasks": np.inf, **settings})
    predict = iclab.baselines.GaussianProcess().predictor(experiment)
    result = iclab.evaluate(
        experiment,
        "gaussian-process",
        versus=lambda *prompts: predict.distribution(*prompts),
        test_queries=17,
        test_prompts=10,
    )
    assert result.icl_error == pytest.approx(result.versus_error)
    assert result.log_loss == pytest.approx(result.versus_log_loss)


@pytest.mark.parametrize(
    "settings",
    [{"query": "correlated"}, {"query": "repeated"}, {"task_drift": "ar1:0.9"}],
)
def test_a_query_that_depends_on_its_place_is_asked_alone(settings):
    model = OneStep()
    iclab.evaluate(EXPERIMENT.replace(**settings), model, test_prompts=50)
    assert {queries for _, _, queries in model.calls} == {1}


@pytest.mark.parametrize("query", ["independent", "correlated"])
@pytest.mark.parametrize("rival", ["bayes", "ridge"])
def test_each_prompt_takes_a_few_positions_and_the_curve_is_the_same(query, rival):
    experiment = EXPERIMENT.replace(query=query, kernel="ar1:0.5")
    options = {"versus": rival, "by_position": True, "test_prompts": 1024}
    model = OneStep()
    found = iclab.evaluate(experiment, model, **options)
    assert sum(prompts for prompts, _, _ in model.calls) <= 5 * 1024
    literal = iclab.evaluate(experiment, OneStep(), test_queries=1, **options)
    for prefix in ("", "versus_"):
        errors = [
            getattr(each, f"{prefix}position_errors") for each in (found, literal)
        ]
        stderrs = [
            getattr(each, f"{prefix}position_stderrs") for each in (found, literal)
        ]
        assert np.all(abs(errors[0] - errors[1]) < 4 * np.hypot(*stderrs))
    assert found.position_errors[-1] == pytest.approx(found.icl_error)
