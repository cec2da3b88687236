"""From the paths that a user names to the analysis of one job."""

import os
from collections.abc import Sequence
from dataclasses import replace

from ft_profiling.analysis.job import JobAnalysis, analyse_job
from ft_profiling.analysis.thresholds import LASTING_ATTEMPT_S
from ft_profiling.analysis.timeline.jobs import JobHistory
from ft_profiling.capture.listing import captures_of
from ft_profiling.model.errors import InputError
from ft_profiling.model.report import Report
from ft_profiling.sources.fleet.selection import journals_of
from ft_profiling.sources.follower import Follower
from ft_profiling.sources.reader import Collected
from ft_profiling.sources.registry import read_paths
from ft_profiling.sources.sacct import ask_sacct

_MOST_JOBS_NAMED = 20


def load(*paths: str | os.PathLike[str], job_id: str | None = None) -> Report:
    """The report of the job with this id, or else of the latest one.

    A path is a profile folder, a journal, a log or a folder of logs. Flight Recorder's dumps,
    a kernel log, and sacct's and kubectl's output add evidence.
    Raises ValueError for bad input.
    """
    return load_analysis(paths, job_id, progress=False, whole=False).report


def load_analysis(
    paths: Sequence[str | os.PathLike[str]],
    job_id: str | None = None,
    progress: bool = True,
    sacct: bool = False,
    whole: bool = True,
) -> JobAnalysis:
    """Analyse the job. `progress` shows a bar if stderr is a terminal and there are many files.

    Unless it is to be `whole`, the analysis may hold the attempts of only the latest rounds.
    """
    if not paths:
        raise InputError("name at least one profile folder, journal or log")
    collected = read_paths(
        narrowed(paths, job_id), progress, None, None if whole or sacct else Follower()
    )
    if sacct:
        ask_sacct(collected)
    return analyse_chosen(collected.jobs(), collected, job_id)


def analyse_chosen(
    jobs: Sequence[JobHistory], collected: Collected, job_id: str | None
) -> JobAnalysis:
    """Analyse the job with this id, or else the latest."""
    warnings = collected.warnings
    if job_id is None and len(jobs) > 1 and all(job.unobserved for job in jobs):
        return _of_several_in_logs(jobs, warnings)
    job = _latest(jobs, warnings) if job_id is None else _named(jobs, job_id)
    captures = [] if job.unobserved else captures_of(job, collected.profile_folders)
    return analyse_job(job, warnings, captures)


def narrowed(
    paths: Sequence[str | os.PathLike[str]], job_id: str | None
) -> Sequence[str | os.PathLike[str]]:
    alone = job_id is not None and len(paths) == 1 and paths[0] != "-"
    return (journals_of(job_id or "", os.fspath(paths[0])) if alone else None) or paths


def _of_several_in_logs(jobs: Sequence[JobHistory], warnings: list[str]) -> JobAnalysis:
    """Analyse the latest job of which the logs show anything, and list them all."""
    reports = {job: analyse_job(job).report for job in jobs}
    troubled = [job for job, report in reports.items() if report.job.failures_by_category]
    job = jobs[0]
    for later in jobs[1:]:
        job = later if _supersedes(reports[later], reports[job]) else job
    which = "job" if job is jobs[-1] else "job of which the log shows work, an end or a failure"
    others = _ids([other for other in jobs if other is not job])
    warnings.append(f"This is the latest {which}. Others, for --job: {others}.")
    if troubled:
        listed = "" if troubled == jobs else f": {_ids(troubled)}"
        warnings.append(f"{len(troubled):,} of these {len(jobs):,} jobs had a failure{listed}.")
    return replace(analyse_job(job, warnings), all_jobs=list(reports.values()) if troubled else [])


def _supersedes(later: Report, earlier: Report) -> bool:
    """A launch that shows nothing hides no failure, unless it lasted: then it is the last work."""
    lasted = later.job.wall_s > LASTING_ATTEMPT_S and earlier.job.outcome != "succeeded"
    return _tells(later) or lasted or not _tells(earlier)


def _tells(report: Report) -> bool:
    job = report.job
    return job.outcome != "unknown" or bool(job.step) or any(it.cause for it in report.cycles)


def _latest(jobs: Sequence[JobHistory], warnings: list[str]) -> JobHistory:
    """Return the latest job, preferring its journals to its log, which seems to start later."""
    job = jobs[-1]
    if job.unobserved:
        start = job.launches[0].started_at
        during = [j for j in jobs if not j.unobserved and j.launches[-1].until >= start]
        job = during[-1] if during else job
    if others := [other for other in jobs if other is not job]:
        warnings.append(f"This is the latest job. Others, for --job: {_ids(others)}.")
    return job


def _named(jobs: Sequence[JobHistory], job_id: str) -> JobHistory:
    for job in jobs:
        if job.id == job_id:
            return job
    for job in reversed(jobs):
        if job.goes_by(job_id):
            return job
    raise InputError(f"no job {job_id!r} here; there is {_ids(jobs)}")


def _ids(jobs: Sequence[JobHistory]) -> str:
    earlier = len(jobs) - _MOST_JOBS_NAMED
    named = ", ".join(job.id for job in jobs[-_MOST_JOBS_NAMED:])
    return f"{named} and {earlier} earlier" if earlier > 0 else named
