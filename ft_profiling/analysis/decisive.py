"""Which cycle's cause explains how a job stands."""

from ft_profiling.model.report import Cycle, Report


def decisive_cycle(report: Report) -> Cycle:
    """The last cycle, unless only restarting brought that about."""
    last = report.cycles[-1]
    own = (cycle for cycle in reversed(report.cycles) if cycle.cause and not cycle.of_restarting)
    return next(own, last) if last.of_restarting else last
