"""Keeps a job from counting twice for having left journals and a log, or a log and its copy."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from ft_profiling.model.fleet import JobDigest

_DAY_S = 86_400
_MOST_DAYS = 1000
_AROUND_S = 60.0  # a log begins before its agents do, and ends after them


def without_duplicates(digests: Sequence[JobDigest]) -> list[JobDigest]:
    if all(digest.source == "journal" for digest in digests):
        return list(digests)
    journalled = [digest for digest in digests if digest.source == "journal"]
    scheduler_ids = {name for digest in journalled for name in digest.job.scheduler_ids}
    by_day: dict[int, list[JobDigest]] = defaultdict(list)
    for digest in journalled:
        first, last = _day(digest.job.started_at - _AROUND_S), _day(digest.until + _AROUND_S)
        for day in range(first, last + 1)[-_MOST_DAYS:]:
            by_day[day].append(digest)
    return [
        digest
        for digest in {_identity(it): it for it in digests}.values()
        if digest.source == "journal"
        or (
            scheduler_ids.isdisjoint(digest.job.scheduler_ids)
            and not any(_tells_of(digest, other) for other in by_day[_day(digest.until)])
        )
    ]


def _identity(digest: JobDigest) -> object:
    job, logged = digest.job, digest.source == "log"
    return (job.started_at, *job.scheduler_ids) if logged and job.scheduler_ids else id(digest)


def _day(moment: float) -> int:
    return int(moment // _DAY_S)


def _tells_of(log: JobDigest, job: JobDigest) -> bool:
    """It lies within the job's time, and is of the job's hosts or else lies beside or above it."""
    if log.job.started_at < job.job.started_at - _AROUND_S or log.until > job.until + _AROUND_S:
        return False
    if log.job.scheduler_ids and job.job.scheduler_ids:
        return False
    if log.stays:  # our own lines in a log name nodes by their ids
        return _short(it.host for it in log.stays) <= _short(
            [*(it.host for it in job.stays), *job.node_ids]
        )
    folder = Path(log.path) if os.path.isdir(log.path) else Path(log.path).parent
    return Path(job.path).absolute().is_relative_to(folder.absolute())


def _short(hosts: Iterable[str]) -> set[str]:
    return {host.partition(".")[0] for host in hosts}
