"""The sentences and tables that the text and the page of many jobs share."""

import os
import shlex
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ft_profiling.model.fleet import Cost, Fleet, HostRecord, JobDigest
from ft_profiling.model.quantities import counted
from ft_profiling.model.report import Job
from ft_profiling.render import figures
from ft_profiling.render.figures import Figure
from ft_profiling.render.words import kind_in_words, plain

JOB_HEADINGS = ("job", "state", "started", "ran", "restarts", "lost", "device-hours", "goodput")
_MOST_OTHERS = 10


class Table(NamedTuple):
    headings: Sequence[str]
    rows: list[list[str]]
    figures: range  # the columns that are aligned to the right


class Totals(NamedTuple):
    failures: str
    lost: Figure
    hours: Figure
    goodput: Figure
    with_steps: int  # the jobs that goodput is of


def headline(fleet: Fleet) -> str:
    live = sum(digest.job.outcome == "running" for digest in fleet.jobs)
    failed = sum(digest.job.outcome == "failed" for digest in fleet.jobs)
    unhealthy = f"{len(fleet.unhealthy):,}" if fleet.unhealthy else "none"
    counts = f"{live:,} live, {unhealthy} unhealthy" + f", {failed:,} failed" * bool(failed)
    return f"{counted(fleet.totals.jobs, 'job')}: {counts}"


def totals_of(fleet: Fleet) -> Totals:
    goodputs = [figures.goodput_of(digest) for digest in fleet.jobs if digest.goodput]
    bounds = [goodput.bound for goodput in goodputs if goodput.bound]
    bound = "at most" if "at most" in bounds else next(iter(bounds), None)
    return Totals(
        failures=counted(sum(fleet.totals.failures_by_category.values()), "failure"),
        lost=figures.total(figures.time_lost(digest.job) for digest in fleet.jobs),
        hours=_total_hours(figures.device_hours_lost(digest.job) for digest in fleet.jobs),
        goodput=Figure(fleet.totals.goodput, bound, figures.percent),
        with_steps=len(goodputs),
    )


def _total_hours(terms: Iterable[Figure]) -> Figure:
    return replace(figures.total(terms), write=figures.hours)


def costliest(fleet: Fleet) -> Iterator[tuple[JobDigest, str, str]]:
    """The job that lost most time and, if that is another, the one that lost most device-hours."""
    losers = [digest for digest in fleet.jobs if digest.job.lost_s >= figures.LEAST_SHOWN_S]
    if not losers:
        return
    longest = max(losers, key=lambda digest: digest.job.lost_s)
    dearest = max(losers, key=lambda digest: digest.job.device_hours_lost or 0)
    differs = (dearest.job.device_hours_lost or 0) > (longest.job.device_hours_lost or 0)
    for digest, measure in [(longest, "time"), *[(dearest, "device-hours")] * differs]:
        hours = figures.device_hours_lost(digest.job)
        words = f"{figures.time_lost(digest.job)}" + f" ({hours} device-hours)" * hours.known
        if cost := max(digest.costs, key=lambda cost: cost.lost_s, default=None):
            words += f"; its costliest cause: {kind_in_words(cost.cause)}"
        yield digest, measure, words


def report_command(path: str, job: Job) -> str:
    path = f"./{path}" if path.startswith("-") and path != "-" else path
    flag = "--job=" if job.id.startswith("-") else "--job "
    return f"ft-profile report {shlex.quote(path)} {flag}{shlex.quote(job.id)}"


def other_live_jobs(digests: Sequence[JobDigest]) -> list[str]:
    if not digests:
        return []
    lines = [
        f"  {job_name(own)} [{own.health}]{f': {own.problem}' if own.problem else ''}."
        for own in digests[:_MOST_OTHERS]
    ]
    more = [f"  ... and {len(digests) - _MOST_OTHERS:,} more."] * (len(digests) > _MOST_OTHERS)
    return ["Other live jobs here (`ft-profile jobs` lists all):", *map(plain, lines), *more]


def exclusion(suspects: Sequence[HostRecord]) -> str:
    return f"--exclude={shlex.quote(','.join(sorted(host.host for host in suspects)))}"


def job_name(digest: JobDigest) -> str:
    """With what its owner knows it by: the scheduler's name and latest id, its script or log."""
    job, log = digest.job, os.path.basename(digest.path) * (digest.source == "log")
    names = (job.name or (None if log else job.entrypoint), *(job.scheduler_ids[-1:] or [log]))
    others = [name for name in names if name and name not in job.id.split("-")]
    return job.id + (f" ({' '.join(others)})" if others else "")


def state_of(digest: JobDigest) -> str:
    """Not "lost", which in the list is a time."""
    if digest.health == "lost":
        return "node lost" if digest.job.outcome == "running" else "fell silent"
    return digest.job.outcome if digest.health == "ended" else digest.health


def job_figures(digest: JobDigest) -> list[Figure]:
    """Those of JOB_HEADINGS, after the job's name and state."""
    job, timed = digest.job, figures.is_timed(digest.job)
    return [
        Figure(job.started_at if timed else None, write=_to_the_minute),
        figures.at_least(job.wall_s if timed else None, job.wall_is_lower_bound),
        Figure(job.restarts, write="{:,}".format),
        figures.time_lost(job),
        figures.device_hours_lost(job),
        figures.goodput_of(digest),
    ]


def job_row(digest: JobDigest) -> list[str]:
    return [job_name(digest), state_of(digest), *map(str, job_figures(digest))]


def _to_the_minute(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))


def cause_table(fleet: Fleet) -> Table:
    costs: dict[str, list[tuple[Cost, Job]]] = defaultdict(list)
    for digest in fleet.jobs:
        for cost in digest.costs:
            costs[cost.cause].append((cost, digest.job))
    rows = []
    for cause in fleet.causes:
        own = costs[cause.cause]
        lost = figures.total(figures.of_the_loss(cost.lost_s, job) for cost, job in own)
        hours = _total_hours(figures.of_the_loss(cost.device_hours_lost, job) for cost, job in own)
        counts = f"{cause.count:,}", f"{cause.jobs:,}"
        rows.append([kind_in_words(cause.cause), *counts, str(lost), str(hours)])
    return Table(("cause", "times", "jobs", "lost", "device-hours"), rows, range(1, 5))


def host_table(fleet: Fleet) -> Table:
    rows = [
        [
            host.host + " (suspect)" * host.suspect,
            f"{host.failures_caused:,}",
            str(Figure(host.node_hours or None, write=figures.hours)),
        ]
        for host in fleet.hosts
        if host.suspect or host.failures_caused
    ]
    return Table(("host", "failures", "node-hours seen"), rows, range(1, 3))


def no_suspect(fleet: Fleet) -> str:
    if not fleet.hosts:
        return "No host is named in these records."
    return f"No suspect among {counted(len(fleet.hosts), 'host')}: none stands out from chance."
