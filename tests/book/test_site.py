import functools
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np
import pytest
import yaml
from bs4 import BeautifulSoup
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray
from playwright.sync_api import expect

import browsing
import installing
import released
from iclab import catalog
from iclab.core.claims import Verdict
from tooling import plain_markdown, reference
from tooling.layout import Book

BOOK = Book()
DESKTOP, PHONE = 1440, 390
# The width of A4 between the margins.
PAPER = 672
PAGES = [
    path.relative_to(BOOK.root / "book").with_suffix("").as_posix()
    for path in sorted((BOOK.root / "book").rglob("*.md"))
]

# A table of results may quote a model's text, with its line breaks written as in Python.
STRAY_TEX = r"""[...document.querySelectorAll('article p, article td, article dd')].map(element => {
    const copy = element.cloneNode(true);
    copy.querySelectorAll('code, pre, .math').forEach(e => e.remove());
    const quoted = element.closest('.cell_output') && copy.textContent.startsWith("'");
    return quoted ? copy.textContent.replaceAll('\\n', ' ') : copy.textContent;
}).filter(text => /\$|\\[a-zA-Z]/.test(text))"""
TOO_WIDE = """[...document.querySelectorAll('article *:not(mjx-container *)')]
    .filter(box => /auto|scroll/.test(getComputedStyle(box).overflowX))
    .filter(box => box.scrollWidth > box.clientWidth + 2)
    .map(box => `${box.scrollWidth} > ${box.clientWidth}: ${box.textContent.slice(0, 60)}`)"""


@functools.cache
def parse(site, page):
    return BeautifulSoup((site / f"{page}.html").read_text("utf-8"), "html.parser")


@functools.cache
def anchors(path):
    return {element["id"]: element for element in parse(path.parent, path.stem).find_all(id=True)}


@pytest.fixture(scope="module")
def published(copy_book, tmp_path_factory):
    """The book after the workflow's own commands, and the folder that stood in for GitHub."""
    book, remote = copy_book(), tmp_path_factory.mktemp("remote")
    workflow = yaml.safe_load((BOOK.root / ".github" / "workflows" / "book.yml").read_text())
    (step,) = (step for step in workflow["jobs"]["publish"]["steps"] if step.get("id") == "colab")
    installing.commit_all(book.root)
    installing.output("git", "init", "--bare", remote)
    installing.output("git", "remote", "add", "origin", remote, cwd=book.root)
    environment = os.environ | {
        "GITHUB_SERVER_URL": "https://github.com",
        "GITHUB_REPOSITORY": "example/book",
        **installing.ALREADY_INSTALLED,
    }
    installing.output("bash", "-ec", step["run"], cwd=book.root, env=environment)
    return book, remote


@pytest.fixture(scope="module")
def site(published):
    book, _ = published
    # What people leave in a checkout must not be taken for a page.
    for stray in ("NOTES.md", "scratch.ipynb", "env/lib/README.rst"):
        (book.root / stray).parent.mkdir(parents=True, exist_ok=True)
        (book.root / stray).write_text("Not a page.")
    return browsing.build(book)


@pytest.fixture
def visit(open_file, site):
    def open_page(name, suffix=""):
        page = open_file(site / f"{name}.html", suffix, viewport={"width": PHONE, "height": 800})
        browsing.wait_until_fitted(page)
        return page

    return open_page


def check_that_it_moves_by_keyboard(slider):
    def shown_after(key):
        slider.locator("input").press(key)
        return slider.locator("img:visible").screenshot(), slider.locator("output").inner_text()

    first, last = shown_after("Home"), shown_after("End")
    assert first[0] != last[0]
    assert first[1] != last[1]


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_typeset_fits_the_screen_and_responds(visit, name):
    """One visit serves every check and width, since typesetting a page takes seconds."""
    page = visit(name)
    formulas = page.locator(".math").count()
    assert formulas > 10 or name not in BOOK.chapters
    expect(page.locator(".math > mjx-container")).to_have_count(formulas)
    expect(page.locator("mjx-merror, mjx-mtext[style*='red']")).to_have_count(0)
    assert not page.evaluate(STRAY_TEX)

    page.evaluate("document.querySelectorAll('details').forEach(box => box.open = true)")
    # On a phone a block of code may scroll inside its own box, and so may a formula that says so.
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE
    formulas = page.evaluate(browsing.FORMULAS)
    assert not [formula for formula in formulas if formula["fits"] == formula["hinted"]]
    displayed = [formula for formula in formulas if formula["displayed"]]
    scrolling = [formula["text"] for formula in displayed if formula["hinted"]]
    assert len(scrolling) <= len(displayed) / 10, scrolling
    for track in page.locator(".iclab-slider input").all():
        box = track.bounding_box()
        assert box["width"] > 300
        assert box["height"] >= 44

    page.emulate_media(media="print")
    page.evaluate("document.documentElement.dataset.solutions = 'with'")
    browsing.resize(page, PAPER)
    assert not page.evaluate(browsing.CUT)

    page.emulate_media(media="screen")
    browsing.resize(page, DESKTOP)
    assert page.evaluate("document.documentElement.scrollWidth") <= DESKTOP
    assert not page.evaluate(TOO_WIDE)
    sliders = page.locator(".iclab-slider").all()
    assert sliders or name not in BOOK.chapters
    for slider in sliders:
        check_that_it_moves_by_keyboard(slider)
    if name in ("index", "build-a-transformer"):
        curve = page.locator(".playground-transformer")
        before = curve.get_attribute("points")
        page.locator(".playground-point").first.press("ArrowUp")
        expect(curve).not_to_have_attribute("points", before)


