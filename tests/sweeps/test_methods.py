"""All that `evaluate` and `train` take, and users' own methods, in a sweep."""

import dataclasses
import sys
from functools import partial

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import iclab
from iclab import Experiment, InputError, baselines, load_sweep, models, sweep
from iclab._predictors.evaluate import evaluate_on_repeat
from iclab._sweeps.grid import plan_grid
from iclab._sweeps.table import rows_of
from iclab.methods import FittedMethod, Method, as_method

SMALL = Experiment(dim=3, context_length=6, n_prompts=64)
OWN = """
import numpy as np
import iclab

FACTOR = {factor}

def shrunk(x, y, x_query):
    return FACTOR * y.mean(axis=1)

class Floor(iclab.methods.Method):
    version = FACTOR

    def run(self, experiment, *, margin=0.0, seed=0):
        return {{"icl_error": FACTOR + margin + seed}}

squared = iclab.tasks.SingleIndex(lambda u: FACTOR * u**2)
"""


@dataclasses.dataclass(frozen=True)
class Floor(Method):
    scale: float = 1.0
    version = 1

    def run(self, experiment, *, margin=0.0):
        return {
            "icl_error": self.scale * np.float32(experiment.dim) + margin,
            "warnings": ["a guess"],
        }

    def check(self, experiment, **options):
        if experiment.dim > 10:
            raise InputError("too large for Floor")


def scaled(factor):
    return lambda x, y, x_query: factor * y[:, -1]


@pytest.fixture
def own_module(write_module):
    return lambda factor: write_module("lab", OWN.format(factor=factor))


def test_any_predictor_gives_what_evaluate_gives_here_and_in_workers(
    tmp_path, computed
):
    predictors = [
        baselines.Nearest(5),
        "nearest:2",
        Ridge(alpha=2),
        Ridge(alpha=3),
        scaled(1),
        scaled(2),
    ]
    predictors += [lambda x, y, x_query: y[:, 0], lambda x, y, x_query: y[:, 1]]
    predictors.append(iclab.simulate(SMALL, repeats=1).models[0])
    table = sweep(SMALL, methods=predictors, test_prompts=20, out=tmp_path, workers=2)
    assert list(table["icl_error"]) == [
        iclab.evaluate(SMALL, p, test_prompts=20).icl_error for p in predictors
    ]
    assert list(table["method"][:4]) == [
        "nearest:5",
        "nearest:2",
        "Ridge(alpha=2)",
        "Ridge(alpha=3)",
    ]
    assert table["method"].is_unique
    assert set(load_sweep(tmp_path)["method"]) == set(table["method"])
    again = sweep(
        SMALL,
        methods=["Nearest:5", baselines.Nearest(2), *predictors[2:]],
        test_prompts=20,
        out=tmp_path,
    )
    pd.testing.assert_frame_equal(again, table)
    assert not computed


def test_stacks_and_chained_models_are_trained_as_train_does():
    stack = models.Stack(models.LinearAttention(heads=2))
    options = {"steps": 5, "seeds": 1, "test_prompts": 20}
    table = sweep(SMALL, {"heads": [1]}, [stack, "Linear+softmax"], **options)
    assert list(table["method"]) == [
        "Stack(LinearAttention(heads=2))",
        "linear+softmax",
    ]
    assert list(table["heads"].isna()) == [True, False]
    for model, error in zip((stack, "linear+softmax"), table["icl_error"], strict=True):
        assert error == iclab.train(SMALL, model, **options).icl_error


def test_the_theory_of_a_predictor_reads_no_ridge():
    table = sweep(Experiment(), {"ridge": [0, 1]}, "theory:attention,theory:ridge:0.10")
    assert list(table["method"]) == ["theory", "theory:ridge:0.1", "theory"]
    assert (
        table["icl_error"][1]
        == iclab.theory(Experiment(), predictor="ridge:0.1").icl_error
    )
    assert np.isnan(table["ridge"][1])


def test_a_method_of_ones_own(tmp_path, computed):
    assert all(
        isinstance(as_method(name), Method)
        for name in ("theory", "simulate", "linear", "zero")
    )
    table = sweep(
        SMALL, {"margin": [0, 1]}, [Floor(), Floor(2), "asymptotic"], out=tmp_path
    )
    assert list(table["method"][:3]) == [
        "Floor(scale=1.0)",
        "Floor(scale=2)",
        "asymptotic",
    ]
    assert list(table["icl_error"].drop(2)) == [3, 6, 4, 7]
    assert table["warnings"][0] == ["a guess"]
    assert sweep(SMALL, methods=Floor(), margin=1, out=tmp_path)["icl_error"][0] == 4
    assert len(computed) == len(load_sweep(tmp_path)) == 5
    with pytest.raises(InputError, match=r"at dim=11, method=Floor.*too large"):
        sweep(SMALL, {"dim": [4, 11]}, Floor())
    with pytest.raises(TypeError, match="did you mean 'margin'"):
        sweep(SMALL, methods=Floor(), margn=1)


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (0.5, "return a dict"),
        ({"icl_error": "low"}, "finite number"),
        ({"note": object}, "cannot be stored"),
    ],
)
def test_a_bad_result_fails_its_cell(result, words):
    class Returns(Method):
        def run(self, experiment):
            return result

    assert words in sweep(SMALL, methods=Returns())["failure"][0]


