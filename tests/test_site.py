"""The site that `make site` built, in Chromium and straight from its files."""

import os
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from support import find_programs

import iclab

SITE = Path(__file__).parents[1] / "build/site"
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
PATIENCE = 60_000

pytestmark = [
    pytest.mark.skipif(
        not (SITE / "index.html").exists()
        and not os.environ.get("ICLAB_REQUIRE_PROGRAMS"),
        reason="run `make site` first",
    ),
]


@pytest.fixture(scope="module")
def browser():
    (chromium,) = find_programs("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    """Open a phone's window. Nothing may ask for a network, be missing or throw."""
    page, requests, failures = (
        browser.new_page(viewport={"width": 360, "height": 740}, offline=True),
        [],
        [],
    )
    page.set_default_timeout(PATIENCE)
    page.on("request", lambda request: requests.append(request.url))
    page.on("requestfailed", lambda request: failures.append(request.url))
    page.on("pageerror", lambda error: failures.append(error))
    yield page
    assert not failures
    page.close()
    assert all(url.startswith(SITE.as_uri()) for url in requests)


# This lists the selected boxes that scroll sideways, with the kind of their shadows.
SCROLLING = """selector => [...document.querySelectorAll(selector)]
    .filter(box => box.scrollWidth > box.clientWidth + 1)
    .filter(box => getComputedStyle(box).overflowX !== "visible")
    .map(box => [
        box.textContent.trim().slice(0, 40),
        getComputedStyle(box).backgroundAttachment,
    ])"""
# On a laptop, a long line of code may scroll, but these may not.
MUST_FIT = "article .formula, article .table-wrapper, article .cell_output *"


def test_every_page_loads_offline_and_fits_a_phone_and_a_laptop(page):
    paths = sorted(SITE.rglob("*.html"))
    assert SITE / "api.html" in paths
    for path in paths:
        page.set_viewport_size({"width": 360, "height": 740})
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), (
            path.name
        )
        scrolling = page.evaluate(SCROLLING, f"{MUST_FIT}, article pre")
        unmarked = [text for text, shadows in scrolling if "local" not in shadows]
        assert unmarked == [], path.name
        page.set_viewport_size({"width": 1280, "height": 800})
        assert page.evaluate(SCROLLING, MUST_FIT) == [], path.name


def test_search_finds_prose_and_names(page):
    page.goto(f"{(SITE / 'search.html').as_uri()}?q=backtest")
    for target in ("backtest.html", "api.html#iclab.backtest"):
        expect(page.locator(f'#search-results a[href="{target}"]')).to_be_visible(
            timeout=PATIENCE
        )


@pytest.mark.parametrize(
    ("words", "target"),
    [
        ("effective+length", "glossary.html#effective-length"),
        ("softmax", "attention.html"),
        ("published", "published.html"),
    ],
)
def test_a_search_lands_on_the_definition_or_the_page(words, target, page):
    page.goto(f"{(SITE / 'search.html').as_uri()}?q={words}")
    first = page.locator("#search-results li a").first
    expect(first).to_have_attribute("href", target, timeout=PATIENCE)


def test_the_api_reads_no_prose_as_a_type_and_shows_no_placeholder(page):
    page.goto((SITE / "api.html").as_uri())
    assert "Alias for field" not in page.locator("article").inner_text()
    # Sphinx takes what comes before a colon in a property's first line for its type.
    assert page.locator("dl.field-list > dt", has_text=re.compile("^Type")).count() == 0


def test_the_api_links_each_result_lists_its_fields_and_shows_no_private_path(page):
    page.goto((SITE / "api.html").as_uri())
    assert not re.findall(r"iclab\._\w+", page.locator("article").inner_text())
    for function, result in (
        ("theory", "Theory"),
        ("train", "Training"),
        ("design.ridge", "design.RidgeDesign"),
    ):
        assert (
            page.locator(
                f'[id="iclab.{function}"] + dd a[href="#iclab.{result}"]'
            ).count()
            == 1
        )
    for module in (iclab, iclab.asymptotics, iclab.design):
        for name in module.__all__:
            if hasattr(result := getattr(module, name), "to_frame"):
                listed = page.locator(
                    f'[id="{module.__name__}.{name}"] + dd strong'
                ).all_inner_texts()
                assert {
                    key for key in result.__dataclass_fields__ if key[0] != "_"
                } <= {*listed}, name


def test_formulas_are_typeset():
    pages = [path.read_text("utf-8") for path in SITE.glob("*.html")]
    formulas = [
        formula
        for text in pages
        for formula in re.findall(r"<math.*?</math>", text, re.DOTALL)
    ]
    assert formulas
    assert not re.findall(r"\\\w+|&amp;", "".join(formulas))  # no TeX is left
    assert all(
        each in (SITE / "notation.html").read_text("utf-8")
        for each in ("x<sub>q</sub>", "k<sub>2</sub>")
    )


@pytest.mark.parametrize("notebook", ["first-curve", "your-own", "your-series"])
def test_notebooks_show_their_pictures_and_no_warning(notebook, page):
    page.goto((SITE / f"tutorial/{notebook}.html").as_uri())
    pictures = page.locator(".cell_output img")
    assert pictures.count() >= 2
    # On a phone a picture is small, so it links to its full-size file.
    assert page.locator(".cell_output a > img").count() == pictures.count()
    assert page.locator(".cell_output .stderr").all_inner_texts() == []
