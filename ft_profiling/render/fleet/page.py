"""Many jobs as one page that needs no network."""

import hashlib
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from ft_profiling.model.fleet import SCHEMA, Fleet, JobDigest
from ft_profiling.render import figures
from ft_profiling.render.answer import next_step
from ft_profiling.render.causes import with_message
from ft_profiling.render.fleet import words
from ft_profiling.render.html.labels import zones
from ft_profiling.render.html.pages import page
from ft_profiling.render.words import sentence

_FIRST_JOBS, _WORST_JOBS = 1000, 100
_LEAST_FIRST = ("job", "state", "goodput")


class Row(NamedTuple):
    digest: JobDigest
    id: str  # the same when the page is written again, so that a link to it lasts
    cells: list[str]
    order: list[str | float | None]  # what each column is sorted by
    story: list[tuple[str, str]]
    command: str


def render(fleet: Fleet) -> str:
    now, rows = time.time(), {id(digest): _row(digest) for digest in _listed(fleet.jobs)}
    return page(
        "jobs.html",
        ("page.css", "answer.css", "jobs.css"),
        ("page.js", "jobs.js") if rows else (),
        fleet=fleet,
        schema=SCHEMA,
        headline=words.headline(fleet),
        now=figures.date_and_time(now),
        zones=zones(
            *(digest.job.started_at for digest in fleet.jobs if figures.is_timed(digest.job)), now
        ),
        totals=words.totals_of(fleet),
        costliest=[(rows[id(digest)], *loss) for digest, *loss in words.costliest(fleet)],
        exclusion=words.exclusion(fleet.suspects),
        no_suspect=words.no_suspect(fleet),
        headings=words.JOB_HEADINGS,
        least_first=_LEAST_FIRST,
        rows=list(rows.values()),
        causes=words.cause_table(fleet),
        hosts=words.host_table(fleet),
    )


def _listed(digests: list[JobDigest]) -> list[JobDigest]:
    """Of very many jobs the first, and those that a sorted list must begin with."""
    chosen = set(range(min(_FIRST_JOBS, len(digests))))
    columns = zip(*map(words.job_figures, digests), strict=True)
    for heading, column in zip(words.JOB_HEADINGS[2:], columns, strict=False):
        known = {row: own.value for row, own in enumerate(column) if own.value is not None}
        worst = sorted(known, key=known.__getitem__, reverse=heading not in _LEAST_FIRST)
        chosen.update(worst[:_WORST_JOBS])
    return [digests[row] for row in sorted(chosen)]


def _row(digest: JobDigest) -> Row:
    job, cells = digest.job, words.job_row(digest)
    # Whoever gets the page does not know in which folder it was written.
    path = os.path.abspath(digest.path) if os.path.lexists(digest.path) else digest.path
    name = hashlib.sha256(ascii((path, job.id, job.started_at)).encode()).hexdigest()[:10]
    values = [own.value if own.known else None for own in words.job_figures(digest)]
    command = words.report_command(path, job)
    return Row(digest, f"job-{name}", cells, [*cells[:2], *values], list(_story(digest)), command)


def _story(digest: JobDigest) -> Iterator[tuple[str, str]]:
    job, cause = digest.job, digest.cause
    if digest.problem:
        yield "Now", sentence(digest.problem)
    if cause:
        step = "" if cause.step is None else f"after step {cause.step:,}: "
        yield "Cause", sentence(step + with_message(cause))
    if job.outcome in ("failed", "interrupted"):
        if job.checkpoint and job.checkpoint.path:
            yield "Resume", job.checkpoint.path + " (not certain)" * (not job.checkpoint.certain)
        yield "Next", next_step(job.verdict)
    if job.user:
        yield "User", job.user
