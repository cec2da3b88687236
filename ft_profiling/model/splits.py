"""How the ranks spent their steps, and what kept the steps from being shorter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ft_profiling.model.report import Slowdown

UNITS_IN_A_STEP = 10_000


@dataclass(slots=True)
class SplitWindow:
    """A node's steps in a stretch of time. docs/journal.md explains the fields.

    The figures for each rank, and the samples, are in UNITS_IN_A_STEP of `step` seconds.
    """

    start: float
    end: float
    age: float
    steps: int
    step: float
    ranks: Sequence[int]
    busy: Sequence[int]
    data: Sequence[int]
    gc: Sequence[int]
    peers: Sequence[int]
    spread: Sequence[int]
    starved: Sequence[int | None]
    first: int
    samples: Sequence[tuple[int, ...]]
    stages: Sequence[int | None]
    on_device: bool
    on_accelerator: bool


class Toll(NamedTuple):
    """The share of the steps between two moments that something cost."""

    start: float
    end: float
    share: float


@dataclass(slots=True)
class Lag:
    """Something that slows step after step. Its slowdown has yet to get its seconds."""

    slowdown: Slowdown
    tolls: list[Toll]
