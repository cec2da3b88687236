"""Which ranks a job trains without, and which cycles took them away."""

from collections.abc import Iterator, Sequence

from ft_profiling.analysis.time.rounds import Round


def missing_ranks(rounds: Sequence[Round]) -> Iterator[tuple[Round, dict[Round, int]]]:
    """Give each round with the number of ranks that it lacks, by the cycle that took them.

    Only sizes at which the job trained count. Ranks that come back make up for the latest loss.
    """
    missing: dict[Round, int] = {}
    size, taker = None, None
    for summary in rounds:
        if summary.parked_s:
            missing, size = {}, None  # whoever launched it anew chose its size
        taker = taker or (summary if _can_take_ranks(summary) else None)
        if summary.world_size and (summary.training or summary.same_run):
            if size and summary.world_size > size:
                missing = _after_a_return(missing, summary.world_size - size)
            elif size and summary.world_size < size and taker:
                missing = {**missing, taker: size - summary.world_size}
            size, taker = summary.world_size, None
        yield summary, missing


def _can_take_ranks(summary: Round) -> bool:
    """A node that is preempted is no failure, but the others did not choose to go on without it."""
    preempted = summary.cause is not None and summary.cause.type == "interrupted"
    return summary.failed or (preempted and not summary.rescheduling_s)


def _after_a_return(missing: dict[Round, int], returned: int) -> dict[Round, int]:
    left = dict(missing)
    while left and returned > 0:
        taker, ranks = left.popitem()
        if ranks > returned:
            left[taker] = ranks - returned
        returned -= ranks
    return left
