"""The page, in a real Chromium."""

import time

import pytest

from benchmarks.large_job import write_large_job
from ft_profiling.model.report import Advice, Capture, CapturedRank, Resources
from ft_profiling.render.html import stream
from ft_profiling.sources.loading import load_analysis
from tests.render import jobs
from tests.render.screen import caption, lanes, terms
from tests.replay import EPOCH, Node

GIB = 1 << 30


def at(seconds):
    return time.strftime("%H:%M:%S", time.localtime(EPOCH + seconds))


def test_a_reader_zooms_into_a_restart_and_opens_its_traceback(visit, tmp_path):
    page = visit(jobs.two_nodes(tmp_path))

    assert page.locator(".figure").all_inner_texts() == ["62%", "32s", "1"]
    assert "rank 3 on b raised an exception" in page.inner_text("#answer")
    assert list(lanes(page))[1:] == ["a: held up rendezvous 7s", "b: 1 failure"]
    shares = page.locator("#time tr").all_inner_texts()
    assert [" ".join(row.split()) for row in shares[:3]] == [
        "Training 1m 8s 62%",
        "Restarts 22s 20%",
        "Redone steps 10s 9.1%",
    ]
    assert page.locator("#nodes td").all_inner_texts()[1:3] == ["1", "32s"]

    page.click("#chart .mark")
    assert caption(page).startswith("Restart 1: 32s")
    zoomed = lanes(page)
    assert zoomed["b: cause, last to step"][1:-1] == [
        "Detection 1s",
        "Termination 2s",
        "Rendezvous 9s",
        "Worker start 1s",
        "Initialization 19s",
    ]
    assert "Termination 5s" in zoomed["a: last to notice, stop, arrive"]
    track = page.locator(".job .track").bounding_box()
    bar = page.locator(".job .initialization").bounding_box()
    assert bar["width"] / track["width"] == pytest.approx(19 / (32 * 1.08), abs=0.005)

    page.click("#caption a")
    assert not page.is_visible("#cycle-1 pre")
    page.click("#cycle-1 .trace summary")
    assert page.is_visible("#cycle-1 pre")
    assert page.inner_text("#cycle-1 pre") == jobs.TRACEBACK

    page.click("button[data-move=whole]")
    track = page.locator(".job .track").bounding_box()
    page.mouse.move(track["x"] + track["width"] * 20.5 / 110, track["y"] + 5)
    page.mouse.down()
    page.mouse.move(track["x"] + track["width"] * 40.5 / 110, track["y"] + 5)
    page.mouse.up()
    assert caption(page).startswith(f"From {at(20)[:-1]}")
    assert lanes(page)["Job: critical path"] == ["Training 40s"]


def test_the_keyboard_does_the_same(visit, tmp_path):
    page = visit(jobs.two_nodes(tmp_path))

    def tab_to(selector):
        for _ in range(20):
            page.keyboard.press("Tab")
            if page.evaluate("(wanted) => document.activeElement.matches(wanted)", selector):
                return
        pytest.fail(f"Tab never reaches {selector}")

    tab_to("#chart")
    for key, expected in (
        ("n", "Startup: 10s"),
        ("n", "Restart 1:"),
        ("p", "Startup:"),
        ("0", "The whole job, 1m 50s"),
        ("+", "Restart 1:"),
        ("ArrowLeft", "Restart 1:"),
        ("ArrowLeft", f"From {at(5)} to {at(60)}, 55s"),
        ("-", "The whole job"),
    ):
        page.keyboard.press(key)
        assert caption(page).startswith(expected), key
    for selector in ("#cycle-1 > summary", "#cycle-1 .trace summary"):
        tab_to(selector)
        page.keyboard.press("Enter")
    assert page.is_visible("#cycle-1 pre")
    tab_to("#cycle-1 button")
    page.keyboard.press("Enter")
    assert caption(page).startswith("Restart 1:")


