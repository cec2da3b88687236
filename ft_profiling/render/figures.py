"""A report's figures, each with how well it is known.

A format that writes a `Figure` cannot leave out that it is only a bound, or unknown.
"""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from ft_profiling.model.fleet import JobDigest
from ft_profiling.model.quantities import duration
from ft_profiling.model.report import Cycle, Goodput, Job, Report, Slowdown
from ft_profiling.model.vocabulary import Share

LEAST_SHOWN_S = 0.005
_FAILURES_FOR_A_RATE = 3
_TOLERATED = 0.05  # of a figure may rest on a guess before it is called an estimate

Bound = Literal["at least", "at most", "about"]


@dataclass(frozen=True)
class Figure:
    value: float | None
    bound: Bound | None = None
    write: Callable[[float], str] = duration

    @property
    def known(self) -> bool:
        """At least nothing is no knowledge."""
        return self.value is not None and (self.bound != "at least" or self.value >= LEAST_SHOWN_S)

    def __str__(self) -> str:
        if self.value is None or not self.known:
            return "unknown"
        return f"{self.bound} {self.write(self.value)}" if self.bound else self.write(self.value)


def at_least(value: float | None, if_: bool, write: Callable[[float], str] = duration) -> Figure:
    return Figure(value, "at least" if if_ else None, write)


def total(figures: Iterable[Figure]) -> Figure:
    """Of durations, each exact, an estimate, a lower bound or unknown."""
    terms = list(figures)
    bounds = {"at least" if term.value is None else term.bound for term in terms} - {None}
    spent = sum(term.value or 0.0 for term in terms)
    return Figure(spent, "about") if bounds == {"about"} else at_least(spent, bool(bounds))


def of_the_loss(value: float | None, job: Job, write: Callable[[float], str] = duration) -> Figure:
    """Any figure that is as well known as the time that the job lost."""
    if job.lost_is_estimate and not job.lost_is_lower_bound:
        return Figure(value, "about", write)
    return at_least(value, job.lost_is_lower_bound, write)


def time_lost(job: Job) -> Figure:
    return of_the_loss(job.lost_s, job)


def wall_time(report: Report) -> Figure:
    return at_least(report.unparked_s, report.job.wall_is_lower_bound)


def device_hours_lost(job: Job) -> Figure:
    return of_the_loss(job.device_hours_lost, job, hours)


def time_between_failures(job: Job) -> Figure:
    enough = sum(job.failures_by_category.values()) >= _FAILURES_FOR_A_RATE
    return Figure(job.mean_time_between_failures_s if enough else None)


def share_lost(report: Report) -> Figure:
    """Records without steps, such as most logs, show too little of a job's time for a share."""
    job, base = report.job, report.unparked_s
    known = base > 0 and (report.goodput is not None or not job.lost_is_lower_bound)
    known = known and not job.wall_is_lower_bound
    return of_the_loss(job.lost_s / base if known else None, job, percent)


def lost_in(cycle: Cycle, job: Job) -> Figure:
    if cycle.ended_by is None:
        return at_least(cycle.lost_s, True)
    return of_the_loss(cycle.lost_s, job)


def cost_of(slowdown: Slowdown) -> Figure:
    if slowdown.kind == "side_work" and not slowdown.certain:
        return Figure(slowdown.seconds, "about")
    return Figure(slowdown.seconds, "at most" if slowdown.at_most else None)


def time_in(share: Share, goodput: Goodput, job: Job) -> Figure:
    spent = goodput.seconds[share]
    guessed = share in ("productive", "side_work") and goodput.guessed_s > _TOLERATED * spent > 0
    guessed |= share in ("productive", "redone") and job.lost_is_estimate and spent > 0
    return Figure(spent, "about" if guessed else None)


def length_of(cycle: Cycle) -> Figure:
    return at_least(cycle.total_s, cycle.ended_by is None or cycle.total_is_lower_bound)


def goodput_of(report: Report | JobDigest) -> Figure:
    if (goodput := report.goodput) is None:
        return Figure(None)
    inexact = "about" if goodput.estimated else time_in("productive", goodput, report.job).bound
    too_high = goodput.redone_steps is None or report.job.wall_is_lower_bound
    return Figure(goodput.ratio, "at most" if too_high else inexact, percent)


def percent(ratio: float) -> str:
    """Near its ends a decimal matters."""
    return f"{ratio:.1%}" if 0 < ratio < 0.0995 or 0.95 < ratio < 1 else f"{ratio:.0%}"


def hours(value: float) -> str:
    """Of devices or nodes, which are not said in days."""
    return "<0.01" if 0 < value < 0.005 else f"{value:,.{2 if value < 10 else int(value < 1000)}f}"


def is_timed(job: Job) -> bool:
    """The lines of a log with no times are only put in order, within a second."""
    return job.wall_s >= 1 or (job.wall_s > 0 and not job.wall_is_lower_bound)


def time_of_day(at: float, job: Job) -> str:
    """In this machine's zone, as logs are read. A job of several days gets its dates too."""
    first, last = (time.localtime(job.started_at + after)[:3] for after in (0, job.wall_s))
    return time.strftime("%H:%M:%S" if first == last else "%b %d %H:%M:%S", time.localtime(at))


def date_and_time(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(at))
