"""What a user asks for. Anyone who can write to the folder can forge one, so all is checked."""

import os
import re
from dataclasses import dataclass, fields
from typing import Any

from ft_profiling.analysis.jobs import meeting_place
from ft_profiling.history import NodeHistory

KINDS = ("stacks", "torch", "jax")
ID = re.compile(r"c-[0-9a-f]{8}")
LONGEST_DURATION_S = 600.0  # a trace grows in the worker's memory
LONGEST_TIMEOUT_S = 86_400.0
MOST_RANKS = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Request:
    """Making one raises ValueError for any value that is not allowed."""

    kind: str
    via: str | None
    ranks: list[int] | None  # None: all, of a job whose size is not known yet
    duration_s: float
    timeout_s: float
    requested_at: float
    launches: list[str]
    meeting_place: str | None  # only while the agents have yet to agree on their launch's id

    def __post_init__(self) -> None:
        _require(self.kind in KINDS, f"the kind is not one of {', '.join(KINDS)}")
        _require(self.via in (None, "dynolog"), "a trace can only go via dynolog")
        _require(self.via is None or self.kind == "torch", "dynolog takes only torch traces")
        _require(self.ranks is None or _are_ranks(self.ranks), "the ranks are not valid")
        _require_seconds("duration", self.duration_s, LONGEST_DURATION_S)
        _require_seconds("timeout", self.timeout_s, LONGEST_TIMEOUT_S)
        _require_seconds("time", self.requested_at, 1e11)
        named = type(self.launches) is list and all(type(name) is str for name in self.launches)
        _require(named, "it names no launch")

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Request":
        values: dict[str, Any] = {field.name: record.get(field.name) for field in fields(cls)}
        return cls(**values)

    def names(self, node: NodeHistory) -> bool:
        return node.own_launch in self.launches or node.agreed_launch in self.launches

    def is_for(self, node: NodeHistory) -> bool:
        return self.names(node) or self.meeting_place == repr(meeting_place(node))


def new_id() -> str:
    return f"c-{os.urandom(4).hex()}"


def _are_ranks(ranks: Any) -> bool:
    return (
        type(ranks) is list
        and all(type(rank) is int and 0 <= rank < MOST_RANKS for rank in ranks)
        and 0 < len(ranks) == len(set(ranks))
    )


def _require_seconds(name: str, value: Any, most: float) -> None:
    fits = type(value) in (int, float) and 0 < value <= most
    _require(fits, f"the {name} must be above 0 and at most {most:.0f} seconds")


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(problem)
