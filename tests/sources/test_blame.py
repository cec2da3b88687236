"""Who is blamed, where torch's own line would mislead."""

import pytest

from ft_profiling.exporters.telemetry import cycle_span
from ft_profiling.exporters.whole_job import job_batch
from ft_profiling.sources.loading import load_analysis
from tests.sources.samples import (
    EXHAUSTED,
    NVRX,
    TWO_NODES,
    causes,
    failed,
    observed,
    prefixed,
    report_of,
    said,
    saved,
    signalled,
    started,
    traceback,
    warns,
)

PEER_LOST = "RuntimeError: Connection closed by peer [10.0.0.1]:4"
WATCHDOG = "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=1)"
CHAIN = "\nDuring handling of the above exception, another exception occurred:\n\n"
STOP = signalled(5, 10)
CASES = {
    "torch names the victim": (
        traceback("ValueError: x", "[rank5]: ")
        + traceback(PEER_LOST, "[rank4]: ")
        + failed(6, 1, 0),
        ("exception", 5, "ValueError: x", True),
    ),
    "--tee": (
        traceback("ValueError: x", "[default1]:[rank3]: ") + STOP + failed(6, 1),
        ("exception", 3, "ValueError: x", True),
    ),
    "an abort without a rank, and its victim": (
        "  what():  op.preamble.length <= op.nbytes\n"
        + traceback(PEER_LOST, "[rank4]: ")
        + STOP
        + failed(6, -6),
        ("signal", None, "op.preamble.length <= op.nbytes", False),
    ),
    "only a victim is seen": (
        traceback(PEER_LOST, "[rank4]: ") + failed(6, 1, 0),
        ("exception", 4, PEER_LOST, False),
    ),
    "torch names one that the agent stopped": (
        STOP + failed(6, -15, 0, worker=10),
        ("unknown", None, None, False),
    ),
    "the one that raised was slow to leave": (
        traceback("ValueError: x", "[rank2]: ") + STOP + failed(6, -15, 0, worker=10),
        ("exception", 2, "ValueError: x", True),
    ),
    "several died and one only exited": (failed(6, 1), ("exit", None, None, False)),
    "a handled error, then a kill": (
        traceback("OSError: retrying") + STOP + failed(6, -9),
        ("signal", None, None, True),
    ),
    "an error long before": (
        traceback("OSError: retrying") + "step\n" * 201 + STOP + failed(6, 3),
        ("exit", None, None, True),
    ),
    "an ignored error": (
        "Exception ignored in: <function f>\n" + traceback("OSError: x") + STOP + failed(6, 3),
        ("exit", None, None, True),
    ),
    "a survivor raises as it is stopped": (
        STOP + traceback("KeyboardInterrupt", "[rank0]: ") + failed(6, -11),
        ("signal", None, None, True),
    ),
    "a chain": (
        traceback("KeyError: 1") + CHAIN + traceback("my.lib.Broken: 2") + STOP + failed(6, 1),
        ("exception", None, "Broken: 2", True),
    ),
    "a syntax error": (
        '  File "t.py", line 1\n    (\nSyntaxError: never closed\n' + STOP + failed(6, 1),
        ("exception", None, "SyntaxError: never closed", True),
    ),
    "a native abort": (
        f"[rank0]:[E310 12:00:04.1 ProcessGroupNCCL.cpp:6] {WATCHDOG}\n" + STOP + failed(6, -6),
        ("signal", 0, WATCHDOG, False),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_cause(tmp_path, case):
    log, expected = CASES[case]
    report = report_of(tmp_path, started(0) + log)
    assert causes(report, "type", "rank", "message", "certain") == [expected]
    assert report.nodes[0].failures_caused == expected[-1]


def exported(folder, log):
    batch = job_batch(load_analysis([saved(folder, log)]))
    return [cycle_span(exported) for exported in batch.cycles]


@pytest.mark.parametrize("case", CASES)
def test_export_is_as_certain_as_the_report(tmp_path, case):
    log, (*_, certain) = CASES[case]
    _, restart = exported(tmp_path, started(0) + log)
    assert restart.attributes["ft.cause.certain"] is certain


def test_export_sends_only_the_events_that_the_log_shows(tmp_path):
    spans = exported(tmp_path, started(0) + STOP + failed(6, -9))
    assert [[name for name, _ in span.events] for span in spans] == [
        [],
        ["ft.failure_detected", "ft.worker_terminated"],
    ]


def test_a_cause_in_doubt_makes_no_node_a_bad_one(tmp_path):
    def advice(stopped):
        log = "".join(signalled(n, 10) * stopped + failed(n, 1) for n in (10, 20, 30))
        report = report_of(tmp_path, started(0) + log, started(0, pid=8))
        return [item.id for item in report.advice]

    assert advice(stopped=True) == ["bad_node"]
    assert advice(stopped=False) == []


def test_the_table_gives_the_rank_that_the_root_cause_hides(tmp_path):
    log = EXHAUSTED.read_text().replace("CUDA out of memory.", "Connection closed by peer")
    log = log.replace("Sending process 3139 closing signal SIGTERM", "").replace(": 143 ", ": -9 ")
    final = report_of(tmp_path, log).cycles[-1]
    assert (final.cause.rank, final.cause.signal, final.victims) == (1, "SIGKILL", [0])


def test_an_error_file_in_the_table_gives_the_message(tmp_path):
    log = EXHAUSTED.read_text().replace(": -11)", ": 1)")
    recorded = prefixed("  ", traceback("OSError: No space left on device")).lstrip()
    head, _, tail = log.rpartition("To enable traceback")
    head = head.replace("RuntimeError: CUDA", "").replace("Traceback (most", "", 1)
    report = report_of(tmp_path, head + recorded + tail.partition("\n")[2])
    assert causes(report, "type", "rank", "category")[-1] == ("exception", 0, "storage")


def test_preemption(tmp_path):
    report = report_of(
        tmp_path,
        started(0)
        + "slurmstepd: error: *** STEP 9.0 ON n1 CANCELLED AT 12:00:05 DUE TO PREEMPTION ***\n"
        + said(5, "Received 15 death signal, shutting down workers")
        + signalled(5, 10)
        + said(35, "Unable to shutdown process 10 via 15, forcefully exiting via 9")
        + traceback("SignalException: Process 7 got signal: 15", file="torch/distributed/run.py"),
    )
    assert report.job.outcome == "interrupted"
    assert causes(report, "type", "rank", "signal") == [("interrupted", None, "SIGTERM")]
    assert observed(report.cycles[1]) == {"termination": 30.0}
    assert warns(report, "DUE TO PREEMPTION")
    assert warns(report, "grace period")


def test_a_quiet_node_is_not_a_lost_one(tmp_path):
    failing = started(0) + STOP + failed(6, -9) + signalled(40, 20) + failed(42, -11, worker=21)
    healthy = started(1, pid=8) + signalled(7, 30, pid=8) + signalled(43, 31, pid=8)
    report = report_of(tmp_path, failing, healthy, started(2, pid=9))
    assert causes(report, "signal", "node") == [("SIGKILL", "0"), ("SIGSEGV", "0")]
    assert [cycle.total_s for cycle in report.cycles[1:]] == [2.0, 3.0]
    assert {node.state for node in report.nodes} == {"unknown"}


def test_failures_days_apart_are_not_one_that_repeats(tmp_path):
    def advice(day):
        error = traceback("ValueError: x")
        gives_up = traceback("ChildFailedError: ", file="torch/distributed/run.py")
        log = started(0) + error + failed(1, 1) + error + failed(9, 1, day=day) + gives_up
        return [item.id for item in report_of(tmp_path, log).advice]

    assert advice("0310 12:00") == ["repeated_failure"]
    assert advice("0312 12:00") == []


def test_nobody_hosts_the_store(tmp_path):
    settings = EXHAUSTED.read_text().partition("I1225 07:27:18.139")[0]
    retry = "[E1225 07:28:18.131000042 socket.cpp:1028] [c10d] The client socket has timed out\n"
    error = traceback("RendezvousConnectionError: no store", file="torch/distributed/run.py")
    report = report_of(tmp_path, settings + retry + error)
    assert (report.job.outcome, report.job.wall_s) == ("failed", 60.0)
    assert causes(report, "type", "message") == [
        ("agent_error", "RendezvousConnectionError: no store")
    ]
    assert warns(report, "No worker ever started")
    assert not warns(report, "LOGLEVEL")


def test_a_node_that_misses_the_next_round_is_lost(tmp_path):
    stays, goes = (path.read_text() for path in TWO_NODES)
    stays = stays.replace("[default] Detected 1 new nodes", "")
    stays = stays.replace(
        "I1225 07:31:17.262", traceback(PEER_LOST, "[rank1]: ") + "I1225 07:31:17.262", 1
    )
    stays = stays.replace(
        "I1225 07:31:18.280", failed(18.28, 1, pid=3257, day="1225 07:31") + "I1225 07:31:18.280"
    )
    goes = goes.partition("W1225 07:31:15")[0]
    assert causes(report_of(tmp_path, stays, goes), "type", "certain") == [("exception", False)]

    before, line, after = stays.partition("I1225 07:31:19.306")
    smaller = after.replace("group_world_size=2", "group_world_size=1").replace("[4, 4]", "[2, 2]")
    report = report_of(tmp_path, before + line + smaller, goes)
    assert causes(report, "type", "node") == [("node_lost", "node-1")]
    assert report.cycles[1].victims == [1]
    assert observed(report.cycles[1]) == {"termination": 1.018, "rendezvous": 1.026, "other": 0.0}


def test_a_rank_that_ft_launcher_killed_for_hanging(tmp_path):
    head = "2026-12-25 07:27:39,500 [WARNING] [node-a] [workload:?(0) infra:?(?)] server.py:550"
    gave_up = f"{head} [Cycle 1] Did not get subsequent heartbeat. Waited 3.00 seconds.\n"
    log = NVRX.read_text().replace("E1225 07:27:39", gave_up + "E1225 07:27:39")
    assert causes(report_of(tmp_path, log), "type", "rank", "certain")[1] == ("hang", 0, False)

    # The others wait for the one that hangs, and may be given up on before it or after.
    for before in ("E1225 07:27:39", "W1225 07:27:39.655"):
        both = report_of(tmp_path, log.replace(before, gave_up.replace("?(0)", "?(1)") + before))
        assert causes(both, "type", "ranks", "certain")[1] == ("hang", [], False)


def test_a_function_as_the_entry_point(tmp_path):
    named = said(
        1, "failed (exitcode: 1) local_rank: 1 (pid: 11) of fn: main (start_method: spawn)"
    )
    lines = ["ProcessRaisedException: ", *traceback("ValueError: x").splitlines()]
    log = named + "".join(f"E{said(1, line)[1:]}" for line in lines)
    assert causes(report_of(tmp_path, log), "type", "message") == [("exception", "ValueError: x")]


def test_a_container_that_ran_again_is_another_job(tmp_path):
    gives_up = traceback("ChildFailedError: ", file="torch/distributed/run.py")
    report = report_of(tmp_path, failed(1, -9) + gives_up + failed(1, -11, day="0310 15:00"))
    assert (report.job.outcome, causes(report, "signal")) == ("unknown", [("SIGSEGV",)])
    assert warns(report, "Others, for --job")


@pytest.mark.timeout(30)
def test_an_absurd_number_of_workers_takes_no_time(tmp_path):
    log = started(0) + started(0, pid=8) + said(1, "  global_ranks=[0]")
    log += said(1, "  nproc_per_node : 999999999") + 20 * traceback("ValueError: x") + failed(2, 1)
    assert causes(report_of(tmp_path, log), "message") == [("ValueError: x",)]