def entry_of(site, name):
    """The manual's page that documents a name, and the entry's heading there."""
    pages = (page for page in PAGES if page.startswith("manual/"))
    page = next(page for page in pages if name in anchors(site / f"{page}.html"))
    return page, parse(site, page).find(id=name)


def test_a_reference_entry_shows_types_beside_descriptions(site):
    def fields(name):
        body = entry_of(site, name)[1].find_next_sibling("dd")
        return [" ".join(line.text.split()) for line in body.select(".field-list p")]

    assert fields("iclab.core.gaussian.sample") == [
        "key (PRNGKeyArray) – The random key.",
        'mean (Float[Array, "dim"]) – The distribution’s mean.',
        'root (Float[Array, "dim dim"]) – The square root of its covariance, from square_root.',
        "shape (tuple[int, ...]) – The leading axes of the result.",
        'Float[Array, "*shape dim"] – Independent vectors, each along the last axis.',
    ]
    assert "tau (float) – The temperature that the head starts from." in fields(
        "iclab.contextual.Recipe"
    )
    body = entry_of(site, "iclab.contextual.job")[1].find_next_sibling("dd")
    assert body.select_one(".annotation a[href$='#iclab.contextual.Recipe']").text == "Recipe"


@pytest.mark.parametrize(
    ("annotation", "text"),
    [
        (ArrayLike | None, "ArrayLike | None"),
        (PRNGKeyArray | None, "PRNGKeyArray | None"),
        (Float[ArrayLike, "count points"], 'Float[ArrayLike, "count points"]'),
        (Float[ArrayLike, "..."] | None, 'Float[ArrayLike, "..."] | None'),
        (Int[np.ndarray, " tokens"], 'Int[np.ndarray, "tokens"]'),
        (float | Float[Array, ""], 'float | Float[Array, ""]'),
        (Callable[[Array], list["Later"]], "Callable[[Array], list[Later]]"),
        (Literal["a", "b"], '"a" | "b"'),
    ],
)
def test_a_type_reads_as_it_was_written(annotation, text):
    assert reference.type_text(annotation) == text


@pytest.mark.parametrize(
    ("name", "definition"),
    [
        ("iclab.contextual.head", "def head("),
        ("iclab.contextual.Corpus.digest", "@property\n    def digest("),
        ("iclab.core.gaussian.sample", "@full_precision\ndef sample("),
    ],
)
def test_a_source_link_leads_to_the_definition(visit, site, name, definition):
    manual_page, entry = entry_of(site, name)
    file, anchor = entry.select_one("a:has(.viewcode-link)")["href"].split("#")
    page = visit(Path(manual_page).parent / file.removesuffix(".html"), f"#{anchor}")
    expect(page.locator(":target")).to_be_in_viewport()
    assert page.locator(":target").text_content().strip().startswith(definition)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE


@functools.cache
def passages(site):
    index = (site.parent / "searchindex.js").read_text("utf-8")
    return json.loads(index[index.index("[") : index.rindex("]") + 1])


def test_search_covers_every_page_with_no_latex_and_no_dead_link(site):
    places = {passage["url"].partition("#")[::2] for passage in passages(site)}
    assert {file for file, _ in places} | {"book/glossary.html"} == {
        f"book/{p}.html" for p in PAGES
    }
    for file, anchor in places:
        assert not anchor or anchor in anchors(site.parent / file)
        assert not re.fullmatch("(proof|exercise|solution)-content", anchor)
    chapters = tuple(f"book/{chapter}.html" for chapter in BOOK.chapters)
    texts = (passage["text"] for passage in passages(site) if passage["url"].startswith(chapters))
    # A backslash and one letter is an escape in quoted code.
    assert not [match for text in texts for match in re.findall(r"\\(?!n)[a-zA-Z]{2,}", text)]


