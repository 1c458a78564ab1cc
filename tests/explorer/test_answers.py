"""What the server answers, without a browser."""

import json
import math
import mimetypes
import re
import shlex
import subprocess
import sys
import threading
import tomllib
from functools import partial
from urllib.parse import urlencode

import numpy as np
import pytest
import tomli_w

import iclab
from iclab._explorer import settling
from iclab._explorer.address import AddressError, read_address
from iclab._explorer.answer import answer
from iclab._explorer.baselines import BaselineQuestion
from iclab._explorer.controls import AXES, CONTROLS, DEFAULTS, Menu
from iclab._explorer.curves import CurveRequest, compute_curves
from iclab._explorer.lines import LINES
from iclab._explorer.points import ChartAxis, ChartPoint
from iclab._explorer.presets import PRESETS
from iclab._explorer.readings import PENDING, Reading
from iclab._explorer.reasons import REASONS
from iclab._explorer.server import build_app
from iclab._explorer.view import View
from iclab._explorer.worker import QuestionWorker

QUICK = tuple(key for key, line in LINES.items() if not line.is_slow)


def along(preset, key, at=None, **changes):
    """A line of a preset, by the numbers on its axis: all of them, or those `at`."""
    view = View(View.of_preset(preset).choices | changes)
    axis = ChartAxis.of(view.choices)
    points = dict(
        zip(axis.numbers, axis.through(ChartPoint.of(view.choices)), strict=True)
    )
    request = CurveRequest(tuple(points[x] for x in at or points), [key])
    (lines,) = compute_curves(view.choices, [request], None)
    return {
        number: reading.value
        for number, reading in zip(at or points, lines[key], strict=True)
    }


