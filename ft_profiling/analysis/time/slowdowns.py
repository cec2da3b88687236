"""The report's slowdowns: why each pause happened and who caused it, and what else was slow."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ft_profiling.analysis.blame.suspects import suspects_of
from ft_profiling.analysis.time.drops import find_drops
from ft_profiling.analysis.time.garbage import Collected, collected_in
from ft_profiling.analysis.time.pauses import Pause
from ft_profiling.analysis.time.runs import TrainingRun
from ft_profiling.analysis.timeline.intervals import seconds
from ft_profiling.analysis.timeline.transitions import world_size
from ft_profiling.model.history import Attempt, RankState, Stall
from ft_profiling.model.report import Slowdown

_LEAST_LISTED_S = 0.005
_MOST_LISTED = 100
_REASONS_BY_FRAME = {
    "compile": ("torch/_dynamo/convert_frame.py", "torch/_inductor/compile_fx.py"),
    "data": ("torch/utils/data/", "torchdata/", "accelerate/data_loader.py"),
}


def slowdowns_of(runs: Sequence[TrainingRun]) -> list[Slowdown]:
    joined: dict[tuple[object, ...], Slowdown] = {}
    lags = (
        replace(run.lags[index].slowdown, seconds=spent)
        for run in runs
        for index, spent in run.slow_s.items()
    )
    for found in (*(it for run in runs for it in _explained(run)), *lags):
        who = tuple(found.ranks), found.node, found.certain
        key = found.kind, found.reason, *who, found.where, found.at_most
        if like := joined.get(key):
            found = _together(like, found)
        joined[key] = found
    listed = (it for it in (*joined.values(), *find_drops(runs)) if it.seconds >= _LEAST_LISTED_S)
    largest = sorted(listed, key=lambda it: -it.seconds)[:_MOST_LISTED]
    return [replace(it, seconds=seconds(it.seconds)) for it in largest]


def _together(earlier: Slowdown, later: Slowdown) -> Slowdown:
    spent, share = earlier.seconds + later.seconds, earlier.step_share
    if share and later.step_share and spent:
        share = round(spent / (earlier.seconds / share + later.seconds / later.step_share), 4)
    origin = max(earlier, later, key=lambda it: it.seconds).origin
    return replace(earlier, count=earlier.count + 1, seconds=spent, step_share=share, origin=origin)


def _explained(run: TrainingRun) -> Iterator[Slowdown]:
    attempts, pauses = run.progress.attempts, [it for it in run.pauses if it.seconds > 0]
    if not pauses:
        return
    size = world_size(list(attempts))
    stalls = sorted(((a, stall) for a in attempts for stall in a.stalls), key=_looked_at)
    collected = collected_in((it.stride for it in pauses), attempts)
    for pause in pauses:
        if pause.kind == "side_work":
            yield _known(pause, pause.name, pause.ranks, pause.nodes, size)
            continue
        start, end, _ = pause.stride
        looks = stalls[
            bisect_right(stalls, start, key=_looked_at) : bisect_left(stalls, end, key=_looked_at)
        ]
        yield _collecting(pause, collected.get(pause.stride, {}), size) or _as_seen(pause, looks)


def _looked_at(entry: tuple[Attempt, Stall]) -> float:
    """A moment well inside the pause, since each node's steps end a little apart."""
    return (entry[1].since + entry[1].seen_at) / 2


def _known(
    pause: Pause, reason: str | None, ranks: set[int], nodes: set[str], size: int | None
) -> Slowdown:
    some = len(ranks) < (size or 0)
    return Slowdown(
        kind=pause.kind,
        reason=reason,
        ranks=sorted(ranks) if some else [],
        node=min(nodes) if some and len(nodes) == 1 else None,
        certain=True,
        seconds=pause.seconds,
    )


def _collecting(pause: Pause, spent: Collected, size: int | None) -> Slowdown | None:
    """Garbage collection is the reason where it took most of the pause."""
    slow = [key for key, total in spent.items() if total > pause.seconds / 2]
    ranks, nodes = {rank for rank, _ in slow}, {node for _, node in slow}
    return _known(pause, "gc", ranks, nodes, size) if slow else None


def _as_seen(pause: Pause, looks: Sequence[tuple[Attempt, Stall]]) -> Slowdown:
    if not looks:
        return Slowdown(kind="stall", seconds=pause.seconds)
    suspects = suspects_of(looks)
    states = suspects.states or [state for _, stall in looks for state in stall.ranks]
    reasons = set(map(_reason, states))
    return Slowdown(
        kind="stall",
        reason=reasons.pop() if len(reasons) == 1 else None,
        ranks=suspects.ranks,
        node=suspects.node,
        certain=suspects.certain,
        seconds=pause.seconds,
        where=suspects.where,
    )


def _reason(state: RankState) -> str | None:
    if state.absence == "stopped":
        return "stopped"
    for reason, files in _REASONS_BY_FRAME.items():
        if any(file in (state.stack or "") for file in files):
            return reason
    return state.phase