def test_every_term_of_the_glossary_leads_to_a_chapter_that_uses_it(site):
    terms = parse(site, "glossary").select("article dt")
    definitions = [passage for passage in passages(site) if passage["kind"] == "definition"]
    assert len(definitions) == len(terms) > 50
    assert [entry["title"] for entry in definitions if "glossary" in entry["url"]] == []
    for chapter in BOOK.chapters:
        links = [link["href"] for link in parse(site, chapter).select("a.glossary-term")]
        assert len(links) == len(set(links)) > 0


def test_a_search_finds_a_name_of_the_library(open_file, site):
    page = open_file(site.parent / "search.html", "?q=gaussian.sample")
    expect(page.locator("ul.search a").first).to_have_text("iclab.core.gaussian.sample")


@pytest.mark.parametrize("name", PAGES)
def test_a_page_has_alt_texts_and_no_dead_link(site, name):
    page = parse(site, name)
    assert all(len(image["alt"].split()) > 5 for image in page.select("article img"))
    assert not page.select("a[href*='mybinder']")
    for link in page.select("a[href]:not([href^=http])"):
        file, _, anchor = link["href"].partition("#")
        target = ((site / name).parent / file).resolve() if file else site / f"{name}.html"
        assert target.is_file()
        assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize("name", PAGES)
def test_a_page_with_its_pictures_is_under_5_mb(site, name):
    images = {image["src"] for image in parse(site, name).select("img:not([src^=data])")}
    files = [site / f"{name}.html", *((site / name).parent / image for image in images)]
    assert sum(file.stat().st_size for file in files) < 5e6


@pytest.mark.parametrize("release", released.RELEASES, ids=lambda folder: folder.name)
def test_every_released_address_is_there(site, release):
    addresses = released.recorded(release, "lists")["addresses"]
    assert [address for address in addresses if not (site.parent / address).is_file()] == []


def test_notebooks_and_site_number_things_alike(site):
    for label, (chapter, text) in plain_markdown.targets(BOOK).items():
        if label == chapter:
            shown = "Chapter " + parse(site, chapter).select_one("article h1 .section-number").text
        elif "(" in text:
            shown = anchors(site / f"{chapter}.html")[f"equation-{label}"].find(class_="eqno").text
        else:
            shown = anchors(site / f"{chapter}.html")[label].find(class_="caption-number").text
        assert shown.strip(" .#") == text


def test_the_ledger_page_shows_every_verdict_with_its_chapter_and_command(site):
    for row, entry in zip(
        catalog.ledger(), parse(site, "claims").select("article dd"), strict=True
    ):
        assert entry.select_one(f"a[href^='{row.chapter}.html']")
        assert entry.select("code")[-1].text == row.command
    shown = [" ".join(term.text.split()) for term in parse(site, "claims").select("article dt")]
    assert shown == [f"{row.id} {row.verdict}" for row in catalog.ledger()]


def test_verdicts_that_differ_in_kind_differ_in_colour(visit):
    pairs = "badges => badges.map(badge => [badge.textContent, getComputedStyle(badge).color])"
    colours = dict(visit("claims").locator(".verdict").evaluate_all(pairs))
    assert colours[Verdict.SMALLER_SCALE] == colours[Verdict.REPRODUCED]
    kinds = Verdict.REPRODUCED, Verdict.IN_PART, Verdict.DIFFERS, Verdict.NOT_RUN
    assert len({colours[kind] for kind in kinds}) == len(kinds)


def test_the_workflow_publishes_notebooks_that_its_colab_buttons_open(published, site):
    _, remote = published
    colab = "https://colab.research.google.com/github/example/book/blob/"
    assert "git clone https://github.com/example/book" in parse(site, "manual/install").text
    for name in PAGES:
        links = [link["href"] for link in parse(site, name).select("a[href*='colab.research']")]
        assert links == ([f"{colab}colab/notebooks/{name}.ipynb"] if name in BOOK.chapters else [])
        for link in links:
            blob = link.removeprefix(colab).replace("/", ":", 1)
            notebook = installing.output("git", "show", blob, cwd=remote)
            assert "REPOSITORY = 'https://github.com/example/book'" in notebook
