"""Sets of ranks, written briefly."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

MOST_RANKS = 1 << 20

Run = tuple[int, int, int]  # the arguments of a range

_MOST_RUNS = 6


def ranks_in_words(ranks: Iterable[int]) -> str:
    """Such as "ranks 0-2, 7"."""
    ordered = sorted(ranks)
    runs: list[list[int]] = []
    for rank in ordered:
        if runs and rank == runs[-1][1] + 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    named = ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in runs[:_MOST_RUNS])
    more = f", ... ({len(ordered):,} in all)" if len(runs) > _MOST_RUNS else ""
    return f"{'rank' if len(ordered) == 1 else 'ranks'} {named}{more}"


def as_runs(ranks: Sequence[int]) -> list[Run]:
    """Return ranges that give these ranks, in their order. A mesh's groups need few."""
    runs, first = [], 0
    while first < len(ranks):
        last = min(first + 1, len(ranks) - 1)
        step = ranks[last] - ranks[first] or 1
        while last + 1 < len(ranks) and ranks[last + 1] - ranks[last] == step:
            last += 1
        runs.append((ranks[first], ranks[last] + step, step))
        first = last + 1
    return runs


@lru_cache(maxsize=256)  # every node lists the default group
def from_runs(runs: tuple[Run, ...]) -> tuple[int, ...]:
    """Raises ValueError for more ranks than a job can have."""
    ranges = [range(*run) for run in runs]
    if sum(map(len, ranges)) > MOST_RANKS:
        raise ValueError("too many ranks")
    return tuple(rank for ranks in ranges for rank in ranks)
