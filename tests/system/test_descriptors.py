"""File descriptors are the job's first."""

import itertools
import os
import sys
import tempfile
from pathlib import Path

import pytest

from tests.cluster import PROGRAMS, TORCHRUN, TRAINER, wait_until


def start(cluster, *program, workers, limit=None, **env):
    flags = ["--master-addr=127.0.0.1", f"--master-port={cluster.port}", "--max-restarts=1"]
    flags += [f"--nproc-per-node={workers}", "--redirects=3"]
    limited = ["sh", "-c", f'ulimit -n {limit}; exec "$@"', "sh"] if limit else []
    return cluster.spawn(*limited, *TORCHRUN, *flags, *program, **env)


def held_by(agent):
    """The least of several looks, since some are open for a moment only."""
    return min(len(os.listdir(f"/proc/{agent.process.pid}/fd")) for _ in range(200))


def test_an_agent_of_eight_ranks_holds_one_more_than_without_us(cluster):
    held = []
    for count, env in enumerate(({}, {"FT_PROFILING_DIR": cluster.profile}), 1):
        program = cluster.trainer("--until=stop", "--annotate", "--save-every=1000000")
        agent = start(cluster, *program, workers=8, **env)
        cluster.wait_for("step", 8 * count, step=2)
        if env:
            cluster.wait_for_report(lambda report: report.nodes[0].step)
        held.append(held_by(agent))
        agent.kill_with_workers()

    assert held[1] == held[0] + 1


@pytest.mark.heavy
def test_a_job_that_just_fits_its_limit_runs_and_is_recorded(cluster):
    def run(limit, **env):
        # A state of its own, since an agent that runs out leaves workers behind.
        state = tempfile.mkdtemp(dir=cluster.root)
        program = [
            TRAINER,
            state,
            "--annotate",
            "--together",
            "--steps=60",
            "--fault=0:3:raise:boom",
        ]
        agent = start(cluster, *program, workers=4, limit=limit, **env)
        agent.wait()
        for restart, rank in itertools.product(range(2), range(4)):  # lets those finish
            Path(state, f"attempt-{restart}-{rank}").touch()
        return agent

    agent = start(cluster, *cluster.trainer("--until=stop"), workers=4)
    cluster.wait_for_training(4)
    steady = held_by(agent)
    agent.kill_with_workers()
    least = next(n for n in range(steady + 2, steady + 20) if run(n).process.returncode == 0)
    agent = run(least, FT_PROFILING_DIR=cluster.profile)

    assert agent.process.returncode == 0
    assert "the job needs the last free file descriptors" in agent.warnings[0]
    report = cluster.report()
    assert (report.job.outcome, report.nodes[0].step) == ("succeeded", 60)
    assert [cycle.cause.message for cycle in report.cycles[1:]] == ["RuntimeError: boom"]


def test_we_give_ours_up_when_the_job_runs_short_and_go_on_afterwards(cluster):
    program = [PROGRAMS / "oddities.py", "launcher_that_runs_short", cluster.profile]
    launcher = cluster.spawn(sys.executable, *program)

    assert launcher.wait() == 0
    assert cluster.report().job.restarts == 1
    wait_until(lambda: not cluster.sidecars())
