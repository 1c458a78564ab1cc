"""The page in headless Chromium, served by the real command."""

import csv
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import asdict

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright
from support import find_programs

from iclab._explorer.address import read_address
from iclab._explorer.presets import PRESETS

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
PATIENCE = 60
WIDE = {"width": 1400, "height": 900}
LOCAL = re.compile(r"(blob:)?http://127\.0\.0\.1:")
ASYMPTOTIC, SIMULATED = "ICL error as d → ∞", "ICL error, simulated"
LARGE = "dim=64&tau=8&axis=kappa&lines=icl"  # its simulation lasts until it is stopped
expect.set_options(timeout=1000 * PATIENCE)


class Server:
    def __init__(self, port=0):
        # A background job ignores Ctrl-C, and so would its children.
        code = "import runpy, signal; signal.signal(2, signal.default_int_handler); "
        code += "runpy.run_module('iclab', run_name='__main__')"
        command = [
            sys.executable,
            "-c",
            code,
            "explore",
            "--port",
            str(port),
            "--no-browser",
        ]
        self.process = psutil.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        self.address = self.process.stdout.readline().split()[-1]
        self.port = int(self.address.strip("/").rpartition(":")[2])

    def workers(self):
        found = []
        for child in self.process.children():
            with suppress(psutil.NoSuchProcess):
                found += [child] * ("--multiprocessing-fork" in child.cmdline())
        return found

    def stop(self):
        """As Ctrl-C does. Returns what it wrote to standard error."""
        self.process.send_signal(signal.SIGINT)
        return self.process.communicate(timeout=PATIENCE)[1]


@contextmanager
def serving(port=0):
    server = Server(port)
    with server.process:
        try:
            yield server
        finally:
            if server.process.poll() is None:
                assert server.stop() == ""


@pytest.fixture(scope="module")
def server():
    with serving() as server:
        yield server


@pytest.fixture(scope="module")
def context():
    (chromium,) = find_programs("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[*QUIET, "--disable-gpu"]
        )
        context = browser.new_context(viewport=WIDE)
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        context.set_default_timeout(1000 * PATIENCE)
        yield context


@pytest.fixture(scope="module")
def faults(context):
    """No tab may meet an error, or ask anything of another host."""
    faults = []
    context.on("weberror", lambda event: faults.append(event.error))
    context.on(
        "console",
        lambda message: (
            "Security Policy" in message.text and faults.append(message.text)
        ),
    )
    context.on(
        "request",
        lambda request: LOCAL.match(request.url) or faults.append(request.url),
    )
    return faults


@pytest.fixture(scope="module")
def tab(context, server, faults):
    return load(context.new_page(), f"{server.address}?lines=icl")


@pytest.fixture
def visit(tab, faults):
    """Show a view through the history of one tab, as Plotly takes a second to load."""

    def show(query="lines=icl"):
        tab.set_viewport_size(WIDE)
        tab.evaluate(
            "state => dispatchEvent(new PopStateEvent('popstate', {state}))",
            asdict(read_address(query)),
        )
        tab.evaluate("scrollTo(0, 0)")
        return settled(tab)

    faults.clear()
    yield show
    assert not faults


@pytest.fixture
def other(context, visit):
    """A tab of its own."""
    with context.new_page() as page:
        yield page


def load(page, address):
    page.goto(address)
    return settled(page)


def settled(page):
    page.wait_for_selector(
        "body:not(.waiting, .computing) #command:not(:empty)", state="attached"
    )
    return page


def press(page, slider, key):
    page.get_by_role("slider", name=slider).press(key)
    settled(page)


def choose(page, menu, option):
    page.get_by_role("combobox", name=menu).select_option(label=option)
    settled(page)


def click(page, button):
    page.get_by_role("button", name=button).click()
    settled(page)


def traces(page):
    """In the order of drawing."""
    return {
        trace["name"]: trace
        for trace in page.evaluate("document.getElementById('chart').data")
    }


def ranges(page):
    return page.evaluate(
        "['xaxis', 'yaxis']"
        ".map(name => document.getElementById('chart').layout[name].range)"
    )


