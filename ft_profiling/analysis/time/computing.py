"""Tells, of a pause that nothing else explains, the computing from the waiting.

Computing that recurs, such as rollouts, is training and no pause at all. A call to another
process that recurs may be the same work done elsewhere, so it is neither training nor lost.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from ft_profiling.analysis.time.pause_causes import ANOTHER_PROCESS
from ft_profiling.analysis.time.pauses import COMPUTING, Pause
from ft_profiling.analysis.timeline import pace
from ft_profiling.analysis.timeline.intervals import Coverage, Interval, first_part
from ft_profiling.model.report import Slowdown

_NO_TRAINING = ("data", "gc", "compile", "stopped")
_RECURS_FROM = 2
_CALLS_RECUR_FROM = 3  # a server may well keep a job waiting twice
_LONGEST_CALL = 2.0  # times the usual one, since rollouts vary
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
    usual_call = _usual_call_s(pauses, reasons)
    for pause, why, is_open in zip(pauses, reasons, open_ones, strict=True):
        is_work = pace.is_mostly_work(_computed_s(pause), pause.seconds) and not on_accelerator
        if usual_call and not is_work and _may_be_a_call(why):
            yield from _as_calls(pause, why, usual_call)
            continue
        # There a rank that waits for its peers spins, and so seems to compute.
        kept_waiting = on_accelerator and why.certain and usual is None
        waited = _waited_s(pause, usual) if is_open and not kept_waiting else pause.seconds
        waiting = first_part(pause.intervals, waited)
        if waited:
            count = why.count and pause.count
            yield ExplainedPause(pause.between.start, waiting, replace(why, count=count))
        if waited < pause.seconds and usual is None:
            rest = _without(pause.intervals, waiting)
            yield ExplainedPause(pause.between.start, rest, _by_its_looks(COMPUTING))


def _by_its_looks(reason: str) -> Slowdown:
    """It may be training, and more of it may lie in steps too short to hold a pause."""
    return Slowdown(kind="side_work", reason=reason, certain=False, count=None)


def _may_be_a_call(why: Slowdown) -> bool:
    """The agent does not look into every pause."""
    return why.kind == "stall" and (why.reason == ANOTHER_PROCESS or not (why.reason or why.where))


def _usual_call_s(pauses: Sequence[Pause], reasons: Sequence[Slowdown]) -> float | None:
    both = zip(pauses, reasons, strict=True)
    calls = [pause.seconds / pause.count for pause, why in both if why.reason == ANOTHER_PROCESS]
    return median(calls) if len(calls) >= _CALLS_RECUR_FROM else None


def _as_calls(pause: Pause, why: Slowdown, usual_s: float) -> Iterator[ExplainedPause]:
    usual_s *= pause.count
    waited = pause.seconds - usual_s if pause.seconds > _LONGEST_CALL * usual_s else 0.0
    waiting = first_part(pause.intervals, waited)
    if waited:
        yield ExplainedPause(pause.between.start, waiting, why)
    calls = _by_its_looks(ANOTHER_PROCESS)
    yield ExplainedPause(pause.between.start, _without(pause.intervals, waiting), calls)


def _without(intervals: list[Interval], parts: list[Interval]) -> list[Interval]:
    return [gap for whole in intervals for gap in Coverage(parts).gaps(*whole)]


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
