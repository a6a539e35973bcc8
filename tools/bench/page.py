"""Times how long the page of `jitir pressure --html` takes to open in headless Chromium."""

from __future__ import annotations

import argparse
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import Browser, sync_playwright

import jitir
from jitir.tools.report import to_html

RUNS = 5
TARGET_SECONDS = 2
# The second callback runs once the first frame has been drawn.
FIRST_FRAME = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def seconds_to_open(browser: Browser, path: Path) -> float:
    with browser.new_page(viewport={"width": 1440, "height": 900}, offline=True) as page:
        start = time.perf_counter()
        page.goto(path.as_uri())
        page.evaluate(FIRST_FRAME)
        return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="kernels, of which the largest is timed")
    parser.add_argument("--chromium", default="/usr/bin/chromium", metavar="PATH")
    args = parser.parse_args()
    largest = max(args.files, key=lambda file: file.stat().st_size)
    with TemporaryDirectory() as folder, sync_playwright() as driver:
        path = Path(folder, "page.html")
        size = path.write_text(to_html(jitir.read(largest)), encoding="utf-8")
        browser = driver.chromium.launch(executable_path=args.chromium)
        times = [seconds_to_open(browser, path) for _ in range(RUNS)]
    print(f"{largest}: {size / 1e6:.1f} MB, median {statistics.median(times):.2f} s, slowest {max(times):.2f} s")
    return int(max(times) >= TARGET_SECONDS)


if __name__ == "__main__":
    raise SystemExit(main())
