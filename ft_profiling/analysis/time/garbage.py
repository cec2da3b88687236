"""Which pause each long garbage collection belongs to."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable

from ft_profiling.analysis.timeline.progress import Stride
from ft_profiling.model.history import Attempt, RankActivity

_SAMPLED_WITHIN_S = 1.0

Collected = dict[tuple[int, str], float]  # seconds, by rank and node


def collected_in(strides: Iterable[Stride], attempts: Iterable[Attempt]) -> dict[Stride, Collected]:
    """A collection is noted a while after its end, so it may seem to touch several strides.

    It goes to the one that has the most room for it, and of several such to the shortest.
    """
    ordered = sorted(set(strides))
    found: dict[Stride, Collected] = defaultdict(lambda: defaultdict(float))
    for attempt in attempts:
        for collection in attempt.collections:
            first = bisect_right(ordered, collection.end - _SAMPLED_WITHIN_S, key=lambda it: it.end)
            near = ordered[first : bisect_left(ordered, collection.end, key=lambda it: it.start)]
            if near:
                stride = max(near, key=lambda it: (_room(it, collection), it.start - it.end))
                for rank in collection.ranks:
                    found[stride][rank, attempt.node.id] += _room(stride, collection)
    return found


def _room(stride: Stride, collection: RankActivity) -> float:
    """The most of the collection that can have happened in the stride."""
    earliest = max(stride.start, collection.start - _SAMPLED_WITHIN_S)
    return min(collection.end - collection.start, min(stride.end, collection.end) - earliest)