def zoom(page):
    box, before = page.locator("#chart").bounding_box(), ranges(page)
    page.mouse.move(box["x"] + 200, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 600, box["y"] + 300, steps=3)
    page.mouse.up()
    expect(page.get_by_role("button", name="Reset zoom")).to_be_visible()
    assert ranges(settled(page)) != before


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_address_holds_the_whole_view(visit, other):
    page = visit()
    page.get_by_role("link", name="Query gain").click()
    expect(page.locator("#lesson")).to_have_text(PRESETS["query-gain"].lesson)
    click(page, "Pin this curve")
    press(page, "task diversity", "ArrowLeft")
    choose(page, "label function", "ReLU")
    choose(page, "other predictors", "as d → ∞")
    page.get_by_role("checkbox", name="least squares").check()
    expect(page.locator("#chart")).to_be_in_viewport(ratio=0.99)
    zoom(settled(page))
    expect(page).to_have_url(re.compile("&y="))
    assert "task=relu" in page.url

    def view(page):
        return (
            page.locator("#controls").aria_snapshot(),
            page.inner_text("#details"),
            traces(page),
            ranges(page),
        )

    assert view(load(other, page.url)) == view(page)
    page.go_back()
    expect(page.locator("#icl-value")).to_have_text("0.2897")


def test_a_malformed_address_gives_the_defaults_and_a_notice(other, server):
    page = load(other, f"{server.address}?alpha=10&task_cov=file:<b>tasks.npy</b>")
    expect(page.get_by_role("alert")).to_contain_text(
        "The address cannot be read: its training tasks"
    )
    expect(page.locator("#icl-value")).to_have_text("0.2897")
    press(page, "context length", "ArrowRight")
    expect(page.locator("#notice")).to_be_empty()


def test_the_peak_leaves_the_rest_of_the_chart_and_a_reason(visit):
    page = visit("tau=1&lines=icl,bayes&size=limit")
    assert None not in traces(page)["Bayes floor"]["y"]
    expect(page.locator("#icl-value")).to_have_text("infinite")
    expect(page.locator("#legend")).to_contain_text(f"{ASYMPTOTIC} (infinite)")
    expect(page.locator("#notes")).to_contain_text("Add a ridge")
    assert "--" not in page.inner_text("#notes")

    choose(page, "horizontal axis", "training prompts τ")
    curve = traces(page)[ASYMPTOTIC]
    assert [x for x, y in zip(curve["x"], curve["y"], strict=True) if y is None] == [1]
    assert ranges(page)[1][1] < 5  # the peak does not flatten the rest


def test_a_doubtful_stretch_is_marked(visit):
    page = visit("kernel=exponential:10&query=correlated&lines=icl")
    marked = traces(page)[f"doubtful: {ASYMPTOTIC}"]["y"]
    assert (round(marked[0], 2), marked[-1]) == (0.55, None)
    expect(page.locator("#notes")).to_contain_text(
        re.compile(r"from 0\.25 to .*few independent examples")
    )
    expect(page.locator("#icl-value")).not_to_have_class("doubtful")
    press(page, "context length", "Home")
    expect(page.locator("#icl-value")).to_have_class("doubtful")


def test_passing_through_the_axes_changes_no_setting(visit):
    page = visit()
    click(page, "Pin this curve")
    choose(page, "horizontal axis", "token correlation")
    assert len(set(traces(page)[ASYMPTOTIC]["y"])) == 21
    choose(page, "horizontal axis", "noise correlation")
    choose(page, "horizontal axis", "context length α")
    expect(page.locator("#icl-value")).to_have_text("0.2897")
    expect(page).not_to_have_url(re.compile("kernel="))

    choose(page, "token correlation", "AR(1)")
    choose(page, "horizontal axis", "token correlation")
    expect(page.locator("#pins")).to_contain_text("no curve on this axis")


def marks(page):
    return page.evaluate("document.getElementById('chart').layout.shapes ?? []")


