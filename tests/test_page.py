"""The page of `jitir pressure --html`, at the size of a laptop, in headless Chromium and Firefox."""

import shutil

import pytest
from helpers import CONV, kernel

import jitir as j
from jitir.passes import optimize
from jitir.tools.report import explain, pressure, to_html

WIDTH, HEIGHT = 1440, 800


class Chromium:
    def __init__(self, program):
        self._driver = pytest.importorskip("playwright.sync_api").sync_playwright().start()
        browser = self._driver.chromium.launch(executable_path=program)
        self._page = page = browser.new_page(offline=True, viewport={"width": WIDTH, "height": HEIGHT})
        self.complaints = []
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        page.on("console", lambda message: self.complaints.append(message.text))
        page.on("request", lambda request: request.is_navigation_request() or self.complaints.append(request.url))
        self.open, self.reload, self.click, self.run = page.goto, page.reload, page.click, page.evaluate
        self.press, self.close = page.keyboard.press, self._driver.stop

    def darken(self, dark):
        self._page.emulate_media(color_scheme="dark" if dark else "light")

    def screenshot(self, path):
        self._page.screenshot(path=path)


class Firefox:
    complaints = ()

    def __init__(self, program):
        self._selenium = webdriver = pytest.importorskip("selenium.webdriver")
        if not (geckodriver := shutil.which("geckodriver")):
            pytest.skip("geckodriver is not installed")
        options = webdriver.FirefoxOptions()
        options.binary_location = program
        options.add_argument("-headless")
        service = webdriver.FirefoxService(geckodriver, service_args=["--allow-system-access"])
        self._driver = driver = webdriver.Firefox(options, service)
        driver.set_window_size(WIDTH, HEIGHT)
        self.open, self.reload, self.close, self.screenshot = (
            driver.get,
            driver.refresh,
            driver.quit,
            driver.save_screenshot,
        )

    def run(self, expression):
        return self._driver.execute_script(f"return {expression}")

    def click(self, selector):
        self.run(f"document.querySelector(`{selector}`).scrollIntoView({{block: 'center'}})")
        self._driver.find_element("css selector", selector).click()

    def press(self, key):
        special = getattr(self._selenium.Keys, key.replace("Arrow", "ARROW_").upper(), key)
        self._selenium.ActionChains(self._driver).send_keys(special).perform()

    def darken(self, dark):
        with self._driver.context("chrome"):
            self.run(f"Services.prefs.setIntPref('layout.css.prefers-color-scheme.content-override', {int(not dark)})")


@pytest.fixture(scope="module", params=[(Chromium, "chromium"), (Firefox, "firefox-esr")], ids=["chromium", "firefox"])
def browser(request):
    kind, name = request.param
    if not (program := shutil.which(name)):
        pytest.skip(f"{name} is not installed")
    yield (opened := kind(program))
    opened.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a kernel's page. In Chromium the test fails if the page logs an error or asks for any other file."""

    def open_page(kernel=None, **settings):
        (tmp_path / "page.html").write_text(to_html(kernel or j.read(CONV), **settings), encoding="utf-8")
        browser.open((tmp_path / "page.html").as_uri())
        return browser

    yield open_page
    assert not browser.complaints


def each(page, selector, expression="e.textContent"):
    return page.run(f"[...document.querySelectorAll(`{selector}`)].map(e => {expression})")


def lines_of(page, selector):
    return each(page, selector, "Number(e.dataset.line)")


def status(page, side):
    return each(page, f"#{side} .status")[0]


def in_view(page, selector):
    """Whether nothing hides the middle of the first such element."""
    on_top = "document.elementFromPoint(b.x + b.width / 2, b.y + b.height / 2)"
    return each(page, selector, f"(b => e.contains({on_top}))(e.getBoundingClientRect())")[0]


def test_both_kernels_stand_side_by_side_with_figures_beside_each_line(show):
    page, before = show(), j.read(CONV)
    left, right = each(page, "section", "e.getBoundingClientRect().toJSON()")
    assert left["y"] == right["y"]
    assert left["right"] <= right["x"]
    for side, report in ("#before", pressure(before)), ("#after", pressure(optimize(before))):
        assert list(map(int, each(page, f"{side} .bytes"))) == report.held
        assert [float(text or 0) for text in each(page, f"{side} .cost")] == pytest.approx(report.costs, abs=0.5)
        assert len(each(page, f"{side} .value")) == len(report.values)
        assert in_view(page, f"{side} .peak .line")
    assert each(page, "#before .row.peak .line") == ["26"]


def test_a_value_shows_its_range_and_links_and_survives_a_reload(show):
    page = show()
    page.click('#before .value[title^="x:"]')
    page.reload()
    assert lines_of(page, "#before .in-range") == [23, 24, 25, 26]
    assert not lines_of(page, "#after .in-range")
    assert each(page, "#before .status a") == ["23", "26", "25", "26"]  # Definition, release and uses.
    page.click("#before .status a:nth-of-type(3)")
    assert lines_of(page, ".current") == [25]

    page.click('#before .row[data-line="30"] a:last-of-type')
    assert lines_of(page, "#before .in-range") == [29, 30, 31]
    assert status(page, "before").startswith("weights: buffer, 64 B")
    page.press("Escape")
    assert not lines_of(page, ".in-scope")