def test_changed_code_never_meets_a_stale_cell(cli, own_module, computed):
    line = "sweep --json --dim 3 --test-prompts 20 --seed 1 --out r"
    line += " --method lab:shrunk,lab:Floor,zero"
    line += " --vary task=lab:squared --vary margin=10"
    errors = []
    for factor in (1, 1, 2):
        own_module(factor)
        errors.append([row["icl_error"] for row in cli(line).json])
    assert len(computed) == 6
    assert [row["method"] for row in cli(line).json] == [
        "lab:shrunk",
        "lab:Floor",
        "zero",
    ]
    assert errors[0] == errors[1]
    assert (errors[0][1], errors[2][1]) == (12, 13)
    assert all(old != new for old, new in zip(errors[0], errors[2], strict=True))
    own_module("1 / 0")
    table = load_sweep("r")  # which imports nothing
    assert (
        table["method"].nunique(),
        table["behaviour"].nunique(),
        "lab" in sys.modules,
    ) == (4, 2, False)


def test_workers_run_the_code_that_was_imported_and_not_its_later_file(
    own_module, tmp_path
):
    own_module(1)
    import lab

    (tmp_path / "lab.py").write_text(OWN.format(factor=2))
    experiment = SMALL.replace(task=lab.squared)
    job = {"methods": [lab.Floor(), lab.shrunk], "test_prompts": 20}
    pd.testing.assert_frame_equal(
        sweep(experiment, **job, workers=2), sweep(experiment, **job)
    )


def test_a_file_never_runs_code(cli, own_module, tmp_path):
    own_module(1)
    for text in (
        'method = "lab:shrunk"',
        '[vary]\ntask = ["lab:squared"]',
        '[vary]\n"dim+task" = "3/lab:squared"',
    ):
        (tmp_path / "e.toml").write_text(text)
        assert cli("sweep e.toml").refused("never runs code")
    assert "lab" not in sys.modules


def test_a_method_of_ones_own_shares_its_fit():
    fits = []

    class Shared(FittedMethod):
        def fit(self, experiment, *, seed=0):
            fits.append((seed, experiment.test == experiment.train))
            return 100 * seed

        def score(self, fitted, experiment, *, margin=0):
            return {"icl_error": fitted + margin + experiment.test.noise_var}

    table = sweep(
        SMALL, {"seed": [1, 2], "margin": [0, 10], "test_noise_var": [1, 2]}, Shared()
    )
    assert list(table["icl_error"]) == [101, 102, 111, 112, 201, 202, 211, 212]
    assert fits == [(1, True), (2, True)]
    assert Shared().run(SMALL.replace(test_noise_var=1), seed=3, margin=20) == {
        "icl_error": 321
    }


def test_a_baselines_parameter_is_varied_with_its_theory(cli, tmp_path):
    line = "sweep --json --dim 4 --test-prompts 50 --out"
    (alone,) = cli(line, tmp_path, "--method", "ridge:2").json
    methods = ("--method", "ridge:1,asymptotic:ridge:1,zero")
    outcome = cli(
        line,
        tmp_path,
        *methods,
        "--vary",
        "ridge.penalty=2,3",
        "--plot",
        tmp_path / "a.png",
    )
    assert "reused 1 of 5 cells" in outcome.err
    for rows in (outcome.json, cli("collect --json", tmp_path).json):
        errors = {
            (row["method"], row.get("ridge.penalty")): row["icl_error"] for row in rows
        }
        assert len(errors) == len(rows) == 5
        assert errors["ridge", 2] == alone["icl_error"] != errors["ridge", 3]
        limit = iclab.theory(Experiment(dim=4), predictor="ridge:3", finite_size=False)
        assert errors["asymptotic:ridge", 3] == limit.icl_error


