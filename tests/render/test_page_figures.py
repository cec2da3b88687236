"""No two figures on the page differ without a word why."""

import re
import time

import pytest

from ft_profiling.model.quantities import duration
from ft_profiling.model.report import Place
from ft_profiling.render.figures import time_of_day
from ft_profiling.render.html.pages import assets
from ft_profiling.sources.loading import load_analysis
from tests.blame.journals import STUCK, WAITING, cancelled, stall, started, steps
from tests.render import jobs
from tests.render.screen import caption, lanes, one_line, terms, texts
from tests.replay import EPOCH, Node, write_journals

MINUS = "\N{MINUS SIGN}"


def test_a_hang_has_one_length_and_each_wait_says_what_it_was_for(visit):
    page = visit(load_analysis([jobs.STORED]), address="#cycle-2")

    for place in ("#answer", "#caption", "#cycle-2 > summary"):
        assert "0 on A hung for 8.3s" in page.inner_text(place), place
    assert texts(page, "#cycle-2 li")[:4] == [
        "The hang is the detection phase: 7.3s until the workers on B began to stop, "
        "and 1s more on other nodes",
        "Rank 1 failed as a result",
        "At the rendezvous the others waited 2.6s for A",
        "That wait is longer than the rendezvous phase, since it began in an earlier phase",
    ]
    assert texts(page, "#cycle-2 .shares td")[0] == "8.3s"
    detection = [bar for bar in lanes(page)["Job: critical path"] if "Detection" in bar]
    assert detection == ["Detection 7.3s of 8.3s", "Detection 1s of 8.3s"]
    assert texts(page, ".figures .aside")[-1] == "2 failures"  # too few for a rate


def test_a_hang_with_no_end_has_a_lower_bound(visit, tmp_path):
    hung = stall(70, 10, {0: WAITING, 1: STUCK}, reported=True)
    write_journals(tmp_path, [started() + steps(8, 9, 10) + hung])
    page = visit(load_analysis([tmp_path]), address="#cycle-1")

    assert "Rank 1 on n0 hung for at least 1m" in caption(page)
    assert texts(page, "#cycle-1 .name") == ["End"]
    assert lanes(page)["Job: critical path"][-1] == "Hang at least 1m"


def test_a_hang_before_any_step_has_a_lower_bound(visit, tmp_path):
    hung = stall(70, 8, {0: WAITING, 1: STUCK}, reported=True, stepped=False)
    write_journals(tmp_path, [started() + hung + cancelled(100)])
    page = visit(load_analysis([tmp_path]), address="#cycle-1")

    assert "Rank 1 on n0 hung for at least 1m 30s" in caption(page)
    assert texts(page, "#cycle-1 li")[1].startswith("No step shows when the hang began")


def test_sums_lead_from_what_a_cycle_took_to_what_it_lost(visit, large_job):
    page = visit(large_job)

    assert texts(page, "#cycle-16 [data-label]") == ["1m 34s", "1m 28s"]
    assert texts(page, "#cycle-16 li")[-1] == (
        f"Lost 1m 28s = took 1m 34s {MINUS} one step of training 10s + redone steps 3.7s"
    )
    assert (
        texts(page, "#time .sums p")[0]
        == "Time lost 2h 57m = restarts 59m 2s + redone steps 1h 58m."
    )


def test_list_and_timeline_agree_on_every_cycle(visit, large_job):
    seen = visit(large_job).evaluate(
        """[...document.querySelectorAll("#cycle-list > details")].map((entry) => {
            entry.querySelector("[data-zoom]").click();
            const all = (within, selector) => [...within.querySelectorAll(selector)];
            const rows = all(entry.querySelector(".shares"), "tr");
            return {
                listed: entry.firstElementChild.children[1].textContent,
                drawn: document.querySelector(".axis .label").textContent,
                phases: rows.map(({ cells }) => `${cells[0].textContent} ${cells[1].textContent}`),
                bars: all(document, ".job .block[data-zoom]").map((bar) => bar.title),
            };
        })"""
    )

    assert len(seen) == 31
    for cycle in seen:
        assert cycle["drawn"] == f"from {cycle['listed']}"
        whole = {re.sub(r"[\d.]+[a-z]+( \d+s)? of ", "", bar) for bar in cycle["bars"]}
        assert len(whole) >= 3
        assert whole - {"Starting the launcher, with its imports 3s"} <= set(cycle["phases"])
    assert "The launcher importing torch 2.5s" in seen[0]["phases"]


def test_no_loss_is_exact_under_one_that_is_a_lower_bound(visit):
    page = visit(load_analysis([jobs.STORED.parents[1] / "sources/samples/slurm/slurm-16.out"]))

    losses = [
        page.inner_text(".cost").partition(", ")[2],
        texts(page, ".figure")[1].lower(),
        dict(terms(page, "#answer"))["Cause"].partition("It cost ")[2],
        texts(page, "#time tr:has(.restart) td")[0],
        texts(page, "#time h3 .aside")[1],
        texts(page, "#nodes td")[2],
        *texts(page, "[data-label=lost]")[1:],
    ]
    assert len(losses) == 9
    assert [loss for loss in losses if not loss.startswith("at least ")] == []


