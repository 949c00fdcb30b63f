"""A report as Chromium shows it: a real study, the recorded ones, and notebooks whose text is full of HTML."""

import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import pytest

from gpulab.resources import data_path

MARKUP = "<b class=planted>bold</b><script>document.title='ran'</script><img class=planted src=x>&amp;"
ODD = "a b#c?%41"
PAGES = ["index.html", "cpu/timers.html", f"cpu/{ODD}.html", "cpu/fails.html", "cpu/displays.html"]
PHONES = [{"width": 360, "height": 740}, {"width": 390, "height": 844}]
RECORDING = """
import gpulab
timing = gpulab.measure(lambda: sum(range(999)), device="cpu", name=text, workload={"label": text}, budget=0.01)
print(text, "x" * 300)
display(timing)
gpulab.record(timing, verdict=text + " " + "y" * 200)
"""
# What is wider than the screen, or than a box around it, and is not inside a box that is meant to scroll.
CUT_OFF = """() => [...document.querySelectorAll("main *")]
    .filter(each => !each.closest(".scroll, pre") && !each.closest("svg"))
    .filter(each => each.getBoundingClientRect().right > innerWidth || each.scrollWidth > each.clientWidth + 1)
    .map(each => each.outerHTML.slice(0, 100))"""


@pytest.fixture(scope="module")
def report(browser, variables, displays, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    for name, code in {ODD: RECORDING, "fails": "raise ValueError(text)", "displays": displays}.items():
        cells = [
            nbformat.v4.new_markdown_cell("# Is it `<fast>` & right?"),
            nbformat.v4.new_code_cell("text = ''", metadata={"tags": ["parameters"]}),
            nbformat.v4.new_code_cell(code),
        ]
        nbformat.write(nbformat.v4.new_notebook(cells=cells), folder / f"{name}.ipynb")
    shutil.copytree(data_path("recorded"), folder / "reports")
    arguments = ["run", "timers", f"{ODD}.ipynb", "fails.ipynb", "displays.ipynb"]
    arguments += ["--device", "cpu", "-p", "text", MARKUP]
    done = subprocess.run(
        [sys.executable, "-m", "gpulab", *arguments], cwd=folder, env=variables, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.count(": done")) == (1, 3), done.stdout + done.stderr
    return folder / "reports"


def unfold(page, path):
    page.goto(path.as_uri())
    page.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")


def pictures(page):
    return page.eval_on_selector_all("img", "all => all.map(each => [each.naturalWidth, each.alt])")


@pytest.mark.parametrize("name", PAGES)
def test_every_link_leads_somewhere(page, report, name):
    unfold(page, report / name)
    links = [urlsplit(link) for link in page.eval_on_selector_all("a[href]", "all => all.map(each => each.href)")]
    ids = page.eval_on_selector_all("[id]", "all => all.map(each => each.id)")
    assert links
    for link in links:
        assert link.scheme == "file" and Path(unquote(link.path)).is_file(), link
        assert not link.fragment or {link.fragment, unquote(link.fragment)} & set(ids), link


@pytest.mark.parametrize("name", PAGES[:2])
def test_every_picture_shows_and_has_alt_text(page, report, name):
    unfold(page, report / name)
    assert len(pictures(page)) >= 2
    for width, alt in pictures(page):
        assert width > 0 and len(alt.split()) > 5


@pytest.mark.parametrize("name", PAGES)
def test_a_page_asks_for_nothing_but_itself(page, report, name):
    asked, complaints = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))  # A blocked request is reported here.
    unfold(page, report / name)
    assert ([url for url in asked if not url.startswith("data:")], complaints) == ([page.url], [])


@pytest.mark.parametrize("name", PAGES)
@pytest.mark.parametrize("phone", PHONES, ids=lambda phone: str(phone["width"]))
def test_a_page_fits_a_phone_with_nothing_cut_off(browser, report, name, phone):
    with browser.new_context(viewport=phone, is_mobile=True) as context:
        unfold(page := context.new_page(), report / name)
        assert page.evaluate("document.documentElement.scrollWidth") == phone["width"]
        sizes = "all => all.map(each => parseFloat(getComputedStyle(each).fontSize))"
        assert min(page.eval_on_selector_all("p, td, pre, dd, small", sizes)) >= 12
        assert page.evaluate(CUT_OFF) == []


def test_a_table_that_scrolls_says_so_and_one_that_fits_does_not(page, report):
    cue = "each => getComputedStyle(each, '::before').content.includes('Scroll')"
    for size, scrolls in ((PHONES[1], True), ({"width": 1280, "height": 720}, False)):
        page.set_viewport_size(size)
        page.goto((report / "cpu/displays.html").as_uri())
        box = page.locator(".scroll", has_text="column 8").first
        box.screenshot()  # It waits for a frame, and the cue comes with one.
        assert box.evaluate(cue) == box.evaluate("each => { each.scrollLeft = 9; return each.scrollLeft > 0 }")
        assert box.evaluate(cue) == scrolls


def test_the_timeline_keeps_its_labels_whole_and_legible_on_a_phone(page, report):
    page.set_viewport_size(PHONES[0])
    page.goto((report / "cpu/displays.html").as_uri())
    labels = page.eval_on_selector_all("svg text", "all => all.map(each => each.getBoundingClientRect().toJSON())")
    frame = page.locator(".output", has=page.locator("svg")).bounding_box()
    assert len(labels) >= 5
    for label in labels:
        assert label["height"] >= 12
        assert frame["x"] <= label["left"] and label["right"] <= frame["x"] + frame["width"] + 1


@pytest.mark.parametrize("name", [PAGES[0], *PAGES[2:4]])
def test_html_in_a_parameter_or_an_error_is_shown_as_text(page, report, name):
    unfold(page, report / name)
    assert MARKUP in page.inner_text("main")
    assert page.locator(".planted, script").count() == 0
    if name != PAGES[2]:
        assert f"ValueError: {MARKUP}" in page.locator(".failed pre").inner_text()


def test_a_run_puts_its_verdict_at_the_top_of_its_page(page, report):
    page.goto((report / PAGES[2]).as_uri())
    assert MARKUP in page.inner_text("header .verdict")


def test_the_index_can_be_sent_alone_and_ends_with_a_summary(page, report, tmp_path):
    unfold(page, Path(shutil.copy(report / "index.html", tmp_path)))
    assert pictures(page) and all(width > 0 for width, _ in pictures(page))
    summary = page.locator("details").last.locator("pre").inner_text()
    assert summary.count("### ") == page.locator("section").count()
    assert r"\<b class=planted>bold" in summary
