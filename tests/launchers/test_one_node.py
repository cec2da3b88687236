"""One real agent, held against what its workers say really happened."""

import re
import signal
from pathlib import Path

import pytest
from pytest import approx

from ft_profiling.system import processes
from tests.cluster import FT_PROFILE, SLACK_S, TORCHRUN, ft_profile, wait_until

SUMMARY = "Fault tolerance summary"


def test_restarts_are_timed_from_the_death_and_blamed_on_the_right_rank(cluster):
    agent = cluster.start(*cluster.trainer("--until=stop", "--sigterm-s=1.5"))
    cluster.fail_in_turn(agent, 2, ["raise:boom", "SIGKILL", "exit:137"])

    report = cluster.report()
    assert agent.process.returncode == 0
    assert [cycle.kind for cycle in report.cycles] == ["startup", "restart", "restart", "restart"]
    truth = {fault["how"]: fault for fault in cluster.truth("fault")}
    restarts = {cycle.cause.type: cycle for cycle in report.cycles[1:]}
    for how, kind in (("raise", "exception"), ("SIGKILL", "signal"), ("exit", "exit")):
        cycle, fault = restarts[kind], truth[how]
        assert (cycle.cause.rank, cycle.cause.certain, cycle.victims) == (fault["rank"], True, [])
        assert cycle.started_at == approx(fault["t"], abs=SLACK_S)
        left = min(fact["t"] for fact in cluster.truth("left") if fact["t"] > fault["t"])
        teardown = cycle.phases_s["detection"] + cycle.phases_s["termination"]
        assert cycle.started_at + teardown == approx(left, abs=SLACK_S)
        assert cycle.phases_s["termination"] >= 1.4
        assert sum(filter(None, cycle.phases_s.values())) == approx(cycle.total_s, abs=1e-5)
        assert (cycle.ended_by, cycle.phases_s["initialization"]) == ("worker_start", None)
    assert restarts["exception"].cause.message == "RuntimeError: boom"
    assert restarts["exception"].cause.exit_code == 1
    assert (restarts["signal"].cause.signal, restarts["signal"].cause.exit_code) == (
        "SIGKILL",
        None,
    )
    assert "code 137, which means SIGKILL" in agent.output
    assert agent.output.count(SUMMARY) == 1
    assert re.findall(r"Restart (\d) on", agent.output) == ["1", "2", "3"]
    assert ft_profile("report", cluster.profile).stdout.strip() in agent.output
    assert [path.suffix for path in cluster.profile.iterdir()] == [".jsonl"]


def test_a_failed_job_has_torchruns_exit_code_and_output(cluster):
    def run(start):
        for spent in cluster.state.glob("spent-*"):
            spent.unlink()
        agent = start(*cluster.trainer("--fault=0:2:exit:3", "--steps=600"))
        return agent.wait(), agent.output

    stock = run(lambda *program: cluster.spawn(*TORCHRUN, *cluster.alone(1, 0), *program))
    assert not list(cluster.root.glob("**/*.jsonl")), "installed but not asked for"
    assert "ft_profiling" not in stock[1].replace(str(Path(__file__).parents[1]), "")
    ours = run(lambda *program: cluster.start(*program, workers=1, restarts=0))

    assert ours[0] == stock[0] == 1
    for line in ("failed (exitcode: 3) local_rank: 0", "Root Cause", "ChildFailedError"):
        assert ours[1].count(line) == stock[1].count(line) > 0
    report = cluster.report()
    assert (report.job.outcome, report.cycles[-1].kind) == ("failed", "final")
    assert (report.cycles[-1].cause.exit_code, report.cycles[-1].ended_by) == (3, "job_end")
    assert report.cycles[-1].phases_s["termination"] == 0, "no worker was left to stop"
    assert [advice.id for advice in report.advice] == ["no_restarts_allowed"]
    assert SUMMARY in ours[1]


