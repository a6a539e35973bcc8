"""The page of `jitir pressure --html`, in headless Chromium."""

import shutil

import pytest
from helpers import CONV

import jitir as j
from jitir.passes import optimize
from jitir.tools.report import pressure, to_html


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a kernel's page offline. The test fails if the page logs an error or asks for any other file."""
    context = browser.new_context(offline=True, viewport={"width": 1440, "height": 900})
    page, path, errors, requests = context.new_page(), tmp_path / "page.html", [], []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def open_page(kernel):
        path.write_text(to_html(kernel))
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert (errors, requests) == ([], [path.as_uri()])


def lines_of(page, selector):
    return page.locator(selector).evaluate_all("rows => rows.map(row => Number(row.dataset.line))")


def test_both_kernels_stand_side_by_side_with_figures_beside_each_line(show):
    kernel = j.read(CONV)
    page = show(kernel)
    left, right = (page.locator(side).bounding_box() for side in ("#before", "#after"))
    assert left["y"] == right["y"]
    assert left["x"] + left["width"] <= right["x"]
    for side, report in ("#before", pressure(kernel)), ("#after", pressure(optimize(kernel))):
        assert list(map(int, page.locator(f"{side} .bytes").all_text_contents())) == report.held
        costs = [float(text or 0) for text in page.locator(f"{side} .cost").all_text_contents()]
        assert costs == pytest.approx(report.costs, abs=0.5)
        assert page.locator(f"{side} .value").count() == len(report.values)
    assert lines_of(page, "#before .row.peak") == [26]
    page.select_option("#view", "after")
    assert page.locator("#before").is_hidden()


def test_selecting_a_value_highlights_its_range(show):
    page = show(j.read(CONV))
    row = page.locator('#before .row[data-line="24"] code')
    plain = row.evaluate("code => getComputedStyle(code).backgroundColor")
    page.click('#before .value[title^="x:"]')
    assert lines_of(page, "#before .in-range") == [23, 24, 25, 26]
    assert row.evaluate("code => getComputedStyle(code).backgroundColor") != plain
    assert page.locator("#before .band").is_visible()
    assert not lines_of(page, "#after .in-range")

    page.click('#before .row[data-line="29"] a:text-is("weights")')
    assert lines_of(page, "#before .in-range") == [29, 30, 31]
    assert lines_of(page, "#before .in-scope")[0] == 16
    assert page.inner_text("#before .status").startswith("weights: buffer, 64 B")

    page.keyboard.press("Escape")
    assert not lines_of(page, ".in-scope")


def test_a_line_leads_to_what_it_became(show):
    page = show(j.read(CONV))
    page.click('#before .row[data-line="26"] .bytes')
    assert set(lines_of(page, "#after .same-line")) == {26}


def test_the_largest_real_kernel_opens_at_its_peak(corpus, show):
    kernel = j.read(max(corpus.glob("*/*.ir"), key=lambda path: path.stat().st_size))
    page = show(kernel)
    assert page.locator("#before .row[data-at]").count() == len(pressure(kernel).held)
    page.locator("#before .value").last.click()
    page.click("#before .to-peak")
    pane, peak = (page.locator(f"#before {part}").bounding_box() for part in (".listing", ".row.peak"))
    assert pane["y"] <= peak["y"] <= pane["y"] + pane["height"]
