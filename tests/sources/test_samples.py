"""Each sample, held against what really happened in it."""

import re

import pytest

import ft_profiling
from tests.sources.samples import (
    DEFAULT,
    EXHAUSTED,
    NVRX,
    TWO_NODES,
    causes,
    observed,
    prefixed,
    report_of,
    warns,
)


def test_the_default_level_shows_causes_and_terminations_and_nothing_else():
    report = ft_profiling.load(DEFAULT)
    assert (report.job.outcome, report.job.restarts, report.job.world_size) == ("unknown", 2, None)
    assert causes(report, "type", "rank", "exit_code", "signal", "message") == [
        ("exception", None, 1, None, "RuntimeError: injected failure at step 12"),
        ("signal", None, None, "SIGKILL", None),
    ]
    assert report.cycles[1].cause.traceback in DEFAULT.read_text()
    assert [observed(cycle) for cycle in report.cycles] == [{}, *[{"termination": 1.521}] * 2]
    assert [cycle.total_s for cycle in report.cycles] == [None, 1.521, 1.521]
    assert report.goodput is None
    assert [node.state for node in report.nodes] == ["unknown"]
    assert warns(report, "local rank 1 in restart 1, local rank 0 in restart 2")
    assert warns(report, "LOGLEVEL=INFO")
    assert warns(report, "ft-profile run")
    assert not warns(report, "journal")


def test_a_job_that_ran_out_of_restarts():
    report = ft_profiling.load(EXHAUSTED)
    assert (report.job.outcome, report.job.restarts, report.job.world_size) == ("failed", 1, 2)
    assert [cycle.kind for cycle in report.cycles] == ["startup", "restart", "final"]
    assert causes(report, "type", "rank", "signal", "category", "certain") == [
        ("signal", 1, "SIGSEGV", "crash", True),
        ("exception", 0, None, "out_of_memory", True),
    ]
    assert observed(report.cycles[1]) == {"termination": 0.516, "rendezvous": 0.087, "other": 0.001}
    assert report.cycles[2].victims == []  # the table lists rank 1, which the agent stopped
    assert [cycle.round for cycle in report.cycles] == [None] * 3


def test_two_nodes_have_one_restart_with_one_cause():
    report = ft_profiling.load(*TWO_NODES)
    assert (report.job.outcome, report.job.restarts, report.job.world_size) == ("succeeded", 1, 4)
    assert causes(report, "type", "rank", "node", "signal") == [("signal", 3, "node-1", "SIGKILL")]
    assert observed(report.cycles[1]) == {
        "detection": 0.387,
        "termination": 2.035,
        "rendezvous": 1.026,
        "other": 0.0,
    }


def test_the_healthy_node_alone_blames_nobody():
    report = ft_profiling.load(TWO_NODES[0])
    assert causes(report, "type", "certain") == [("unknown", False)]
    assert warns(report, "covers 1 of 2 nodes")


def test_ft_launcher():
    report = ft_profiling.load(NVRX)
    assert (report.job.outcome, report.job.restarts, report.job.world_size) == ("succeeded", 2, 2)
    assert causes(report, "type", "rank", "node") == [
        ("exception", 1, "node-a"),
        ("signal", 0, "node-a"),
    ]
    assert [cycle.round for cycle in report.cycles] == [0, 1, 2]
    assert observed(report.cycles[1]) == {
        "termination": 2.523,
        "rendezvous": 0.036,
        "worker_start": 0.002,
        "other": 1.027,
    }
    assert report.cycles[1].spans_s == {"await_round": 1.002}
    assert report.job.started_at == 1798183654.088
    assert not warns(report, "Assumed")


def by_time(*texts):
    lines = [line for text in texts for line in text.splitlines(keepends=True)]
    return "".join(sorted(lines, key=lambda line: re.search(r"\d\d:\d\d:[\d.]+", line)[0]))


def same_pid(text):
    return re.sub(r" 32\d\d torch", " 1 torch", text)


@pytest.mark.parametrize(
    "save",
    [
        lambda a, b: [by_time(a, b)],
        lambda a, b: [b + a],
        lambda a, b: [same_pid(a + b)],
        lambda a, b: [b, a, b],
        lambda a, b: [by_time(prefixed(" 0: ", same_pid(a)), prefixed(" 1: ", same_pid(b)))],
        lambda a, b: [
            by_time(prefixed("node-0: ", same_pid(a)), prefixed("node-1: ", same_pid(b)))
        ],
        lambda a, b: [by_time(*(prefixed(f"[pod/node-{n}/c] ", t) for n, t in enumerate((a, b))))],
    ],
    ids=["interleaved", "cat", "cat of containers", "one twice", "srun", "pdsh", "kubectl"],
)
def test_two_nodes_however_their_lines_were_gathered(tmp_path, save):
    report = report_of(tmp_path, *save(*(path.read_text() for path in TWO_NODES)))
    apart = report_of(tmp_path, *(path.read_text() for path in TWO_NODES))
    assert report == apart


def test_nodes_that_cannot_be_told_apart_are_refused(tmp_path):
    mixed = same_pid(by_time(*(path.read_text() for path in TWO_NODES)))
    with pytest.raises(ValueError, match="cannot be told apart"):
        report_of(tmp_path, mixed)


def test_clocks_that_differ_are_aligned(tmp_path):
    first, second = (path.read_text() for path in TWO_NODES)
    ahead = re.sub(r"07:31:(\d\d)", lambda found: f"07:31:{int(found[1]) + 7}", second)
    report = report_of(tmp_path, first, ahead)
    assert causes(report, "rank") == [(3,)]
    assert report.cycles[1].total_s == pytest.approx(3.448, abs=0.01)
    assert warns(report, "clocks differ by up to 7s")


def test_launches_in_one_file_are_jobs_of_their_own(tmp_path):
    text = EXHAUSTED.read_text()
    report = report_of(tmp_path, text + text.replace("07:27:", "07:28:"))
    assert report.job.restarts == 1
    earlier = re.search(r"--job: (\S+)\.", " ".join(report.warnings))[1]
    first = ft_profiling.load(tmp_path / "0.log", job_id=earlier)
    assert report.job.started_at - first.job.started_at == pytest.approx(60)
