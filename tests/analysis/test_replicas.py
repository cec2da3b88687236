"""Jobs of replica groups, in written journals. Each group has two ranks, and a step takes 10 s."""

import json
import random

import pytest
from pytest import approx

import ft_profiling
from ft_profiling.analysis.job import analyse_job
from ft_profiling.analysis.recurrence import failures_in_a_row
from ft_profiling.analysis.timeline.jobs import group_jobs
from ft_profiling.exporters.whole_job import job_batch
from ft_profiling.recording.job_status import status_of
from ft_profiling.render.html.sums import parts_of_the_loss
from ft_profiling.sources.follower import Follower
from ft_profiling.sources.loading import load_analysis
from tests.cluster import ft_profile


def clock(last, **pauses):
    """When each step is committed. `s6=4` holds step 6 up for 4 s."""
    times = {0: 10}
    for step in range(1, last + 1):
        times[step] = times[step - 1] + 10 + pauses.get(f"s{step}", 0)
    return times


def launch(folder, name, began, times, steps, killed_at=None, more=(), end="succeeded", at="L"):
    """One process of a group under `exec`. `at` is its lighthouse."""
    own = f"{name}{began}"
    header = {"format": "ft_profiling.journal", "version": 1, "started_at": began, "host": name}
    header |= {"node": name, "journal": own, "launch": own}
    entries = [
        (began, "settings", {"launcher": "exec", "endpoint": ":0", "lighthouse": at}),
        (began, "worker_start_started", {}),
        (began + 1, "worker_start_completed", {"world_size": 2, "node_count": 1, "group_rank": 0}),
    ]
    if steps:
        made = {"numbers": list(steps), "times": [times[step] for step in steps]}
        entries += [
            (began + 1, "settings", {"replica": name}),
            (times[steps[-1]], "steps", {"rank": 0, "source": "trainer", "numbered": True, **made}),
        ]
    entries += more
    if killed_at:
        death = {"type": "signal", "at": killed_at, "rank": 1, "signal": "SIGKILL"}
        entries += [(killed_at, "failure", death), (killed_at, "failure_detected", {})]
        entries += [(killed_at + 1, "worker_terminated", {})]
        entries += [(killed_at + 1, "end", {"outcome": "failed"})]
    elif end:
        entries += [(times[steps[-1]], "finished", {}), (times[steps[-1]], "end", {"outcome": end})]
    lines = [header, *({"t": t, "k": kind, **fields} for t, kind, fields in entries)]
    (folder / f"{own}.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def report_of(folder):
    report = ft_profiling.load(folder)
    assert report.job.lost_s == approx(sum(spent for _, spent in parts_of_the_loss(report)))
    assert sum(report.goodput.seconds.values()) == approx(report.job.wall_s)
    return report


def shares_of(report):
    return {name: spent for name, spent in report.goodput.seconds.items() if spent}


def one_heals(folder, killed="a", comes_as=None, pause=4):
    times = clock(15, s6=pause, s10=2)
    for name in set("abc") - {killed}:
        launch(folder, name, 0, times, range(1, 16))
    launch(folder, killed, 0, times, range(1, 6), killed_at=60.2)
    back = times[10]
    parts = {"names": ["quorum", "transfer"], "times": [back - 9, back - 1, back - 3, back - 1]}
    way = back, "initialization", {"rank": 0, "first_step": back, **parts}
    launch(folder, comes_as or killed, 70, times, range(10, 16), more=[way])


@pytest.mark.parametrize(("killed", "comes_as"), [("a", "a"), ("c", "c"), ("b", "d")])
@pytest.mark.parametrize("pause", [0.3, 4, 10], ids=["short", "a wait", "a discarded step"])
def test_a_healed_replica_costs_the_others_pauses_and_its_share(tmp_path, killed, comes_as, pause):
    one_heals(tmp_path, killed, comes_as, pause)

    report = report_of(tmp_path)
    job, (_, cycle) = report.job, report.cycles
    assert (job.outcome, job.restarts, job.world_size, job.step) == ("succeeded", 1, 6, 15)
    assert (cycle.recovery, cycle.cause.node, cycle.cause.step) == ("replica", killed, 5)
    assert (cycle.total_s, cycle.ended_by) == (approx(51.8 + pause), "step")
    phases = {name: spent for name, spent in cycle.phases_s.items() if spent}
    assert phases == approx(
        {"termination": 1, "rescheduling": 8.8, "worker_start": 1, "initialization": 41 + pause}
    )
    assert (cycle.initialization_s["quorum"], cycle.initialization_s["transfer"]) == approx((6, 2))
    assert shares_of(report) == approx(
        {"startup": 10, "restart": pause + 2, "degraded": 50 / 3, "productive": 150 - 50 / 3}
    )
    assert job.lost_s == cycle.lost_s == approx(pause + 2 + 50 / 3)
    assert job.device_hours_lost == approx((6 * (pause + 2) + 2 * 50) / 3600, abs=1e-6)
    assert (report.goodput.redone_steps, report.slowdowns, report.warnings) == (0, [], [])


def test_two_replicas_that_are_away_at_once_each_have_their_cycle(tmp_path):
    times = clock(20, s6=4, s9=3, s12=2, s15=1)
    launch(tmp_path, "a", 0, times, range(1, 6), killed_at=61)
    launch(tmp_path, "b", 0, times, range(1, 9), killed_at=95)
    launch(tmp_path, "c", 0, times, range(1, 14), killed_at=times[13])
    launch(tmp_path, "b", 100, times, range(12, 21))
    launch(tmp_path, "a", 110, times, range(15, 21))

    report = report_of(tmp_path)
    seen = [(c.cause.node, c.recovery, c.ended_by, c.total_s) for c in report.cycles[1:]]
    assert seen == [
        ("a", "replica", "step", 170 - 61),
        ("b", "replica", "step", 139 - 95),
        ("c", "replica", "job_end", 220 - 149),
    ]
    assert [c.lost_s for c in report.cycles[1:]] == approx([5 + 100 / 3, 5 + 40 / 3, 70 / 3])
    assert (report.job.outcome, report.job.step, report.goodput.redone_steps) == (
        "succeeded",
        20,
        0,
    )
    assert shares_of(report) == approx(
        {"startup": 10, "restart": 10, "degraded": 70, "productive": 130}
    )


def test_a_process_that_dies_before_it_reaches_the_lighthouse_is_another_restart(tmp_path):
    times = clock(15)
    for name in "ab":
        launch(tmp_path, name, 0, times, range(1, 16))
    launch(tmp_path, "c", 0, times, range(1, 6), killed_at=60)
    launch(tmp_path, "c", 70, times, (), killed_at=80)
    launch(tmp_path, "c", 90, times, range(11, 16))

    restarts = report_of(tmp_path).cycles[1:]
    assert [(c.total_s, c.ended_by) for c in restarts] == [(20, "failure"), (40, "step")]
    assert [c.lost_s for c in restarts] == approx([20 / 3, 40 / 3])


def test_a_group_whose_host_is_lost_is_named_and_the_job_succeeds_without_it(tmp_path):
    times = clock(15)
    for name in "ab":
        launch(tmp_path, name, 0, times, range(1, 16))
    launch(tmp_path, "c", 0, times, range(1, 7), end=None)

    report = report_of(tmp_path)
    cause = report.cycles[1].cause
    assert (report.job.outcome, cause.type, cause.node) == ("succeeded", "node_lost", "c")
    assert report.job.lost_s == approx(90 / 3)


def test_a_group_that_joins_late_is_no_restart(tmp_path):
    times = clock(10)
    launch(tmp_path, "a", 0, times, range(1, 11))
    launch(tmp_path, "b", 25, times, range(4, 11))

    report = report_of(tmp_path)
    assert (report.job.restarts, report.job.lost_s, report.job.world_size) == (0, 0, 4)


def test_when_no_group_is_left_the_job_restarts_from_the_checkpoint_of_any(tmp_path):
    before, after = clock(8), {step: 60 + 10 * step for step in range(7, 13)}
    save = {"start": 70, "by_lead": True, "completed": True, "step": 6, "keys": ["f1"]}
    again = [(100, "worker_start_started", {}), (101, "worker_start_completed", {"world_size": 2})]
    for name, died_at, first in (("a", 93, 7), ("b", 95, 7), ("c", 91, 10)):
        death = {"type": "exit", "at": died_at, "rank": 0, "exit_code": 1, "message": "gone"}
        made = {"numbers": [*range(1, 9)], "times": [before[step] for step in range(1, 9)]}
        later = {"numbers": [*range(first, 13)], "times": [after[n] for n in range(first, 13)]}
        how = {"rank": 0, "source": "trainer", "numbered": True}
        entries = [(1, "settings", {"replica": name}), (90, "steps", {**how, **made})]
        entries += [(70, "save", save)] * (name == "c")
        entries += [(died_at, "failure", death), (died_at, "failure_detected", {})]
        entries += [(96, "worker_terminated", {}), *again, (180, "steps", {**how, **later})]
        entries += [(180, "finished", {}), (180, "end", {"outcome": "succeeded"})]
        launch(tmp_path, name, 0, {}, (), more=entries, end=None)

    report = report_of(tmp_path)
    _, restart = report.cycles
    assert (restart.recovery, restart.cause.node, restart.resumed_from) == ("new_workers", "c", 6)
    assert (restart.total_s, report.goodput.redone_steps, report.job.checkpoint.step) == (39, 2, 6)
    assert report.goodput.seconds["degraded"] == approx(30 / 3)


def test_a_signal_that_reaches_one_group_after_another_is_no_restart(tmp_path):
    times = {step: 10 + step for step in range(1, 60)}
    for name, last in (("a", 50), ("b", 53), ("c", 56)):
        at = times[last]
        told = [(at, "failure", {"type": "interrupted", "at": at, "signal": "SIGTERM"})]
        told += [(at, "failure_detected", {}), (at + 1, "worker_terminated", {})]
        told += [(at + 1, "end", {"outcome": "interrupted"})]
        launch(tmp_path, name, 0, times, range(1, last + 1), more=told, end=None)

    job = report_of(tmp_path).job
    assert (job.outcome, job.restarts) == ("interrupted", 0)


def test_a_follower_that_had_summed_up_one_group_alone_takes_in_the_next(tmp_path):
    times, follower = clock(15), Follower(in_the_job=True)
    death = {"type": "exit", "at": 41, "rank": 0, "exit_code": 1}
    again = [(41, "failure", death), (41, "failure_detected", {}), (42, "worker_terminated", {})]
    again += [(42, "worker_start_started", {}), (43, "worker_start_completed", {"world_size": 2})]
    made = {"numbers": [*range(4, 16)], "times": [times[step] for step in range(4, 16)]}
    again += [(160, "steps", {"rank": 0, "source": "trainer", "numbered": True, **made})]
    again += [(160, "finished", {}), (160, "end", {"outcome": "succeeded"})]
    launch(tmp_path, "a", 0, times, range(1, 4), more=again, end=None)
    follower.jobs([*tmp_path.iterdir()])
    assert follower.has_settled_more

    launch(tmp_path, "b", 80, times, range(9, 16))
    (job,) = follower.jobs([*tmp_path.iterdir()])
    followed, whole = analyse_job(job).report, report_of(tmp_path)
    assert (followed.job, followed.cycles) == (whole.job, whole.cycles)
    assert (whole.job.restarts, whole.job.world_size) == (1, 4)


def test_a_job_fails_with_its_last_group(tmp_path):
    times = clock(9)
    launch(tmp_path, "a", 0, times, range(1, 4), killed_at=40)
    launch(tmp_path, "b", 0, times, range(1, 10), killed_at=105)

    report = report_of(tmp_path)
    assert [(c.kind, c.cause.node) for c in report.cycles[1:]] == [("restart", "a"), ("final", "b")]
    assert (report.job.outcome, report.job.end_cause.node) == ("failed", "b")


def test_another_lighthouse_or_a_later_use_of_it_is_another_job(tmp_path):
    times, later = clock(5), {step: 100 + 10 * step for step in range(1, 6)}
    for name in "ab":
        launch(tmp_path, name, 0, times, range(1, 6))
        launch(tmp_path, name, 61, later, range(1, 6))
    launch(tmp_path, "c", 0, times, range(1, 6), at="M")

    listed = json.loads(ft_profile("jobs", tmp_path, "--format=json").stdout)["jobs"]
    assert sorted(job["id"] for job in listed) == ["a0", "a61", "c0"]


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["report"], "The other replicas went on without it, so the job lost 23s"),
        (["report", "--format=html", "-o", "-"], "steps that the others made"),
        (["report", "--format=perfetto", "-o", "-"], "restart 1"),
        (["status"], "succeeded; 1 restart, 23s lost of 2m 46s"),
    ],
)
def test_every_view_shows_the_one_job(tmp_path, words, says):
    one_heals(tmp_path)

    assert says in ft_profile(*words, tmp_path).stdout


