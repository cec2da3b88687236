"""Each way in, each kind of entry point and each back end, on real agents."""

import json
import sys

import pytest
from pytest import approx

from tests.cluster import FT_PROFILE, OLD_TORCH, PROGRAMS, SLACK_S, TORCHRUN, wait_until
from tests.launchers.command.jobs import start

SUMMARY = "Fault tolerance summary"
LAUNCHER = PROGRAMS / "launcher.py"
FAULT = ["--fault=1:4:exit:5", "--steps=60", "--together", "--annotate", "--sigterm-s=1"]


def check_one_restart(cluster, agent):
    assert agent.wait() == 0
    report = cluster.report()
    [fault], [left] = cluster.truth("fault"), cluster.truth("left")
    assert [cycle.kind for cycle in report.cycles] == ["startup", "restart"]
    restart = report.cycles[1]
    assert (restart.cause.type, restart.cause.rank, restart.cause.exit_code) == ("exit", 1, 5)
    assert (restart.victims, restart.ended_by, report.job.outcome) == ([], "step", "succeeded")
    assert restart.started_at == approx(fault["t"], abs=SLACK_S)
    teardown = restart.phases_s["detection"] + restart.phases_s["termination"]
    assert restart.started_at + teardown == approx(left["t"], abs=SLACK_S)
    assert report.warnings == []
    assert agent.output.count(SUMMARY) == 1
    [journal] = cluster.profile.glob("*.jsonl")
    kinds = [json.loads(line).get("k") for line in journal.read_text().splitlines()]
    assert (kinds.count("failure_detected"), kinds.count("rendezvous_started")) == (1, 2)
    return report


def launcher(cluster, *how, **env):
    command = [sys.executable, PROGRAMS / "launcher.py", *how, "--", cluster.state, *FAULT]
    return cluster.spawn(*command, **env)


def test_stock_torchrun_with_only_the_folder_set(cluster):
    command = [*TORCHRUN, *cluster.alone(), *cluster.trainer(*FAULT)]
    check_one_restart(cluster, cluster.spawn(*command, FT_PROFILING_DIR=cluster.profile))


def test_two_ways_at_once_on_the_static_back_end(cluster):
    static = ["--master-addr=127.0.0.1", f"--master-port={cluster.port}", "--nproc-per-node=2"]
    ours = ["--max-restarts=1", f"--profile-dir={cluster.profile}"]
    command = [*FT_PROFILE, "run", *static, *ours, *cluster.trainer(*FAULT)]
    agent = cluster.spawn(*command, FT_PROFILING_DIR=cluster.root / "overridden")
    startup, restart = check_one_restart(cluster, agent).cycles
    assert restart.round is None
    assert startup.launcher_s.keys() == {"launcher_import_torch", "launcher_start"}
    assert not (cluster.root / "overridden").exists()


@pytest.mark.parametrize("start_method", ["spawn", "fork"])
def test_install_with_a_function_as_the_entry_point(cluster, start_method):
    cluster.profile = cluster.root / "ft-profile"
    report = check_one_restart(cluster, launcher(cluster, "install", start_method))
    assert report.cycles[0].spans_s.keys() == {"launcher_start", "health_check"}


def test_instrument_on_an_agent_with_a_handler_of_its_own(cluster):
    cluster.profile = cluster.root / "ft-profile"
    check_one_restart(cluster, launcher(cluster, "instrument", "own_handler"))


def test_install_and_instrument_together(cluster):
    agent = launcher(cluster, "install", "instrument", FT_PROFILING_DIR=cluster.profile)
    check_one_restart(cluster, agent)


@pytest.mark.skipif(OLD_TORCH, reason="this torch loads no plug-in")
def test_a_subclass_with_its_own_run_and_handler_is_reached_by_the_folder_alone(cluster):
    check_one_restart(cluster, launcher(cluster, "subclass", FT_PROFILING_DIR=cluster.profile))


def check_the_workers_alone(cluster, agent):
    assert agent.wait() == 0
    report, [fault] = cluster.report(), cluster.truth("fault")
    _, restart = report.cycles
    assert (report.job.outcome, restart.cause.rank, restart.cause.exit_code) == ("succeeded", 1, 5)
    assert restart.started_at == approx(fault["t"], abs=SLACK_S)
    assert (restart.phases_s["rendezvous"], restart.ended_by) == (None, "step")
    assert (len(list(cluster.profile.glob("*.jsonl"))), agent.output.count(SUMMARY)) == (1, 1)
    return report


