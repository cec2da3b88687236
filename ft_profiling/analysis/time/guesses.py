"""How much time is divided between training and evaluation only by its looks."""

from collections.abc import Sequence

from ft_profiling.analysis.blame.hang_detection import is_save_or_evaluation
from ft_profiling.analysis.time.computing import ExplainedPause
from ft_profiling.analysis.timeline.intervals import Coverage
from ft_profiling.analysis.timeline.progress import StepProgress, median_step

_FAR_LONGER = 2.0  # times the median step


def overlong_seconds(progress: StepProgress, pauses: Sequence[ExplainedPause]) -> float:
    """An evaluation that showed no sign lies in these, however short it was."""
    usual = median_step([progress]) or 0.0
    paused = Coverage(interval for pause in pauses for interval in pause.intervals)
    own = (
        (progress.working(start, end) - paused.within(start, end), steps)
        for start, end, steps in progress.intervals
    )
    return sum(took - usual * steps for took, steps in own if took > _FAR_LONGER * usual * steps)


def evaluations_are_told(pauses: Sequence[ExplainedPause]) -> bool:
    """By the trainer or by the script, so that what else lengthens a step is none."""
    work = (pause.slowdown for pause in pauses if pause.slowdown.kind == "side_work")
    return any(it.certain and is_save_or_evaluation(it.reason) for it in work)
