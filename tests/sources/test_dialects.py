"""What workers, launchers and schedulers print, in the forms that the samples lack."""

import pytest

from ft_profiling.sources.logs import scanner
from tests.sources.samples import (
    cancelled,
    causes,
    failed,
    prefixed,
    report_of,
    said,
    signalled,
    started,
    table,
    timed_out,
    traceback,
    uncaught,
    warns,
)

PEER_LOST = "RuntimeError: Connection closed by peer [10.0.0.1]:4"
RICH = """\
╭───────────── Traceback (most recent call last) ──────────────╮
│ /srv/job/fit.py:31 in <module>                               │
│                                                              │
│ ❱ 31 │   run("CUDA out of memory")                           │
╰──────────────────────────────────────────────────────────────╯
OSError: could not write the checkpoint of this step, for there
is No space left on device
"""
SINCE_2_1 = (
    "[2024-03-10 12:00:05,000] torch.distributed.elastic.multiprocessing.api: [WARNING] "
    "Sending process 10 closing signal SIGTERM\n"
    "[2024-03-10 12:00:07,500] torch.distributed.elastic.multiprocessing.api: [ERROR] "
    "failed (exitcode: -11) local_rank: 1 (pid: 11) of binary: python\n"
)
TABLE_OF_1_9 = "Root Cause:\n[0]:\n  time: 2021-07-01_12:00:00\n  rank: 3 (local_rank: 1)\n"
TABLE_OF_1_9 += "  exitcode: -9 (pid: 11)\n"
ACCELERATE = "accelerate/commands/launch.py"
COMMAND = "subprocess.CalledProcessError: Command '['python']' "
SPAWN = "torch.multiprocessing.spawn.ProcessExitedException: process 2 terminated with "
DEEPSPEED = "[2025-03-10 12:00:00,100] [INFO] [launch.py:1:main] WORLD INFO DICT: "
DEEPSPEED_ENDS = "[2025-03-10 12:40:00,000] [ERROR] [launch.py:1:sigkill_handler] [] exits with "
CASES = {
    "rich": (
        RICH,
        ("exception", [], "storage", "this step, for there is No space left on device"),
    ),
    "rich, with a rank": (prefixed("[rank2]: ", RICH), ("exception", [2], "storage", "No space")),
    "a rank after a progress bar": (
        " 10%|█  | 1/10 [00:01<00:09]" + uncaught("KeyError: 1", 3),
        ("exception", [3], "user_code", "KeyError: 1"),
    ),
    "a prefix that is not known": (
        prefixed("[12:00:01] ", uncaught("KeyError: 1", 3)),
        ("exception", [3], "user_code", "KeyError: 1"),
    ),
    "a message on the next line": (
        uncaught("BackendCompilerFailed: backend='inductor' raised:\nNo valid triton configs", 0),
        ("exception", [0], "user_code", "raised: No valid triton configs"),
    ),
    "a logged error before the fatal one": (
        traceback("OSError: retrying", "[rank0]:E0310 x.py:1] ") + uncaught("KeyError: 1", 0),
        ("exception", [0], "user_code", "KeyError: 1"),
    ),
    "its first lines are cut off": (
        uncaught("KeyError: 1", 1).partition("\n")[2],
        ("exception", [1], "user_code", "KeyError: 1"),
    ),
    "two syntax errors at once": (
        2 * '  File "t.py", line 1\n' + "SyntaxErrorSyntaxError: : invalid syntaxinvalid syntax\n",
        ("exception", [], "user_code", "SyntaxError: invalid syntax"),
    ),
    "no traceback is intact": (
        2 * "Traceback (most recent call last):\n"
        + 2 * '  File "t.py", line 1, in <module>\n'
        + "KeyErrorKeyError: : 'size''size'\n"
        + failed(1, 1, 0, worker=10)
        + table((0, 0, 1, 10), (1, 1, 1, 11)),
        ("exception", [0, 1], "user_code", "KeyError: 'size'"),
    ),
    "one error with other figures": (
        uncaught("OutOfMemoryError: CUDA out of memory. GPU 1 has 2.50 GiB free", 1)
        + uncaught("OutOfMemoryError: CUDA out of memory. GPU 0 has 20.00 MiB free", 0),
        ("exception", [0, 1], "out_of_memory", "GPU 1"),
    ),
    "no script": (
        2 * "python: can't open file 'fit.py': [Errno 2] No such file or directory\n"
        + failed(1, 2, 0, worker=10)
        + table((0, 0, 2, 10), (1, 1, 2, 11)),
        ("exit", [0, 1], "user_code", "can't open file 'fit.py'"),
    ),
    "two are killed together": (
        failed(1, -9, 0, worker=10) + table((0, 0, -9, 10), (1, 1, -9, 11)),
        ("signal", [0, 1], None, None),
    ),
    "torch 2.1": (SINCE_2_1 + table((1, 1, -11, 11)), ("signal", [1], "crash", None)),
    "torch 1.9": (TABLE_OF_1_9, ("signal", [3], None, None)),
    "accelerate's process raised": (
        uncaught("KeyError: 1")
        + uncaught(COMMAND + "returned non-zero exit status 1.", file=ACCELERATE),
        ("exception", [], "user_code", "KeyError: 1"),
    ),
    "accelerate's process crashed": (
        uncaught(COMMAND + "died with <Signals.SIGSEGV: 11>.", file=ACCELERATE),
        ("signal", [], "crash", None),
    ),
    "a worker's own subprocess": (
        uncaught(COMMAND + "returned non-zero exit status 1.", 4),
        ("exception", [4], None, "CalledProcessError"),
    ),
    "spawn's process was killed": (uncaught(SPAWN + "signal SIGKILL"), ("signal", [2], None, None)),
    "Lightning's child crashed": (
        "[rank: 3] Child process with PID 9 terminated with code -11. Forcefully\nKilled\n",
        ("signal", [3], "crash", None),
    ),
    "the only rank that did not time out": (
        DEEPSPEED + "{'localhost': [0, 1]}\n" + uncaught("KeyError: 1") + 300 * "step\n"
        + timed_out(1) + DEEPSPEED_ENDS + "return code = -6\n",
        ("exception", [0], "user_code", "KeyError: 1"),
    ),
    "labelled tasks": (
        prefixed("0: ", uncaught(PEER_LOST)) + prefixed("1: ", uncaught("KeyError: 1"))
        + "srun: error: n1: tasks 0-1: Exited with exit code 1\n",
        ("exception", [1], "user_code", "KeyError: 1"),
    ),
    "a task ran out of memory": (
        "[2025-09-14T17:14:22.149] error: Detected 1 oom_kill event in StepId=9.1.\n"
        "srun: error: n2: task 3: Out Of Memory\nsrun: Terminating StepId=9.1\n"
        "srun: error: n1: tasks 0-2: Killed\n",
        ("signal", [3], "out_of_memory", "oom_kill"),
    ),
    "the shell": (
        "run.sh: line 3: 4711 Segmentation fault      (core dumped) python fit.py\n",
        ("signal", [], "crash", None),
    ),
    "NCCL's reason": (
        uncaught("DistBackendError: NCCL error\nLast error:\nCuda failure 2 'out of memory'", 1),
        ("exception", [1], "out_of_memory", "Last error: Cuda failure 2"),
    ),
    "an error that was caught and printed": (
        "> CUDA out of memory. Tried to allocate\n" + failed(1, 1, 0) + table((0, 0, 1, 11)),
        ("exit", [0], "out_of_memory", "Tried to allocate"),
    ),
    "a printed error does not explain a signal": (
        "CUDA out of memory. Tried to allocate 2 GiB\n" + failed(1, -9) + table((1, 1, -9, 11)),
        ("signal", [1], None, None),
    ),
    "a plain name": (uncaught("Stop: no", 1), ("exception", [1], None, "Stop: no")),
    "a distributed checkpoint repeats the writer's error": (
        uncaught("CheckpointException: ranks:dict_keys([0])", 1)
        + traceback("OSError: Disk quota exceeded", "[rank1]: ").replace("):", "): (RANK 0)"),
        ("exception", [1], "storage", "quota"),
    ),
    "Hydra": (
        traceback("KeyError: 1") + "Set the environment variable HYDRA_FULL_ERROR=1\n" + 60 * "x\n",
        ("exception", [], "user_code", "KeyError: 1"),
    ),
    "no module to run": (
        "/usr/bin/python3: No module named fit\n" + failed(1, 1, 0) + table((0, 0, 1, 11)),
        ("exit", [0], "user_code", "No module named fit"),
    ),
    "an exit code of Windows": (table((0, 0, 3221225477, 11)), ("exit", [0], None, None)),
    "an old DeepSpeed": (
        uncaught(COMMAND + "died with <Signals.SIGKILL: 9>.", file="deepspeed/launcher/launch.py"),
        ("signal", [], None, None),
    ),
    "an old Slurm's note on memory": (
        "slurm_script: line 20: 123 Killed      python fit.py\n"
        "slurmstepd: error: Detected 1 oom-kill event(s) in step 1.batch cgroup.\n",
        ("signal", [], "out_of_memory", "oom-kill"),
    ),
    "after a harmless traceback that was cut short": (
        "Exception ignored in: <function f>\n" + traceback("a warning") + uncaught("KeyError: 1"),
        ("exception", [], "user_code", "KeyError: 1"),
    ),
    "a script's error before the workers had ranks": (
        uncaught("OSError: of a tool") + 40 * "step\n" + uncaught("KeyError: 1", 1)
        + "srun: error: n1: task 1: Exited with exit code 1\n",
        ("exception", [1], "user_code", "KeyError: 1"),
    ),
    "a crash while exiting": (
        uncaught("OSError: Disk quota exceeded") + "Segmentation fault (core dumped)\n",
        ("exception", [], "storage", "quota"),
    ),
    "an exception in pieces": (
        prefixed("0: ", uncaught("KeyError\n: 'size'")),
        ("exception", [0], "user_code", "KeyError: 'size'"),
    ),
    "a table's message on the next line": (
        table((0, 0, 1, 10)) + "  traceback : " + traceback("  RuntimeError: \n     in stage 2"),
        ("exception", [0], None, "RuntimeError: in stage 2"),
    ),
    "the last of several runs": (
        uncaught("KeyError: 1") + "step\n" + uncaught("OSError: Disk quota exceeded"),
        ("exception", [], "storage", "quota"),
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_the_cause(tmp_path, case):
    log, (*expected, says) = CASES[case]
    report = report_of(tmp_path, log)
    assert (report.job.outcome, report.job.restarts) == ("failed", 0)
    [(*found, message)] = causes(report, "type", "ranks", "category", "message")
    assert found == expected
    assert says in message if says else message is None


@pytest.mark.parametrize(
    "log",
    [
        traceback("OSError: retrying") + 100 * "step\n",
        "Exception ignored in: <function f>\n" + traceback("OSError: x"),
        prefixed("[rank0]: ", "step 1\n" + traceback("OSError: retrying") + 500 * "step\n"),
        "step 1 loss 2\nskipped: CUDA out of memory. Tried to allocate 2 GiB\n",
        "run.sh: line 2: module: command not found\n",
        "slurmstepd: error: couldn't chdir to `/x': going to /home instead\nstep 1\n",
    ],
)
def test_what_is_no_failure(tmp_path, log):
    assert causes(report_of(tmp_path, log)) == []


def test_a_victims_abort_is_not_put_on_the_cause(tmp_path):
    log, _ = CASES["the only rank that did not time out"]
    assert causes(report_of(tmp_path, log), "rank", "signal") == [(0, None)]


def test_lightning_catches_ctrl_c(tmp_path):
    log = "Epoch 0: 9%\nDetected KeyboardInterrupt, attempting graceful shutdown ...\n"
    assert causes(report_of(tmp_path, log), "type", "signal") == [("interrupted", "SIGINT")]


def test_torch_2_1_has_times(tmp_path):
    assert report_of(tmp_path, SINCE_2_1).job.lost_s == 2.5


def test_without_pids_a_second_stop_is_a_restart_unless_it_has_its_own_table(tmp_path):
    def stop(worker):
        named = f"failed (exitcode: -9) local_rank: 0 (pid: {worker}) of binary: python\n"
        return f"ERROR:torch.distributed.elastic.multiprocessing.api:{named}"

    second = table((2, 0, -9, 20), host="n2")
    restarted = report_of(tmp_path, stop(10) + stop(20) + second)
    assert (restarted.job.restarts, len(restarted.nodes)) == (1, 1)
    two_nodes = report_of(tmp_path, stop(10) + stop(20) + table((0, 0, -9, 10)) + second)
    assert (two_nodes.job.restarts, len(two_nodes.nodes)) == (0, 2)


@pytest.mark.parametrize("prefix", ["slurmstepd: ", "slurmstepd-n1: ", "[2025-03-10T12:01:00.1] "])
@pytest.mark.parametrize(
    ("why", "reason"),
    [(" DUE TO TIME LIMIT", "time_limit"), (" DUE TO PREEMPTION", "preempted"), ("", "cancelled")],
)
def test_why_slurm_stopped_the_job(tmp_path, prefix, why, reason):
    report = report_of(tmp_path, started(0) + cancelled(why).replace("slurmstepd: ", prefix))
    assert (report.job.outcome, report.job.wall_s) == ("interrupted", 60)
    assert causes(report, "type", "reason") == [("interrupted", reason)]


def test_a_second_cancel_of_a_job_that_is_ending_is_no_requeue(tmp_path):
    log = started(0) + cancelled(" DUE TO TIME LIMIT") + cancelled("", at="12:04:00")
    report = report_of(tmp_path, log)
    assert (report.job.restarts, causes(report, "reason")) == (0, [("time_limit",)])


def test_without_times_training_after_a_table_is_another_job(tmp_path):
    hangup = "WARNING:torch.distributed.elastic.agent.server.api:Received 1 death signal\n"
    report = report_of(tmp_path, table((0, 0, 1, 10)) + 50 * "step\n" + hangup)
    assert causes(report, "signal") == [("SIGHUP",)]
    assert warns(report, "1 of these 2 jobs had a failure")


def test_an_error_before_the_time_limit_is_the_cause(tmp_path):
    log = "2025-03-10 11:00:00 step 1\n" + uncaught("KeyError: 1") + cancelled(" DUE TO TIME LIMIT")
    report = report_of(tmp_path, log)
    assert (report.job.outcome, causes(report, "message")) == ("interrupted", [("KeyError: 1",)])
    assert warns(report, "up to 61 min more may have been lost")


def test_an_error_that_the_ranks_outlived_is_not_why_they_were_interrupted(tmp_path):
    log = uncaught("KeyError: 1") + "step\n" + uncaught("KeyboardInterrupt", 0)
    assert causes(report_of(tmp_path, log), "signal") == [("SIGINT",)]


def test_what_workers_raise_at_a_cancel_is_no_cause(tmp_path):
    killed = uncaught("RuntimeError: DataLoader worker (pid 5) is killed by signal: Terminated.", 0)
    log = started(0) + killed + cancelled("") + uncaught("KeyError: 1", 1)
    assert causes(report_of(tmp_path, log), "type") == [("interrupted",)]


def test_training_after_a_requeue_is_not_time_lost(tmp_path):
    hours_later = failed(0, -9, pid=8, day="0310 15:00") + table((1, 1, -9, 11), at="15:00:00")
    report = report_of(tmp_path, started(0) + cancelled(" DUE TO PREEMPTION") + hours_later)
    assert causes(report, "type") == [("interrupted",), ("signal",)]
    assert report.job.lost_s == 0


def test_jobs_of_other_ids_are_other_jobs(tmp_path):
    later = started(0, pid=8, day="0310 13:00") + cancelled("", job=78, at="13:01:00")
    report = report_of(tmp_path, started(0) + cancelled(" DUE TO PREEMPTION") + later)
    assert (report.job.restarts, warns(report, "Others, for --job")) == (0, True)


def test_a_log_that_stops_at_a_failure_shows_no_restart(tmp_path):
    log = started(0) + signalled(1, 10) + failed(2, -9)
    assert report_of(tmp_path, log).job.restarts == 0
    assert report_of(tmp_path, log + "step 1\n").job.restarts == 1


def test_a_rank_that_no_table_lists_is_put_on_no_host(tmp_path):
    log = uncaught("KeyError: 1", 5) + uncaught(PEER_LOST, 0) + signalled(1, 11)
    report = report_of(tmp_path, started(0) + log + failed(2, 1, 0, 10) + table((0, 0, 1, 10)))
    assert causes(report, "rank", "node") == [(5, None)]
    assert (report.cycles[1].victims, [node.id for node in report.nodes]) == ([0], ["n1"])


def test_different_errors_on_two_nodes_leave_the_first_in_doubt(tmp_path):
    first = uncaught("KeyError: 1", 0) + failed(2, 1, 0, 10) + table((0, 0, 1, 10))
    second = (
        uncaught("OSError: x", 1) + failed(3, 1, 0, 20, pid=8) + table((1, 0, 1, 20), host="n2")
    )
    assert causes(report_of(tmp_path, first, second), "rank", "certain") == [(0, False)]


def test_no_advice_excludes_a_node_that_has_no_name(tmp_path):
    error = uncaught("RuntimeError: uncorrectable ECC error encountered", 1)
    [advice] = report_of(tmp_path, started(0) + error + signalled(1, 10) + failed(1, 1)).advice
    assert (advice.id, "--exclude" in advice.text) == ("bad_node", False)


def work(rank, enqueued, completed, group=0):
    head = f"[rank{rank}]:[E310 12:30:01.1 ProcessGroupNCCL.cpp:1] [PG ID {group} Rank {rank}]"
    return f"{head} Last enqueued NCCL work: {enqueued}, last completed NCCL work: {completed}.\n"


WAITING = "".join(timed_out(rank) + work(rank, 40, 39) for rank in (0, 1, 3))


@pytest.mark.parametrize(
    ("log", "suspects", "certain"),
    [
        (WAITING + work(2, 39, 39), [2], True),
        (WAITING, [2], False),
        (WAITING + work(2, 7, 7, group=3), [2], False),
        (WAITING + timed_out(2), [], False),
        (timed_out(7), [], False),
        (timed_out(0) + work(0, 41, 40) + work(1, 40, 40) + work(2, 40, 40), [], False),
    ],
    ids=["behind", "silent", "another group's count", "all wait", "most silent", "one is ahead"],
)
def test_who_the_others_waited_for(tmp_path, log, suspects, certain):
    report = report_of(tmp_path, log)
    assert causes(report, "type", "ranks", "certain") == [("hang", suspects, certain)]
    assert report.job.lost_s == pytest.approx(1800, abs=1.1)


def test_a_rank_that_aborts_unheard_as_another_times_out_is_no_suspect(tmp_path):
    ending = failed(2, -6, day="0310 12:31") + table((0, 0, -6, 10), (1, 1, -6, 11), at="12:31:02")
    report = report_of(tmp_path, timed_out(0) + ending)
    assert (causes(report, "type", "ranks"), report.cycles[1].victims) == ([("hang", [])], [0, 1])


def test_gloo_says_how_long_it_waited(tmp_path):
    error = "RuntimeError: Timed out waiting 60000ms for recv operation to complete"
    log = started(0, day="0310 11:00") + uncaught(error, 1) + signalled(0, 10) + failed(0, 1)
    report = report_of(tmp_path, log + table((1, 1, 1, 11), at="12:00:00"))
    assert (causes(report, "type", "rank"), report.job.lost_s) == ([("hang", 0)], 60)


@pytest.mark.parametrize(
    "noise",
    [traceback("OSError: retrying"), said(0, "a message that means nothing")],
    ids=["errors", "a launcher's lines"],
)
def test_a_flood_is_passed_over_but_not_the_failures_in_it(tmp_path, monkeypatch, noise):
    monkeypatch.setattr(scanner, "_FREE_LINES", 1_000)
    monkeypatch.setattr(scanner, "_RESERVE", 20_000)
    flood = 15_000 * noise
    stops = (uncaught("KeyError: 1", 1) + signalled(at, 10) + failed(at, 1) for at in (1, 9))
    report = report_of(tmp_path, started(0) + flood + flood.join(stops))
    assert causes(report, "rank", "message") == 2 * [(1, "KeyError: 1")]
    assert warns(report, "is flooded")


@pytest.mark.parametrize(
    "cost", ["1.0 s lost of 9.0 s (11%)", "at least 1.0 s lost of 9.0 s", "no loss seen in 9.0 s"]
)
def test_our_own_summary_says_how_the_job_ended(tmp_path, cost):
    summary = f"[ft_profiling] Fault tolerance summary: the job succeeded; 0 restarts, {cost}\n"
    assert report_of(tmp_path, started(0) + summary).job.outcome == "succeeded"


def test_a_message_that_our_summary_quotes_is_no_error(tmp_path):
    quoted = "    rank 1 hung: " + timed_out(0).partition("[Rank 0] ")[2]
    assert causes(report_of(tmp_path, started(0) + quoted)) == []
