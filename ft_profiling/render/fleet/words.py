"""The sentences and tables that the text and the page of many jobs share."""

import shlex
import time
from collections.abc import Sequence
from typing import NamedTuple

from ft_profiling.model.fleet import CauseTotal, Fleet, FleetTotals, HostRecord, JobDigest
from ft_profiling.model.quantities import counted, duration
from ft_profiling.model.report import Job
from ft_profiling.render.figures import LEAST_SHOWN_S
from ft_profiling.render.words import plain

_MOST_OTHERS = 10
_CAUSES = {
    "exception": "other exception",
    "signal": "killed by a signal",
    "exit": "exit with an error",
    "stall": "stall that passed",
    "unknown": "not seen",
}


class Table(NamedTuple):
    headings: Sequence[str]
    rows: list[list[str]]
    figures: range  # the columns that are aligned to the right


def headline(fleet: Fleet) -> str:
    live = sum(digest.job.outcome == "running" for digest in fleet.jobs)
    unhealthy = len(fleet.unhealthy)
    return f"{counted(fleet.totals.jobs, 'job')}: {live:,} live, " + (
        f"{unhealthy:,} unhealthy" if unhealthy else "none unhealthy"
    )


def lost(seconds: float, is_lower_bound: bool) -> str:
    if is_lower_bound and seconds < LEAST_SHOWN_S:
        return "-"
    return ">= " * is_lower_bound + duration(seconds)


def hours(value: float | None) -> str:
    if value is None:
        return "-"
    return "<0.01" if 0 < value < 0.005 else f"{value:,.{2 if value < 10 else int(value < 1000)}f}"


def percent(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.1%}"


def failures(totals: FleetTotals) -> str:
    return counted(sum(totals.failures_by_category.values()), "failure")


def report_command(digest: JobDigest) -> str:
    path, job_id = digest.path, digest.job.id
    path = f"./{path}" if path.startswith("-") and path != "-" else path
    flag = "--job=" if job_id.startswith("-") else "--job "
    return f"ft-profile report {shlex.quote(path)} {flag}{shlex.quote(job_id)}"


def other_live_jobs(digests: Sequence[JobDigest]) -> list[str]:
    if not digests:
        return []
    lines = [
        f"  {job_name(it.job)} [{it.health}]{f': {it.problem}' if it.problem else ''}."
        for it in digests[:_MOST_OTHERS]
    ]
    more = [f"  ... and {len(digests) - _MOST_OTHERS:,} more."] * (len(digests) > _MOST_OTHERS)
    return ["Other live jobs here (`ft-profile jobs` lists all):", *map(plain, lines), *more]


def exclusion(suspects: Sequence[HostRecord]) -> str:
    return f"--exclude={shlex.quote(','.join(sorted(it.host for it in suspects)))}"


def job_name(job: Job) -> str:
    """With the scheduler's name and latest id, by which its owner knows it."""
    others = [
        it for it in (job.name, *job.scheduler_ids[-1:]) if it and it not in job.id.split("-")
    ]
    return job.id + (f" ({' '.join(others)})" if others else "")


def job_table(digests: Sequence[JobDigest]) -> Table:
    headings = ("job", "state", "started (UTC)", "ran", "restarts", "lost", "goodput", "path")
    return Table(headings, list(map(_job_row, digests)), range(3, 7))


def _job_row(digest: JobDigest) -> list[str]:
    job = digest.job
    return [
        job_name(job),
        job.outcome if digest.health == "ended" else digest.health,
        time.strftime("%Y-%m-%d %H:%M", time.gmtime(job.started_at)),
        duration(job.wall_s or None),
        f"{job.restarts:,}",
        lost(job.lost_s, job.lost_is_lower_bound),
        percent(digest.goodput),
        digest.path,
    ]


def cause_table(causes: Sequence[CauseTotal]) -> Table:
    rows = [
        [
            _CAUSES.get(it.cause, it.cause.replace("_", " ")),
            f"{it.count:,}",
            f"{it.jobs:,}",
            duration(it.lost_s or None),
            hours(it.device_hours_lost or None),
        ]
        for it in causes
    ]
    return Table(("cause", "times", "jobs", "lost", "device-hours"), rows, range(1, 5))


def host_table(hosts: Sequence[HostRecord]) -> Table:
    rows = [
        [it.host, f"{it.failures_caused:,}", hours(it.node_hours or None), "suspect" * it.suspect]
        for it in hosts
    ]
    return Table(("host", "failures", "node-hours", ""), rows, range(1, 3))


def troubled_hosts(fleet: Fleet) -> list[HostRecord]:
    return [host for host in fleet.hosts if host.suspect or host.failures_caused]


def no_suspect(fleet: Fleet) -> str:
    if not fleet.hosts:
        return "No host is named in these records."
    return f"No suspect among {counted(len(fleet.hosts), 'host')}: none stands out from chance."
