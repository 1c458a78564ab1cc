"""In every method, a setting changes the answer, is refused, or is irrelevant."""

import re
from functools import cache, partial

import numpy as np
import pytest
from support import run_python

import iclab
from iclab import Experiment, InputError, PromptDistribution, asymptotics, design
from iclab._experiment.scope import PRETRAINING_ONLY
from iclab._experiment.settings import MIX_KEYS, PROMPT_KEYS, SETTINGS, TEST_KEYS
from iclab._predictors.resolve import BASELINES

PROMPTS = PromptDistribution(
    dim=4, context_length=12, noise_var=0.2, kernel="ar1:0.6", query="correlated"
)
# The test is given whole, so each key changes one side.
BASE = Experiment(train=PROMPTS, test=PROMPTS, n_prompts=130, n_tasks=20)
# A rotation changes nothing unless the prompts prefer some direction.
SKEWED = BASE.replace(feature_cov="linear", test_feature_cov="linear")
EXAMPLES = {key: setting.example for key, setting in SETTINGS.items()}
EXAMPLES |= {key: {"noise_var": [0.2, 0.5]} for key in MIX_KEYS}
OF_THE_TEST = (*TEST_KEYS, "test_mix")
WEIGHTS = np.random.default_rng(0).uniform(size=(5, 6))
COUNTS = ("n_prompts", "tau", "n_tasks", "kappa")
GIVEN_THE_TOKENS = ("context_length", "alpha", "kernel", "tokens", "feature_cov")


formula = partial(iclab.theory, formula_only=True)


def weights(experiment):
    return WEIGHTS[: experiment.dim, : experiment.dim + 1]


def in_test(*names):
    return [f"test_{name}" for name in names]


def predictions(name):
    """Predict on fixed prompts, so that only what the baseline reads can matter."""

    def answer(experiment):
        length = experiment.test_context_length if name == "labels-only" else 6
        batch = iclab.sample_prompts(
            PromptDistribution(dim=experiment.dim, context_length=length), 3
        )
        return BASELINES.read(name).predictor(experiment)(*batch[:3])

    return answer


def trained(experiment):
    return iclab.train(
        experiment, "linear", steps=2, seeds=1, test_prompts=20, select="last"
    ).icl_error


def designed_spectrum(experiment):
    result = design.spectrum(experiment, finite_size=False)
    return result.icl_error, result.baseline_error


# Each way to an answer, and the keys that are declared irrelevant to it.
METHODS = {
    "theory": (lambda e: formula(e).icl_error, ()),
    "asymptotic": (lambda e: iclab.theory(e, finite_size=False).icl_error, ()),
    "curve": (lambda e: asymptotics.curve(e).icl_error, ()),
    "alignment": (
        lambda e: asymptotics.alignment(e).alignment_error,
        in_test("noise_var", "noise_kernel"),
    ),
    "theory:ridge": (
        lambda e: formula(e, predictor="ridge:0.1").icl_error,
        PRETRAINING_ONLY,
    ),
    # Least squares with more tokens than dimensions sees no task and no basis.
    "theory:least-squares": (
        lambda e: formula(e, predictor="least-squares").icl_error,
        (*PRETRAINING_ONLY, *in_test("task_cov", "feature_cov")),
    ),
    "theory:bayes-ridge": (
        lambda e: formula(e, predictor="bayes-ridge").icl_error,
        PRETRAINING_ONLY,
    ),
    "lemma1": (lambda e: asymptotics.lemma1(weights(e), e.test), PRETRAINING_ONLY),
    "lemma2": (lambda e: asymptotics.lemma2(weights(e), e.test), PRETRAINING_ONLY),
    "design ridge": (lambda e: design.ridge(e, finite_size=False).icl_error, ()),
    # The task covariance is what it chooses.
    "design spectrum": (designed_spectrum, ["task_cov"]),
    "exact risk": (
        lambda e: iclab.ReducedModel(weights(e)).risk(e.test),
        PRETRAINING_ONLY,
    ),
    "simulate": (lambda e: iclab.simulate(e, repeats=1).icl_error, ()),
    "train": (trained, ()),
    # Ridge regression has no preferred axes, and neither have the labels.
    "evaluate": (
        lambda e: iclab.evaluate(e, "ridge", test_prompts=20).icl_error,
        (*PRETRAINING_ONLY, "test_rotation"),
    ),
    "bayes": (
        lambda e: iclab.evaluate(e, "bayes", test_prompts=20).icl_error,
        (*PRETRAINING_ONLY, "test_rotation"),
    ),
    # It takes any task and noise as linear and Gaussian, and warns.
    "bayes-ridge": (
        predictions("bayes-ridge"),
        (
            *PRETRAINING_ONLY,
            *in_test(*GIVEN_THE_TOKENS, "task", "noise", "query", "rotation"),
        ),
    ),
    "gaussian-process": (
        predictions("gaussian-process"),
        (*PRETRAINING_ONLY, *in_test(*GIVEN_THE_TOKENS, "query")),
    ),
    "labels-only": (predictions("labels-only"), (*PRETRAINING_ONLY, "test_rotation")),
    "one-step": (predictions("one-step"), (*OF_THE_TEST, *COUNTS)),
    "gradient-descent": (predictions("gradient-descent:2"), (*OF_THE_TEST, *COUNTS)),
    "pool-posterior": (
        predictions("pool-posterior"),
        (*OF_THE_TEST, "n_prompts", "tau", *GIVEN_THE_TOKENS, "query"),
    ),
}


