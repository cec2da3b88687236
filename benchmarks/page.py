"""The size of a large job's page, and the time that Chromium takes to open it and to zoom."""

import sys
import tempfile
import time
from pathlib import Path

from benchmarks.large_job import kept_large_job
from benchmarks.reading import cost_of, job_size, verdict, with_spread
from tests.render.browser import NO_CHROMIUM, chromium, find_chromium

# The second frame begins once the first has been painted.
_PAINTED = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


def _until_painted(page, action, *arguments):
    began = time.perf_counter()
    action(*arguments)
    page.evaluate(_PAINTED)
    return time.perf_counter() - began


def _visit(browser, path):
    with browser.new_context(viewport={"width": 1280, "height": 1200}) as context:
        page = context.new_page()
        opening = _until_painted(page, page.goto, path.as_uri())
        if not page.locator("#chart .block").count():
            raise RuntimeError("the page drew no timeline")
        zooming = _until_painted(page, page.select_option, "#chosen", "1")
        return opening, zooming, _until_painted(page, page.press, "#chart", "0")


def main(argv=()):
    given = job_size(__doc__, argv)
    job = kept_large_job(given.nodes, given.restarts)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.html")
        cost = cost_of("-m", "ft_profiling", "report", job, "-o", path)
        size = path.stat().st_size / 1e6
        print(f"{given.nodes:,} nodes, {given.restarts} restarts")
        print(f"  {'reading and writing':<22}{cost.cpu_s:.1f} s of CPU, {cost.peak_mb:,.0f} MB")
        print(f"  {'size':<22}{size:.2f} MB; under 10: {verdict(size < 10)}")
        if not find_chromium():
            print(f"  Not opened: {NO_CHROMIUM}.")
            return
        with chromium() as browser:
            visits = [_visit(browser, path) for _ in range(given.runs)]
    print(f"Until painted; the median of {given.runs} visits, and their range:")
    names = ("opening", "zooming to a restart", "back to the whole job")
    for name, times in zip(names, zip(*visits, strict=True), strict=True):
        print(f"  {name:<22}{with_spread(times, 's')}")


if __name__ == "__main__":
    main(sys.argv[1:])
