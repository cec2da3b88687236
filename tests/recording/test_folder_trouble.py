"""Real agents whose profile folder hangs, fails or vanishes. Nothing of the job's may wait."""

import os
import shutil
import signal
import sys

import pytest

from ft_profiling import FaultToleranceProfiler, ProfilingEvent, load
from ft_profiling.recording import sink
from ft_profiling.system.processes import is_running
from tests.cluster import PROGRAMS, wait_until
from tests.faulty_fs import FaultyFolder, why_unavailable

ENDLESS = ("--until=stop", "--annotate")


@pytest.fixture
def folder(cluster):
    if why := why_unavailable():
        pytest.skip(why)
    with FaultyFolder(cluster.root) as made:
        cluster.profile = made.path / "profile"
        yield made


def restart(cluster, how="raise:boom"):
    cluster.wait_for_training(2, cluster.cue(1, how)["t"])


def assert_whole(cluster, restarts=1):
    report = cluster.wait_for_report(lambda report: report.job.outcome == "succeeded")
    causes = [(cycle.cause.rank, cycle.cause.message) for cycle in report.cycles[1:]]
    assert causes == [(1, "RuntimeError: boom")] * restarts
    assert {cycle.ended_by for cycle in report.cycles} == {"step"}
    assert report.nodes[0].step == cluster.truth("step", rank=0)[-1]["step"]
    assert report.warnings == []


@pytest.mark.parametrize("how", ["hang", "EIO"])
@pytest.mark.parametrize("begins", ["before the start", "in mid-job"])
def test_trouble_to_the_end_holds_up_neither_restart_nor_exit(cluster, folder, how, begins):
    if begins == "before the start":
        folder.fail(how)
    agent = cluster.start(*cluster.trainer(*ENDLESS), FT_PROFILING_EXPORT="onelogger")
    cluster.wait_for_training(2)
    if begins == "in mid-job":
        wait_until(lambda: len(list(folder.backing.glob("*/*"))) == 3, "all three files")
        folder.fail(how)
    restart(cluster)
    cluster.release()

    assert agent.wait() == 0
    assert "the job succeeded; 1 restart" in agent.output
    assert agent.output.count("Cannot write to") == 1
    folder.mend()
    assert_whole(cluster)
    wait_until(lambda: not cluster.sidecars(), "our own processes to end")


def test_a_fork_does_not_wait_for_the_folder(cluster, folder):
    program = [PROGRAMS / "launcher.py", "install", "fork", "--", cluster.state, *ENDLESS]
    agent = cluster.spawn(sys.executable, *program, FT_PROFILING_DIR=cluster.profile)
    cluster.wait_for_training(2)
    wait_until(lambda: list(folder.backing.glob("*/*.pulse")), "the pulse")
    folder.fail("hang")
    restart(cluster)
    folder.mend()
    cluster.release()

    assert agent.wait() == 0
    assert_whole(cluster)


def test_a_node_goes_on_recording_after_an_error_and_is_not_taken_for_lost(cluster, folder):
    a, b = (cluster.node(name, *cluster.trainer(*ENDLESS)) for name in "AB")
    cluster.wait_for_training(2)
    folder.fail("EIO")
    a.wait_for_output("Cannot write to"), b.wait_for_output("Cannot write to")
    folder.mend()
    a.wait_for_output("is whole again"), b.wait_for_output("is whole again")
    restart(cluster)
    cluster.release()

    assert (a.wait(), b.wait()) == (0, 0)
    assert_whole(cluster)


def test_nothing_is_written_into_a_bare_mount_point(cluster, folder):
    agent = cluster.start(*cluster.trainer(*ENDLESS))
    cluster.wait_for_report(lambda report: report.nodes[0].step)
    folder.unmount()
    restart(cluster)
    agent.wait_for_output("is not mounted")

    assert not list(folder.path.iterdir())
    folder.mount()
    cluster.release()
    assert agent.wait() == 0
    assert_whole(cluster)