@pytest.mark.parametrize(
    ("axis", "size", "changes"),
    [
        *((axis, "stated", {}) for axis in AXES),
        ("kernel", "limit", {}),
        ("kappa", "stated", {"training_time": "2", "feature_cov": "isotropic"}),
        ("tau", "stated", {"training_time": "best", "feature_cov": "isotropic"}),
    ],
)
def test_each_line_is_the_theory_at_each_point(axis, size, changes):
    choices = DEFAULTS | {
        "axis": axis,
        "dim": "16",
        "alpha": "3",
        "query": "correlated",
        "noise_var": "0.3",
    }
    choices |= {
        "kernel": "ar1:0.5",
        "noise_kernel": "exponential:2",
        "feature_cov": "linear",
        "size": size,
    }
    choices |= changes
    points = ChartAxis.of(choices).through(ChartPoint.of(choices))
    points = points[len(points) // 2], points[2 * len(points) // 3]
    (lines,) = compute_curves(choices, [CurveRequest(points, QUICK)], None)
    formula = partial(iclab.theory, formula_only=True)
    for index, point in enumerate(points):
        fit = {"ridge": point.ridge, "training_time": point.training_time}
        limit, finite = (
            formula(point.experiment, **fit, finite_size=f) for f in (False, True)
        )
        bayes, squares = (
            formula(point.experiment, predictor=name, finite_size=size == "stated")
            for name in ("bayes-ridge", "least-squares")
        )
        expected = {
            "icl": limit.icl_error,
            "icl_finite": finite.icl_error,
            "idg": limit.idg_error,
            "idg_finite": finite.idg_error,
            "training_loss": finite.training_loss,
            "bayes": bayes.icl_error,
            "least_squares": squares.icl_error,
            "scalar": limit.scalar_error,
            "alignment": limit.alignment_error,
            "query_gain": (finite if size == "stated" else limit).query_gain,
            "effective_length": limit.effective_length,
        }
        assert {key: line[index].value for key, line in lines.items()} == pytest.approx(
            expected, rel=1e-6
        )
        for key, result in (("icl", limit), ("icl_finite", finite)):
            assert set(lines[key][index].codes) == {
                warning.code for warning in result.warnings
            }


@pytest.mark.parametrize(
    ("key", "predictor"),
    [
        ("softmax", "paper-softmax"),
        ("softmax_noself", "best-softmax"),
        ("descent", "best-descent:3"),
    ],
)
def test_softmax_and_the_chosen_depth_are_the_theorys(key, predictor):
    experiment = iclab.Experiment(dim=8, kernel="exponential:2", query="correlated")
    expected = iclab.theory(
        experiment, predictor=predictor, formula_only=True
    ).icl_error
    assert along("softmax", key, [2], dim="8", depth="3") == {2: expected}


def test_a_slow_point_delays_no_answer_and_only_the_latest_questions_are_worked_on(
    monkeypatch,
):
    started, free, worked = threading.Event(), threading.Event(), []

    def reading(question):
        started.set()
        free.wait()
        worked.append(question.method)
        return Reading(1.0)

    monkeypatch.setattr(BaselineQuestion, "reading", reading)
    worker, (first, dropped, latest) = (
        QuestionWorker(),
        (BaselineQuestion(None, name, None) for name in "abc"),
    )
    assert worker.readings([first, dropped], 0)[first].is_pending
    started.wait()
    assert worker.readings([latest], 0)[latest].is_pending
    free.set()
    assert (worker.readings([latest], None), worked) == (
        {latest: Reading(1.0)},
        ["a", "c"],
    )


@pytest.fixture
def formulas_only(monkeypatch):
    """Leave a rough value as it is, which saves the time of its simulation."""
    monkeypatch.setattr(settling, "_theory", lambda predictor, point: None)
    monkeypatch.setattr(settling, "_WORKER", QuestionWorker())


def test_a_rough_point_gives_the_librarys_estimate_and_cause(formulas_only):
    def reason(query):
        shown = answer(read_address(f"{query}&lines=icl_finite"), None)
        return shown["here"]["icl_finite"]["reasons"][0]

    rough = iclab.Experiment(dim=8, kappa=0.5)
    (warning,) = iclab.theory(rough, formula_only=True).warnings
    details = re.search(r"about \d+% of the error, mainly because [^.]+", warning)[0]
    assert details in reason("dim=8&kappa=0.5")
    assert "half or more" in reason("dim=8&kappa=0.125&tau=2")


def printed_by(commands, cli):
    """Return what each of the page's commands gives as JSON."""
    return [
        cli(command.removeprefix("iclab"), "--json").json
        for command in commands.splitlines()
    ]


def test_a_shorter_line_has_its_own_command_in_the_file(cli, tmp_path, monkeypatch):
    view = View.of_preset("softmax")
    shown = answer(View(view.choices | {"size": "limit"}, view.lines), None)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "experiment.toml").write_text(shown["file"])
    rows = []
    for command in re.findall(r"^# +iclab (.*)", shown["file"], re.MULTILINE):
        rows += cli("", *shlex.split(command), "--json").json

    for key, count in {"softmax": 1, "softmax_noself": 1, "descent": 21}.items():
        method = LINES[key].method(view.choices | {"size": "limit"})
        swept = [
            row["icl_error"] for row in rows if row["method"].startswith(method[:22])
        ]
        drawn = [each["value"] for each in shown["curve"]["lines"][key]]
        assert len(swept) == count
        assert swept == pytest.approx([value for value in drawn if value is not None])


def test_a_floor_without_noise_is_zero():
    assert answer(read_address("noise_var=0"), None)["here"]["bayes"]["value"] == 0


def test_a_pin_has_the_ticked_lines():
    shown = answer(read_address("axis=tau&lines=bayes,idg&pin=noise_var%3D1"), None)
    lines = shown["pins"][0]["lines"]
    floor = iclab.theory(iclab.Experiment(noise_var=1)).bayes_error
    assert list(lines) == ["idg", "bayes"]
    assert lines["bayes"][0]["value"] == pytest.approx(floor)


