"""Restarts inside a process, against the workers' own record of them."""

import ctypes
import json
import sys
import threading
from pathlib import Path

import pytest
from pytest import approx

from ft_profiling.system.guard import catching
from tests.cluster import PROGRAMS, free_port
from tests.launchers.command.jobs import tasks

RECOVERING = PROGRAMS / "recovering.py"
NVRX_WITH_WRAPPER = Path(__file__).parents[2] / ".venv/nvrx-inprocess"
NUMBERED = pytest.mark.parametrize("how", [[], ["numbered"]], ids=["unedited", "numbered"])


def true_restarts(cluster):
    """From each fault until both ranks had stepped again, and the steps made twice."""
    steps, lengths = cluster.truth("step"), []
    for fault in cluster.truth("fault", rank=1):
        later = [step for step in steps if step["t"] > fault["t"]]
        again = min(step["step"] for step in later[:4])
        lengths.append(max(s["t"] for s in later[:4] if s["step"] == again) - fault["t"])
    own = cluster.truth("step", rank=0)
    return lengths, len(own) - own[-1]["step"]


def assert_as_it_happened(cluster, report):
    lengths, redone_steps = true_restarts(cluster)
    restarts = report.cycles[1:]
    stalled = max(lengths) > 60  # torch 2.8 cannot shorten the timeout of a gloo group
    warnings = [text for text in report.warnings if not (stalled and text.startswith("A stall"))]
    assert (report.job.outcome, report.job.step, warnings) == ("succeeded", 40, [])
    assert [cycle.total_s for cycle in restarts] == approx(lengths, abs=0.3)
    assert {cycle.recovery for cycle in restarts} == {"in_process"}
    assert (report.goodput.redone_steps, report.goodput.estimated) == (redone_steps, False)
    assert report.goodput.seconds["stalled"] == 0


@NUMBERED
def test_a_script_that_catches_its_error_and_reloads_has_restarted(cluster, how):
    agent = cluster.run(RECOVERING, "by_hand", cluster.state, *how, restarts=0)

    report = cluster.report()
    assert_as_it_happened(cluster, report)
    restart, cause = report.cycles[1], report.cycles[1].cause
    assert (cause.rank, cause.category, cause.certain, cause.step) == (1, "hardware", True, 14)
    assert (restart.victims, restart.resumed_from) == ([0], 10)
    assert restart.initialization_s["process_group"] and restart.initialization_s["checkpoint_load"]
    assert "Restart 1 on " in agent.output
    assert "slow_termination" not in [advice.id for advice in report.advice]


@NUMBERED
def test_a_rollback_is_a_restart_with_its_redone_steps(cluster, how):
    cluster.run(RECOVERING, "rolls_back", cluster.state, *how, restarts=0)

    report = cluster.report()
    assert_as_it_happened(cluster, report)
    assert (report.cycles[1].cause.type, report.cycles[1].resumed_from) == ("rollback", 10)
    assert (report.job.failures_by_category, report.advice) == ({}, [])


def test_a_rollback_may_make_a_new_optimizer_and_follow_an_error_by_chance(cluster):
    cluster.run(RECOVERING, "rolls_back", cluster.state, "unsure", workers=1, restarts=0)

    report = cluster.report()
    assert (report.job.restarts, report.job.step, report.goodput.redone_steps) == (1, 40, 17)
    assert (report.cycles[1].cause.type, report.cycles[1].cause.certain) == ("exception", False)


def test_nodes_that_recover_together_have_one_restart(cluster):
    nodes = [cluster.node(name, RECOVERING, "by_hand", cluster.state) for name in "AB"]

    assert [node.wait() for node in nodes] == [0, 0]
    assert_as_it_happened(cluster, report := cluster.report())
    assert (report.cycles[1].cause.node, report.cycles[1].victims) == ("B", [0])


@NUMBERED
def test_evaluating_other_weights_a_new_group_and_folds_are_no_restarts(cluster, how):
    agent = cluster.run(RECOVERING, "only_seems_to", cluster.state, *how, workers=1, restarts=0)

    report = cluster.report()
    assert (agent.process.returncode, report.job.restarts, report.goodput.redone_steps) == (0, 0, 0)


@pytest.mark.heavy
def test_an_error_and_a_hang_under_nvrxs_wrapper_are_restarts_with_their_causes(cluster):
    faults = {"FAULTS": json.dumps({15: "raise", 27: "hang"}), "STORE_PORT": free_port()}
    cluster.run(RECOVERING, "under_nvrx", cluster.state, PYTHONPATH=NVRX_WITH_WRAPPER, **faults)

    report = cluster.report()
    assert_as_it_happened(cluster, report)
    causes = [(cycle.cause.type, cycle.cause.rank) for cycle in report.cycles[1:]]
    assert causes == [("exception", 1), ("hang", 1)]


@pytest.mark.heavy
def test_a_spare_that_takes_over_from_a_killed_rank_under_nvrxs_wrapper_is_one_restart(cluster):
    command = sys.executable, RECOVERING, "under_nvrx", cluster.state
    env = {"FAULTS": json.dumps({15: "kill"}), "STORE_PORT": free_port()}
    ranks = tasks(
        cluster, *command, ranks=range(3), world_size=3, PYTHONPATH=NVRX_WITH_WRAPPER, **env
    )

    assert [task.wait() for task in ranks] == [0, -9, 0]
    assert_as_it_happened(cluster, report := cluster.report())
    cause = report.cycles[1].cause
    assert (cause.rank, cause.signal, cause.certain, cause.step) == (1, "SIGKILL", True, 14)
    assert (report.job.world_size, report.goodput.seconds["degraded"]) == (2, 0)


def test_a_rank_that_trains_on_in_a_new_group_after_its_peer_died_has_recovered(cluster):
    ranks = tasks(cluster, sys.executable, RECOVERING, "goes_on_alone", cluster.state)

    assert [task.wait() for task in ranks] == [0, -9]
    assert_as_it_happened(cluster, report := cluster.report())
    assert (report.cycles[1].cause.rank, report.cycles[1].world_size) == (1, 1)
    shares = report.goodput.seconds
    assert 0 < shares["degraded"] < shares["productive"]


def test_an_error_that_another_thread_raises_into_the_probe_passes_through_it():
    thread = ctypes.c_ulong(threading.get_ident())

    with pytest.raises(TimeoutError), catching(Exception):
        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(TimeoutError))
        while True:
            pass
    with catching(Exception):
        raise NotImplementedError


def test_the_error_in_whose_handler_a_script_trains_is_no_failure(cluster):
    cluster.run(RECOVERING, "trains_in_a_handler", cluster.state, workers=1, restarts=0)

    assert [cycle.cause for cycle in cluster.report().cycles] == [None]
