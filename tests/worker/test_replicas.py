"""torchft's replica groups, against their own record of what happened."""

import statistics
import sys
from pathlib import Path

import pytest
from pytest import approx

from tests.cluster import FT_PROFILE, PROGRAMS, ft_profile
from tests.launchers.command.jobs import exec_words

TORCHFT = Path(sys.prefix, "torchft")


def run_replicas(cluster, how, launcher, killed=0):
    if launcher == "exec":
        command = [*exec_words(cluster), sys.executable]
    else:
        command = [*FT_PROFILE, "run", "--profile-dir", cluster.profile, *cluster.alone(workers=1)]
    words = sys.executable, PROGRAMS / "replicas.py", "job", cluster.state, how, *command
    job = cluster.spawn("unshare", "-rn", *words, PYTHONPATH=TORCHFT, KILLED=killed)
    assert job.wait() == 0, job.output
    return job


def true_cost(cluster, killed):
    """How long the replica was away, the survivors' pause, and for how long they trained alone."""
    (fault,) = cluster.truth("fault")
    own = cluster.truth("step", replica=killed)
    left = max(step["step"] for step in own if step["t"] < fault["t"])
    back = next(step for step in own if step["t"] > fault["t"])
    at = {step["step"]: step["t"] for step in cluster.truth("step", replica=(killed + 1) % 3)}
    took = {step: at[step] - at[step - 1] for step in at if step - 1 in at}
    usual = statistics.median(took.values())
    pause = took[left + 1] + took[back["step"]] - 2 * usual
    return back["t"] - fault["t"], pause, back["t"] - fault["t"] - pause


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("how", "launcher", "killed"),
    [("ddp", "exec", 0), ("discarding", "run", 1), ("localsgd", "run", 0), ("diloco", "exec", 2)],
)
def test_a_replica_that_is_killed_and_heals_is_one_restart_of_one_job(
    cluster, how, launcher, killed
):
    job = run_replicas(cluster, how, launcher, killed)

    report, (away, pause, alone) = cluster.report(), true_cost(cluster, killed)
    _, restart = report.cycles
    last_step = cluster.truth("step")[-1]["step"]
    assert (report.job.outcome, report.job.world_size, report.job.step) == (
        "succeeded",
        3,
        last_step,
    )
    assert (restart.recovery, restart.cause.signal) == ("replica", "SIGKILL")
    assert restart.total_s == approx(away, abs=0.3)
    assert all(restart.initialization_s[part] for part in ("import_torch", "quorum", "transfer"))
    shares = report.goodput.seconds
    assert shares["restart"] == approx(pause, abs=0.3)
    assert shares["degraded"] == approx(alone / 3, abs=0.3 + shares["stalled"])
    assert restart.lost_s == approx(shares["restart"] + shares["degraded"], abs=1e-3)
    assert (report.goodput.redone_steps, report.warnings) == (0, [])
    assert bool(cluster.truth("discarded")) >= (how == "discarding")
    assert "the job succeeded; 1 restart" in job.output
    assert "the job failed" not in job.output
    assert ft_profile("jobs", cluster.profile, "--format=csv").stdout.count("succeeded") == 1