def test_export_and_the_healed_node_itself_count_one_restart_with_its_phases(tmp_path):
    one_heals(tmp_path)

    analysis = load_analysis([tmp_path])
    batch = job_batch(analysis)
    (restart,) = (it.view.cycle for it in batch.cycles if it.view.cycle.kind != "startup")
    assert (batch.totals.restarts, batch.totals.seconds["degraded"]) == (1, approx(50 / 3))
    assert (restart.total_s, restart.initialization_s["transfer"]) == approx((55.8, 2))
    seen = {it.source: status_of(analysis, it, None).came_later for it in analysis.job.nodes}
    assert seen == {"a0": False, "b0": False, "c0": False, "a70": True}


def test_a_job_runs_on_while_a_replica_is_away(tmp_path):
    times = clock(8, s6=4)
    for name in "ab":
        launch(tmp_path, name, 0, times, range(1, 9), end=None)
    launch(tmp_path, "c", 0, times, range(1, 6), killed_at=61)
    nodes = [it.copy(alive=it.ended_at is None) for it in load_analysis([tmp_path]).job.nodes]

    (job,) = group_jobs(it.copy(agreed_launch=None) for it in nodes)
    report = analyse_job(job).report
    assert (report.job.outcome, report.job.lost_s) == ("running", approx(4 + 30 / 3))
    assert (report.cycles[1].recovery, report.cycles[1].ended_by) == ("replica", None)
    assert [node.state for node in report.nodes] == ["running", "running", "ended"]


