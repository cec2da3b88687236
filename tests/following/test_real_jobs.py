"""Real agents, of which the one that follows the job is killed."""

import pytest

import ft_profiling
from ft_profiling.render import text
from ft_profiling.sources.loading import load_analysis
from tests.cluster import OLD_TORCH, wait_until

QUICK = "last_call_timeout=3,keep_alive_interval=1,keep_alive_max_attempt=5"


def trains_on(cluster, nodes, after):
    def trains(report):
        last = report.cycles[-1]
        return last.world_size == nodes and last.ended_by == "step" and last.index >= after

    return cluster.wait_for_report(trains).cycles[-1].index


@pytest.mark.skipif(OLD_TORCH, reason="there nodes are not ranked by their addresses")
@pytest.mark.heavy
def test_a_new_leader_goes_on_from_the_summaries_of_one_that_was_killed(cluster):
    program = cluster.trainer("--ddp", "--annotate", "--until=stop")
    # A hosts the store and has to stay. The first to be started is group rank 0.
    options = {"nnodes": "2:3", "conf": QUICK, "restarts": 10}  # a busy machine drops nodes too
    first, *others = (cluster.node(name, *program, **options) for name in "BAC")
    cycle = trains_on(cluster, 3, after=0)
    cluster.cue(2, "raise")
    cycle = trains_on(cluster, 3, after=cycle + 1)
    [summaries] = wait_until(lambda: list(cluster.profile.glob("*.summaries")), "the summaries")

    first.kill_with_workers()
    cycle, left = trains_on(cluster, 2, after=cycle + 1), summaries.read_bytes()
    cluster.cue(1, "SIGKILL")
    trains_on(cluster, 2, after=cycle + 1)
    wait_until(lambda: summaries.read_bytes() != left, "the new leader's summaries")
    cluster.release()

    assert [agent.wait() for agent in others] == [0, 0]
    whole, followed = (
        load_analysis([cluster.profile]),
        load_analysis([cluster.profile], whole=False),
    )
    assert (len(whole.job.state.rounds), bool(followed.job.state.rounds)) == (0, True)
    assert ft_profiling.load(cluster.profile) == whole.report
    causes = [(c.cause.type, c.cause.node) for c in whole.report.cycles[1:] if c.cause.is_failure]
    assert causes[-3:] == [("exception", "C"), ("node_lost", "B"), ("signal", "C")]
    assert text.render(whole.report).partition("\n\nrestart")[0] in others[0].output
