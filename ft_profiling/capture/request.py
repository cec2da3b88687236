"""What a user asks for. Anyone who can write to the folder can forge one, so all is checked."""

import os
import re
from typing import Annotated, Literal

from msgspec import Meta, Struct

from ft_profiling.analysis.timeline.jobs import meeting_place
from ft_profiling.model.history import NodeHistory
from ft_profiling.model.ranks import MOST_RANKS
from ft_profiling.model.vocabulary import CaptureKind

ID = re.compile(r"c-[0-9a-f]{8}")
LONGEST_DURATION_S = 600.0  # a trace grows in the worker's memory
LONGEST_TIMEOUT_S = 86_400.0


class Request(Struct, kw_only=True):
    """Reading one checks its types too. Making one raises ValueError for a bad value."""

    kind: CaptureKind
    via: Literal["dynolog"] | None = None
    # None is all, of a job whose size is not known yet.
    ranks: list[Annotated[int, Meta(ge=0, lt=MOST_RANKS)]] | None = None
    duration_s: float
    timeout_s: float
    requested_at: Annotated[float, Meta(gt=0, le=1e11)]
    launches: list[str]
    meeting_place: str | None = None  # only while the agents have yet to agree on their launch

    def __post_init__(self) -> None:
        if self.via and self.kind != "torch":
            raise ValueError("dynolog takes only torch traces")
        if self.ranks is not None and not 0 < len(self.ranks) == len(set(self.ranks)):
            raise ValueError("the ranks are not valid")
        _require_seconds("duration", self.duration_s, LONGEST_DURATION_S)
        _require_seconds("timeout", self.timeout_s, LONGEST_TIMEOUT_S)

    def names(self, node: NodeHistory) -> bool:
        return node.own_launch in self.launches or node.agreed_launch in self.launches

    def is_for(self, node: NodeHistory) -> bool:
        return self.names(node) or self.meeting_place == repr(meeting_place(node))


def new_id() -> str:
    return f"c-{os.urandom(4).hex()}"


def _require_seconds(name: str, value: float, most: float) -> None:
    if not 0 < value <= most:
        raise ValueError(f"the {name} must be above 0 and at most {most:.0f} seconds")
