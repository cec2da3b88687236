"""The sums that lead from one figure on the page to another."""

from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.model.quantities import duration
from ft_profiling.model.report import Cycle, Report
from ft_profiling.render.figures import LEAST_SHOWN_S
from ft_profiling.render.losses import Term, parts_of_the_loss

_MINUS = "\N{MINUS SIGN}"


def of_a_cycle(analysis: JobAnalysis, cycle: Cycle) -> str | None:
    """From what a cycle took to what it lost."""
    if cycle.kind == "startup" and not cycle.lost_s:
        return _of_the_startup(analysis.report)
    summary, breakdown = analysis.rounds[cycle.index], analysis.breakdown
    rest = "redone steps" if analysis.report.goodput else "the attempt after it, which made no step"
    if summary.of_a_replica:
        rest = "steps that the others made"
    terms = [
        ("took", cycle.length_s),
        ("its first step", -breakdown.first_steps.get(summary, 0.0)),
        ("parked", -summary.parked_s),
        ("degraded", breakdown.degraded.get(summary, 0.0)),
    ]
    return _sum("Lost", cycle.lost_s, *terms, (rest, cycle.lost_s - sum(it for _, it in terms)))


def of_the_job(report: Report) -> list[str]:
    """From what the cycles took to the job's shares and its time lost."""
    lost = _sum("Time lost", report.job.lost_s, *parts_of_the_loss(report))
    return list(filter(None, [_of_the_startup(report), _of_the_restarts(report), lost]))


def _of_the_startup(report: Report) -> str | None:
    if report.goodput is None:
        return None
    share, took = report.goodput.seconds["startup"], report.cycles[0].length_s
    return _sum("Startup", share, ("took", took), ("its first step", share - took))


def _of_the_restarts(report: Report) -> str | None:
    if report.goodput is None:
        return None
    shares = report.goodput.seconds
    cycles, first_steps, parked, *_ = parts_of_the_loss(report)
    queue = ("rescheduling", -shares["rescheduling"])
    return _sum("Restart", shares["restart"], cycles, first_steps, parked, queue)


def _sum(name: str, total: float, *terms: Term) -> str | None:
    """Each figure is written as it is elsewhere on the page. One term alone explains nothing."""
    said = [
        f"{'+' if spent > 0 else _MINUS} {what} {duration(abs(spent))}"
        for what, spent in terms
        if abs(spent) >= LEAST_SHOWN_S
    ]
    if len(said) < 2:
        return None
    return f"{name} {duration(total)} = " + " ".join(said).removeprefix("+ ")
