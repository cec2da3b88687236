"""Gives a launch's attempts the steps and saves that its logs show."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from ft_profiling.analysis.timeline import pace
from ft_profiling.model.history import Attempt, NodeHistory, RankActivity, Save, Steps
from ft_profiling.model.redaction import redact
from ft_profiling.model.report import Checkpoint
from ft_profiling.sources.logs.run import Run
from ft_profiling.sources.logs.training import LoggedSave, LoggedTraining

_AFTER_TRAINING = "work after the last step"


def trainings_in(runs: Sequence[Run]) -> list[LoggedTraining]:
    """Return those of a launch, from the file that shows most of them, with what the others add."""
    by_file: dict[str, list[LoggedTraining]] = defaultdict(list)
    for run in runs:
        by_file[run.file] += run.trainings
    files = sorted(by_file.values(), key=_detail, reverse=True)
    lead = files[0] if files else []
    for others in files[1:]:
        longest = sorted(lead, key=lambda it: it.length_s)[-1:]
        for training, other in zip(
            lead if len(lead) == len(others) else longest, others[-len(lead) :], strict=False
        ):
            training.take_marks(other)
    return [training for training in lead if training.is_sure]


def _detail(trainings: list[LoggedTraining]) -> tuple[bool, int, int]:
    stepping = [it for it in trainings if it.steps]
    trust = max((it.trust for it in stepping), default=0)
    return any(it.clock for it in stepping), trust, sum(it.lines for it in stepping)


def add_steps(trainings: Sequence[LoggedTraining], attempts: Sequence[Attempt]) -> int:
    """`attempts` are those of one node. Return how many trainings were left out."""
    started = [attempt for attempt in attempts if attempt.started]
    ends = [min(attempt.noticed, default=math.inf) for attempt in started]
    timed = [(span, it) for it in trainings if (span := it.span)]
    last: dict[int, LoggedTraining] = {}
    for (first_at, _), training in timed:
        last[bisect_right(ends, first_at, hi=max(0, len(ends) - 1))] = training
    for index, training in last.items() if started else ():
        _add(training, started[index])
    return len(timed) - len(last)


def add_untimed(trainings: Sequence[LoggedTraining], node: NodeHistory) -> None:
    """Steps with no time cost nothing that we know of, but they show where to resume."""
    for training in trainings[-1:]:
        if training.steps and not training.clock:
            # A count that went back without naming an epoch may have been a new launch's.
            in_epochs = training.last.epoch is not None or training.last.total
            node.untimed_step = training.steps[-1] if in_epochs else training.last.step
            saves = [] if training.counts_within_epochs else training.saves
            for save in [save for save in saves if save.completed][-1:]:
                path = save.path and redact(save.path)
                node.untimed_save = Checkpoint(step=save.step, path=path, saved_at=None)


def _add(training: LoggedTraining, attempt: Attempt) -> None:
    if training.clock == "stopwatch":
        _end_before_the_wait(training, attempt)
    points = list(zip(training.steps, training.times, strict=True))
    if len(points) > 2 and points[-1][1] == points[-2][1]:
        del points[-2]
    if (step_s := _pace(training, points)) is None:
        return
    node, (logged, logged_at), first = attempt.node, points[0], training.began + 1
    first_at = logged_at - (logged - first) * step_s
    if attempt is node.attempts[0] and "launcher_start" in node.unobserved:
        node.started_at = min(node.started_at, first_at - step_s)
    # A first step is slow, so the steps after it are counted back from the first that is logged.
    since = max(attempt.begun_at, training.began_at or -math.inf)
    if first < logged:
        points.insert(0, (first, max(first_at, since + (logged_at - since) / (logged - first + 1))))
    numbers, times = zip(*points, strict=True)
    attempt.steps = Steps(None, "log", True, array("q", numbers), array("d", times))
    attempt.saves = [_save(save, points, training) for save in training.saves]
    attempt.saves_are_shown = training.shows_saves
    end = min(attempt.noticed, default=times[-1])
    if training.finished and end > times[-1]:
        attempt.side_work.append(RankActivity(_AFTER_TRAINING, times[-1], end, ()))


def _end_before_the_wait(training: LoggedTraining, attempt: Attempt) -> None:
    """A stopwatch was set by the line after its last step, which a long timeout may precede."""
    began = min((failure.began for failure in attempt.failures), default=math.inf)
    training.set_origin(min(0.0, max(began - training.times[-1], training.earliest)))


def _pace(training: LoggedTraining, points: Sequence[tuple[int, float]]) -> float | None:
    """Return how long its first steps took, if anything shows that."""
    pairs = pairwise(points[:10])
    measured = pace.median_of(((end - start) / (b - a), b - a) for (a, start), (b, end) in pairs)
    if measured or training.first.step_s:
        return measured or training.first.step_s
    (step, at), since = points[0], training.began_at
    return (at - since) / (step - training.began) if since is not None and at > since else None


def _save(save: LoggedSave, points: Sequence[tuple[int, float]], training: LoggedTraining) -> Save:
    index = min(bisect_left(points, (save.step, -math.inf)), len(points) - 1)
    start = end = points[index][1]
    if training.clock == "calendar" and save.end is not None:
        start = min(save.end, start if save.start is None else save.start)
        # One that ends after the next step was written in the background.
        blocked = all(save.end <= at for step, at in points[index : index + 2] if step > save.step)
        start, end = start if blocked and save.start is not None else save.end, save.end
    return Save(start, end, True, save.completed, save.step, path=save.path and redact(save.path))
