"""What a reader does on a phone, at a desk and on paper, in the small book in `specimen`."""

import functools
import http.server
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect

import browsing
import installing
from browsing import DESKTOP, PHONE
from tooling.layout import Book

PAPER = 500  # Narrower than the specimen's longest formulas.


@pytest.fixture(scope="module")
def book(copy_book):
    book = copy_book()
    for page in (book.root / "book").rglob("*.md"):
        page.unlink()
    shutil.copytree(Path(__file__).with_name("specimen"), book.root, dirs_exist_ok=True)
    installing.output("make", "book", cwd=book.root, env=os.environ | installing.ALREADY_INSTALLED)
    return Book(book.root)


@pytest.fixture(scope="module")
def site(book):
    return book.root / "_build" / "html" / "book"


@pytest.fixture
def visit(open_file, site):
    def open_page(**device):
        page = open_file(site / "everything.html", **device)
        browsing.wait_until_fitted(page)
        return page

    return open_page


def across(locator, start, end, steps):
    """A level path over an element, between two shares of its width."""
    locator.evaluate("element => element.scrollIntoView({block: 'center'})")
    box = locator.bounding_box()
    xs = box["x"] + box["width"] * np.linspace(start, end, steps)
    return [(x, box["y"] + box["height"] / 2) for x in xs]


def font_size(locator):
    return locator.evaluate("element => parseFloat(getComputedStyle(element).fontSize)")


def test_a_formula_fits_a_phone_or_says_that_it_scrolls(visit):
    page = visit(**PHONE)
    formulas = page.evaluate(browsing.FORMULAS)
    cut = [formula["text"][0] for formula in formulas if not formula["fits"]]
    assert cut == [formula["text"][0] for formula in formulas if formula["hinted"]] == list("bcd")
    short, snug, wide = (
        font_size(page.locator(f"#equation-{name} mjx-math")) for name in ("short", "snug", "wide")
    )
    assert short > snug > wide >= 13
    assert page.evaluate("document.documentElement.scrollWidth") <= 390

    for box in (page.locator("#equation-wide"), page.locator("span.too-long")):
        expect(box.locator(".scroll-hint")).to_have_text("scroll for the rest →")
        browsing.swipe(page, across(box.locator("mjx-container"), 0.95, 0.05, 8))
        expect(box.locator(".scroll-hint")).to_have_text("← scroll for the rest")

    browsing.resize(page, 900)
    assert all(formula["fits"] for formula in page.evaluate(browsing.FORMULAS))
    expect(page.locator(".scroll-hint, .too-long")).to_have_count(0)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_outputs_are_legible_on_a_phone(visit, scheme):
    page = visit(**PHONE, color_scheme=scheme)
    sentence, columns, table = page.locator("#outputs .cell_output").all()[:3]
    assert sentence.locator("pre").evaluate("box => box.scrollWidth <= box.clientWidth")
    expect(sentence.locator(".scroll-hint")).to_have_count(0)
    expect(columns.locator(".scroll-hint")).to_be_visible()
    expect(table.locator(".scroll-hint")).to_be_visible()
    assert min(font_size(columns.locator("pre")), font_size(table.locator("td").first)) >= 12

    prose = page.locator("#averages p").evaluate("text => getComputedStyle(text).color")
    expect(table.locator("td").first).to_have_css("color", prose)
    expect(table.locator(".text_html")).to_have_css("background-color", "rgba(0, 0, 0, 0)")


def test_a_slow_finger_takes_a_slider_through_its_values_in_order(visit):
    page = visit(**PHONE)
    track, seen = page.locator(".iclab-slider input"), []

    def look():
        box = track.bounding_box()
        seen.append((int(track.input_value()), box["width"], box["height"]))

    browsing.swipe(page, across(track, 0.02, 0.99, 25), look)
    values, widths, heights = zip(*seen, strict=True)
    assert list(values) == sorted(values)
    assert set(values) == {0, 1, 2, 3, 4}
    assert min(widths) == max(widths) > 300
    assert min(heights) >= 44

    page.locator(".iclab-slider img:visible").tap()
    assert page.locator("dialog.enlarged img").get_attribute("alt").endswith("(slope = 5)")


def test_a_figure_opens_large_with_a_tap_and_by_keyboard(visit):
    page = visit(**PHONE)
    large, button = page.locator("dialog.enlarged img"), page.locator("#fig-line .enlarge")
    page.locator("#fig-line img").tap()
    assert large.bounding_box()["width"] >= 720
    assert large.bounding_box()["x"] >= 0
    page.get_by_role("button", name="Close").tap()
    expect(large).to_have_count(0)

    button.press("Enter")
    page.keyboard.press("ArrowRight")
    page.wait_for_function("document.querySelector('.enlarged > div').scrollLeft > 0")
    page.keyboard.press("Escape")
    expect(large).to_have_count(0)
    expect(button).to_be_focused()