def test_a_log_without_times_shows_no_time(visit, tmp_path):
    page = visit(jobs.log_without_times(tmp_path), address="#cycle-1")

    assert "ValueError: bad" in dict(terms(page, "#answer"))["Cause"]
    assert texts(page, ".figure") == ["Unknown", "Unknown", "0"]
    assert not page.is_visible("#timeline")
    shown = " ".join(page.locator("header, section:visible:not(#notes)").all_inner_texts())
    assert re.findall(r"\b[\d.]+m?s\b|\d:\d\d|\d%", shown) == []


def test_the_script_writes_durations_as_python_does(browser):
    seconds = [0, 0.0004, 0.0005, 0.0625, 0.9994, 0.9995, 9.94, 9.95, 59.4, 59.5, 1e9]
    seconds += [1.07**power for power in range(-120, 240)]
    # Halves are where two languages round differently.
    seconds += [size * count for size in (0.0005, 0.05, 0.5, 30, 1800) for count in range(260)]

    with browser.new_page() as page:
        written = page.evaluate(
            f"(all) => {{ {assets('times.js')} return all.map(duration) }}", seconds
        )

    assert written == list(map(duration, seconds))


@pytest.fixture
def in_berlin(monkeypatch):
    """Its clocks go forward 71 days and 17 hours after EPOCH."""
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def test_times_of_day_are_the_summarys_in_any_readers_zone(visit, tmp_path, in_berlin):
    start = 71 * 86_400
    node = Node(tmp_path, start=start).start(start, start, start).steps([1, 2], start + 10, 10)
    end = start + 86_400
    node.fail(end, end, exit_code=1).start(end, end, end).steps([3, 4], end + 10, 10).close(
        end + 20
    )
    analysis = load_analysis([tmp_path])
    job = analysis.report.job
    page = visit(analysis, address="#timeline-600-4200", timezone_id="Asia/Tokyo")

    assert "all times are in CET and CEST" in page.inner_text("header")
    began = time_of_day(analysis.report.cycles[1].started_at, job)
    assert dict(terms(page, "#answer"))["Cause"].startswith(began)
    assert began in page.inner_text("#cycle-1 > summary")
    assert caption(page).startswith("From Mar 27 09:10:00 to Mar 27 10:10:00, 1h")
    assert texts(page, ".tick")[0] == "Mar 27 09:10:00"
    page.goto(page.url.replace("600-4200", "82800-84600"))
    assert time_of_day(EPOCH + start + 82_800, job) == "Mar 28 09:00:00"
    assert caption(page).startswith("From Mar 28 09:00:00 to Mar 28 09:30:00, 30m")


def test_the_launchers_start_is_named_once(visit, tmp_path):
    spans = {"launcher_import_torch": 0.75, "launcher_start": 0.25, "image_pull": 5.0}
    page = visit(jobs.changed(jobs.two_nodes(tmp_path), {}, {"spans_s": spans}), address="#cycle-0")

    assert list(map(one_line, page.locator("#cycle-0 tr").all_inner_texts())) == [
        "The launcher importing torch 750ms 7.5%",
        "Starting the launcher 250ms 2.5%",
        "Rendezvous 2s 20%",
        "Worker start 1s 10%",
        "Initialization 6s 60%",
        "image_pull 5s",
    ]
    assert lanes(page)["Job: critical path"][0] == "Starting the launcher, with its imports 1s"


def test_a_restart_opens_level_by_level_and_says_what_grew(visit, tmp_path):
    def start(reading_s):
        places = [("data", f"{jobs.MARKUP} in read", reading_s), ("data", "data.py:9 in scan", 1.0)]
        places.append(("imports", "numpy", 2.0))
        return {
            "initialization_s": {"imports": 2.0, "data": reading_s + 1, "process_group": 4.0},
            "initialization_places": [Place(part=p, where=at, seconds=s) for p, at, s in places],
        }

    page = visit(jobs.changed(jobs.two_nodes(tmp_path), start(13.0), start(3.0)))

    def shown():
        return list(map(one_line, page.locator("#cycle-1 .place:visible").all_inner_texts()))

    assert shown() == []
    page.click("#cycle-1 > summary")
    parts = ["data 14s", "joining the process group 4s", "importing 2s"]
    assert shown() == parts
    page.click("#cycle-1 summary.place >> nth=0")
    places = [f"data at {jobs.MARKUP} in read 13s", "data at data.py:9 in scan 1s"]
    assert shown() == [parts[0], *places, *parts[1:]]
    bars = page.locator("#cycle-1 .place:visible .paint").all()
    widths = [bar.bounding_box()["width"] for bar in bars]
    assert [20 * width / (widths[0] + sum(widths[3:])) for width in widths] == pytest.approx(
        [14, 13, 1, 4, 2], abs=0.1
    )
    grown = f"Grown since the first start: data at {jobs.MARKUP} in read, by 10s."
    assert page.inner_text("#cycle-1 .places > .aside") == grown
    assert page.locator("#cycle-0 .places > .aside").count() == 0
