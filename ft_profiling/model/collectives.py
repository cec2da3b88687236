"""What a rank has asked of its process groups, as Flight Recorder shows it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ft_profiling.model.ranks import Run, from_runs


class Operation(NamedTuple):
    """A collective, a send or a receive that a rank has entered and not finished."""

    group: str  # the back end and the group's name, as in "nccl:35"
    sequence: int  # a group counts its collectives and its sends apart
    kind: str | None = None  # None where only the group's counters could be read
    p2p: bool = False
    peer: int | None = None
    size: str | None = None  # only of collectives whose members must agree on it
    started: bool = False  # on the device; known only under TORCH_NCCL_ENABLE_TIMING


class ProcessGroup(NamedTuple):
    description: str | None
    runs: tuple[Run, ...] = ()  # of its members, if they are known

    @property
    def members(self) -> tuple[int, ...] | None:
        return from_runs(self.runs) or None


@dataclass(frozen=True, slots=True)
class CommState:
    """One rank's place in all its process groups."""

    pending: tuple[Operation, ...]  # oldest first, where their kinds are known
    entered: Mapping[str, int]  # the last collective that it entered, by group
    groups: Mapping[str, ProcessGroup]
    from_dump: bool = False
