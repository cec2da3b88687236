"""Which descendants are ranks, and what their lives are taken for."""

import json
import os
import shlex
import signal
import socket
import sys

import pytest

import ft_profiling
from ft_profiling.system.processes import is_running
from tests.cluster import OLD_TORCH, SLACK_S, TORCHRUN, ft_profile, wait_until
from tests.launchers.command.jobs import SUMMARY, launched, monitors, run, start, tasks, trainer

AWAITS_A_JOURNAL = """
import glob, sys, time, torch
while not glob.glob(sys.argv[1] + "/*.jsonl"):
    time.sleep(0.05)
"""


def shell(*command):
    return shlex.join(map(str, command))


def journals(cluster):
    return list(cluster.profile.glob("*.jsonl"))


def test_one_process_with_a_data_loader_is_a_job_of_one_rank(cluster):
    job = run(cluster, *launched(cluster, "alone"))

    report = cluster.report()
    assert (job.process.returncode, job.warnings, report.warnings) == (0, [], [])
    assert (report.job.outcome, report.job.world_size, report.nodes[0].step) == ("succeeded", 1, 10)
    (startup,) = report.cycles
    assert (startup.slowest_rank, startup.phases_s["rendezvous"]) == (0, None)
    assert startup.initialization_s["import_torch"] > 0
    first_step = cluster.truth("step", step=1)[0]["t"]
    assert startup.started_at + startup.total_s == pytest.approx(first_step, abs=SLACK_S)


def test_tasks_of_one_host_are_one_node_with_one_summary(cluster):
    jobs = tasks(cluster, *trainer(cluster, "--until=stop"), ranks=range(3), world_size=3)
    cluster.wait_for_training(3)
    cluster.wait_for_report(lambda report: report.nodes[0].step)

    status = json.loads(ft_profile("status", cluster.profile, "--format=json").stdout)
    assert [node["state"] for node in status["nodes"]] == ["running"]
    assert ft_profile("capture", cluster.profile, "--kind=stacks").returncode == 0
    fault = cluster.cue(2, "raise:boom")
    assert jobs[2].wait() == 1
    for job in jobs[:2]:
        job.process.terminate()
    assert [job.wait() for job in jobs[:2]] == [143, 143]

    report = cluster.report()
    assert "".join(job.output for job in jobs).count(SUMMARY) == 1
    assert (len(journals(cluster)), report.job.world_size, report.job.outcome) == (1, 3, "failed")
    assert [rank.rank for rank in report.captures[0].ranks] == [0, 1, 2]
    final = report.cycles[-1]
    assert (final.cause.rank, final.cause.message, final.victims) == (2, "RuntimeError: boom", [])
    assert final.started_at == pytest.approx(fault["t"], abs=SLACK_S)


def test_hosts_that_were_started_by_hand_meet_at_their_process_group(cluster):
    command = launched(cluster, "task", "--fault=1:7:exit:3")
    jobs = [
        job
        for rank, name in enumerate("AB")
        for job in tasks(cluster, *command, ranks=[rank], FT_PROFILING_NODE_ID=name)
    ]

    assert [job.wait() for job in jobs] == [1, 3]
    report = cluster.report()
    assert [node.id for node in report.nodes] == ["A", "B"]
    assert [text[:28] for text in report.warnings] == ["Where to resume is our guess"]
    final = report.cycles[-1]
    assert (final.cause.node, final.cause.exit_code, final.victims) == ("B", 3, [0])
    assert [job.output.count(SUMMARY) for job in jobs] == [1, 0]


def test_a_host_that_runs_without_exec_is_said_to_be_missing(cluster):
    (job,) = tasks(cluster, *trainer(cluster), ranks=[0], world_size=2)

    assert job.wait() == 0
    assert "This covers 1 of 2 nodes" in cluster.report().warnings[0]


def test_a_shell_that_retries_restarts_the_job_and_its_helpers_are_no_failure(cluster):
    helper = shell(sys.executable, "-c", "raise SystemExit(4)")
    train = shell(*trainer(cluster, "--fault=0:8:SIGKILL"))

    job = run(cluster, "sh", "-c", f"until {helper}; RANK=0 {train}; do :; done; {helper}; true")

    report = cluster.report()
    _, restart = report.cycles
    assert (job.process.returncode, report.job.outcome, report.warnings) == (0, "succeeded", [])
    assert (restart.cause.rank, restart.ended_by, report.goodput.redone_steps) == (0, "step", 2)
    truth = cluster.truth("step", step=6)[1]["t"] - cluster.truth("fault")[0]["t"]
    assert restart.total_s == pytest.approx(truth, abs=SLACK_S)


def test_a_script_that_hides_its_workers_failure_has_failed(cluster):
    train = shell(*trainer(cluster, "--fault=0:3:raise:boom"))

    assert run(cluster, "sh", "-c", f"RANK=0 {train}; true").process.returncode == 0
    assert cluster.report().job.outcome == "failed"


