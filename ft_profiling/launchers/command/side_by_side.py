"""Which of a command's Pythons are another program than the one that is being followed."""

import math
from collections.abc import Collection

from ft_profiling.launchers.command.descendants import Descendant, trainers_among


def another_program(pool: list[Descendant], followed: Collection[Descendant]) -> list[Descendant]:
    """The processes of one such program, or none."""
    trainers = trainers_among(pool)
    stepping = [process for process in trainers if process.stepped]
    stepping.sort(key=lambda one: (one.rank or 0, one not in followed, one.started_at))
    for index, process in enumerate(stepping):
        rivals = ({process, other} for other in stepping[:index] if _are_rivals(process, other))
        if not all(_one_succeeds_the_other(pair, stepping) for pair in rivals):
            return [other for other in trainers if other is process or _are_peers(other, process)]
    return [process for process in pool if _is_a_failed_trial(process, trainers)][:1]


def _are_rivals(one: Descendant, other: Descendant) -> bool:
    """They train as one rank at one time, as in `a & b & wait`."""
    related = one in other.ancestors() or other in one.ancestors() or _are_peers(one, other)
    return (one.rank or 0) == (other.rank or 0) and _overlap(one, other) and not related


def _one_succeeds_the_other(pair: set[Descendant], stepping: list[Descendant]) -> bool:
    """A dead rank's number goes to a spare or a survivor, in the survivors' new process group."""
    dead, heir = sorted(pair, key=lambda process: process.died_at or math.inf)
    group = [heir, *(peer for peer in stepping if peer is not dead and _are_peers(peer, heir))]
    return dead.died_at is not None and any(
        (peer.python.first_step_at or math.inf) < dead.died_at < (peer.called_at or 0.0)
        for peer in group
    )


def _are_peers(one: Descendant, other: Descendant) -> bool:
    same_group = (one.endpoint, one.world_size) == (other.endpoint, other.world_size)
    return same_group and (one.world_size or 1) > 1 and _overlap(one, other)


def _overlap(one: Descendant, other: Descendant) -> bool:
    first_death = min(one.died_at or math.inf, other.died_at or math.inf)
    return max(one.started_at, other.started_at) < first_death


def _is_a_failed_trial(process: Descendant, trainers: list[Descendant]) -> bool:
    """It raised before it trained, and its script trains when it is given other settings."""
    if process.trains or process.launches or process.numbered or process.helps_a_trainer:
        return False
    return bool(process.failed and process.python.raised and process.entrypoint) and any(
        other.entrypoint == process.entrypoint and other.invocation != process.invocation
        for other in trainers
    )
