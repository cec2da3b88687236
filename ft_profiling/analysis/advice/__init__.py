"""What to change, worked out from the job's own figures."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ft_profiling.analysis.advice import checkpoints, failures, restarts
from ft_profiling.analysis.advice.facts import JobFacts
from ft_profiling.analysis.cycles import Downtime
from ft_profiling.analysis.goodput import TimeBreakdown
from ft_profiling.analysis.intervals import seconds
from ft_profiling.report import Advice, Report

# Each rule gives the seconds that the job would have saved and what to do, or None.
# Its name is the advice's id.
_RULES: tuple[Callable[[JobFacts], tuple[float | None, str] | None], ...] = (
    failures.repeated_failure,
    failures.stale_store_keys,
    failures.bad_node,
    failures.no_restarts_allowed,
    restarts.slow_termination,
    restarts.slow_detection,
    restarts.last_call_timeout,
    restarts.slow_initialization,
    restarts.cpu_throttling,
    checkpoints.checkpoint_interval,
)


def advise(
    report: Report,
    downtimes: Sequence[Downtime],
    breakdown: TimeBreakdown,
    settings: Mapping[str, Any],
) -> list[Advice]:
    facts = JobFacts(report, downtimes, breakdown, settings)
    advice = []
    for rule in _RULES:
        if found := rule(facts):
            saves, text = found
            advice.append(
                Advice(
                    id=rule.__name__, saves_s=None if saves is None else seconds(saves), text=text
                )
            )
    return sorted(advice, key=lambda item: (item.saves_s is None, -(item.saves_s or 0)))