@pytest.mark.parametrize(
    ("number", "hint"), [(signal.SIGTERM, "the scheduler"), (signal.SIGHUP, "a terminal")]
)
def test_a_signal_to_the_agent_blames_no_rank_and_leaves_no_process(cluster, number, hint):
    agent = cluster.start(*cluster.trainer("--until=stop", "--annotate"))
    cluster.wait_for_training(2)
    agent.process.send_signal(number)

    assert agent.wait() == 1
    assert not any(processes.is_running(fact["pid"]) for fact in cluster.truth("started"))
    report = cluster.report()
    final = report.cycles[-1]
    assert (report.job.outcome, final.kind, final.victims) == ("interrupted", "final", [])
    assert (final.cause.type, final.cause.signal) == ("interrupted", number.name)
    assert final.cause.rank is None
    assert report.job.mean_time_between_failures_s is None
    assert hint in " ".join(agent.output.split())
    assert "SignalException" in agent.output


def test_an_agent_killed_in_mid_restart_leaves_its_story(cluster):
    agent = cluster.start(*cluster.trainer("--until=stop", "--sigterm-s=25"))
    cluster.wait_for_training(2)
    cluster.cue(1, "exit:7")
    live = cluster.wait_for_report(lambda report: len(report.cycles) == 2)
    assert (live.job.outcome, live.nodes[0].state) == ("running", "restarting")
    agent.kill_with_workers()
    [journal] = cluster.profile.glob("*.jsonl")
    with journal.open("a") as file:
        file.write('{"t":17981')

    report = cluster.report()
    cycle = report.cycles[1]
    assert (report.job.outcome, report.nodes[0].state) == ("unknown", "lost")
    assert (cycle.kind, cycle.ended_by, cycle.cause.rank, cycle.cause.exit_code) == (
        "restart",
        None,
        1,
        7,
    )
    assert cycle.phases_s["termination"] is not None
    assert cycle.phases_s["rendezvous"] is None
    assert any("cut or damaged" in warning for warning in report.warnings)


def test_sigterm_before_any_worker_kills_the_agent_and_leaves_the_journal(cluster):
    agent = cluster.node("A", *cluster.trainer())
    wait_until(lambda: list(cluster.profile.glob("*.pulse")))
    agent.process.terminate()

    assert agent.wait() == -signal.SIGTERM
    report = cluster.report()
    assert (report.job.outcome, [cycle.kind for cycle in report.cycles]) == ("unknown", ["startup"])
    assert report.cycles[0].phases_s["rendezvous"] is not None


def test_an_unwritable_folder_and_bad_settings_cost_one_warning_each(cluster):
    cluster.profile.write_text("a file, where the folder should be")
    settings = {"FT_PROFILING_HANG_S": "soon", "FT_PROFILING_PROBE": "yes"}
    agent = cluster.run(*cluster.trainer("--fault=0:2:raise"), workers=1, **settings)

    assert agent.process.returncode == 0
    for text in ("Cannot write to", "FT_PROFILING_HANG_S='soon'", "FT_PROFILING_PROBE='yes'"):
        assert agent.output.count(text) == 1
    assert len(agent.warnings) == 3
    assert f"{SUMMARY}: the job succeeded; 1 restart" in agent.output


def test_status_follows_a_live_job_and_never_shows_a_killed_agent_as_running(cluster):
    agent = cluster.start(*cluster.trainer("--until=stop", "--annotate"), FT_PROFILING_NODE_ID="n1")
    cluster.wait_for_report(lambda report: (report.nodes[0].step or 0) > 5)
    assert ft_profile("status", cluster.profile).stdout.splitlines()[-1].split()[:2] == [
        "n1",
        "running",
    ]
    watch = cluster.spawn(*FT_PROFILE, "status", cluster.profile, "--watch")
    watch.wait_for_output("running")
    agent.kill_with_workers()

    assert "running" not in ft_profile("status", cluster.profile).stdout
    assert watch.wait() == 0
    assert watch.output.splitlines()[-1].split()[:2] == ["n1", "lost"]
