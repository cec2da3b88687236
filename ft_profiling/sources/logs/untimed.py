"""Gives the lines that have no time that of a later line, so that no loss is overstated."""

from collections.abc import Sequence
from itertools import pairwise

from ft_profiling.sources.logs.agent import LoggedAgent
from ft_profiling.sources.logs.run import UNTIMED, Run

_IN_ORDER_S = 0.001


def time_runs(runs: Sequence[Run], written: float) -> None:
    """Time the runs of one file. `written` is the file's own date, as a reading."""
    for run in runs:
        run.dated = run.first is not None
    firsts = [run.first for run in runs if run.first is not None]
    before = firsts[0] - 1 if firsts else written
    for run in runs:
        run.saw(before + _IN_ORDER_S if run.first is None else run.first)
        before = run.last or before
    for run, following in pairwise(runs):
        goes_on = run.restarted or run.slurm.step_ended
        if goes_on and not run.end_seen and not run.has_agents and following.first is not None:
            run.saw(following.first)
    for run in runs:
        end = run.last or 0.0
        run.noticed_at = run.noticed_at and min(run.noticed_at, end)
        if run.cancel:
            run.cancel.at = min(run.cancel.at, end)


def time_agent(agent: LoggedAgent) -> None:
    node, run = agent.node, agent.run
    end = run.last or 0.0
    if node.started_at == UNTIMED:
        node.started_at = (run.first or 0.0) if agent.openings else end
    node.convert_times(lambda at: end if at == UNTIMED else at)
    if agent.teardown and agent.teardown.at == UNTIMED:
        agent.teardown.at = end