@pytest.mark.parametrize("solutions", ["with", "without"])
def test_the_button_prints_a_whole_chapter_in_black_on_white(visit, solutions):
    page = visit(**DESKTOP, color_scheme="dark")
    page.locator(".solution .admonition-title").last.click()
    page.evaluate("() => { window.print = () => dispatchEvent(new Event('beforeprint')) }")
    page.get_by_role("button", name="Print", exact=True).click()
    page.get_by_role("button", name=f"Print {solutions} solutions").click()
    page.emulate_media(media="print")
    browsing.resize(page, PAPER)

    assert not page.evaluate(browsing.CUT)
    assert all(formula["fits"] for formula in page.evaluate(browsing.FORMULAS))
    text = page.locator("article").inner_text()
    assert ("answer is a sum" in text) == ("answer is shorter" in text) == (solutions == "with")
    assert "What is the first answer?" in text
    assert "hiddenword" not in text
    expect(page.locator("article button:visible, .scroll-hint:visible")).to_have_count(0)
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    expect(page.locator("#fig-line img")).to_have_css("filter", "none")
    colours = "elements => elements.map(element => getComputedStyle(element).color)"
    assert set(page.locator("article *:visible").evaluate_all(colours)) == {"rgb(0, 0, 0)"}

    # Real printing ends with the event that brings the reader's theme back.
    assert page.pdf().startswith(b"%PDF")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")


def test_imports_and_solutions_are_folded_and_a_title_opens_its_own_alone(visit):
    page = visit(**DESKTOP)
    expect(page.get_by_text("The height of the axes")).to_be_visible()
    expect(page.get_by_text("use_style")).to_be_hidden()
    page.get_by_text("Show the imports").click()
    expect(page.get_by_text("use_style")).to_be_visible()

    first, second = page.locator(".solution").all()
    for solution in (first, second):
        expect(solution.locator("section p").first).to_be_hidden()
        solution.locator(".admonition-title").click(position={"x": 110, "y": 15})
        expect(solution.locator("section p").first).to_be_visible()
    expect(first.locator("section p").first).to_be_visible()
    expect(page.locator(".solution .admonition-title a")).to_have_count(0)


def test_the_phones_drawer_closes_on_the_chosen_section(visit):
    page = visit(**PHONE)
    page.locator(".secondary-toggle:visible").tap()
    page.locator("dialog[open]").get_by_role("link", name="Outputs").tap()
    expect(page.locator("dialog[open]")).to_have_count(0)
    expect(page.locator("#outputs > h2")).to_be_in_viewport()


def downloaded(page):
    with page.expect_download() as download:
        page.locator(".btn-notebook-button").click()
    return download.value.suggested_filename, download.value.path().read_bytes()


def test_the_notebook_downloads_from_a_file_and_from_a_server(visit, browser, book, site):
    expected = "everything.ipynb", book.notebook_path("everything").read_bytes()
    assert downloaded(visit(**DESKTOP)) == expected
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with browser.new_page() as page:
            page.goto(f"http://127.0.0.1:{server.server_port}/book/everything.html")
            assert downloaded(page) == expected
        server.shutdown()


def test_a_search_puts_the_definition_first_and_leads_to_its_section(visit):
    page = visit(**DESKTOP)
    page.locator(".search-button-field:visible").first.click()
    page.keyboard.type("Attention heads")
    page.keyboard.press("Enter")
    first = page.locator("ul.search li").first
    expect(first.locator("p")).to_have_text("One weighted average, at a temperature τ.")
    first.locator("a").click()
    expect(page.locator("#averages")).to_be_in_viewport()
    assert page.url.endswith("everything.html#averages")


def test_a_search_sees_prose_and_neither_code_nor_latex(open_file, site):
    page = open_file(site.parent / "search.html")

    def found(query):
        page.locator(".bd-search-container input[name=q]").fill(query)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.locator(".search-summary")).to_contain_text(query)
        return page.locator("ul.search p").all_inner_texts()

    assert found("hiddenword") == found("frac") == found("<b>(*") == []
    assert found("quotients") == ["… … … A quotient … of γ₁ is short, whereas … is not."]
    assert found("cap")[0] == "A piece of a sphere."
    for link in page.locator("ul.search a").all()[:2]:
        expect(link).to_have_attribute("href", "book/caps.html#spheres")


def test_a_term_links_to_the_glossary_at_its_first_use_in_running_text(site):
    def parse(name):
        return BeautifulSoup((site / f"{name}.html").read_text("utf-8"), "html.parser")

    def links(name):
        return [
            (
                link.find_previous(string=True).split()[-1],
                " ".join(link.text.split()),
                link["href"].split("#")[1],
            )
            for link in parse(name).select("a.glossary-term")
        ]

    assert links("everything") == [
        ("first", "attention head", "term-attention-head"),
        ("its", "head", "term-head"),
        ("come", "tokens", "term-token"),
        ("a", "draw", "term-draw"),
    ]
    assert links("caps") == [
        ("Two", "caps", "term-cap"),
        ("An", "attention head", "term-attention-head"),
        ("of", "Student’s families", "term-students-family"),
    ]
    assert parse("glossary").find(id="term-cap").text == "Cap"
    assert parse("caps").select_one("a.glossary-term")["title"] == "A piece of a sphere."


def test_a_site_with_no_address_has_no_colab_button_and_says_where_the_book_is(site):
    assert "colab.research" not in (site / "everything.html").read_text("utf-8")
    assert "no public address" in (site / "index.html").read_text("utf-8")
