"""From a family of files to its jobs. What cannot be read costs a warning, and no other job."""

import contextlib
import os
from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

from ft_profiling.analysis.fleet.digest import digest_of
from ft_profiling.analysis.job import JobAnalysis, analyse_job
from ft_profiling.analysis.timeline.jobs import JobHistory
from ft_profiling.model.errors import InputError
from ft_profiling.model.fleet import JobDigest
from ft_profiling.sources.fleet.families import Family
from ft_profiling.sources.follower import Follower
from ft_profiling.sources.logs.reader import NotALog
from ft_profiling.sources.reader import Collected
from ft_profiling.sources.registry import read_paths
from ft_profiling.system.notices import debug, describe_error

Warn = Callable[[str], None]


class Reading(NamedTuple):
    paths: Sequence[str]
    collected: Collected


def read_family(family: Family, named: Container[str], whole: bool, warn: Warn) -> list[Reading]:
    """If its files cannot be read together, the journals and each log are tried by themselves."""
    paths = [*family.journals, *family.logs]
    if len(paths) > 1:
        try:
            return [Reading(paths, read_paths(paths, False, None, None if whole else Follower()))]
        except Exception:  # it comes again below, with the name of the file
            pass
    readings = [it for path in paths if (it := _read([path], named, warn))]
    journals = [it.paths[0] for it in readings if it.paths[0] in family.journals]
    logs = [it for it in readings if it.paths[0] not in journals]
    if len(journals) < 2:
        return readings
    return [*filter(None, [_read(journals, named, warn)]), *logs]


def _read(paths: list[str], named: Container[str], warn: Warn) -> Reading | None:
    try:
        return Reading(paths, read_paths(paths, False))
    except InputError as error:
        if paths[0] in named or not isinstance(error, NotALog):
            warn(f"Skipped {error}.")
    except Exception as error:
        debug(error)
        warn(f"Skipped {paths[0]}: {describe_error(error)}.")
    return None


def jobs_in(reading: Reading, warn: Warn) -> list[tuple[JobDigest, JobAnalysis]]:
    nodes, warnings, found = reading.collected.nodes, reading.collected.warnings, []
    for text in dict.fromkeys(filter(None, (node.damaged_lines for node in nodes))):
        warn(text)
    # A log that came along for its Slurm job's sake tells of the same job as the journals.
    wanted = "journal" if any(node.source_kind == "journal" for node in nodes) else "log"
    jobs: Sequence[JobHistory] = []
    with _or_a_warning(f"the jobs of {reading.paths[0]}", warn):
        jobs = reading.collected.jobs()
    for job in (job for job in jobs if job.nodes[0].source_kind == wanted):
        with _or_a_warning(f"job {job.id} of {reading.paths[0]}", warn):
            analysis = analyse_job(job, warnings)
            found.append((digest_of(analysis, _path_of(job, reading)), analysis))
    return found


@contextlib.contextmanager
def _or_a_warning(what: str, warn: Warn) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        debug(error)
        warn(f"Skipped {what}: {describe_error(error)}.")


def _path_of(job: JobHistory, reading: Reading) -> str:
    """Return what `ft-profile report` takes for this job."""
    if job.unobserved and len(reading.paths) == 1:
        return reading.paths[0]
    given = {os.path.abspath(it): it for it in set(map(os.path.dirname, reading.paths))}
    folders = {node.folder for node in job.nodes if node.folder} or set(given)
    common = os.path.commonpath(list(folders))
    if common in given:
        return given[common] or "."
    return common if os.path.isabs(reading.paths[0]) else os.path.relpath(common)