def test_users_text_stays_text(visit, tmp_path):
    text = jobs.MARKUP
    ranks = [CapturedRank(rank=0, status="failed", path=None, error=text)]
    path = f"javascript:{text}"
    ranks.append(CapturedRank(rank=1, status="succeeded", path=path, error=None, warning=text))
    analysis = jobs.changed(
        jobs.with_text(tmp_path, text),
        {
            "spans_s": {text: 1.0},
            "initialization_s": {text: 2.0},
            "resources": [Resources(text, None, None, None, None, None, 1)],
        },
        advice=[Advice(id=name, saves_s=None, text=text) for name in "abcd"],
        warnings=[text],
        captures=[Capture(id=text, kind=text, status=text, ranks=ranks)],
    )
    page = visit(analysis)
    page.click("#chart .mark")

    assert page.locator("img, [onerror]").count() == 0
    assert page.locator("script").count() == 2
    assert page.title().startswith(text)
    for place in ("header", "#answer", "#caption", "#chart", "#nodes", "#advice", "#notes"):
        assert text in page.text_content(place), place
    assert page.text_content("#cycle-1 .story").count(text) == 6
    assert page.text_content("#captures li:has(a)").endswith(f", {text}")
    assert page.get_attribute("#captures a", "href").startswith("file:///javascript%3A")
    for link in ("#chart a", "#nodes td > a"):
        page.click(link)
        assert page.text_content("#of-one-node") == f"The failure that {text} caused"
        page.go_back()


def test_captures_are_linked_and_starved_nodes_are_named(visit, browser, tmp_path):
    stacks = tmp_path / "rank #0?.txt"
    stacks.write_text("the stacks")
    ranks = [CapturedRank(rank=0, status="succeeded", path=str(stacks), error=None)]
    ranks.append(CapturedRank(rank=1, status="failed", path="/absent", error="it has exited"))
    used = [
        Resources("fine", 1.0, 8.0, 0.2, 2 * GIB, 8 * GIB, 0),
        Resources("unlimited", 9.0, None, None, 99 * GIB, None, None),
        Resources("full", None, None, None, 15 * GIB, 16 * GIB, None),
        Resources("less slow", None, None, 5.0, None, None, None),
        Resources("slow", 2.0, 2.0, 12.0, None, None, 0),
        Resources("killed", 1.0, None, 0.0, GIB, None, 2),
    ]
    capture = Capture(id="c-1", kind="stacks", status="failed", ranks=ranks)
    page = visit(jobs.changed(jobs.two_nodes(tmp_path), {"resources": used}, captures=[capture]))
    page.click("#cycle-1 > summary")

    flags = page.locator("#cycle-1 .flag").all_inner_texts()
    assert flags == [
        "CPU throttled on slow and 1 other node",
        "OOM kill on killed",
        "memory nearly full on full",
    ]
    assert page.locator("#cycle-1 .wide tbody tr").all_inner_texts() == [
        "killed\t1.0 cores\t0s\t1.0 GiB\t2",
        "slow\t2.0 of 2.0 cores\t12s\t-\t0",
        "less slow\t-\t5s\t-\t-",
        "full\t-\t-\t15.0 of 16.0 GiB\t-",
    ]
    assert page.locator("#cycle-0 .flag").count() == 0
    assert "rank 1: failed, it has exited" in page.inner_text("#captures")
    linked = page.context.new_page()
    linked.goto(page.locator("#captures a").get_attribute("href"))
    assert linked.inner_text("body") == "the stacks"