def test_a_plain_key_is_a_parameter_where_it_is_no_methods_option():
    table = sweep(SMALL, {"steps": "log:1:4:3"}, "gradient-descent", test_prompts=50)
    assert table[["method", "steps"]].to_numpy().tolist() == [
        ["gradient-descent", n] for n in (1, 2, 4)
    ]
    assert (
        table["icl_error"][1]
        == iclab.evaluate(SMALL, "gradient-descent:2", test_prompts=50).icl_error
    )
    table = sweep(Experiment(), {"predictor": "attention,ridge:0.5", "ridge": [0, 1]})
    assert list(table["method"]) == ["theory"] * 3
    assert (
        table["icl_error"][2]
        == iclab.theory(Experiment(), predictor="ridge:0.5").icl_error
    )


def test_the_parameters_of_a_users_objects_are_varied():
    def last(x, y, x_query, gain=1.0):
        return gain * y[:, -1]

    vary = {"Floor.scale+last.gain+Ridge.alpha": [(2, 2, 2), (3, 3, 3)]}
    table = sweep(SMALL, vary, [Floor(), last, Ridge(alpha=9)], test_prompts=20)
    assert list(table["method"]) == ["Floor", "last", "Ridge"] * 2
    direct = [
        iclab.evaluate(SMALL, each, test_prompts=20).icl_error
        for each in (scaled(3), Ridge(alpha=3))
    ]
    assert list(table["icl_error"][3:]) == [9, *direct]


class Gained(eqx.Module):
    matrix: jax.Array
    gain: float = eqx.field(static=True)

    def __init__(self, dim, key, gain=1.0):
        self.matrix, self.gain = jax.numpy.eye(dim), gain

    def __call__(self, x, y, x_query):
        return self.gain * x_query @ self.matrix @ (y @ x)


def test_a_modules_field_is_varied_and_an_option_reaches_one_method():
    options = {"seeds": 1, "test_prompts": 20}
    vary = {"Gained.gain": 0.5, "short.steps": 2, "linear+softmax.steps": 3}
    table = sweep(
        SMALL, vary, [Gained, {"short": "linear"}, "linear+softmax"], steps=5, **options
    )
    assert table[["method", "steps"]].to_numpy().tolist() == [
        ["Gained", 5],
        ["short", 2],
        ["linear+softmax", 3],
    ]
    assert (
        table["icl_error"][0]
        == iclab.train(SMALL, partial(Gained, gain=0.5), steps=5, **options).icl_error
    )


def test_a_causal_model_takes_fresh_prompts_and_tasks_unless_their_number_is_set():
    def counts(vary):
        cells = plan_grid({"dim": 3}, vary, ["gpt", "linear"], {}).cells
        return [(row["n_prompts"], row["n_tasks"]) for row in rows_of(cells, {}, None)]

    assert counts({}) == [("inf", "inf"), (36, 30)]
    assert counts({"kappa": 10}) == [("inf", 30), (36, 30)]


def test_versus_and_by_position_give_what_evaluate_gives(cli):
    line = "sweep --dim 3 --n-tasks 2 --test-prompts 40 --repeats 2"
    line += " --method one-step,simulate,asymptotic"
    line += " --versus pool-posterior --by-position"
    baseline, reduced, theory = cli(line, "--json").json
    experiment, asked = (
        Experiment(dim=3, n_tasks=2),
        {"versus": "pool-posterior", "by_position": True},
    )
    direct = iclab.evaluate(
        experiment, "one-step", **asked, test_prompts=40, in_distribution=True
    )
    assert direct.to_dict().items() <= baseline.items()
    simulation = iclab.simulate(experiment, repeats=2)
    one, other = (
        evaluate_on_repeat(experiment, model, **asked, test_prompts=20, repeat=repeat)
        for repeat, model in enumerate(simulation.models)
    )
    assert reduced["icl_error"] == simulation.icl_error
    assert reduced["prediction_gap"] == pytest.approx(
        (one.prediction_gap + other.prediction_gap) / 2
    )
    among_fits = abs(one.position_errors - other.position_errors) / 2
    of_prompts = np.hypot(one.position_stderrs, other.position_stderrs) / 2
    expected = np.maximum(among_fits, of_prompts)
    assert reduced["position_stderrs"] == pytest.approx(expected)
    assert "versus" not in theory
    assert {"prediction_gap", "position"} <= set(cli(line).out.split())


def test_a_predictor_that_does_not_cover_the_training_prompts_says_so():
    class Long(baselines.Baseline):
        def predictor(self, experiment, *, seed=0):
            if experiment.test.context_length < 9:
                raise InputError("it needs 9 tokens")
            return scaled(1)

    (row,) = sweep(
        SMALL, {"test_context_length": 9}, Long(), test_prompts=20
    ).itertuples()
    assert (row.status, np.isnan(row.idg_error), row.warning_codes[-1]) == (
        "done",
        True,
        "no-idg-error",
    )
