"""From the paths that a user names to the account of one job."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ft_profiling.analysis.account import Account, account_for
from ft_profiling.analysis.jobs import JobHistory, group_jobs
from ft_profiling.errors import InputError
from ft_profiling.history import NodeHistory
from ft_profiling.journal import SUFFIX
from ft_profiling.journal.reader import is_journal, read_journal
from ft_profiling.report import Report

_MOST_JOBS_NAMED = 20


def load(*paths: str | os.PathLike[str], job_id: str | None = None) -> Report:
    """The report of the job with this id, or else of the latest one.

    A path is a profile folder, a journal or a launcher's log. Raises ValueError for bad input.
    """
    return load_account(paths, job_id).report


def load_account(paths: Sequence[str | os.PathLike[str]], job_id: str | None = None) -> Account:
    if not paths:
        raise InputError("name at least one profile folder, journal or log")
    warnings: list[str] = []
    try:
        nodes = [node for path in paths for node in _read(Path(path), warnings)]
    except OSError as error:
        raise InputError(f"{error.filename or paths[0]}: {error.strerror or error}") from None
    job = _choose(group_jobs(nodes), job_id, warnings)
    return account_for(job).with_warnings(warnings)


def _read(path: Path, warnings: list[str]) -> Iterator[NodeHistory]:
    for journal in _journals_in(path, warnings) if path.is_dir() else [path]:
        yield from read_journal(journal)


def _journals_in(folder: Path, warnings: list[str]) -> list[Path]:
    """Nodes' folders that were copied side by side count too."""
    os.scandir(folder).close()  # glob would take an unreadable folder for an empty one
    journals = []
    for path in sorted([*folder.glob(f"*{SUFFIX}"), *folder.glob(f"*/*{SUFFIX}")]):
        if not path.is_file():
            continue
        with path.open("rb") as file:
            beginning = file.read(4096)
        if is_journal(beginning) and (
            b"\n" in beginning or beginning.endswith(b"}") or len(beginning) == 4096
        ):
            journals.append(path)
        elif path.parent == folder and "onelogger" not in path.name:
            warnings.append(f"Skipped {path.name}: not a journal, or cut within its first line.")
    if not journals:
        raise InputError(f"{folder}: no journal (*{SUFFIX}) in this folder")
    return journals


def _choose(jobs: list[JobHistory], job_id: str | None, warnings: list[str]) -> JobHistory:
    if job_id is None:
        if len(jobs) > 1:
            warnings.append(f"This is the latest job. Others, for --job: {_ids(jobs[:-1])}.")
        return jobs[-1]
    for job in jobs:
        if job.id == job_id:
            return job
    raise InputError(f"no job {job_id!r} here; there is {_ids(jobs)}")


def _ids(jobs: list[JobHistory]) -> str:
    earlier = len(jobs) - _MOST_JOBS_NAMED
    named = ", ".join(job.id for job in jobs[-_MOST_JOBS_NAMED:])
    return f"{named} and {earlier} earlier" if earlier > 0 else named
