"""Which cycle's cause explains how a job stands."""

from ft_profiling.analysis.blame.evidence import on_stale_keys
from ft_profiling.model.report import Cause, Cycle, Report


def decisive_cycle(report: Report) -> Cycle:
    """The last cycle, unless only restarting brought that about."""
    if any(advice.id == "stale_store_keys" for advice in report.advice):
        for cycle in reversed(report.cycles):
            if cycle.cause and not is_a_side_effect(cycle.cause, report):
                return cycle
    return report.cycles[-1]


def is_a_side_effect(cause: Cause, report: Report) -> bool:
    """Of restarting."""
    advised = any(advice.id == "stale_store_keys" for advice in report.advice)
    return advised and on_stale_keys(f"{cause.message}{cause.traceback}")
