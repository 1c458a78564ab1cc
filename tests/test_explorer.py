"""The page in headless Chromium, served by the real command."""

import signal
import socket
import subprocess
import urllib.error
import urllib.request

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright
from support import ICLAB, find_programs

from iclab._explorer import answers
from iclab._explorer.controls import AXES, CONTROLS, DEFAULTS, STRENGTHS, Menu

pytestmark = pytest.mark.xdist_group("explorer")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def server():
    with subprocess.Popen([*ICLAB, "explore", "--port", "0"], stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().split()[-1], psutil.Process(process.pid)
        process.send_signal(signal.SIGTERM)


@pytest.fixture(scope="module")
def browser():
    (chromium,) = find_programs("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser, server):
    page, requests, errors = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(server[0])
    expect(page.locator("#icl_error")).to_have_text("0.289666")
    yield page
    page.close()
    assert not errors
    assert all(url.startswith(server[0]) for url in requests)  # so it works offline


def plotted(page, name):
    """The values of the chart's trace of that name, once it is drawn."""
    find = "name => document.querySelector('.js-plotly-plot')?.data?.find(trace => trace.name == name)?.y"
    return page.wait_for_function(find, arg=name, timeout=120_000).json_value()


def test_moving_a_control_gives_the_commands_number(page, cli):
    page.locator("#alpha [role=slider]").press("ArrowRight")
    expect(page.locator("#alpha-value")).to_have_text("5")
    expected = cli("theory --json --alpha 5").json
    for name in ("icl_error", "idg_error", "effective_length"):
        expect(page.locator(f"#{name}")).to_have_text(f"{expected[name]:.6g}")
    assert cli(page.inner_text("#command").removeprefix("iclab"), "--json").json == expected


def test_the_file_of_a_preset_gives_its_curve(page, cli, tmp_path):
    page.get_by_role("button", name="Query gain").click()
    plotted(page, "query gain")
    (tmp_path / "e.toml").write_text(page.text_content("#file"))
    assert [row["icl_error"] for row in cli("sweep --json", tmp_path / "e.toml").json] == plotted(
        page, "ICL error"
    )


def test_the_button_adds_simulated_points(page, cli):
    page.locator("#dim [role=slider]").press("Home")
    expect(page.locator("#warnings")).to_contain_text("few directions")
    page.click("#simulate")
    first = cli("simulate --json --dim 8 --alpha 0.25 --repeats 4").json
    assert plotted(page, "simulated ICL error")[0] == pytest.approx(first["icl_error"])

    page.locator("#dim [role=slider]").press("End")
    expect(page.locator("#dim-value")).to_have_text("64")
    page.click("#simulate")
    expect(page.locator("#warnings")).to_contain_text("simulates up to d = 48")


def test_it_listens_on_loopback_and_answers_only_to_that_name(server):
    address, process = server
    assert {each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"} == {"127.0.0.1"}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="400") as refusal:
        direct.open(urllib.request.Request(address, headers={"Host": "example.com"}))
    refusal.value.close()


def test_a_busy_port_is_refused(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert cli("explore --port", taken.getsockname()[1]).refused("another --port")


def test_the_ends_of_every_control_have_an_answer():
    changes = [
        {name: value}
        for name, control in CONTROLS.items()
        for value in (
            control.values if isinstance(control, Menu) else (control.values[0], control.values[-1])
        )
    ]
    changes += [
        {"kernel": kernel, "query": "correlated", "axis": axis} for kernel in STRENGTHS for axis in AXES
    ]
    for change in changes:
        x, results = answers.curve(DEFAULTS | change)
        assert len(x) > 10
        assert all(result.icl_error > 0 for result in results)