def test_early_stopping_marks_the_best_time_and_keeps_a_given_one(visit, other, cli):
    page = visit()
    page.get_by_role("link", name="Early stopping").click()
    command = settled(page).inner_text("#command").removeprefix("iclab")
    best = cli(command, "--json").json
    label = f"best time: {best['training_time']:.3g}"
    lines = [name for name in traces(page) if ":" not in name]
    assert lines == ["ICL error", "training loss"]
    assert [mark["x0"] for mark in marks(page)] == [best["training_time"]]
    expect(page.locator("#chart")).to_contain_text(label)
    expect(page.locator("#place")).to_contain_text(label)
    expect(page.locator("#training_loss-value")).to_have_text(
        f"{best['training_loss']:.4g}"
    )
    with page.expect_download() as started:
        page.get_by_role("button", name="Download the data").click()
    rows = csv.DictReader(started.value.path().read_text().splitlines())
    losses = [row for row in rows if row["line"] == "training_loss"]
    drawn = traces(page)["training loss"]
    assert [float(row["training_time"]) for row in losses] == drawn["x"]
    assert [float(row["value"]) for row in losses] == drawn["y"]

    choose(page, "training time", "a given time")
    press(page, "stop at the time", "ArrowRight")
    choose(page, "training time", "converged")
    assert marks(page) == []
    expect(page.get_by_role("slider", name="stop at the time")).to_be_hidden()
    choose(page, "training time", "a given time")
    expect(page).to_have_url(re.compile(r"training_time=1\.1&"))
    assert [mark["x0"] for mark in marks(load(other, page.url))] == [1.1]


def test_a_pin_at_the_best_time_fills_in(visit):
    page = visit("axis=kernel&dim=16&tau=2&lines=icl&pin=training_time%3Dbest")
    assert len(traces(page)[f"pin 1: {ASYMPTOTIC}"]["y"]) == 21
    expect(page.locator("#pins")).to_contain_text("training time t = best")


@pytest.mark.parametrize(
    ("query", "flags"),
    [
        ("axis=training_time&training_time=best", "--training-time 0.01"),
        ("axis=tau&training_time=best", "--tau 0.2 --training-time best"),
    ],
)
def test_a_simulation_stops_training_when_its_curve_does(visit, cli, query, flags):
    page = visit(f"{query}&dim=8&lines=icl,training_loss")
    click(page, "Simulate")
    expect(page.locator("#simulation")).to_contain_text("Simulated this curve")
    expected = cli(f"simulate --json --dim 8 --repeats 4 {flags}").json
    drawn = traces(page)
    assert drawn[SIMULATED]["y"][0] == pytest.approx(expected["icl_error"], rel=1e-4)
    assert drawn["training loss, simulated"]["y"][0] == pytest.approx(
        expected["training_loss"], rel=1e-4
    )


def test_simulate_and_pin_act_on_the_ticked_lines(visit, cli):
    page = visit("axis=kernel&dim=8&alpha=3&depth=1&lines=descent,effective_length")
    click(page, "Simulate")
    expect(page.locator("#simulation")).to_contain_text("Simulated this curve")
    drawn = traces(page)
    assert [name for name in drawn if "simulated" in name] == ["descent, simulated"]
    points = drawn["descent, simulated"]
    line = dict(zip(drawn["descent"]["x"], drawn["descent"]["y"], strict=True))
    stderrs = points["error_y"]["array"]
    for x, y, stderr in zip(points["x"], points["y"], stderrs, strict=True):
        assert abs(y - line[x]) < 4 * stderr

    click(page, "Pin this curve")
    assert traces(page)["pin 1: descent"]["y"] == drawn["descent"]["y"]
    assert not any("ICL" in name for name in traces(page))
    # The points were for one step, and would not fit the line for two.
    press(page, "steps of descent", "ArrowRight")
    assert "descent, simulated" not in traces(page)


def test_a_chart_without_lines_says_so(visit):
    page = visit("lines=")
    expect(page.locator("#empty")).to_contain_text("No line is ticked")
    for name in ("Simulate", "Pin this curve"):
        expect(page.get_by_role("button", name=name)).to_be_disabled()


