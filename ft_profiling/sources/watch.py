"""What `status` shows: the latest job in a folder, and the other live ones."""

import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ft_profiling.analysis.describe import describe_nodes
from ft_profiling.analysis.fleet.digest import digest_of
from ft_profiling.analysis.health import only_hangs
from ft_profiling.analysis.job import JobAnalysis, analyse_job
from ft_profiling.analysis.time.cycles import build_timeline
from ft_profiling.analysis.timeline.intervals import seconds
from ft_profiling.analysis.timeline.jobs import JobHistory, group_jobs
from ft_profiling.journal import SUFFIX
from ft_profiling.journal.scan import journal_entries
from ft_profiling.journal.tail import JournalTail
from ft_profiling.model.errors import InputError
from ft_profiling.model.fleet import JobDigest
from ft_profiling.model.report import Cause
from ft_profiling.sources.loading import analyse_chosen
from ft_profiling.sources.registry import read_paths
from ft_profiling.system.garbage import collect_long_lived, long_lived

_CHEAP_S = 0.5  # a folder that takes less CPU is read whole every time
_REST = 30  # times as long as the last whole reading took


class FolderStatus(NamedTuple):
    analysis: JobAnalysis
    others: list[JobDigest]  # that are live, those with a problem first
    totals_age_s: float | None = None  # if only the nodes and the latest cause are of this moment


def load_status(directory: str) -> FolderStatus:
    collected = read_paths([directory], False)
    jobs = group_jobs(collected.nodes)
    analysis = analyse_chosen(jobs, collected, None)
    live = (job for job in jobs if job is not analysis.job and any(it.alive for it in job.nodes))
    digests = (digest_of(analyse_job(job), directory) for job in live)
    others = [digest for digest in digests if digest.job.outcome == "running"]
    return FolderStatus(analysis, sorted(others, key=lambda digest: not digest.problem))


class FolderWatch:
    """Reads a large folder whole only now and then, and between those times only what is new."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._whole: FolderStatus | None = None
        self._journals: list[str] = []
        self._tails: list[JournalTail] = []
        self._read_at = self._due_at = 0.0

    def status(self) -> FolderStatus:
        journals = [entry.path for entry in journal_entries(self._directory, copies=True)]
        may_skim = journals == self._journals and time.monotonic() < self._due_at
        if self._whole and may_skim and (brought_up := _with_tails(self._whole, self._tails)):
            return self._whole._replace(
                analysis=brought_up, totals_age_s=time.monotonic() - self._read_at
            )
        if self._whole:
            self._whole = None  # or two of a large job would be in memory at once
            collect_long_lived()
        self._journals, self._read_at, began = journals, time.monotonic(), time.process_time()
        with long_lived():
            self._whole = load_status(self._directory)
        cost_s = time.process_time() - began
        self._due_at = time.monotonic() + _REST * cost_s * (cost_s > _CHEAP_S)
        self._tails = _tails_of(self._whole.analysis, journals)
        return self._whole


def _tails_of(analysis: JobAnalysis, journals: list[str]) -> list[JournalTail]:
    """Return one for each node that may still matter, or none if any cannot be followed."""
    transition = analysis.downtimes[-1].transition
    involved = {attempt.node for attempt in (*transition.ended, *transition.running)}
    nodes = (it for it in analysis.job.launches[-1].nodes if it.alive or it in involved)
    sources = {node.source for node in nodes}
    by_source = {path.removesuffix(SUFFIX).rpartition("-")[2]: path for path in journals}
    if not sources <= by_source.keys():
        return []
    return [JournalTail(Path(by_source[source])) for source in sources]


def _with_tails(whole: FolderStatus, tails: list[JournalTail]) -> JobAnalysis | None:
    """Return the analysis with the nodes and the latest cause of now. None unless the job runs."""
    try:
        jobs = group_jobs(node for tail in tails for node in tail.histories())
    except (OSError, InputError):
        return None
    return _brought_up(whole.analysis, jobs[0]) if len(jobs) == 1 else None


def _brought_up(whole: JobAnalysis, recent: JobHistory) -> JobAnalysis | None:
    stepped = any(attempt.steps for node in recent.nodes for attempt in node.attempts)
    timeline, report = build_timeline(recent.launches, stepped), whole.report
    if timeline.outcome != "running":
        return None
    nodes = {node.id: node for node in (*report.nodes, *describe_nodes(recent.nodes, timeline))}
    downtimes, last = timeline.downtimes, timeline.downtimes[-1]
    # Until its agent calls it a stall, only the job's past can tell a pause from a hang.
    pauses = only_hangs(last) and all(node.state != "stalled" for node in nodes.values())
    downtimes = downtimes[:-1] if pauses else downtimes
    cause = downtimes[-1].cause or _cause_of_the_last_restart(whole)
    report = replace(
        report,
        job=replace(report.job, wall_s=seconds(timeline.end - report.job.started_at)),
        nodes=list(nodes.values()),
        cycles=[*report.cycles[:-1], replace(report.cycles[-1], cause=cause)],
    )
    return replace(whole, report=report, job=recent, downtimes=downtimes)


def _cause_of_the_last_restart(whole: JobAnalysis) -> Cause | None:
    """It may lie in an earlier launch, which is not followed."""
    return next(it for it in reversed(whole.downtimes) if not only_hangs(it)).cause