@pytest.mark.parametrize("seed", range(20))
def test_however_groups_come_and_go_each_step_is_booked_once(tmp_path, seed):
    chance = random.Random(seed)
    times = clock(30, **{f"s{chance.randint(2, 30)}": chance.choice([60, 90]) for _ in range(4)})
    launch(tmp_path, "a", 0, times, range(1, 31))
    deaths = away = 0
    for name in "bcd":
        began, first = 0, 1
        while (last := chance.randint(first, 40)) < 26:
            launch(tmp_path, name, began, times, range(first, last + 1), killed_at=times[last])
            began, first = times[last] + 2, last + chance.randint(1, 4)
            deaths, away = deaths + 1, away + first - last
        launch(tmp_path, name, began, times, range(first, 31))

    report = report_of(tmp_path)
    shares = report.goodput.seconds
    assert (report.job.restarts, report.job.world_size, report.job.step) == (deaths, 8, 30)
    analysis = load_analysis([tmp_path])
    assert failures_in_a_row(analysis.rounds, analysis.breakdown.run_after) == 0
    assert (shares["degraded"], shares["other"]) == approx((10 * away / 4, 0), abs=1e-4)
    assert shares["productive"] + shares["degraded"] == approx(300)
    assert shares["restart"] + shares["stalled"] == approx(times[30] - 310)