def test_a_rough_stretch_is_dotted_and_the_value_on_it_is_simulated(visit, cli):
    page = visit("axis=kappa&dim=16&kappa=0.25&lines=icl_finite")
    dotted = traces(page)["rough: ICL error"]["y"]
    assert (dotted[5] is not None, dotted[-1]) == (True, None)
    printed = cli(page.inner_text("#command").removeprefix("iclab"), "--json").json
    assert printed["source"] == "simulation"
    shown = f"{printed['icl_error']:.4g} ± {printed['icl_stderr']:.2g}"
    expect(page.locator("#icl_finite-value")).to_have_text(shown)
    expect(page.locator("#notes")).to_contain_text("mainly because")


def test_a_download_that_waits_takes_nothing_of_a_later_view(visit):
    page, held, downloads = visit(), [], []
    page.on("download", lambda download: downloads.append(download))
    page.route("**/answer", lambda route: held.append(route), times=1)
    page.get_by_role("slider", name="noise variance").press("End")
    page.get_by_role("button", name="Download the data").click()
    page.get_by_role("link", name="Double descent").click()
    held[0].continue_()
    expect(page.locator("#copied")).to_contain_text("The view changed")
    assert not downloads


def test_a_zoom_that_shows_nothing_says_so(visit):
    page = visit("lines=icl&x=0.62,0.63&y=0.2,0.4")  # between two points
    expect(page.locator("#empty")).to_be_empty()
    press(page, "noise variance", "End")
    expect(page.locator("#empty")).to_contain_text("outside the zoom")
    click(page, "Reset zoom")
    expect(page.locator("#empty")).to_be_empty()


def test_what_is_taken_away_early_is_of_the_new_settings(visit):
    page, held = visit(), []
    page.route("**/answer", lambda route: held.append(route), times=1)
    page.get_by_role("slider", name="noise variance").press("End")
    expect(page.locator("#computing")).to_have_css("opacity", "1")
    page.get_by_role("button", name="Copy the command").click()
    with page.expect_download() as started:
        page.get_by_role("button", name="Download the experiment file").click()
        expect(page.locator("#copied")).to_contain_text("Waiting")
        held[0].continue_()
    assert "noise_var = 2.0" in started.value.path().read_text()
    expect(page.locator("#copied")).to_have_text("Copied.")
    assert "--noise-var 2" in page.evaluate("navigator.clipboard.readText()")


def test_the_data_wait_for_a_slow_line(visit):
    page = visit("axis=kernel&dim=8&alpha=4&lines=&depth=1")
    page.get_by_role("checkbox", name="descent").check()
    with page.expect_download() as started:
        page.get_by_role("button", name="Download the data").click()
    rows = list(csv.DictReader(started.value.path().read_text().splitlines()))
    assert len(rows) == len(traces(settled(page))["descent"]["y"]) == 21
    assert all(0 < float(row["stderr"]) <= 0.01 * float(row["value"]) for row in rows)


def test_the_titles_of_two_axes_do_not_overlap(visit):
    page = visit("lines=icl,effective_length")
    page.set_viewport_size({"width": 500, "height": 700})
    expect(page.locator("#chart .ytitle")).to_have_text("error")
    expect(page.locator("#chart").get_by_text("examples")).to_have_count(0)


def test_a_zoom_and_a_pin_stay_while_controls_move(visit):
    page = visit("lines=icl")
    whole, first = ranges(page), traces(page)[ASYMPTOTIC]["y"]
    click(page, "Pin this curve")
    zoom(page)
    zoomed = ranges(page)
    press(page, "noise variance", "End")
    assert ranges(page) == zoomed
    assert (
        traces(page)[f"pin 1: {ASYMPTOTIC}"]["y"]
        == first
        != traces(page)[ASYMPTOTIC]["y"]
    )
    expect(page.locator("#pins")).to_contain_text("Pin 1: noise variance ρ = 0.01.")
    click(page, "Remove pin 1")
    click(page, "Reset zoom")
    assert (list(traces(page)), ranges(page)[0]) == ([ASYMPTOTIC], whole[0])


