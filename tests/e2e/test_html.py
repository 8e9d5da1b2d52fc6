# SPDX-License-Identifier: Apache-2.0
"""The HTML report in Chromium, with real clicks. No test may leave a console message or request."""

import html
import re

import pytest
from browser import Browser
from exporting import FUNCTION, PROGRAM, export, make_up, record_awkward_job
from selenium.webdriver import ActionChains
from support import gpusampd, line_number, real_trace, report

UNITS_NS = {"ns": 1, "µs": 1e3, "ms": 1e6, "s": 1e9}


@pytest.fixture(scope="module")
def chromium():
    with Browser() as browser:
        yield browser


@pytest.fixture
def show(chromium, tmp_path):
    def show(*arguments, theme="light"):
        gpusampd("export", *arguments, "--format", "html", "--output", tmp_path / "report.html")
        chromium.open(tmp_path / "report.html", theme)
        assert not re.search(r"NaN|undefined|Infinity|\[object", chromium.texts("main")[0])
        return chromium

    yield show
    assert chromium.complaints() == []


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    return make_up(tmp_path_factory.mktemp("made-up"))


def ns_in(text):
    number, unit = re.search(r"([\d.]+)\xa0(ns|µs|ms|s)", text).groups()
    return pytest.approx(float(number) * UNITS_NS[unit], rel=0.006)


def click(page, element):
    page.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
    element.click()


def point(page, canvas, lane, share):
    """Moves the pointer to this share of a timeline's length, in a lane."""
    page.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", canvas)
    width, height = canvas.size["width"], canvas.size["height"]
    x, y = 170 + share * (width - 170), 30 + 26 * lane
    actions = ActionChains(page.driver, duration=0)
    return actions.move_to_element_with_offset(canvas, x - width / 2, y - height / 2)


def test_a_wait_marks_the_lines_that_it_waited_for_and_text_stays_text(show, tmp_path):
    recording = record_awkward_job(tmp_path)
    page, waiting = show(recording), report(recording)["lines"][0]
    source = PROGRAM.read_text().splitlines()

    click(page, page.with_text("#listing tr.line", "# long"))
    assert not page.all("tr.awaited")
    assert page.texts("tr.waiter td.text")[0].endswith(source[waiting["line"] - 1])

    click(page, page.with_text("#listing tr.line", "> waits"))
    assert waiting["blocked_ns"] == ns_in(page.texts("tr.chosen td")[0])
    marked = dict(zip(page.texts("tr.awaited td.soft"), page.texts("tr.awaited .badge")))
    expected = {str(part.get("line")): part["blocked_ns"] for part in waiting["waited_for"]}
    assert list(marked) == [str(line_number(PROGRAM, text)) for text in ("# long", "onerror")]
    for line, badge in marked.items():
        percent = 100 * expected[line] / waiting["blocked_ns"]
        assert float(badge.split("%")[0]) == pytest.approx(percent, abs=0.51)

    assert page.texts("tr.awaited td.text")[1].endswith(source[line_number(PROGRAM, "onerror") - 1])
    assert page.texts("#detail h3")[0].endswith(FUNCTION)
    assert len(page.all("script")) == 3 and not page.all("img")
    assert page.driver.execute_script("return window.injected") is None


def test_the_first_screen_has_the_verdict_and_a_line(show, made_up):
    page, result = show(made_up), report(made_up)
    assert page.one("h1").text.startswith("GPU-bound")
    assert result["verdict_reason"][1:] in page.one(".lead").text
    assert result["steps"]["median_ns"] == ns_in(page.texts(".figure")[0])
    link = page.one(".finding button.place")
    assert link.location["y"] < 500
    link.click()
    assert page.one("#detail h3").text.startswith(link.text + " in")
    assert page.one("tr.chosen td.soft").text == link.text.split(":")[1]


def test_a_line_that_only_calls_shows_what_is_under_it_and_folds_open(show, made_up):
    page, result = show(made_up), report(made_up)
    shown = len(page.all("#listing tr"))
    fold = page.with_text("tr.fold button", "lines with little")
    hidden = int(fold.text.split()[1])
    click(page, fold)
    assert len(page.all("#listing tr")) == shown + hidden - 1

    click(page, page.with_text("#listing tr.line", "_20(hidden"))
    under_ns = sum(line["device_ns"] for line in result["lines"]) * 19 / 20
    assert under_ns == ns_in(page.texts("#detail .shares")[0])


def test_each_flame_graph_adds_up_to_the_report_and_zooms(show, made_up):
    page, result = show(made_up), report(made_up)
    for measure in ("blocked", "caused_idle", "cpu", "off_cpu", "device"):
        click(page, page.one(f"#flame button[value={measure}]"))
        expected = sum(line[f"{measure}_ns"] for line in result["lines"])
        assert expected == ns_in(page.texts(".frame")[0]), measure

    assert not any("module.py" in text for text in page.texts(".frame"))
    click(page, page.one("#flame input"))
    click(page, page.with_text(".frame", "layer_3.py"))
    assert sum("module.py" in text for text in page.texts(".frame")) == 12
    assert page.with_text(".frame", "layer_3.py").size == page.with_text(".frame", "All").size


