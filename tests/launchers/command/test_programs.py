"""Commands in which several Pythons train: helpers, sweeps, and notebooks."""

import json
import os
import shlex
import signal
import subprocess
import sys

import pytest

import ft_profiling
from tests.cluster import wait_until
from tests.launchers.command.jobs import (
    SUMMARY,
    WITH_OUR_COMMANDS,
    exec_words,
    monitors,
    run,
    start,
)

PYTHON = shlex.quote(sys.executable)
TRAIN = """
import os, sys, time, ft_profiling
name, fails_at = sys.argv[1], int(os.environ.get("FAILS_AT", sys.argv[2]))
for step in range(1, 9):
    if step == fails_at:
        raise ValueError(name)
    while step == 3 and not all(map(os.path.exists, sys.argv[3:])):
        time.sleep(0.01)
    time.sleep(0.02)
    ft_profiling.step(step)
    open(name, "w").close()
"""
WITH_HELPERS = """
import subprocess, sys, time, ft_profiling
for step in range(1, 30):
    if str(step) in sys.argv:
        subprocess.run([sys.executable, "train.py", "helper", "0"])
        time.sleep(0.6)
    time.sleep(0.02)
    ft_profiling.step(step)
raise ValueError("the trainer")
"""
TRAINS = "for step in range(1, 6): time.sleep(0.02); ft_profiling.step(step)\n"
CELLS = ["import ft_profiling, time", TRAINS, "1 / 0", TRAINS.replace("1, 6", "6, 9")]


@pytest.fixture(autouse=True)
def _scripts(cluster):
    (cluster.root / "train.py").write_text(TRAIN)
    (cluster.root / "with_helpers.py").write_text(WITH_HELPERS)


def jobs(cluster):
    found = []
    for report in ft_profiling.load_all(cluster.profile):
        job = report.job
        found.append((job.outcome, job.restarts, job.step, job.end_cause and job.end_cause.message))
    return found


def test_helpers_that_step_are_no_jobs_and_do_not_end_their_trainers(cluster):
    job = run(cluster, sys.executable, "with_helpers.py", "5", "10")

    assert jobs(cluster) == [("failed", 0, 29, "ValueError: the trainer")]
    assert job.output.count(SUMMARY) == 1


def test_a_helper_that_steps_before_its_trainer_does_is_not_taken_for_it(cluster):
    run(cluster, sys.executable, "with_helpers.py", "1")

    assert jobs(cluster).count(("failed", 0, 29, "ValueError: the trainer")) == 1


@pytest.mark.parametrize(
    "command",
    [
        "{0} a 0 b & {0} b 6 a & wait",
        "{0} b 6 a & {0} a 0 b & wait",
        "{0} a 0 b done & {0} b 6 a; touch done; wait; exit 1",
    ],
)
def test_programs_side_by_side_are_jobs_of_their_own(cluster, command):
    job = run(cluster, "sh", "-c", command.format(f"{PYTHON} train.py"))

    assert sorted(jobs(cluster)) == [("failed", 0, 5, "ValueError: b"), ("succeeded", 0, 8, None)]
    assert (job.output.count(SUMMARY), job.warnings) == (2, [])


@pytest.mark.parametrize(
    ("trial", "fails_at", "step"),
    [("{0} trial $n", 4, 3), ("FAILS_AT=$n {0} trial 0", 4, 3), ("{0} trial $n", 1, None)],
    ids=["by-argument", "by-variable", "before-its-first-step"],
)
def test_a_sweeps_failed_trial_is_a_job_of_its_own(cluster, trial, fails_at, step):
    command = trial.format(f"{PYTHON} train.py")
    run(cluster, "sh", "-c", f"for n in 0 {fails_at} 9; do {command} || code=1; done; exit $code")

    good = ("succeeded", 0, 8, None)
    assert jobs(cluster) == [good, ("failed", 0, step, "ValueError: trial"), good]


@pytest.mark.parametrize("trials", ["0 4 9", "0 1 9", "1 0 9", "0 1 1 9", "0 9 1", "4 4 9"])
def test_a_sweep_is_divided_alike_if_its_monitor_hears_of_it_late(cluster, trials):
    sweep = f"for n in {trials}; do {PYTHON} train.py trial $n || code=1; done"
    gate = "touch begun; until [ -e go ]; do sleep 0.01; done"
    job = start(cluster, "sh", "-c", f"{gate}; {sweep}; touch over; exit $code")
    wait_until(lambda: (cluster.root / "begun").exists() and monitors(cluster))
    [monitor] = monitors(cluster)
    os.kill(monitor, signal.SIGSTOP)
    (cluster.root / "go").touch()
    wait_until((cluster.root / "over").exists)
    os.kill(monitor, signal.SIGCONT)
    job.wait()

    good = ("succeeded", 0, 8, None)
    early, late = (("failed", 0, step, "ValueError: trial") for step in (None, 3))
    expected = {
        "0 4 9": [good, late, good],
        "0 1 9": [good, early, good],
        "1 0 9": [early, good, good],
        "0 1 1 9": [good, ("failed", 1, *early[2:]), good],
        "0 9 1": [good, good, early],
        "4 4 9": [("failed", 1, *late[2:]), good],
    }
    assert jobs(cluster) == expected[trials]


def execute(cluster, cells, *options):
    pytest.importorskip("nbclient")
    empty = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    notebook = {"nbformat": 4, "nbformat_minor": 4, "metadata": {}}
    notebook["cells"] = [{**empty, "source": source} for source in cells]
    (cluster.root / "train.ipynb").write_text(json.dumps(notebook))
    command = "jupyter-execute", "train.ipynb", *options
    homes = dict.fromkeys(("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"), cluster.root)
    return run(cluster, *command, PATH=WITH_OUR_COMMANDS, **homes).process.returncode


def test_a_notebook_that_trains_on_after_a_bad_cell_has_succeeded(cluster):
    assert execute(cluster, CELLS, "--allow-errors") == 0
    assert jobs(cluster) == [("succeeded", 0, 8, None)]


def test_a_notebook_that_ends_at_a_bad_cell_has_failed_of_it(cluster):
    assert execute(cluster, CELLS[:3]) == 1
    assert jobs(cluster) == [("failed", 0, 5, "ZeroDivisionError: division by zero")]


def test_an_error_at_the_prompt_is_not_the_jobs_end(cluster):
    command = [*exec_words(cluster), sys.executable, "-i"]
    typed = "\n".join(CELLS) + "\n"
    subprocess.run(command, input=typed, text=True, cwd=cluster.root, check=True, timeout=180)

    assert jobs(cluster) == [("succeeded", 0, 8, None)]
