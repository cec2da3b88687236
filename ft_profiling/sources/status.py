"""The jobs of a profile folder as they stand now, for `status` and for captures."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from ft_profiling.analysis.fleet.digest import digest_of
from ft_profiling.analysis.fold import JobFold
from ft_profiling.analysis.job import JobAnalysis, analyse_job
from ft_profiling.journal.outline import read_head
from ft_profiling.journal.scan import find_journals
from ft_profiling.model.fleet import JobDigest
from ft_profiling.sources.follower import Follower
from ft_profiling.sources.loading import analyse_chosen
from ft_profiling.sources.registry import read_paths


class FolderStatus(NamedTuple):
    analysis: JobAnalysis
    others: list[JobDigest]  # that are live, those with a problem first


def jobs_in(directory: Path, follower: Follower) -> list[JobFold]:
    """Only sound journals that lie in the folder itself, as no other agent would see a request."""
    sound = []
    for path in find_journals(directory):
        with contextlib.suppress(OSError, ValueError):
            read_head(path)
            sound.append(path)
    return follower.jobs(sound)


def load_status(directory: str, follower: Follower, watched: str | None) -> FolderStatus:
    """Of the latest job, unless the one that is `watched` is still there by that id."""
    collected = read_paths([directory], False, None, follower)
    jobs = collected.jobs()
    analysis = analyse_chosen(
        jobs, collected, watched if any(job.id == watched for job in jobs) else None
    )
    others = (job for job in jobs if job.launches is not analysis.job.launches)
    live = (analyse_job(job) for job in others if any(node.alive for node in job.nodes))
    running = [digest_of(own, directory) for own in live if own.overview.job.outcome == "running"]
    return FolderStatus(analysis, sorted(running, key=lambda digest: not digest.problem))
