"""Real launchers, with a crash and a hang each."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.cluster import SLACK_S
from tests.launchers.command.jobs import (
    LAUNCHED,
    SUMMARY,
    WITH_OUR_COMMANDS,
    exec_words,
    launched,
    run,
    usual_settings,
)

BIN = Path(sys.executable).parent
MPIRUN = ["mpirun", "--oversubscribe", "--bind-to", "none", "-np", "2"]
ON_LOOPBACK = {
    "OMPI_ALLOW_RUN_AS_ROOT": 1,
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
    "OMPI_MCA_oob_tcp_if_include": "lo",
}
needs_mpirun = pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")


def script(style):
    return lambda cluster, *options: run(cluster, *launched(cluster, style, *options))


def around_mpirun(cluster, *options):
    return run(cluster, *MPIRUN, *launched(cluster, "task", *options), **ON_LOOPBACK)


def inside_mpirun(cluster, *options):
    command = [*MPIRUN, *exec_words(cluster), *launched(cluster, "task", *options)]
    job = cluster.spawn(*command, **usual_settings(cluster), **ON_LOOPBACK)
    job.wait()
    return job


def deepspeed(cluster, *options):
    flags = ["--include=localhost:0,1", "--master_addr=127.0.0.1", f"--master_port={cluster.port}"]
    program = [LAUNCHED, "deepspeed", cluster.state, *options]
    two_cpus = {"DS_ACCELERATOR": "cpu", "LOCAL_SIZE": 2, "PATH": WITH_OUR_COMMANDS}
    job = run(cluster, BIN / "deepspeed", *flags, *program, **two_cpus)
    for left_behind in Path("/dev/shm").glob(f"deepspeed_*_127.0.0.1_{cluster.port}_*"):
        left_behind.unlink()
    return job


def accelerate(cluster, *options):
    """With --multi_gpu it runs torchrun's agent in its own process."""
    flags = ["--multi_gpu", "--num_processes=2", f"--main_process_port={cluster.port}"]
    program = [LAUNCHED, "accelerate", cluster.state, *options]
    return run(cluster, BIN / "accelerate", "launch", *flags, *program)


def heavy(launch, name, *marks):
    return pytest.param(launch, id=name, marks=[pytest.mark.heavy, *marks])


HEAVY = [
    heavy(around_mpirun, "around-mpirun", needs_mpirun),
    heavy(script("lightning"), "lightning"),
    heavy(deepspeed, "deepspeed"),
    heavy(accelerate, "accelerate"),
]
SPAWN, FORK = pytest.param(script("spawn"), id="spawn"), pytest.param(script("fork"), id="fork")
INSIDE_MPIRUN = pytest.param(inside_mpirun, id="inside-mpirun", marks=needs_mpirun)


def the_one_failure(cluster, job):
    report = cluster.report()
    assert job.output.count(SUMMARY) == 1
    assert not job.warnings
    assert not [text for text in report.warnings if "checkpoint" not in text]
    assert (report.job.outcome, report.job.world_size, len(report.nodes)) == ("failed", 2, 1)
    startup, final = report.cycles
    assert (startup.ended_by, final.kind) == ("step", "final")
    assert startup.initialization_s["process_group"] > 0
    return final


@pytest.mark.parametrize("launch", [SPAWN, heavy(inside_mpirun, "inside", needs_mpirun), *HEAVY])
def test_the_rank_that_raised_is_named(cluster, launch):
    job = launch(cluster, "--fault=1:7:raise:boom")

    final = the_one_failure(cluster, job)
    assert job.process.returncode != 0
    assert (final.cause.rank, final.cause.certain) == (1, True)
    assert final.cause.message == "RuntimeError: boom"
    assert final.started_at == pytest.approx(cluster.truth("fault")[0]["t"], abs=SLACK_S)


@pytest.mark.parametrize("launch", [heavy(script("spawn"), "spawn"), INSIDE_MPIRUN, *HEAVY[1:]])
def test_the_rank_that_was_killed_is_named(cluster, launch):
    cause = the_one_failure(cluster, launch(cluster, "--fault=1:7:SIGKILL")).cause

    assert (cause.rank, cause.signal, cause.certain) == (1, "SIGKILL", True)


@pytest.mark.parametrize(
    "launch",
    [FORK, heavy(script("spawn"), "spawn"), heavy(inside_mpirun, "inside", needs_mpirun), *HEAVY],
)
def test_the_rank_that_hung_is_named(cluster, launch):
    job = launch(cluster, "--fault=1:7:hang:25", "--timeout-s=6")

    cause = cluster.report().cycles[-1].cause
    assert (cause.type, cause.rank, cause.certain) == ("hang", 1, True)
    assert "wait_for_data" in cause.traceback
    assert job.output.count(SUMMARY) == 1
