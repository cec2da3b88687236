"""No two figures on the page differ without a word why."""

import re
from pathlib import Path

from ft_profiling.sources.loading import load_analysis
from tests.blame.journals import STUCK, WAITING, cancelled, stall, started, steps
from tests.render.screen import caption, lanes, texts
from tests.replay import write_journals

STORED_JOB = Path(__file__).parents[1] / "journals" / "v1"
MINUS = "\N{MINUS SIGN}"


def test_a_hang_has_one_length_and_each_wait_says_what_it_was_for(visit):
    page = visit(load_analysis([STORED_JOB]), address="#cycle-2")

    for place in ("#answer", "#caption", "#cycle-2 > summary"):
        assert "Rank 0 on A hung for 8.32 s" in page.inner_text(place), place
    assert texts(page, "#cycle-2 li")[:4] == [
        "The hang is the detection phase: 7.32 s until the workers on B began to stop, "
        "and 1.00 s more on other nodes",
        "Rank 1 failed as a result",
        "At the rendezvous the others waited 2.58 s for A",
        "That wait is longer than the rendezvous phase, since it began in an earlier phase",
    ]
    assert texts(page, "#cycle-2 .shares td")[0] == "8.32 s"
    detection = [bar for bar in lanes(page)["Job: critical path"] if "Detection" in bar]
    assert detection == ["Detection 7.32 s of 8.32 s", "Detection 1.00 s of 8.32 s"]
    assert "2 failures, one every 31.0 s" in page.inner_text("#answer")


def test_a_hang_with_no_end_has_a_lower_bound(visit, tmp_path):
    hung = stall(70, 10, {0: WAITING, 1: STUCK}, reported=True)
    write_journals(tmp_path, [started() + steps(8, 9, 10) + hung])
    page = visit(load_analysis([tmp_path]), address="#cycle-1")

    assert "Rank 1 on n0 hung for at least 60.0 s" in caption(page)
    assert texts(page, "#cycle-1 li")[0].startswith("The records show no end to the hang")
    assert lanes(page)["Job: critical path"][-1] == "Other 60.0 s"


def test_a_hang_before_any_step_has_a_lower_bound(visit, tmp_path):
    hung = stall(70, 8, {0: WAITING, 1: STUCK}, reported=True, stepped=False)
    write_journals(tmp_path, [started() + hung + cancelled(100)])
    page = visit(load_analysis([tmp_path]), address="#cycle-1")

    assert "Rank 1 on n0 hung for at least 90.0 s" in caption(page)
    assert texts(page, "#cycle-1 li")[1].startswith("No step shows when it began")


def test_sums_lead_from_what_a_cycle_took_to_what_it_lost(visit, large_job):
    page = visit(large_job)

    assert texts(page, "#cycle-16 [data-label]") == ["94.2 s", "87.8 s"]
    assert texts(page, "#cycle-16 li")[-1] == (
        f"Lost 87.8 s = took 94.2 s {MINUS} its first step 10.0 s + redone steps 3.71 s"
    )
    startup = f"Startup 86.8 s = took 96.9 s {MINUS} its first step 10.0 s"
    assert texts(page, "#cycle-0 li") == [startup]
    cycles = f"cycles after startup 64.1 min {MINUS} their first steps 301.5 s"
    assert texts(page, "#time .sums p")[1:] == [
        startup,
        f"Restart 59.0 min = {cycles}",
        f"Time lost 2.8 h = {cycles} + redone (683 steps) 106.9 min",
    ]


def test_list_and_timeline_agree_on_every_cycle(visit, large_job):
    seen = visit(large_job).evaluate(
        """[...document.querySelectorAll("#cycle-list > details")].map((entry) => {
            entry.querySelector("[data-zoom]").click();
            const all = (within, selector) => [...within.querySelectorAll(selector)];
            const rows = all(entry.querySelector(".shares"), "tr");
            return {
                listed: entry.firstChild.children[1].textContent,
                drawn: document.querySelector(".axis .label").textContent,
                phases: rows.map(({ cells }) => `${cells[0].textContent} ${cells[1].textContent}`),
                bars: all(document, ".job .block[data-zoom]").map((bar) => bar.title),
            };
        })"""
    )

    assert len(seen) == 31
    for cycle in seen:
        assert cycle["drawn"] == f"from {cycle['listed']}"
        whole = {re.sub(r"[\d.]+ \w+ of ", "", bar) for bar in cycle["bars"]}
        assert len(whole) >= 3
        assert whole <= set(cycle["phases"])
