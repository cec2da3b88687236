"""Which cycle's cause explains how a job stands."""

from ft_profiling.analysis.blame.evidence import on_stale_keys
from ft_profiling.model.report import Cause, Cycle, Report


def decisive_cycle(report: Report) -> Cycle:
    """The last cycle, unless only restarting brought that about."""
    last = report.cycles[-1]
    if not _has_stale_keys(report):
        return last
    own = (it for it in reversed(report.cycles) if it.cause and not _on_stale_keys(it.cause))
    return next(own, last)


def is_a_side_effect(cause: Cause, report: Report) -> bool:
    """Of restarting."""
    return _has_stale_keys(report) and _on_stale_keys(cause)


def _has_stale_keys(report: Report) -> bool:
    return any(advice.id == "stale_store_keys" for advice in report.advice)


def _on_stale_keys(cause: Cause) -> bool:
    return on_stale_keys(f"{cause.message}{cause.traceback}")
