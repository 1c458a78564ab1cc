"""Training on prompts that each draw their own settings."""

import json
from dataclasses import dataclass

import numpy as np
import pytest

import iclab
from iclab import Experiment, InputError, TrainedModel, tasks
from iclab._training import costs
from iclab._training.batches import batches_of
from iclab._training.planning import plan_run
from iclab._training.scales import measured_scales
from training.small import assert_same_training
from training.test_checkpoint import watch_steps

NOISES = Experiment(dim=3, context_length=12, mix={"noise_var": [0, 4]})
SIZES = Experiment(mix={"dim+context_length+weight": "2/6/3,4/8/1"})
OPTIONS = {"steps": 60, "batch_size": 16, "checkpoints": 2, "seeds": 1}


def first_batches(experiment, model, steps=1, **options):
    """Return the contexts of each of the first steps."""
    plan = plan_run(experiment, model, options)
    batches = batches_of(plan, 0, plan.stage_after(0), 0)
    taken = [batches.take(1) for _ in range(steps)]
    return [np.asarray(data.inputs.context)[rows[0]] for data, rows in taken]


@pytest.mark.parametrize("n_prompts", [400, np.inf])
@pytest.mark.parametrize("model", ["softmax", "gpt"])
def test_each_prompt_of_a_batch_draws_its_own_noise(model, n_prompts):
    experiment = NOISES.replace(n_prompts=n_prompts)
    (contexts,) = first_batches(experiment, model, batch_size=400)
    residuals = [np.linalg.lstsq(each[:-1].T, each[-1])[1][0] for each in contexts]
    noiseless = np.mean(np.array(residuals) < 1e-6)
    assert abs(noiseless - 0.5) < 4 * 0.5 / np.sqrt(400)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixture")
    options = OPTIONS | {"test_prompts": 2000, "by_component": True}
    return iclab.train(NOISES, "linear", **options, out=folder), folder


def test_the_components_and_the_floor_are_those_that_evaluate_finds(trained):
    run, folder = trained
    model = TrainedModel.load(folder)
    assert model.experiment == NOISES
    found = iclab.evaluate(
        NOISES, model, versus="bayes", test_prompts=2000, by_component=True
    )
    assert run.bayes_error == pytest.approx(found.versus_error)
    assert [row["noise_var"] for row in run.components] == [0, 4]
    for ours, theirs in zip(run.components, found.components, strict=True):
        assert ours["icl_error"] == pytest.approx(theirs["icl_error"], rel=1e-4)
    assert len(run.plot().axes) == 2


def test_asking_for_components_trains_nothing_and_is_not_stored(trained, monkeypatch):
    run, folder = trained
    taken = watch_steps(monkeypatch)
    again = iclab.train(NOISES, out=folder)
    assert again.components is None
    assert again.score(NOISES.test, by_component=True).components == run.components
    assert not taken
    stored = json.loads((folder / "model.json").read_text())
    assert "by_component" not in stored["protocol"]


def test_a_run_on_another_mixture_is_not_resumed(trained):
    with pytest.raises(InputError, match="other settings"):
        iclab.train(NOISES.replace(mix={"noise_var": [0, 3]}), out=trained[1])


def test_ridge_in_an_inspection_knows_each_prompts_noise(trained):
    inside = trained[0].models[0].inspect(n_prompts=16)
    x, y, *_ = inside.prompts
    cosines = []
    for row, index in enumerate(inside.prompts.component):
        penalty = [0, 4][index] * np.eye(3)
        task = np.linalg.solve(x[row].T @ x[row] + penalty, x[row].T @ y[row])
        implied = inside.implied_tasks[-1, row]
        cosines.append(task @ implied / np.linalg.norm(task) / np.linalg.norm(implied))
    assert inside.cosines["ridge"] == pytest.approx(np.mean(cosines))


def test_the_scales_weigh_the_components():
    mix = {"dim+noise_var+weight": "2/0/3,4/396/1"}  # The labels' variance is 100.
    assert measured_scales(Experiment(mix=mix).train) == (1, 10)


@pytest.mark.parametrize("n_tasks", [50, np.inf])
def test_a_curriculum_reaches_every_component(n_tasks):
    mix = {"task": ["linear", "sparse:1"], "feature_cov": ["isotropic", "linear"]}
    experiment = Experiment(dim=8, noise_var=0, n_tasks=n_tasks, mix=mix)
    (contexts,) = first_batches(experiment, "softmax", curriculum=True)
    assert contexts[:, :2].all()
    assert not contexts[:, 2:-1].any()
    assert contexts[:, -1].all()  # No sparse task lies in the other dimensions.


@pytest.mark.parametrize("n_prompts", [200, np.inf])
def test_sizes_take_turns_by_their_weights(n_prompts):
    experiment = SIZES.replace(n_prompts=n_prompts)
    shapes = [batch.shape for batch in first_batches(experiment, "table", steps=40)]
    assert set(shapes) == {(16, 3, 6), (16, 5, 8)}
    assert abs(shapes.count((16, 3, 6)) - 30) <= 1
    plan = plan_run(experiment, "diagonal", {"steps": 40, "batch_size": 16})
    tokens = sum(16 * (length + 1) for _, _, length in shapes)
    assert costs.run_costs(plan).tokens_seen[-1] == tokens


def test_a_run_on_mixed_sizes_resumes_to_the_same_weights(tmp_path, monkeypatch):
    options = OPTIONS | {"layers": 2, "test_prompts": 500, "by_component": True}
    run = iclab.train(SIZES, "diagonal", **options)
    assert [row["dim"] for row in run.components] == [2, 4]
    assert sum(row["prompts"] for row in run.components) == 500
    assert "d = 2 to 4, ℓ = 6 to 8" in run.plot().axes[0].get_title()

    monkeypatch.setattr("iclab._training.loop._SAVE_SECONDS", 0)
    watch_steps(monkeypatch, interrupt_at=40)
    with pytest.raises(KeyboardInterrupt):
        iclab.train(SIZES, "diagonal", **options, out=tmp_path)
    monkeypatch.undo()
    taken = watch_steps(monkeypatch)
    assert_same_training(iclab.train(SIZES, out=tmp_path), run)
    assert taken == list(range(30, 60))
    with pytest.raises(InputError, match="prompts of one size"):
        run.models[0].inspect()


@dataclass(frozen=True)
class Scaled(tasks.Linear):
    def label(self, tasks, x):
        return FACTOR[0] * super().label(tasks, x)


FACTOR = [2.0]


def test_a_change_to_an_own_task_in_a_mixture_is_noticed(tmp_path, monkeypatch):
    experiment = NOISES.replace(mix={"task": ["linear", Scaled()]})
    options = OPTIONS | {"test_prompts": 100}
    iclab.train(experiment, "linear", **options, out=tmp_path)
    monkeypatch.setitem(globals(), "FACTOR", [3.0])
    with pytest.raises(InputError, match=r"task\[1\]"):
        iclab.train(experiment, out=tmp_path)


@pytest.mark.parametrize(
    ("mix", "options", "words"),
    [
        ({"dim": [2, 3]}, {}, "use --model table or diagonal"),
        ({"context_length": "1:40:1"}, {}, "at most 30"),
        (
            {"query": "independent,orthogonal", "alpha": [0.5]},
            {"curriculum": True},
            "orthogonal",
        ),
    ],
)
def test_what_cannot_be_trained_on_is_refused(mix, options, words):
    with pytest.raises(InputError, match=words):
        iclab.train(Experiment(mix=mix), "softmax", **options)