def test_a_launcher_without_an_agent_has_its_workers_watched(cluster):
    agent = launcher(cluster, "install", "no_agent", FT_PROFILING_DIR=cluster.profile)

    [warning] = check_the_workers_alone(cluster, agent).warnings
    assert "rendezvous, its own errors and the signals that it gets are not seen" in warning


def test_exec_stands_back_only_for_an_agent_that_does_run(cluster):
    program = [LAUNCHER, "install", "no_agent", "popen", "--", cluster.state, *FAULT]
    agent = start(cluster, sys.executable, *program)

    assert check_the_workers_alone(cluster, agent).job.launcher == "exec"
    assert "only its workers were watched" in agent.warnings[0]


def test_an_agent_that_is_not_as_expected_runs_with_one_warning(cluster):
    agent = launcher(cluster, "install", "strange_context", FT_PROFILING_DIR=cluster.profile)

    assert agent.wait() == 0
    assert len(agent.warnings) == 1
    assert "torchelastic is not as expected" in agent.output
    restart = cluster.report().cycles[1]
    assert (restart.kind, restart.phases_s["termination"]) == ("restart", None)


def test_the_error_file_of_record_gives_the_exception_without_the_probe(cluster):
    cluster.run(PROGRAMS / "oddities.py", "recorded", restarts=0, workers=1, FT_PROFILING_PROBE=0)

    cause = cluster.report().cycles[-1].cause
    assert (cause.type, cause.message) == ("exception", "KeyError: 'no probe: True'")
    assert "in recorded" in cause.traceback


def test_a_store_that_nobody_hosts(cluster):
    agent = cluster.node("B", *cluster.trainer(), conf="read_timeout=2")

    assert agent.wait() == 1
    startup, final = cluster.report().cycles
    assert startup.phases_s["rendezvous"] >= 1
    assert (startup.phases_s["worker_start"], startup.ended_by) == (None, "failure")
    assert final.cause.type == "agent_error"
    assert "RendezvousConnectionError" in final.cause.message
    assert "No worker ever started" in agent.output


@pytest.mark.parametrize("exporter", ["otlp", "onelogger"])
def test_an_agent_that_forks_imports_no_exporter_and_so_holds_no_module_lock(cluster, exporter):
    """The library's import never ends, and the forked workers import that same module."""
    library = {"otlp": "opentelemetry", "onelogger": "nv_one_logger"}[exporter]
    (cluster.root / f"{library}.py").write_text(
        "import os, time\n"
        "if 'RANK' not in os.environ:\n"
        "    open('importing', 'w').close()\n"
        "    time.sleep(600)\n"
    )
    program = [LAUNCHER, "install", "fork", "--", cluster.state, "--until=stop"]
    settings = {"FT_PROFILING_DIR": cluster.profile, "FT_PROFILING_EXPORT": exporter}
    agent = cluster.spawn(
        sys.executable, *program, f"--import={library}", PYTHONPATH=cluster.root, **settings
    )
    wait_until((cluster.root / "importing").exists, "the import")
    cluster.fail_in_turn(agent, 2, ["exit:1"])

    assert cluster.report().job.restarts == 1
    wait_until(lambda: not cluster.sidecars(), "our own processes to end")


def test_a_part_of_ours_that_fails_once_is_tried_again_and_fails_alone(cluster):
    program = [LAUNCHER, "install", "faulty_tickers", "spawn", "--", cluster.state, "--annotate"]
    agent = cluster.spawn(
        sys.executable, *program, "--until=stop", FT_PROFILING_DIR=cluster.profile
    )
    cluster.wait_for_report(lambda report: (report.nodes[0].step or 0) > 20)
    cluster.fail_in_turn(agent, 2, ["exit:3"])

    assert [cycle.cause.exit_code for cycle in cluster.report().cycles[1:]] == [3]
    assert sorted(text.rpartition(": ")[2] for text in agent.warnings) == ["always", "once"]
