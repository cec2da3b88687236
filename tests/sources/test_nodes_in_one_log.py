"""The lines of several nodes in one file, as srun and pdsh leave them."""

import pytest

from tests.sources.samples import (
    causes,
    failed,
    prefixed,
    report_of,
    signalled,
    started,
    table,
    timed_out,
    uncaught,
    warns,
)

PEER_LOST = "RuntimeError: Connection closed by peer [10.0.0.1]:4"
BOTH_FAIL = failed(2, 1, 0, 100) + failed(2, 1, 0, 500, pid=8)
TABLES = table((3, 1, 1, 501), (2, 0, 1, 500), host="n2") + table((1, 1, 1, 101), (0, 0, 1, 100))


def one_job(report):
    assert not warns(report, "--job")
    return report.job.restarts, [node.host for node in report.nodes]


@pytest.mark.parametrize("between", ["", "a warning\n"], ids=["at once", "a late node"])
def test_crossed_endings_with_errors_that_have_no_rank(tmp_path, between):
    start = started(0, day="0310 11:59") + between + started(14, pid=8, day="0310 11:59")
    report = report_of(tmp_path, start + 4 * uncaught("KeyError: 1") + BOTH_FAIL + TABLES)
    assert one_job(report) == (0, ["n1", "n2"])
    assert causes(report, "ranks", "message") == [([0, 1, 2, 3], "KeyError: 1")]
    assert report.cycles[1].victims == []


def test_wordless_exits_on_two_nodes_leave_the_first_in_doubt(tmp_path):
    report = report_of(tmp_path, started(0) + started(0, pid=8) + BOTH_FAIL + TABLES)
    assert causes(report, "type", "certain") == [("exit", False)]


def test_a_launchers_line_that_follows_another_nodes_progress_bar(tmp_path):
    log = f"0: {started(0)}1: {started(0, pid=8)}1: 10%\r20%{signalled(1, 10)}"
    report = report_of(tmp_path, log + prefixed("0: ", failed(2, -9) + table((1, 1, -9, 11))))
    assert (len(report.nodes), report.job.lost_s) == (2, 1)


def test_a_worker_that_died_while_the_others_were_stopped_is_on_their_host(tmp_path):
    log = started(0) + uncaught("KeyError: 1", 2) + uncaught("KeyError: 1", 0) + signalled(1, 11)
    report = report_of(tmp_path, log + failed(2, 1, 0, 10) + table((0, 0, 1, 10)))
    assert causes(report, "rank", "node", "ranks") == [(2, "n1", [0, 2])]


def without_a_pid(second, *messages):
    head = f"[2024-03-10 12:00:{second:02},000] torch.distributed.elastic.agent.server.api: [INFO]"
    return "".join(f"{head} {message}\n" for message in messages)


def meets(group_rank):
    ranks = f"  global_ranks=[{2 * group_rank}, {2 * group_rank + 1}]"
    result = f"  group_rank={group_rank}", "  group_world_size=2", ranks
    complete = "[default] Rendezvous complete for workers. Result:"
    return without_a_pid(3, complete, *result, "[default] Starting worker group")


OPENS = without_a_pid(0, "Starting elastic_operator with launch configs:", "  max_nodes : 2")
WAITS = without_a_pid(
    1, "[default] starting workers for entrypoint: python", "[default] Rendezvous'ing worker group"
)


@pytest.mark.parametrize("start", [2 * (OPENS + WAITS), 2 * OPENS + 2 * WAITS], ids=["1", "2"])
def test_two_launchers_without_pids_at_the_info_level(tmp_path, start):
    start += meets(0) + meets(1)
    done = without_a_pid(9, "[default] worker group successfully finished.")
    report = report_of(tmp_path, start + 2 * done)
    assert (report.job.outcome, one_job(report)) == ("succeeded", (0, [None, None]))
    assert (causes(report), report.cycles[0].total_s) == ([], 3)
    for first in (0, 2):
        stop = without_a_pid(8, "failed (exitcode: -9) local_rank: 1 (pid: 11) of binary: python")
        ending = table((first + 1, 1, -9, 11), at="12:00:08").replace("2025", "2024")
        report = report_of(tmp_path, start + stop + ending)
        assert (report.job.restarts, causes(report, "rank", "node")) == (0, [(first + 1, "n1")])


def deepspeed(host, at, message):
    return f"{host}: [2025-03-10 {at},000] [INFO] [launch.py:1:main] {message}\n"


WORLD = "".join(
    deepspeed(host, "11:00:00", "WORLD INFO DICT: {'localhost': [0], 'n2': [0]}")
    for host in ("localhost", "n2")
)
FIRST_ENDS = (
    prefixed("n2: ", uncaught("KeyError: 1", 1))
    + deepspeed("n2", "12:00:01", "Killing subprocess 5")
    + deepspeed("n2", "12:00:01", "[] exits with return code = 1")
    + 50 * "localhost: waiting\n"
)
SECOND_ENDS = deepspeed("localhost", "12:30:00", "[] exits with return code = -6")
UNTIMED = timed_out(0).replace("[rank0]:[E310 12:30:00.1", "[E")


@pytest.mark.parametrize(
    "later",
    [timed_out(0), UNTIMED, uncaught(PEER_LOST, 0)],
    ids=["a timeout", "without a time", "a lost peer"],
)
def test_deepspeeds_job_lasts_until_its_last_node_has_ended(tmp_path, later):
    report = report_of(tmp_path, WORLD + FIRST_ENDS + prefixed("localhost: ", later) + SECOND_ENDS)
    assert one_job(report) == (0, ["localhost", "n2"])
    assert causes(report, "rank", "node", "message") == [(1, "n2", "KeyError: 1")]
    assert (report.cycles[1].victims, report.job.lost_s) == ([0], pytest.approx(1800, abs=1))


def test_an_error_before_the_launch_is_not_its_cause(tmp_path):
    report = report_of(tmp_path, uncaught("OSError: of a script") + WORLD + FIRST_ENDS)
    assert causes(report, "rank", "message") == [(1, "KeyError: 1")]


def test_a_task_that_was_killed_before_the_others_timed_out_did_not_hang(tmp_path):
    log = "srun: error: n2: task 2: Out Of Memory\n" + timed_out(0) + timed_out(1)
    report = report_of(tmp_path, log + "srun: error: n1: tasks 0-1: Aborted\n")
    assert causes(report, "type", "rank", "category") == [("signal", 2, "out_of_memory")]
    assert (report.cycles[1].victims, report.job.lost_s) == ([0, 1], 1800)


def test_nor_did_a_worker_that_deepspeed_found_dead(tmp_path):
    killed = deepspeed("n2", "12:00:01", "[] exits with return code = -9")
    log = WORLD + killed + prefixed("localhost: ", timed_out(0)) + SECOND_ENDS
    assert causes(report_of(tmp_path, log), "type", "signal") == [("signal", "SIGKILL")]