@pytest.mark.parametrize(
    ("query", "drawn"),
    [
        ("lines=bayes", {"finite-size:bayes-ridge": "bayes"}),
        (
            "lines=icl_finite,icl,bayes,least_squares,softmax&task=sign&size=limit",
            {
                "finite-size": "icl_finite",
                "asymptotic": "icl",
                "asymptotic:least-squares": "least_squares",
            },
        ),
        ("lines=descent&depth=2&size=limit", {"asymptotic:best-descent:2": "descent"}),
    ],
)
def test_the_file_gives_every_ticked_line_that_has_a_formula(
    query, drawn, cli, tmp_path
):
    shown = answer(read_address(f"axis=kernel&dim=24&{query}"), None)
    (file := tmp_path / "experiment.toml").write_text(shown["file"])
    rows = cli("sweep --json", file).json
    assert {row["method"] for row in rows} == drawn.keys()
    for method, key in drawn.items():
        swept = [row["icl_error"] for row in rows if row["method"] == method]
        assert swept == pytest.approx(
            [each["value"] for each in shown["curve"]["lines"][key]]
        )


def test_a_rough_point_is_settled_and_its_curve_is_the_formula(cli, tmp_path):
    """At this point `iclab.theory` would simulate both predictors."""
    query = "axis=kappa&dim=8&alpha=1.5&kernel=exponential:10&query=correlated"
    view = read_address(f"{query}&lines=icl_finite,least_squares")
    experiment = ChartPoint.of(view.choices).experiment
    shown = answer(view, None)
    (file := tmp_path / "experiment.toml").write_text(shown["file"])
    rows = cli("sweep --json", file).json

    for key, predictor, method in (
        ("icl_finite", "attention", "finite-size"),
        ("least_squares", "least-squares", "finite-size:least-squares"),
    ):
        settled = iclab.theory(experiment, predictor=predictor)
        assert settled.source == "simulation"
        assert shown["here"][key]["value"] == settled.icl_error
        assert f"{settled.formula_icl_error:.4g}" in shown["here"][key]["source"]
        swept = [row["icl_error"] for row in rows if row["method"] == method]
        drawn = [each["value"] for each in shown["curve"]["lines"][key]]
        assert swept == pytest.approx(drawn)

    printed = [each["icl_error"] for each in printed_by(shown["command"], cli)]
    assert printed == [shown["here"][key]["value"] for key in view.lines]


