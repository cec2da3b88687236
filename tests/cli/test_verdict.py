"""`ft-profile verdict`: its output, and its wait for peers."""

import json
import socket
import threading

import pytest

from ft_profiling import FaultToleranceProfiler, ProfilingEvent
from ft_profiling.cli import main
from ft_profiling.sources import asking
from ft_profiling.sources.follower import Follower
from ft_profiling.sources.status import load_status
from tests.analysis.test_verdict import ECC, IMPORT, KILLED, launch, raised
from tests.cluster import wait_until
from tests.kubernetes.jobs import LOST_PEER
from tests.replay import Node


@pytest.mark.parametrize(
    ("how", "code", "first_line"),
    [(KILLED, 10, "restart"), (raised(ECC), 11, "exclude n1"), (raised(IMPORT), 12, "stop")],
)
def test_the_exit_code_and_both_formats(tmp_path, capsys, how, code, first_line):
    job = launch(tmp_path, 0, ((), how)).to_dict()["job"]

    assert main(["verdict", str(tmp_path)]) == code
    assert capsys.readouterr().out == f"{first_line}\n{job['verdict']['why']}\n"
    assert main(["verdict", str(tmp_path), "--job", "job", "--format", "json"]) == code
    assert json.loads(capsys.readouterr().out) == job["verdict"]


def test_a_job_that_succeeded_and_one_that_is_not_there(tmp_path):
    Node(tmp_path).start(0, 1, 2).close(3)

    assert main(["verdict", str(tmp_path)]) == 0
    assert main(["verdict", str(tmp_path), "--job", "other"]) == 2


def test_of_jobs_that_ran_side_by_side_none_is_guessed_at(tmp_path, capsys):
    Node(tmp_path, job_id="large").start(0, 1, 2).close(100, "failed")
    Node(tmp_path, "b", start=50, job_id="small").start(50, 51, 52).close(53)

    assert main(["verdict", str(tmp_path)]) == 2
    assert "--job: small, large" in capsys.readouterr().err
    assert main(["verdict", str(tmp_path), "--job", "large"]) == 10
    assert load_status(str(tmp_path), Follower(), "large").analysis.job.id == "large"


@pytest.fixture
def pods(tmp_path):
    """Two live agents that train."""
    made = [FaultToleranceProfiler(tmp_path, "job", name) for name in "ab"]
    for rank, profiler in enumerate(made):
        for event in list(ProfilingEvent)[2:]:
            profiler.record_event(event, group_rank=rank, round=0, world_size=2)
        profiler.record_step(1)
        profiler.report()
    yield made
    for profiler in made:
        profiler.close("failed")


def fail(profiler, rank, message):
    profiler.record_event(ProfilingEvent.FAILURE_DETECTED, failed_rank=rank, message=message)
    profiler.record_event(ProfilingEvent.WORKER_TERMINATED)
    profiler.close("failed")


@pytest.fixture
def readings(monkeypatch):
    """Counts the times that the folder is read."""
    count, read_paths = [], asking.read_paths
    monkeypatch.setattr(asking, "read_paths", lambda *given: count.append(1) or read_paths(*given))
    return count


def test_a_job_that_trains_is_answered_at_once(tmp_path, pods, readings):
    assert (main(["verdict", str(tmp_path)]), len(readings)) == (13, 1)


def test_a_victim_that_asks_first_gets_the_culprits_verdict(tmp_path, pods, readings):
    fail(pods[1], 1, LOST_PEER)
    codes = []
    asker = threading.Thread(target=lambda: codes.append(main(["verdict", str(tmp_path)])))
    asker.start()
    wait_until(lambda: len(readings) > 1, "it to wait")
    fail(pods[0], 0, ECC)
    asker.join()

    assert codes == [11]


def test_a_peer_that_never_ends_holds_up_no_pod_and_ends_nobody_elses_job(
    tmp_path, pods, monkeypatch
):
    monkeypatch.setattr(asking, "PATIENCE_S", 0.5)
    fail(pods[1], 1, ECC)

    assert main(["verdict", str(tmp_path)]) == 11
    monkeypatch.setattr(socket, "gethostname", lambda: "login")
    assert main(["verdict", str(tmp_path)]) == 13
