"""The page of many jobs, in a real Chromium."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from ft_profiling.analysis.fleet.totals import fleet_of
from ft_profiling.render.fleet import FLEET_FORMATS
from ft_profiling.sources.fleet.loading import JobSearch
from tests.fleet.journals import write_job
from tests.render.screen import address, cut_off, reload, terms, texts, visits
from tests.replay import EPOCH

HOSTILE = "<img src=x onerror=alert(1)>'\""
LOG = Path(__file__).parents[1] / "sources" / "samples" / "slurm" / "slurm-16.out"


@pytest.fixture
def visit(browser, tmp_path):
    with visits(browser, tmp_path / "jobs.html") as open_page:
        yield open_page


@pytest.fixture(scope="module")
def digests(tmp_path_factory):
    """Job 0 is the oldest and lost most. Each has a host that fails, and none is a suspect."""
    folder = tmp_path_factory.mktemp("runs")
    for index in range(20):
        faults = [(f"n{index}", "oom")] * (1 + index % 3 if index else 9)
        write_job(folder, f"job-{index}", (f"n{index}",), 2000 * index, faults)
    return JobSearch([str(folder), str(LOG)], cached=False).digests(progress=False)


def page_of(digests):
    return FLEET_FORMATS["html"](fleet_of(digests, [], EPOCH))


def listed(page):
    return texts(page, "#job-list .name:visible")


def test_the_page_answers_first_and_keeps_users_text_as_text(tmp_path, run, visit):
    hosts = ("n1", "n2", "n3", "<b>n4")
    write_job(tmp_path / "runs", HOSTILE, outcome=None, live=("n1", "n2"), stall=True)
    write_job(tmp_path / "runs", "llama", hosts, 1000, [(hosts[3], "ecc")] * 5)
    page = visit(run("jobs", tmp_path / "runs", "--format=html")[1], width=375)

    assert page.inner_text("h1") == "2 jobs: 1 live, 1 unhealthy"
    assert page.inner_text("main > section:first-child .lead") == f"{HOSTILE} stalled"
    assert page.inner_text("#exclude") == "--exclude='<b>n4'"
    assert listed(page) == [HOSTILE, "llama"]
    page.click("#unhealthy a")
    assert "rank 1 on n2 hung" in dict(terms(page, "details[open]"))["Cause"]
    assert page.locator("img").count() == 0
    assert cut_off(page) == []


def test_the_list_is_sorted_by_any_column_and_stays_so(visit, digests):
    page = visit(page_of(digests))
    latest, log = listed(page), digests[0].job.id + " (16)"
    assert latest == [f"job-{index}" for index in range(19, 4, -1)]

    page.click("[data-order=job]")
    assert listed(page) == [f"job-{index}" for index in range(15)]
    page.click("#all-jobs")
    for _ in ("ascending", "descending"):
        page.click("[data-order=goodput]")
        assert listed(page)[-1] == log  # since its goodput is unknown
    page.click("[data-order=lost]")
    most = listed(page)
    assert (len(most), most[:2]) == (21, ["job-0", "job-17"])
    page.click("[data-order=lost]")
    least = listed(page)
    assert least[-1] == "job-0"
    page.click("#job-list summary >> nth=-1")

    reload(page, opened=1)
    assert (listed(page), texts(page, "[open] .name")) == (least, ["job-0"])
    page.go_back()
    assert listed(page) == most
    assert listed(visit(page_of(digests), address=address(page))) == most


def test_the_job_that_lost_most_is_named_among_any_number_and_leads_to_its_report(
    visit, digests, run
):
    latest = digests[-1]
    copies = [replace(latest, job=replace(latest.job, id=f"copy-{n}")) for n in range(1100)]
    page = visit(page_of([*digests, *copies]))

    assert terms(page, "#totals")[0][1].startswith("job-0: 3m (0.05 device-hours)")
    page.click("#totals a")
    assert 0 <= page.locator("details[open]").bounding_box()["y"] < 900
    said = dict(terms(page, "details[open]"))
    assert "CUDA out of memory" in said["Cause"]
    _, *words, _, _ = shlex.split(said["Report"])
    assert json.loads(run(*words, "--format=json")[1])["job"]["lost_s"] == 180
    page.click("[data-order=restarts]")
    assert listed(page)[0] == "job-0"
    assert page.locator("#job-list > *").count() < 1100


@pytest.mark.parametrize("width", [1160, 320])
def test_the_jobs_come_before_sound_hosts_and_show_every_figure(visit, digests, width):
    page = visit(page_of(digests), width, "#jobs&order=started")

    assert texts(page, "section > h2") == ["Jobs", "Costliest causes", "Hosts"]
    assert page.locator("#hosts td:visible").count() == 0
    assert texts(page, ".figure")[1].startswith("At least ")
    row = page.locator("#job-list summary").first.locator("[data-label]")
    assert row.all_inner_texts()[2:] == ["3", "at least 59s", "unknown", "unknown"]
    page.click("#hosts summary")
    edges = page.locator("[data-label]:visible, [data-order]").evaluate_all(
        "(all) => all.map((cell) => cell.getBoundingClientRect().right)"
    )
    assert len(edges) > 15 * 6
    assert 0 < min(edges) < max(edges) <= width
    assert cut_off(page) == []


def test_no_job_since_then_makes_a_page_too(visit):
    assert visit(page_of([])).inner_text("h1") == "0 jobs: 0 live, none unhealthy"
