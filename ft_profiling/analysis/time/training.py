"""An attempt's training on all its nodes, summed up in a size that does not grow with them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ft_profiling.analysis.slow.lags import find_lags
from ft_profiling.analysis.slow.periods import CpuWait, cpu_wait_in, periods_of
from ft_profiling.analysis.time.checkpoints import Checkpoints, checkpoints_of
from ft_profiling.analysis.time.pause_causes import explain
from ft_profiling.analysis.time.pauses import find_pauses
from ft_profiling.analysis.timeline.intervals import Interval
from ft_profiling.analysis.timeline.progress import StepProgress, lead_attempt
from ft_profiling.analysis.timeline.transitions import world_size
from ft_profiling.model.history import Attempt
from ft_profiling.model.report import Slowdown
from ft_profiling.model.splits import Lag


class ExplainedPause(NamedTuple):
    after: float  # the time of the step before it
    intervals: list[Interval]
    slowdown: Slowdown


@dataclass(frozen=True)
class Training:
    progress: StepProgress
    source: str  # what counted the steps
    numbered: bool
    on_accelerator: bool
    world_size: int | None
    checkpoints: Checkpoints
    pauses: list[ExplainedPause]
    lags: list[Lag]
    cpu_waits: list[CpuWait]
    peers_unseen: bool  # no clock shows who keeps whom waiting

    def then(self, later: "Training") -> "Training":
        return Training(
            self.progress.then(later.progress),
            later.source,
            later.numbered,
            later.on_accelerator,
            later.world_size,
            self.checkpoints.then(later.checkpoints),
            self.pauses + later.pauses,
            self.lags + later.lags,
            self.cpu_waits + later.cpu_waits,
            self.peers_unseen or later.peers_unseen,
        )


def training_of(attempts: Sequence[Attempt], end: float) -> Training | None:
    """None if they made no step."""
    lead = lead_attempt(attempts)
    if lead is None or (steps := lead.steps) is None:
        return None
    progress, periods = StepProgress.of(lead, steps, attempts), periods_of(attempts)
    pauses = find_pauses(progress, attempts, end)
    explained = zip(pauses, explain(pauses, attempts), strict=True)
    return Training(
        progress,
        steps.source,
        steps.numbered,
        steps.on_accelerator,
        world_size(attempts),
        checkpoints_of(progress, steps.source, attempts),
        [ExplainedPause(pause.between.start, pause.intervals, why) for pause, why in explained],
        find_lags(attempts, periods),
        [cpu_wait_in(periods)] if periods else [],
        any(period.peers_unseen for period in periods) if periods else steps.on_accelerator,
    )