def test_a_late_answer_never_stands_beside_newer_settings(visit, cli):
    page, held = visit(), []
    page.route("**/answer", lambda route: held.append(route), times=1)
    for _ in range(3):
        page.get_by_role("slider", name="context length").press("ArrowRight")
    expect(page.locator("#icl-value")).to_have_css("opacity", "0.35")
    held[0].continue_()
    expected = cli("theory --json --formula-only --alpha 7").json[
        "asymptotic_icl_error"
    ]
    assert settled(page).inner_text("#icl-value") == f"{expected:.4g}"

    page.route("**/answer", lambda route: route.fulfill(status=500), times=1)
    press(page, "context length", "ArrowRight")
    expect(page.get_by_role("alert")).to_contain_text("could not compute")
    expect(page.locator("#icl-value")).to_be_hidden()


def test_the_keyboard_alone_takes_away_the_command_the_file_and_the_data(
    visit, cli, tmp_path
):
    page = visit("axis=kernel&kernel=ar1:0.5&query=correlated&lines=icl")

    page.get_by_role("link").first.focus()

    def tab_to(role, name):
        target = page.get_by_role(role, name=name)
        node = target.element_handle()
        for _ in range(60):
            page.keyboard.press("Tab")
            if node.evaluate("node => node === document.activeElement"):
                return target
        pytest.fail(f"Tab does not reach {name}")

    def download(name):
        tab_to("button", name)
        with page.expect_download() as started:
            page.keyboard.press("Enter")
        started.value.save_as(path := tmp_path / started.value.suggested_filename)
        return path

    slider = tab_to("slider", "context length α")
    page.keyboard.press("ArrowRight")
    expect(slider).to_have_attribute("aria-valuetext", "5")
    settled(page)
    tab_to("button", "Copy the command")
    page.keyboard.press("Enter")
    expect(page.locator("#copied")).to_have_text("Copied.")
    printed = cli(
        page.evaluate("navigator.clipboard.readText()").removeprefix("iclab"), "--json"
    ).json
    assert printed["context_length"] == 160
    expect(page.locator("#summary")).to_contain_text(
        f"{ASYMPTOTIC}: {printed['icl_error']:.4g}."
    )

    swept = [
        row["icl_error"]
        for row in cli("sweep --json", download("Download the experiment file")).json
    ]
    rows = list(csv.DictReader(download("Download the data").read_text().splitlines()))
    assert (
        [float(row["value"]) for row in rows]
        == traces(page)[ASYMPTOTIC]["y"]
        == pytest.approx(swept)
    )
    assert rows[0]["kernel.coefficient"] == "-0.95"

    # What a screen reader is given.
    nodes = page.context.new_cdp_session(page).send("Accessibility.getFullAXTree")[
        "nodes"
    ]
    for role, count in {"slider": 8, "combobox": 11, "checkbox": 14}.items():
        found = [
            node
            for node in nodes
            if not node["ignored"] and node["role"]["value"] == role
        ]
        assert len(found) == count
        assert all(
            node["name"]["value"] and node["description"]["value"] for node in found
        )


@pytest.mark.parametrize(("width", "height"), [(800, 600), (320, 568)])
def test_a_narrow_window_keeps_the_chart_in_sight(visit, width, height):
    page = visit(
        "kernel=ar1:0.5&noise_kernel=ar1:0.5&dim=8&pin=&lines=icl,icl_finite,effective_length"
    )
    page.set_viewport_size({"width": width, "height": height})
    until(lambda: page.evaluate("document.documentElement.scrollWidth") == width)
    chart = page.locator("#chart")
    for name in (
        "axis",
        "tau",
        "noise_kernel-parameter",
        "test_task_cov",
        "alpha",
    ):  # down, then up again
        (control := page.locator(f"#{name}")).focus()
        expect(chart).to_be_in_viewport(ratio=0.95)
        box = control.bounding_box()
        centre = [box["x"] + box["width"] / 2, box["y"] + box["height"] / 2]
        assert control.evaluate(
            "(node, at) => document.elementFromPoint(...at) === node", centre
        )
    assert page.locator("#controls").evaluate(
        "form => form.scrollWidth <= form.clientWidth"
    )


