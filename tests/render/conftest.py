import contextlib

import pytest

from benchmarks.large_job import write_large_job
from ft_profiling.render.html import stream
from ft_profiling.sources.loading import load_analysis
from tests.cluster import PATIENCE_S


@pytest.fixture(scope="session")
def large_job(tmp_path_factory):
    return load_analysis([write_large_job(tmp_path_factory.mktemp("job"), nodes=40, restarts=30)])


@pytest.fixture
def visit(browser, tmp_path):
    """Any message on the console, and any request for more than the page, fails the test."""
    complaints, requests, path = [], set(), tmp_path / "report.html"

    def open_page(analysis, width=1280, address="", **options):
        path.write_text("".join(stream(analysis)))
        context = browser.new_context(viewport={"width": width, "height": 900}, **options)
        page = contexts.enter_context(context).new_page()
        page.set_default_timeout(PATIENCE_S * 1000)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("request", lambda request: requests.add(request.url.partition("#")[0]))
        page.goto(path.as_uri() + address)
        return page

    with contextlib.ExitStack() as contexts:
        yield open_page
    assert complaints == []
    assert requests == {path.as_uri()}