# A refusal names one of these, which stands for the method that must take the setting.
ALTERNATIVES = {
    "simulate": "simulate",
    "evaluate": "evaluate",
    "least-squares": "evaluate",
    "gaussian-process": "gaussian-process",
    "gradient-descent": "gradient-descent",
    "bayes": "bayes",
}


def base_for(key):
    return SKEWED if key.endswith("rotation") else BASE


@cache
def outcome(method, experiment):
    try:
        return np.ravel(METHODS[method][0](experiment))
    except InputError as refusal:
        return str(refusal)


def is_refusal(answer):
    return isinstance(answer, str)


def are_same(first, second):
    return np.allclose(first, second, rtol=1e-9, atol=0)


@pytest.mark.parametrize("method", METHODS)
def test_no_setting_is_ignored(method):
    ignored = set()
    for key, example in EXAMPLES.items():
        before = outcome(method, base_for(key))
        assert not is_refusal(before), before
        changed = base_for(key).replace(**{key: example})
        after = outcome(method, changed)
        if is_refusal(after):
            named = [way for word, way in ALTERNATIVES.items() if word in after]
            answers = [outcome(way, changed) for way in named]
            assert not all(map(is_refusal, answers)), (key, after)
        elif are_same(after, before):
            ignored.add(key)
    assert ignored == set(METHODS[method][1])


# Training is left out, since each of its programs would have to be compiled.
@pytest.mark.parametrize("method", [name for name in METHODS if name != "train"])
def test_a_mixture_of_any_setting_is_never_taken_for_one_component(method):
    for name in PROMPT_KEYS:
        for key in {name, f"test_{name}"} & set(SETTINGS) - set(METHODS[method][1]):
            base = base_for(key)
            values = [getattr(base, key), EXAMPLES[key]]
            mix_key = "mix" if key == name else "test_mix"
            mixed = outcome(method, base.replace(**{mix_key: {name: values}}))
            if is_refusal(mixed):
                continue
            for component in (base, base.replace(**{key: EXAMPLES[key]})):
                alone = outcome(method, component)
                assert is_refusal(alone) or not are_same(mixed, alone), key


@pytest.mark.parametrize("method", [name for name in METHODS if name != "train"])
@pytest.mark.parametrize(
    ("task", "others"),
    [
        ("logistic:2", ["linear", "sign", "logistic:3"]),
        ("gp:0.5", ["linear", "gp:1", "gp:0.5:matern", "gp:0.5:rbf:2"]),
    ],
)
def test_no_parameter_of_random_labels_is_ignored(method, task, others):
    base = BASE.replace(n_tasks="inf")
    if task.startswith("logistic"):
        base = base.replace(noise_var=0, test_noise_var=0)
    for key in {"task", "test_task"} - set(METHODS[method][1]):
        answer = outcome(method, base.replace(**{key: task}))
        if is_refusal(answer):
            assert re.search(r": \w", answer), answer  # A remedy follows the cause.
            continue
        for other in others:
            rival = outcome(method, base.replace(**{key: other}))
            assert is_refusal(rival) or not are_same(answer, rival), (key, other)


def test_a_new_row_is_refused_by_the_formulas_and_is_stored():
    code = """
from iclab._experiment import settings
from iclab._support import checks
source = open(settings.__file__, encoding="utf-8").read()
row = '''Setting(
    name="label_shift", default=0.0, parser=checks.number, help="A shift.", example=1.0
),'''
table = "PROMPT_SETTINGS = ("
assert table in source
exec(source.replace(table, table + row), vars(settings))

import iclab
from iclab._cli.app import run
from iclab._experiment.experiment import content_labels
print(content_labels(iclab.Experiment()), iclab.Experiment().to_dict())
import sys; sys.stderr = sys.stdout
for command in ("theory", "design ridge", "evaluate --predictor bayes-ridge"):
    run([*command.split(), "--test-label-shift", "2"])
"""
    stored, *refusals = run_python(code).splitlines()
    assert stored.count("'label_shift'") == 2
    assert [
        bool(re.search("does not cover --.*label-shift 2", line)) for line in refusals
    ] == [True] * 3