def test_a_line_leads_to_what_it_became(show):
    page = show()
    page.click('#before .row[data-line="26"] .bytes')
    assert each(page, "#after .same-line") == [text for text in each(page, "#after .row") if "(src, h" in text]
    page.click('#before .row[data-line="25"] .bytes')
    assert "It serves 26" in status(page, "before")
    assert any(".u64x8(" in text for text in each(page, "#after .same-line"))
    assert in_view(page, "#after .same-line .line")


def test_a_line_with_no_counterpart_is_said_to_be_folded_away(show):
    page = show(kernel("param n.s32\nunused.s32 = n * n\nf(n)"))
    page.click('#before .row[data-at="0"] .bytes')
    assert "was folded away" in status(page, "after")


def test_the_ranking_the_loops_and_a_line_number_lead_to_the_code(show):
    page, report = show(), pressure(j.read(CONV))
    page.click("#before .tables a")
    assert each(page, ".current", "Number(e.dataset.at)") == [report.costs.index(max(report.costs))]
    assert in_view(page, ".current .line")
    page.click("#before .tables div:nth-child(2) tr:nth-child(3) a")
    assert lines_of(page, ".current") == [20]
    page.click("#before input")
    for key in "4", "2", "Enter":
        page.press(key)
    assert lines_of(page, ".current") == [42]
    assert in_view(page, ".current .line")


def test_the_keyboard_reaches_lines_and_values_in_few_tab_stops(show):
    page = show()
    assert sum(each(page, "a, button, input, select, [tabindex]", "Number(e.tabIndex >= 0)")) <= 15
    for key in ["Tab"] * 6 + ["ArrowDown", "ArrowUp"]:
        page.press(key)
    assert lines_of(page, ".current") == [25]
    for key in "ArrowRight", "Enter":
        page.press(key)
    assert status(page, "before").startswith("h: header")


def test_the_columns_stay_when_the_code_scrolls_sideways(show):
    page = show()
    assert page.run("(e => (e.scrollLeft = 9999, e.scrollLeft))(document.querySelector('#before .listing'))") > 100
    assert all(in_view(page, f"#before .peak .{column}") for column in ("line", "bytes", "cost"))


def test_long_costs_are_whole_and_on_one_scale(show):
    loops = "for (i = 0; i < 100000; i += 1) {\nfor (k = 0; k < 100000; k += 1) {\nf(n / 7 + k)\n}\n}"
    page = show(kernel(f"param n.s32\n{loops}"))
    assert not any(each(page, ".cost", "e.scrollWidth > e.clientWidth"))
    bars = each(page, ".cost", "[Number(e.textContent), parseFloat(e.style.getPropertyValue('--cost'))]")
    most = max(cost for cost, _ in bars)
    assert most > 1e10
    assert [share for _, share in bars] == pytest.approx([100 * cost / most for cost, _ in bars], abs=0.01)


def test_refusals_are_whole_and_lead_to_the_code(show):
    page, refusals = show(regs=21), explain(j.read(CONV), regs=21).refusals
    rows = each(page, "#refusals tr:has(td)")
    assert len(rows) == len(refusals) > 0
    assert all(refusal.reason in row and "..." not in row for refusal, row in zip(refusals, rows))
    assert all(each(page, "#refusals tr:has(td)", "e.cells[0].querySelector('a') !== null"))
    page.click("#refusals td:nth-child(5) a")
    assert lines_of(page, ".current") == [refusals[0].loc.line]
    assert in_view(page, ".current .line")


def test_dark_mode(show):
    page = show()
    page.darken(True)
    page.reload()
    colours = each(page, "body", "['backgroundColor', 'color'].map(p => getComputedStyle(e)[p].match(/\\d+/g))")[0]
    page.darken(False)
    assert max(map(int, colours[0])) < 60 and min(map(int, colours[1])) > 200


def test_in_a_large_kernel_the_peak_is_one_click_away_and_every_costly_line_has_an_answer(corpus, show):
    large = j.read(corpus / "xehpg-fwd-f16-dilated_rfcn" / "final.ir")
    page = show(large)
    page.click("#before .listing")
    page.press("End")
    assert not in_view(page, "#before .peak .line")
    page.click("#before .to-peak")
    assert in_view(page, "#before .peak .line")
    assert status(page, "before").startswith(f"The peak is at line {pressure(large).peak_at.line}")
    answers = "(e.click(), document.querySelector('#after .status').childElementCount)"
    links = each(page, "#before .row[data-at$='77']:not([data-cost='0'])", answers)
    assert links and all(links)
