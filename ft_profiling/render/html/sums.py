"""The sums that lead from one figure on the page to another."""

from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.model.report import Cycle, Report
from ft_profiling.model.vocabulary import Share
from ft_profiling.render import figures
from ft_profiling.render.figures import LEAST_SHOWN_S, Figure
from ft_profiling.render.losses import share_in_words

Term = tuple[str, float]

_LOST_SHARES: tuple[Share, ...] = ("restart", "rescheduling", "redone", "stalled", "degraded")
_MINUS = "\N{MINUS SIGN}"


def of_a_cycle(analysis: JobAnalysis, cycle: Cycle) -> str | None:
    """From what a cycle took to what it lost."""
    if cycle.kind == "startup" and not cycle.lost_s:
        return None
    summary, breakdown = analysis.rounds[cycle.index], analysis.breakdown
    rest = "redone steps" if analysis.report.goodput else "the attempt after it, which made no step"
    if summary.of_a_replica:
        rest = "steps that the others made"
    terms = [
        ("took", cycle.length_s),
        ("one step of training", -breakdown.first_steps.get(summary, 0.0)),
        ("parked", -summary.parked_s),
        ("missing ranks", breakdown.degraded.get(summary, 0.0)),
    ]
    terms.append((rest, cycle.lost_s - sum(spent for _, spent in terms)))
    return _sum("Lost", figures.lost_in(cycle, analysis.report.job), terms)


def of_the_job(report: Report) -> str | None:
    return _sum("Time lost", figures.time_lost(report.job), parts_of_the_loss(report))


def parts_of_the_loss(report: Report) -> list[Term]:
    """The terms that add up to `lost_s`."""
    if goodput := report.goodput:
        terms = [(share_in_words(share, report), goodput.seconds[share]) for share in _LOST_SHARES]
        return [*terms, ("a startup in vain", report.cycles[0].lost_s)]
    cycles = sum(cycle.length_s for cycle in report.cycles[1:])
    rest = report.job.lost_s - cycles
    return [
        (share_in_words("restart", report), cycles),
        ("attempts with no step" if rest > 0 else "parked", rest),
    ]


def _sum(name: str, total: Figure, terms: list[Term]) -> str | None:
    """One term alone explains nothing. Those of a bound are what was seen of it."""
    said = [
        f"{'+' if spent > 0 else _MINUS} {what} {Figure(abs(spent))}"
        for what, spent in terms
        if abs(spent) >= LEAST_SHOWN_S
    ]
    if len(said) < 2:
        return None
    return f"{name} {total}{', as seen:' if total.bound else ' ='} " + " ".join(said).lstrip("+ ")
