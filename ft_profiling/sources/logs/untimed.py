"""Gives the lines that have no time that of a later line, so that no loss is overstated."""

import math
from collections.abc import Sequence
from itertools import pairwise, takewhile

from ft_profiling.model.retiming import convert_times
from ft_profiling.sources.logs.agent import LoggedAgent
from ft_profiling.sources.logs.run import UNTIMED, Run
from ft_profiling.sources.logs.training import LoggedTraining

_IN_ORDER_S = 0.001
_PLACED_WITHIN_S = 2.0  # a bar and the line after it each count whole seconds


def time_runs(runs: Sequence[Run], written: float) -> None:
    """Time runs that came one after another. `written` is a file's date, as a reading."""
    for run in runs:
        run.dated = run.first is not None
        if run.dated:
            _set_stopwatches(run, None)
    undated = list(takewhile(lambda run: not run.dated, runs))
    starts = (it.first - n * _IN_ORDER_S for n, it in enumerate(runs, 1) if it.first is not None)
    before, attempt = next(starts, written) - sum(map(_timed_s, undated)), None
    for run in runs:
        beside = run.attempt is not None and run.attempt == attempt  # another worker's file
        if not run.dated:
            run.first = run.last = before if beside else before + _IN_ORDER_S
            _set_stopwatches(run, run.first)
        before, attempt = run.last or before, run.attempt
    for run, following in pairwise(runs):
        goes_on = run.restarted or run.slurm.step_ended or (run.attempt and not following.dated)
        if goes_on and not run.end_seen and not run.has_agents and following.first is not None:
            run.saw(following.first)
    for run in runs:
        _end_by(run, run.last or 0.0)


def _stopwatches(run: Run) -> list[LoggedTraining]:
    return [it for it in run.trainings if it.clock == "stopwatch"]


def _timed_s(run: Run) -> float:
    return sum(training.times[-1] for training in _stopwatches(run))


def _set_stopwatches(run: Run, since: float | None) -> None:
    """`since` is when they began, in a run without any time."""
    for training in _stopwatches(run):
        origin = _likely_origin(training, run) if since is None else since
        training.may_be_later = training.latest > origin + _PLACED_WITHIN_S
        training.set_origin(origin)
        since = since and training.times[-1]
    for training in _stopwatches(run):  # only now, or one's steps would bound the next's origin
        run.saw(training.times[0])
        run.saw(training.times[-1])


def _likely_origin(training: LoggedTraining, run: Run) -> float:
    """A failure comes soon after the last step, while anything may follow a finished training."""
    bounded = training.earliest > -math.inf
    if training.latest < math.inf and not (training.finished and bounded):
        return max(training.earliest, training.latest)
    return training.earliest if bounded else (run.first or 0.0) - training.times[-1]


def _end_by(run: Run, end: float) -> None:
    run.noticed_at = run.noticed_at and min(run.noticed_at, end)
    if run.cancel:
        run.cancel.at = min(run.cancel.at, end)


def time_agent(agent: LoggedAgent) -> None:
    node, run = agent.node, agent.run
    end = run.last or 0.0
    if node.started_at == UNTIMED:
        node.started_at = (run.first or 0.0) if agent.openings else end
    convert_times(node, lambda at: end if at == UNTIMED else at)
    if agent.teardown and agent.teardown.at == UNTIMED:
        agent.teardown.at = end


def time_by_its_other_files(runs: Sequence[Run], agents: Sequence[LoggedAgent]) -> None:
    """A file with no time in it was given its date, which may be that of a much later copy."""
    end = max((run.last or 0.0 for run in runs if run.dated), default=None)
    if end is None:
        return
    starts = (run.opened_at for run in runs if run.dated and run.opened_at != UNTIMED)
    start = min((at for at in starts if at is not None), default=-math.inf)
    for run in (it for it in runs if not it.dated):
        length = (run.last or 0.0) - (run.first or 0.0) if _stopwatches(run) else 0.0
        last = max(end, start + length) if length else min(run.last or end, end)
        for training in _stopwatches(run):
            training.set_origin(last - (run.last or 0.0))
            training.earliest = start - training.times[0]
        run.first, run.last = last - length, last
        _end_by(run, last)
    for agent in (it for it in agents if not it.run.dated):
        convert_times(agent.node, lambda at: min(at, end))
        if agent.teardown:
            agent.teardown.at = min(agent.teardown.at, end)
