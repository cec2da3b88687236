"""What a job's leader has to tell, in words, for messages and TensorBoard."""

from dataclasses import dataclass
from typing import NamedTuple

from ft_profiling.model.report import Job


class Setback(NamedTuple):
    """A cycle that has a cause, and is over."""

    start: float
    end: float
    step: int | None
    cause: str
    is_failure: bool
    restarts: int  # of the job, with this one


class StallNews(NamedTuple):
    since: float
    text: str


@dataclass(frozen=True, kw_only=True)
class News:
    job: Job
    goodput: float | None
    setbacks: list[Setback]  # the latest
    stall: StallNews | None  # a logged one that goes on
    end_cause: str | None
    lost: str
    next_step: str
    led_since: float = 0.0  # what began before that, an earlier leader has seen

    @property
    def at(self) -> float:
        return self.job.started_at + self.job.wall_s
