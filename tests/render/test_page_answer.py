"""The page and a notebook's cell begin with the summary's answer."""

import time

import pytest

from ft_profiling.render.answer import answer_of, next_step
from ft_profiling.render.words import sentence
from ft_profiling.sources.loading import load_analysis
from tests.fleet.journals import write_job
from tests.render import jobs
from tests.render.screen import caption, cut_off, lanes, terms, texts, visits
from tests.replay import EPOCH, Node

_LOOKS = """() => [...document.querySelectorAll("body, #beside *")].map((element) => {
    const style = getComputedStyle(element);
    return [...style].filter((name) => !/^height|^block-size|origin/.test(name))
        .map((name) => style.getPropertyValue(name)).join();
})"""


def failed_for_good(folder):
    node = Node(folder)
    for at in (0, 40, 80):
        node.start(at, at + 1, at + 2).steps(range(1, 4), at + 10, 10)
        error = {"message": "KeyError: 'label'", "traceback": jobs.TRACEBACK}
        node.fail(at + 31, at + 32, failed_rank=1, exit_code=1, **error)
    node.close(113, "failed")
    return load_analysis([folder])


@pytest.mark.parametrize(("width", "colours"), [(1280, "light"), (360, "dark")])
def test_the_first_screen_has_the_summarys_answer(visit, tmp_path, width, colours):
    analysis = failed_for_good(tmp_path)
    answer, verdict = answer_of(analysis.report), analysis.report.job.verdict
    page = visit(analysis, width, color_scheme=colours)

    assert texts(page, "h1, .cost") == [sentence(answer.outcome), answer.cost]
    (_, cause), *rest = terms(page, "#answer")
    assert cause.startswith(f"{answer.findings[0].what} KeyError: 'label' It happened 3 times.")
    assert all(fact in cause for fact in ("step 3", "rank 1 on a", "train.py:9"))
    assert rest[:2] == [("Resume", answer.resume), ("Next", next_step(verdict))]
    assert verdict.action == "stop"
    next_words = page.locator("#answer dd").nth(2).bounding_box()
    assert next_words["y"] + next_words["height"] < 900
    assert cut_off(page) == []
    page.click("#answer a")
    assert page.is_visible("#cycle-3 .trace")


def test_a_job_that_succeeded_has_its_verdict_too(visit, tmp_path):
    analysis = jobs.two_nodes(tmp_path)

    said = dict(terms(visit(analysis), "#answer"))

    assert said["Verdict"] == f"Done. {analysis.report.job.verdict.why}"


def test_a_job_that_hangs_now_neither_runs_nor_restarts(visit, tmp_path):
    page = visit(jobs.hanging_now(tmp_path), address="#cycle-2")

    assert texts(page, ".state, h1") == ["Hanging", "The job hangs after step 20"]
    assert texts(page, "#cycle-list .name") == ["Startup", "Restart 1", "Hanging now"]
    assert caption(page).startswith("Hanging now: at least ")
    assert lanes(page)["Job: critical path"][-1].startswith("Hang at least ")
    assert "running" not in page.inner_text("body").lower()
    assert "Restart 2" not in page.content()


@pytest.mark.parametrize(("lines", "state"), [(13, "Restarting"), (None, "Running")])
def test_a_live_job_says_whether_it_restarts(visit, tmp_path, lines, state):
    how = {"faults": [("n1", "bug")], "outcome": None, "live": ("n1",)}
    [journal] = write_job(tmp_path, "job", ("n1",), time.time() - EPOCH - 600, **how)
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:lines]))
    page = visit(load_analysis([tmp_path]))

    assert texts(page, ".state, #cycle-list .name") == [state, "Startup", "Restart 1"]


def as_ipython_shows(report):
    formatters = pytest.importorskip("IPython.core.formatters")
    shown, _ = formatters.DisplayFormatter().format(report)
    return shown


def test_a_notebook_shows_the_answer_and_keeps_its_own_looks(browser, visit, tmp_path):
    analysis = jobs.with_text(tmp_path, jobs.MARKUP)
    cell = as_ipython_shows(analysis.report)["text/html"]
    beside = "<div id=beside><p>a<dl><dt>b<dd><samp>c</samp><code>d</code><b>e</b></dl></div>"

    with visits(browser, tmp_path / "notebook.html") as open_page:
        before = open_page(beside).evaluate(_LOOKS)
        page = open_page(beside + cell)

        assert page.evaluate(_LOOKS) == before
        assert page.locator("script, img, a, .ft-answer [id]").count() == 0
        assert page.inner_text(".ft-answer > p") == f"{jobs.MARKUP}: the job succeeded"
        (term, cause), *rest = terms(page, ".ft-answer")
    assert terms(visit(analysis), "#answer") == [(term, f"{cause} Traceback and details"), *rest]


def test_a_console_shows_one_line(large_job):
    answer = answer_of(large_job.report)

    shown = as_ipython_shows(large_job.report)["text/plain"]

    assert shown == f"<Report of {large_job.report.job.id!r}: {answer.outcome}; {answer.cost}>"
