"""Any spelling, order or thinning of dates gives the clean record, or an error."""

import numpy as np
import pandas as pd
import pytest
from series.samples import measured, readings, warned

from iclab import InputError

FRAME = readings(300)
BERLIN = "Europe/Berlin"


def dates(start, freq, rows=300, **more):
    return pd.date_range(start, periods=rows, freq=freq, **more)


DAYS, HOURS, MONTHS = (
    dates("1999-06-20", "D"),
    dates("2023-12-25", "h"),
    dates("1960", "MS"),
)
QUARTERS, WEEKS = dates("1940", "QS"), dates("2018-01-01", "W-MON")
AUTUMN = dates("2023-10-20", "h", tz=BERLIN)


def hour_24(times):
    return np.where(
        times.hour,
        times.strftime("%m/%d/%Y %H:%M"),
        (times - pd.Timedelta("1D")).strftime("%m/%d/%Y 24:00"),
    )


def each(spell):
    return lambda times: [spell(time) for time in times]


GERMAN = [
    "Januar",
    "Februar",
    "März",
    "April",
    "Mai",
    "Juni",
    "Juli",
    "August",
    "September",
    "Oktober",
    "November",
    "Dezember",
]
# A format, or a function of the times, for each kind of record.
SPELLINGS = [
    *(
        (DAYS, each)
        for each in (
            "%Y-%m-%d",
            "%d/%m/%Y",
            "%m/%d/%Y",
            "%d.%m.%y",
            "%m/%d/%y",
            "%y-%m-%d",
            "%Y.%m.%d",
        )
    ),
    *(
        (DAYS, each)
        for each in (
            "%d-%b-%y",
            "%d%b%Y",
            "%b %d, %Y",
            "%A, %d %B %Y",
            "%Y-%j",
            "%G-W%V-%u",
        )
    ),
    *(
        (DAYS, each)
        for each in (
            "%Y%m%d",
            "%d%m%Y",
            "%y%m%d",
            "%Y年%m月%d日",
            "%Y-%m-%d 00:00:00.000",
        )
    ),
    (DAYS, each(lambda t: f"{t.month}/{t.day}/{t:%y}")),
    (DAYS, each(lambda t: f"{t:%B} {t.day}{'st' if t.day == 1 else 'th'}, {t.year}")),
    (DAYS, each(lambda t: f"{t.day}. {GERMAN[t.month - 1]} {t.year}")),
    (DAYS, each(lambda t: f"{t:%Y-%m-%d}" if t.year < 2000 else f"{t:%d/%m/%Y}")),
    (DAYS, each(lambda t: (t - pd.Timestamp("1899-12-30")).days)),
    (DAYS, each(lambda t: int(t.timestamp()))),
    *(
        (HOURS, each)
        for each in (
            "%Y-%m-%dT%H:%M:%S",
            "%d.%m.%Y %H.%M",
            "%m/%d/%Y %I:%M:%S %p",
            "%Y%m%dT%H%M%S",
        )
    ),
    *(
        (HOURS, each)
        for each in (
            "%a %b %d %H:%M:%S %Y",
            "%Y-%m-%d %H",
            "%Y%m%d %H%M",
            "%H:%M %d/%m/%Y",
        )
    ),
    *(
        (HOURS, each)
        for each in (
            "%d/%b/%Y:%H:%M:%S",
            "%Y-%m-%d %I %p",
            "%d/%m/%Y %Hh%M",
            "%Y-%m-%d_%H-%M-%S",
        )
    ),
    *(
        (HOURS, each)
        for each in (
            "%Y%m%d%H",
            "%Y-%m-%d %H:%M:%S,000",
            "%d.%m.%Y %H:%M - %d.%m.%Y %H:59",
        )
    ),
    (HOURS, "%Y%m%d:%H%M"),
    (HOURS, hour_24),
    (dates("1720", "YS"), each(lambda t: f"{t.year}/{(t.year + 1) % 100:02}")),
    (HOURS, each(lambda t: f"{t.month}/{t.day}/{t:%y} {t.hour}:00")),
    (HOURS, each(lambda t: f"{t:%Y-%m-%d %H:%M}".removesuffix(" 00:00"))),
    (HOURS, each(lambda t: int(t.timestamp()) * 1000)),
    (
        HOURS,
        each(lambda t: round((t - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D"), 6)),
    ),
    *(
        (MONTHS, each)
        for each in (
            "%b-%y",
            "%y-%b",
            "%b %Y",
            "%Y %B",
            "%YM%m",
            "%Y-%m",
            "%m/%Y",
            "%m/%y",
            "%Y%m",
        )
    ),
    *((MONTHS, each) for each in ("%m/%d/%y", "%d/%m/%Y", "%m.%Y", "%Y.%m")),
    (MONTHS, each(lambda t: f"{t.year}m{t.month}")),
    *(
        (QUARTERS, each(lambda t, form=form: form.format(t.quarter, t)))
        for form in ("Q{} {:%Y}", "{1:%Y}Q{0}")
    ),
    *(
        (QUARTERS, each(lambda t, form=form: form.format(t.quarter, t)))
        for form in (
            "{}Q{:%y}",
            "{1:%Y}-Q{0}",
            "{1:%Y}:{0}",
            "{1:%Y}.{0}",
            "{1:%Y}-T{0}",
        )
    ),
    *((WEEKS, each) for each in ("%G-W%V", "%GW%V", "%G-%V", "Week %V %G", "%G%V")),
    (WEEKS, lambda times: times.to_period("W").astype(str)),
    *(
        (AUTUMN, each)
        for each in (
            "%Y-%m-%d %H:%M:%S %Z",
            "%Y-%m-%dT%H:%M%z",
            "%a %b %d %H:%M:%S %Z %Y",
        )
    ),
    (AUTUMN, "%a, %d %b %Y %H:%M:%S GMT%z (%Z)"),
    (dates("2023-03-20", "h", tz=BERLIN), "%Y-%m-%d %H:%M Europe/Berlin"),
    (AUTUMN, each(lambda t: f"{t.isoformat()}[Europe/Berlin]")),
    (AUTUMN.tz_convert("UTC"), "%Y-%m-%dT%H:%M:%SZ"),
    (dates("2023-11-01", "h", tz="America/Chicago"), "%m/%d/%Y %I:%M %p %Z"),
    (dates("2023-03-25", "h", tz="Australia/Sydney"), "%d/%m/%Y %H:%M %Z"),
]


def spelled(times, spelling):
    return FRAME.assign(
        date=np.asarray(
            times.strftime(spelling) if isinstance(spelling, str) else spelling(times)
        )
    )


def assert_record(found, times, frame=FRAME):
    assert list(found.columns) == list(frame)
    np.testing.assert_array_equal(found.matrix(), frame.to_numpy())
    assert found.axis.stamps(np.arange(len(times))).tolist() == times.tolist()


@pytest.mark.parametrize(
    "case", SPELLINGS, ids=lambda case: str(spelled(*case)["date"][40])
)
def test_each_spelling_is_read_in_either_direction(saved, case):
    table = spelled(*case)
    assert_record(found := measured(saved(table.to_csv(index=False))), case[0])
    assert found.warnings == ()
    assert_record(measured(table[::-1]), case[0])


def check_disturbed(case, order, share, rng):
    """Whether the record was read. Only an ambiguous one may be refused."""
    rows = np.flatnonzero(rng.random(300) < share)
    expected = FRAME.iloc[rows].reindex(range(rows[0], rows[-1] + 1))
    cut = rng.integers(20, len(rows))
    orders = {"given": rows, "reversed": rows[::-1], "shuffled": rng.permutation(rows)}
    orders |= {
        "two parts swapped": np.roll(rows, cut),
        "overlapping": np.r_[rows[:cut], rows[cut - 15 :]],
    }
    try:
        found = measured(spelled(*case).iloc[orders[order]].reset_index(drop=True))
    except InputError as error:
        if "--time-format" not in str(error):
            raise
        return False
    assert_record(found, case[0][expected.index], expected)
    return True


@pytest.mark.parametrize(
    "order", ["given", "reversed", "shuffled", "two parts swapped", "overlapping"]
)
def test_any_spelling_order_or_thinning_gives_the_clean_record_or_an_error(order):
    rng = np.random.default_rng(list(order.encode()))
    cases = [SPELLINGS[at] for at in rng.permutation(len(SPELLINGS))[:30]]
    assert (
        sum(
            check_disturbed(case, order, rng.choice([1, 0.9, 0.6, 0.35]), rng)
            for case in cases
        )
        > 25
    )


def test_a_long_record_is_read_like_a_short_one():
    times = dates("2015", "10min", 52_000)
    texts = [f"{t.month}/{t.day}/{t.year % 100} {t.hour}:{t.minute:02}" for t in times]
    found = measured(
        pd.DataFrame({"when": texts, "y": np.arange(52_000) ** 2 % 17})[::-1]
    )
    assert (found.axis.stamps(np.arange(52_000)) == times).all()


def test_two_digit_years_over_more_than_a_century():
    times = dates("1890", "MS", 1500)
    found = measured(
        pd.DataFrame({"date": times.strftime("%b-%y"), "y": np.arange(1500) ** 2 % 17})
    )
    assert (found.axis.stamps(np.arange(1500)) == times).all()


def hours_of(start, freq, keep, **more):
    times = dates(start, freq, 6000, **more)
    return times[keep(times)]


CALENDARS = {
    **{
        freq: dates("1990", freq, 330)
        for freq in ("MS", "ME", "BME", "BMS", "QE", "BQS", "SMS", "SME", "WOM-3FRI")
    },
    **{
        freq: dates("1990", freq, 330)
        for freq in ("B", "W-WED", "4W", "30D", "10s", "100ms", "7min")
    },
    "years": dates("1900", "YE", 330),
    "the 30th": pd.DatetimeIndex(
        [pd.Timestamp("1990-01-30") + pd.DateOffset(months=n) for n in range(330)]
    ),
    "no Saturday": hours_of("2022", "D", lambda t: t.day_of_week != 5),
    "three days a week": hours_of("2022", "D", lambda t: t.day_of_week.isin([0, 2, 4])),
    "trading hours": hours_of(
        "2023-02-06 09:30",
        "h",
        lambda t: (t.day_of_week < 5) & (abs(t.hour - 12) < 4),
        tz="America/New_York",
    ),
    "a short Saturday": hours_of(
        "2023-01-02",
        "h",
        lambda t: (
            (t.hour >= 9)
            & (t.hour < np.select([t.day_of_week < 5, t.day_of_week == 5], [17, 12]))
        ),
    ),
    "twice a day": hours_of("2023", "2h", lambda t: t.hour.isin([8, 18])),
    "local midnights": dates("2023-01-01", "D", 330, tz=BERLIN),
    "midnights in UTC": dates("2023-01-01", "D", 330, tz="UTC").tz_convert(BERLIN),
    "hours into winter": dates("2023-10-16", "h", 330, tz=BERLIN),
    "six local hours": dates("2023-01-05", "6h", 330).tz_localize(BERLIN),
    "local month starts": dates("1998", "MS", 330, tz=BERLIN),
}


@pytest.mark.parametrize("thinned", [False, True])
@pytest.mark.parametrize("name", CALENDARS)
def test_the_calendar_steps_forward_and_through_gaps(name, thinned):
    times, expected = CALENDARS[name][:330], FRAME.copy()
    expected.iloc[[7, 100, 101, 250] if thinned else []] = np.nan
    assert_record(measured(expected.set_axis(times[:300]).dropna()), times, expected)


@pytest.mark.parametrize("zone", [BERLIN, "America/Denver", "Pacific/Auckland"])
def test_offsets_that_change_tell_the_zone(saved, zone):
    times = dates("2022-01-10", "D", 700, tz=zone)
    assert_record(measured(saved(FRAME.set_axis(times[:300]).to_csv())), times)


@pytest.mark.parametrize("step", [1, -1])
def test_an_hour_that_the_local_clock_repeats_is_two_steps(step):
    local = AUTUMN.tz_localize(None)
    assert_record(measured(FRAME.set_axis(local)[::step]), local)


@pytest.mark.parametrize(
    ("name", "seasons", "fields"),
    [
        ("hours into winter", {"day": 24, "week": 168, "year": 8766}, 5),
        ("trading hours", {"day": 7, "week": 35, "year": 1826.25}, 5),
        ("no Saturday", {"week": 6, "year": 365.25 * 6 / 7}, 4),
        ("W-WED", {"year": 365.25 / 7}, 3),
        ("BME", {"year": 12}, 2),
        ("years", {}, 0),
    ],
)
def test_seasons_and_calendar_fields(name, seasons, fields):
    axis = measured(FRAME.set_axis((times := CALENDARS[name])[:300])).axis
    assert axis.seasons == pytest.approx(seasons)
    at = times[325]
    expected = {
        "hour": at.hour + at.minute / 60,
        "day_of_week": at.day_of_week,
        "day_of_month": at.day,
    }
    expected |= {"month": at.month, "day_of_year": at.day_of_year}
    assert axis.calendar(np.array([325])) == dict(list(expected.items())[5 - fields :])


PARTS = {
    "year and month's name": (
        MONTHS,
        {"Year": MONTHS.year, "Month": MONTHS.strftime("%B")},
    ),
    "year and month": (MONTHS, {"year": MONTHS.year, "month": MONTHS.month}),
    "year and period": (
        MONTHS,
        {"year": MONTHS.year, "period": MONTHS.strftime("M%m")},
    ),
    "year and quarter": (
        QUARTERS,
        {"year": QUARTERS.year, "quarter": QUARTERS.quarter},
    ),
    "year and Q1": (
        QUARTERS,
        {"year": QUARTERS.year, "q": [f"Q{q}" for q in QUARTERS.quarter]},
    ),
    "year and week": (
        WEEKS,
        {
            "year": WEEKS.strftime("%G").astype(int),
            "week": WEEKS.strftime("%V").astype(int),
        },
    ),
    "date and time": (
        HOURS,
        {"Date": HOURS.strftime("%d/%m/%Y"), "Time": HOURS.strftime("%H.%M.%S")},
    ),
    "date and hour": (HOURS, {"date": HOURS.strftime("%Y-%m-%d"), "hr": HOURS.hour}),
    "date and period": (
        HOURS,
        {"date": HOURS.normalize(), "Settlement Period": HOURS.hour + 1},
    ),
    "date and span": (
        HOURS,
        {"date": HOURS.date, "time": HOURS.strftime("%H:00-%H:59")},
    ),
    "date and weekday": (DAYS, {"day": DAYS.strftime("%a"), "date": DAYS}),
    "date and day of export": (DAYS, {"exported": "2024-05-01", "day": DAYS}),
}


@pytest.mark.parametrize("order", ["given", "reversed", "shuffled"])
@pytest.mark.parametrize("name", PARTS)
def test_columns_that_tell_the_time_together(saved, name, order):
    table = FRAME.assign(**PARTS[name][1])
    table = (
        table.sample(frac=1, random_state=0)
        if order == "shuffled"
        else table[:: 1 if order == "given" else -1]
    )
    assert_record(measured(saved(table.to_csv(index=False))), PARTS[name][0])


@pytest.mark.parametrize(
    ("name", "first", "step"),
    [("year", 1701, 1), ("t", 0, 0.25), ("ds", 1, 1), ("day", 1, 1)],
)
def test_a_time_that_is_no_date_is_put_in_order_too(name, first, step):
    times = pd.Index(first + step * np.arange(305))
    assert_record(
        measured(FRAME.assign(**{name: times[:300]})[::-1].reset_index(drop=True)),
        times,
    )


def test_a_counter_of_rows_never_changes_their_order(saved):
    np.testing.assert_array_equal(
        measured(saved(FRAME[::-1].to_csv())).matrix(), FRAME[::-1]
    )


@pytest.mark.parametrize(
    ("times", "spelling"),
    [
        (DAYS, "day %j of year %Y"),
        (DAYS, "%Y-%d-%m"),
        (dates("1723-02-03", pd.DateOffset(years=1)), "%d/%m/%Y"),
        (AUTUMN, "%Y-%d-%m %H:%M %Z"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_times_that_cannot_be_told_need_their_format(cli, saved, times, spelling):
    path = saved(spelled(times, spelling).to_csv(index=False))
    assert cli("diagnose", path).refused("--time-format")
    assert_record(measured(path, time_format=spelling), times)


@pytest.mark.parametrize("spelling", ["%b-%d", "%d %B", "%m/%d", "sol %j"])
def test_dates_without_a_year_are_refused_unless_excluded(spelling):
    with pytest.raises(InputError, match=r"--time-format.*--exclude date"):
        measured(spelled(DAYS, spelling))
    np.testing.assert_array_equal(
        measured(spelled(DAYS, spelling), exclude="date").matrix(), FRAME
    )


@pytest.mark.parametrize(
    ("row", "cell"), [(0, "1999-06-31"), (150, "1999-13-01"), (299, "14/14/2000")]
)
def test_one_impossible_date_is_named(saved, row, cell):
    table = spelled(DAYS, "%Y-%m-%d")
    table.loc[row, "date"] = cell
    with pytest.raises(InputError, match=f"{cell}.* line {row + 2}.*--time-format"):
        measured(saved(table.to_csv(index=False)))


@pytest.mark.parametrize("spelling", ["yyyy-mm-dd", "%Q", "%d/%m/%Y", "%Y %Y"])
def test_a_format_that_fits_nothing_is_refused(spelling):
    with pytest.raises(InputError, match=r"time.format"):
        measured(spelled(DAYS, "%Y-%m-%d"), time_format=spelling)


@pytest.mark.parametrize("first", [0, 1, 900])
def test_a_counter_is_not_read_as_years(saved, first):
    table = FRAME.copy()
    table.insert(0, "step", first + np.arange(300))
    with pytest.raises(InputError, match=r"in step would be.*leave out --time-format"):
        measured(saved(table.to_csv(index=False)), time_format="%Y")
    path = saved(table.assign(yr=np.arange(1700, 2000)).to_csv(index=False))
    years = measured(path, time_format="%Y").axis.stamps(np.arange(300)).year
    assert years.tolist() == list(range(1700, 2000))
    table = table.rename(columns={"step": "idx"}).assign(yr=np.arange(1700, 2000))
    assert measured(saved(table.to_csv(index=False))).axis.name == "yr"


def test_dates_in_the_year_zero_are_refused_unless_excluded():
    def monthly_from(year):
        texts = [f"{year + row // 12:04}-{row % 12 + 1:02}-01" for row in range(300)]
        return FRAME.assign(date=texts)

    with pytest.raises(InputError, match=r"in the year 0.*--exclude date"):
        measured(monthly_from(0))
    rows_as_given = measured(monthly_from(0), exclude="date")
    np.testing.assert_array_equal(rows_as_given.matrix(), FRAME)
    assert measured(monthly_from(1)).axis.is_dated


def test_two_orders_that_differ_only_in_unread_dates_name_one_of_each():
    texts = [f"01/01/{year}" for year in range(1700, 2000)]
    texts[20] = "13/01/1720"
    texts[30] = "01/14/1730"
    message = "since 01/14/1730 and 13/01/1720 have their fields in different orders"
    with pytest.raises(InputError, match=message):
        measured(FRAME.assign(date=texts))


def test_a_row_without_a_time_takes_a_free_step_and_a_subtotal_none(saved):
    lines = spelled(DAYS, "%Y-%m-%d").to_csv(index=False).splitlines()
    lines[50] = lines[50][:-10]
    found = measured(saved("\n".join([*lines[:100], "1,2,3,Subtotal", *lines[100:]])))
    assert_record(found, DAYS)
    assert warned(found, "no time on lines 51, 101")


def test_a_corrected_row_replaces_the_earlier_one():
    table = FRAME.set_axis(DAYS)
    found = measured(
        pd.concat(
            [table[:200].assign(load=np.r_[FRAME.load[:195], [0] * 5]), table[195:]]
        )
    )
    assert_record(found, DAYS)
    assert warned(found, "passed over rows 195-199")


@pytest.mark.parametrize("wobble", ["jitter", "drift", "any hour"])
def test_a_clock_that_wobbles_still_shows_its_gaps(wobble):
    rng, steps = np.random.default_rng(0), np.arange(300)
    seconds = {
        "jitter": 60 * steps + rng.integers(-3, 4, 300),
        "drift": rng.uniform(58, 66, 300).cumsum(),
        "any hour": 86400 * steps + rng.integers(7 * 3600, 17 * 3600, 300),
    }[wobble]
    found = measured(
        FRAME.set_axis(pd.to_datetime(1704067200 + seconds, unit="s")).iloc[
            np.r_[:90, 92:300]
        ]
    )
    assert np.flatnonzero(np.isnan(found.columns["temp"])).tolist() == [90, 91]


@pytest.mark.parametrize("kind", ["events", "dates of hours"])
def test_times_without_a_calendar_leave_each_row_a_step(kind):
    events = pd.to_datetime(
        1.7e9 + np.random.default_rng(0).exponential(5000, 300).cumsum().round(),
        unit="s",
    )
    found = measured(
        FRAME.set_axis(times := events if kind == "events" else HOURS.normalize())[::-1]
    )
    assert_record(found, times)
    assert (found.axis.seasons, warned(found, "each row is one step")) == ({}, True)


def test_rows_that_have_only_a_time_are_steps(saved):
    found = measured(
        saved(
            spelled(QUARTERS, each(lambda t: f"Q{t.quarter} {t.year}")).to_csv(
                index=False
            )
            + ",,,Q1 2015\n"
        ),
        "load",
    )
    assert (len(found.axis), found.warnings) == (301, ())


def test_months_under_any_name_are_put_in_order(saved):
    table = spelled(MONTHS, "%m/%y").rename(columns={"date": "when"})[::-1]
    assert_record(measured(saved(table.to_csv(index=False))), MONTHS)
