"""Slow ranks in real jobs, and what splitting their steps must leave as it is."""

import json

import pytest

from tests.cluster import OLD_TORCH, PROGRAMS, TORCHRUN, ft_profile

LATE = "--late=1", "--by=2", "--steps=40"  # far beyond what a busy machine adds


def slow_job(cluster, *options):
    return PROGRAMS / "slow.py", cluster.state, *options


def stragglers(report):
    return [(it.reason, it.ranks) for it in report.slowdowns if it.kind == "straggler"]


@pytest.mark.parametrize(
    ("parallel", "where", "reason"),
    [
        ("fsdp", "backward", "compute"),
        ("tensor", "data", "data"),
        ("pipeline", "forward", "compute"),
    ],
)
@pytest.mark.skipif(OLD_TORCH, reason="it has other names for these")
def test_the_late_rank_is_named_under_any_parallelism(cluster, parallel, where, reason):
    agent = cluster.run(*slow_job(cluster, *LATE, f"--parallel={parallel}", f"--where={where}"))

    report = cluster.report()
    assert agent.process.returncode == 0
    assert stragglers(report) == [(reason, [1])]
    assert ("uneven_stages" in [it.id for it in report.advice]) == (parallel == "pipeline")


def test_a_straggler_on_another_node_is_logged_once_while_the_job_runs(cluster):
    program = slow_job(cluster, *LATE, "--where=backward", "--steps=9999", "--until=stop")
    agents = [cluster.node(name, *program) for name in "AB"]
    cluster.wait_for_report(lambda _: any("Slow steps" in it.output for it in agents))
    status = ft_profile("status", cluster.profile).stdout
    cluster.release()

    assert [agent.wait() for agent in agents] == [0, 0]
    [said] = [line for it in agents for line in it.warnings if "straggler" in line]
    assert "rank 1 on " in said
    assert stragglers(cluster.report()) == [("compute", [1])]
    own_work = {int(it.split()[0]): float(it.split()[2]) for it in status.splitlines()[-2:]}
    assert own_work[1] > own_work[0] + 50


@pytest.mark.skipif(OLD_TORCH, reason="it cannot compile tensor parallelism")
@pytest.mark.parametrize("parallel", ["ddp", "tensor"])
@pytest.mark.heavy
def test_losses_and_compiled_graphs_are_those_of_a_stock_job(cluster, parallel):
    # So many short steps that later ones are split only now and then.
    program = slow_job(cluster, "--compile", "--steps=400", "--work=0", f"--parallel={parallel}")
    results = []
    for profiled in ({}, {"FT_PROFILING_DIR": cluster.profile}):
        assert cluster.spawn(*TORCHRUN, *cluster.alone(2, 0), *program, **profiled).wait() == 0
        facts = json.loads((cluster.state / "slow-0.json").read_text())
        results.append((facts["losses"], facts["compiled"]))

    assert results[0] == results[1]
    assert b'"splits"' in next(cluster.profile.glob("*.jsonl")).read_bytes()


def test_the_wrappers_have_the_attributes_of_their_functions(cluster):
    agent = cluster.run(PROGRAMS / "split_steps.py", workers=1, restarts=0)

    assert agent.process.returncode == 0, agent.output
    assert agent.warnings == []
