"""Seeded properties over the whole space of descriptions, and of the parsers' input."""

import json
import math
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, example, given, reject, settings
from hypothesis import strategies as st
from scipy.stats import ortho_group
from support import covariance_matrix, random_correlation, random_covariance

from iclab import ComputationError, Experiment, InputError, simulate, theory
from iclab._experiment.axes import parse_axes
from iclab._experiment.settings import EXPERIMENT_KEYS
from iclab.kernels import Independent, Lags

REUSES_FOLDER = settings(
    max_examples=settings().max_examples // 2,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
scales = st.sampled_from([0, 1e-9, 1e-3, 0.1, 1, 30, 1e6])
ridges = st.just(0) | scales


def spelled(name, values):
    return values.map(lambda value: f"{name}:{value}")


def kernels(length):
    return st.one_of(
        st.just("independent"),
        spelled("exponential", scales),
        spelled("ar1", st.floats(-1, 1)),
        spelled("powerlaw", scales),
        spelled("constant", st.floats(-0.1, 1)),
        st.lists(st.floats(-0.5, 0.5), max_size=3).map(lambda lags: [1, *lags]),
        st.builds(
            random_correlation,
            st.just(length + 1),
            st.integers(0, 9),
            st.integers(1, length + 1),
        ),
    )


def covariances(dim):
    dense = st.builds(
        random_covariance, st.just(dim), st.integers(0, 9), st.integers(1, 2 * dim)
    )
    return st.one_of(
        st.sampled_from(["isotropic", "linear"]),
        spelled("powerlaw", st.floats(-3, 12)),
        spelled("lowrank", st.integers(1, dim)),
        spelled("spike", st.integers(1, dim)),
        st.lists(scales, min_size=dim, max_size=dim),
        st.builds(np.multiply, dense, scales),
    )


@st.composite
def experiments(draw):
    dim = draw(st.integers(1, 6))
    given = {
        "dim": dim,
        "n_prompts": draw(st.integers(1, 5 * dim * dim + 5)),
        "n_tasks": draw(st.integers(1, 40) | st.just(math.inf)),
    }
    for prefix in ("", "test_")[: draw(st.integers(1, 2))]:
        length = draw(st.integers(1, 40))
        own = {
            "context_length": length,
            "noise_var": draw(scales),
            "kernel": draw(kernels(length)),
            "query": draw(st.sampled_from(["independent", "correlated"])),
            "noise_kernel": draw(kernels(length))
            if draw(st.integers(0, 3)) == 3
            else None,
            "task_cov": draw(covariances(dim)),
            "feature_cov": draw(covariances(dim))
            if draw(st.integers(0, 3)) == 3
            else None,
        }
        given |= {prefix + key: value for key, value in own.items()}
    try:
        return Experiment(**given)
    except InputError:
        reject()


def assert_sound(result):
    json.dumps(result.to_dict(), allow_nan=False)
    for error, prompts in (
        (result.icl_error, result.experiment.test),
        (result.idg_error, result.experiment.train),
    ):
        assert math.isfinite(error) or any(
            "diverges" in text for text in result.warnings
        )
        rounding = 1e-9 * (
            prompts.noise_var
            + np.trace(covariance_matrix(prompts.task_cov, prompts.dim))
        )
        is_forecast = (
            prompts.query == "correlated" and prompts.noise_kernel != Independent()
        )
        assert error >= (0 if is_forecast else prompts.noise_var) - rounding


def has_labels(experiment):
    task_cov, feature_cov = (
        covariance_matrix(c, experiment.dim)
        for c in (experiment.task_cov, experiment.feature_cov)
    )
    return feature_cov.any() and (
        experiment.noise_var > 0 or np.vdot(task_cov, feature_cov) > 0
    )


@given(experiments(), ridges)
def test_the_limit_answers_above_the_noise_unless_there_are_no_labels(
    experiment, ridge
):
    if has_labels(experiment):
        assert_sound(theory(experiment, ridge=ridge, finite_size=False))
    else:
        with pytest.raises(InputError, match=r"every training (label|token) is 0"):
            theory(experiment, ridge=ridge)


@given(experiments(), ridges)
def test_the_correction_answers_for_white_features_or_has_no_solution(
    experiment, ridge
):
    white = experiment.replace(feature_cov="isotropic", test_feature_cov="isotropic")
    assume(has_labels(white))
    with suppress(ComputationError):
        assert_sound(theory(white, ridge=ridge, formula_only=True))


@given(
    st.integers(16, 64),
    st.floats(1, 30),
    st.floats(1, 30),
    st.floats(2, 30),
    st.floats(0, 3),
    ridges,
)
def test_the_correction_has_a_solution_at_ordinary_sizes(
    dim, alpha, kappa, tau, length, ridge
):
    experiment = Experiment(
        dim=dim, alpha=alpha, kappa=kappa, tau=tau, kernel=f"exponential:{length}"
    )
    assert_sound(theory(experiment, ridge=ridge, formula_only=True))


@given(experiments(), ridges)
def test_simulation_is_finite_and_above_the_noise(experiment, ridge):
    result = simulate(experiment, ridge=ridge, repeats=1)
    assert_sound(result)
    assert result.converged or result.warnings


@given(experiments(), ridges)
def test_a_common_rotation_leaves_the_limit_unchanged(experiment, ridge):
    assume(has_labels(experiment))
    dim, turned = experiment.dim, {}
    basis = ortho_group.rvs(dim, random_state=0) if dim > 1 else -np.eye(1)
    for prefix, prompts in (("", experiment.train), ("test_", experiment.test)):
        for name in ("task_cov", "feature_cov"):
            matrix = covariance_matrix(getattr(prompts, name), dim)
            variances = matrix.diagonal()
            assume(
                ((variances == 0) | (variances > 1e-10 * variances.max())).all()
            )  # or turning loses one
            turned[prefix + name] = basis @ matrix @ basis.T
    before = theory(experiment, ridge=ridge, finite_size=False)
    assume(
        "near-peak" not in before.to_dict()["warning_codes"]
    )  # where rounding decides the error
    after = theory(experiment.replace(**turned), ridge=ridge, finite_size=False)
    assert (after.icl_error, after.idg_error) == pytest.approx(
        (before.icl_error, before.idg_error), rel=1e-5
    )


@REUSES_FOLDER
@given(experiments(), st.sampled_from(["e.toml", "e.json"]))
def test_descriptions_round_trip(tmp_path, experiment, name):
    experiment.save(tmp_path / name)
    assert Experiment.load(tmp_path / name) == experiment
    assert Experiment.load(tmp_path / name).to_dict() == experiment.to_dict()


WORDS = (
    "exponential ar1 powerlaw constant lags matrix lowrank spike file linear sparse "
    "tree student table"
    " inf nan true e - . : , ; @ + 0 1 9"
)
fragments = st.lists(
    st.sampled_from(WORDS.split()) | st.text(max_size=2), max_size=7
).map("".join)
values = st.recursive(
    fragments | st.integers() | st.floats() | st.booleans() | st.none(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(fragments, inner, max_size=2)
    ),
    max_leaves=5,
)


@given(
    st.sampled_from(["kernel", "task_cov", "task", "tokens", "noise", "kappa", "dim"]),
    fragments,
)
@example("kernel", "lags:\0")
def test_any_text_is_read_or_refused(key, text):
    with suppress(InputError):
        experiment = Experiment(**{key: text})
        assert Experiment.from_dict(experiment.to_dict()) == experiment
    with suppress(InputError):
        assert parse_axes({key: text})[key]


@given(
    st.sampled_from(["exponential", "Exponential", " EXPONENTIAL "]),
    st.floats(0, 1e6),
    st.sampled_from(["{!r}", " {:.17e} ", "+{!r}"]),
    st.integers(1, 99),
)
def test_a_kernel_is_read_however_it_is_typed(name, length, style, percent):
    text = (
        f"{name}:{style.format(length)}@{percent / 100}+independent@{1 - percent / 100}"
    )
    (first, weight), (second, _) = Experiment(dim=2, kernel=text).kernel.terms
    assert (first.length, weight, second) == (length, percent / 100, Independent())


@REUSES_FOLDER
@given(
    st.fixed_dictionaries(
        {"dim": st.integers(1, 9)},
        optional={
            "alpha": st.floats(0.5, 9),
            "tau": st.floats(2, 9) | st.just("inf"),
            "noise_var": scales,
            "kernel": spelled("ar1", st.floats(-0.9, 0.9)),
            "test_task_cov": st.sampled_from(["linear", "powerlaw:1@3"]),
            "ridge": ridges,
        },
    ),
    st.dictionaries(
        st.sampled_from(
            [*EXPERIMENT_KEYS, "ridge", "method", "vary", "format_version"]
        ),
        values,
        max_size=2,
    ),
)
def test_a_sound_file_gives_the_theory_and_a_spoilt_one_is_run_or_refused(
    cli, tmp_path, sound, damage
):
    (tmp_path / "e.json").write_text(json.dumps(sound))
    (row,) = cli("sweep --json --method finite-size", tmp_path / "e.json").json
    experiment = Experiment(
        **{key: value for key, value in sound.items() if key != "ridge"}
    )
    formula = theory(experiment, ridge=sound.get("ridge", 0), formula_only=True)
    assert row["icl_error"] == formula.to_dict()["icl_error"]

    (tmp_path / "e.json").write_text(
        json.dumps({"dim": 2, "formula_only": True} | damage)
    )
    outcome = cli("sweep --json", tmp_path / "e.json")
    assert outcome.status == 0 or outcome.refused()


@REUSES_FOLDER
@given(
    st.lists(
        st.integers(-12, 12).filter(bool).map(lambda n: n / 100), min_size=1, max_size=4
    ),
    st.sampled_from([",", ", ", ";", "\t", " ", "\n", "\r\n", "\n\n"]),
    st.sampled_from(["", "# measured\n", "\ufeff"]),
    st.lists(
        st.sampled_from([*'10.,;\t "\n#-|a', "0.5", "\r\n", "1e9"]), max_size=20
    ).map("".join),
)
def test_a_sound_array_file_is_read_and_any_other_is_read_or_refused(
    cli, tmp_path, lags, separator, top, junk
):
    assume(
        separator != "\n\n" or len(lags) > 1
    )  # one empty line may be an absent lag, and is refused
    file = tmp_path / "a.csv"
    file.write_bytes((top + separator.join(map(str, [1.0, *lags]))).encode())
    assert Experiment(kernel=f"lags:{file}").kernel == Lags([1, *lags])

    file.write_text(junk)
    outcome = cli("theory --json --formula-only --kernel", f"lags:{file}")
    assert outcome.status == 0 or outcome.refused()