def test_a_large_job_shows_the_nodes_that_stand_out(visit, large_job):
    report = large_job.report
    page = visit(large_job)

    worst = max(report.nodes, key=lambda node: node.failures_caused)
    assert list(lanes(page))[1] == f"{worst.id}: {worst.failures_caused} failures"
    assert "12 of 40 nodes" in caption(page)

    raised = [cycle for cycle in report.cycles[1:] if cycle.cause.type == "exception"]
    waited = max(raised, key=lambda cycle: cycle.waited_for.seconds)
    page.select_option("#chosen", str(waited.index))
    reasons = dict(label.split(": ") for label in lanes(page))
    assert reasons[waited.cause.node].startswith("cause")
    assert "arrive" in reasons[waited.waited_for.node]
    assert "median to arrive" in reasons.values()

    assert page.text_content("#cycle-3 > summary > :last-child") == (
        "Rank 286 on gpu-0035 was killed by SIGKILL [out of memory] "
        "CPU throttled on gpu-0005 OOM kill on gpu-0035"
    )

    rows = page.locator("#cycle-list > details:visible")
    assert rows.count() == 12 + 1  # and the last
    page.click("button[data-order=lost]")
    costliest = max(report.cycles, key=lambda cycle: cycle.lost_s)
    assert rows.first.get_attribute("id") == f"cycle-{costliest.index}"
    page.click("#all-cycles")
    assert rows.count() == 31


@pytest.mark.parametrize("job", [jobs.without_steps, jobs.without_events])
def test_what_was_not_seen_is_not_shown_as_zero(visit, tmp_path, job):
    page = visit(job(tmp_path), width=360, color_scheme="dark")
    for key in "nn+-0" * page.is_visible("#chart"):
        page.press("#chart", key)

    assert page.locator(".figure").first.inner_text() == "Unknown"
    words = page.inner_text("body") + page.text_content("#cycles")
    for absent in ("None", "null", "NaN", "undefined", "Initialization", "Training", "Detection"):
        assert absent not in words
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(17, 20, 26)"


def test_pauses_are_not_painted_as_training_and_bounds_are_marked(visit, tmp_path):
    page = visit(jobs.paused_and_cut_off(tmp_path))

    for lane in ("Job: critical path", "a"):
        assert lanes(page)[lane][-2:] == ["Stalled 20s", "Evaluation and other work 10s"]
    assert page.locator(".figure").nth(1).inner_text() == "At least 20s"
    assert page.get_attribute(".job .stop", "title") == f"Records stop at {at(55)}"
    assert "Stalled once" in page.inner_text("#answer")
    assert jobs.MARKUP in page.inner_text("#slowdowns")


@pytest.mark.parametrize("returns", [False, True])
def test_the_records_of_a_lost_node_stop_unless_it_returns(visit, tmp_path, returns):
    a, b = (Node(tmp_path, name).start(1, 3, 4, round=0).steps([1, 2], 10, 10) for name in "ab")
    b.close(20)
    [journal] = tmp_path.glob("b-*.jsonl")
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:-1]))
    for node in [a.fail(25, 26), *(Node(tmp_path, "b", start=27) for _ in range(returns))]:
        node.start(28, 30, 31, round=1).steps([3, 4], 40, 10).close(50)
    page = visit(load_analysis([tmp_path]))

    assert page.locator(".lane .stop").count() == (0 if returns else 1)


def test_a_job_that_failed_says_first_what_ended_it(visit, tmp_path):
    failed = Node(tmp_path).start(1, 3, 4).fail(20, 29, failed_rank=0, signal="SIGSEGV")
    failed.start(29, 30, 31).fail(40, 41, failed_rank=1, exit_code=7).close(42, "failed")
    page = visit(load_analysis([tmp_path]))

    said = dict(terms(page, "#answer"))
    assert "rank 1 on a exited with code 7" in said["Cause"]
    assert "rank 0 on a was killed by SIGSEGV" in said["Also"]


def test_without_scripts_all_but_the_timeline_works(visit, tmp_path):
    page = visit(jobs.two_nodes(tmp_path), java_script_enabled=False)
    page.click("#cycle-1 > summary")

    assert page.is_visible("#cycle-1 .message")
    assert page.locator("button:visible").count() == 0


def test_the_page_does_not_grow_with_the_number_of_nodes(tmp_path):
    few, many = (
        sum(map(len, stream(load_analysis([write_large_job(tmp_path / str(nodes), nodes, 5)]))))
        for nodes in (20, 200)
    )
    assert many < 1.1 * few