def test_programs_that_succeed_one_after_another_are_jobs_of_their_own(cluster):
    first, second = (shell(*trainer(cluster, f"--steps={steps}")) for steps in (5, 8))

    job = run(cluster, "sh", "-c", f"RANK=0 {first} && RANK=0 {second}")

    reports = [ft_profiling.load(journal) for journal in journals(cluster)]
    found = sorted((it.nodes[0].step, it.job.outcome, it.job.restarts) for it in reports)
    assert found == [(5, "succeeded", 0), (8, "succeeded", 0)]
    assert job.output.count(SUMMARY) == 2


def test_a_rank_that_fails_before_it_trains_is_named(cluster):
    broken = shell(sys.executable, "-c", "import no_such_module")
    wait = shell(sys.executable, "-c", "import sys; sys.stdin.read()")

    run(cluster, "sh", "-c", f"RANK=0 {wait}; RANK=1 {broken} || exit 2")

    cause = cluster.report().cycles[-1].cause
    assert (cause.rank, cause.type) == (1, "exception")
    assert "no_such_module" in cause.message


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_signal_from_outside_is_an_interruption(cluster, number):
    job = start(cluster, *trainer(cluster, "--until=stop"), RANK=0)
    cluster.wait_for_training(1)

    job.process.send_signal(number)
    job.wait()

    report = cluster.report()
    assert (report.job.outcome, report.job.failures_by_category) == ("interrupted", {})
    assert (report.cycles[-1].cause.signal, report.cycles[-1].victims) == (number.name, [])


def test_a_job_that_outlasts_a_sigterm_says_where_its_summary_is_to_be_had(cluster):
    deaf = f"trap : TERM; RANK=0 {shell(*trainer(cluster, '--until=stop'))}"
    job = start(cluster, "sh", "-c", deaf)
    cluster.wait_for_training(1)

    job.process.send_signal(signal.SIGTERM)

    job.wait_for_output(f"with where to resume: ft-profile report {cluster.profile}\n")
    assert SUMMARY not in job.output
    cluster.release()
    job.wait()


def test_a_stall_is_logged_with_its_rank(cluster):
    jobs = tasks(cluster, *trainer(cluster, "--until=stop"), FT_PROFILING_HANG_S=1)
    cluster.wait_for_training(2)

    cluster.cue(1, "hang")

    wait_until(lambda: any("wait_for_data" in job.output for job in jobs), "the stall's stacks")
    cluster.wait_for_report(lambda report: report.nodes[0].state == "stalled")
    for job in jobs:
        job.process.terminate()
        job.wait()


@pytest.mark.skipif(OLD_TORCH, reason="this torchrun loads no plug-in")
def test_around_torchrun_each_event_is_recorded_once(cluster):
    program = cluster.trainer("--annotate", "--fault=1:3:raise:boom", "--until=stop")
    job = start(cluster, *TORCHRUN, *cluster.alone(), *program)
    cluster.wait_for_training(2, since=cluster.wait_for("fault")[0]["t"])
    cluster.release()

    assert job.wait() == 0
    report = cluster.report()
    assert (len(journals(cluster)), job.output.count(SUMMARY), report.warnings) == (1, 1, [])
    assert (report.job.restarts, report.cycles[1].cause.rank) == (1, 1)
    assert report.cycles[1].phases_s["rendezvous"] > 0


@pytest.mark.skipif(OLD_TORCH, reason="this torchrun loads no plug-in")
def test_long_preparations_before_torchrun_are_no_job_of_their_own(cluster):
    prepare = shell(sys.executable, "-c", AWAITS_A_JOURNAL, cluster.profile)
    launch = shell(*TORCHRUN, *cluster.alone(), *cluster.trainer("--annotate"))
    job = run(cluster, "sh", "-c", f"{prepare} && {launch}")

    assert job.wait() == 0
    assert [path.suffix for path in cluster.profile.glob("*-*.*")] == [".jsonl"]
    assert [node.id for node in cluster.report().nodes] == [socket.gethostname()]
    assert job.output.count("Startup on") == 1


def test_a_worker_that_cannot_be_seen_is_said_to_be_so(cluster):
    hidden = run(cluster, "env", "PYTHONPATH=.", sys.executable, "-c", "pass")
    elsewhere = run(
        cluster, "env", "FT_PROFILING_WORKER_FOLDER=/no/folder", *trainer(cluster), RANK=0
    )

    assert "PYTHONPATH that was replaced" in hidden.warnings[0]
    assert "runs on another host" in elsewhere.warnings[0]
    assert elsewhere.process.returncode == 0


def test_without_the_probe_a_script_that_calls_step_is_still_seen(cluster):
    run(cluster, *trainer(cluster), RANK=0, FT_PROFILING_PROBE=0)

    assert cluster.report().nodes[0].step == 10


