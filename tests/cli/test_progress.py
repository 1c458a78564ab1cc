"""Long work says early how long it will take. The clock here is not a real one."""

import pytest

from iclab._support import progress
from iclab._support.progress import Repetition, progress_bar, progress_of_jobs, repeated


@pytest.fixture
def work(monkeypatch, capsys):
    """Return a function that does pieces of work, and returns what each printed."""
    now = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])

    def do(seconds_each, enabled=True):
        printed = []
        with progress_bar("working", len(seconds_each), enabled) as advance:
            for seconds in seconds_each:
                now[0] += seconds
                advance(1)
                printed.append(capsys.readouterr().err)
        return printed

    return do


def announcements(printed):
    return {
        place: line
        for place, text in enumerate(printed)
        for line in text.splitlines()
        if "will take" in line
    }


def test_long_work_is_announced_once_within_seconds(work):
    assert announcements(work([1] * 600)) == {
        4: "working: this will take about 10 minutes"
    }


def test_a_slow_start_does_not_make_short_work_look_long(work):
    assert announcements(work([20] + [0.1] * 300)) == {}


def test_two_long_compilations_do_not_count_towards_the_pace(work):
    (line,) = announcements(work([70, 40] + [0.02] * 25_000)).values()
    assert line.endswith("about 10 minutes")


def test_work_that_slows_down_is_announced_when_it_does(work):
    (place,) = announcements(work([0.1] * 50 + [10] * 50))
    assert 50 <= place < 55


def test_one_long_piece_is_enough_for_an_estimate(work):
    assert announcements(work([600] * 15)) == {
        0: "working: this will take about 2.5 hours"
    }


def test_a_log_says_how_much_is_left(work):
    assert work([1] * 50)[16] == "working: 34% after 17 s, about 33 s left\n"


def test_quiet_work_is_silent(work):
    assert not any(work([1] * 600, enabled=False))


def test_quiet_work_speaks_once_for_its_repetitions(work):
    with repeated(Repetition("the 12 cells of gpt", rounds=6)):
        printed = work([1] * 30, enabled=False) + work([1] * 30, enabled=False)
    line = "the 12 cells of gpt will take about 3 minutes, judging by the first\n"
    assert list(filter(None, printed)) == [line]


def test_a_slow_kind_of_job_says_nothing_about_a_quick_one(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    with progress_of_jobs("43 cells", ["gpt"] * 2 + ["bayes"] * 41, True) as finish:
        now[0] += 300
        finish("gpt")
    assert "43 cells: this will take at least 10 minutes" in capsys.readouterr().err
