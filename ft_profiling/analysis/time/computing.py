"""Tells, of a pause that nothing else explains, the computing from the waiting.

Computing that recurs, such as rollouts, is training and no pause at all.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from ft_profiling.analysis.time.pauses import COMPUTING, Pause
from ft_profiling.analysis.timeline import pace
from ft_profiling.analysis.timeline.intervals import Coverage, Interval, first_part
from ft_profiling.model.report import Slowdown

_NO_TRAINING = ("data", "gc", "compile", "stopped")
_RECURS_FROM = 2
_LEAST_WAIT = 1 / 3  # of a pause in which the ranks compute; less is part of that work


class ExplainedPause(NamedTuple):
    after: float  # the time of the step before it
    intervals: list[Interval]
    slowdown: Slowdown


def without_training(
    pauses: Sequence[Pause], reasons: Sequence[Slowdown], on_accelerator: bool
) -> Iterator[ExplainedPause]:
    open_ones = [why.kind == "stall" and why.reason not in _NO_TRAINING for why in reasons]
    work = [
        pause.seconds
        for pause, is_open in zip(pauses, open_ones, strict=True)
        if is_open and pace.is_mostly_work(_computed_s(pause), pause.seconds)
    ]
    usual = median(work) if len(work) >= _RECURS_FROM else None
    for pause, why, is_open in zip(pauses, reasons, open_ones, strict=True):
        # There a rank that waits for its peers spins, and so seems to compute.
        kept_waiting = on_accelerator and why.certain and usual is None
        waited = _waited_s(pause, usual) if is_open and not kept_waiting else pause.seconds
        waiting = first_part(pause.intervals, waited)
        if waited:
            yield ExplainedPause(pause.between.start, waiting, replace(why, count=pause.count))
        if waited < pause.seconds and usual is None:
            rest = [gap for whole in pause.intervals for gap in Coverage(waiting).gaps(*whole)]
            computing = Slowdown(kind="side_work", reason=COMPUTING, certain=True)
            yield ExplainedPause(pause.between.start, rest, computing)


def _computed_s(pause: Pause) -> float:
    return min(pause.seconds, max(0.0, pause.busy_s - pause.occupied_s))


def _waited_s(pause: Pause, usual_work_s: float | None) -> float:
    computed, length = _computed_s(pause), pause.seconds
    waited = length - computed
    if usual_work_s is not None and pace.is_mostly_work(pause.busy_s, length):
        waited = min(waited, length - usual_work_s)
    elif computed < pace.LEAST_PAUSE_S and not pace.is_mostly_work(computed, length):
        return length
    return waited if waited >= max(pace.LEAST_PAUSE_S, _LEAST_WAIT * length) else 0.0