def test_two_commands_that_claim_one_rank_are_two_jobs_even_under_one_id(cluster):
    command = trainer(cluster, "--until=stop")
    jobs = [start(cluster, *command, RANK=0, FT_PROFILING_JOB_ID="llama") for _ in range(2)]
    cluster.wait_for_training(2)
    cluster.release()

    assert [(job.wait(), job.output.count(SUMMARY)) for job in jobs] == [(0, 1), (0, 1)]
    for name in ("llama", "llama#2"):
        report = ft_profiling.load(cluster.profile, job_id=name)
        assert (report.job.restarts, len(report.nodes)) == (0, 1)
        assert "ran at the same time" in report.warnings[0]


def test_a_run_by_hand_continues_the_job_whose_checkpoint_it_loads(cluster):
    command = launched(cluster, "alone", "--fault=0:8:SIGKILL")
    run(cluster, *command)

    second = run(cluster, *command)

    report = cluster.report()
    assert (report.job.restarts, report.goodput.redone_steps, report.warnings) == (1, 2, [])
    assert "the job succeeded; 1 restart" in second.output


def test_a_death_whose_exit_code_was_missed_still_names_its_rank(cluster):
    """As on a kernel before 6.15, when a shell or mpirun reaps the rank first."""
    program = (
        "import sys; from ft_profiling.launchers.command import deaths\n"
        "deaths.processes.exit_status = deaths._open_handle = lambda pid: None\n"
        "from ft_profiling.cli import main; main(['exec', '--', *sys.argv[1:]])"
    )
    train = shell(*trainer(cluster, "--fault=1:3:SIGKILL"))
    by_python = f"import subprocess; exit(subprocess.call({shlex.split(train)}) and 1)"
    for parent, signal_seen in (
        (["sh", "-c", f"{train}; exit 5"], None),
        ([sys.executable, "-c", by_python], "SIGKILL"),
    ):
        (cluster.state / "spent-0").unlink(missing_ok=True)
        cluster.spawn(
            sys.executable, "-c", program, *parent, RANK=1, FT_PROFILING_DIR=cluster.profile
        ).wait()

        cause = cluster.report().cycles[-1].cause
        assert (cause.rank, cause.exit_code, cause.signal) == (1, None, signal_seen)


def test_training_code_gets_the_jobs_totals(cluster):
    program = (
        "import ft_profiling, time; from ft_profiling.worker.totals import Subscription\n"
        "totals = Subscription(); ft_profiling.step(1)\n"
        "while totals.latest()['restarts'] != 0: time.sleep(0.05)"
    )

    assert run(cluster, sys.executable, "-c", program).process.returncode == 0


def run_unwatched(cluster, script):
    """The monitor stands still until the script is done, as on a host that starves it."""
    go, done = cluster.root / "go", cluster.root / "done"
    job = start(cluster, "sh", "-c", f"until [ -e go ]; do sleep 0.05; done; {script}; touch done")
    (monitor,) = wait_until(lambda: monitors(cluster))
    os.kill(monitor, signal.SIGSTOP)
    go.touch()
    try:
        wait_until(done.exists)
    finally:
        os.kill(monitor, signal.SIGCONT)
    job.wait()
    wait_until(lambda: not is_running(monitor))


def test_a_monitor_that_comes_late_tells_programs_apart(cluster):
    first, second = (shell(*trainer(cluster, f"--steps={steps}")) for steps in (5, 8))

    run_unwatched(cluster, f"RANK=0 {first} && RANK=0 {second}")

    reports = [ft_profiling.load(journal) for journal in journals(cluster)]
    found = sorted((it.nodes[0].step, it.job.outcome, it.job.restarts) for it in reports)
    assert found == [(5, "succeeded", 0), (8, "succeeded", 0)]


@pytest.mark.parametrize("fault", ["SIGKILL", "raise:boom", "exit:3"])
def test_a_monitor_that_comes_late_misses_no_restart(cluster, fault):
    train = shell(*trainer(cluster, f"--fault=0:8:{fault}", "--steps=40"))

    run_unwatched(cluster, f"until RANK=0 {train}; do :; done")

    report = cluster.report()
    _, restart = report.cycles
    assert (report.job.outcome, restart.cause.rank) == ("succeeded", 0)
    assert restart.started_at == pytest.approx(cluster.truth("fault")[0]["t"], abs=SLACK_S)


def test_a_monitor_that_comes_late_takes_no_twin_for_a_successor(cluster):
    first = shell(*trainer(cluster, "--until=stop", "--gate=3"))
    second = shell(*trainer(cluster))
    stepped = "until grep -qs step state/truth; do sleep 0.05; done"
    release = "touch state/gate-3 state/stop"

    run_unwatched(cluster, f"export RANK=0; {first} & {stepped}; {second}; {release}; wait")

    assert [report.job.restarts for report in ft_profiling.load_all(cluster.profile)] == [0, 0]