@pytest.mark.parametrize("time", ["converged", "2.5", "best"])
@pytest.mark.parametrize("axis", ["training_time", "kernel"])
def test_the_commands_and_the_file_keep_the_training_time(axis, time, cli, tmp_path):
    lines = "icl_finite,icl,training_loss,least_squares"
    query = f"axis={axis}&training_time={time}&tau=2&lines={lines}"
    shown = answer(read_address(query), None)
    here = {key: reading["value"] for key, reading in shown["here"].items()}

    *printed, squares = printed_by(shown["command"], cli)
    assert printed[0]["icl_error"] == pytest.approx(here["icl_finite"])
    assert printed[0]["training_loss"] == pytest.approx(here["training_loss"])
    assert printed[1]["icl_error"] == pytest.approx(here["icl"])
    assert squares["icl_error"] == pytest.approx(here["least_squares"])
    if axis == "training_time":
        times = [each["training_time"] for each in printed if time != "converged"]
        marks = [mark["x"] for mark in shown["axis"]["marks"]]
        assert marks == pytest.approx(list(dict.fromkeys(times)))

    # Three places along the axis are enough, and a search at each takes a while.
    content = tomllib.loads(shown["file"])
    places = slice(None, None, len(shown["axis"]["numbers"]) // 2)
    content["vary"] = {key: values[places] for key, values in content["vary"].items()}
    (tmp_path / "experiment.toml").write_text(tomli_w.dumps(content))
    rows = cli("sweep --json", tmp_path / "experiment.toml").json
    for key, method, column in (
        ("icl_finite", "finite-size", "icl_error"),
        ("training_loss", "finite-size", "training_loss"),
        ("icl", "asymptotic", "icl_error"),
    ):
        swept = [row[column] for row in rows if row["method"] == method]
        drawn = [each["value"] for each in shown["curve"]["lines"][key]]
        assert swept == pytest.approx(drawn[places])
    squares = [row for row in rows if row["method"] == "finite-size:least-squares"]
    assert squares[0]["icl_error"] == pytest.approx(here["least_squares"])


def test_slow_training_is_left_pending_and_quick_training_is_not(monkeypatch):
    def never_ready(self, questions, patience):
        return dict.fromkeys(questions, PENDING)

    def pending(query):
        return answer(read_address(f"lines=icl_finite&{query}"))["pending"]

    monkeypatch.setattr(QuestionWorker, "readings", never_ready)
    # The Bayes floor and least squares are always read out at the grey line.
    baselines = 2
    curve = len(CONTROLS["alpha"].allowed)
    assert pending("feature_cov=linear") == baselines
    assert pending("training_time=2") == baselines
    assert pending("training_time=2&feature_cov=linear") == baselines + curve + 1
    assert pending("training_time=best") == baselines + curve + 2
    assert pending("pin=training_time%3Dbest") == baselines + curve
    assert pending("training_time=best&axis=training_time") == baselines + 2


def test_the_preset_for_early_stopping_shows_what_it_says():
    errors = along("early-stopping", "icl_finite")
    shown = answer(View.of_preset("early-stopping"), None)
    (mark,) = shown["axis"]["marks"]
    least = shown["here"]["icl_finite"]["value"]
    assert least <= min(errors.values())
    assert mark["x"] == pytest.approx(min(errors, key=errors.get), rel=0.15)
    assert min(errors[0.01], errors[10_000]) > 1.5 * least

    losses = list(along("early-stopping", "training_loss").values())
    assert np.all(np.diff(losses) < 1e-6)
    with_more_prompts = along("early-stopping", "icl_finite", tau="8")
    assert with_more_prompts[10_000] < 1.1 * min(with_more_prompts.values())


def test_an_address_of_the_second_version_keeps_its_meaning():
    """That version's page had no training time, and showed these values."""
    stored = "v=2&preset=double-descent&axis=tau&tau=2&lines=icl_finite,icl"
    view = read_address(f"{stored}&pin=dim%3D16")
    shown = answer(view, None)
    here = [shown["here"][key]["value"] for key in view.lines]
    assert here == pytest.approx([0.4872, 0.43774], rel=1e-4)
    assert shown["pins"][0]["lines"]["icl_finite"][-1]["value"] == pytest.approx(
        0.26858, rel=1e-4
    )
    assert "training" not in shown["command"] + shown["file"]


def test_an_address_of_the_first_version_keeps_its_meaning():
    """That version's page wrote this address, and showed these values."""
    stored = (
        "v=1&preset=query-gain&axis=kernel&kernel=exponential:4&query=correlated"
        "&lines=icl,bayes"
    )
    view = read_address(f"{stored},least_squares,query_gain&pin=dim%3D16&x=1,5")
    here = answer(view, None)["here"]
    assert {key: here[key]["value"] for key in view.lines} == pytest.approx(
        {
            "icl": 0.54913,
            "bayes": 0.014327,
            "least_squares": 0.014368,
            "query_gain": 0.1466,
        },
        rel=1e-4,
    )
    assert (view.pins[0]["dim"], view.zoom, view.preset) == (
        "16",
        {"x": (1, 5)},
        "query-gain",
    )
    assert set(read_address("v=1").lines) == {
        "icl",
        "icl_finite",
        "bayes",
        "least_squares",
    }
    assert not {"icl"} & set(read_address("").lines)


def test_the_workers_leave_every_blas_one_thread(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    script = (
        "from iclab._explorer.worker import use_one_blas_thread; "
        "use_one_blas_thread(); import scipy.linalg, threadpoolctl; "
        "print({pool['num_threads'] for pool in threadpoolctl.threadpool_info()})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "{1}\n"


def test_scripts_have_their_type_whatever_the_system_says():
    mimetypes.add_type("text/plain", ".js")
    client = build_app().test_client()
    for path in ("/static/main.js", "/plotly.js"):
        with client.get(path) as response:
            assert response.mimetype == "text/javascript"


def views():
    """The ends of every control, then random choices of all at once."""
    for name, control in CONTROLS.items():
        for value in (
            control.allowed
            if isinstance(control, Menu)
            else (control.allowed[0], control.allowed[-1])
        ):
            if name != "axis":
                yield View(DEFAULTS | {"size": "limit", name: value}, ("icl_finite",))
    rng = np.random.default_rng(0)
    for _ in range(3):
        choices = {
            name: str(rng.choice(control.allowed)) for name, control in CONTROLS.items()
        }
        choices |= {
            "dim": "8",
            "alpha": str(rng.choice(["0.25", "1", "8"])),
            "size": "limit",
        }
        yield View(choices, tuple(LINES))


def test_every_value_is_there_or_has_a_reason_in_the_pages_words(formulas_only):
    for view in views():
        shown = json.loads(json.dumps(answer(view, None), allow_nan=False))
        readings = [
            *shown["here"].values(),
            *(each for line in shown["curve"]["lines"].values() for each in line),
        ]
        assert all(each["value"] is not None or each["codes"] for each in readings), (
            view
        )
        assert {
            code for each in readings for code in each["codes"]
        } <= REASONS.keys(), view
    assert not any("--" in text or "iclab" in text for text in REASONS.values())


def test_a_point_without_a_solution_leaves_the_rest_of_its_line(monkeypatch):
    def curve(experiments, *, real=iclab.asymptotics.curve, **options):
        if any(each.tau == 2 for each in experiments):
            raise iclab.ComputationError("no solution")
        return real(experiments, **options)

    monkeypatch.setattr(iclab.asymptotics, "curve", curve)
    line = along(
        "double-descent", "icl", noise_var="0.0175"
    )  # which no other test has kept
    assert [tau for tau, value in line.items() if math.isnan(value)] == [2]


def test_a_regression_is_left_out_where_it_is_slow_or_unknown():
    def here(**changes):
        return answer(View(DEFAULTS | changes, ()), None)["here"]

    assert here(alpha="100")["bayes"]["value"] > 0.01
    assert here(alpha="100", kernel="powerlaw:0.2")["bayes"]["codes"] == (
        "slow-regression",
    )
    assert here(task="relu")["bayes"]["codes"] == ("nonlinear-floor",)
    assert here(task="relu")["least_squares"]["value"] > 0.5


@pytest.mark.parametrize("name", PRESETS)
def test_a_presets_commands_print_its_lines_and_its_file_has_its_point(name, cli):
    view = View.of_preset(name)
    assert read_address(urlencode(view.choices)).choices == view.choices
    # The place of a slow curve's points does not matter here, so they may stay pending.
    shown = answer(view, 0)
    while any(reading["pending"] for reading in shown["here"].values()):
        shown = answer(view)
    commands = shown["command"].splitlines()
    printed = " ".join(cli(each.removeprefix("iclab")).out for each in commands)
    numbers = [float(text) for text in re.findall(r"\d+\.?\d*(?:e-\d+)?", printed)]
    for key in view.lines:
        value = shown["here"][key]["value"]
        assert any(value == pytest.approx(each, rel=0.005) for each in numbers), key
    settings = tomllib.loads(shown["file"])
    del settings["vary"], settings["ridge"], settings["method"]
    settings.pop("training_time", None)
    assert (
        iclab.Experiment.from_dict(settings) == ChartPoint.of(view.choices).experiment
    )


def test_the_presets_show_what_they_say():
    attention, squares, floor = (
        along("context-length", key, [2])
        for key in ("icl_finite", "least_squares", "bayes")
    )
    assert attention[2] > 10 * squares[2]
    assert squares[2] < 1.05 * floor[2]

    own, other, step = (
        along("softmax", key, [0, 1, 10], dim="8")
        for key in ("softmax", "softmax_noself", "descent")
    )
    assert own[1] > own[0] > own[10] > other[10] < step[10] > step[0]
    descent, floor = (along("depth", key, [0, 5]) for key in ("descent", "bayes"))
    assert (descent[5] > 5 * descent[0], floor[5] < 1.5 * floor[0]) == (True, True)

    assert math.isinf(along("double-descent", "icl")[1])
    assert np.all(np.diff([*along("double-descent", "icl", ridge="0.1").values()]) < 0)

    new, own = along("task-diversity", "icl"), along("task-diversity", "idg")
    assert new[0.5] > 10 * own[0.5]
    assert new[5] < 1.1 * own[5]

    small, large = (
        along("finite-size", "icl_finite", dim=dim)[4]
        / along("finite-size", "icl", dim=dim)[4]
        for dim in ("16", "64")
    )
    assert small > 1.1 > 1.04 > large > 1

    error, gain, length = (
        along("query-gain", key) for key in ("icl", "query_gain", "effective_length")
    )
    assert (error[10] > error[0], gain[10] > 0.3, length[10] < length[0] / 5) == (
        True,
        True,
        True,
    )

    aligned = along("misalignment", "alignment", test_task_cov="spike:first")
    assert along("misalignment", "alignment")[50] > 3 * aligned[50]

    floor = along("correlated-noise", "bayes", [0, 10])
    assert floor[10] < floor[0] / 2
    for key in ("icl_finite", "least_squares"):
        errors = along("correlated-noise", key, [0, 10])
        assert errors[10] > 0.99 * errors[0]
        assert along("nonlinear-labels", key, [100])[100] > 1 - 2 / math.pi

    for key in ("icl_finite", "bayes"):
        uneven, even = (
            along("uneven-features", key, [0.5], **c)
            for c in ({}, {"feature_cov": "isotropic"})
        )
        assert uneven[0.5] < even[0.5]


@pytest.mark.parametrize(
    "query",
    [
        "alpha=banana",
        "alpha=3.3",
        "alpha=4&alpha=5",
        "alpha",
        "dim=100000",
        "colour=red",
        "%ff=%00",
        "v=3",
        "preset=absent",
        "lines=icl,absent",
        "axis=dim",
        "training_time=soon",
        "training_time=0",
        "x=1",
        "x=2,1",
        "y=nan,inf",
        "kernel=lags:kernel.csv",
        "task_cov=file:tasks.npy",
        "task=package.module:Name",
        "tokens=table:series.csv",
        "pin=task%3Dpackage.module:Name",
        "pin=axis%3Dtau",
        "pin=&pin=&pin=&pin=",
    ],
)
def test_a_malformed_address_reaches_no_computation(query):
    with pytest.raises(AddressError):
        read_address(query)
    client = build_app().test_client()
    started = client.post("/start", json={"address": f"tau=2&{query}"}).json
    assert started["fault"]
    assert started["view"]["choices"] == DEFAULTS
    for path in ("/answer", "/simulate"):
        assert client.post(path, json={"address": query}).status_code == 400


def test_an_address_may_be_typed_by_hand():
    view = read_address("tau=2.0&kernel=exponential:4.0&lines=bayes,icl")
    assert (view.choices, view.lines) == (
        DEFAULTS | {"tau": "2", "kernel": "exponential:4"},
        ("icl", "bayes"),
    )


def test_only_this_page_may_ask():
    client = build_app().test_client()
    assert client.post("/answer", json={"address": ""}).status_code == 200
    assert (
        client.post(
            "/answer", json={"address": ""}, headers={"Host": "example.com"}
        ).status_code
        == 400
    )
    assert (
        client.post(
            "/simulate", data='{"address": ""}', content_type="text/plain"
        ).status_code
        == 415
    )
    assert client.post("/answer", json=["address"]).status_code == 400
    assert client.post("/answer", json={"address": "x" * 200_000}).status_code == 413
