"""Which rank the others were waiting for in a stall."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from ft_profiling.model.history import Attempt, RankState, Stall

# DDP waits for its all-reduce inside the backward pass, with no frame of torch.distributed.
_WAITING_FRAME = re.compile(
    r"torch/distributed/(distributed_c10d|c10d_logger|rendezvous|utils)\.py"
    r"|torch/nn/parallel/distributed\.py|in (_engine_run_backward|synchronize)$"
)


def open_stall(attempt: Attempt) -> Stall | None:
    """The stall that the attempt never came out of."""
    stall = attempt.stalls[-1] if attempt.stalls else None
    if stall is None or attempt.finished_at is not None:
        return None
    last_step = attempt.last_step
    return stall if last_step is None or last_step <= stall.seen_at else None


def innermost_frame(stack: str | None) -> str | None:
    frames = [line.strip() for line in (stack or "").splitlines() if line.startswith("  File ")]
    return frames[-1] if frames else None


def is_waiting(state: RankState) -> bool:
    return bool(state.waiting or _WAITING_FRAME.search(innermost_frame(state.stack) or ""))


def group_by_likeness(states: Iterable[RankState]) -> list[list[RankState]]:
    """Ranks that stand in the same calls, the smallest group first."""
    groups: dict[tuple[str | None, str], list[RankState]] = defaultdict(list)
    for state in sorted(states, key=lambda state: state.rank):
        groups[state.phase, re.sub(r", line \d+", "", state.stack or "")].append(state)
    return sorted(groups.values(), key=len)


def suspects(states: Sequence[RankState], timed_out: Collection[int] = ()) -> list[RankState]:
    """The ranks that are behind, by the best evidence there is; none without evidence."""
    tests: tuple[Callable[[], list[RankState]], ...] = (
        lambda: _behind_in_collectives(states),
        lambda: _not_waiting(states, timed_out),
        lambda: _odd_one_out(states),
    )
    for test in tests:
        if found := [state for state in test() if state.rank not in timed_out]:
            return found
    return []


def _behind_in_collectives(states: Sequence[RankState]) -> list[RankState]:
    counts = [state.collectives for state in states if state.collectives is not None]
    if not counts or min(counts) == max(counts):
        return []
    fewest = min(counts)
    behind = [state for state in states if state.collectives == fewest]
    # One that waits in another process group is held up itself.
    return [state for state in behind if not state.waiting] or behind


def _not_waiting(states: Sequence[RankState], timed_out: Collection[int]) -> list[RankState]:
    """Return the ranks that wait for nobody. One that timed out did, as do any with its stack."""
    if not timed_out and not any(map(is_waiting, states)):
        return []
    return [
        state
        for group in group_by_likeness(states)
        if not any(state.rank in timed_out for state in group)
        for state in group
        if (state.stack or state.phase) and not is_waiting(state)
    ]


def _odd_one_out(states: Sequence[RankState]) -> list[RankState]:
    groups = group_by_likeness(state for state in states if state.stack)
    if len(groups) == 2 and len(groups[0]) == 1 < len(groups[1]) and not is_waiting(groups[0][0]):
        return groups[0]
    return []


def stall_name(states: Sequence[RankState]) -> str | None:
    """The phase that these ranks are in, if they are in one and the same."""
    phases = {state.phase for state in states if state.phase}
    return phases.pop() if len(phases) == 1 else None
