"""Why each pause happened, and who caused it."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ft_profiling.analysis.blame.stacks import innermost_frame
from ft_profiling.analysis.blame.stall_suspects import suspects_of
from ft_profiling.analysis.time.pauses import COMPUTING, Pause
from ft_profiling.analysis.timeline.progress import StepInterval
from ft_profiling.analysis.timeline.transitions import world_size
from ft_profiling.model.history import Attempt, RankActivity, RankState, Stall
from ft_profiling.model.report import Slowdown
from ft_profiling.worker.slot import EVAL_MODE, EVALUATION

_SAMPLED_WITHIN_S = 1.0
_SIGNS = {EVAL_MODE: EVALUATION, COMPUTING: COMPUTING}
_REASONS_BY_FRAME = {
    "compile": ("torch/_dynamo/convert_frame.py", "torch/_inductor/compile_fx.py"),
    "data": ("torch/utils/data/", "torchdata/", "accelerate/data_loader.py"),
}
_AWAITS_AN_ANSWER = re.compile(
    r"/(socket|ssl|selectors|subprocess|multiprocessing/connection|http/client)\.py\""
    r"|/(httpcore\d?|grpc|zmq|ray)/"
)
ANOTHER_PROCESS = "a call to another process"

Collected = dict[tuple[int, str], float]  # seconds of garbage collection, by rank and node


def explain(pauses: Sequence[Pause], attempts: Sequence[Attempt]) -> Iterator[Slowdown]:
    """Yield one for each pause."""
    size = world_size(attempts)
    stalls = sorted(
        ((a, stall) for a in attempts for stall in a.stalls), key=lambda look: look[1].middle
    )
    middles = [stall.middle for _, stall in stalls]
    collected = _collected_in((pause.between for pause in pauses), attempts)
    for pause in pauses:
        if pause.kind == "side_work":
            yield _side_work(pause, size)
            continue
        start, end, _ = pause.between
        looks = stalls[bisect_right(middles, start) : bisect_left(middles, end)]
        yield _collecting(pause, collected.get(pause.between, {}), size) or _as_seen(pause, looks)


def _side_work(pause: Pause, size: int | None) -> Slowdown:
    """What nobody told us of shows only by signs, and any number of times."""
    found = _known(pause, pause.name, pause.ranks, pause.nodes, size)
    if pause.name in _SIGNS:
        return replace(found, reason=_SIGNS[pause.name], certain=False, count=None)
    return replace(found, count=None) if pause.joined else found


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


def _collected_in(
    intervals: Iterable[StepInterval], attempts: Iterable[Attempt]
) -> dict[StepInterval, Collected]:
    """A collection is noted a while after its end, so it may seem to touch several steps.

    It goes to the one that has the most room for it, and of several such to the shortest.
    """
    ordered = sorted(set(intervals))
    found: dict[StepInterval, Collected] = defaultdict(lambda: defaultdict(float))
    for attempt in attempts:
        for collection in attempt.collections:
            first = bisect_right(ordered, collection.end - _SAMPLED_WITHIN_S, key=lambda it: it.end)
            near = ordered[first : bisect_left(ordered, collection.end, key=lambda it: it.start)]
            if near:
                interval = max(near, key=lambda it: (_room(it, collection), it.start - it.end))
                for rank in collection.ranks:
                    found[interval][rank, attempt.node.id] += _room(interval, collection)
    return found


def _room(interval: StepInterval, collection: RankActivity) -> float:
    """The most of the collection that can have happened in the interval."""
    earliest = max(interval.start, collection.start - _SAMPLED_WITHIN_S)
    return min(collection.end - collection.start, min(interval.end, collection.end) - earliest)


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
    calls = _AWAITS_AN_ANSWER.search(innermost_frame(state.stack))
    return state.phase or (ANOTHER_PROCESS if calls else None)
