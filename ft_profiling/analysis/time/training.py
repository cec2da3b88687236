"""An attempt's training on all its nodes, summed up in a size that does not grow with them."""

from collections.abc import Sequence
from dataclasses import dataclass

from ft_profiling.analysis.slow.lags import find_lags
from ft_profiling.analysis.slow.periods import CpuWait, cpu_wait_in, periods_of
from ft_profiling.analysis.time.checkpoints import Checkpoints, checkpoints_of
from ft_profiling.analysis.time.computing import ExplainedPause, without_training
from ft_profiling.analysis.time.guesses import overlong_seconds
from ft_profiling.analysis.time.pause_causes import explain
from ft_profiling.analysis.time.pauses import find_pauses
from ft_profiling.analysis.timeline.progress import StepProgress, lead_attempt
from ft_profiling.analysis.timeline.transitions import world_size
from ft_profiling.model.history import Attempt
from ft_profiling.model.splits import Lag


@dataclass(frozen=True)
class Training:
    progress: StepProgress
    numbered: bool
    resumed_at: int | None  # by the optimizer's own count
    same_state: bool  # as the training before, in the same processes
    skipped: int  # of the last steps, by a gradient scaler
    on_accelerator: bool
    world_size: int | None
    checkpoints: Checkpoints
    pauses: list[ExplainedPause]
    recurring_s: float  # of computing between steps, which is taken for training
    overlong_s: float  # the same, of all that made steps far longer than usual
    lags: list[Lag]
    cpu_waits: list[CpuWait]
    peers_unseen: bool  # no clock shows who keeps whom waiting

    def then(self, later: "Training") -> "Training":
        return Training(
            self.progress.then(later.progress),
            later.numbered,
            later.resumed_at,
            later.same_state,
            later.skipped,
            later.on_accelerator,
            later.world_size,
            self.checkpoints.then(later.checkpoints),
            self.pauses + later.pauses,
            self.recurring_s + later.recurring_s,
            self.overlong_s + later.overlong_s,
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
    for pause in pauses if steps.source == "log" else ():
        if pause.kind == "stall":  # a log does not show what went on between its lines
            pause.kind, pause.name = "side_work", "evaluation or another pause"
    reasons = list(explain(pauses, attempts))
    explained = list(without_training(pauses, reasons, steps.on_accelerator))
    explained_s = sum(until - since for pause in explained for since, until in pause.intervals)
    return Training(
        progress,
        steps.numbered,
        steps.resumed_at,
        lead.same_state,
        steps.skipped,
        steps.on_accelerator,
        world_size(attempts),
        checkpoints_of(progress, steps.source, attempts),
        explained,
        sum(pause.seconds for pause in pauses) - explained_s,
        overlong_seconds(progress, explained),
        find_lags(attempts, periods),
        [cpu_wait_in(periods)] if periods else [],
        any(period.peers_unseen for period in periods) if periods else steps.on_accelerator,
    )
