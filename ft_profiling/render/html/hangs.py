"""How long a hang lasted, as against the other waits of its cycle."""

from collections.abc import Iterator

from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.analysis.time.cycles import Downtime
from ft_profiling.model.quantities import duration
from ft_profiling.model.report import Cycle
from ft_profiling.render.figures import LEAST_SHOWN_S
from ft_profiling.render.words import cause_in_words


def headline(analysis: JobAnalysis, cycle: Cycle) -> str:
    """The cycle's cause, with its length if it is a hang. A startup has none."""
    length = _length(cycle, analysis.downtimes[cycle.index])
    return cause_in_words(cycle.cause, length) if cycle.cause else ""


def account(analysis: JobAnalysis, cycle: Cycle) -> Iterator[str]:
    """Say until when the hang was timed, and where its time is among the phases."""
    downtime = analysis.downtimes[cycle.index]
    if not _length(cycle, downtime):
        return
    if detection := cycle.phases_s["detection"]:
        yield f"The hang is the detection phase: {_noticing(downtime, detection)}"
    else:
        yield "The records show no end to the hang, so its time is under Other"
    if not _stepped(downtime):
        yield "No step shows when it began, so it may reach back before this cycle"


def _length(cycle: Cycle, downtime: Downtime) -> str | None:
    diagnosis = downtime.diagnosis
    if diagnosis is None or diagnosis.cause.type != "hang":
        return None
    if detection := cycle.phases_s["detection"]:
        return "at least " * (not _stepped(downtime)) + duration(detection)
    last_seen = downtime.phases[0].start if downtime.phases else downtime.end
    seen = last_seen - downtime.start
    return f"at least {duration(seen)}" if diagnosis.unnoticed and seen >= LEAST_SHOWN_S else None


def _stepped(downtime: Downtime) -> bool:
    return any(attempt.steps for attempt in downtime.transition.ended)


def _noticing(downtime: Downtime, detection: float) -> str:
    ended = downtime.transition.ended
    _, node = min((at, attempt.node.id) for attempt in ended for at in attempt.noticed)
    first = next(end - start for name, start, end in downtime.phases if name == "detection")
    words, rest = f"{duration(first)} until the workers on {node} began to stop", detection - first
    return words + f", and {duration(rest)} more on other nodes" * (rest >= LEAST_SHOWN_S)
