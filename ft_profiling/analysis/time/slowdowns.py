"""The report's slowdowns: the pauses and lags of all runs, added up, and any drop in pace."""

from collections.abc import Sequence
from dataclasses import replace

from ft_profiling.analysis.time.drops import find_drops
from ft_profiling.analysis.time.runs import TrainingRun
from ft_profiling.analysis.timeline.intervals import seconds
from ft_profiling.model.report import Slowdown

_LEAST_LISTED_S = 0.005
_MOST_LISTED = 100


def slowdowns_of(runs: Sequence[TrainingRun]) -> list[Slowdown]:
    joined: dict[tuple[object, ...], Slowdown] = {}
    paused = (
        replace(run.training.pauses[index].slowdown, seconds=spent)
        for run in runs
        for index, spent in run.paused_s.items()
        if spent > 0
    )
    lags = (
        replace(run.training.lags[index].slowdown, seconds=spent)
        for run in runs
        for index, spent in run.slow_s.items()
    )
    for found in (*paused, *lags):
        who = tuple(found.ranks), found.node, found.certain
        key = found.kind, found.reason, *who, found.where, found.at_most
        if like := joined.get(key):
            found = _together(like, found)
        joined[key] = found
    drops = find_drops(run.training for run in runs)
    listed = (it for it in (*joined.values(), *drops) if it.seconds >= _LEAST_LISTED_S)
    largest = sorted(listed, key=lambda it: -it.seconds)[:_MOST_LISTED]
    return [replace(it, seconds=seconds(it.seconds)) for it in largest]


def _together(earlier: Slowdown, later: Slowdown) -> Slowdown:
    spent, share = earlier.seconds + later.seconds, earlier.step_share
    if share and later.step_share and spent:
        share = round(spent / (earlier.seconds / share + later.seconds / later.step_share), 4)
    origin = max(earlier, later, key=lambda it: it.seconds).origin
    count = None if earlier.count is None or later.count is None else earlier.count + later.count
    return replace(earlier, count=count, seconds=spent, step_share=share, origin=origin)