def test_a_stall_is_logged_and_the_job_ends_while_peers_cannot_be_read(cluster):
    """Group rank 0 blocks for good on a peer's pulse, which is a pipe."""
    program, options = cluster.trainer(*ENDLESS), {"restarts": 0, "FT_PROFILING_HANG_S": 1}
    nodes = [cluster.node(name, *program, **options) for name in "AB"]
    cluster.wait_for_training(2)
    [pid] = [fact["pid"] for fact in cluster.truth("started", rank=0)]
    [(name, leader)] = [it for it in zip("AB", nodes, strict=True) if pid in it[1].children()]
    shutil.copy(next(cluster.profile.glob("*.jsonl")), cluster.profile / "stuck.jsonl")
    os.mkfifo(pipe := cluster.profile / "stuck.pulse")
    cluster.cue(0, "hang")
    leader.wait_for_output("in wait_for_data")
    os.kill(pid, signal.SIGSEGV)
    leader.wait()

    report = load(*cluster.profile.glob(f"{name}-*.jsonl"))
    assert (report.job.outcome, report.cycles[-1].cause.signal) == ("failed", "SIGSEGV")
    blocked = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)  # raises unless a reader still waits
    pipe.unlink()
    os.close(blocked)


@pytest.mark.parametrize("what", ["the folder", "half the journal", "the sidecar"])
def test_what_is_taken_away_in_mid_job_comes_back(cluster, what):
    agent = cluster.start(*cluster.trainer(*ENDLESS))
    cluster.wait_for_training(2)
    restart(cluster)
    cluster.wait_for_report(lambda report: report.job.restarts)
    if what == "the folder":
        cluster.profile.rename(cluster.root / "gone")
    elif what == "half the journal":
        [journal] = cluster.profile.glob("*.jsonl")
        os.truncate(journal, journal.stat().st_size // 2)
    else:
        [sidecar] = cluster.sidecars()
        os.kill(sidecar, signal.SIGKILL)
        wait_until(lambda: not is_running(sidecar))
    cluster.wait_for_report(lambda report: report.job.restarts and not report.warnings)
    restart(cluster)
    cluster.release()

    assert (agent.wait(), agent.warnings) == (0, [])
    assert_whole(cluster, restarts=2)


def test_a_signal_to_every_process_of_the_job_loses_no_record(cluster):
    agent = cluster.start(*cluster.trainer(*ENDLESS))
    cluster.wait_for_training(2)
    [sidecar] = cluster.sidecars()
    for number in (signal.SIGUSR1, signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
        os.kill(sidecar, number)
    restart(cluster)

    assert cluster.sidecars() == [sidecar]
    assert sidecar not in agent.children(), "a launcher may wait for all its children"
    agent.kill_with_workers()
    wait_until(lambda: not cluster.sidecars(), "it to end with its agent")


def test_what_is_kept_has_a_bound_and_the_rest_is_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(sink, "UNWRITTEN_LIMIT", 1000)
    (tmp_path / "profile").write_text("a file, where the folder should be")
    profiler = FaultToleranceProfiler(tmp_path / "profile")
    profiler.record_event(ProfilingEvent.WORKER_START_COMPLETED)
    for _ in range(30):
        with profiler.span("check"):
            profiler.report()
    (tmp_path / "profile").unlink()
    profiler.close()

    [journal] = tmp_path.glob("*/*.jsonl")
    kept = journal.read_text().count('"k":"span_')
    report = load(journal)
    assert 0 < kept < 20
    assert report.job.outcome == "succeeded"
    assert any(text.startswith(f"{60 - kept} record") for text in report.warnings)


def test_what_is_kept_of_a_journal_does_not_grow_while_the_journal_does_not(tmp_path):
    profiler = FaultToleranceProfiler(tmp_path, clock=lambda: 0.0)
    profiler.record_event(ProfilingEvent.WORKER_START_COMPLETED)
    profiler.report()
    kept = profiler._recorder._recording._sink._packed
    before = len(kept)

    for _ in range(20):
        profiler.report()  # each renews the pulse
    after = len(kept)
    profiler.close()

    assert 0 < before == after