def test_a_simulation_leaves_the_page_live_and_a_second_tab_waits_its_turn(
    visit, other, server, cli
):
    first, second = (
        visit(LARGE),
        load(other, f"{server.address}?dim=8&kappa=50&lines=icl,idg"),
    )
    click(first, "Simulate")
    expect(first.locator("#simulation")).to_contain_text("Simulating this curve")
    (worker,) = server.workers()
    worker.suspend()  # so that it cannot finish, however fast the machine
    before = first.inner_text("#icl-value")
    press(first, "context length", "End")
    assert first.inner_text("#icl-value") != before
    expect(first.locator("#simulation")).to_contain_text("Simulating an earlier curve")
    expect(first.get_by_role("progressbar")).to_be_visible()
    click(first, "Go to that curve")
    assert first.inner_text("#icl-value") == before

    click(second, "Simulate")
    expect(second.locator("#simulation")).to_contain_text(
        "Waiting for a simulation in another tab"
    )
    click(first, "Cancel")
    expect(first.locator("#simulation")).to_contain_text("Cancelled after")
    expect(second.locator("#simulation")).to_contain_text("Simulated this curve")
    assert not worker.is_running()

    drawn = traces(second)
    points = drawn[SIMULATED]
    expected = cli("simulate --json --dim 8 --kappa 50 --alpha 100 --repeats 4").json
    assert (len(points["x"]), points["x"][-1]) == (7, 100)
    assert points["y"][-1] == pytest.approx(expected["icl_error"], rel=1e-4)
    assert points["error_y"]["array"][-1] == pytest.approx(
        expected["icl_stderr"], rel=1e-3
    )
    # No marker hides its bar, and the ICL line does not vanish under the IDG one.
    assert second.locator("#chart .errorbar").count() == 14
    assert points["marker"]["symbol"].endswith("-open")
    assert 2 * points["error_y"]["width"] > points["marker"]["size"]
    assert list(drawn).index("IDG error as d → ∞") < list(drawn).index(ASYMPTOTIC)
    assert (
        drawn["IDG error as d → ∞"]["line"]["width"]
        > drawn[ASYMPTOTIC]["line"]["width"] + 2
    )

    press(second, "ridge", "End")
    assert SIMULATED not in traces(second)
    press(second, "ridge", "Home")
    assert traces(second)[SIMULATED] == points

    second.get_by_role("button", name="Simulate").dblclick()
    until(server.workers)
    (worker,) = server.workers()
    worker.suspend()  # So small a curve could otherwise finish before it is cancelled.
    expect(second.locator("#simulation")).to_contain_text("Simulating this curve")
    click(second, "Cancel")
    expect(second.locator("#simulation")).to_contain_text("Cancelled")
    assert traces(second)[SIMULATED] == points


def test_a_simulation_that_dies_says_so_and_one_that_nobody_watches_stops(
    other, server
):
    page = load(other, f"{server.address}?{LARGE}")

    def started():
        click(page, "Simulate")
        expect(page.locator("#simulation")).to_contain_text("Simulating")
        (worker,) = server.workers()
        return worker

    started().kill()
    expect(page.locator("#simulation")).to_contain_text("The simulation failed")
    (worker := started()).suspend()
    page.close()
    until(lambda: not worker.is_running())


def test_a_stopped_server_gives_a_notice_until_it_is_back(other):
    with serving() as own:
        page = load(other, f"{own.address}?{LARGE}")
        click(page, "Simulate")
        expect(page.locator("#simulation")).to_contain_text("Simulating")
        (worker,) = own.workers()
        before = page.inner_text("#icl-value")
        assert own.stop() == ""
    assert not worker.is_running()
    expect(page.locator("#simulation")).to_contain_text(
        re.compile("stopped answering|failed")
    )

    page.get_by_role("slider", name="context length").press("End")
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    for stale in ("#icl-value", "#chart", "#command"):
        expect(page.locator(stale)).to_be_hidden()
    expect(page.get_by_role("button", name="Download the data")).to_be_disabled()
    with serving(own.port):
        expect(page.locator("#notice")).to_be_empty()
        expect(page.locator("#icl-value")).to_be_visible()
        assert page.inner_text("#icl-value") != before


def test_it_listens_on_loopback_only(server):
    listening = {
        each.laddr.ip
        for each in server.process.net_connections()
        if each.status == "LISTEN"
    }
    assert listening == {"127.0.0.1"}


def test_a_busy_port_is_refused(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert cli("explore --port", taken.getsockname()[1]).refused("another --port")
