"""Profilers that were given no group rank: one of a job's acts as group rank 0 would."""

import sys
import time
from concurrent.futures import Future

import pytest

from ft_profiling.journal.reader import read_journal
from ft_profiling.recording.election import Election
from tests.cluster import PROGRAMS
from tests.exporters.collectors import Sink
from tests.replay import Node


@pytest.fixture
def sink(monkeypatch):
    with Sink() as made:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", made.url)
        import ft_profiling.exporters.otlp.sdk  # noqa: F401  before a replay's exit needs it

        yield made


def launch(cluster, sink, name, restarts, job="job"):
    program = [PROGRAMS / "oddities.py", "unranked_launcher", cluster.state, restarts]
    settings = {"FT_PROFILING_NODE_ID": name, "FT_PROFILING_JOB_ID": job}
    settings |= {"FT_PROFILING_DIR": cluster.profile, "OTEL_EXPORTER_OTLP_ENDPOINT": sink.url}
    return cluster.spawn(sys.executable, *program, **settings)


def shows_life_after(cluster, name, moment):
    histories = (read_journal(path)[0] for path in cluster.profile.glob("*.jsonl"))
    return any(it.id == name and it.last_seen - it.presumed_s > moment + 1 for it in histories)


def test_one_of_several_processes_sums_up_and_counts_the_restarts(cluster, sink):
    launchers = [launch(cluster, sink, f"n{index}", 2) for index in range(4)]
    for launcher in launchers:
        launcher.wait_for_output("Startup on")
    cluster.release("restart-0"), cluster.release("restart-1")
    cluster.wait_for_report(lambda report: len(sink.cycles()) == 4 * 3)
    cluster.release()

    assert [launcher.wait() for launcher in launchers] == [0] * 4
    assert sum("4 nodes" in launcher.output for launcher in launchers) == 1
    assert sink.restarts() == 2


def test_another_takes_over_from_one_that_was_killed(cluster, sink):
    first = launch(cluster, sink, "first", 1)
    cluster.wait_for_report(lambda report: list(cluster.profile.glob("*.leader")))
    others = [launch(cluster, sink, name, 1) for name in "ab"]
    for launcher in others:
        launcher.wait_for_output("Startup on")
    began = time.time()
    # Or its last sign of life is older than the others, which then look like its requeue.
    cluster.wait_for_report(lambda report: shows_life_after(cluster, "first", began))
    first.kill_with_workers()
    cluster.release("restart-0")
    cluster.wait_for_report(lambda report: sink.restarts())
    cluster.release()

    assert [launcher.wait() for launcher in others] == [0, 0]
    assert sum("3 nodes" in launcher.output for launcher in others) == 1
    assert sink.restarts() == 1


@pytest.mark.parametrize("order", [1, -1])
def test_the_one_that_ends_first_does_not_pass_the_lead_on(tmp_path, sink, caplog, order):
    nodes = [Node(tmp_path, f"n{index}").start(0, 1, 2).steps([1], 3, 1) for index in range(8)]
    for node in nodes:
        node.fail(5, 6).start(6, 7, 8).steps([2], 9, 1).vanish()
    for node in nodes[::order]:
        node.close(20)

    assert sum("8 nodes" in message for message in caplog.messages) == 1
    assert sink.restarts() == 1


def test_jobs_in_one_folder_each_have_their_own(tmp_path, sink):
    for job in ("one", "two"):
        Node(tmp_path, job_id=job).start(0, 1, 2).fail(5, 6).start(6, 7, 8).close(20)

    assert sink.restarts() == 2


def test_a_claim_that_is_slow_to_be_answered_does_not_swallow_the_next(tmp_path):
    class Slow:
        def submit(self, *task):
            answers.append(Future())
            return answers[-1]

    answers = []
    Node(tmp_path).start(0, 1, 2).close(3)
    [node] = read_journal(*tmp_path.glob("*.jsonl"))
    election = Election(tmp_path / "a.jsonl", Slow(), replay=False)
    election.stand(node)
    election.stand(node)

    answers[0].set_result(None)
    assert election.leads_after is None
    answers[1].set_result(7.0)
    assert election.leads_after == 7.0
