"""Puts the ranks' returns to training together, as the records of one restart of their node."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ft_profiling.journal import records
from ft_profiling.monitor.notes import Recovery
from ft_profiling.monitor.probed_process import ProbedProcess

AWAIT_RANKS_S = 5.0


@dataclass
class NodeRecovery:
    ranks: dict[ProbedProcess, Recovery]
    death_at: float | None = None  # of a peer, if that led to it

    @property
    def stepped_at(self) -> float:
        return min(recovery.stepped_at for recovery in self.ranks.values())

    @property
    def noticed(self) -> list[float]:
        """When each rank found that it could not go on."""
        own = ((it.error.at if it.error else it.interrupted_at) for it in self.ranks.values())
        return sorted(filter(None, [self.death_at, *own]))

    @property
    def began(self) -> float:
        """When the first rank set about its return, and all knew that they must."""
        calls = (recovery.began for recovery in self.ranks.values() if recovery.began)
        last_steps = (python.last_step_at or 0.0 for python in self.ranks)
        return max([min(calls, default=max(last_steps)), *self.noticed])

    def failures(self) -> Iterator[records.FailureRecord]:
        for python, recovery in self.ranks.items():
            if error := recovery.error:
                failure = records.FailureRecord(error.at, type="exception", **vars(error))
                failure.rank, failure.pid, failure.step = python.rank, python.pid, python.last_step
                failure.carried_on = recovery.carried_on
                yield failure


def due_recovery(
    pythons: Sequence[ProbedProcess], training: Sequence[ProbedProcess], now: float
) -> NodeRecovery | None:
    """None while it may yet hear from some of those that are `training`."""
    found = NodeRecovery(
        {python: python.notes.recoveries[0] for python in pythons if python.notes.recoveries}
    )
    if not found.ranks:
        return None
    awaited = any(python not in found.ranks for python in training)
    return None if awaited and now - found.stepped_at < AWAIT_RANKS_S else found
