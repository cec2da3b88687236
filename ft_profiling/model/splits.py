"""How the ranks spent their steps, and what kept the steps from being shorter."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from ft_profiling.model.report import Slowdown

UNITS_IN_A_STEP = 10_000

if TYPE_CHECKING:
    Numbers = array[int]
    Times = array[float]
else:  # msgspec reads the annotations, and before Python 3.12 an array takes no parameter
    Numbers = Times = array


class SplitWindow(Struct, gc=False, array_like=True):
    """A node's steps in a stretch of time. docs/journal.md explains the fields.

    The figures for each rank, and the samples, are in UNITS_IN_A_STEP of `step` seconds.
    """

    start: float
    end: float
    age: float
    steps: int
    step: float
    first: int
    ranks: Numbers
    busy: Numbers
    data: Numbers
    gc: Numbers
    peers: Numbers
    spread: Numbers
    starved: Numbers  # 0 where it is not known
    samples: Numbers  # five figures for each
    stages: Sequence[int | None]
    on_device: bool
    on_accelerator: bool

    @property
    def middle(self) -> float:
        return (self.start + self.end) / 2


class SlowdownCost(NamedTuple):
    """The share of the steps between two moments that something cost."""

    start: float
    end: float
    share: float


@dataclass(slots=True)
class Lag:
    """Something that slows step after step. Its slowdown has yet to get its seconds."""

    slowdown: Slowdown
    costs: list[SlowdownCost]