def test_the_timelines_show_a_typical_and_a_slow_step(show, made_up):
    page, steps = show(made_up), report(made_up)["steps"]
    assert ns_in(page.texts("#typical h3")[0]).expected == pytest.approx(
        steps["median_ns"], rel=0.03
    )
    assert 141e6 <= ns_in(page.texts("#slow h3")[0]).expected <= 144e6
    assert page.one("#slow h3 .place").text == "train.py:40"

    point(page, page.one("#slow canvas"), 0, 0.7).perform()
    assert page.one("#tip").text.startswith("sleeping: 100 ms")
    canvas = page.one("#typical canvas")
    point(page, canvas, 1, 0.5).perform()
    assert page.one("#tip").text.startswith("layer_kernel: 2.00 ms\nlaunched by layer_")

    before = page.driver.execute_script("return arguments[0].toDataURL()", canvas)
    point(page, canvas, 0, 0.2).click_and_hold().move_by_offset(200, 0).release().perform()
    assert page.driver.execute_script("return arguments[0].toDataURL()", canvas) != before
    click(page, page.with_text("#typical button", "Zoom out"))
    assert page.driver.execute_script("return arguments[0].toDataURL()", canvas) == before

    click(page, page.with_text("#listing tr.line", "_35(hidden"))
    point(page, canvas, 0, 0.5).click().perform()
    assert page.one("#detail h3").text.startswith("train.py:30 ")

    point(page, page.one("#step-times canvas"), 2, 0.25).perform()
    assert re.search("slowest step: .* ms\nmean step: .* ms", page.one("#tip").text)


def test_a_crowded_step_is_thinned_and_keeps_its_work(show, tmp_path):
    page = show(make_up(tmp_path, seconds=1, kernels=4000))
    slices = page.driver.execute_script("return details.typical.slices.map(sliceOf)")
    work = [found for found in slices if found["name"] == "layer_kernel"]
    assert len(work) < 4000 == sum(found["merged"] for found in work)
    assert sum(found["filled"] for found in work) == 40_000_000
    click(page, page.one("#flame button[value=device]"))
    totals = page.driver.execute_script("return [flame.root.ns, details.totals.device]")
    assert totals[0] == totals[1] > 0


@pytest.mark.parametrize(
    ("level", "columns", "absent"),
    [
        ("no-inject", ["Blocked", "CPU (sampled)", "Off CPU"], "GPU work|GPU idle|GPU busy"),
        ("cpu-only", ["CPU (sampled)", "Off CPU"], "Blocked|GPU work|waits for the GPU"),
        ("summaries", ["Blocked", "GPU work", "GPU idle", "CPU (sampled)"], "Inside a step"),
    ],
)
def test_what_is_not_known_is_left_out(show, tmp_path, level, columns, absent):
    page = show(make_up(tmp_path, level))
    assert page.texts("#listing thead th") == [*columns, "Line", "Source"]
    assert not re.search(absent, page.texts("main")[0])


def test_it_follows_the_theme_and_the_button_overrides_that(show, made_up):
    def is_dark():
        colour = page.one("body").value_of_css_property("background-color")
        return int(re.search(r"\d+", colour).group()) < 128

    page = show(made_up, theme="dark")
    assert is_dark()
    page.one("#theme").click()
    assert not is_dark()


def test_it_works_in_a_notebooks_sandboxed_frame(chromium, made_up, tmp_path):
    page, notebook = chromium, tmp_path / "notebook.html"
    inner = html.escape(export(made_up, "html").decode())
    notebook.write_text(
        '<!DOCTYPE html><meta charset="utf-8"><link rel="icon" href="data:,">'
        f'<iframe sandbox="allow-scripts" width="800" height="600" srcdoc="{inner}"></iframe>',
        encoding="utf-8",
    )
    page.open(notebook)
    page.driver.switch_to.frame(0)
    click(page, page.one("#slow h3 .place"))
    assert page.one("#detail h3").text.startswith("train.py:40 ")
    assert page.driver.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    page.driver.switch_to.default_content()
    assert page.complaints() == []


@pytest.mark.parametrize(
    "pattern", ["a100-streams-blocking-*", "a100-event-sync-item*", "v100-dlrm-8ranks/rank[01].*"]
)
def test_real_traces(show, pattern):
    traces = sorted(real_trace(".").glob(pattern))
    page, result = show(*traces), report(*traces)
    click(page, page.one("#flame button[value=blocked]"))
    assert result["blocked_ns"] == ns_in(page.texts(".frame")[0])
    assert page.all("#typical canvas") and "sampled" not in page.texts("main")[0]


def test_the_browser_would_notice_a_request_and_an_error(chromium, tmp_path):
    (tmp_path / "bad.html").write_text('<img src="absent.png"><script>broken()</script>')
    chromium.open(tmp_path / "bad.html")
    complaints = chromium.complaints()
    assert (tmp_path / "absent.png").as_uri() in complaints
    assert any("broken is not defined" in complaint for complaint in complaints)
