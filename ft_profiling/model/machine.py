"""What a node's machine and its scheduler say, beside the job's own records."""

from dataclasses import dataclass
from typing import NamedTuple

from ft_profiling.model.vocabulary import Category, EvidenceSource, Reason


@dataclass(slots=True)
class MachineEvent:
    """A line of the kernel log, or something that NVML finds wrong."""

    at: float | None  # None in a saved log that has no dates
    source: EvidenceSource
    text: str
    category: Category | None = None  # None if it proves nothing, as a program's Xid does not
    pid: int | None = None
    placed: bool = True  # it is known to be of this node


class MemoryUse(NamedTuple):
    """That of a cgroup with a limit."""

    used_bytes: int
    limit_bytes: int
    killed_whole: bool  # memory.oom.group: an OOM kill takes every process, the agent too


class SchedulerVerdict(NamedTuple):
    source: EvidenceSource
    at: float | None
    reason: Reason | None
    text: str
    host: str | None = None  # the node that failed
    out_of_memory: bool = False
    replaced: str | None = None  # the one host that the job was requeued without
